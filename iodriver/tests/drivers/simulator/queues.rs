//! The order of completions, buffers in flight, and threads.

use std::io::ErrorKind;
use std::thread;

use nearpage_iodriver::{MemoryStorage, Operation, Request, Storage, Wait};

use super::*;
use crate::support::lane::{Lane, Scattered};

#[test]
fn a_seed_fixes_the_shuffled_order_and_the_outcome_however_often_crashes_are_tried() {
    let run = |seed, peek: bool| {
        let storage = MemoryStorage::simulator(1, seed);
        let mut lane = Lane::new(&storage, 16);
        for value in 0..16 {
            lane.write(0, at(value as usize), &blocks(&[value; 4]));
        }
        let mut order = Vec::new();
        while lane.in_flight() > 0 {
            order.extend(lane.poll(Wait::ForOne).into_keys());
            if peek {
                drop((storage.after_power_loss(0), storage.after_kill()));
            }
        }
        (order, storage.contents(0), survivors(&storage))
    };
    let first = run(1, false);
    assert!(!first.0.is_sorted());
    assert!(first == run(1, true));
    assert_ne!(first.0, run(2, false).0);
}

#[test]
#[allow(unsafe_code)]
fn a_buffer_that_changes_in_flight_fails_its_write_even_in_a_short_transfer() {
    for seed in 0..60 {
        let storage = MemoryStorage::simulator(1, seed);
        let mut memory = Scattered::new(&blocks(&[1; 3]));
        let from = &memory.segments();
        let mut queue = storage.queue(1).unwrap();
        // SAFETY: the memory outlives the queue. The change breaks the contract on purpose, but this
        // driver touches the memory only inside calls on this thread.
        unsafe {
            queue.submit(Request::new(0, 0, Operation::Write { offset: 0, from }));
            *from[seed as usize % 3].address.add(100) ^= 1;
        }
        let mut completions = Vec::new();
        queue.poll(Wait::ForOne, &mut completions);
        let error = completions.pop().unwrap().result.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidData);
    }
}

#[test]
fn what_each_thread_flushed_survives_a_cut_among_many() {
    let storage = &holding(&[0; 16], 1);
    storage.cut_power_at(400);
    let work = |place: usize| {
        let commit = |&version: &u8| {
            write(storage, 2 * place, &[version; 2])
                .and_then(|()| flush(storage))
                .is_ok()
        };
        (1..=u8::MAX).take_while(commit).last().unwrap_or(0)
    };
    let flushed: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..8)
            .map(|place| scope.spawn(move || work(place)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    });
    assert_eq!(storage.operations(), 401);
    for found in survivors(storage) {
        for (sectors, &version) in found.chunks(16).zip(&flushed) {
            assert!(
                sectors
                    .iter()
                    .all(|&value| value == version || value == version + 1)
            );
        }
    }
}

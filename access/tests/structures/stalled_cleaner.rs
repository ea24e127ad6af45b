//! A cleaner that is stuck in a write holds up a checkpoint, and nobody else.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use nearpage::Worker;

use crate::slow_storage::SlowStorage;
use crate::support::*;

#[test]
fn splits_finish_in_the_smallest_pool_while_a_checkpoint_waits_for_the_cleaners_write() {
    const THREADS: usize = 4;
    const KEYS: usize = 300;
    let _watchdog = watch("a stalled cleaner");
    let (engine, storage) = SlowStorage::open(64, 1);
    let (tree, _, worker) = parts(&engine);
    let insert = |worker: &Worker, number: usize| {
        let key = (number as u32).wrapping_mul(2_654_435_761).to_be_bytes();
        assert!(commit(worker, |change| tree.insert(change, &key, &[1; 1200])));
    };
    let mut count = 0;
    thread::scope(|scope| {
        let frozen = storage.freeze_cleaners();
        while !storage.has_frozen_a_cleaner() {
            insert(&worker, count);
            count += 1;
            thread::yield_now();
        }
        let ((sender, outcome), engine) = (mpsc::channel(), &engine);
        scope.spawn(move || sender.send(engine.checkpoint()));
        let pages = tree.relation().pages();
        in_threads(engine, THREADS, |index, worker| {
            (0..KEYS).for_each(|key| insert(worker, count + index * KEYS + key));
        });
        assert!(tree.relation().pages() > pages + 4 * 64);

        // Its flush would not cover the write, so however long it is given, it must not end.
        let early = outcome.recv_timeout(Duration::from_millis(200));
        assert!(matches!(early, Err(RecvTimeoutError::Timeout)), "{early:?}");
        drop(frozen);
        outcome.recv().unwrap().unwrap();
    });
    let entries = tree.verify(&worker).unwrap().entries;
    assert_eq!(entries as usize, count + THREADS * KEYS);
}

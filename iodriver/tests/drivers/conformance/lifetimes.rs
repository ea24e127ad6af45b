//! Threads, drops and locks.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use nearpage_iodriver::{Blocking, Error, Wait};

use super::Subject;
use crate::support::lane::{Lane, joined};
use crate::support::{BLOCK, MIB, arenas, pattern};
use crate::{assert_works, read_blocks};

pub fn dropping_a_queue_finishes_its_io(Subject { storage, .. }: &Subject) {
    let bytes = pattern(1, 64 * 16);
    Blocking::new(&**storage)
        .unwrap()
        .write(0, 0, &bytes)
        .unwrap();
    let mut lane = Lane::new(&**storage, 16);
    let mut seen = std::collections::BTreeMap::new();
    for index in 0..64 {
        lane.read(0, index * 16 * BLOCK as u64, 16);
        if index == 40 {
            seen.extend(
                lane.poll(Wait::No)
                    .into_iter()
                    .map(|(tag, result)| (tag, result.unwrap())),
            );
        }
    }
    seen.append(&mut lane.abandon());
    assert!(joined(seen.into_values()) == bytes);
}

pub fn a_thread_that_exits_finishes_its_writes(Subject { storage, .. }: &Subject) {
    let bytes = pattern(2, 200);
    let (theirs, copy) = (storage.clone(), bytes.clone());
    let exit = thread::spawn(move || {
        let mut lane = Lane::new(&*theirs, 32);
        for (index, block) in copy.chunks(BLOCK).enumerate() {
            lane.write(0, (index * BLOCK) as u64, block);
        }
        lane.poll(Wait::No);
        std::panic::resume_unwind(Box::new("leaves without reaping"));
    });
    assert!(exit.join().is_err());
    assert!(read_blocks(&**storage, 0, 0, 200) == bytes);
}

pub fn unreaped_reads_stall_nobody(Subject { storage, .. }: &Subject) {
    let bytes = pattern(3, 1024);
    Blocking::new(&**storage)
        .unwrap()
        .write(0, 0, &bytes)
        .unwrap();
    let mut idle = Lane::new(&**storage, 64);
    for index in 0..64 {
        idle.read(0, index * 16 * BLOCK as u64, 16);
    }
    let mut results = idle.poll(Wait::No);

    let (done, finished) = mpsc::channel();
    let theirs = storage.clone();
    let other = thread::spawn(move || {
        theirs.allocate(0, 4 * MIB, 8 * MIB).unwrap();
        let mut io = Blocking::new(&*theirs).unwrap();
        io.write(0, 12 * MIB, &pattern(4, 1)).unwrap();
        io.flush(0).unwrap();
        theirs.deallocate(0, 5 * MIB, MIB).unwrap();
        theirs.truncate(0, 4 * MIB).unwrap();
        done.send(()).unwrap();
    });
    finished
        .recv_timeout(Duration::from_secs(60))
        .expect("the other thread finishes unaided");
    other.join().unwrap();
    results.append(&mut idle.finish());
    assert!(joined(results.into_values().map(Result::unwrap)) == bytes);
}

pub fn threads_work_side_by_side_while_the_device_grows(Subject { storage, .. }: &Subject) {
    thread::scope(|scope| {
        for thread in 0..64 {
            scope.spawn(move || {
                let offset = thread * MIB / 2;
                storage.allocate(0, offset, MIB / 2).unwrap();
                let mut lane = Lane::new(&**storage, 8);
                for round in 0..4 {
                    lane.write(0, offset, &pattern(thread * 4 + round, 8));
                    let written = lane.result().unwrap();
                    lane.read(0, offset, 8);
                    assert!(lane.result().unwrap() == written);
                }
            });
        }
    });
    assert!(storage.size(0).unwrap() == 32 * MIB || storage.devices()[0].is_raw);
}

pub fn the_lock_excludes_a_second_open_until_unlock(subject: &Subject) {
    let (storage, second) = (&subject.storage, subject.open_again(false).unwrap());
    let size = storage.size(0).unwrap();
    storage.lock().unwrap();
    let _queue = storage.queue(4).unwrap();
    assert!(matches!(second.lock(), Err(Error::Locked { .. })));
    assert!(matches!(storage.lock(), Err(Error::Locked { .. })));
    assert_eq!(storage.size(0).unwrap(), size);
    storage.unlock();
    second.lock().unwrap();
    assert_works(&*second);
}

pub fn unlock_and_the_last_queue_release_registered_memory(Subject { storage, .. }: &Subject) {
    let memory = arenas(&[MIB / 4]);
    storage.lock().unwrap();
    storage.register(memory.clone());
    let registered = storage.granted().registered_buffers;
    let queue = storage.queue(4).unwrap();
    storage.unlock();
    assert!(!storage.granted().registered_buffers);
    assert_eq!(Arc::strong_count(&memory), 1 + usize::from(registered));
    drop(queue);
    assert_eq!(Arc::strong_count(&memory), 1);
}

//! What only the memory driver does.

use std::io::ErrorKind;

use nearpage_iodriver::{
    Blocking, Driver, Error, FaultTarget, MemoryStorage, Operation, Request, Storage, Wait, open,
};

use crate::support::lane::{Lane, Scattered};
use crate::support::{BLOCK, MIB, pattern};
use crate::{assert_works, read_blocks};

#[test]
fn the_memory_driver_has_a_device_for_each_path_and_at_least_one() {
    for (paths, devices) in [(0, 1), (3, 3)] {
        let storage = open(&vec!["/nowhere/data".into(); paths], Driver::Memory).unwrap();
        assert_eq!(
            (storage.devices().len(), storage.granted().driver),
            (devices, Driver::Memory)
        );
    }
}

#[test]
fn a_long_transfer_crosses_the_seams_between_mappings() {
    let storage = MemoryStorage::new(1);
    let bytes = pattern(1, 40 * 256);
    let offset = 15 * MIB + BLOCK as u64;
    Blocking::new(&storage)
        .unwrap()
        .write(0, offset, &bytes)
        .unwrap();
    assert!(read_blocks(&storage, 0, offset, 40 * 256) == bytes);
}

#[test]
fn a_device_is_full_at_its_capacity() {
    let storage = MemoryStorage::new(2);
    storage.set_capacity(Some(MIB));
    storage.allocate(0, 0, MIB).unwrap();
    for result in [
        storage.allocate(0, MIB, BLOCK as u64),
        storage.truncate(1, 2 * MIB),
        Blocking::new(&storage)
            .unwrap()
            .write(1, MIB, &pattern(1, 1)),
    ] {
        assert!(matches!(result, Err(Error::Full { .. })));
    }
    assert_works(&storage);
}

#[test]
fn growing_past_the_machines_memory_is_full() {
    let storage = MemoryStorage::new(1);
    let bytes = 2 * nearpage_numa::available_memory_bytes()
        .unwrap()
        .next_multiple_of(MIB)
        + (1 << 40);
    let error = storage.allocate(0, 0, bytes).unwrap_err();
    assert!(
        matches!(error, Error::Full { .. }) && error.to_string().contains("free some memory"),
        "{error}"
    );
    assert_eq!(storage.size(0).unwrap(), 0);
}

#[test]
fn the_nth_write_fails_once_and_changes_nothing() {
    for nth in 1..=4 {
        let storage = MemoryStorage::new(1);
        storage.allocate(0, 0, MIB).unwrap();
        let mut lane = Lane::new(&storage, 2);
        storage.clone().fail_nth(FaultTarget::Write, nth, libc::EIO);
        for count in 1..=3 {
            lane.write(0, count * BLOCK as u64, &pattern(count, 1));
            let errno = lane.result().err().and_then(|error| error.raw_os_error());
            assert_eq!(errno, (count == nth).then_some(libc::EIO));
            let stored = read_blocks(&storage, 0, count * BLOCK as u64, 1);
            assert!(
                stored
                    == if count == nth {
                        vec![0; BLOCK]
                    } else {
                        pattern(count, 1)
                    }
            );
        }
        assert_eq!(storage.faults_injected(), u64::from(nth <= 3));
    }
}

#[test]
fn a_standing_fault_hits_only_its_target_until_it_is_cleared() {
    let targets = [
        FaultTarget::Allocate,
        FaultTarget::Write,
        FaultTarget::Read,
        FaultTarget::Flush,
    ];
    let storage = MemoryStorage::new(1);
    assert_works(&storage);
    let mut io = Blocking::new(&storage).unwrap();
    for target in targets {
        storage.fail_all(target, libc::EIO);
        for _ in 0..2 {
            let results = [
                storage.allocate(0, 0, MIB),
                io.write(0, 0, &[1; BLOCK]),
                io.read(0, 0, &mut [0; BLOCK]),
                io.flush(0),
            ];
            assert_eq!(
                results.map(|result| result.is_err()),
                targets.map(|each| each == target)
            );
        }
        storage.clear_faults();
    }
    assert_works(&storage);
}

#[test]
#[allow(unsafe_code)]
fn a_buffer_that_changes_in_flight_fails_its_write_when_checked() {
    let storage = MemoryStorage::new(1);
    let mut memory = Scattered::new(&pattern(1, 3));
    let from = &memory.segments();
    let mut queue = storage.queue(1).unwrap();
    for check in [true, false] {
        storage.check_write_buffers(check);
        let mut completions = Vec::new();
        // SAFETY: the memory outlives the queue. The change breaks the contract on purpose, but this
        // driver touches the memory only inside calls on this thread.
        unsafe {
            queue.submit(Request::new(0, 0, Operation::Write { offset: 0, from }));
            *from[2].address.add(100) ^= 1;
        }
        queue.poll(Wait::ForOne, &mut completions);
        let kind = completions[0]
            .result
            .as_ref()
            .err()
            .map(|error| error.kind());
        assert_eq!(kind, check.then_some(ErrorKind::InvalidData));
    }
}

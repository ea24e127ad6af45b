//! What is different about raw devices. They have at least 64 MiB, and may hold anything.

use std::io::ErrorKind;

use nearpage_iodriver::{Blocking, Error};

use super::Subject;
use crate::read_blocks;
use crate::support::lane::{Lane, round_trip_through};
use crate::support::{BLOCK, MIB, arenas, pattern};

pub fn the_length_is_fixed_and_sizing_changes_no_byte(subject: &Subject) {
    let (storage, bytes) = (&subject.storage, subject.filled(100));
    let size = storage.size(0).unwrap();
    assert!(size >= 64 * MIB && size.is_multiple_of(BLOCK as u64));
    assert!(storage.devices().iter().all(|device| device.is_raw));
    storage.allocate(0, 0, size).unwrap();
    storage.allocate(0, 2 * size, 0).unwrap();
    for (offset, bytes) in [(size, 4096), (MIB, size), (u64::MAX - 4095, MIB)] {
        let error = storage.allocate(0, offset, bytes).unwrap_err();
        assert!(matches!(error, Error::Full { .. }), "{error}");
        assert!(error.to_string().contains(&storage.devices()[0].name));
    }
    for length in [0, 2 * size] {
        storage.truncate(0, length).unwrap();
        assert_eq!(storage.size(0).unwrap(), size);
    }
    assert!(read_blocks(&**storage, 0, 0, 100) == bytes);
}

pub fn a_discard_reaches_the_device_and_spares_its_neighbours(subject: &Subject) {
    let (storage, bytes) = (&subject.storage, subject.filled(768));
    storage.lock().unwrap();
    let size = storage.size(0).unwrap();
    for (offset, bytes) in [(MIB, MIB), (size - MIB, u64::MAX / 2 + 1), (2 * size, MIB)] {
        assert!(storage.deallocate(0, offset, bytes).unwrap());
    }
    let after = read_blocks(&**storage, 0, 0, 768);
    let pairs = bytes.chunks(MIB as usize).zip(after.chunks(MIB as usize));
    // A drive may keep discarded bytes. Those under test do not.
    assert!(pairs.map(|(old, new)| old == new).eq([true, false, true]));
    assert_eq!(storage.size(0).unwrap(), size);
}

pub fn transfers_reach_the_last_block_and_no_further(Subject { storage, .. }: &Subject) {
    let last = storage.size(1).unwrap() - BLOCK as u64;
    let mut lane = Lane::new(&**storage, 4);
    lane.write(1, last, &pattern(5, 1));
    lane.result().unwrap();
    lane.read(1, last, 1);
    assert!(lane.result().unwrap() == pattern(5, 1));
    for (offset, blocks) in [(last, 2), (last + BLOCK as u64, 1), (1 << 60, 1)] {
        lane.read(1, offset, blocks);
        assert_eq!(lane.result().unwrap_err().kind(), ErrorKind::UnexpectedEof);
        lane.write(1, offset, &pattern(6, blocks));
        assert_eq!(lane.result().unwrap_err().kind(), ErrorKind::StorageFull);
    }
}

pub fn memory_needs_only_the_devices_alignment(Subject { storage, .. }: &Subject) {
    let skip = storage.devices()[0].alignment as usize;
    let (pool, stranger) = (arenas(&[4 * MIB]), arenas(&[4 * MIB]));
    storage.register(pool.clone());
    let mut queue = storage.queue(4).unwrap();
    for memory in [pool, stranger] {
        for places in [
            &[(skip, BLOCK)][..],
            &[(skip, 3 * MIB as usize)],
            &[
                (skip, 2 * BLOCK),
                (8 * BLOCK, BLOCK),
                (16 * BLOCK + skip, BLOCK),
            ],
        ] {
            round_trip_through(&mut *queue, &memory, places);
        }
    }
}

pub fn a_read_only_open_reads_and_changes_nothing(subject: &Subject) {
    let bytes = subject.filled(4);
    let reader = subject.open_again(true).unwrap();
    let mut io = Blocking::new(&*reader).unwrap();
    for result in [
        io.write(0, 0, &pattern(7, 4)),
        reader.allocate(0, 0, MIB),
        reader.deallocate(0, 0, MIB).map(drop),
    ] {
        let Err(Error::Io { cause, .. }) = result else {
            panic!("{result:?}");
        };
        assert_eq!(cause.kind(), ErrorKind::PermissionDenied);
    }
    io.flush(0).unwrap();
    assert!(read_blocks(&*reader, 0, 0, 4) == bytes);
    assert!(matches!(subject.storage.lock(), Err(Error::Locked { .. })));
    reader.unlock();
    subject.storage.lock().unwrap();
}

pub fn a_signature_at_either_end_is_refused(subject: &Subject) {
    let mut io = Blocking::new(&*subject.storage).unwrap();
    let last = subject.storage.size(1).unwrap() - BLOCK as u64;
    io.write(1, 0, &[0; BLOCK]).unwrap();
    for (offset, magic, words) in [(0, "XFSB", "XFS"), (last, "EFI PART", "backup GPT")] {
        let mut block = [0; BLOCK];
        block[..magic.len()].copy_from_slice(magic.as_bytes());
        io.write(1, offset, &block).unwrap();
        let result = subject.open_again(false);
        io.write(1, offset, &[0; BLOCK]).unwrap();
        let Err(Error::Refused { device, reason, .. }) = result else {
            panic!("{result:?}");
        };
        assert_eq!(device, subject.storage.devices()[1].name);
        assert!(reason.contains(words), "{reason}");
    }
}

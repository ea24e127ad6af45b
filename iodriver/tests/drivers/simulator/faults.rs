//! Full devices, rot and misdirected writes, most of them on plain memory too.

use std::panic::{AssertUnwindSafe, catch_unwind};

use nearpage_iodriver::{Error, FaultTarget, MemoryStorage, Storage};

use super::*;

fn both_kinds() -> [MemoryStorage; 2] {
    [MemoryStorage::new(1), MemoryStorage::simulator(1, 1)]
}

#[test]
fn only_growth_past_the_capacity_is_full_until_it_is_lifted() {
    for storage in both_kinds() {
        write(&storage, 0, &[1, 1]).unwrap();
        storage.set_capacity(Some(at(1)));
        for result in [
            storage.allocate(0, at(2), at(1)),
            storage.truncate(0, at(3)),
            write(&storage, 1, &[2, 2]),
        ] {
            assert!(
                matches!(result, Err(Error::Full { cause, .. }) if cause.raw_os_error() == Some(libc::ENOSPC))
            );
        }
        assert_eq!(storage.contents(0), blocks(&[1, 1]));
        storage.allocate(0, 0, at(2)).unwrap();
        write(&storage, 1, &[3]).unwrap();
        storage.set_capacity(None);
        write(&storage, 2, &[4]).unwrap();
        assert_eq!(storage.contents(0), blocks(&[1, 3, 4]));
    }
}

#[test]
fn a_flipped_bit_is_the_only_change_that_reads_see() {
    for storage in both_kinds() {
        let mut expected = blocks(&[1, 1]);
        write(&storage, 0, &[1, 1]).unwrap();
        storage.flip_bit(0, 4099, 7);
        expected[4099] = 0x81;
        assert_eq!(crate::read_blocks(&storage, 0, 0, 2), expected);
        storage.truncate(0, 4101).unwrap();
        assert_eq!(storage.contents(0), expected[..4101]);
    }
}

#[test]
fn rot_strikes_whichever_version_survives_until_the_block_is_written_again() {
    let storage = holding(&[2], 1);
    write(&storage, 0, &[4]).unwrap();
    storage.flip_bit(0, 9, 0);
    let found = || -> BTreeSet<_> {
        (0..SEEDS)
            .map(|seed| storage.after_power_loss(seed).contents(0)[9])
            .collect()
    };
    assert_eq!(found(), [3, 5].into());
    storage.fail_nth(FaultTarget::Flush, 1, libc::EIO);
    assert_eio(flush(&storage));
    flush(&storage).unwrap();
    assert_eq!(found(), [3, 5].into());
    write(&storage, 0, &[6]).unwrap();
    flush(&storage).unwrap();
    assert_durable(&storage, &[6]);
}

#[test]
fn the_nth_write_lands_elsewhere_whole_and_reports_success() {
    let simulators = (0..40).map(|seed| MemoryStorage::simulator(1, seed));
    for storage in simulators.chain([MemoryStorage::new(1)]) {
        storage.misdirect_nth_write(2, at(4));
        write(&storage, 0, &[1, 1, 1]).unwrap();
        write(&storage, 0, &[2, 3, 4]).unwrap();
        write(&storage, 0, &[5]).unwrap();
        assert!(storage.contents(0) == blocks(&[5, 1, 1, 0, 2, 3, 4]));
        assert_eq!(storage.faults_injected(), 1);
    }
}

#[test]
fn damage_to_a_place_that_cannot_be_is_refused() {
    let calls: [fn(&MemoryStorage); 6] = [
        |storage| storage.flip_bit(1, 0, 0),
        |storage| storage.flip_bit(0, at(1), 0),
        |storage| storage.flip_bit(0, 0, 8),
        |storage| storage.misdirect_nth_write(0, 0),
        |storage| storage.misdirect_nth_write(1, 512),
        |storage| storage.misdirect_nth_write(1, u64::MAX - 4095),
    ];
    for storage in both_kinds() {
        write(&storage, 0, &[1]).unwrap();
        for call in calls {
            assert!(catch_unwind(AssertUnwindSafe(|| call(&storage))).is_err());
        }
    }
}

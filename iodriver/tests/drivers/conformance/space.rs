//! Growing and shrinking.

use nearpage_iodriver::{Blocking, Error};

use super::Subject;
use crate::read_blocks;
use crate::support::{BLOCK, MIB, pattern};

pub fn allocation_grows_with_zeros_and_keeps_the_rest(Subject { storage, .. }: &Subject) {
    let mut expected = pattern(1, 2);
    Blocking::new(&**storage)
        .unwrap()
        .write(0, 0, &expected)
        .unwrap();
    storage.allocate(0, MIB, 16 * MIB).unwrap();
    storage.allocate(0, 2 * MIB, MIB).unwrap();
    storage.allocate(0, 100 * MIB, 0).unwrap();
    assert_eq!(
        (storage.size(0).unwrap(), storage.size(1).unwrap()),
        (17 * MIB, 0)
    );
    expected.resize(17 * MIB as usize, 0);
    assert!(read_blocks(&**storage, 0, 0, expected.len() / BLOCK) == expected);
}

pub fn an_absurd_allocation_is_full_and_changes_nothing(Subject { storage, .. }: &Subject) {
    storage.allocate(0, 0, MIB).unwrap();
    for (offset, bytes) in [(MIB, 1 << 60), (u64::MAX - 4095, MIB), (0, u64::MAX - 4095)] {
        let error = storage.allocate(0, offset, bytes).unwrap_err();
        assert!(matches!(error, Error::Full { .. }), "{error}");
        assert!(error.to_string().contains(&storage.devices()[0].name));
        assert_eq!(storage.size(0).unwrap(), MIB);
    }
}

pub fn a_hole_reads_as_zeros_and_keeps_the_length(Subject { storage, .. }: &Subject) {
    let mut expected = pattern(2, 100);
    Blocking::new(&**storage)
        .unwrap()
        .write(0, 0, &expected)
        .unwrap();
    for (first, blocks) in [(1, 1), (5, 60), (98, 1000), (5000, 1)] {
        if storage
            .deallocate(0, (first * BLOCK) as u64, (blocks * BLOCK) as u64)
            .unwrap()
        {
            expected[first.min(100) * BLOCK..(first + blocks).min(100) * BLOCK].fill(0);
        }
    }
    assert_eq!(storage.size(0).unwrap(), 100 * BLOCK as u64);
    assert!(read_blocks(&**storage, 0, 0, 100) == expected);
}

pub fn truncated_bytes_do_not_come_back(Subject { storage, .. }: &Subject) {
    let mut expected = pattern(3, 100);
    Blocking::new(&**storage)
        .unwrap()
        .write(0, 0, &expected)
        .unwrap();
    storage.truncate(0, 5003).unwrap();
    assert_eq!(storage.size(0).unwrap(), 5003);
    storage.truncate(0, 100 * BLOCK as u64).unwrap();
    expected[5003..].fill(0);
    assert!(read_blocks(&**storage, 0, 0, 100) == expected);
}

pub fn a_wrong_device_index_is_an_error(Subject { storage, .. }: &Subject) {
    for result in [
        storage.size(2).map(drop),
        storage.allocate(2, 0, MIB),
        storage.deallocate(2, 0, MIB).map(drop),
        storage.truncate(2, 0),
        Blocking::new(&**storage).unwrap().flush(2),
    ] {
        assert!(matches!(
            result,
            Err(Error::NoSuchDevice {
                index: 2,
                devices: 2,
                ..
            })
        ));
    }
}

//! Values that take more than one list of pages.

use fastrand::Rng;
use nearpage::MemoryStorage;

use crate::support::*;

#[test]
fn value_of_16_mib_is_read_back_through_a_smaller_pool() {
    for page_size in [4 << 10, 64 << 10] {
        let _watchdog = watch(format!("pages of {page_size}"));
        let (storage, mut value) = (
            MemoryStorage::new(1),
            noise(&mut Rng::with_seed(1), 16 << 20),
        );
        let engine = settings(&storage, page_size, (40 << 20) / u64::from(page_size))
            .open()
            .unwrap();
        let (tree, heap, worker) = parts(&engine);
        commit(&worker, |change| tree.insert(change, b"key", &value));
        let id = commit(&worker, |change| heap.insert(change, &value));
        commit(&worker, |change| {
            tree.update(change, b"key", 2_000_000, &[9; 200_000])?;
            heap.update(change, id, 2_000_000, &[9; 200_000])
        });
        value[2_000_000..][..200_000].fill(9);
        drop(worker);
        engine.close().unwrap();

        let engine = settings(&storage, page_size, 64).open().unwrap();
        let ((tree, heap, worker), buffer) = (parts(&engine), &mut Vec::new());
        assert!(tree.get(&worker, b"key", buffer).unwrap() == Some(&value));
        assert!(worker.run(tree.get_async(&worker, b"key", buffer)).unwrap() == Some(&value));
        assert!(heap.get(&worker, id, buffer).unwrap() == Some(&value));
        assert!(entries(&tree, &worker)[0].1 == value);
        assert!(rows(&heap, &worker)[&id] == value);
        assert_eq!(tree.verify(&worker).unwrap().entries, 1);
        assert_eq!(heap.verify(&worker).unwrap().entries, 1);
    }
}

#[test]
fn values_around_the_end_of_the_first_list_keep_every_byte_and_free_every_page() {
    let engine = open(4096, 4096);
    let ((tree, heap, worker), buffer) = (parts(&engine), &mut Vec::new());
    let room = engine.payload_size() - 16;
    let (listed, mut random) = (room * (room / 8 + 1), Rng::with_seed(2));
    for length in [
        listed - room,
        listed - 1,
        listed,
        listed + 1,
        listed + room + 1,
    ] {
        let value = noise(&mut random, length);
        commit(&worker, |change| tree.insert(change, b"", &value));
        let id = commit(&worker, |change| heap.insert(change, &value));
        assert!(tree.get(&worker, b"", buffer).unwrap() == Some(&value));
        assert!(heap.get(&worker, id, buffer).unwrap() == Some(&value));
        assert_eq!(tree.verify(&worker).unwrap().entries, 1);
        assert!(commit(&worker, |change| heap.remove(change, id)));
        assert_eq!(heap.verify(&worker).unwrap().pages, 1);
    }
    assert!(commit(&worker, |change| tree.remove(change, b"")));
    assert_eq!(tree.verify(&worker).unwrap().pages, 1);
}

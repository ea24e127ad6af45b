//! Bad input and lack of room: a clear error, and nothing changed.

use nearpage::{Engine, Error, MemoryStorage};
use nearpage_access::{BTree, Heap, MAX_VALUE_BYTES, RowId};

use crate::support::*;

/// Every byte of every page in use.
fn snapshot(engine: &Engine) -> Vec<Vec<u8>> {
    let (worker, mut pages) = (engine.worker().unwrap(), Vec::new());
    for relation in engine.relations() {
        pages.extend(
            (0..relation.pages()).flat_map(|page| worker.read(&relation, page, <[u8]>::to_vec)),
        );
    }
    pages
}

#[test]
fn refused_input_changes_nothing_though_its_change_commits() {
    let engine = open(4096, 128);
    let (tree, heap, worker) = parts(&engine);
    let lengths = [10, 1900, 9000];
    let ids = commit(&worker, |change| {
        let ids = heap.insert_many(
            change,
            &[&[0; 1][..], &[0; 1], &[0; 1], &[0; 2000], &[0; 1000]],
        )?;
        for (&id, length) in ids.iter().zip(lengths) {
            tree.insert(change, &id.to_bytes(), &vec![1; length])?;
            heap.replace(change, id, &vec![1; length])?;
        }
        Ok(ids)
    });
    // Never touched, so it takes no memory.
    let (before, huge) = (snapshot(&engine), vec![0; MAX_VALUE_BYTES + 1]);
    commit(&worker, |change| {
        assert_fails!(
            tree.insert(change, &[0; 513], b""),
            Error::TooLarge {
                what: "key",
                bytes: 513,
                limit: 512,
                ..
            }
        );
        assert_fails!(
            tree.insert(change, b"", &huge),
            Error::TooLarge { what: "value", .. }
        );
        assert_fails!(
            heap.insert(change, &huge),
            Error::TooLarge { what: "row", .. }
        );
        assert_fails!(
            heap.insert_many(change, &[&b"fine"[..], &huge]),
            Error::TooLarge { .. }
        );
        assert_fails!(heap.replace(change, ids[0], &huge), Error::TooLarge { .. });
        Ok(())
    });
    for (&id, length) in ids.iter().zip(lengths) {
        for (offset, bytes) in [
            (length - 1, 2),
            (length + 1, 0),
            (0, length + 1),
            (usize::MAX, 2),
        ] {
            let bytes = &vec![2; bytes];
            let results = commit(&worker, |change| {
                Ok([
                    tree.update(change, &id.to_bytes(), offset, bytes),
                    heap.update(change, id, offset, bytes),
                ])
            });
            results
                .into_iter()
                .for_each(|result| assert_fails!(result, Error::InvalidInput { .. }));
        }
    }
    assert_eq!(
        tree.get(&worker, &[0; 70_000], &mut Vec::new()).unwrap(),
        None
    );
    assert!(!commit(&worker, |change| tree.remove(change, &[0; 70_000])));
    assert!(snapshot(&engine) == before);
}

#[test]
fn value_too_large_for_the_pool_fails_its_change_even_if_the_error_is_ignored() {
    let engine = open(4096, 64);
    let (tree, heap, worker) = parts(&engine);
    let id = commit(&worker, |change| {
        tree.insert(change, b"key", b"old")
            .and_then(|_| heap.insert(change, b"old"))
    });
    let (before, value) = (snapshot(&engine), vec![1; 40 * 4096]);
    for way in 0..3 {
        let result = worker.atomically(|change| {
            Ok(match way {
                0 => tree.insert(change, b"key", &value).is_ok(),
                1 => heap.insert(change, &value).is_ok(),
                _ => heap.replace(change, id, &value).is_ok(),
            })
        });
        assert_fails!(result, Error::ChangeTooLarge { .. });
        assert!(snapshot(&engine) == before);
    }
}

#[test]
fn load_keeps_what_came_before_an_entry_that_it_refuses() {
    let engine = open(4096, 128);
    let (tree, _, worker) = parts(&engine);
    let load = |keys: &[&str], length: usize| {
        tree.load(&worker, keys.iter().map(|key| (key, vec![0; length])))
    };
    assert_fails!(load(&["b", "d", "c", "e"], 1), Error::InvalidInput { .. });
    assert_fails!(load(&["e", "e"], 1), Error::InvalidInput { .. });
    assert_fails!(load(&["f", "c"], 9000), Error::InvalidInput { .. });
    assert_fails!(load(&["a", "x"], 1), Error::InvalidInput { .. });
    assert_fails!(load(&["f"], 1), Error::InvalidInput { .. });
    assert_fails!(load(&["g", &"h".repeat(513)], 1), Error::TooLarge { .. });
    let keys: Vec<u8> = entries(&tree, &worker)
        .into_iter()
        .flat_map(|(key, _)| key)
        .collect();
    assert_eq!(keys, b"bdefg");
    assert_eq!(tree.verify(&worker).unwrap().entries, 5);
}

#[test]
fn relation_of_another_kind_is_refused() {
    let engine = open(4096, 64);
    let ((tree, heap, _), plain) = (parts(&engine), engine.create("plain").unwrap());
    assert_fails!(
        BTree::open(heap.relation().clone()),
        Error::WrongKind { .. }
    );
    assert_fails!(Heap::open(tree.relation().clone()), Error::WrongKind { .. });
    assert_fails!(
        Heap::open_or_create(&engine, "plain"),
        Error::WrongKind { .. }
    );
    let message = BTree::open_or_create(&engine, "plain")
        .unwrap_err()
        .to_string();
    assert!(message.contains("\"plain\" is not a B+tree"), "{message}");
    assert_eq!((plain.kind(), plain.pages()), (0, 0));
}

#[test]
fn full_disk_in_mid_split_undoes_the_change_even_if_the_error_is_ignored() {
    let storage = MemoryStorage::new(1);
    storage.set_capacity(Some(6 << 20));
    let engine = settings(&storage, 4096, 256)
        .log_size(256 << 10)
        .open()
        .unwrap();
    let (tree, _, worker) = parts(&engine);
    let key = |number: u32| number.wrapping_mul(2_654_435_761).to_be_bytes().repeat(100);
    let (mut count, mut failures) = (0, 0);
    for number in 0.. {
        match worker.atomically(|change| Ok(tree.insert(change, &key(number), &[1; 700]).is_ok())) {
            Ok((is_done, _)) => {
                assert!(is_done);
                count += 1;
            }
            Err(Error::DiskFull { .. }) if failures == 50 => break,
            Err(Error::DiskFull { .. }) => failures += 1,
            Err(error) => panic!("{error}"),
        }
    }
    assert_eq!(tree.verify(&worker).unwrap().entries, count);
}

#[test]
fn rows_can_be_deleted_from_a_heap_that_has_filled_the_disk() {
    let storage = MemoryStorage::new(1);
    storage.set_capacity(Some(24 << 20));
    let engine = settings(&storage, 4096, 256)
        .log_size(1 << 20)
        .open()
        .unwrap();
    let (_, heap, worker) = parts(&engine);
    let insert = || {
        worker
            .atomically(|change| heap.insert(change, &[1; 2000]))
            .map(|(id, _)| id)
    };
    let ids: Vec<RowId> = std::iter::from_fn(|| insert().ok()).collect();
    assert_fails!(insert(), Error::DiskFull { .. });
    // So that the last is past what one page of the map covers.
    assert!(ids.len() > 2 * 4096);
    assert!(commit(&worker, |change| heap.remove(change, ids[ids.len() - 5])));
    assert_eq!(insert().unwrap(), ids[ids.len() - 5]);
    assert_eq!(heap.verify(&worker).unwrap().entries, ids.len() as u64);
}

#[test]
fn later_layout_asks_for_a_newer_version_and_is_never_taken_for_a_stranger() {
    let storage = nearpage::MemoryStorage::simulator(1, 1);
    let engine = settings(&storage, 4096, 256).open().unwrap();
    for (name, kind) in [("tree", BTree::KIND + 1), ("heap", Heap::KIND + 1)] {
        let options = nearpage::RelationOptions::new().kind(kind);
        engine.create_with(name, &options).unwrap();
    }
    let mut errors = vec![
        BTree::open_or_create(&engine, "tree").unwrap_err(),
        Heap::open_or_create(&engine, "heap").unwrap_err(),
    ];
    engine.close().unwrap();
    let inspection = settings(&storage, 4096, 256).inspect().unwrap().unwrap();
    for relation in inspection.relations() {
        errors.push(nearpage_access::verify(&inspection, &relation).unwrap_err());
    }
    assert_eq!(errors.len(), 4);
    for error in errors {
        assert!(
            matches!(error, Error::UnsupportedStructure { .. }),
            "{error}"
        );
    }
}

//! The ways in which a user writes keys, values and ranges.

use std::ops::Bound::{Excluded, Included, Unbounded};

use nearpage::{Driver, Engine, Error, Result, Strategy};
use nearpage_access::{BTree, Direction, Heap, KeyRange, prefix};

use crate::support::*;

fn small_engine() -> Engine {
    Engine::builder()
        .io(Driver::Memory)
        .pool_size(1 << 20)
        .open()
        .unwrap()
}

#[test]
fn keys_and_ranges_need_no_conversion_or_annotation() {
    let engine = small_engine();
    let (tree, worker) = (
        BTree::open_or_create(&engine, "tree").unwrap(),
        engine.worker().unwrap(),
    );
    let (b, c) = (b"b".to_vec(), b"c".to_vec());
    commit(&worker, |change| {
        tree.insert(change, "a", "1")?;
        tree.insert(change, &b, &String::from("2"))?;
        tree.insert(change, b"c", &[51])
    });
    let values = |range: &dyn KeyRange| {
        let cursor = tree.range(&worker, range.key_bounds(), Direction::Forward);
        String::from_utf8(cursor.copied().flat_map(|entry| entry.unwrap().1).collect()).unwrap()
    };
    assert_eq!(values(&..), "123");
    assert_eq!(values(&(&b..&c)), "2");
    assert_eq!(values(&(b"b"..=b"c")), "23");
    assert_eq!(values(&("b"..)), "23");
    assert_eq!(values(&..&b[..]), "1");
    assert_eq!(values(&..=b.clone()), "12");
    assert_eq!(values(&(Excluded(&b[..]), Unbounded)), "3");
    assert_eq!(values(&(Excluded("a"), Included("b"))), "2");
    let backward = commit(&worker, |change| {
        (tree.range_in(change, .., Direction::Backward).copied()).collect::<Result<Vec<_>>>()
    });
    assert_eq!((backward.len(), &backward[0]), (3, &(c, b"3".to_vec())));
}

#[test]
fn copying_iterator_ends_after_its_first_error() {
    let engine = small_engine();
    let (heap, worker) = (
        Heap::open_or_create(&engine, "heap").unwrap(),
        engine.worker().unwrap(),
    );
    let id = commit(&worker, |change| heap.insert(change, "row"));
    let rows = || heap.scan(&worker, Strategy::Normal).copied().take(5);
    assert_eq!(
        rows().map(Result::unwrap).collect::<Vec<_>>(),
        [(id, b"row".to_vec())]
    );
    let late = rows();
    engine.drop_relation(heap.relation()).unwrap();
    let late: Vec<_> = late.collect();
    assert!(matches!(late[..], [Err(Error::Dropped { .. })]), "{late:?}");
}

#[test]
fn prefix_covers_exactly_the_keys_that_start_with_it() {
    let engine = small_engine();
    let (tree, _, worker) = parts(&engine);
    let keys: [&[u8]; 8] = [
        b"",
        b"a",
        b"a\0",
        b"a\xff",
        b"a\xff\xff",
        b"b",
        b"\xff",
        b"\xff\0",
    ];
    tree.load(&worker, keys.map(|key| (key, ""))).unwrap();
    for start in keys {
        let found = drain(tree.range(&worker, prefix(start), Direction::Forward)).unwrap();
        let expected = keys.into_iter().filter(|key| key.starts_with(start));
        assert!(
            found.iter().map(|entry| &entry.0[..]).eq(expected),
            "{start:?}"
        );
    }
}

#[test]
fn scans_of_resident_pages_let_another_task_run() {
    let engine = small_engine();
    let (tree, heap, worker) = parts(&engine);
    tree.load(&worker, (0..2000u16).map(|key| (key.to_be_bytes(), "")))
        .unwrap();
    commit(&worker, |change| {
        (0..2000).try_for_each(|_| heap.insert(change, "row").map(drop))
    });
    let seen = std::cell::Cell::new((0, 0));
    let task = async |index: usize| {
        let mut cursor = tree.entries(&worker, Direction::Forward);
        while index == 0 && cursor.next_async().await.unwrap().is_some() {
            seen.update(|(keys, rows)| (keys + 1, rows));
        }
        let mut scan = heap.scan(&worker, Strategy::Normal);
        while index == 1 && scan.next_async().await.unwrap().is_some() {
            seen.update(|(keys, rows)| (keys, rows + 1));
        }
        seen.get()
    };
    assert_eq!(worker.run_all((0..3).map(task))[2], (1023, 1023));
    assert_eq!(seen.get(), (2000, 2000));
}

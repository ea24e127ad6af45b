//! Readers beside writers, on a pool that holds little of the data.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use fastrand::Rng;
use nearpage::{Engine, Strategy, Worker};
use nearpage_access::{Direction, RowId};

use crate::support::*;

/// Runs three writers to their end, and three readers over and over until then.
fn race(
    engine: &Engine,
    write: impl Fn(&Worker, &mut Rng) + Sync,
    read: impl Fn(&Worker, &mut Rng) + Sync,
) {
    let (_watchdog, next_seed) = (watch("a race"), AtomicUsize::new(0));
    let attach = || {
        (
            engine.worker().unwrap(),
            Rng::with_seed(next_seed.fetch_add(1, SeqCst) as u64),
        )
    };
    thread::scope(|scope| {
        let writers = [(); 3].map(|()| {
            scope.spawn(|| {
                let (worker, mut random) = attach();
                write(&worker, &mut random);
            })
        });
        let (writers, attach, read) = (Arc::new(writers), &attach, &read);
        for _ in 0..3 {
            let writers = writers.clone();
            scope.spawn(move || {
                let (worker, mut random) = attach();
                read(&worker, &mut random);
                while !writers.iter().all(|writer| writer.is_finished()) {
                    read(&worker, &mut random);
                }
            });
        }
    });
}

/// One byte repeated, and a length that follows from it.
fn uniform(byte: u8) -> Vec<u8> {
    vec![byte; [20, 700, 1300, 1900, 5000, 13_000][usize::from(byte % 6)]]
}

fn assert_whole(value: Option<&[u8]>) {
    let value = value.expect("it is never removed");
    assert!(
        value == uniform(value[0]),
        "a torn value of {} bytes",
        value.len()
    );
}

/// Another value of the same length.
fn repainted(old: &[u8]) -> Vec<u8> {
    uniform((old[0] + 6) % 240)
}

#[test]
fn ranges_neither_skip_nor_repeat_a_stable_key_during_splits_and_merges() {
    let engine = open(4096, 96);
    let (tree, _, worker) = parts(&engine);
    // Long and without a shared prefix, so that inner nodes split and merge too.
    let key = |group: u8, member: u8| [&[group][..], &[0; 300], &[member]].concat();
    let stable: Entries = (0..60)
        .map(|group| (key(group, 20), vec![group; 30]))
        .collect();
    tree.load(&worker, stable.clone()).unwrap();
    let write = |worker: &Worker, random: &mut Rng| {
        // It ends with inserts, so the tree ends high however the writers interleave.
        for round in 0..200 {
            let (group, tree) = (random.u8(..60), &tree);
            let tasks = (0..40).filter(|&member| member != 20).map(|member| {
                worker.atomically_async(move |change| match round / 40 % 2 {
                    0 => tree.insert(change, &key(group, member), &[0; 600]),
                    _ => tree.remove(change, &key(group, member)),
                })
            });
            assert!(worker.run_all(tasks).iter().all(Result::is_ok));
        }
    };
    race(&engine, write, |worker, random| {
        let (from, direction) = (random.usize(..40), DIRECTIONS[random.usize(..2)]);
        let expected = &stable[from..from + 20];
        let cursor = || tree.range(worker, &expected[0].0[..]..=&expected[19].0[..], direction);
        let scans = match random.bool() {
            true => vec![drain(cursor())],
            false => worker.run_all([(); 2].map(|()| drain_async(cursor()))),
        };
        for mut found in scans.into_iter().map(Result::unwrap) {
            if direction == Direction::Backward {
                found.reverse();
            }
            assert!(found.is_sorted_by(|a, b| a.0 < b.0));
            assert!(found.iter().filter(|(key, _)| key[301] == 20).eq(expected));
        }
        let keys: Vec<_> = expected.iter().map(|(key, _)| key).collect();
        let check =
            |index: usize, value: Option<&[u8]>| assert_eq!(value, Some(&expected[index].1[..]));
        tree.get_many(worker, &keys, check).unwrap();
    });
    assert!(tree.verify(&worker).unwrap().height >= 3);
}

#[test]
fn readers_of_a_tree_never_see_a_torn_value() {
    for keys in [3, 120] {
        let engine = open(4096, 64);
        let (tree, _, worker) = parts(&engine);
        tree.load(&worker, (0..keys).map(|key| ([key], uniform(key))))
            .unwrap();
        let write = |worker: &Worker, random: &mut Rng| {
            for _ in 0..2500 {
                let (key, byte, buffer) = ([random.u8(..keys)], random.u8(..240), &mut Vec::new());
                commit(worker, |change| {
                    match tree.get_in(change, &key, buffer)? {
                        Some(old) if byte < 120 => tree.update(change, &key, 0, &repainted(old)),
                        _ => tree.insert(change, &key, &uniform(byte)),
                    }
                });
            }
        };
        race(&engine, write, |worker, random| {
            let (some, buffer) = ([(); 8].map(|()| [random.u8(..keys)]), &mut Vec::new());
            assert_whole(tree.get(worker, &some[0], buffer).unwrap());
            assert_whole(
                worker
                    .run(tree.get_async(worker, &some[1], buffer))
                    .unwrap(),
            );
            worker
                .run(tree.get_many_async(worker, &some, |_, value| assert_whole(value)))
                .unwrap();
            let found =
                drain(tree.range(worker, some[2].., DIRECTIONS[random.usize(..2)])).unwrap();
            assert_eq!(found.len(), usize::from(keys - some[2][0]));
            found
                .iter()
                .for_each(|(_, value)| assert_whole(Some(value)));
        });
        assert_eq!(tree.verify(&worker).unwrap().entries, u64::from(keys));
    }
}

#[test]
fn heap_scans_see_each_stable_row_once_and_whole_while_rows_move() {
    for count in [6, 150] {
        let engine = open(4096, 64);
        let (_, heap, worker) = parts(&engine);
        let ids: Vec<RowId> = commit(&worker, |change| {
            heap.insert_many(change, &vec![uniform(0); count])
        });
        let write = |worker: &Worker, random: &mut Rng| {
            let mut passing = None;
            for _ in 0..2500 {
                let (id, byte, buffer) = (
                    ids[random.usize(..count)],
                    random.u8(..240),
                    &mut Vec::new(),
                );
                passing = commit(worker, |change| {
                    match heap.get_in(change, id, buffer)? {
                        Some(old) if byte < 60 => heap.update(change, id, 0, &repainted(old))?,
                        _ => heap.replace(change, id, &uniform(byte))?,
                    };
                    match passing {
                        Some(id) => heap.remove(change, id).map(|_| None),
                        None => heap.insert(change, &uniform(byte / 2)).map(Some),
                    }
                });
            }
        };
        race(&engine, write, |worker, random| {
            let scan = heap.scan(worker, Strategy::Normal);
            let found = match random.bool() {
                true => drain_rows(scan).unwrap(),
                false => worker.run(drain_rows_async(scan)).unwrap(),
            };
            assert!(ids.iter().all(|id| found.contains_key(id)));
            found.values().for_each(|row| assert_whole(Some(row)));
            assert_whole(
                heap.get(worker, ids[random.usize(..count)], &mut Vec::new())
                    .unwrap(),
            );
        });
        assert_eq!(heap.verify(&worker).unwrap().entries, count as u64);
    }
}

//! Many writers: changes over several structures, first inserts, and loaders of one heap.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;

use fastrand::Rng;
use nearpage::{Change, Error, MemoryStorage, Result};
use nearpage_access::{BTree, Heap, RowId};

use crate::support::*;

#[test]
fn moves_between_two_indexed_heaps_are_atomic_and_serializable() {
    let engine = open(4096, 128);
    let sides = ["left", "right"].map(|side| {
        let tree = BTree::open_or_create(&engine, &format!("{side} index")).unwrap();
        (tree, Heap::open_or_create(&engine, side).unwrap())
    });
    let add = |change: &Change<'_>, side: usize, key: &[u8], row: &[u8]| {
        let id = sides[side].1.insert(change, row)?;
        sides[side].0.insert(change, key, &id.to_bytes())
    };
    let (worker, key) = (engine.worker().unwrap(), |item: u8| [item; 200]);
    (0..250).for_each(|item| {
        assert!(commit(&worker, |change| add(
            change,
            0,
            &key(item),
            &[item; 1500]
        )))
    });
    let move_over = |change: &Change<'_>, item: u8| -> Result<()> {
        let (mut found, buffer) = (Vec::new(), &mut Vec::new());
        for (side, (tree, _)) in sides.iter().enumerate() {
            let id = tree
                .get_in(change, &key(item), buffer)?
                .and_then(RowId::from_bytes);
            found.extend(id.map(|id| (side, id)));
        }
        let [(side, id)] = found[..] else {
            return Err(Error::abort("not on exactly one side"));
        };
        if sides[side].1.get_in(change, id, buffer)? != Some(&[item; 1500]) {
            return Err(Error::abort("the index leads to the wrong row"));
        }
        sides[side].0.remove(change, &key(item))?;
        sides[side].1.remove(change, id)?;
        add(change, 1 - side, &key(item), buffer).map(drop)
    };
    let moved = in_threads(&engine, 6, |index, worker| {
        let (mut random, move_over) = (Rng::with_seed(index as u64), &move_over);
        let items: Vec<u8> = (0..1200).map(|_| random.u8(..250)).collect();
        for some in items.chunks(1 + index) {
            let tasks = some
                .iter()
                .map(|&item| worker.atomically_async(move |change| move_over(change, item)));
            worker
                .run_all(tasks)
                .into_iter()
                .for_each(|result| _ = result.unwrap());
        }
        items
    })
    .concat();
    for (side, (tree, heap)) in sides.iter().enumerate() {
        let is_here = |item: &u8| moved.iter().filter(|&moved| moved == item).count() % 2 == side;
        let expected: Vec<u8> = (0..250).filter(is_here).collect();
        assert!(
            entries(tree, &worker)
                .iter()
                .map(|(key, _)| &key[0])
                .eq(&expected)
        );
        assert_eq!(tree.verify(&worker).unwrap().entries, expected.len() as u64);
        assert_eq!(heap.verify(&worker).unwrap().entries, expected.len() as u64);
    }
}

/// Each change counts two structures and adds to one. In a serial order no two see the same count.
fn assert_counts_differ(counts: Vec<Vec<usize>>) {
    let mut counts = counts.concat();
    counts.sort_unstable();
    assert!(counts.iter().copied().eq(0..counts.len()), "{counts:?}");
}

#[test]
fn ranges_in_a_change_prevent_phantoms_and_write_skew() {
    for round in 0..10 {
        let engine = open(4096, 128);
        let trees = ["a", "b"].map(|name| BTree::open_or_create(&engine, name).unwrap());
        assert_counts_differ(in_threads(&engine, 4, |index, worker| {
            let add = |number: u8| {
                commit(worker, |change| {
                    let count = |tree: &BTree| {
                        drain(tree.range_in(change, [1]..[9], DIRECTIONS[round % 2]))
                    };
                    let count = count(&trees[0])?.len() + count(&trees[1])?.len();
                    thread::yield_now();
                    trees[index % 2].insert(change, &[1 + index as u8, number], &[0; 400])?;
                    Ok(count)
                })
            };
            (0..25).map(add).collect()
        }));
    }
}

#[test]
fn scans_in_a_change_prevent_phantoms_and_write_skew() {
    for _ in 0..10 {
        let engine = open(4096, 128);
        let heaps = ["a", "b"].map(|name| Heap::open_or_create(&engine, name).unwrap());
        assert_counts_differ(in_threads(&engine, 4, |index, worker| {
            let add = |_| {
                commit(worker, |change| {
                    let count = |heap: &Heap| drain_rows(heap.scan_in(change));
                    let count = count(&heaps[0])?.len() + count(&heaps[1])?.len();
                    thread::yield_now();
                    heaps[index % 2].insert(change, &[0; 1100]).map(|_| count)
                })
            };
            (0..25).map(add).collect()
        }));
    }
}

#[test]
fn concurrent_first_inserts_all_arrive() {
    let engine = open(4096, 128);
    let name = |kind: &str, round: usize| format!("{kind} {round}");
    for round in 0..40 {
        let open = || {
            let tree = BTree::open_or_create(&engine, &name("tree", round)).unwrap();
            (
                tree,
                Heap::open_or_create(&engine, &name("heap", round)).unwrap(),
            )
        };
        let (tree, heap) = open();
        in_threads(&engine, 5, |index, worker| {
            let ((tree, heap), value) = (open(), vec![1; index * 1500]);
            let insert = |change: &Change<'_>| {
                let is_new = tree.insert(change, &[index as u8], &value)?;
                heap.insert(change, &value)?;
                thread::yield_now();
                Ok(is_new)
            };
            // A first insert that is undone leaves page 0 free or past the end.
            if index == round % 5 {
                let aborted = worker
                    .atomically(|change| insert(change).and(Err::<(), _>(Error::abort("no"))));
                assert!(aborted.is_err());
            }
            assert!(commit(worker, insert));
        });
        let worker = engine.worker().unwrap();
        assert_eq!(tree.verify(&worker).unwrap().entries, 5);
        assert_eq!(heap.verify(&worker).unwrap().entries, 5);
    }
}

const ROW: [u8; 96] = [1; 96];
const ROWS_PER_PAGE: u64 = 40;

#[test]
fn concurrent_loaders_fill_pages_of_their_own() {
    let engine = open(4096, 128);
    let (_, heap, worker) = parts(&engine);
    let done = std::sync::Barrier::new(8);
    let loaded = in_threads(&engine, 8, |index, worker| {
        let batch = vec![ROW; [1, 7, 30, 150][index % 4]];
        let insert = |_| commit(worker, |change| heap.insert_many(change, &batch));
        let ids: Vec<RowId> = (0..4200 / batch.len()).flat_map(insert).collect();
        done.wait();
        ids
    });
    let mut owners = BTreeMap::new();
    for (index, ids) in loaded.iter().enumerate() {
        let pages: BTreeSet<u64> = ids
            .iter()
            .map(|id| u64::from_be_bytes(id.to_bytes()) >> 16)
            .collect();
        assert!(
            pages
                .into_iter()
                .all(|page| owners.insert(page, index).is_none())
        );
    }
    let shape = heap.verify(&worker).unwrap();
    assert_eq!(shape.entries, 8 * 4200);
    assert!(shape.pages <= 8 * 4200 / ROWS_PER_PAGE + 9, "{shape:?}");
}

#[test]
fn loader_whose_changes_run_again_leaves_no_page_part_empty() {
    let engine = open(4096, 128);
    let (_, heap, worker) = parts(&engine);
    for _ in 0..100 {
        let mut runs = 0;
        commit(&worker, |change| {
            (0..130).try_for_each(|_| heap.insert(change, &ROW).map(drop))?;
            runs += 1;
            if runs < 3 {
                Err(Error::Restart)
            } else {
                Ok(())
            }
        });
    }
    let shape = heap.verify(&worker).unwrap();
    assert_eq!(
        (shape.entries, shape.pages),
        (13_000, 13_000 / ROWS_PER_PAGE + 1)
    );
}

#[test]
fn short_lived_workers_and_reopening_go_on_in_the_same_pages() {
    let storage = MemoryStorage::new(1);
    for round in 1..=12 {
        let engine = settings(&storage, 4096, 128).open().unwrap();
        let (_, heap, worker) = parts(&engine);
        for _ in 0..5 {
            in_threads(&engine, 3, |_, worker| {
                commit(worker, |change| heap.insert(change, &ROW))
            });
        }
        let shape = heap.verify(&worker).unwrap();
        assert_eq!(shape.entries, 15 * round);
        assert!(
            shape.pages <= shape.entries / ROWS_PER_PAGE + 4,
            "{shape:?}"
        );
        drop(worker);
        engine.close().unwrap();
    }
}

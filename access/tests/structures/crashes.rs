//! Power cuts under a heap with an index on it.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use fastrand::Rng;
use nearpage::{Builder, Change, MemoryStorage, Result, Worker};
use nearpage_access::{BTree, Heap, RowId};

use crate::support::*;

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

fn tiny(storage: &MemoryStorage) -> Builder {
    settings(storage, 4096, 64).log_size(128 << 10)
}

/// Sets the row of a key, or deletes it. The key starts with its worker's index.
struct Step {
    key: Vec<u8>,
    row: Option<Vec<u8>>,
}

fn script(seed: u64, index: usize, steps: usize) -> Vec<Step> {
    let mut random = Rng::with_seed(seed << 8 | index as u64);
    let step = |number: usize| {
        let name = random.u8(..60);
        let length = value_length(&mut random, 2020, 4064).max(4);
        let is_set = random.u8(..10) < [9, 3][number * 3 / steps % 2];
        Step {
            key: [&[index as u8][..], &vec![name; 1 + usize::from(name) * 8]].concat(),
            row: is_set.then(|| noise(&mut random, length)),
        }
    };
    (0..steps).map(step).collect()
}

/// The index holds the row's id and a copy of it, so that both structures have long values.
fn apply(change: &Change<'_>, tree: &BTree, heap: &Heap, step: &Step) -> Result<()> {
    let old = tree
        .get_in(change, &step.key, &mut Vec::new())?
        .and_then(|value| RowId::from_bytes(value.get(..8)?));
    let (id, row) = match (old, &step.row) {
        (None, None) => return Ok(()),
        (Some(id), None) => {
            return heap
                .remove(change, id)
                .and_then(|_| tree.remove(change, &step.key))
                .map(drop);
        }
        (Some(id), Some(row)) => (heap.replace(change, id, row).map(|_| id)?, row),
        (None, Some(row)) => (heap.insert(change, row)?, row),
    };
    tree.insert(change, &step.key, &[&id.to_bytes()[..], row].concat())
        .map(drop)
}

/// Recovers an image, which every verifier must pass, and returns the index and the rows.
fn recover(image: &MemoryStorage) -> (Entries, Rows) {
    let inspection = tiny(image).inspect().unwrap().unwrap();
    let verify = |relation| {
        (
            nearpage_access::verify(&inspection, relation)
                .unwrap()
                .unwrap(),
            relation,
        )
    };
    let relations = inspection.relations();
    let shapes: BTreeMap<_, _> = relations
        .iter()
        .map(verify)
        .map(|(shape, relation)| (&relation.name[..], shape))
        .collect();
    drop(inspection);
    let engine = tiny(image).open().unwrap();
    let (tree, heap, worker) = parts(&engine);
    let found = (entries(&tree, &worker), rows(&heap, &worker));
    assert_eq!(tree.verify(&worker).unwrap(), shapes["tree"]);
    assert_eq!(heap.verify(&worker).unwrap(), shapes["heap"]);
    let step = Step {
        key: vec![255],
        row: Some(vec![1; 1500]),
    };
    commit(&worker, |change| apply(change, &tree, &heap, &step));
    assert_eq!(
        tree.verify(&worker).unwrap().entries,
        shapes["tree"].entries + 1
    );
    assert_eq!(
        heap.verify(&worker).unwrap().entries,
        shapes["heap"].entries + 1
    );
    found
}

fn is_state_after_some(found: &Model, steps: &[Step], least: usize) -> bool {
    let mut model = Model::new();
    for (done, step) in steps.iter().enumerate() {
        if done >= least && model == *found {
            return true;
        }
        match &step.row {
            Some(row) => model.insert(step.key.clone(), row.clone()),
            None => model.remove(&step.key),
        };
    }
    model == *found
}

fn survives_cuts(seed: u64, workers: usize, steps: usize) {
    let _watchdog = watch(format!("seed {seed}"));
    let storage = MemoryStorage::simulator(1, seed);
    let engine = tiny(&storage).open().unwrap();
    let (tree, heap, _) = parts(&engine);
    engine.sync().unwrap();
    let scripts: Vec<_> = (0..workers)
        .map(|index| script(seed, index, steps))
        .collect();
    let acknowledged: Vec<_> = (0..workers).map(|_| AtomicUsize::new(0)).collect();
    let work = |index: usize, worker: &Worker| {
        let (mut random, mut cuts) = (Rng::with_seed(seed + 100 * index as u64), Vec::new());
        for (number, step) in scripts[index].iter().enumerate() {
            let ((), ticket) = worker
                .atomically(|change| apply(change, &tree, &heap, step))
                .unwrap();
            if random.u8(..8) == 0 {
                worker.wait_durable(ticket).unwrap();
                acknowledged[index].store(number + 1, SeqCst);
            }
            if number % (10 * workers) == 10 * index {
                let least: Vec<usize> = acknowledged
                    .iter()
                    .map(|count| count.load(SeqCst))
                    .collect();
                cuts.push((least, storage.after_power_loss(random.u64(..))));
            }
        }
        cuts
    };
    for (least, image) in in_threads(&engine, workers, work).into_iter().flatten() {
        let (index, mut rows) = recover(&image);
        let mut found = vec![Model::new(); workers];
        for (key, value) in index {
            let row = rows
                .remove(&RowId::from_bytes(&value[..8]).unwrap())
                .unwrap();
            assert!(row == value[8..]);
            found[usize::from(key[0])].insert(key, row);
        }
        assert!(rows.is_empty());
        for index in 0..workers {
            assert!(
                is_state_after_some(&found[index], &scripts[index], least[index]),
                "{least:?}"
            );
        }
    }
}

#[test]
fn one_workers_acknowledged_changes_survive_every_cut() {
    (0..4).for_each(|seed| survives_cuts(seed, 1, 450));
}

#[test]
fn several_workers_acknowledged_changes_survive_every_cut() {
    (4..8).for_each(|seed| survives_cuts(seed, 4, 300));
}

#[test]
fn cut_during_a_load_leaves_a_prefix() {
    let _watchdog = watch("a load");
    let storage = MemoryStorage::simulator(1, 9);
    let engine = tiny(&storage).open().unwrap();
    let (tree, _, worker) = parts(&engine);
    engine.sync().unwrap();
    let length = |number: u32| if number % 500 == 7 { 9000 } else { 150 };
    let all: Entries = (0..6000u32)
        .map(|number| {
            (
                number.to_be_bytes().to_vec(),
                vec![number as u8; length(number)],
            )
        })
        .collect();
    let mut images = Vec::new();
    let feed = all.iter().zip(0..).map(|((key, value), number)| {
        images.extend((number % 200 == 0).then(|| storage.after_power_loss(number)));
        (key, value)
    });
    worker
        .wait_durable(tree.load(&worker, feed).unwrap())
        .unwrap();
    let lengths = images.iter().map(|image| {
        let (found, _) = recover(image);
        assert!(all.starts_with(&found));
        found.len()
    });
    assert!(lengths.max() > Some(0));
    assert!(recover(&storage.after_power_loss(1)).0 == all);
}

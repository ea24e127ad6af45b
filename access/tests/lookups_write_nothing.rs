//! A warm lookup stores to nothing but its own worker and stack: a child process write-protects all
//! of its other memory, the tree's handle included, and goes on looking keys up.

#[path = "../../engine/tests/write_protection/mod.rs"]
mod write_protection;

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nearpage::{Engine, MemoryStorage, Result, Worker};
use nearpage_access::BTree;
use write_protection::{READ_ALL, privately, read_write_protected, status_of_child};

const KEYS: u64 = 40_000;
const BATCH: u64 = 16;

fn key_of(number: u64) -> [u8; 8] {
    number.to_be_bytes()
}

/// Odd keys are absent, and a few values are longer than a page.
fn value_bytes_of(number: u64) -> Option<usize> {
    (number.is_multiple_of(2)).then_some(if number % 1000 == 2 { 9000 } else { 100 })
}

fn is_value_of(number: u64, found: Option<&[u8]>) -> bool {
    let mut bytes = found.into_iter().flatten();
    found.map(<[u8]>::len) == value_bytes_of(number) && bytes.all(|&byte| byte == number as u8)
}

/// An engine that was opened and not changed, so that none of its threads has a timer.
fn warm_tree() -> Result<(Engine, Box<BTree>)> {
    let builder = Engine::builder()
        .storage(MemoryStorage::new(1))
        .pool_size(16 << 20);
    let engine = builder.clone().open()?;
    let (tree, worker) = (BTree::open_or_create(&engine, "tree")?, engine.worker()?);
    let entry = |number| Some((key_of(number), vec![number as u8; value_bytes_of(number)?]));
    tree.load(&worker, (0..KEYS).filter_map(entry))?;
    assert!(tree.verify(&worker)?.height >= 3);
    drop(worker);
    engine.close()?;

    let engine = builder.open()?;
    let (tree, worker) = (BTree::open(engine.relation("tree")?)?, engine.worker()?);
    let mut buffer = Vec::new();
    for number in (0..KEYS).cycle().take(4 * KEYS as usize) {
        tree.get(&worker, &key_of(number), &mut buffer)?;
    }
    // Or the next worker would inherit its counters, which are outside the private region.
    std::mem::forget(worker);
    Ok((engine, Box::new(tree)))
}

/// Whether the values of some keys are right.
type Lookups = fn(&BTree, &Worker, [u64; BATCH as usize], &mut Vec<u8>) -> bool;

fn status_after_every_key(are_right: Lookups) -> ExitStatus {
    status_of_child(move || {
        let (engine, tree) = warm_tree().unwrap();
        let (worker, mut buffer) = (privately(|| engine.worker().unwrap()), Vec::new());
        let mut is_right = |first: u64| {
            let numbers = std::array::from_fn(|index| first + index as u64 * (KEYS / BATCH));
            are_right(&tree, &worker, numbers, &mut buffer)
        };
        // A worker's first access to a relation introduces the two.
        assert!(privately(|| is_right(0)));
        read_write_protected(|| (0..KEYS / BATCH).all(is_right));
    })
}

#[test]
fn single_lookup_writes_nothing_shared() {
    let status = status_after_every_key(|tree, worker, numbers, buffer| {
        numbers.into_iter().all(|number| {
            (tree.get(worker, &key_of(number), buffer))
                .is_ok_and(|found| is_value_of(number, found))
        })
    });
    assert_eq!(status.code(), Some(READ_ALL), "{status}");
}

#[test]
fn batched_lookups_write_nothing_shared() {
    let status = status_after_every_key(|tree, worker, numbers, _| {
        let mut right = 0;
        let outcome = tree.get_many(worker, &numbers.map(key_of), |index, found| {
            right += u64::from(is_value_of(numbers[index], found));
        });
        outcome.is_ok() && right == BATCH
    });
    assert_eq!(status.code(), Some(READ_ALL), "{status}");
}

#[test]
fn shared_latch_on_the_tree_is_caught_writing() {
    let status = status_after_every_key(|tree, worker, _, _| {
        worker.read(tree.relation(), 0, |_| ()).is_ok()
    });
    assert_eq!(status.signal(), Some(libc::SIGSEGV), "{status}");
}

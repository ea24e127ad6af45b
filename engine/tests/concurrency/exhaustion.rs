//! Running out of frames is an error and never a hang, and what fits finishes.

use std::ops::Range;
use std::sync::{RwLock, mpsc};
use std::thread;

use nearpage::{Error, Relation, Result, Strategy, Worker};

use crate::support::{
    Apply, Content, Medium, SMALLEST_POOL_PAGES, add, allocate, assert_no_frame_leaked,
    cold_relation, content, on_threads, watched,
};

fn increment(worker: &Worker, table: &Relation, pages: Range<u64>) -> Result<()> {
    worker
        .apply(|change| (pages.clone()).try_for_each(|page| add(change, table, page, 1).map(drop)))
}

#[test]
fn pool_with_every_frame_latched_reports_it_and_then_recovers() {
    watched(|| {
        let engine = Medium::memory().open(SMALLEST_POOL_PAGES, 0);
        let (frames, worker) = (engine.frames() as u64, engine.worker().unwrap());
        let table = cold_relation(&engine, "table", frames + 1).with_strategy(Strategy::Random);
        let (gate, (latched, latches)) = (RwLock::new(()), mpsc::channel());
        thread::scope(|scope| {
            let _closed = gate.write().unwrap();
            for page in 0..frames {
                let (engine, table, gate, latched) = (&engine, &table, &gate, &latched);
                scope.spawn(move || {
                    let hold = |_: &[u8]| {
                        latched.send(()).unwrap();
                        drop(gate.read());
                    };
                    engine.worker().unwrap().read(table, page, hold).unwrap();
                });
                latches.recv().unwrap();
            }
            assert_eq!(content(&worker, &table, 0), Content::new(0, 0));
            let results = on_threads(2, |index| match (index, engine.worker().unwrap()) {
                (0, worker) => worker.peek(&table, frames, |_| ()),
                (_, worker) => worker.apply(|change| allocate(change, &table, 0).map(drop)),
            });
            for result in results {
                assert!(
                    matches!(result, Err(Error::PoolExhausted { .. })),
                    "{result:?}"
                );
            }
        });
        assert_eq!(content(&worker, &table, frames), Content::new(0, frames));
        assert_eq!(table.pages(), frames + 1);
        assert_no_frame_leaked(&engine);
    });
}

#[test]
fn change_that_is_too_large_changes_nothing() {
    watched(|| {
        let engine = Medium::memory().open(SMALLEST_POOL_PAGES, 1);
        let (table, worker) = (
            cold_relation(&engine, "table", 100),
            engine.worker().unwrap(),
        );
        let endless = worker.apply(|change| {
            loop {
                allocate(change, &table, 1)?;
            }
        });
        let half = engine.frames() / 2;
        for result in [endless, increment(&worker, &table, 0..half as u64 + 1)] {
            assert!(matches!(result, Err(Error::ChangeTooLarge { limit, .. }) if limit == half));
        }
        assert_eq!(table.pages(), 100);
        (0..100).for_each(|page| assert_eq!(content(&worker, &table, page), Content::new(0, page)));
        drop(worker);
        assert_no_frame_leaked(&engine);
    });
}

#[test]
fn many_changes_of_the_largest_size_over_cold_pages_all_finish() {
    watched(|| {
        for cleaners in [0, 1] {
            let engine = Medium::memory().open(SMALLEST_POOL_PAGES, cleaners);
            let limit = engine.frames() as u64 / 2;
            let table = cold_relation(&engine, "table", 8 * limit);
            on_threads(8, |index| {
                let worker = engine.worker().unwrap();
                for first in (index..index + 8).map(|part| part % 8 * limit) {
                    increment(&worker, &table, first..first + limit).unwrap();
                }
                let append = worker.apply(|change| {
                    (0..limit).try_for_each(|_| allocate(change, &table, 1).map(drop))
                });
                append.unwrap();
            });
            let worker = engine.worker().unwrap();
            (0..8 * limit).for_each(|page| assert_eq!(content(&worker, &table, page).value, 8));
            drop(worker);
            assert_no_frame_leaked(&engine);
        }
    });
}

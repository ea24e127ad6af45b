//! A strategy changes a stream's speed and never what it shows.

use std::iter;
use std::ops::Bound::{Excluded, Included, Unbounded};

use nearpage::Strategy::{BulkRead, BulkWrite, Normal, Random, Sequential};
use nearpage::{Error, PageNumber, Strategy};

use crate::support::*;

const STRATEGIES: [Strategy; 5] = [Random, Normal, Sequential, BulkRead, BulkWrite];

fn checked(number: PageNumber, bytes: &[u8]) -> u64 {
    assert!(
        bytes == payload(1, number.get(), bytes.len()),
        "page {number}"
    );
    number.get()
}

#[test]
fn range_shows_its_pages_in_order_without_the_free_ones() {
    let files = Files::with_table(2, 400);
    let engine = files.builder().pool_size(256 * KIB).open().unwrap();
    let (worker, table) = (engine.worker().unwrap(), engine.relation("table").unwrap());
    let is_free = |page: &u64| matches!(page, 0 | 17 | 100..200 | 399);
    (0..400)
        .filter(is_free)
        .for_each(|page| free(&worker, &table, page).unwrap());
    for strategy in STRATEGIES {
        for (range, expected) in [
            ((Unbounded, Unbounded), 0..400),
            ((Included(10), Excluded(20)), 10..20),
            ((Excluded(90), Included(210)), 91..211),
            ((Included(390), Unbounded), 390..400),
            ((Included(30), Excluded(30)), 0..0),
            ((Included(30), Excluded(5)), 0..0),
            ((Included(500), Unbounded), 0..0),
        ] {
            let mut stream = worker.stream(&table, range, strategy);
            let shown = iter::from_fn(|| stream.next(checked).unwrap());
            assert!(
                shown.eq(expected.filter(|page| !is_free(page))),
                "{strategy} {range:?}"
            );
        }
    }
}

#[test]
fn range_past_the_end_reports_it_once_and_ends() {
    let engine = in_memory(MIB).open().unwrap();
    let (worker, table) = (engine.worker().unwrap(), load_cold(&engine, "table", 1, 10));
    for strategy in STRATEGIES {
        let mut stream = worker.stream(&table, 9..=u64::MAX, strategy);
        assert_eq!(stream.next(checked).unwrap(), Some(9));
        assert_fails!(
            stream.next(checked),
            Error::PageOutOfRange { .. },
            "page 10"
        );
        assert_eq!(stream.next(checked).unwrap(), None);
    }
}

#[test]
fn list_keeps_its_order_and_repeats_and_reports_pages_that_are_absent() {
    let engine = in_memory(256 * KIB).open().unwrap();
    let (worker, table) = (
        engine.worker().unwrap(),
        load_cold(&engine, "table", 1, 300),
    );
    free(&worker, &table, 50).unwrap();
    let pages = [
        shuffled(0..300),
        vec![7, 7, u64::MAX, 0, 300, 7],
        (0..100).collect(),
    ]
    .concat();
    for strategy in STRATEGIES {
        let mut stream = worker.stream_pages(&table, pages.iter().copied(), strategy);
        for &page in &pages {
            match (page, stream.next(checked)) {
                (50, outcome) => assert_fails!(outcome, Error::PageFree { .. }),
                (300.., outcome) => assert_fails!(outcome, Error::PageOutOfRange { .. }),
                (_, outcome) => assert_eq!(outcome.unwrap(), Some(page)),
            }
        }
        assert_eq!(stream.next(checked).unwrap(), None);
    }
}

#[test]
fn async_streams_share_a_worker_and_a_small_pool() {
    let files = Files::with_table(1, 600);
    let engine = files.open();
    let (worker, table) = (engine.worker().unwrap(), engine.relation("table").unwrap());
    let shown = worker.run_all(STRATEGIES.map(async |strategy| {
        let (mut stream, mut shown) = (worker.stream(&table, .., strategy), Vec::new());
        while let Some(page) = stream.next_async(checked).await.unwrap() {
            shown.push(page);
        }
        shown
    }));
    assert_eq!(shown, vec![Vec::from_iter(0..600); 5]);
}

#[test]
fn stream_of_resident_pages_lets_another_task_run() {
    let engine = in_memory(8 << 20).open().unwrap();
    let (table, worker) = (zeros(&engine, "table", 600), engine.worker().unwrap());
    let seen = std::cell::Cell::new(0);
    let task = async |is_scan: bool| {
        let mut stream = worker.stream(&table, .., Strategy::Sequential);
        while is_scan && stream.next_async(|_, _| ()).await.unwrap().is_some() {
            seen.set(seen.get() + 1);
        }
        seen.get()
    };
    assert_eq!(worker.run_all([task(true), task(false)]), [600, 255]);
}

//! The log, checkpoints and recovery use every drive and every node.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use nearpage::{Builder, Engine, MemoryStorage, Progress, Relation, Step, Topology};

use crate::support::*;
use crate::tap::{Kind, Tap, Transfer};

const DRIVES: usize = 8;

fn of_kind(transfers: &[Transfer], kind: Kind) -> impl Iterator<Item = &Transfer> {
    transfers
        .iter()
        .filter(move |transfer| transfer.kind == kind)
}

fn drives<'a>(transfers: impl Iterator<Item = &'a Transfer>) -> BTreeSet<usize> {
    transfers.map(|transfer| transfer.device).collect()
}

fn roomy(tap: &Tap) -> Builder {
    on_storage(tap)
        .pool_size(64 * MIB)
        .log_size(256 * MIB)
        .cleaners(0)
}

fn rewrite_at_once(engine: &Engine, table: &Relation, tag: u64) {
    let rewritten = engine.worker().unwrap().apply(|change| {
        for number in 0..table.pages() {
            let mut page = change.write(table, number)?;
            page.write(0, &payload(tag, number, page.bytes().len()));
        }
        Ok(())
    });
    rewritten.and_then(|()| engine.sync()).unwrap();
}

#[test]
fn large_group_is_striped_over_all_drives_and_a_small_one_goes_to_one() {
    let storage = MemoryStorage::simulator(DRIVES, 1);
    let tap = Tap::on(&storage);
    let engine = roomy(&tap).open().unwrap();
    let (table, worker) = (zeros(&engine, "table", 1024), engine.worker().unwrap());
    tap.take_transfers();
    rewrite_at_once(&engine, &table, 1);
    let (transfers, mut bytes) = (tap.take_transfers(), [0; DRIVES]);
    of_kind(&transfers, Kind::LogWrite)
        .for_each(|write| bytes[write.device] += write.bytes.end - write.bytes.start);
    assert!(
        bytes
            .iter()
            .all(|bytes| (3 * MIB / 8..=6 * MIB / 8).contains(bytes)),
        "{bytes:?}"
    );
    assert!(
        of_kind(&transfers, Kind::Flush).any(|flush| flush.beside == DRIVES - 1),
        "the drives were flushed in turn"
    );

    let mut used = Vec::new();
    for _ in 0..9 {
        worker
            .wait_durable(store(&worker, &table, 0, !1).unwrap())
            .unwrap();
        used.push(drives(tap.take_transfers().iter()).len());
    }
    // Now and then zeros follow a group, or the log grows.
    used.sort_unstable();
    assert_eq!(used[4], 1, "{used:?}");
    drop(worker);
    check_whole(
        &on_storage(&lose_power(engine, &storage, 1)).open().unwrap(),
        "table",
        1,
        1024,
    );
}

#[test]
fn stalled_part_of_a_large_group_is_overtaken_by_those_of_other_threads() {
    let tap = Tap::on(&MemoryStorage::new(1));
    let engine = roomy(&tap).open().unwrap();
    let table = zeros(&engine, "table", 1024);
    std::thread::scope(|scope| {
        let hold = tap.hold_one(Kind::LogWrite);
        let writer = scope.spawn(|| rewrite_at_once(&engine, &table, 1));
        let mut bytes = 0;
        eventually("the other parts are written", || {
            bytes += of_kind(&tap.take_transfers(), Kind::LogWrite)
                .map(|write| write.bytes.end - write.bytes.start)
                .sum::<u64>();
            bytes >= 3 * MIB
        });
        assert!(!writer.is_finished());
        drop(hold);
    });
}

#[test]
fn stalled_sweeper_leaves_a_checkpoint_or_a_flush_to_those_of_other_nodes() {
    [Engine::checkpoint, Engine::flush]
        .into_iter()
        .for_each(stall_one_sweeper);
}

fn stall_one_sweeper(write_all: fn(&Engine) -> nearpage::Result<()>) {
    const PAGES: u64 = 6000;
    let storage = MemoryStorage::new(1);
    let tap = Tap::on(&storage);
    let engine = roomy(&tap)
        .topology(Topology::simulated(2, 2, 1))
        .open()
        .unwrap();
    let tables = ["a", "b"].map(|name| zeros(&engine, name, PAGES));
    std::thread::scope(|scope| {
        let hold = tap.hold_one(Kind::PageWrite);
        let checkpoint = scope.spawn(|| write_all(&engine));
        hold.wait_for_a_thread();
        eventually("another sweeper has written a share", || {
            engine.statistics().total().written_bytes >= PAGES * PAGE_BYTES
        });
        assert!(!checkpoint.is_finished());
        drop(hold);
        checkpoint.join().unwrap().unwrap();
    });
    let threads: BTreeSet<String> = of_kind(&tap.take_transfers(), Kind::PageWrite)
        .map(|write| write.thread.clone())
        .collect();
    assert_eq!(threads.len(), 2, "{threads:?}");
    assert_eq!(
        engine.statistics().total().written_bytes,
        2 * PAGES * PAGE_BYTES
    );
    drop(tables);
    engine.abandon();
    assert!(inspect(&storage).check(|_| ()).unwrap().problems.is_empty());
}

#[test]
fn one_sweeper_keeps_all_drives_busy_although_extents_are_large() {
    let tap = Tap::on(&MemoryStorage::new(4));
    let engine = roomy(&tap)
        .pool_size(128 * MIB)
        .extent_size(4 * MIB)
        .open()
        .unwrap();
    let (table, worker) = (zeros(&engine, "table", 20 * 1024), engine.worker().unwrap());
    engine.checkpoint().unwrap();
    // These four extents have the largest size.
    (16 * 1024..20 * 1024).for_each(|page| _ = store(&worker, &table, page, 1).unwrap());
    engine.sync().unwrap();
    tap.take_transfers();
    engine.checkpoint().unwrap();
    let (transfers, mut bytes) = (tap.take_transfers(), 0);
    let first_quarter = of_kind(&transfers, Kind::PageWrite).take_while(|write| {
        bytes += write.bytes.end - write.bytes.start;
        bytes <= 4 * MIB
    });
    assert_eq!(drives(first_quarter).len(), 4);
}

#[test]
fn recovery_runs_on_several_threads_and_reports_its_progress() {
    let storage = MemoryStorage::new(2);
    let tap = Tap::on(&storage);
    let engine = roomy(&tap).open().unwrap();
    let table = zeros(&engine, "table", 2048);
    (1..=5).for_each(|tag| rewrite_at_once(&engine, &table, tag));
    engine.abandon();

    tap.take_transfers();
    let (reports, caller) = (
        Arc::new(Mutex::new(Vec::new())),
        std::thread::current().id(),
    );
    let seen = Arc::clone(&reports);
    let engine = roomy(&tap).on_progress(move |progress| {
        assert_eq!(std::thread::current().id(), caller);
        seen.lock().unwrap().push(progress);
    });
    let engine = engine.open().unwrap();
    assert!(
        of_kind(&tap.take_transfers(), Kind::PageWrite)
            .all(|write| write.thread == "nearpage-crew")
    );
    check_whole(&engine, "table", 5, 2048);

    let reports = reports.lock().unwrap().clone();
    let steps: Vec<&[Progress]> = reports.chunk_by(|a, b| a.step == b.step).collect();
    assert_eq!(
        steps.iter().map(|step| step[0].step).collect::<Vec<_>>(),
        [Step::MappingPool, Step::ReadingLog, Step::ReplayingLog]
    );
    for step in &steps[1..] {
        let last = step[step.len() - 1];
        assert!(
            step.len() > 5 && step.is_sorted_by_key(|it| it.done) && last.done == last.total,
            "{step:?}"
        );
        assert!(step.iter().all(|it| it.total == last.total));
    }
    assert_eq!(steps[2][0].total, engine.recovery().log_bytes());
}

#[test]
fn mapping_a_large_pool_and_closing_report_their_progress() {
    let (reports, caller) = (
        Arc::new(Mutex::new(Vec::new())),
        std::thread::current().id(),
    );
    let seen = Arc::clone(&reports);
    let settings = in_memory(200 * MIB)
        .on_progress(move |it| seen.lock().unwrap().push((std::thread::current().id(), it)));
    let engine = settings.open().unwrap();
    load_unlogged(&engine, "table", 1, 700);
    engine.close().unwrap();
    let reports = reports.lock().unwrap();
    assert!(reports.iter().all(|(thread, _)| *thread == caller));
    for (step, total, least_reports) in [(Step::MappingPool, 200 * MIB, 1), (Step::Closing, 700, 2)]
    {
        let done: Vec<u64> = reports
            .iter()
            .filter(|(_, it)| it.step == step && it.total == total)
            .map(|(_, it)| it.done)
            .collect();
        assert!(
            done.len() >= least_reports && done.is_sorted() && done.last() == Some(&total),
            "{reports:?}"
        );
    }
}

//! What the log holds, and what replaying it does and reports.

use fastrand::Rng;
use nearpage::{Driver, Engine, Error, MemoryStorage, Relation, Worker};

use crate::mount::Mount;
use crate::support::*;
use crate::tap::{Kind, Tap};

/// A relation "table" beside a copy of what it must hold.
struct Mirror {
    pages: Vec<Vec<u8>>,
    rng: Rng,
}

impl Mirror {
    /// The checkpoint leaves the log nothing from which to rebuild a whole page.
    fn load(engine: &Engine, pages: u64) -> (Self, Relation) {
        let table = load(engine, "table", 1, pages);
        engine.checkpoint().unwrap();
        let pages = (0..pages)
            .map(|page| payload(1, page, engine.payload_size()))
            .collect();
        let rng = Rng::with_seed(engine.page_size() as u64);
        (Self { pages, rng }, table)
    }

    /// One change of `writes` nearby ranges of a page, each of at most `most_bytes`.
    fn scribble(&mut self, worker: &Worker, table: &Relation, writes: usize, most_bytes: usize) {
        let (rng, size) = (&mut self.rng, self.pages[0].len());
        let number = rng.usize(..self.pages.len());
        let around = [0, size, rng.usize(..size), rng.usize(..size)][rng.usize(..4)];
        let ranges: Vec<(usize, Vec<u8>)> = (0..writes)
            .map(|_| {
                let mut bytes = vec![0; rng.usize(..=most_bytes)];
                rng.fill(&mut bytes);
                let offset = (around + rng.usize(..64)).saturating_sub(32);
                (offset.min(size - bytes.len()), bytes)
            })
            .collect();
        let is_undone = rng.u32(..10) == 0;
        let outcome = worker.atomically(|change| {
            for (offset, bytes) in &ranges {
                change.write(table, number as u64)?.write(*offset, bytes);
            }
            if is_undone {
                Err(Error::abort("no"))
            } else {
                Ok(())
            }
        });
        if is_undone {
            return assert_fails!(outcome, Error::Aborted(_));
        }
        outcome.unwrap();
        for (offset, bytes) in ranges {
            self.pages[number][offset..][..bytes.len()].copy_from_slice(&bytes);
        }
    }

    #[track_caller]
    fn check(&self, engine: &Engine) {
        assert!(engine.recovery().damaged_pages().is_empty());
        let (worker, table) = (engine.worker().unwrap(), engine.relation("table").unwrap());
        for (page, expected) in (0..).zip(&self.pages) {
            assert!(
                worker
                    .read(&table, page, |bytes| bytes == expected)
                    .unwrap(),
                "page {page}"
            );
        }
    }
}

#[test]
fn small_overlapping_unaligned_writes_survive_eviction_and_a_crash_at_every_page_size() {
    for kib in [4, 8, 16, 32, 64] {
        let mut storage = MemoryStorage::simulator(1, kib);
        let open = |storage: &MemoryStorage| {
            let builder = on_storage(storage).page_size(kib as usize * 1024);
            builder.pool_size(64 * kib * KIB).open().unwrap()
        };
        let mut engine = open(&storage);
        let (mut mirror, _) = Mirror::load(&engine, 12);
        for round in 0..3 {
            let (worker, table) = (engine.worker().unwrap(), engine.relation("table").unwrap());
            for step in 1..=1000 {
                let most_bytes = if step % 40 == 0 {
                    engine.payload_size()
                } else {
                    24
                };
                mirror.scribble(&worker, &table, 1 + step % 6, most_bytes);
                if step % 300 == 0 {
                    engine.evict(&table).unwrap();
                    mirror.check(&engine);
                }
            }
            engine.sync().unwrap();
            storage = lose_power(engine, &storage, round);
            engine = open(&storage);
            mirror.check(&engine);
        }
    }
}

#[test]
fn log_of_many_times_the_memory_of_recovery_replays_onto_pages_that_are_ahead_of_it() {
    const PAGES: u64 = 400;
    const LOG_BYTES: u64 = 5 * 32 * MIB;
    let storage = MemoryStorage::new(1);
    let builder = on_storage(&storage).log_size(4 * LOG_BYTES);
    let engine = builder.clone().open().unwrap();
    let ((mut mirror, table), worker) = (Mirror::load(&engine, PAGES), engine.worker().unwrap());
    let before = engine.statistics();
    while engine.statistics().log_bytes() < before.log_bytes() + LOG_BYTES {
        (0..1000).for_each(|_| mirror.scribble(&worker, &table, 2, 3500));
    }
    engine.sync().unwrap();
    assert!((engine.statistics() - before).total().written_bytes > 10 * PAGES * PAGE_BYTES);
    drop(worker);
    engine.abandon();

    let engine = builder.open().unwrap();
    let recovery = engine.recovery();
    assert!(
        recovery.log_bytes() >= LOG_BYTES && recovery.written_pages() >= 4 * PAGES,
        "{recovery:?}"
    );
    mirror.check(&engine);
}

#[test]
#[ignore = "needs root, for a loop device"]
fn log_on_4_kib_sectors_survives_crashes() {
    let mount = Mount::ext4(48 * MIB, 4096);
    for driver in [Driver::Auto, Driver::Sync] {
        let builder = on_paths([mount.point.join(driver.to_string())])
            .io(driver)
            .log_size(MIB);
        let mut engine = builder.clone().open().unwrap();
        let (mut mirror, _) = Mirror::load(&engine, 300);
        for _ in 0..3 {
            assert!(engine.granted().direct);
            let (worker, table) = (engine.worker().unwrap(), engine.relation("table").unwrap());
            // Each leaves a tail that is far short of a sector.
            for _ in 0..40 {
                mirror.scribble(&worker, &table, 2, 100);
                engine.sync().unwrap();
            }
            drop(worker);
            engine.abandon();
            engine = builder.clone().open().unwrap();
            assert!(engine.recovery().records() > 0);
            mirror.check(&engine);
        }
    }
}

#[test]
fn change_of_64_bytes_logs_at_most_200() {
    const CHANGES: u64 = 20_000;
    let storage = MemoryStorage::simulator(1, 1);
    let engine = on_storage(&storage).open().unwrap();
    let (worker, table) = (engine.worker().unwrap(), load(&engine, "table", 1, 100));
    engine.checkpoint().unwrap();
    let before = engine.statistics();
    for index in 0..CHANGES {
        let outcome = worker.atomically(|change| {
            change
                .write(&table, index % 100)?
                .write(index as usize % 4000, &[index as u8; 64]);
            Ok(())
        });
        outcome.unwrap();
    }
    engine.sync().unwrap();
    let logged = engine.statistics() - before;
    // Each flush ends in a block that is partly empty.
    assert!(logged.log_bytes() <= 200 * CHANGES + logged.log_flushes() * PAGE_BYTES);
    let mut sizes = Vec::new();
    let visited = inspect(&storage.after_kill()).records(|record| {
        sizes.push(record.bytes);
        true
    });
    visited.unwrap();
    assert_eq!(sizes.len() as u64, CHANGES);
    assert!(sizes.iter().all(|bytes| (64..=200).contains(bytes)));
}

#[test]
fn report_says_what_was_replayed_emptied_and_beyond_repair() {
    let storage = MemoryStorage::simulator(1, 1);
    let engine = on_storage(&storage).open().unwrap();
    let fresh = engine.recovery();
    assert!(!fresh.was_interrupted() && fresh.records() == 0);
    let (worker, table) = (engine.worker().unwrap(), load(&engine, "table", 1, 10));
    load_unlogged(&engine, "scratch", 2, 10);
    engine.checkpoint().unwrap();
    for page in [3, 4, 4, 5, 4] {
        worker
            .wait_durable(store(&worker, &table, page, 7).unwrap())
            .unwrap();
    }
    engine.sync().unwrap();
    let storage = lose_power(engine, &storage, 1);
    let rotten = inspect(&storage).page("table", 5).unwrap().place;
    storage.flip_bit(0, rotten.offset + 3000, 0);

    let engine = on_storage(&storage).open().unwrap();
    let report = engine.recovery();
    assert!(report.was_interrupted() && !report.duration().is_zero());
    assert_eq!(
        (report.log_bytes(), report.records(), report.written_pages()),
        (5 * PAGE_BYTES, 5, 3)
    );
    assert_eq!(report.emptied(), ["scratch"]);
    assert!(report.repairs().is_empty());
    let (worker, table) = (engine.worker().unwrap(), engine.relation("table").unwrap());
    let refusal = worker.peek(&table, 5, |_| ()).unwrap_err();
    assert!(matches!(refusal, Error::DamagedPage { offset, .. } if offset == rotten.offset));
    assert!(matches!(report.damaged_pages(), [one] if one.to_string() == refusal.to_string()));
    assert_eq!([3, 4].map(|page| stored(&worker, &table, page)), [7, 7]);
    engine.close().unwrap();

    let engine = on_storage(&storage).open().unwrap();
    let report = engine.recovery();
    assert!(!report.was_interrupted() && report.emptied().is_empty());
    assert_eq!(
        (report.log_bytes(), report.records(), report.written_pages()),
        (0, 0, 0)
    );
}

#[test]
fn replaying_drops_and_truncates_reads_and_writes_none_of_their_pages() {
    // With the log elsewhere, nothing else can come to lie where those pages were.
    let storage = MemoryStorage::simulator(2, 1);
    let engine = on_storage(&storage).separate_log(true).open().unwrap();
    let [cut, dropped] = ["cut", "dropped"].map(|name| load(&engine, name, 1, 300));
    engine.checkpoint().unwrap();
    let relations = inspect(&storage.after_kill()).relations();
    let worker = engine.worker().unwrap();
    rewrite_all(&worker, &dropped, 2);
    for page in [3].into_iter().chain(10..300) {
        rewrite(&worker, &cut, 2, page).unwrap();
    }
    engine
        .drop_relation(&load(&engine, "brief", 3, 50))
        .unwrap();
    engine.drop_relation(&dropped).unwrap();
    worker
        .wait_durable(engine.truncate(&cut, 10).unwrap())
        .unwrap();

    let tap = Tap::on(&lose_power(engine, &storage, 1));
    let engine = on_storage(&tap).open().unwrap();
    let mut transfers = tap.take_transfers();
    assert!(engine.recovery().records() > 600);
    transfers.retain(|transfer| {
        let mut extents = relations.iter().flat_map(|relation| &relation.extents);
        transfer.kind == Kind::PageWrite
            || extents.any(|extent| {
                extent.device == transfer.device
                    && extent.offset < transfer.bytes.end
                    && transfer.bytes.start < extent.offset + extent.bytes
            })
    });
    let kept = relations[0].extents[0].offset + 3 * PAGE_BYTES;
    let seen: Vec<_> = transfers
        .into_iter()
        .map(|one| (one.kind, one.bytes))
        .collect();
    assert_eq!(
        seen,
        [Kind::Read, Kind::PageWrite].map(|kind| (kind, kept..kept + PAGE_BYTES))
    );
    assert_eq!(names(&engine), ["cut"]);
    let (worker, cut) = (engine.worker().unwrap(), engine.relation("cut").unwrap());
    let tags: Vec<u64> = (0..cut.pages())
        .map(|page| tag_of(&worker, &cut, page))
        .collect();
    assert_eq!(tags, [1, 1, 1, 2, 1, 1, 1, 1, 1, 1]);
}

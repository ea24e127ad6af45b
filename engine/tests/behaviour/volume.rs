//! Relations, their space, and closing and reopening.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nearpage::{Builder, Driver, Engine, Error, MemoryStorage, RelationOptions};

use crate::child;
use crate::support::*;

fn survives_reopening(builder: Builder, page_size: u32) {
    let builder = builder.pool_size(64 * u64::from(page_size));
    let engine = builder
        .clone()
        .page_size(page_size as usize)
        .open()
        .unwrap();
    let options = RelationOptions::new().kind(0xfeed_f00d);
    let index = engine.create_with("índex", &options).unwrap();
    let table = engine.create("table").unwrap();
    engine.create("empty").unwrap();
    let worker = engine.worker().unwrap();
    for _ in 0..10 {
        append(&worker, &table, 1, 9);
        append(&worker, &index, 2, 1);
    }
    for page in [89, 0, 64] {
        free(&worker, &table, page).unwrap();
    }
    engine.close().unwrap();

    let engine = builder.open().unwrap();
    let recovery = engine.recovery();
    assert!(!recovery.was_interrupted());
    assert!(recovery.emptied().is_empty() && recovery.repairs().is_empty());
    assert_eq!(engine.page_size(), page_size as usize);
    assert_eq!(names(&engine), ["empty", "table", "índex"]);
    assert_eq!(engine.relation("índex").unwrap().kind(), 0xfeed_f00d);
    check_whole(&engine, "índex", 2, 10);
    check_whole(&engine, "empty", 0, 0);
    let (worker, table) = (engine.worker().unwrap(), engine.relation("table").unwrap());
    check(&worker, &table, 1, (1..64).chain(65..89));
    assert_fails!(worker.read(&table, 64, |_| ()), Error::PageFree { .. });
    let allocated = [(); 4].map(|()| try_append(&worker, &table, 1).unwrap());
    assert_eq!(allocated, [0, 64, 89, 90]);
    check_whole(&engine, "table", 1, 91);
}

fn every_layout_survives_reopening(driver: Driver) {
    for (kib, devices) in [(4, 1), (4, 3), (8, 2), (16, 1), (32, 3), (64, 1)] {
        let files = Files::new(devices);
        let builder = match driver {
            Driver::Memory => on_storage(&MemoryStorage::new(devices)),
            _ => files.builder().io(driver),
        };
        survives_reopening(builder, kib << 10);
    }
}

#[test]
fn everything_survives_reopening_with_the_best_driver() {
    every_layout_survives_reopening(Driver::Auto);
}

#[test]
fn everything_survives_reopening_with_the_sync_driver() {
    every_layout_survives_reopening(Driver::Sync);
}

#[test]
fn everything_survives_reopening_in_memory() {
    every_layout_survives_reopening(Driver::Memory);
}

#[test]
fn dropped_engine_is_closed_and_reopens_with_other_settings() {
    let files = Files::with_table(1, 100);
    let other = files.builder().io(Driver::Sync).extent_size(8 * KIB);
    let engine = other.open().unwrap();
    append(
        &engine.worker().unwrap(),
        &engine.relation("table").unwrap(),
        1,
        300,
    );
    load(&engine, "second", 2, 50);
    drop(engine);
    let engine = files.open();
    assert!(!engine.recovery().was_interrupted());
    check_whole(&engine, "table", 1, 400);
    check_whole(&engine, "second", 2, 50);
}

#[test]
fn relation_is_spread_evenly_over_the_files() {
    let files = Files::with_table(3, 600);
    let holds = |file: &Vec<u8>| (0..600).filter_map(|page| find_page(file, 1, page)).count();
    let counts: Vec<usize> = files.contents().iter().map(holds).collect();
    assert_eq!(counts.iter().sum::<usize>(), 600);
    assert!(
        counts.iter().all(|count| (170..=230).contains(count)),
        "{counts:?}"
    );
}

#[test]
fn truncates_and_drops_outlast_a_reopen() {
    let files = Files::with_table(2, 400);
    let engine = files.open();
    let (worker, table) = (
        engine.worker().unwrap(),
        engine.open_or_create("table").unwrap(),
    );
    free(&worker, &table, 200).unwrap();
    engine.truncate(&table, 37).unwrap();
    assert_fails!(
        worker.read(&table, 37, |_| ()),
        Error::PageOutOfRange { pages: 37, .. }
    );
    assert_eq!(
        try_append(&worker, &table, 2).unwrap(),
        37,
        "the free page went with the tail"
    );
    append(&worker, &table, 2, 262);
    engine.drop_relation(&load(&engine, "gone", 3, 20)).unwrap();
    engine
        .truncate(&load(&engine, "cleared", 4, 20), 0)
        .unwrap();
    engine.close().unwrap();

    let engine = files.open();
    assert_eq!(names(&engine), ["cleared", "table"]);
    check_whole(&engine, "cleared", 4, 0);
    let (worker, table) = (engine.worker().unwrap(), engine.relation("table").unwrap());
    check(&worker, &table, 1, 0..37);
    check(&worker, &table, 2, 37..300);
}

#[test]
fn reused_pages_and_extents_read_as_zeros_from_disk() {
    let files = Files::with_table(1, 300);
    let engine = files.open();
    engine
        .drop_relation(&engine.relation("table").unwrap())
        .unwrap();
    engine
        .drop_relation(&load_cold(&engine, "scratch", 2, 300))
        .unwrap();
    let (worker, heir) = (engine.worker().unwrap(), load_cold(&engine, "heir", 3, 10));
    (0..10).for_each(|page| free(&worker, &heir, page).unwrap());
    for _ in 0..600 {
        worker
            .atomically(|change| change.allocate(&heir).map(drop))
            .unwrap();
    }
    engine.close().unwrap();

    let engine = files.open();
    let (worker, heir) = (engine.worker().unwrap(), engine.relation("heir").unwrap());
    assert_eq!(heir.pages(), 600);
    for page in 0..600 {
        let is_zeros = |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0);
        assert!(worker.read(&heir, page, is_zeros).unwrap(), "page {page}");
    }
}

#[test]
fn dropping_and_reloading_does_not_grow_the_file() {
    let files = Files::new(1);
    // Growing ahead of demand adds at most one step of 64 extents, which is half of the table.
    let builder = files.builder().extent_size(16 * KIB).log_size(256 * KIB);
    let mut engine = builder.clone().open().unwrap();
    for round in 0..8 {
        load(&engine, "table", round, 512);
        if round % 2 == 0 {
            engine.close().unwrap();
            engine = builder.clone().open().unwrap();
        }
        check_whole(&engine, "table", round, 512);
        engine
            .drop_relation(&engine.relation("table").unwrap())
            .unwrap();
        let bytes = fs::metadata(&files.paths[0]).unwrap().len();
        assert!(
            bytes <= 4 * MIB + 256 * KIB,
            "{bytes} bytes in round {round}"
        );
    }
}

#[test]
fn device_grows_in_few_steps_unless_extents_are_tiny() {
    let fallocates = |extent_bytes| {
        let engine = in_memory(MIB).extent_size(extent_bytes).open().unwrap();
        load(&engine, "table", 1, 32 * MIB / PAGE_BYTES);
        engine.statistics().fallocates()
    };
    let (ordinary, tiny) = (fallocates(4 * MIB), fallocates(PAGE_BYTES));
    assert!((1..=8).contains(&ordinary), "{ordinary}");
    assert!(tiny >= 128, "{tiny}");
}

#[test]
fn shrink_gives_back_holes_and_tail_and_the_volume_works_on() {
    let files = Files::new(1);
    // A log that has stopped growing stays at the front of the file.
    let engine = files.builder().log_size(64 * KIB).open().unwrap();
    load(&engine, "table", 1, 1000);
    load(&engine, "kept", 2, 100);
    let last = load(&engine, "last", 3, 1000);
    engine.flush().unwrap();
    let before = fs::metadata(&files.paths[0]).unwrap();
    engine
        .drop_relation(&engine.relation("table").unwrap())
        .unwrap();
    engine.drop_relation(&last).unwrap();
    engine.shrink().unwrap();
    let after = fs::metadata(&files.paths[0]).unwrap();
    assert!(before.blocks() * 512 > 8 * MIB);
    assert!(after.blocks() * 512 < MIB, "{after:?}");
    assert!(after.len() < 5 * MIB, "{after:?}");
    load(&engine, "later", 4, 1200);
    engine.shrink().unwrap();
    engine.close().unwrap();

    let engine = files.open();
    check_whole(&engine, "kept", 2, 100);
    check_whole(&engine, "later", 4, 1200);
}

#[test]
fn open_volume_is_locked_against_this_process_and_others() {
    if child::is_child() {
        return assert_fails!(
            on_paths(["device0"]).open(),
            Error::Locked { .. },
            "device0"
        );
    }
    let files = Files::with_table(1, 10);
    let engine = files.open();
    assert_fails!(
        files.builder().open(),
        Error::Locked { .. },
        "in use",
        "fix:"
    );
    // After the failed open, which must not have let go of the first one's lock.
    child::run_in(files.folder.path());
    let _outlives_the_engine = engine.worker().unwrap();
    engine.close().unwrap();
    check_whole(&files.open(), "table", 1, 10);
}

#[test]
fn ten_thousand_relations_need_few_descriptors_and_little_space() {
    child::isolated(|| {
        child::set_limit(libc::RLIMIT_NOFILE, 256);
        let builder = Engine::builder()
            .path("db")
            .pool_size(16 * MIB)
            .log_size(4 * MIB);
        let engine = builder.clone().open().unwrap();
        let worker = engine.worker().unwrap();
        for tag in 0..10_000 {
            let relation = engine.create(&format!("{tag:05}")).unwrap();
            append(&worker, &relation, tag, u64::from(tag % 4 == 0));
        }
        engine.close().unwrap();
        // The 2,500 first extents take 39 MiB, and a file may be twice what it holds and a step.
        let bytes = fs::metadata("db").unwrap().len();
        assert!(bytes <= 130 * MIB, "{bytes}");

        let engine = builder.open().unwrap();
        let (worker, relations) = (engine.worker().unwrap(), engine.relations());
        assert_eq!(relations.len(), 10_000);
        for (tag, relation) in (0..).zip(&relations) {
            assert_eq!(relation.pages(), u64::from(tag % 4 == 0));
            check(&worker, relation, tag, 0..relation.pages());
        }
    });
}

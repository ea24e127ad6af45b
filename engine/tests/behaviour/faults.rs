//! Devices that fill up or fail, and descriptors that run out.

use std::fs::File;
use std::iter;

use nearpage::{Engine, Error, MemoryStorage, Relation, RelationOptions, Strategy};
use nearpage_iodriver::FaultTarget;

use crate::child;
use crate::support::*;

fn fill_the_disk(engine: &Engine, relation: &Relation, tag: u64) -> u64 {
    let worker = engine.worker().unwrap();
    let failure = (0..10_000)
        .map(|_| try_append(&worker, relation, tag))
        .find(Result::is_err);
    assert_fails!(failure.unwrap(), Error::DiskFull { .. }, "memory:", "fix:");
    relation.pages()
}

#[test]
fn full_disk_stops_only_appends_and_a_drop_resumes_them() {
    for (devices, is_logged) in [(1, false), (3, false), (1, true), (3, true)] {
        // A log that has grown and shrunk leaves gaps between the extents that are too small for one.
        let gap_pages = if is_logged { 192 } else { 0 };
        let options = RelationOptions::new().logged(is_logged);
        let storage = MemoryStorage::new(devices);
        storage.set_capacity(Some(6 * MIB / devices as u64));
        let engine = on_storage(&storage).open().unwrap();
        load_with(&engine, "spare", &options, 1, 600);
        let (worker, table) = (
            engine.worker().unwrap(),
            engine.create_with("table", &options).unwrap(),
        );
        let pages = fill_the_disk(&engine, &table, 2);
        // The log keeps 64 pages' worth.
        assert!(pages > 800 - 64 - gap_pages, "only {pages} pages fit");
        check(&worker, &table, 2, 0..pages);
        rewrite_all(&worker, &table, 3);
        engine.close().unwrap();

        let engine = on_storage(&storage).open().unwrap();
        check_whole(&engine, "spare", 1, 600);
        check_whole(&engine, "table", 3, pages);
        let table = engine.relation("table").unwrap();
        let (before, pages) = (pages, fill_the_disk(&engine, &table, 3));
        assert!(pages <= before + gap_pages, "{before}, then {pages}");
        engine
            .drop_relation(&engine.relation("spare").unwrap())
            .unwrap();
        let more = fill_the_disk(&engine, &table, 3);
        assert!(more >= pages + 550 - gap_pages, "{pages}, then {more}");
        engine.close().unwrap();
        check_whole(&on_storage(&storage).open().unwrap(), "table", 3, more);
    }
}

#[test]
fn full_disk_closes_with_as_many_relations_as_it_accepted() {
    let storage = MemoryStorage::new(1);
    storage.set_capacity(Some(MIB));
    let engine = on_storage(&storage).open().unwrap();
    let pages = fill_the_disk(&engine, &engine.create("table").unwrap(), 1);
    let mut creations = (0..10_000).map(|index| engine.create(&format!("{index:0200}")));
    assert_fails!(
        creations.find(Result::is_err).unwrap(),
        Error::DiskFull { .. }
    );
    let accepted = names(&engine);
    engine.close().unwrap();
    let engine = on_storage(&storage).open().unwrap();
    assert_eq!(names(&engine), accepted);
    check_whole(&engine, "table", 1, pages);
}

#[test]
fn read_errors_are_reported_and_leak_no_frame() {
    let storage = MemoryStorage::new(1);
    let engine = on_storage(&storage).open().unwrap();
    let (worker, table) = (
        engine.worker().unwrap(),
        load_cold(&engine, "table", 1, 600),
    );
    storage.fail_all(FaultTarget::Read, libc::EIO);
    let mut stream = worker.stream(&table, .., Strategy::Sequential);
    for page in 0..600 {
        assert_fails!(
            stream.next(|_, _| ()),
            Error::Io { .. },
            "cannot read",
            "memory:0"
        );
        assert_fails!(worker.peek(&table, page, |_| ()), Error::Io { .. });
        assert_fails!(rewrite(&worker, &table, 2, page), Error::Io { .. });
    }
    storage.clear_faults();
    check(&worker, &table, 1, 0..600);
    worker.prewarm(&table, ..).unwrap();
    assert!(table.resident_pages() as usize > engine.frames() * 8 / 10);
}

#[test]
fn write_errors_of_unlogged_pages_are_reported_and_lose_nothing_once_they_clear() {
    for cleaners in [0, 1] {
        let storage = MemoryStorage::new(1);
        let engine = on_storage(&storage).cleaners(cleaners).open().unwrap();
        let (worker, table) = (
            engine.worker().unwrap(),
            load_unlogged(&engine, "table", 1, 10),
        );
        // So that the log has nothing to write while writes fail.
        engine.sync().unwrap();
        storage.fail_all(FaultTarget::Write, libc::EIO);
        let failure = (0..1000)
            .map(|_| try_append(&worker, &table, 1))
            .find(Result::is_err);
        assert_fails!(
            failure.unwrap(),
            Error::Io { .. },
            "cannot write",
            "memory:0"
        );
        assert_fails!(engine.flush(), Error::Io { .. }, "cannot write");
        storage.clear_faults();
        append(&worker, &table, 1, 600 - table.pages());
        engine.close().unwrap();
        check_whole(&on_storage(&storage).open().unwrap(), "table", 1, 600);
    }
}

/// A closed volume with the relations "changed" and "kept", of 20 pages and tag 1.
fn two_relations(is_logged: bool) -> MemoryStorage {
    let storage = MemoryStorage::new(2);
    let engine = on_storage(&storage).open().unwrap();
    let options = RelationOptions::new().logged(is_logged);
    load_with(&engine, "changed", &options, 1, 20);
    load_with(&engine, "kept", &options, 1, 20);
    engine.close().unwrap();
    storage
}

#[test]
fn one_failed_flush_prevents_the_clean_mark() {
    let storage = two_relations(false);
    let engine = on_storage(&storage).open().unwrap();
    rewrite(
        &engine.worker().unwrap(),
        &engine.relation("changed").unwrap(),
        2,
        0,
    )
    .unwrap();
    storage.fail_nth(FaultTarget::Flush, 1, libc::EIO);
    assert_fails!(engine.flush(), Error::Io { .. }, "cannot flush");
    assert_fails!(engine.flush(), Error::Io { .. }, "cannot flush");
    assert_fails!(engine.close(), Error::Io { .. }, "cannot flush");
    assert_eq!(storage.faults_injected(), 1);
    let engine = on_storage(&storage).open().unwrap();
    assert!(engine.recovery().was_interrupted());
    assert_eq!(engine.recovery().emptied(), ["changed"]);
    check_whole(&engine, "kept", 1, 20);
}

#[test]
fn failing_the_nth_operation_for_every_n_leaves_old_new_or_reported_empty() {
    use FaultTarget::{Allocate, Flush, Read, Write};
    for (target, is_logged) in [Read, Write, Flush, Allocate]
        .into_iter()
        .flat_map(|target| [(target, false), (target, true)])
    {
        for nth in 1.. {
            let storage = two_relations(is_logged);
            storage.fail_nth(target, nth, libc::EIO);
            let outcome = on_storage(&storage).open().and_then(|engine| {
                let (worker, changed) = (engine.worker()?, engine.relation("changed")?);
                worker.atomically(|change| {
                    change.write(&changed, 0)?.write(0, &payload(1, 0, 16));
                    for number in 20..60 {
                        change
                            .allocate(&changed)?
                            .write(0, &payload(1, number, engine.payload_size()));
                    }
                    Ok(())
                })?;
                engine.close()
            });
            let was_reached = storage.faults_injected() > 0;
            storage.clear_faults();

            println!("{target:?} {nth}: {outcome:?}");
            let engine = on_storage(&storage).open().unwrap();
            let pages = engine.relation("changed").unwrap().pages();
            assert!(
                pages == 60 || (outcome.is_err() && [0, 20].contains(&pages)),
                "{pages}"
            );
            assert!(pages > 0 || !is_logged);
            assert_eq!(pages == 0, engine.recovery().emptied() == ["changed"]);
            check_whole(&engine, "changed", 1, pages);
            check_whole(&engine, "kept", 1, 20);
            if !was_reached {
                assert!(outcome.is_ok() && nth > 1);
                break;
            }
        }
    }
}

#[test]
fn failed_creation_can_be_tried_again() {
    for target in [
        FaultTarget::Write,
        FaultTarget::Flush,
        FaultTarget::Allocate,
    ] {
        for nth in 1..=4 {
            let storage = MemoryStorage::new(2);
            storage.fail_nth(target, nth, libc::EIO);
            assert_fails!(on_storage(&storage).open(), Error::Io { .. });
            assert!(on_storage(&storage).open().unwrap().relations().is_empty());
        }
    }
}

#[test]
fn running_out_of_descriptors_is_an_error_and_loses_nothing() {
    child::isolated(|| {
        child::set_limit(libc::RLIMIT_NOFILE, 64);
        let hog = || iter::from_fn(|| File::open("/dev/null").ok()).collect::<Vec<_>>();
        // A cleaner would give its descriptor back in time for the close.
        let engine = on_paths(["db"]).cleaners(0).open().unwrap();
        let (worker, table) = (engine.worker().unwrap(), load(&engine, "table", 1, 10));
        let hogged = hog();
        assert_fails!(on_paths(["other"]).open(), Error::Io { .. }, "ulimit -n");
        // A worker may do without a descriptor of its own.
        match engine.worker() {
            Ok(late) => check(&late, &table, 1, 0..10),
            Err(error) => assert!(error.to_string().contains("ulimit -n"), "{error}"),
        }
        append(&worker, &table, 1, 590);
        engine.close().unwrap();
        drop(hogged);
        check_whole(&on_paths(["db"]).open().unwrap(), "table", 1, 600);
    });
}

#[test]
fn ignored_failure_to_free_shows_no_other_page_and_commits_nothing() {
    let storage = MemoryStorage::new(1);
    let engine = on_storage(&storage).open().unwrap();
    load_unlogged(&engine, "table", 1, 100);
    engine.close().unwrap();

    let engine = on_storage(&storage).open().unwrap();
    let (worker, table) = (engine.worker().unwrap(), engine.relation("table").unwrap());
    check(&worker, &table, 1, [0]);
    storage.fail_all(FaultTarget::Write, libc::EIO);
    let outcome = worker.atomically(|change| {
        // The relation cannot be marked, and page 50 has no frame.
        assert!(change.free(&table, 50).is_err());
        assert!(change.peek(&table, 50, |page| page.u64(0)).is_err());
        assert!(change.write(&table, 50).is_err());
        Ok(())
    });
    assert_fails!(outcome, Error::Io { .. }, "memory:");
    check(&worker, &table, 1, 0..100);
}

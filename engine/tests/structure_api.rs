//! The calls that let a structure couple locks, prefetch, and fail or rerun its change.

use nearpage::{Change, Driver, Engine, Error, Relation, Result, Version, Worker};

/// A relation with one page, which starts with `abcdefgh`.
fn one_page() -> (Engine, Relation, Worker) {
    let engine = Engine::builder()
        .io(Driver::Memory)
        .pool_size(1 << 20)
        .open()
        .unwrap();
    let (relation, worker) = (engine.create("pages").unwrap(), engine.worker().unwrap());
    let fill = |change: &Change<'_>| {
        change
            .allocate(&relation)
            .map(|mut page| page.write(0, b"abcdefgh"))
    };
    worker.atomically(fill).unwrap();
    (engine, relation, worker)
}

fn start(worker: &Worker, relation: &Relation) -> Vec<u8> {
    worker
        .read(relation, 0, |bytes| bytes[..8].to_vec())
        .unwrap()
}

fn version(worker: &Worker, relation: &Relation) -> Version {
    worker.peek(relation, 0, |view| view.version()).unwrap()
}

fn overwrite(change: &Change<'_>, relation: &Relation) -> Result<()> {
    change
        .write(relation, 0)
        .map(|mut page| page.write(0, b"X"))
}

#[test]
fn version_outlasts_reads_and_a_latch_that_wrote_nothing() {
    let (engine, relation, worker) = one_page();
    let seen = version(&worker, &relation);
    start(&worker, &relation);
    worker
        .atomically(|change| change.write(&relation, 0).map(drop))
        .unwrap();
    engine.flush().unwrap();
    assert!(worker.is_current(&relation, 0, seen));
    assert!(!worker.is_current(&relation, 1, seen));
    assert!(!worker.is_current(&relation, u64::MAX, seen));
}

#[test]
fn version_ends_with_a_write_an_undo_an_eviction_a_free_or_a_truncate() {
    for way in 0..5 {
        let (engine, relation, worker) = one_page();
        let seen = version(&worker, &relation);
        match way {
            0 => {
                _ = worker
                    .atomically(|change| {
                        change
                            .write(&relation, 0)
                            .map(|mut page| page.write(0, b"a"))
                    })
                    .unwrap()
            }
            1 => {
                _ = worker
                    .atomically(|change| {
                        overwrite(change, &relation).and(Err::<(), _>(Error::abort("no")))
                    })
                    .unwrap_err()
            }
            2 => engine.evict(&relation).unwrap(),
            3 => {
                _ = worker
                    .atomically(|change| change.free(&relation, 0))
                    .unwrap()
            }
            _ => _ = engine.truncate(&relation, 0).unwrap(),
        }
        assert!(!worker.is_current(&relation, 0, seen), "{way}");
        // Nor does it come back with the page.
        worker
            .atomically(|change| change.allocate(&relation).map(drop))
            .unwrap();
        assert!(worker.is_current(&relation, 0, version(&worker, &relation)));
        assert!(!worker.is_current(&relation, 0, seen), "{way}");
    }
}

#[test]
fn page_that_is_being_changed_is_neither_current_nor_glimpsed() {
    let (engine, relation, worker) = one_page();
    let ask = |seen: Version| {
        let other = engine.worker().unwrap();
        other.peek(&relation, 1, |_| ()).unwrap_err();
        let resident = other.resident(&relation).unwrap();
        (
            other.is_current(&relation, 0, seen) || resident.is_current(0, seen),
            resident.glimpse(0).is_some(),
        )
    };
    let seen = version(&worker, &relation);
    let during = worker.atomically(|change| {
        overwrite(change, &relation)?;
        Ok(std::thread::scope(|scope| {
            scope.spawn(|| ask(seen)).join().unwrap()
        }))
    });
    assert_eq!(during.unwrap().0, (false, false));
}

#[test]
fn glimpse_shows_only_resident_pages_and_counts_once_confirmed() {
    let (engine, relation, worker) = one_page();
    let (before, resident) = (
        engine.statistics().total(),
        worker.resident(&relation).unwrap(),
    );
    let hits = || engine.statistics().total().hits - before.hits;
    let page = resident.glimpse(0).unwrap();
    assert_eq!(
        (page.word(0), hits()),
        (u64::from_le_bytes(*b"abcdefgh"), 0)
    );
    assert_eq!((page.confirm(), hits()), (true, 1));
    engine.evict(&relation).unwrap();
    assert_eq!((page.confirm(), hits()), (false, 1));
    for page in [0, 1, u64::MAX] {
        resident.prefetch_entry(page);
        assert!(resident.glimpse(page).is_none(), "{page}");
    }
    assert_eq!(engine.statistics().total().reads, before.reads);
}

#[test]
fn glimpse_is_not_confirmed_after_a_write_or_inside_a_closure() {
    let (_engine, relation, worker) = one_page();
    let resident = worker.resident(&relation).unwrap();
    let page = resident.glimpse(0).unwrap();
    let inside = |_: &[u8]| (page.confirm(), worker.resident(&relation).is_some());
    assert_eq!(worker.read(&relation, 0, inside).unwrap(), (false, false));
    assert!(page.confirm());
    (worker.atomically(|change| overwrite(change, &relation))).unwrap();
    assert!(!page.confirm());
}

#[test]
fn relation_of_another_engine_has_no_resident_pages() {
    let ((_ours, _, worker), (_theirs, foreign, _)) = (one_page(), one_page());
    assert!(worker.resident(&foreign).is_none());
}

#[test]
fn prefetch_past_the_payload_is_no_overrun() {
    let (engine, relation, worker) = one_page();
    let size = engine.payload_size();
    for (offset, bytes) in [
        (0, 0),
        (size - 1, 500),
        (size, 1),
        (1, usize::MAX),
        (usize::MAX, usize::MAX),
    ] {
        assert!(
            worker
                .peek(&relation, 0, |view| view.prefetch(offset, bytes))
                .is_ok()
        );
    }
}

#[test]
fn fail_undoes_a_change_that_returns_ok_and_keeps_the_first_error() {
    let (_engine, relation, worker) = one_page();
    let result = worker.atomically(|change| {
        overwrite(change, &relation)?;
        assert_eq!(change.fail(Error::abort("first")).to_string(), "first");
        change.fail(Error::abort("second"));
        Ok(())
    });
    assert_eq!(result.unwrap_err().to_string(), "first");
    assert_eq!(start(&worker, &relation), b"abcdefgh");
    worker
        .atomically(|change| overwrite(change, &relation))
        .unwrap();
}

#[test]
fn restart_undoes_the_run_and_makes_another() {
    let (_engine, relation, worker) = one_page();
    let mut runs = 0;
    let result = worker.atomically(|change| {
        runs += 1;
        let first = change.peek(&relation, 0, |view| view.u8(0))?;
        overwrite(change, &relation)?;
        match runs {
            ..100 => return Err(Error::Restart),
            100 => _ = change.fail(Error::Restart),
            _ => {}
        }
        Ok(first)
    });
    assert_eq!((result.unwrap().0, runs), (b'a', 101));
}

#[test]
fn attached_workers_have_different_slots_and_a_later_one_gets_a_free_slot() {
    let (engine, _, first) = one_page();
    let slot = |worker: &Worker| {
        worker
            .atomically(|change| Ok(change.worker_slot()))
            .unwrap()
            .0
    };
    let (second, third) = (engine.worker().unwrap(), engine.worker().unwrap());
    assert_eq!([&first, &second, &third].map(slot), [0, 1, 2]);
    drop(second);
    assert_eq!(slot(&engine.worker().unwrap()), 1);
}

#[test]
fn copy_within_overlaps_either_way_and_is_undone_if_it_does_not_fit() {
    let (engine, relation, worker) = one_page();
    let copy = |from: std::ops::Range<usize>, offset: usize| {
        worker.atomically(|change| {
            let mut page = change.write(&relation, 0)?;
            page.copy_within(0..4, 1);
            page.copy_within(from.clone(), offset);
            Ok(())
        })
    };
    let size = engine.payload_size();
    for (from, offset) in [
        (size - 1..size + 1, 0),
        (0..2, size - 1),
        (0..2, usize::MAX),
    ] {
        assert!(matches!(copy(from, offset), Err(Error::OutOfBounds { .. })));
    }
    copy(4..8, 3).unwrap();
    engine.evict(&relation).unwrap();
    assert_eq!(start(&worker, &relation), b"aabdfghh");
}

#[test]
fn word_past_the_payload_is_an_overrun() {
    let (_engine, relation, worker) = one_page();
    let resident = worker.resident(&relation).unwrap();
    for index in [relation.payload_size() / 8, usize::MAX] {
        let page = resident.glimpse(0).unwrap();
        assert_eq!((page.word(index), page.confirm()), (0, false));
        let error = worker.peek(&relation, 0, |view| view.word(index));
        assert!(matches!(error, Err(Error::OutOfBounds { .. })));
    }
}

#[test]
fn task_that_asks_to_run_again_lets_the_other_tasks_run() {
    let (_engine, relation, worker) = one_page();
    let (relation, mut runs) = (&relation, [0, 0]);
    let tasks = runs.iter_mut().enumerate().map(|(task, runs)| {
        worker.atomically_async(move |change| {
            *runs += 1;
            assert!(*runs < 10, "the other task never ran");
            match (task, change.peek(relation, 0, |view| view.u8(0))?) {
                (0, b'X') => Ok(()),
                (0, _) => Err(Error::Restart),
                _ => overwrite(change, relation),
            }
        })
    });
    assert!(worker.run_all(tasks).iter().all(Result::is_ok));
    assert_eq!(runs, [2, 1]);
}

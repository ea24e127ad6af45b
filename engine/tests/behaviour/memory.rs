//! Memory beside the pool stays within the budget, whatever the relations, changes and tasks.

use std::sync::{Barrier, mpsc};
use std::{fs, thread};

use fastrand::Rng;
use nearpage::{Backing, Builder, Engine, Error, MemoryStorage, Relation, Step, Worker};

use crate::cgroup::Cgroup;
use crate::child::{self, isolated};
use crate::support::*;

/// A line of the process's status, such as its resident memory or the peak of that, in bytes.
fn status(name: &str) -> u64 {
    let text = fs::read_to_string("/proc/self/status").unwrap();
    let line = text.lines().find(|line| line.starts_with(name)).unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<u64>()
        .unwrap()
        * KIB
}

fn peak_growth(work: impl FnOnce()) -> u64 {
    fs::write("/proc/self/clear_refs", "5").unwrap();
    let before = status("VmRSS");
    work();
    status("VmHWM").saturating_sub(before)
}

#[test]
fn relation_takes_under_1536_bytes_and_a_worker_under_2_mib_and_each_is_counted() {
    const RELATIONS: u64 = 30_000;
    const WORKERS: usize = 4;
    isolated(|| {
        let engine = on_paths(["db"]).pool_size(16 * MIB).open().unwrap();
        let worker = engine.worker().unwrap();
        let create = |index: u64| {
            let relation = engine.create(&index.to_string()).unwrap();
            worker
                .apply(|change| change.allocate(&relation).map(drop))
                .unwrap();
            relation
        };
        // The first ones also fill every thread's rows, and the buffers.
        let mut relations: Vec<Relation> = (0..5000).map(create).collect();
        engine.checkpoint().unwrap();
        let before = status("VmRSS");
        relations.extend((5000..5000 + RELATIONS).map(create));
        engine.checkpoint().unwrap();
        let each = (status("VmRSS") - before) / RELATIONS;
        assert!(each < 1536, "{each} bytes a relation");

        let (before, gate) = (status("VmRSS"), Barrier::new(WORKERS + 1));
        let used = || relations.iter().step_by(7);
        let attached = thread::scope(|scope| {
            for _ in 0..WORKERS {
                scope.spawn(|| {
                    let worker = engine.worker().unwrap();
                    used().for_each(|relation| assert_eq!(stored(&worker, relation, 0), 0));
                    gate.wait();
                    gate.wait();
                });
            }
            (gate.wait(), status("VmRSS"), gate.wait()).1
        });
        let each = attached.saturating_sub(before) / WORKERS as u64;
        assert!(each < 2 * MIB, "{each} bytes a worker");

        let statistics = engine.statistics();
        assert_eq!(statistics.relations().count(), relations.len());
        for (name, counters) in statistics.relations() {
            let reads = if name.parse::<u64>().unwrap() % 7 == 0 {
                WORKERS
            } else {
                0
            };
            assert_eq!(counters.hits + counters.misses, reads as u64, "{name}");
        }
        let total = statistics.total();
        assert_eq!(total.hits + total.misses, (used().count() * WORKERS) as u64);
    });
}

/// Makes `stores` seeded stores and twice as many reads, to a model too, in one change.
fn scribble(
    worker: &Worker,
    table: &Relation,
    model: &mut Vec<Vec<u8>>,
    stores: u64,
    commits: bool,
) -> nearpage::Result<()> {
    let (new_pages, old) = (3, model.clone());
    let outcome = worker.apply(|change| {
        let mut random = Rng::with_seed(stores);
        model.clone_from(&old);
        for _ in 0..new_pages {
            model.push(change.allocate(table)?.bytes().to_vec());
        }
        for _ in 0..stores {
            let (page, length) = (random.usize(..model.len()), random.usize(..60));
            // Some are zeros, and the middle of each page is left alone.
            let (offset, bytes) = (
                random.usize(..900) + 3000 * random.usize(..2),
                [random.u8(..3); 60],
            );
            (0..2).try_for_each(|_| change.peek(table, random.u64(..old.len() as u64), |_| ()))?;
            if page % 5 != 4 {
                change
                    .write(table, page as u64)?
                    .write(offset, &bytes[..length]);
                model[page][offset..][..length].copy_from_slice(&bytes[..length]);
            }
        }
        if commits {
            Ok(())
        } else {
            Err(Error::abort("undo it"))
        }
    });
    outcome.inspect_err(|_| *model = old)
}

fn assert_holds(engine: &Engine, model: &[Vec<u8>]) {
    let (worker, table) = (engine.worker().unwrap(), engine.relation("table").unwrap());
    for (page, expected) in (0..).zip(model) {
        assert!(
            worker
                .read(&table, page, |bytes| bytes == expected)
                .unwrap(),
            "page {page}"
        );
    }
}

#[test]
fn change_that_stores_over_and_over_is_undone_logged_and_counted_exactly() {
    let storage = MemoryStorage::simulator(1, 1);
    let engine = on_storage(&storage).pool_size(4 * MIB).open().unwrap();
    let (table, worker) = (load(&engine, "table", 1, 200), engine.worker().unwrap());
    let mut model = (0..200)
        .map(|page| payload(1, page, engine.payload_size()))
        .collect();
    engine.checkpoint().unwrap();
    for stores in [100, 20_000, 60_000] {
        assert_fails!(
            scribble(&worker, &table, &mut model, stores, false),
            Error::Aborted(_)
        );
        assert_holds(&engine, &model);
        scribble(&worker, &table, &mut model, stores + 1, true).unwrap();
        assert_holds(&engine, &model);
    }
    let reads = || {
        worker
            .apply(|change| {
                (0..50_000).try_for_each(|read| change.peek(&table, read % 100, |_| ()))
            })
            .unwrap()
    };
    assert_eq!(counted(&engine, reads).hits, 50_000);
    engine.sync().unwrap();
    drop(worker);
    assert_holds(
        &on_storage(&lose_power(engine, &storage, 1)).open().unwrap(),
        &model,
    );
}

#[test]
fn change_takes_memory_for_its_pages_and_not_for_its_accesses() {
    isolated(|| {
        let engine = on_paths(["db"]).pool_size(16 * MIB).open().unwrap();
        let (table, worker) = (zeros(&engine, "table", 1000), engine.worker().unwrap());
        let mut model = vec![vec![0; engine.payload_size()]; 1000];
        let growth =
            peak_growth(|| scribble(&worker, &table, &mut model, 1_000_000, true).unwrap());
        // A copy of each page and its record, the model's copy, and the buffers.
        assert!(growth < 5 * 1000 * PAGE_BYTES, "{growth} bytes");
    });
}

#[test]
fn thousands_of_tasks_do_not_evict_each_others_pages_before_using_them() {
    const PAGES: u64 = 8000;
    const TASKS: u64 = 3000;
    let engine = in_memory(2 * MIB).open().unwrap();
    let (table, worker) = (
        random(&zeros(&engine, "table", PAGES)),
        engine.worker().unwrap(),
    );
    for pages_each in [1, 3] {
        let update = async |task: u64| {
            let mut random = Rng::with_seed(task);
            let pages: Vec<u64> = (0..pages_each).map(|_| random.u64(..PAGES)).collect();
            let set = |change: &nearpage::Change<'_>| {
                (pages.iter()).try_for_each(|&page| {
                    change.write(&table, page).map(|mut it| it.set_u64(0, task))
                })
            };
            worker.atomically_async(set).await.unwrap();
        };
        let reads = counted(&engine, || drop(worker.run_all((0..TASKS).map(update)))).reads;
        assert!(
            reads <= TASKS * pages_each * 11 / 10,
            "{reads} reads for {pages_each} pages each"
        );
    }
}

#[test]
fn engine_has_the_budget_that_its_builder_foretold_and_counts_new_relations() {
    let builder = in_memory(8 * MIB);
    let (foretold, engine) = (builder.memory_budget().unwrap(), builder.open().unwrap());
    assert_eq!(
        (foretold.pool, foretold.total()),
        (8 * MIB, engine.memory_budget().total())
    );
    (0..10).for_each(|index| drop(engine.create(&index.to_string()).unwrap()));
    assert_eq!(engine.memory_budget().total(), foretold.total() + 10 * 1536);
    assert_fails!(in_memory(KIB).memory_budget(), Error::InvalidSetting { .. });
}

#[test]
#[ignore = "needs root, for a cgroup"]
fn engine_that_opens_in_a_tight_cgroup_survives_its_writers_and_a_large_change() {
    if !child::is_child() {
        return Cgroup::memory(256 << 20).rerun();
    }
    Cgroup::enter();
    let files = Files::new(1);
    let open = |pool_mib: u64| {
        files
            .builder()
            .extent_size(4 * MIB)
            .memory(Backing::Small)
            .pool_size(pool_mib * MIB)
            .open()
    };
    assert_fails!(
        open(240),
        Error::Unavailable(_),
        "log buffers",
        "fix: make the pool"
    );
    // The largest pool that opens leaves the least to spare.
    let engine = (208..=224).rev().find_map(|mib| open(mib).ok()).unwrap();
    thread::scope(|scope| {
        for name in ["a", "b", "c", "d"] {
            let engine = &engine;
            scope.spawn(move || load(engine, name, 1, 30_000));
        }
    });
    let (table, worker) = (engine.relation("a").unwrap(), engine.worker().unwrap());
    let huge = worker.apply(|change| {
        (0..20_000).try_for_each(|page| {
            change
                .write(&table, page)
                .map(|mut it| it.write(0, &[7; 4000]))
        })
    });
    assert_fails!(huge, Error::Unavailable(_), "split the change");
    check_whole(&engine, "a", 1, 30_000);
}

/// Leaves a crashed volume whose log has `log_mib` of records, for a relation "table" of 2,000 pages. Returns their tag.
fn crash_with_log(builder: Builder, log_mib: u64) -> u64 {
    let engine = builder.log_size(8 * log_mib * MIB).open().unwrap();
    let (table, worker) = (zeros(&engine, "table", 2000), engine.worker().unwrap());
    let mut tag = 0;
    while engine.statistics().log_bytes() < log_mib * MIB {
        tag += 1;
        for page in 0..2000 {
            let bytes = payload(tag, page, engine.payload_size());
            let rewritten =
                worker.apply(|change| change.write(&table, page).map(|mut it| it.write(0, &bytes)));
            rewritten.unwrap();
        }
    }
    engine.sync().unwrap();
    drop(worker);
    engine.abandon();
    tag
}

#[test]
fn recovery_keeps_its_records_in_the_pool_and_so_writes_each_page_once() {
    isolated(|| {
        let tag = crash_with_log(on_paths(["db"]).pool_size(16 * MIB), 150);
        let engine = on_paths(["db"]).pool_size(200 * MIB).open().unwrap();
        assert_eq!(engine.recovery().written_pages(), 2000);
        check_whole(&engine, "table", tag, 2000);
    });
}

#[test]
#[ignore = "needs root, for a cgroup"]
fn recovery_fits_in_a_tight_cgroup_whether_or_not_there_is_room_beside_the_pool() {
    if !child::is_child() {
        return Cgroup::memory(256 << 20).rerun();
    }
    Cgroup::enter();
    for (pool_mib, mappings) in [(64, 1), (200, 2)] {
        let files = Files::new(1);
        let builder = files.builder().memory(Backing::Small);
        let tag = crash_with_log(builder.clone().pool_size(16 * MIB), 300);
        let (sender, steps) = mpsc::channel();
        let builder = builder.on_progress(move |progress| _ = sender.send(progress.step));
        let engine = builder.pool_size(pool_mib * MIB).open().unwrap();
        let mut steps: Vec<Step> = steps.try_iter().collect();
        steps.dedup();
        steps.retain(|step| *step == Step::MappingPool);
        assert_eq!(steps.len(), mappings);
        assert!(engine.recovery().log_bytes() >= 300 * MIB);
        check_whole(&engine, "table", tag, 2000);
    }
}

#[test]
fn recovery_holds_a_huge_epoch_once_and_gives_its_memory_back() {
    const PAGES: u64 = 50_000;
    isolated(|| {
        let engine = on_paths(["db"])
            .pool_size(420 * MIB)
            .log_size(2048 * MIB)
            .open()
            .unwrap();
        let (table, worker) = (zeros(&engine, "table", PAGES), engine.worker().unwrap());
        let rewritten = worker.apply(|change| {
            (0..PAGES).try_for_each(|page| {
                let bytes = payload(1, page, engine.payload_size());
                change.write(&table, page).map(|mut it| it.write(0, &bytes))
            })
        });
        rewritten.and_then(|()| engine.sync()).unwrap();
        drop((table, worker));
        engine.abandon();

        let (before, mut engine) = (status("VmRSS"), None);
        let growth = peak_growth(|| engine = on_paths(["db"]).pool_size(4 * MIB).open().ok());
        let (engine, kept) = (engine.unwrap(), status("VmRSS").saturating_sub(before));
        assert!(engine.recovery().log_bytes() > PAGES * 4000);
        assert!(growth < PAGES * PAGE_BYTES + 84 * MIB, "{growth} bytes");
        assert!(kept < 32 * MIB, "{kept} bytes");
        check_whole(&engine, "table", 1, PAGES);
    });
}

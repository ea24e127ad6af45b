//! Partitions give locality, not walls: a simulated machine of 4 nodes and 128 cores.

use std::iter;

use nearpage::{Builder, Counters, Engine, Error, Placement, Topology, Worker};

use crate::support::*;

fn server() -> Builder {
    in_memory(16 * MIB).topology(Topology::simulated(4, 32, 1))
}

fn attach(engine: &Engine, count: usize) -> Vec<Worker> {
    iter::repeat_with(|| engine.worker().unwrap())
        .take(count)
        .collect()
}

#[test]
fn each_core_has_a_partition_and_workers_go_round_the_nodes() {
    let engine = server().open().unwrap();
    assert_eq!(
        (engine.granted().partitions, engine.granted().cleaners),
        (128, 4)
    );
    let workers = attach(&engine, 132);
    let nodes: Vec<u32> = workers.iter().map(|worker| worker.node().0).collect();
    assert_eq!(nodes, [0, 1, 2, 3].repeat(33));
    let table = engine.create("table").unwrap();
    workers
        .iter()
        .for_each(|worker| append(worker, &table, 1, 1));
    workers
        .iter()
        .for_each(|worker| check(worker, &table, 1, 0..132));
}

/// Sixteen workers take turns to fill the pool three times.
fn even_load(builder: Builder) -> Counters {
    let engine = builder.open().unwrap();
    let (workers, table) = (attach(&engine, 16), engine.create("table").unwrap());
    for worker in workers.iter().cycle().take(3 * engine.frames()) {
        append(worker, &table, 1, 1);
    }
    engine.statistics().total()
}

#[test]
fn frames_are_local_under_even_load() {
    for cleaners in [0, 1] {
        let counters = even_load(server().cleaners(cleaners));
        assert!(
            counters.frames_local >= 19 * counters.frames_remote,
            "{cleaners}: {counters:?}"
        );
    }
}

#[test]
fn other_placements_give_remote_frames() {
    for placement in [Placement::Remote, Placement::Interleave] {
        let counters = even_load(server().cleaners(0).placement(placement));
        assert!(
            counters.frames_remote >= 19 * counters.frames_local,
            "{counters:?}"
        );
    }
    let one_node = in_memory(MIB).topology(Topology::simulated(1, 4, 1));
    let outcome = one_node.placement(Placement::Remote).open();
    assert_fails!(
        outcome,
        Error::InvalidSetting { .. },
        "two NUMA nodes",
        "fix:"
    );
}

#[test]
fn one_worker_fills_the_whole_pool_and_follows_a_moving_working_set() {
    for cleaners in [0, 1] {
        let engine = server().cleaners(cleaners).open().unwrap();
        let (worker, pages) = (engine.worker().unwrap(), engine.frames() as u64 * 9 / 10);
        let old = random(&engine.create("old").unwrap());
        let new = random(&load_cold(&engine, "new", 2, pages));
        append(&worker, &old, 1, pages);
        assert_eq!(old.resident_pages(), pages, "{cleaners} cleaners");
        (0..3).for_each(|_| check(&worker, &old, 1, 0..pages));

        let mut random = fastrand::Rng::with_seed(5);
        let mut pass = || {
            check(
                &worker,
                &new,
                2,
                iter::repeat_with(|| random.u64(..pages)).take(pages as usize),
            )
        };
        let ratios: Vec<f64> = (0..20)
            .map(|_| counted(&engine, &mut pass).hit_ratio())
            .collect();
        assert!(ratios[19] >= 0.95, "{cleaners} cleaners: {ratios:.2?}");
    }
}

#[test]
fn smallest_pool_serves_the_largest_machine_and_says_how() {
    let engine = server().pool_size(256 * KIB).open().unwrap();
    let fallbacks = engine.granted().fallbacks;
    assert!(
        fallbacks
            .iter()
            .any(|note| note.contains("too small to split")),
        "{fallbacks:?}"
    );
    let table = engine.create("table").unwrap();
    attach(&engine, 128)
        .iter()
        .for_each(|worker| append(worker, &table, 1, 3));
    check_whole(&engine, "table", 1, 384);
}

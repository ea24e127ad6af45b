//! Builds a persistent hash index on raw pages, crash-tests it, and measures it beside the B+tree.
//!
//! `cargo run --release -p nearpage-cli --example hash_index`

mod index;

use nearpage::{Builder, Engine, MemoryStorage, RelationOptions, Result};
use nearpage_cli::{Benchmark, Session, Setup, Store};

use self::index::{HashIndex, KIND};

impl Store for HashIndex {
    const NAME: &'static str = "hash";

    type Local = ();

    fn open(setup: &Setup<'_>) -> nearpage_cli::Result<Self> {
        let (relation, worker) = (setup.relation(KIND)?, setup.engine().worker()?);
        let is_new = relation.pages() == 0;
        let index = Self::open(&worker, relation, setup.record_count() / 20 + 1)?;
        if is_new {
            for (key, value) in setup.records()? {
                worker.atomically(|change| index.insert(change, &key, &value))?;
            }
        }
        Ok(index)
    }

    fn local(&self) -> Result<()> {
        Ok(())
    }

    async fn get(&self, session: &Session<'_>, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        self.get(session.worker(), key, value).await
    }

    async fn insert(&self, session: &Session<'_>, key: &[u8], value: &[u8]) -> Result<()> {
        let insert = session.atomically(|change| self.insert(change, key, value));
        insert.await
    }
}

fn settings(storage: &MemoryStorage) -> Builder {
    // Tiny, so that pages are evicted and checkpoints happen.
    let builder = Engine::builder().pool_size(256 << 10).log_size(64 << 10);
    builder.storage(storage.clone())
}

/// Inserts until the power fails. Every insert that was acknowledged must then be there.
fn crash_test(seed: u64) -> Result<()> {
    const BUCKETS: u64 = 4;
    let entry = |number: u64| (number.to_le_bytes(), [number as u8; 900]);
    let storage = MemoryStorage::simulator(1, seed);
    let acknowledged = {
        let engine = settings(&storage).open()?;
        let relation = engine.create_with("index", &RelationOptions::new().kind(KIND))?;
        let worker = engine.worker()?;
        let index = HashIndex::open(&worker, relation, BUCKETS)?;
        engine.sync()?;
        storage.cut_power_at(storage.operations() + 31 * seed);
        let insert = |(key, value): ([u8; 8], [u8; 900])| {
            let ((), commit) = worker.atomically(|change| index.insert(change, &key, &value))?;
            worker.wait_durable(commit)
        };
        let inserted = (0..u64::MAX).take_while(|&number| insert(entry(number)).is_ok());
        inserted.count() as u64
    };

    let engine = settings(&storage.after_power_loss(seed)).open()?;
    let worker = engine.worker()?;
    let index = HashIndex::open(&worker, engine.relation("index")?, BUCKETS)?;
    let mut found = Vec::new();
    for number in 0..acknowledged + 10 {
        let (key, value) = entry(number);
        let is_found = worker.run(index.get(&worker, &key, &mut found))?;
        // The insert that the cut interrupted may be there or not, but never in part.
        assert!(is_found == (number < acknowledged) || number == acknowledged);
        assert!(!is_found || found == value);
    }
    println!("seed {seed}: all {acknowledged} acknowledged inserts survived");
    Ok(())
}

/// Takes the arguments of `nearpage bench`.
fn compare(arguments: &str) -> nearpage_cli::Result<()> {
    let ours = Benchmark::with_store::<HashIndex>(arguments.split(' '))?;
    for benchmark in [ours, Benchmark::new(arguments.split(' '))?] {
        let report = benchmark.run()?;
        println!("\n{report}");
        assert_eq!(report.errors(), 0);
    }
    Ok(())
}

fn main() -> nearpage_cli::Result<()> {
    (0..20).try_for_each(crash_test)?;
    compare("lookup --io memory --records 200000 --duration 2s")
}

#[test]
fn acknowledged_inserts_survive_power_cuts() -> Result<()> {
    (0..20).try_for_each(crash_test)
}

#[test]
fn it_passes_the_checks_of_the_harness_with_a_pool_that_misses() -> nearpage_cli::Result<()> {
    let small = "--io memory --pool 1MiB --records 10000 --operations 2000 --workers 2";
    for workload in ["lookup", "lookup --depth 8", "ycsb --workload d"] {
        compare(&format!("{workload} {small}"))?;
    }
    Ok(())
}

//! How many frames one cleaner frees in a second of its own CPU time, with clean and dirty victims.
//!
//! ```sh
//! cargo run --release -p nearpage --example cleaner_rate
//! ```

use std::error::Error;
use std::fs;
use std::time::{Duration, Instant};

use nearpage::{Driver, Engine, RelationOptions, Strategy, Topology};

/// With four times as much data, entries and descriptors together do not fit in a core's caches.
const POOL_BYTES: u64 = 1 << 30;
const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(1);

fn cleaner_cpu_time() -> Result<Duration, Box<dyn Error>> {
    for task in fs::read_dir("/proc/self/task")? {
        let task = task?.path();
        if fs::read_to_string(task.join("comm"))?.trim() == "nearpage-clean0" {
            let times = fs::read_to_string(task.join("schedstat"))?;
            let running_ns = times.split(' ').next().unwrap_or_default().parse()?;
            return Ok(Duration::from_nanos(running_ns));
        }
    }
    Err("the cleaner's thread was not found".into())
}

fn main() -> Result<(), Box<dyn Error>> {
    if cfg!(debug_assertions) {
        eprintln!("warning: this build is unoptimised\n  fix: add --release");
    }
    let builder = Engine::builder().io(Driver::Memory).pool_size(POOL_BYTES);
    // One node, and so one cleaner, on any machine.
    let engine = builder.topology(Topology::simulated(1, 32, 1)).open()?;
    let table = engine.create_with("table", &RelationOptions::new().logged(false))?;
    let (table, worker) = (table.with_strategy(Strategy::Random), engine.worker()?);
    let pages = 4 * engine.frames() as u64;
    for _ in 0..pages {
        worker.atomically(|change| change.allocate(&table).map(drop))?;
    }

    let mut random = fastrand::Rng::with_seed(1);
    for victims in ["dirty", "clean"] {
        let access = |page: u64| match victims {
            "clean" => worker.peek(&table, page, |_| ()),
            _ => (worker.atomically(|change| {
                change.write(&table, page)?.write(0, b"dirty");
                Ok(())
            }))
            .map(drop),
        };
        let mut rates = Vec::new();
        // The first round brings the pool to its steady state.
        for _ in 0..=ROUNDS {
            let evicted = || engine.statistics().total().evicted_by_cleaner;
            let (before, cpu_before, start) = (evicted(), cleaner_cpu_time()?, Instant::now());
            while start.elapsed() < ROUND {
                (0..1000).try_for_each(|_| access(random.u64(..pages)))?;
            }
            let cpu_time = cleaner_cpu_time()? - cpu_before;
            rates.push((evicted() - before) as f64 / cpu_time.as_secs_f64() / 1e6);
        }
        rates.remove(0);
        rates.sort_by(f64::total_cmp);
        let (median, least, most) = (rates[ROUNDS / 2], rates[0], rates[ROUNDS - 1]);
        println!("{victims} victims: {median:.2}M frames a CPU second ({least:.2} to {most:.2})");
        engine.flush()?;
    }
    Ok(())
}

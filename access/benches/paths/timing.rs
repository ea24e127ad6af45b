//! Rounds in which each way has a turn, in shuffled order, and the table of their medians.

use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::Result;
use crate::bare::process_time;
use crate::options::Options;
use crate::scene::{Pick, Scene, take_turn};

/// Lets the engine's threads finish what a turn left them, at that turn's expense.
const SETTLING: Duration = Duration::from_millis(20);

/// For each operation of a turn.
#[derive(Clone, Copy, Debug)]
struct Cost {
    cpu_ns: f64,
    elapsed_ns: f64,
    log_bytes: f64,
}

pub fn run(name: &str, scene: &mut dyn Scene, options: &Options) -> Result<()> {
    let names: Vec<_> = scene.ways().iter().map(|way| way.0).collect();
    let is_wanted = |way: &usize| options.only.as_ref().is_none_or(|only| only == names[*way]);
    let ways: Vec<usize> = (0..names.len()).filter(is_wanted).collect();
    if ways.is_empty() {
        let fix = format!("fix: give --only one of {}", names.join(", "));
        return Err(format!("{name} has no such way\n  {fix}").into());
    }
    let operations = options.operations.unwrap_or(scene.default_operations());
    let (mut random, mut order) = (Rng::with_seed(options.seed), ways.clone());
    let mut costs = vec![Vec::new(); names.len()];
    for round in 0..=options.rounds {
        let picks = scene.picks(&mut random, operations);
        random.shuffle(&mut order);
        for &way in &order {
            let cost = time(scene, way, &picks)?;
            // The first round warms up.
            costs[way].extend((round > 0).then_some(cost));
        }
    }

    let granted = scene.engine().granted();
    println!("{name}: {}", scene.description());
    println!(
        "pool on {} ({:.0}% on hugepages), cleaners: {}; median (95% interval) of {} rounds of {operations}",
        granted.memory,
        100.0 * granted.hugepage_share,
        granted.cleaners,
        options.rounds
    );
    let (baseline, ratio) = (&costs[ways[0]], format!("CPU / {}", names[ways[0]]));
    print_row(["", "CPU ns, all threads", &ratio, "elapsed ns", "log bytes"]);
    for way in ways {
        let of = |part: fn(&Cost) -> f64| costs[way].iter().map(part);
        let ratios = (of(|cost| cost.cpu_ns).zip(baseline)).map(|(ns, base)| ns / base.cpu_ns);
        print_row([
            names[way],
            &summary(of(|cost| cost.cpu_ns), 1),
            &summary(ratios, 2),
            &summary(of(|cost| cost.elapsed_ns), 1),
            &format!(
                "{:.0}",
                of(|cost| cost.log_bytes).sum::<f64>() / options.rounds as f64
            ),
        ]);
    }
    println!();
    Ok(())
}

fn print_row([name, cpu, ratio, elapsed, log]: [&str; 5]) {
    println!("  {name:9}{cpu:>26}{ratio:>22}{elapsed:>26}{log:>11}");
}

fn time(scene: &mut dyn Scene, way: usize, picks: &[Pick]) -> Result<Cost> {
    let (mut cpu, mut elapsed) = Default::default();
    let work = take_turn(scene, way, picks, |work| {
        let (cpu_before, start) = (process_time(), Instant::now());
        let sum = work();
        elapsed = start.elapsed();
        std::thread::sleep(SETTLING);
        cpu = process_time() - cpu_before;
        sum
    })?;
    let each = |time: Duration| time.as_nanos() as f64 / work.units as f64;
    Ok(Cost {
        cpu_ns: each(cpu),
        elapsed_ns: each(elapsed),
        log_bytes: work.log_bytes as f64 / work.units as f64,
    })
}

fn summary(values: impl Iterator<Item = f64>, decimals: usize) -> String {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    let last = values.len() - 1;
    let median = (values[last / 2] + values[last.div_ceil(2)]) / 2.0;
    match interval_rank(values.len()) {
        Some(rank) => {
            let (low, high) = (values[rank], values[last - rank]);
            format!("{median:.decimals$} ({low:.decimals$}-{high:.decimals$})")
        }
        None => format!("{median:.decimals$} (too few)"),
    }
}

/// The highest rank, from 0, whose value lies above the true median with a chance of 2.5% at most,
/// whatever the distribution. Under six values have none.
fn interval_rank(count: usize) -> Option<usize> {
    // Binomial terms, as logarithms so that many rounds do not underflow.
    let (mut term, mut chance) = (count as f64 * 0.5f64.ln(), 0.0);
    let is_unlikely = |&rank: &usize| {
        chance += term.exp();
        term += ((count - rank) as f64 / (rank + 1) as f64).ln();
        chance <= 0.025
    };
    (0..count).take_while(is_unlikely).last()
}

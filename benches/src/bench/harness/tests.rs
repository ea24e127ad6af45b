//! The harness under a workload whose calls do as a test says.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::*;
use crate::bench::volume::VolumeSettings;

const STALL: Duration = Duration::from_millis(200);
const CALLS: u64 = 100;

/// `CALLS` calls over all tasks, of which the first may stall.
struct Scripted {
    stall: Duration,
    calls: AtomicU64,
}

impl Workload for Scripted {
    fn bytes_per_operation(&self) -> u64 {
        1
    }

    fn operations_per_pass(&self) -> Option<u64> {
        Some(CALLS)
    }

    fn work(&self, lane: &Lane<'_>) -> Result<()> {
        lane.drive(|_| self)
    }
}

impl Operation for &Scripted {
    fn perform(&mut self) -> nearpage::Result<Outcome> {
        match self.calls.fetch_add(1, Relaxed) {
            0 => thread::sleep(self.stall),
            CALLS.. => return Ok(Outcome::Exhausted),
            _ => {}
        }
        Ok(Outcome::Done)
    }
}

fn measure_in_memory(workload: &dyn Workload, plan: Plan) -> Measurement {
    let volume = Volume::open(&VolumeSettings::in_memory(1 << 20), 1, None).unwrap();
    measure(&volume, workload, plan).unwrap()
}

fn run(stall: Duration, plan: Plan) -> Measurement {
    let calls = AtomicU64::new(0);
    measure_in_memory(&Scripted { stall, calls }, plan)
}

/// Calls 0 to 99 fall due in the first half of the stall, so each waits for at least the second.
#[test]
fn at_a_fixed_rate_a_stall_shows_in_every_operation_that_it_delayed() {
    for depth in [1, 8] {
        let rate = Some(2.0 * CALLS as f64 / STALL.as_secs_f64());
        let result = run(
            STALL,
            Plan {
                rate,
                depth,
                ..Plan::ONE_PASS
            },
        );
        assert_eq!(
            (result.operations, result.latency_us.samples),
            (CALLS, CALLS)
        );
        let (shortest_ns, _) = result.histogram[0];
        assert!(Duration::from_nanos(shortest_ns) >= STALL / 2, "{result:?}");
        assert!(!result.rate.unwrap().reached);
    }
}

#[test]
fn no_operation_begins_before_it_is_due() {
    for (workers, depth) in [(1, 1), (3, 1), (2, 8)] {
        let rate = Some(1000.0);
        let result = run(
            Duration::ZERO,
            Plan {
                rate,
                workers,
                depth,
                ..Plan::ONE_PASS
            },
        );
        assert_eq!(result.operations, CALLS);
        assert!(result.seconds >= 0.099, "{result:?}");
    }
}

/// Does nothing but note each task's seed.
#[derive(Default)]
struct Seeds(Mutex<Vec<u64>>);

impl Workload for Seeds {
    fn bytes_per_operation(&self) -> u64 {
        1
    }

    fn operations_per_pass(&self) -> Option<u64> {
        Some(0)
    }

    fn work(&self, lane: &Lane<'_>) -> Result<()> {
        lane.drive(|task| {
            self.0.lock().unwrap().push(task.seed);
            self
        })
    }
}

impl Operation for &Seeds {
    fn perform(&mut self) -> nearpage::Result<Outcome> {
        Ok(Outcome::Exhausted)
    }
}

#[test]
fn the_measured_pass_has_one_seed_after_any_warm_up_and_no_earlier_pass_has_it() {
    let seeds = |warmup| {
        let seeds = Seeds::default();
        measure_in_memory(
            &seeds,
            Plan {
                warmup,
                ..Plan::ONE_PASS
            },
        );
        seeds.0.into_inner().unwrap()
    };
    let (alone, mut warmed) = (
        seeds(Warmup::NONE),
        seeds(Warmup::Fixed(Duration::from_micros(200))),
    );
    assert_eq!(alone, [warmed.pop().unwrap()]);
    assert!(!warmed.is_empty() && !warmed.contains(&alone[0]));
}

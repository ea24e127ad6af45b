//! What a test of tail latency needs: a rate that is a share of the full one, and checkpoints that
//! never stop.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use nearpage::Engine;

use super::crew::Crew;
use super::{Plan, Workload};
use crate::bench::volume::Volume;
use crate::failure::{Failure, Result};

/// The least that `--rate` takes.
const LEAST_RATE: f64 = 0.01;

/// Turns a plan's load into a rate, by running the workload flat out and undisturbed. Also returns
/// the mismatches that this met.
pub(super) fn calibrate(
    volume: &Volume,
    workload: &dyn Workload,
    plan: Plan,
) -> Result<(Plan, u64)> {
    let Some((load, length)) = plan.load.zip(plan.calibration()) else {
        return Ok((plan, 0));
    };
    thread::scope(|scope| {
        let mut crew = Crew::start(scope, volume, workload, plan)?;
        crew.prepare()?;
        let window = crew.run("calibrating", Some(length), None)?;
        let tally = crew.dismiss();
        let full_rate = tally.operations as f64 / window.elapsed.as_secs_f64();
        let rate = Some((load * full_rate).max(LEAST_RATE));
        Ok((Plan { rate, ..plan }, tally.mismatches))
    })
}

/// Runs `body` while another thread makes one checkpoint after another.
pub(super) fn amid_checkpoints<T>(engine: &Engine, body: impl FnOnce() -> Result<T>) -> Result<T> {
    /// Ends the checkpoints also when `body` panics.
    struct Ending<'a>(&'a AtomicBool);
    impl Drop for Ending<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let repeat = || -> Result<()> {
            while !is_over.load(Relaxed) {
                engine.checkpoint()?;
            }
            Ok(())
        };
        let builder = thread::Builder::new().name("checkpoints".to_owned());
        let thread = (builder.spawn_scoped(scope, repeat))
            .map_err(|error| Failure::Run(format!("cannot start the checkpoints: {error}")))?;
        let ending = Ending(&is_over);
        let outcome = body();
        drop(ending);
        let checkpoints = thread.join().unwrap_or_else(|panic| resume_unwind(panic));
        checkpoints.and(outcome)
    })
}

//! How long a workload on keys or rows lasts: for a time, or for a number of operations.

use std::time::Duration;

use super::{take_start, take_timed_plan};
use crate::bench::harness::{Plan, Task};
use crate::bench::options::Options;
use crate::failure::{Failure, Result};

pub(crate) const DEFAULT_WARMUP: Duration = Duration::from_secs(1);
pub(crate) const DEFAULT_DURATION: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub plan: Plan,
    /// `None` for a timed run.
    pub operations: Option<u64>,
}

impl Span {
    /// Only a store in the engine has a pool to start cold.
    pub fn take(options: &mut Options, uses_engine: bool) -> Result<Self> {
        let operations = options.operations.take();
        let plan = match operations {
            Some(_) if options.duration.is_some() => {
                return Err(Failure::Usage(
                    "--operations and --duration both say when to stop\n  fix: pass only one"
                        .to_owned(),
                ));
            }
            Some(_) => take_timed_plan(options, Duration::ZERO, None),
            None => take_timed_plan(options, DEFAULT_WARMUP, Some(DEFAULT_DURATION)),
        };
        let seed = options.seed.take().unwrap_or(plan.seed);
        let start = if uses_engine {
            take_start(options)
        } else {
            plan.start
        };
        Ok(Self {
            plan: Plan {
                seed,
                start,
                ..plan
            },
            operations,
        })
    }

    /// A task's share of the calls, if each counts as `batch` operations.
    pub fn quota(&self, task: Task, batch: u64) -> Quota {
        self.operations.map_or(Quota::ENDLESS, |operations| {
            let share = task.share.of(operations.div_ceil(batch));
            Quota(share.end - share.start)
        })
    }
}

/// The calls that a task has left.
#[derive(Debug)]
pub(super) struct Quota(u64);

impl Quota {
    pub const ENDLESS: Self = Self(u64::MAX);

    /// Uses one up. False if there is none.
    #[inline]
    pub fn spend(&mut self) -> bool {
        self.0.checked_sub(1).map(|left| self.0 = left).is_some()
    }
}

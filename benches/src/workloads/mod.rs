//! The workloads of `nearpage bench`.
//!
//! Each has a [`Recipe`], which takes the options that it uses out of [`Options`]. What is left
//! over is therefore exactly what does not apply, and the command names it.

mod append;
mod cell;
mod copy;
mod dataset;
mod drop;
pub(crate) mod kept;
mod lookup;
mod pattern;
mod pgbench;
mod random;
mod recovery;
mod replay;
mod scan;
pub(crate) mod span;
mod victims;
mod ycsb;

use std::fmt::{self, Debug, Display};
use std::mem;
use std::time::Duration;

use clap::ValueEnum;
use nearpage::Strategy;

use self::drop::Cut;
use self::random::{Access, RandomRecipe};
use crate::command::Options;
use crate::distribution::Distribution;
use crate::durability::Durability;
use crate::failure::{Failure, Result};
use crate::harness::{Measurement, Plan, Start, Warmup};
pub use crate::peers::StoreName;
use crate::store::{Store, Tree};
use crate::volume::Volume;

pub(crate) const DEFAULT_DATA_BYTES: u64 = 512 << 20;

/// A workload that is fully specified, but has no volume yet.
pub trait Recipe: Debug {
    /// How the harness is to drive it.
    fn plan(&self) -> Plan;

    /// Its settings, for the report.
    fn parameters(&self) -> Parameters;

    /// False if the volume holds none of its data, and only lends it workers.
    fn uses_engine(&self) -> bool {
        true
    }

    /// Whether it leaves the data that it loads as it found it.
    fn only_reads(&self) -> bool;

    /// Loads what the workload needs, unless the volume already holds it, and runs it.
    fn measure(&self, volume: &mut Volume) -> Result<Measurement>;
}

/// The settings that only some workloads have.
#[derive(Clone, Debug, Default)]
pub struct Parameters {
    /// The amount of data.
    pub data_bytes: Option<u64>,
    /// The strategy of the relation's handle.
    pub strategy: Option<Strategy>,
    /// How pages are picked.
    pub distribution: Option<Distribution>,
    /// How many relations are dropped.
    pub relations: Option<u64>,
    /// What is asked of the log.
    pub durability: Option<Durability>,
    /// The path of the trace.
    pub trace: Option<String>,
    /// How many keys are loaded.
    pub records: Option<u64>,
    /// The units of pgbench's data.
    pub scale: Option<u64>,
    /// The keys in one call.
    pub batch: Option<u64>,
    /// The length of a run that is not timed.
    pub operations: Option<u64>,
    /// The name of the store.
    pub store: Option<&'static str>,
    /// The version of a peer.
    pub store_version: Option<String>,
    /// How a peer is set up, in its own terms.
    pub store_settings: Option<String>,
    /// The pool of a peer that has one.
    pub pool_bytes: Option<u64>,
    /// Whether a store outside the engine loads its data anew.
    pub is_store_fresh: bool,
    /// The file of a store outside the engine.
    pub store_path: Option<String>,
    /// The letter or the file of a YCSB workload.
    pub workload: Option<String>,
    /// What that comes to.
    pub mix: Option<String>,
    /// The properties in the file that have no effect.
    pub ignored_properties: Vec<String>,
}

/// The workloads by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum Kind {
    /// Read one random page
    PageRead,
    /// Change 64 bytes of one random page
    PageWrite,
    /// Read one page of a cold sequential pass
    Scan,
    /// Add one full page to a relation that all workers share
    Append,
    /// Drop one resident, dirty relation of 4 pages from a full pool
    Drop,
    /// Cut one such relation down to its first page
    Truncate,
    /// Reopen the volume after a crash that followed drop
    Recovery,
    /// Serve one request of a --trace, from a cold pool
    Replay,
    /// Get the 120-byte value of one random key from a B+tree
    Lookup,
    /// One request of a YCSB --workload
    Ycsb,
    /// Read one of pgbench's accounts through its index
    SelectOnly,
    /// One transaction of pgbench's TPC-B
    Tpcb,
    /// Insert 10,000 short rows into a heap that all workers share
    Copy,
}

impl Kind {
    /// Builds the recipe, taking the options that it uses.
    pub fn recipe(self, options: &mut Options) -> Result<Box<dyn Recipe>> {
        let store = options.store.take().unwrap_or(StoreName::Nearpage);
        store.recipe(self, options)
    }

    /// As [`Self::recipe`], on the engine itself.
    pub(crate) fn recipe_on_engine(self, options: &mut Options) -> Result<Box<dyn Recipe>> {
        Ok(match self {
            Self::PageRead => Box::new(RandomRecipe::take(Access::Read, options)),
            Self::PageWrite => {
                let durability = options.durability.take().unwrap_or_default();
                Box::new(RandomRecipe::take(Access::Write(durability), options))
            }
            Self::Scan => Box::new(scan::ScanRecipe::take(options)),
            Self::Append => Box::new(append::AppendRecipe::take(options)),
            Self::Drop => Box::new(drop::DropRecipe::take(Cut::Drop, options)),
            Self::Truncate => Box::new(drop::DropRecipe::take(Cut::Truncate, options)),
            Self::Recovery => Box::new(recovery::RecoveryRecipe::take(options)?),
            Self::Replay => Box::new(replay::ReplayRecipe::take(options)?),
            Self::Lookup | Self::Ycsb => self.recipe_on::<Tree>(options)?,
            Self::SelectOnly => Box::new(pgbench::PgbenchRecipe::take(options, false)?),
            Self::Tpcb => Box::new(pgbench::PgbenchRecipe::take(options, true)?),
            Self::Copy => Box::new(copy::CopyRecipe::take(options)),
        })
    }

    /// As [`Self::recipe`], for a key-value workload on this store.
    pub(crate) fn recipe_on<S: Store>(self, options: &mut Options) -> Result<Box<dyn Recipe>> {
        match self {
            Self::Lookup => Ok(Box::new(lookup::LookupRecipe::take::<S>(options)?)),
            Self::Ycsb => Ok(Box::new(ycsb::YcsbRecipe::take::<S>(options)?)),
            _ => Err(Failure::Usage(format!(
                "{self} does not run against a store; lookup and ycsb do"
            ))),
        }
    }
}

impl Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().expect("no variant is skipped");
        formatter.write_str(value.get_name())
    }
}

/// One pass at the `--workers`, `--depth` and `--rate` asked for.
pub(crate) fn take_concurrency(options: &mut Options) -> Plan {
    Plan {
        workers: options.workers.take().unwrap_or(1),
        depth: options.depth.take().unwrap_or(1),
        rate: options.rate.take(),
        ..Plan::ONE_PASS
    }
}

/// As [`take_concurrency`], with `--warmup` and `--duration` or these defaults.
pub(crate) fn take_timed_plan(
    options: &mut Options,
    warmup: Duration,
    duration: Option<Duration>,
) -> Plan {
    Plan {
        warmup: options.warmup.take().unwrap_or(Warmup::Fixed(warmup)),
        duration: options.duration.take().or(duration),
        ..take_concurrency(options)
    }
}

/// For a workload that keeps its pages in the pool. A prewarm starts cold too, so it goes with `--cold`.
pub(crate) fn take_start(options: &mut Options) -> Start {
    match (
        mem::take(&mut options.prewarm),
        mem::take(&mut options.cold),
    ) {
        (true, _) => Start::Prewarmed,
        (false, true) => Start::Cold,
        (false, false) => Start::Prepared,
    }
}

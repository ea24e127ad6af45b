//! The `nearpage` command: benchmarks of the nearpage storage engine, and a look into its volumes.
//!
//! A run goes one way through these modules. [`command`] turns options into a
//! [`Benchmark`](benchmark::Benchmark), which opens a [`volume`] and sets one of the
//! [`workloads`] up on it. The [`harness`] measures the workload, and a [`report`] prints the result.
//! `check` and `inspect` share none of that, and are in `examine`.
//!
//! To measure an index of your own, implement [`store::Store`].

#![cfg_attr(not(feature = "lmdb"), forbid(unsafe_code))]

mod analysis;
pub mod benchmark;
pub mod command;
pub mod distribution;
mod doctor;
mod drives;
pub mod durability;
mod examine;
pub mod failure;
pub mod harness;
mod interrupt;
mod limit;
mod machine;
mod output;
mod peers;
mod profile;
mod progress;
pub mod report;
mod results;
pub mod store;
mod sweep;
mod text;
pub mod trace;
pub mod units;
pub mod volume;
pub mod workloads;

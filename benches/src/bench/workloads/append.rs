//! `append`: all workers add full pages to one new relation, and the last flush is on the clock.

use std::cell::RefCell;
use std::ops::Range;

use nearpage::{Engine, Relation, Strategy, Worker};

use super::dataset::{STEP_PAGES, add_page, append_page};
use super::{DEFAULT_DATA_BYTES, Recipe, cell, take_concurrency};
use crate::bench::harness::{self, Lane, Measurement, Operation, Outcome, Plan, Workload};
use crate::bench::options::{Options, Parameters};
use crate::bench::volume::{Durability, Volume};
use crate::failure::Result;
use crate::interrupt;
use crate::terminal::progress;

const RELATION: &str = "appended";

#[derive(Debug)]
pub(super) struct AppendRecipe {
    plan: Plan,
    data_bytes: u64,
    strategy: Strategy,
    durability: Durability,
}

impl AppendRecipe {
    pub fn take(options: &mut Options) -> Self {
        Self {
            plan: take_concurrency(options),
            data_bytes: options.data.take().unwrap_or(DEFAULT_DATA_BYTES),
            strategy: options.strategy.take().unwrap_or(Strategy::BulkWrite),
            durability: options.durability.take().unwrap_or_default(),
        }
    }
}

impl Recipe for AppendRecipe {
    fn plan(&self) -> Plan {
        self.plan
    }

    fn parameters(&self) -> Parameters {
        Parameters {
            data_bytes: Some(self.data_bytes),
            strategy: Some(self.strategy),
            durability: Some(self.durability),
            ..Parameters::default()
        }
    }

    fn only_reads(&self) -> bool {
        false
    }

    fn measure(&self, volume: &mut Volume) -> Result<Measurement> {
        let pages = volume.pages_in(self.data_bytes);
        volume.drop_relations(RELATION)?;
        volume.ensure_room(pages)?;
        let relation = volume.create(RELATION, self.durability.is_logged())?;
        // The extents of an earlier run can be reused once their release is durable.
        volume.engine().checkpoint()?;
        let workload = Append {
            engine: volume.engine(),
            relation: relation.with_strategy(self.strategy),
            pages,
            durability: self.durability,
        };
        harness::measure(volume, &workload, self.plan)
    }
}

struct Append<'a> {
    engine: &'a Engine,
    relation: Relation,
    pages: u64,
    durability: Durability,
}

impl Workload for Append<'_> {
    fn bytes_per_operation(&self) -> u64 {
        self.engine.page_size() as u64
    }

    fn operations_per_pass(&self) -> Option<u64> {
        Some(self.pages)
    }

    fn work(&self, lane: &Lane<'_>) -> Result<()> {
        let payload = RefCell::new(vec![0; self.engine.payload_size()]);
        lane.drive(|task| Appends {
            worker: lane.worker(),
            relation: &self.relation,
            durability: self.durability,
            quota: task.share.of(self.pages),
            payload: &payload,
        })
    }

    fn after_pass(&self) -> Result<()> {
        Ok(self.engine.flush()?)
    }

    /// Reads every byte back from the device.
    fn verify(&self) -> Result<u64> {
        self.engine.evict(&self.relation)?;
        let found = self.relation.pages();
        let bar = progress::bar("verifying", found);
        let worker = self.engine.worker()?;
        let mut stream = worker.stream(&self.relation, 0..found, Strategy::BulkRead);
        let mut expected = vec![0; self.engine.payload_size()];
        let mut mismatches = found.abs_diff(self.pages);
        for page in 0..found {
            if page % STEP_PAGES == 0 {
                interrupt::check()?;
                bar.set_position(page);
            }
            cell::fill(&mut expected, page);
            let intact = stream.next(|_, payload| payload == expected)?;
            mismatches += u64::from(intact != Some(true));
        }
        Ok(mismatches)
    }
}

struct Appends<'a> {
    worker: &'a Worker,
    relation: &'a Relation,
    durability: Durability,
    quota: Range<u64>,
    /// Scratch space that the tasks of a worker share.
    payload: &'a RefCell<Vec<u8>>,
}

impl Operation for Appends<'_> {
    #[inline]
    fn perform(&mut self) -> nearpage::Result<Outcome> {
        if self.quota.next().is_none() {
            return Ok(Outcome::Exhausted);
        }
        let commit = append_page(self.worker, self.relation, &mut self.payload.borrow_mut())?;
        self.durability.wait(self.worker, commit)?;
        Ok(Outcome::Done)
    }

    async fn perform_async(&mut self) -> nearpage::Result<Outcome> {
        if self.quota.next().is_none() {
            return Ok(Outcome::Exhausted);
        }
        let (relation, payload) = (self.relation, self.payload);
        let ((), commit) = self
            .worker
            .atomically_async(|change| add_page(change, relation, &mut payload.borrow_mut()))
            .await?;
        self.durability.wait_async(self.worker, commit).await?;
        Ok(Outcome::Done)
    }
}

//! `drop`: small relations, resident and dirty, are dropped from a pool that is full.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use nearpage::{Engine, Relation, Strategy, Worker};

use super::cell::{self, Cell};
use super::dataset::{self, STEP_PAGES, append_page, rewrite_cell, steps};
use super::{Parameters, Recipe};
use crate::command::Options;
use crate::failure::{Failure, Result};
use crate::harness::{Lane, Operation, Outcome, Plan, Workload};
use crate::volume::Volume;
use crate::{interrupt, progress};

const PREFIX: &str = "victim-";
const DEFAULT_RELATIONS: u64 = 1000;
const VICTIM_PAGES: u64 = 4;
/// The share of the pool that victims may take. The engine keeps some frames free.
const VICTIM_PERCENT: u64 = 90;
const SETTLING_ROUNDS: usize = 50;

#[derive(Debug)]
pub(super) struct DropRecipe {
    plan: Plan,
    relations: u64,
}

impl DropRecipe {
    pub fn take(options: &mut Options) -> Self {
        Self {
            plan: Plan {
                workers: options.workers.take().unwrap_or(1),
                ..Plan::ONE_PASS
            },
            relations: options.relations.take().unwrap_or(DEFAULT_RELATIONS),
        }
    }
}

impl Recipe for DropRecipe {
    fn plan(&self) -> Plan {
        self.plan
    }

    fn parameters(&self) -> Parameters {
        Parameters {
            relations: Some(self.relations),
            ..Parameters::default()
        }
    }

    fn set_up<'a>(&'a self, volume: &'a Volume) -> Result<Box<dyn Workload + 'a>> {
        let engine = volume.engine();
        let frames = engine.frames() as u64;
        let victim_pages = self.relations * VICTIM_PAGES;
        let needed_frames = (victim_pages * 100).div_ceil(VICTIM_PERCENT);
        if needed_frames > frames {
            // Not all of a pool is frames, so the advice has some to spare.
            let ample_pages = needed_frames + needed_frames / 16 + 64;
            let ample_mib = (ample_pages * engine.page_size() as u64).div_ceil(1 << 20);
            return Err(Failure::Usage(format!(
                "a pool of {frames} frames cannot keep {} relations of {VICTIM_PAGES} pages \
                 resident\n  fix: pass --pool {ample_mib}MiB, or fewer --relations",
                self.relations,
            )));
        }
        volume.drop_relations(PREFIX)?;
        let bystander_pages = frames - victim_pages;
        Ok(Box::new(Drops {
            volume,
            relations: self.relations,
            bystander: dataset::ensure(volume, bystander_pages)?,
            bystander_pages,
            victims: (0..self.relations).map(|_| Mutex::default()).collect(),
            early_mismatches: AtomicU64::new(0),
        }))
    }
}

struct Drops<'a> {
    volume: &'a Volume,
    relations: u64,
    /// The other data, which fills the rest of the pool.
    bystander: Relation,
    bystander_pages: u64,
    /// A drop takes the handle out, so that freeing what the handle kept alive is on the clock.
    victims: Vec<Slot>,
    early_mismatches: AtomicU64,
}

type Slot = Mutex<Option<Relation>>;

fn lock(slot: &Slot) -> MutexGuard<'_, Option<Relation>> {
    slot.lock().expect("nothing panics while it holds a slot")
}

impl Drops<'_> {
    fn create_victims(&self, worker: &Worker) -> Result<Vec<Relation>> {
        let bar = progress::bar("creating", self.relations);
        let mut payload = vec![0; self.volume.engine().payload_size()];
        let create = |number| {
            interrupt::check()?;
            let victim = self.volume.relation(&format!("{PREFIX}{number}"))?;
            let victim = victim.with_strategy(Strategy::Random);
            for _ in 0..VICTIM_PAGES {
                append_page(worker, &victim, &mut payload)?;
            }
            bar.inc(1);
            Ok(victim)
        };
        (0..self.relations).map(create).collect()
    }

    /// Changes every page of the victims. If the engine neither missed nor wrote a page
    /// meanwhile, all are now resident and dirty, and the answer is `true`.
    fn dirty(&self, worker: &Worker, victims: &[Relation]) -> Result<bool> {
        let engine = self.volume.engine();
        let before = engine.statistics();
        for victim in victims {
            interrupt::check()?;
            for page in 0..VICTIM_PAGES {
                let cell = Cell::at(page, engine.payload_size(), 0);
                if !worker.atomically(|change| rewrite_cell(change, victim, page, cell))? {
                    self.early_mismatches.fetch_add(1, Relaxed);
                }
            }
        }
        let during = (&engine.statistics() - &before).total();
        Ok(during.misses == 0 && during.writes == 0)
    }
}

impl Workload for Drops<'_> {
    fn bytes_per_operation(&self) -> u64 {
        VICTIM_PAGES * self.volume.engine().page_size() as u64
    }

    fn operations_per_pass(&self) -> Option<u64> {
        Some(self.relations)
    }

    fn prepare(&self, lane: &Lane<'_>) -> Result<()> {
        for step in steps(lane.share().of(self.bystander_pages), STEP_PAGES) {
            interrupt::check()?;
            lane.worker().prewarm(&self.bystander, step)?;
        }
        Ok(())
    }

    fn before_pass(&self) -> Result<()> {
        let worker = self.volume.engine().worker()?;
        let victims = self.create_victims(&worker)?;
        for _ in 0..SETTLING_ROUNDS {
            if self.dirty(&worker, &victims)? {
                for (slot, victim) in self.victims.iter().zip(victims) {
                    *lock(slot) = Some(victim);
                }
                return Ok(());
            }
        }
        Err(Failure::Run(format!(
            "the pool keeps evicting pages of the {} relations before they can be dropped\n  \
             fix: pass a larger --pool, or fewer --relations",
            self.relations
        )))
    }

    fn work(&self, lane: &Lane<'_>) -> Result<()> {
        lane.drive(|task| {
            let range = task.share.of(self.relations);
            Victims {
                engine: self.volume.engine(),
                slots: self.victims[range.start as usize..range.end as usize].iter(),
            }
        })
    }

    /// No victim may be left, and the other data must be unharmed.
    fn verify(&self) -> Result<u64> {
        let survivors = self.volume.relations(PREFIX).len() as u64;
        let mut mismatches = survivors + self.early_mismatches.load(Relaxed);
        let worker = self.volume.engine().worker()?;
        let pages = 0..self.bystander_pages;
        let mut stream = worker.stream(&self.bystander, pages.clone(), Strategy::BulkRead);
        for page in pages {
            interrupt::check()?;
            let intact = stream.next(|_, payload| cell::spot_check(payload, page))?;
            mismatches += u64::from(intact != Some(true));
        }
        Ok(mismatches)
    }
}

struct Victims<'a> {
    engine: &'a Engine,
    slots: std::slice::Iter<'a, Slot>,
}

impl Operation for Victims<'_> {
    fn perform(&mut self) -> nearpage::Result<Outcome> {
        let Some(victim) = self.slots.next().and_then(|slot| lock(slot).take()) else {
            return Ok(Outcome::Exhausted);
        };
        self.engine.drop_relation(&victim)?;
        Ok(Outcome::Done)
    }
}

//! `recovery`: the volume is reopened after a crash that followed `drop`.
//!
//! The bystander is logged and checkpointed, so it survives and adds nothing to the log. The log
//! holds the victims' whole lives, and then the pages of a *witness*: the victims would be gone even
//! if nothing were replayed, but the witness would be too. `--data` lengthens it, and so the log.

use std::time::Instant;

use nearpage::Strategy;

use super::dataset::{self, Logging, append_page};
use super::residency::fill_pool;
use super::victims::{DEFAULT_RELATIONS, Scene};
use super::{Recipe, cell};
use crate::bench::harness::{Measurement, Plan};
use crate::bench::options::{Options, Parameters};
use crate::bench::volume::{Durability, Volume};
use crate::failure::{Failure, Result};
use crate::machine::meter::Readings;
use crate::{interrupt, machine};

const WITNESS: &str = "witness";

#[derive(Debug)]
pub(super) struct RecoveryRecipe {
    relations: u64,
    /// Of the witness, which otherwise has one page.
    data_bytes: Option<u64>,
}

impl RecoveryRecipe {
    /// `async` and `sync` would leave the same log, so they stay behind as options that do not apply.
    pub fn take(options: &mut Options) -> Result<Self> {
        if options.durability == Some(Durability::Off) {
            return Err(Failure::Usage(
                "recovery replays the log, and with --durability off there is nothing in it\n  \
                 fix: leave --durability out"
                    .to_owned(),
            ));
        }
        Ok(Self {
            relations: options.relations.take().unwrap_or(DEFAULT_RELATIONS),
            data_bytes: options.data.take(),
        })
    }
}

impl Recipe for RecoveryRecipe {
    fn plan(&self) -> Plan {
        Plan::ONE_PASS
    }

    fn parameters(&self) -> Parameters {
        Parameters {
            relations: Some(self.relations),
            data_bytes: self.data_bytes,
            ..Parameters::default()
        }
    }

    /// Every run makes its own victims, and leaves none.
    fn only_reads(&self) -> bool {
        true
    }

    fn measure(&self, volume: &mut Volume) -> Result<Measurement> {
        let scene = Scene::new(volume, self.relations)?;
        let witness_pages = self.data_bytes.map_or(1, |bytes| volume.pages_in(bytes));
        let log_bytes = write_log(volume, &scene, witness_pages)?;
        volume.crash();

        let (mut hardware, hardware_before) = (Readings::default(), volume.meter().read());
        let (started, cpu_before) = (Instant::now(), machine::cpu_time());
        volume.reopen()?;
        let (opening, cpu_time) = (started.elapsed(), machine::cpu_time() - cpu_before);
        hardware.add(&hardware_before, &volume.meter().read());
        let engine = volume.engine();
        let mut measurement = Measurement::of_recovery(engine, opening, cpu_time, hardware);

        let bystander = volume.find(dataset::RELATION);
        measurement.errors = bystander.map_or(Ok(1), |found| scene.verify(volume, &found))?
            + u64::from(!has_witness(volume, witness_pages)?)
            + u64::from(!engine.recovery().was_interrupted())
            + engine.recovery().damaged_pages().len() as u64;
        volume.drop_relations(WITNESS)?;
        if measurement.errors == 0 && engine.recovery().log_bytes() < log_bytes {
            // A checkpoint starts when half of the log is in use.
            let ample_mib = (3 * log_bytes).div_ceil(1 << 20);
            return Err(Failure::Usage(format!(
                "a checkpoint took part of the {} relations out of the log before the crash\n  \
                 fix: pass --log {ample_mib}MiB, or fewer --relations",
                self.relations
            )));
        }
        measurement.peak_resident_bytes = machine::peak_resident_bytes();
        Ok(measurement)
    }
}

/// Does all that precedes the crash. Returns the bytes logged since its checkpoint.
fn write_log(volume: &Volume, scene: &Scene, witness_pages: u64) -> Result<u64> {
    let engine = volume.engine();
    volume.drop_relations(WITNESS)?;
    let bystander = dataset::ensure(volume, scene.bystander_pages, Logging::Logged)?;
    volume.ensure_room(witness_pages)?;
    let worker = engine.worker()?;
    fill_pool(&worker, &bystander, 0..scene.bystander_pages)?;
    engine.checkpoint()?;

    let before = engine.statistics();
    let victims = scene.create(volume, &worker, true)?;
    // Once, however many pages the pool evicts, so that every pool gives the same records.
    scene.change(volume, &worker, &victims)?;
    for victim in &victims {
        interrupt::check()?;
        engine.drop_relation(victim)?;
    }
    let witness = volume.create(WITNESS, true)?;
    let mut payload = vec![0; engine.payload_size()];
    for _ in 0..witness_pages {
        interrupt::check()?;
        append_page(&worker, &witness, &mut payload)?;
    }
    engine.sync()?;
    Ok((engine.statistics() - before).log_bytes())
}

fn has_witness(volume: &Volume, pages: u64) -> Result<bool> {
    let Some(witness) = volume.find(WITNESS).filter(|found| found.pages() == pages) else {
        return Ok(false);
    };
    let mut expected = vec![0; volume.engine().payload_size()];
    let worker = volume.engine().worker()?;
    let mut stream = worker.stream(&witness, 0..pages, Strategy::BulkRead);
    for page in 0..pages {
        cell::fill(&mut expected, page);
        if stream.next(|_, payload| payload == expected)? != Some(true) {
            return Ok(false);
        }
    }
    Ok(true)
}

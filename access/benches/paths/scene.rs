//! What the scenes have in common: their interface, their engine and their pages.

use fastrand::Rng;
use nearpage::{Builder, Driver, Engine, Relation, RelationOptions, Worker};

use crate::Result;
use crate::options::Options;

pub const PAGE_BYTES: usize = 4096;
pub const HEADER_BYTES: usize = 32;
pub const PAYLOAD_WORDS: u32 = (PAGE_BYTES - HEADER_BYTES) as u32 / 8;

/// The target of one operation. They are drawn beforehand, since time that both sides spent on
/// random numbers would flatter a ratio.
#[derive(Clone, Copy, Debug)]
pub struct Pick {
    /// Of a page or a record.
    pub number: u32,
    /// Of the payload. With the same word of every page, a few sets of the caches would do all work.
    pub word: u32,
}

impl Pick {
    pub fn uniform(random: &mut Rng, count: usize, numbers: u32, words: u32) -> Vec<Self> {
        let pick = |_| Self {
            number: random.u32(..numbers),
            word: random.u32(..words),
        };
        (0..count).map(pick).collect()
    }

    /// What that word holds.
    pub fn content(self) -> u64 {
        u64::from(self.number) << 32 | u64::from(self.word)
    }
}

/// One way to do a scene's work, by name.
#[derive(Debug)]
pub struct Way(pub &'static str, pub Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The engine has no part in it.
    Bare,
    /// A miss would spoil the figure.
    Resident,
    /// Its cost is divided by the misses, not by the operations.
    Missing,
}

pub trait Scene {
    fn engine(&self) -> &Engine;
    fn description(&self) -> String;
    fn ways(&self) -> &'static [Way];
    fn default_operations(&self) -> usize;
    fn picks(&mut self, random: &mut Rng, count: usize) -> Vec<Pick>;
    /// Returns the wrapping sum of [`Pick::content`], as it was read or written.
    fn run(&mut self, way: usize, picks: &[Pick]) -> nearpage::Result<u64>;
}

/// What a turn did.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// Operations, or misses.
    pub units: u64,
    pub log_bytes: u64,
}

/// Runs one way through `measure`, and checks that it did what its name says.
pub fn take_turn(
    scene: &mut dyn Scene,
    way: usize,
    picks: &[Pick],
    measure: impl FnOnce(&mut dyn FnMut() -> nearpage::Result<u64>) -> nearpage::Result<u64>,
) -> Result<Work> {
    let Way(name, kind) = scene.ways()[way];
    let before = scene.engine().statistics();
    let sum = measure(&mut || scene.run(way, picks))?;
    let after = scene.engine().statistics();
    if sum != (picks.iter()).fold(0, |sum, pick| pick.content().wrapping_add(sum)) {
        return Err(format!("{name} read wrong data").into());
    }
    let (operations, misses) = (
        picks.len() as u64,
        after.total().misses - before.total().misses,
    );
    let units = match kind {
        Kind::Missing if 3 * misses < 2 * operations => {
            let fix = "fix: give --data four times the size of --pool, or more";
            return Err(format!("only {misses} of {operations} reads missed\n  {fix}").into());
        }
        Kind::Missing => misses,
        Kind::Resident if misses > 0 => return Err(format!("{name} had {misses} misses").into()),
        Kind::Resident | Kind::Bare => operations,
    };
    let log_bytes = after.log_bytes() - before.log_bytes();
    Ok(Work { units, log_bytes })
}

pub fn builder(options: &Options, pool_bytes: u64) -> Builder {
    (Engine::builder().io(Driver::Memory).pool_size(pool_bytes))
        .memory(options.memory)
        .cleaners(options.cleaners)
        .workers(1)
}

/// A pool from which so much data is never evicted.
pub fn pool_to_hold(data_bytes: u64) -> u64 {
    data_bytes + data_bytes / 8 + (16 << 20)
}

pub fn pages_in(bytes: u64) -> u32 {
    (bytes / PAGE_BYTES as u64) as u32
}

pub fn fill_payload(number: u32, payload: &mut [u8]) {
    for (word, bytes) in (0..).zip(payload.as_chunks_mut().0) {
        *bytes = Pick { number, word }.content().to_le_bytes();
    }
}

/// A new, unlogged relation of full pages, all of them written.
pub fn load(engine: &Engine, worker: &Worker, name: &str, pages: u32) -> Result<Relation> {
    assert_eq!(engine.payload_size(), PAGE_BYTES - HEADER_BYTES);
    let relation = engine.create_with(name, &RelationOptions::new().logged(false))?;
    let mut payload = vec![0; engine.payload_size()];
    for _ in 0..pages {
        worker.atomically(|change| {
            let mut page = change.allocate(&relation)?;
            fill_payload(page.number().get() as u32, &mut payload);
            page.write(0, &payload);
            Ok(())
        })?;
    }
    engine.flush()?;
    Ok(relation)
}

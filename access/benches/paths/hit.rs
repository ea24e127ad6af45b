//! Independent reads of one word of a random resident page.

use fastrand::Rng;
use nearpage::{Engine, Relation, Worker};

use crate::Result;
use crate::bare::{Array, Page};
use crate::options::Options;
use crate::scene::{self, HEADER_BYTES, Kind, PAYLOAD_WORDS, Pick, Scene, Way};

struct Hits {
    array: Array,
    relation: Relation,
    worker: Worker,
    engine: Engine,
}

pub fn set_up(options: &Options) -> Result<Box<dyn Scene>> {
    let bytes = options.data_bytes.unwrap_or(4 << 30);
    let engine = scene::builder(options, scene::pool_to_hold(bytes)).open()?;
    let array = Array::new(scene::pages_in(bytes), engine.granted().memory)?;
    let worker = engine.pinned_worker()?;
    Ok(Box::new(Hits {
        array,
        relation: scene::load(&engine, &worker, "pages", scene::pages_in(bytes))?,
        worker,
        engine,
    }))
}

impl Scene for Hits {
    fn engine(&self) -> &Engine {
        &self.engine
    }

    fn description(&self) -> String {
        let (mebibytes, array) = (self.relation.pages() >> 8, &self.array);
        format!("one word of a random page of {mebibytes} MiB; array on {array}")
    }

    fn ways(&self) -> &'static [Way] {
        &[
            Way("bare", Kind::Bare),
            Way("peek", Kind::Resident),
            Way("read", Kind::Resident),
        ]
    }

    fn default_operations(&self) -> usize {
        8_000_000
    }

    fn picks(&mut self, random: &mut Rng, count: usize) -> Vec<Pick> {
        Pick::uniform(random, count, self.relation.pages() as u32, PAYLOAD_WORDS)
    }

    fn run(&mut self, way: usize, picks: &[Pick]) -> nearpage::Result<u64> {
        match way {
            0 => Ok(bare(self.array.pages(), picks)),
            1 => peek(&self.worker, &self.relation, picks),
            _ => read(&self.worker, &self.relation, picks),
        }
    }
}

#[inline(always)]
pub fn word_of(payload: &[u8], pick: &Pick) -> u64 {
    u64::from_le_bytes(payload.as_chunks().0[pick.word as usize])
}

#[inline(never)]
fn bare(pages: &[Page], picks: &[Pick]) -> u64 {
    let word = |pick: &Pick| word_of(&pages[pick.number as usize][HEADER_BYTES..], pick);
    picks.iter().map(word).fold(0, u64::wrapping_add)
}

#[inline(never)]
pub fn peek(worker: &Worker, relation: &Relation, picks: &[Pick]) -> nearpage::Result<u64> {
    let mut sum = 0u64;
    for &Pick { number, word } in picks {
        let seen = worker.peek(relation, u64::from(number), move |page| {
            page.word(word as usize)
        })?;
        sum = sum.wrapping_add(seen);
    }
    Ok(sum)
}

#[inline(never)]
fn read(worker: &Worker, relation: &Relation, picks: &[Pick]) -> nearpage::Result<u64> {
    let mut sum = 0u64;
    for pick in picks {
        let seen = worker.read(relation, u64::from(pick.number), |bytes| {
            word_of(bytes, pick)
        })?;
        sum = sum.wrapping_add(seen);
    }
    Ok(sum)
}

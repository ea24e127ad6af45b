//! Independent reads of one word of a random resident page.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use fastrand::Rng;
use nearpage::{Engine, Relation, Worker};

use crate::Result;
use crate::bare::{Array, Entry, Page, Table};
use crate::options::Options;
use crate::scene::{self, HEADER_BYTES, Kind, PAYLOAD_WORDS, Pick, Scene, Way};

/// How many reads `staged` takes through each step together.
const GROUP: usize = 32;

struct Hits {
    array: Array,
    entries: Table,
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
        entries: Table::new(scene::pages_in(bytes), engine.granted().memory)?,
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
            Way("minimal", Kind::Bare),
            Way("peek", Kind::Resident),
            Way("glimpse", Kind::Resident),
            Way("staged", Kind::Resident),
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
            1 => Ok(minimal(self.entries.entries(), self.array.pages(), picks)),
            2 => peek(&self.worker, &self.relation, picks),
            3 => glimpse(&self.worker, &self.relation, picks),
            4 => staged(&self.worker, &self.relation, picks),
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

/// The least that any pool with a translation table does: version, frame, word, version.
#[inline(never)]
fn minimal(entries: &[Entry], pages: &[Page], picks: &[Pick]) -> u64 {
    let word = |pick: &Pick| loop {
        let entry = &entries[pick.number as usize];
        let seen = entry.version.load(Acquire);
        let word = word_of(
            &pages[entry.frame.load(Relaxed) as usize][HEADER_BYTES..],
            pick,
        );
        if entry.version.load(Acquire) == seen {
            break word;
        }
    };
    picks.iter().map(word).fold(0, u64::wrapping_add)
}

/// Looks the relation up once, and not for each read.
#[inline(never)]
fn glimpse(worker: &Worker, relation: &Relation, picks: &[Pick]) -> nearpage::Result<u64> {
    let Some(resident) = worker.resident(relation) else {
        return peek(worker, relation, picks);
    };
    let mut sum = 0u64;
    for pick in picks {
        let seen = resident.glimpse(u64::from(pick.number)).and_then(|page| {
            let word = page.word(pick.word as usize);
            page.confirm().then_some(word)
        });
        let again = || peek(worker, relation, std::slice::from_ref(pick));
        sum = sum.wrapping_add(seen.map_or_else(again, Ok)?);
    }
    Ok(sum)
}

/// Fetches a group's entries, then the words of the group before it, and reads the one before that.
#[inline(never)]
fn staged(worker: &Worker, relation: &Relation, picks: &[Pick]) -> nearpage::Result<u64> {
    let Some(resident) = worker.resident(relation) else {
        return peek(worker, relation, picks);
    };
    let mut sum = 0u64;
    for (index, group) in picks.chunks(GROUP).enumerate() {
        let ahead = |groups: usize| picks.iter().skip((index + groups) * GROUP).take(GROUP);
        ahead(2).for_each(|pick| resident.prefetch_entry(u64::from(pick.number)));
        for pick in ahead(1) {
            if let Some(page) = resident.glimpse(u64::from(pick.number)) {
                page.prefetch(8 * pick.word as usize, 1);
            }
        }
        sum = sum.wrapping_add(glimpse(worker, relation, group)?);
    }
    Ok(sum)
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

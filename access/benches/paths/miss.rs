//! Reads that miss on the `memory` driver, beside the copy and checksum that no miss can avoid.

use std::hint::black_box;

use fastrand::Rng;
use nearpage::{Backing, Engine, Relation, Worker};

use crate::bare::Array;
use crate::options::Options;
use crate::scene::{self, HEADER_BYTES, Kind, PAYLOAD_WORDS, Pick, Scene, Way};
use crate::{Result, hit};

struct Misses {
    /// Every page once, in random order. Going round it, most have left before their next turn.
    cycle: Vec<u32>,
    place: usize,
    source: Array,
    frames: Array,
    next_frame: usize,
    relation: Relation,
    worker: Worker,
    engine: Engine,
}

pub fn set_up(options: &Options) -> Result<Box<dyn Scene>> {
    let bytes = options.data_bytes.unwrap_or(2 << 30);
    let pages = scene::pages_in(bytes);
    let engine = scene::builder(options, options.pool_bytes.unwrap_or(bytes / 4)).open()?;
    let frames = Array::new(engine.frames() as u32, engine.granted().memory)?;
    // The driver asks for transparent hugepages too.
    let source = Array::new(pages, Backing::Transparent);
    let source = source.or_else(|_| Array::new(pages, Backing::Small))?;
    let worker = engine.pinned_worker()?;
    let relation = scene::load(&engine, &worker, "pages", pages)?;
    engine.evict(&relation)?;

    let mut cycle: Vec<u32> = (0..pages).collect();
    Rng::with_seed(options.seed).shuffle(&mut cycle);
    // Until the pool is full, a miss evicts nothing.
    for &number in &cycle {
        worker.peek(&relation, u64::from(number), |_| ())?;
    }
    Ok(Box::new(Misses {
        cycle,
        place: 0,
        source,
        frames,
        next_frame: 0,
        relation,
        worker,
        engine,
    }))
}

impl Scene for Misses {
    fn engine(&self) -> &Engine {
        &self.engine
    }

    fn description(&self) -> String {
        format!(
            "a random page of {} MiB into {} MiB; copy from {} to {}",
            self.cycle.len() >> 8,
            self.engine.frames() >> 8,
            self.source,
            self.frames
        )
    }

    fn ways(&self) -> &'static [Way] {
        &[Way("copy", Kind::Bare), Way("peek", Kind::Missing)]
    }

    /// The pool keeps a stretch of the cycle, so a round of less than all of it could be mostly hits.
    fn default_operations(&self) -> usize {
        self.cycle.len()
    }

    fn picks(&mut self, random: &mut Rng, count: usize) -> Vec<Pick> {
        let pick = |_| {
            self.place = (self.place + 1) % self.cycle.len();
            Pick {
                number: self.cycle[self.place],
                word: random.u32(..PAYLOAD_WORDS),
            }
        };
        (0..count).map(pick).collect()
    }

    fn run(&mut self, way: usize, picks: &[Pick]) -> nearpage::Result<u64> {
        match way {
            0 => Ok(self.copy(picks)),
            _ => hit::peek(&self.worker, &self.relation, picks),
        }
    }
}

impl Misses {
    #[inline(never)]
    fn copy(&mut self, picks: &[Pick]) -> u64 {
        let (source, frames, mut sum) = (self.source.pages(), self.frames.pages(), 0u64);
        for pick in picks {
            self.next_frame += 1;
            if self.next_frame == frames.len() {
                self.next_frame = 0;
            }
            let frame = &mut frames[self.next_frame];
            frame.copy_from_slice(&source[pick.number as usize]);
            black_box(crc_fast::crc32_iscsi(&frame[HEADER_BYTES..]));
            sum = sum.wrapping_add(hit::word_of(&frame[HEADER_BYTES..], pick));
        }
        sum
    }
}

//! Changes of 64 bytes of a random resident page. Nobody waits for the logged ones to be durable,
//! but the time of the log's thread and of checkpoints counts.

use fastrand::Rng;
use nearpage::{Engine, Relation, Worker};

use crate::Result;
use crate::bare::{Array, Page};
use crate::options::Options;
use crate::scene::{self, HEADER_BYTES, Kind, PAYLOAD_WORDS, Pick, Scene, Way};

const CHANGED_BYTES: usize = 64;
/// Many times the default data, so that few changes are the first of their page since a checkpoint.
const LOG_BYTES: u64 = 1 << 30;

struct Changes {
    /// Makes each change differ from what it overwrites.
    serial: u64,
    array: Array,
    unlogged: Relation,
    logged: Relation,
    worker: Worker,
    engine: Engine,
}

pub fn set_up(options: &Options) -> Result<Box<dyn Scene>> {
    let bytes = options.data_bytes.unwrap_or(64 << 20);
    let pages = scene::pages_in(bytes);
    let builder = scene::builder(options, scene::pool_to_hold(2 * bytes));
    let engine = builder.log_size(LOG_BYTES).open()?;
    let array = Array::new(pages, engine.granted().memory)?;
    let worker = engine.pinned_worker()?;
    let unlogged = scene::load(&engine, &worker, "unlogged", pages)?;
    let logged = scene::load(&engine, &worker, "logged", pages)?;
    engine.make_logged(&logged)?;

    let mut changes = Changes {
        serial: 0,
        array,
        unlogged,
        logged,
        worker,
        engine,
    };
    // The first change of a clean page costs more.
    let each_page: Vec<_> = (0..pages).map(|number| Pick { number, word: 0 }).collect();
    for way in 0..changes.ways().len() {
        changes.run(way, &each_page)?;
    }
    Ok(Box::new(changes))
}

impl Scene for Changes {
    fn engine(&self) -> &Engine {
        &self.engine
    }

    fn description(&self) -> String {
        let (mebibytes, array) = (self.logged.pages() >> 8, &self.array);
        format!("{CHANGED_BYTES} bytes of a random page of {mebibytes} MiB; array on {array}")
    }

    fn ways(&self) -> &'static [Way] {
        &[
            Way("bare", Kind::Bare),
            Way("unlogged", Kind::Resident),
            Way("logged", Kind::Resident),
        ]
    }

    fn default_operations(&self) -> usize {
        1_000_000
    }

    fn picks(&mut self, random: &mut Rng, count: usize) -> Vec<Pick> {
        let words = PAYLOAD_WORDS - CHANGED_BYTES as u32 / 8 + 1;
        Pick::uniform(random, count, self.logged.pages() as u32, words)
    }

    fn run(&mut self, way: usize, picks: &[Pick]) -> nearpage::Result<u64> {
        let first = self.serial;
        self.serial += picks.len() as u64;
        match way {
            0 => Ok(bare(self.array.pages(), picks, first)),
            1 => change(&self.worker, &self.unlogged, picks, first),
            _ => change(&self.worker, &self.logged, picks, first),
        }
    }
}

#[inline(always)]
fn new_bytes(serial: u64) -> [[u8; 8]; CHANGED_BYTES / 8] {
    [serial.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes(); CHANGED_BYTES / 8]
}

#[inline(never)]
fn bare(pages: &mut [Page], picks: &[Pick], first: u64) -> u64 {
    let mut sum = 0u64;
    for (serial, pick) in (first..).zip(picks) {
        let place = &mut pages[pick.number as usize][HEADER_BYTES + 8 * pick.word as usize..];
        place[..CHANGED_BYTES].copy_from_slice(new_bytes(serial).as_flattened());
        sum = sum.wrapping_add(pick.content());
    }
    sum
}

#[inline(never)]
fn change(
    worker: &Worker,
    relation: &Relation,
    picks: &[Pick],
    first: u64,
) -> nearpage::Result<u64> {
    let mut sum = 0u64;
    for (serial, pick) in (first..).zip(picks) {
        worker.atomically(|change| {
            let mut page = change.write(relation, u64::from(pick.number))?;
            page.write(8 * pick.word as usize, new_bytes(serial).as_flattened());
            Ok(())
        })?;
        sum = sum.wrapping_add(pick.content());
    }
    Ok(sum)
}

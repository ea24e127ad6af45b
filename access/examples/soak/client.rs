//! What one thread does, and its model of all that it has written.

use std::time::Instant;

use fastrand::Rng;
use nearpage::{Engine, Strategy, Worker};
use nearpage_access::{BTree, Heap};

use crate::Result;
use crate::keys::Keys;
use crate::options::{Options, Round};
use crate::pages::Pages;
use crate::rows::Rows;
use crate::scratch::Scratch;
use crate::value::MEAN_BYTES;

const PAGE_BYTES: usize = 4096;
const OPERATIONS_A_WORKER: u64 = 200;
const OPERATIONS_A_CHECKPOINT: u64 = 20_000;
const STRATEGIES: [Strategy; 5] = [
    Strategy::Random,
    Strategy::Normal,
    Strategy::Sequential,
    Strategy::BulkRead,
    Strategy::BulkWrite,
];

/// What the threads share.
pub struct Store {
    pub engine: Engine,
    pub tree: BTree,
    pub heap: Heap,
}

pub struct Client {
    random: Rng,
    keys: Keys,
    rows: Rows,
    pages: Pages,
    scratch: Scratch,
    pub operations: u64,
    pub checkpoints: u64,
}

impl Client {
    /// Writes this thread's share of the data.
    pub fn load(store: &Store, options: &Options, owner: u8, random: Rng) -> Result<Self> {
        let share_bytes = options.data_bytes / u64::from(options.threads);
        let (values, pages) = (
            (share_bytes / 2 / MEAN_BYTES) as usize,
            share_bytes as usize / PAGE_BYTES,
        );
        let mut client = Self {
            random,
            keys: Keys::new(owner, values),
            rows: Rows::new(values),
            pages: Pages::new(format!("pages of thread {owner}"), pages / 5),
            scratch: Scratch::new(owner, pages / 10),
            operations: 0,
            checkpoints: 0,
        };
        let (worker, random) = (store.engine.worker()?, &mut client.random);
        client.keys.fill(&store.tree, &worker, random)?;
        client.rows.fill(&store.heap, &worker, random)?;
        let relation = store.engine.create(&client.pages.name)?;
        while client.pages.has_room() {
            client.pages.add(&relation, &worker, random)?;
        }
        Ok(client)
    }

    pub fn run(&mut self, store: &Store, round: Round) -> Result<()> {
        let started = Instant::now();
        for workers in 1.. {
            let worker = store.engine.worker()?;
            for _ in 0..OPERATIONS_A_WORKER {
                self.operate(store, &worker)?;
            }
            if round.is_over(started, workers * OPERATIONS_A_WORKER) {
                break;
            }
        }
        Ok(())
    }

    fn operate(&mut self, store: &Store, worker: &Worker) -> Result<()> {
        let (Store { engine, tree, heap }, random) = (store, &mut self.random);
        let strategy = STRATEGIES[random.usize(..STRATEGIES.len())];
        self.operations += 1;
        if self.operations % OPERATIONS_A_CHECKPOINT == OPERATIONS_A_WORKER {
            self.checkpoints += 1;
            return Ok(engine.checkpoint()?);
        }
        let commit = match random.u32(..10_000) {
            0..2500 => self.keys.change(tree, worker, random)?,
            2500..5000 => self.rows.change(heap, worker, random)?,
            5000..6000 => self.pages.change(engine, worker, random)?,
            6000..6600 => self.scratch.change(engine, worker, random)?,
            6600..8500 => return self.keys.look_up(tree, worker, random),
            8500..9700 => return self.pages.peek(engine, worker, random),
            9700..9800 => return self.keys.look_up_together(tree, worker, random),
            9800..9900 => return self.rows.look_up_together(heap, worker, random),
            9900..9985 => return self.keys.scan_some(tree, worker, random),
            9985..9999 => return self.pages.scan(engine, worker, strategy),
            _ => return self.rows.scan(heap, worker, strategy),
        };
        if random.u8(..50) == 0 {
            worker.wait_durable(commit)?;
        }
        Ok(())
    }

    fn relations(&self) -> impl Iterator<Item = &Pages> {
        self.scratch.relations.iter().chain([&self.pages])
    }

    /// Reads all that this thread has written.
    pub fn compare(&self, store: &Store) -> Result<()> {
        let worker = store.engine.worker()?;
        self.keys.scan_all(&store.tree, &worker)?;
        self.rows.scan(&store.heap, &worker, Strategy::Sequential)?;
        (self.relations())
            .try_for_each(|pages| pages.scan(&store.engine, &worker, Strategy::Sequential))
    }

    /// How many keys, rows and relations of its own it has.
    pub fn counts(&self) -> [u64; 3] {
        [
            self.keys.values().count() as u64,
            self.rows.values().count() as u64,
            self.relations().count() as u64,
        ]
    }

    pub fn live_bytes(&self) -> u64 {
        let values = self.keys.values().chain(self.rows.values());
        let pages = self.relations().map(|pages| pages.count() * PAGE_BYTES);
        values.map(|value| value.length).chain(pages).sum::<usize>() as u64
    }

    pub fn drops(&self) -> u64 {
        self.scratch.drops
    }
}

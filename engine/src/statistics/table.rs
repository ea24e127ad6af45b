//! Where threads count. Each has a table of its own, so counting writes nothing shared.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use nearpage_numa::NodeId;

use super::{Counters, EVENTS, Event, Statistics, WorkerId};
use crate::relation::RelationState;
use crate::support::segmented::Segmented;
use crate::support::sync::lock;

/// One thread's counts for one relation. Only that thread stores here.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Row {
    /// The serial of the relation that is counted, or 0.
    serial: AtomicU64,
    counts: [AtomicU64; EVENTS],
}

#[allow(unsafe_code)]
// SAFETY: it holds only atomic integers, and is aligned to a cache line.
unsafe impl crate::support::segmented::Zeroable for Row {}

impl Row {
    #[inline]
    pub fn add(&self, event: Event, amount: usize) {
        let count = &self.counts[event as usize];
        count.store(count.load(Relaxed) + amount as u64, Relaxed);
    }

    fn read(&self) -> Counters {
        Counters::from_events(|event| self.counts[event as usize].load(Relaxed))
    }
}

/// A row for each relation slot.
pub(crate) struct Table {
    rows: Segmented<Row, 3>,
    /// Counts that have no row: their relation's slot has moved on, it is closed, or memory ran out.
    stray: Row,
    /// The number of rows in use and the sum of those since emptied. Readers hold it throughout.
    ledger: Mutex<(u32, Counters)>,
    node: NodeId,
}

impl Table {
    /// A row here shows that the relation belongs to this thread's engine, and that this is open.
    #[inline]
    pub fn existing_row(&self, relation: &RelationState) -> Option<&Row> {
        let row = self.rows.get(relation.slot.into())?;
        relation.is_open_as(row.serial.load(Relaxed)).then_some(row)
    }

    /// The caller has made sure that the relation belongs to this thread's engine.
    #[inline]
    pub fn row(&self, relation: &RelationState) -> &Row {
        self.existing_row(relation)
            .unwrap_or_else(|| self.claim_row(relation))
    }

    #[cold]
    fn claim_row(&self, relation: &RelationState) -> &Row {
        match self.rows.get_or_grow(relation.slot.into()) {
            Ok(row) if row.serial.load(Relaxed) < relation.serial => {
                let mut ledger = lock(&self.ledger);
                ledger.0 = ledger.0.max(relation.slot + 1);
                ledger.1 += row.read();
                row.counts.iter().for_each(|count| count.store(0, Relaxed));
                row.serial.store(relation.serial, Relaxed);
                row
            }
            _ => &self.stray,
        }
    }

    pub fn total(&self) -> Counters {
        self.read(|_, _| ())
    }

    /// Shows each row with its serial, and returns the sum of everything.
    fn read(&self, mut each: impl FnMut(u64, Counters)) -> Counters {
        let ledger = lock(&self.ledger);
        let mut total = ledger.1;
        total += self.stray.read();
        for row in (0..ledger.0).filter_map(|slot| self.rows.get(slot.into())) {
            let counters = row.read();
            each(row.serial.load(Relaxed), counters);
            total += counters;
        }
        total
    }
}

enum Holder {
    Nobody,
    EngineThread,
    /// With what the table held when the worker came.
    Worker(WorkerId, Box<Counters>),
}

/// All tables. One that its thread has left keeps its counts and serves the next on that node.
#[derive(Default)]
pub(crate) struct Tables {
    tables: Mutex<Vec<(Arc<Table>, Holder)>>,
    workers_so_far: AtomicU64,
}

impl Tables {
    pub fn next_worker_id(&self) -> WorkerId {
        WorkerId(self.workers_so_far.fetch_add(1, Relaxed))
    }

    pub fn lend(&self, node: NodeId, worker: Option<WorkerId>) -> Arc<Table> {
        let mut tables = lock(&self.tables);
        let vacant = (tables.iter())
            .position(|(table, holder)| table.node == node && matches!(holder, Holder::Nobody));
        let index = vacant.unwrap_or_else(|| {
            let (rows, stray, ledger) = (Segmented::new(), Row::default(), Mutex::default());
            tables.push((
                Arc::new(Table {
                    rows,
                    stray,
                    ledger,
                    node,
                }),
                Holder::Nobody,
            ));
            tables.len() - 1
        });
        let (table, holder) = &mut tables[index];
        *holder = worker.map_or(Holder::EngineThread, |id| {
            Holder::Worker(id, table.total().into())
        });
        Arc::clone(table)
    }

    pub fn take_back(&self, returned: &Arc<Table>) {
        let mut tables = lock(&self.tables);
        if let Some((_, holder)) = tables
            .iter_mut()
            .find(|(table, _)| Arc::ptr_eq(table, returned))
        {
            *holder = Holder::Nobody;
        }
    }

    pub fn read(&self, relations: &[Arc<RelationState>]) -> Statistics {
        let mut statistics = Statistics::default();
        let mut by_serial: HashMap<u64, Counters> = HashMap::new();
        for (table, holder) in lock(&self.tables).iter() {
            let total =
                table.read(|serial, counters| *by_serial.entry(serial).or_default() += counters);
            *statistics.nodes.entry(table.node).or_default() += total;
            if let Holder::Worker(id, before) = holder {
                statistics.workers.insert(*id, total - **before);
            }
        }
        for relation in relations {
            if let Some(&counters) = by_serial.get(&relation.serial) {
                statistics.relations.insert(relation.id, counters);
                statistics.names.insert(relation.id, relation.name.clone());
            }
        }
        statistics
    }
}

//! All of an engine's memory, sized from its pool.

use nearpage_numa::available_memory_bytes;

use crate::catalog::TableLimits;
use crate::pool::{PART_BYTES, RANGE_PAGES};
use crate::volume::StoredCatalog;
use crate::wal::{LOG_PART_BYTES, MAX_IN_FLIGHT};
use crate::{Error, Result};

const MIB: u64 = 1 << 20;
/// A frame's descriptor, and its place in each replacement queue and in a freelist.
const BYTES_PER_FRAME: u64 = 31;
/// A freelist's queues, beyond the room for its own frames.
const BYTES_PER_PARTITION: u64 = 8 << 10;
const BYTES_PER_RELATION: u64 = 1536;
/// An extent is kept in its relation, and in the catalog that checkpoints write.
const BYTES_PER_EXTENT: u64 = 80;
/// A thread's stack, I/O queue and statistics, and for a worker the least that its log buffer holds.
const BYTES_PER_WORKER: u64 = 2 * MIB;
const BYTES_PER_ENGINE_THREAD: u64 = MIB / 2;
const MIN_WORKERS: u64 = 4;
/// Hugepages hold the page tables of up to four times the pool.
const HUGE_TABLE_BYTES_PER_FRAME: u64 = 64;
/// A change that outgrows its share leaves this much for the rest of the process.
const RESERVE_BYTES: u64 = 4 * MIB;

/// What the process may still take. If the system does not say, nothing is refused.
pub(crate) fn free_bytes() -> u64 {
    available_memory_bytes().unwrap_or(u64::MAX)
}

/// The memory that an engine needs, in bytes. [`Builder::open`](crate::Builder::open) fails unless
/// all of it is free, and the engine then stays within it.
///
/// Two things take more, and only from memory that is free: the page tables of data far larger than
/// the pool, up to half of the memory that was left free at open, and a large change, which fails if there is none.
///
/// ```
/// # use nearpage::*;
/// let budget = Engine::builder().pool_size(1 << 30).workers(8).memory_budget()?;
/// println!("give the container {} MiB, and what the program needs", budget.total() >> 20);
/// assert!(budget.total() > budget.pool);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryBudget {
    /// The frames.
    pub pool: u64,
    /// Records that wait for their flush. Writers wait when these are full.
    pub(crate) log_buffers: u64,
    /// The least that finding pages in the pool takes.
    pub(crate) page_tables: u64,
    /// What the engine keeps of each frame and each relation, and of the extents and free pages that
    /// there were at open. It rises as relations are created.
    pub(crate) bookkeeping: u64,
    /// The engine's own threads, and as many workers as [`Builder::workers`](crate::Builder::workers)
    /// expects: at least four, and otherwise at most one for each CPU.
    pub(crate) threads: u64,
    /// What the page tables may take beyond [`Self::total`]: at most half of the memory that is left
    /// free at open. Past that, pages are evicted sooner.
    pub(crate) page_table_growth: u64,
    frames: u64,
    relations: u64,
    /// What was free at open beyond the total.
    spare: u64,
}

#[cfg(test)]
thread_local! {
    /// For the engines that this thread opens. Real limits take gigabytes of data to reach.
    pub(crate) static TABLE_LIMITS: std::cell::Cell<Option<TableLimits>> = const { std::cell::Cell::new(None) };
}

/// What a budget is sized from.
#[derive(Clone, Copy)]
pub(crate) struct BudgetRequest<'a> {
    pub pool_bytes: u64,
    pub page_size: u32,
    pub partitions: usize,
    pub log_writers: usize,
    /// The cleaners, the sweepers and the preallocator.
    pub other_threads: usize,
    pub workers: Option<usize>,
    /// `None` for a new volume.
    pub catalog: Option<&'a StoredCatalog>,
}

impl MemoryBudget {
    /// The sum of the parts, without the page tables' growth.
    pub fn total(&self) -> u64 {
        self.pool.saturating_add(self.beside_pool())
    }

    fn beside_pool(&self) -> u64 {
        self.log_buffers + self.page_tables + self.bookkeeping + self.threads
    }

    /// The budget on a machine with memory to spare.
    pub(crate) fn of(request: BudgetRequest<'_>) -> Self {
        let pool = request.pool_bytes;
        let frames = pool / u64::from(request.page_size);
        let engine_threads = (request.log_writers + request.other_threads) as u64;
        let workers = (request.workers.unwrap_or(0) as u64).max(MIN_WORKERS);
        let relations = request
            .catalog
            .iter()
            .flat_map(|catalog| catalog.relations.values());
        let parts_with_free_pages: u64 = (relations.clone())
            .map(|relation| {
                relation
                    .free_pages
                    .count_ranges(RANGE_PAGES)
                    .min(relation.pages / RANGE_PAGES)
            })
            .sum();
        let extents: usize = relations
            .clone()
            .map(|relation| relation.extents.len())
            .sum();
        let relations = relations.count() as u64;
        Self {
            pool,
            // One epoch fills while others are written, buffers keep a little more than they may
            // hold, and each leader and each of the log's threads has a part of an epoch as blocks.
            log_buffers: (MAX_IN_FLIGHT + 2) * epoch_bytes(pool)
                + (MAX_IN_FLIGHT + request.log_writers as u64)
                    * epoch_bytes(pool).min(LOG_PART_BYTES as u64),
            // Twice the entries of the resident pages, and some parts for a tiny pool.
            page_tables: 32 * frames + MIB,
            bookkeeping: frames * BYTES_PER_FRAME
                + request.partitions as u64 * BYTES_PER_PARTITION
                + relations * BYTES_PER_RELATION
                + extents as u64 * BYTES_PER_EXTENT
                + parts_with_free_pages * PART_BYTES as u64,
            threads: workers * BYTES_PER_WORKER + engine_threads * BYTES_PER_ENGINE_THREAD,
            // At worst each resident page has a part to itself, and a quarter of the parts is idle.
            page_table_growth: frames
                .saturating_mul(PART_BYTES as u64 * 4 / 3 + HUGE_TABLE_BYTES_PER_FRAME),
            frames,
            relations,
            spare: u64::MAX,
        }
    }

    /// Fits the budget to the memory that is free once the pool has been mapped.
    pub(crate) fn granted(self) -> Result<Self> {
        self.within(free_bytes())
    }

    fn within(self, free_bytes: u64) -> Result<Self> {
        let Some(spare) = free_bytes.checked_sub(self.beside_pool()) else {
            let [pool, needed] = [self.pool, self.beside_pool()].map(|bytes| bytes.div_ceil(MIB));
            let missing = (self.beside_pool() - free_bytes).div_ceil(MIB);
            return Err(Error::unavailable(format!(
                "beside its pool of {pool} MiB the engine needs {needed} MiB for log buffers, page \
                 tables, relations and threads, and only {} MiB are free in the machine or this \
                 process's cgroup\n  fix: make the pool {missing} MiB smaller, or allow that much more memory",
                free_bytes / MIB
            )));
        };
        Ok(Self {
            page_table_growth: self.page_table_growth.min(spare / 2),
            spare,
            ..self
        })
    }

    /// The same, for a volume that has `count` relations.
    pub(crate) fn with_relations(self, count: usize) -> Self {
        let (others, relations) = (
            self.bookkeeping - self.relations * BYTES_PER_RELATION,
            count as u64,
        );
        Self {
            bookkeeping: others + relations * BYTES_PER_RELATION,
            relations,
            ..self
        }
    }

    /// What all workers' records of one epoch may take.
    pub(crate) fn epoch_bytes(&self) -> usize {
        epoch_bytes(self.pool) as usize
    }

    pub(crate) fn table_limits(&self) -> TableLimits {
        #[cfg(test)]
        if let Some(limits) = TABLE_LIMITS.get() {
            return limits;
        }
        let huge = (self.frames * HUGE_TABLE_BYTES_PER_FRAME).min(self.page_table_growth);
        TableLimits {
            kept: self.page_tables as usize,
            parts: (self.page_tables + self.page_table_growth - huge) as usize,
            huge: huge as usize,
        }
    }

    /// How much a change may take between two looks at the free memory, each of which reads files.
    #[inline]
    pub(crate) fn change_step_bytes(&self) -> usize {
        (self.spare / 64).max(MIB / 4) as usize
    }

    /// Fails unless a change can have `bytes` more.
    #[cold]
    pub(crate) fn check_room_for_change(bytes: usize) -> Result<()> {
        match free_bytes() {
            free if free < bytes as u64 + RESERVE_BYTES => Err(Error::unavailable(format!(
                "a change needs more memory for its undo and log records than the {} MiB that are \
                 free\n  fix: split the change, or allow the process more memory",
                free / MIB
            ))),
            _ => Ok(()),
        }
    }
}

fn epoch_bytes(pool_bytes: u64) -> u64 {
    (pool_bytes / 128).clamp(MIB / 2, 32 * MIB)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn page_tables_get_half_of_what_is_left_and_a_shortfall_is_named() {
        let request = BudgetRequest {
            pool_bytes: 224 * MIB,
            page_size: 4096,
            partitions: 2,
            log_writers: 2,
            other_threads: 3,
            workers: None,
            catalog: None,
        };
        let budget = MemoryBudget::of(request);
        assert_eq!(budget.total().div_ceil(MIB), 256);
        let needed = budget.beside_pool();
        assert_eq!(
            budget.within(needed + 6 * MIB).unwrap().page_table_growth,
            3 * MIB
        );
        assert_eq!(
            budget.within(u64::MAX).unwrap().page_table_growth,
            budget.page_table_growth
        );
        let refusal = budget.within(needed - 5 * MIB).unwrap_err().to_string();
        assert!(refusal.contains("make the pool 5 MiB smaller"), "{refusal}");
    }
}

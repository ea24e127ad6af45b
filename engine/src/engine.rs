//! An open volume with its pool.

use std::fmt;
use std::fs::File;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use nearpage_iodriver::Driver;
use nearpage_numa::Backing;

use crate::lane::Lane;
use crate::relation::{Phase, Pinned, RelationState, Trait};
use crate::shared::Shared;
use crate::worker::check_outside;
use crate::{
    Builder, Error, Recovery, Relation, RelationOptions, Result, Statistics, Worker, background,
};

/// An open volume with its pool. Share it between threads by reference or in an `Arc`.
///
/// Dropping it closes it, but only [`Engine::close`] can tell you that this failed.
pub struct Engine {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    recovery: Recovery,
    /// Given up just before closing, which needs a descriptor even if the process has run out.
    spare_descriptor: Option<File>,
}

/// What the machine gave, which can be less than `Auto` hoped for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Granted {
    /// The driver in use.
    pub io: Driver,
    /// Whether I/O bypasses the kernel's page cache.
    pub direct: bool,
    /// Whether the pool is registered with the kernel for I/O.
    pub registered_buffers: bool,
    /// What backs the pool. If nodes differ, the smallest pages among them.
    pub memory: Backing,
    /// The share of the pool that the kernel shows on hugepages, from 0 to 1.
    pub hugepage_share: f64,
    /// Freelists in all.
    pub partitions: usize,
    /// Cleaner threads in all.
    pub cleaners: usize,
    /// A sentence for each step down: what was wanted, what was granted, and why.
    pub fallbacks: Vec<String>,
}

impl Engine {
    /// The default settings, to which a path must be added.
    pub fn builder() -> Builder {
        Builder::new()
    }

    pub(crate) fn start(shared: Shared, recovery: Recovery) -> Result<Self> {
        let mut engine = Self {
            shared: Arc::new(shared),
            threads: Vec::new(),
            recovery,
            spare_descriptor: File::open("/dev/null").ok(),
        };
        background::start(&engine.shared, &mut engine.threads)?;
        // The driver logs its own, as they happen.
        let of_memory = engine.shared.pool.frames.arenas().fallbacks();
        for fallback in of_memory.iter().chain(&engine.shared.fallbacks()) {
            tracing::warn!("{fallback}");
        }
        for name in engine.recovery.emptied() {
            tracing::warn!("relation {name:?} was changed and not closed, and is now empty");
        }
        Ok(engine)
    }

    /// Attaches the calling thread, to a partition of the node that it is running on. Its CPU
    /// affinity is left alone.
    pub fn worker(&self) -> Result<Worker> {
        Worker::attach(&self.shared, false)
    }

    /// Attaches the calling thread and pins it, for good, to the next CPU of the plan: round the
    /// nodes, with SMT siblings and the cleaners' cores last.
    pub fn pinned_worker(&self) -> Result<Worker> {
        Worker::attach(&self.shared, true)
    }

    /// Creates an empty relation. A name has 1 to 255 bytes.
    pub fn create(&self, name: &str) -> Result<Relation> {
        self.create_with(name, &RelationOptions::new())
    }

    /// As [`Self::create`], with options.
    pub fn create_with(&self, name: &str, options: &RelationOptions) -> Result<Relation> {
        check_outside()?;
        self.shared.create(name, options).map(Relation::new)
    }

    /// Finds a relation by name.
    pub fn relation(&self, name: &str) -> Result<Relation> {
        let state = self.shared.registry.named(name);
        state
            .map(Relation::new)
            .ok_or_else(|| Error::NoSuchRelation {
                relation: name.to_owned(),
            })
    }

    /// Finds a relation, or creates it.
    pub fn open_or_create(&self, name: &str) -> Result<Relation> {
        check_outside()?;
        loop {
            match self.relation(name).or_else(|_| self.create(name)) {
                // Another thread made it in between.
                Err(Error::RelationExists { .. }) => {}
                result => return result,
            }
        }
    }

    /// Every relation, in order of name.
    pub fn relations(&self) -> Vec<Relation> {
        self.shared
            .registry
            .all()
            .into_iter()
            .map(Relation::new)
            .collect()
    }

    /// Cuts a relation down to its first `pages` pages, and frees the extents past them.
    pub fn truncate(&self, relation: &Relation, pages: u64) -> Result<()> {
        check_outside()?;
        self.shared.truncate(&relation.state, pages)
    }

    /// Removes a relation, at a cost that depends on it alone. Its handles then give
    /// [`Error::Dropped`].
    pub fn drop_relation(&self, relation: &Relation) -> Result<()> {
        check_outside()?;
        self.shared.drop_relation(&relation.state)
    }

    /// Writes every page changed so far and flushes the devices. A changed relation still survives
    /// a crash only once the engine has been closed.
    pub fn flush(&self) -> Result<()> {
        check_outside()?;
        write_out(&self.shared, &self.shared.registry.all())?;
        self.shared.volume.flush()
    }

    /// Writes a relation's changed pages, and takes those that nobody is using out of the pool.
    pub fn evict(&self, relation: &Relation) -> Result<()> {
        check_outside()?;
        let state = &relation.state;
        self.shared.registry.check_owns(state)?;
        let lane = write_out(&self.shared, std::slice::from_ref(state))?;
        lane.recycle(
            state,
            state
                .noted(0..state.pages(), Trait::Resident)
                .map(|(page, _)| page),
            u8::MAX,
        );
        Ok(())
    }

    /// Gives the space that no relation uses back to the filesystem.
    pub fn shrink(&self) -> Result<()> {
        check_outside()?;
        self.shared.write_catalog()?;
        self.shared.volume.space.shrink()
    }

    /// The size of a page on disk and in the pool.
    pub fn page_size(&self) -> usize {
        self.shared.pool.frames.page_size()
    }

    /// How many bytes of each page are yours.
    pub fn payload_size(&self) -> usize {
        self.shared.pool.frames.payload_size()
    }

    /// How many frames the pool has: its size in pages, less what is set aside for writing.
    pub fn frames(&self) -> usize {
        self.shared.pool.frame_count()
    }

    /// What opening found.
    pub fn recovery(&self) -> &Recovery {
        &self.recovery
    }

    /// What the machine gave, as of now.
    pub fn granted(&self) -> Granted {
        let (io, arenas) = (
            self.shared.volume.storage.granted(),
            self.shared.pool.frames.arenas(),
        );
        let is_used = |backing: &Backing| {
            arenas
                .arenas()
                .iter()
                .any(|arena| arena.backing() == *backing)
        };
        let smallest = [Backing::Small, Backing::Transparent, Backing::Huge2M]
            .into_iter()
            .find(is_used);
        Granted {
            io: io.driver,
            direct: io.direct,
            registered_buffers: io.registered_buffers,
            memory: smallest.unwrap_or(Backing::Huge1G),
            hugepage_share: arenas.hugepage_share(),
            partitions: self.shared.pool.partitions.len(),
            cleaners: self.shared.inboxes.len(),
            fallbacks: [
                &io.fallbacks[..],
                arenas.fallbacks(),
                &self.shared.fallbacks(),
            ]
            .concat(),
        }
    }

    /// Reads the counters, without stopping anyone.
    pub fn statistics(&self) -> Statistics {
        let mut statistics = self.shared.tables.read(&self.shared.registry.all());
        statistics.fallocates = self.shared.volume.space.fallocates();
        statistics.free_frames = self.shared.pool.free_frames();
        statistics
    }

    /// Makes everything durable and lets go of the volume. It waits for changes that are running,
    /// and for no worker: from then on their changes and misses give [`Error::Closed`].
    pub fn close(mut self) -> Result<()> {
        check_outside()?;
        self.spare_descriptor = None;
        close(&self.shared, std::mem::take(&mut self.threads))
    }
}

fn write_out(shared: &Arc<Shared>, relations: &[Arc<RelationState>]) -> Result<Lane> {
    let mut lane = Lane::for_caller(shared)?;
    let pinned: Vec<Pinned> = relations
        .iter()
        .map(|relation| lane.pins.pin(relation))
        .collect();
    lane.flush(&pinned).map(|()| lane)
}

fn close(shared: &Arc<Shared>, threads: Vec<JoinHandle<()>>) -> Result<()> {
    shared.begin_closing();
    let have_ended: Vec<bool> = threads
        .into_iter()
        .map(|thread| thread.join().is_ok())
        .collect();
    let relations = shared.registry.all();
    // Under the records, so that no mark is half made.
    let records = shared.volume.records();
    relations
        .iter()
        .for_each(|relation| relation.set_phase(Phase::Closed));
    drop(records);
    shared.volume.space.close();
    if have_ended.contains(&false) {
        return Err(Error::unavailable(
            "an engine thread panicked, so the volume was not closed",
        ));
    }
    // If pages are left dirty a worker may yet write them, so the lock stays while one lives.
    write_out(shared, &relations)?;
    let closed = shared.volume.records().close(|| shared.registry.contents());
    shared.volume_lock.release();
    closed
}

impl Drop for Engine {
    fn drop(&mut self) {
        if self.shared.is_closing() {
            return;
        }
        self.spare_descriptor = None;
        let (shared, threads) = (Arc::clone(&self.shared), std::mem::take(&mut self.threads));
        let finish = move || {
            if let Err(error) = close(&shared, threads) {
                tracing::error!(%error, "cannot close the volume");
            }
        };
        // Inside a closure this thread may hold a latch that closing would wait for.
        if check_outside().is_ok() {
            finish()
        } else {
            drop(thread::Builder::new().spawn(finish))
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Engine"))
            .field("devices", &self.shared.volume.storage.devices())
            .field("frames", &self.frames())
            .finish_non_exhaustive()
    }
}

//! An engine's settings, and the steps of opening one.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use nearpage_iodriver::{Driver, Storage};
use nearpage_numa::{Backing, Topology};

use crate::plan::{MIN_POOL_PAGES, Plan, Wishes};
use crate::pool::Pool;
use crate::relation::Registry;
use crate::shared::Shared;
use crate::volume::{
    Geometry, Label, MAX_DEVICES, MAX_EXTENT_BYTES, Survey, Volume, VolumeLock, is_page_size,
};
use crate::{Engine, Error, Placement, Result};

const MAX_CLEANERS: usize = 64;
const MAX_PARTITIONS: usize = 4096;

/// The settings of an engine that is not open yet. See [`Engine::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    paths: Vec<PathBuf>,
    storage: Option<Arc<dyn Storage>>,
    topology: Option<Topology>,
    pool_bytes: u64,
    page_size: Option<u32>,
    extent_bytes: u64,
    driver: Driver,
    backing: Backing,
    placement: Placement,
    cleaners: usize,
    partitions: Option<usize>,
    workers: Option<usize>,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self {
            paths: Vec::new(),
            storage: None,
            topology: None,
            pool_bytes: 128 << 20,
            page_size: None,
            extent_bytes: 4 << 20,
            driver: Driver::Auto,
            backing: Backing::Auto,
            placement: Placement::Local,
            cleaners: 1,
            partitions: None,
            workers: None,
        }
    }

    /// Adds a file to the volume. Relations are striped over all of them, and every open must name
    /// the same ones in the same order.
    pub fn path(mut self, path: impl Into<PathBuf>) -> Self {
        self.paths.push(path.into());
        self
    }

    /// Uses devices that are already open, such as a [`MemoryStorage`](crate::MemoryStorage) that
    /// is to outlive the engine, in place of paths and a driver.
    pub fn storage(mut self, storage: Arc<dyn Storage>) -> Self {
        self.storage = Some(storage);
        self
    }

    /// Plans for this machine in place of the real one. A simulated one is neither pinned nor bound.
    pub fn topology(mut self, topology: Topology) -> Self {
        self.topology = Some(topology);
        self
    }

    /// The memory for pages, in bytes: at least 64 pages, and 128 MiB by default.
    pub fn pool_size(mut self, bytes: u64) -> Self {
        self.pool_bytes = bytes;
        self
    }

    /// A power of two from 4 to 64 KiB, fixed when the volume is created. 4 KiB by default.
    pub fn page_size(mut self, bytes: u32) -> Self {
        self.page_size = Some(bytes);
        self
    }

    /// The largest extent of relations created from now on: a power of two from one page to 1 GiB,
    /// and 4 MiB by default. A file grows by at most 64 of these at a time.
    pub fn extent_size(mut self, bytes: u64) -> Self {
        self.extent_bytes = bytes;
        self
    }

    /// The I/O driver. By default, the best that works.
    pub fn io(mut self, driver: Driver) -> Self {
        self.driver = driver;
        self
    }

    /// What backs the pool. By default, the largest pages that can be had.
    pub fn memory(mut self, backing: Backing) -> Self {
        self.backing = backing;
        self
    }

    /// Where each node's frames are. By default, on that node.
    pub fn placement(mut self, placement: Placement) -> Self {
        self.placement = placement;
        self
    }

    /// Cleaner threads for each node, 1 by default. With 0, workers evict for themselves.
    pub fn cleaners(mut self, per_node: usize) -> Self {
        self.cleaners = per_node;
        self
    }

    /// Freelists in all. By default, one for each core.
    pub fn partitions(mut self, count: usize) -> Self {
        self.partitions = Some(count);
        self
    }

    /// How many workers to expect, which decides whether cleaners get cores of their own. It is no
    /// limit.
    pub fn workers(mut self, count: usize) -> Self {
        self.workers = Some(count);
        self
    }

    /// Opens the volume, or creates one if every device is missing or empty. If this fails, an
    /// existing volume, or anyone else's file, holds what it held.
    pub fn open(self) -> Result<Engine> {
        let (storage, lock) = self.locked_storage()?;
        self.open_locked(&storage, lock)
    }

    /// The names of the relations that opening would find. This writes nothing and makes no file,
    /// so it can tell whose volume a path holds.
    pub fn relation_names(&self) -> Result<Vec<String>> {
        let is_blank = |path: &PathBuf| !path.metadata().is_ok_and(|file| file.len() > 0);
        if self.storage.is_none() && self.paths.iter().all(is_blank) {
            return Ok(Vec::new());
        }
        let (storage, _lock) = self.locked_storage()?;
        Ok(Survey::of(&*storage)?.map_or_else(Vec::new, Survey::into_names))
    }

    fn locked_storage(&self) -> Result<(Arc<dyn Storage>, VolumeLock)> {
        self.check()?;
        let storage = match &self.storage {
            Some(storage) => Arc::clone(storage),
            None => nearpage_iodriver::open(&self.paths, self.driver)?,
        };
        check_device_count(storage.devices().len())?;
        let lock = VolumeLock::take(&storage)?;
        Ok((storage, lock))
    }

    /// All that can be checked before a file is made.
    fn check(&self) -> Result<()> {
        if self.storage.is_some() && (!self.paths.is_empty() || self.driver != Driver::Auto) {
            return Err(Error::setting(
                "storage",
                "give either a storage, or paths and a driver",
            ));
        }
        if self.storage.is_none() && self.driver != Driver::Memory {
            check_device_count(self.paths.len())?;
        }
        if let Some(bytes) = self.page_size.filter(|&bytes| !is_page_size(bytes)) {
            return Err(Error::setting(
                "page size",
                format!("{bytes} is not a power of two from 4 to 64 KiB"),
            ));
        }
        if let Some(count) = self
            .partitions
            .filter(|count| !(1..=MAX_PARTITIONS).contains(count))
        {
            return Err(Error::setting(
                "partitions",
                format!("{count} is not from 1 to {MAX_PARTITIONS}"),
            ));
        }
        if self.cleaners > MAX_CLEANERS {
            let reason = format!("{} is more than {MAX_CLEANERS} a node", self.cleaners);
            return Err(Error::setting("cleaners", reason));
        }
        self.check_sizes(self.page_size.unwrap_or(4096).into())
    }

    fn check_sizes(&self, page_size: u64) -> Result<()> {
        let (pool, extent, least) = (
            self.pool_bytes,
            self.extent_bytes,
            MIN_POOL_PAGES as u64 * page_size,
        );
        if pool < least {
            let reason = format!(
                "{pool} bytes is too small for {MIN_POOL_PAGES} pages\n  fix: give it at least {} KiB",
                least >> 10
            );
            return Err(Error::setting("pool size", reason));
        }
        if !extent.is_power_of_two() || !(page_size..=MAX_EXTENT_BYTES).contains(&extent) {
            let reason =
                format!("{extent} is not a power of two from the page size, {page_size}, to 1 GiB");
            return Err(Error::setting("extent size", reason));
        }
        Ok(())
    }

    fn label(&self, survey: Option<&Survey>) -> Result<Label> {
        match (survey, self.page_size) {
            (Some(Survey { label, .. }), Some(asked)) if asked != label.page_size => {
                let reason = format!(
                    "the volume has pages of {} bytes, not {asked}\n  fix: leave the page size unset",
                    label.page_size
                );
                Err(Error::setting("page size", reason))
            }
            (Some(survey), _) => Ok(survey.label),
            (None, page_size) => {
                let mut id = [0; 16];
                getrandom::fill(&mut id).map_err(Error::unavailable)?;
                let page_size = page_size.unwrap_or(4096);
                Ok(Label {
                    volume: u128::from_le_bytes(id),
                    index: 0,
                    page_size,
                    reserved_bytes: 0,
                })
            }
        }
    }

    fn open_locked(self, storage: &Arc<dyn Storage>, lock: VolumeLock) -> Result<Engine> {
        let survey = Survey::of(&**storage)?;
        let label = self.label(survey.as_ref())?;
        let page_size = u64::from(label.page_size);
        self.check_sizes(page_size)?;

        let wishes = Wishes {
            pages: (self.pool_bytes / page_size) as usize,
            page_size: page_size as usize,
            placement: self.placement,
            partitions: self.partitions,
            cleaners_per_node: self.cleaners,
            workers: self.workers,
        };
        let plan = Plan::new(&self.topology.map_or_else(Topology::detect, Ok)?, wishes)?;
        let pool = Pool::new(&plan, self.backing, wishes.page_size, label.payload_size())?;
        storage.register(Arc::clone(pool.frames.arenas()));

        // Nothing has been written up to here.
        let (volume, contents, recovery) = match survey {
            Some(survey) => Volume::reopen(storage, survey, self.extent_bytes)?,
            None => Volume::create(storage, label, self.extent_bytes)?,
        };
        let registry = Registry::new(&contents, &label)?;
        let geometry = Geometry {
            cap_shift: (self.extent_bytes / page_size).ilog2(),
        };
        Engine::start(
            Shared::new(plan, pool, volume, lock, registry, geometry),
            recovery,
        )
    }
}

fn check_device_count(count: usize) -> Result<()> {
    if (1..=MAX_DEVICES).contains(&count) {
        return Ok(());
    }
    Err(Error::setting(
        "path",
        format!("a volume has 1 to {MAX_DEVICES} devices, and {count} were named"),
    ))
}

/// The one of `options` that `text` names, whatever its case, dashes and underscores.
pub(crate) fn choose<T: Copy + Display>(
    setting: &'static str,
    text: &str,
    options: &[T],
) -> Result<T> {
    let plain = |name: &str| name.trim().to_ascii_lowercase().replace(['-', '_'], "");
    options
        .iter()
        .copied()
        .find(|option| plain(&option.to_string()) == plain(text))
        .ok_or_else(|| {
            let names: Vec<String> = options.iter().map(T::to_string).collect();
            Error::setting(
                setting,
                format!("{text:?} is not one of {}", names.join(", ")),
            )
        })
}

//! The steps of opening a volume, or of making one.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nearpage_iodriver::{DeviceInfo, Options, Storage};

use super::{Builder, LOG_BYTES, check_device_count};
use crate::catalog::{Catalog, TableMemory};
use crate::context::EngineContext;
use crate::images::Images;
use crate::placement::{CpuAssignments, Fallbacks, Plan};
use crate::pool::{Frames, Pool};
use crate::recovery::{Analysis, PendingRedo, memory, next_timelines, recover};
use crate::support::engine_id::EngineId;
use crate::volume::{
    Crew, ExtentSizes, IoQueue, Label, Notice, Roles, StoredCatalog, Volume, VolumeHeaders,
    VolumeLock, check_no_unfinished_copy, discard_contents,
};
use crate::wal::{LogPoint, LogReader, LogSizes, Wal};
use crate::{Engine, Error, Inspection, MemoryBudget, Recovery, Result, ddl};

const FIRST_ID: u64 = 1;

impl Builder {
    /// Opens the volume, and recovers it if it was not closed, or creates one if every device is
    /// missing or empty, or is raw, holds no volume and may be [formatted](Self::format_raw). If this
    /// fails, an existing volume, or anyone else's file, holds what it held.
    pub fn open(self) -> Result<Engine> {
        self.check()?;
        let must_exist = self.must_exist || self.is_read_only || self.added_devices > 0;
        let options = Options::new(self.driver)
            .must_exist(must_exist)
            .read_only(self.is_read_only)
            .may_create_last(self.added_devices)
            .poller_cpus(self.poller_cpus());
        let storage = self.open_storage(options).map_err(|error| match error {
            nearpage_iodriver::Error::NotFound { device, .. } => Error::NoVolume { device },
            other => other.into(),
        })?;
        let lock = lock(&storage)?;
        self.check_log_device(storage.devices().len())?;
        let started = Instant::now();
        let mut queue = IoQueue::new(&storage, 64)?;
        if let Some(headers) = VolumeHeaders::of(&storage, &mut queue)? {
            self.check_agrees_with(&headers)?;
            return match self.is_read_only {
                true => self.open_to_read(headers, queue, lock, started),
                false => self.reopen(headers, queue, lock, started),
            };
        }
        check_no_unfinished_copy(&*storage, &mut queue, self.may_format_raw)?;
        if must_exist {
            return Err(Error::NoVolume {
                device: storage.devices()[0].name.clone(),
            });
        }
        drop(queue);
        self.check_may_format(storage.devices())?;
        self.create(
            &storage,
            lock,
            Label::new(self.new_page_size(), 0)?,
            Notice::Empty,
        )
    }

    /// Opens the volume only to look at it, as [`Self::open`] would find it. This writes nothing,
    /// makes no file and needs no pool. `None` if the devices are blank. A path that does not exist is
    /// [`Error::MissingDevice`].
    pub fn inspect(&self) -> Result<Option<Inspection>> {
        self.inspect_with(false)
    }

    /// As [`Self::inspect`], and gets past a damaged log, a file that was cut short and a lost catalog.
    /// [`Inspection::damage`] says what that has cost. An empty file can stand in for a device that is gone.
    #[doc(hidden)]
    pub fn inspect_damaged(&self) -> Result<Option<Inspection>> {
        self.inspect_with(true)
    }

    fn inspect_with(&self, tolerates_damage: bool) -> Result<Option<Inspection>> {
        if self.storage.is_none() {
            check_device_count(self.paths.len())?;
        }
        let storage = self.open_storage(Options::new(self.driver).read_only(true))?;
        Inspection::of(&storage, lock(&storage)?, &self.progress, tolerates_damage)
    }

    pub(super) fn open_storage(
        &self,
        options: Options,
    ) -> Result<Arc<dyn Storage>, nearpage_iodriver::Error> {
        let storage = match &self.storage {
            Some(storage) => Arc::clone(storage),
            None => nearpage_iodriver::open_with(&self.paths, &options.polling(self.polling))?,
        };
        Ok(self
            .meter
            .iter()
            .fold(storage, |storage, meter| meter.watch(storage)))
    }

    /// Tells the observer of [`Self::on_progress`] how far a salvage has come.
    #[doc(hidden)]
    pub fn report_copying(&self, done: u64, total: u64) {
        self.progress.report(crate::Step::Copying, done, total);
    }

    /// Has every request counted. It is for the `nearpage` command alone, and not a stable interface.
    #[doc(hidden)]
    pub fn meter_traffic(mut self, meter: nearpage_iodriver::TrafficMeter) -> Self {
        self.meter = Some(meter);
        self
    }

    pub(super) fn check_may_format<'a>(
        &self,
        blank: impl IntoIterator<Item = &'a DeviceInfo>,
    ) -> Result<()> {
        match blank
            .into_iter()
            .find(|device| device.is_raw && !self.may_format_raw)
        {
            Some(raw) => Err(Error::Unformatted {
                device: raw.name.clone(),
            }),
            None => Ok(()),
        }
    }

    /// Begins to format `devices`, once it is certain that they hold nothing of value.
    pub(super) fn discard(
        &self,
        storage: &dyn Storage,
        devices: impl Iterator<Item = usize>,
    ) -> Result<()> {
        match self.discards_at_format {
            true => discard_contents(storage, devices, &self.progress),
            false => Ok(()),
        }
    }

    pub(super) fn new_roles(&self, storage: &dyn Storage) -> Roles {
        Roles::new(
            storage.devices().len(),
            self.is_log_separate.unwrap_or(false),
        )
    }

    pub(super) fn create(
        &self,
        storage: &Arc<dyn Storage>,
        lock: VolumeLock,
        label: Label,
        notice: Notice,
    ) -> Result<Engine> {
        let roles = self.new_roles(&**storage);
        let plan = self.plan(label.page_size)?;
        let frames = self.map_frames(&**storage, &plan, &label)?;
        let (pool, budget) = self.pool_of(frames, &plan, None)?;
        // A copy's devices were discarded when they were checked.
        if notice == Notice::Empty {
            self.discard(&**storage, 0..roles.devices)?;
        }
        let stored = StoredCatalog::new(roles, []);
        let catalog = catalog(&stored, FIRST_ID, label, &pool, &budget)?;
        let opened = Volume::create(
            storage,
            (label, roles),
            self.extent_bytes,
            notice,
            |volume, queue| {
                Wal::start(
                    (catalog.engine(), &plan),
                    volume,
                    queue,
                    (stored, FIRST_ID),
                    LogPoint::default(),
                    self.log_sizes(&budget),
                )
            },
        )?;
        self.start(
            plan,
            (pool, budget),
            opened,
            lock,
            catalog,
            (None, Recovery::default()),
        )
    }

    fn reopen(
        &self,
        headers: VolumeHeaders,
        mut queue: IoQueue,
        lock: VolumeLock,
        started: Instant,
    ) -> Result<Engine> {
        let (label, next_id) = (headers.label, headers.superblock.id_limit);
        let (plan, storage) = (self.plan(label.page_size)?, Arc::clone(&headers.storage));
        let added = headers.sizes.len()..headers.storage.devices().len();
        let joining = headers.storage.devices()[added.clone()]
            .iter()
            .zip(&headers.joining);
        self.check_may_format(
            joining
                .filter(|(_, is_blank)| **is_blank)
                .map(|(device, _)| device),
        )?;
        let mapped_in = Cell::new(Duration::ZERO);
        let map = || {
            let (mapping, frames) = (Instant::now(), self.map_frames(&*storage, &plan, &label));
            mapped_in.set(mapped_in.get() + mapping.elapsed());
            frames
        };
        let (mut analysis, frames) = self.analyse_and_map(headers, &plan, &mut queue, map)?;
        analysis.headers.catalog.roles.devices = added.end;
        let mut volume = Volume::reopen(&analysis.headers, self.extent_bytes);
        let assemble = |frames| self.pool_of(frames, &plan, Some(&analysis.headers.catalog));
        let mut mapped = frames.map(assemble).transpose()?;

        // Nothing has been written up to here.
        let blank = (added.clone().zip(&analysis.headers.joining))
            .filter_map(|(device, is_blank)| is_blank.then_some(device));
        self.discard(&*volume.storage, blank)?;
        volume.prepare_added_devices(&mut queue, added, &analysis.headers.joining)?;
        let lent = (mapped.as_mut()).map_or_else(Vec::new, |(pool, _)| pool.frames.lend());
        let own_bytes = memory::share_bytes(self.pool_bytes);
        let mut recovery = recover(
            &analysis,
            &volume,
            (&crew(&storage, &plan, own_bytes), &mut queue),
            (lent, own_bytes),
            &self.progress,
        )?;
        // The pool is mapped before the checkpoint, so that if it fails, the next open reports the same recovery.
        let (pool, budget) = mapped.map_or_else(|| assemble(map()?), Ok)?;
        volume.timelines = next_timelines(&analysis, &volume, &mut queue, &self.progress)?;
        volume.upgrade_labels(&mut queue)?;
        let (volume, stored) = (Arc::new(volume), analysis.headers.catalog);
        let catalog = catalog(&stored, next_id, label, &pool, &budget)?;
        let wal = Wal::start(
            (catalog.engine(), &plan),
            &volume,
            &mut queue,
            (stored, next_id),
            analysis.end,
            self.log_sizes(&budget),
        )?;
        recovery.duration = started.elapsed().saturating_sub(mapped_in.get());
        drop(queue);
        self.start(
            plan,
            (pool, budget),
            (volume, wal),
            lock,
            catalog,
            (None, recovery),
        )
    }

    /// Analyses the log, and maps the pool before anything is written: a failure then leaves the volume untouched, and
    /// redo can borrow the frames. There are none if redo would not fit beside them.
    fn analyse_and_map(
        &self,
        headers: VolumeHeaders,
        plan: &Plan,
        queue: &mut IoQueue,
        map: impl Fn() -> Result<Frames>,
    ) -> Result<(Analysis, Option<Frames>)> {
        // The mapping waits for the analysis if the log could hold epochs that do not fit beside the pool.
        let log_bytes = LogReader::of(&headers).bytes();
        let is_early = log_bytes == 0 || memory::fits_beside(self.pool_bytes, log_bytes);
        let early_frames = is_early.then(&map).transpose()?;
        let crew = crew(&headers.storage, plan, memory::share_bytes(self.pool_bytes));
        let analysis = Analysis::of(headers, &crew, queue, &self.progress)?;
        if is_early {
            return Ok((analysis, early_frames));
        }
        // Only a mapping tells whether the pool takes free memory or reserved hugepages.
        let frames = map()?;
        let has_room = memory::fits_beside(0, analysis.held_epoch_bytes(&crew));
        Ok((analysis, has_room.then_some(frames)))
    }

    fn open_to_read(
        &self,
        headers: VolumeHeaders,
        mut queue: IoQueue,
        lock: VolumeLock,
        started: Instant,
    ) -> Result<Engine> {
        let (label, next_id) = (headers.label, headers.superblock.id_limit);
        let plan = self.plan(label.page_size)?;
        let crew = crew(
            &headers.storage,
            &plan,
            memory::share_bytes(self.pool_bytes),
        );
        let analysis = Analysis::of(headers, &crew, &mut queue, &self.progress)?;
        let (stored, end) = (analysis.headers.catalog.clone(), analysis.end);
        let mut volume = Volume::reopen(&analysis.headers, self.extent_bytes);
        volume.make_read_only();
        // No page carries the new timeline's tag, so every page that is ahead of the log is refused.
        volume.timelines = volume.timelines.continued_after(end.epoch)?;
        let (pending_redo, mut recovery) =
            PendingRedo::of(analysis, &crew, &mut queue, &self.progress)?;
        recovery.duration = started.elapsed();
        let frames = self.map_frames(&*volume.storage, &plan, &label)?;
        let (pool, budget) = self.pool_of(frames, &plan, Some(&stored))?;
        let volume = Arc::new(volume);
        let catalog = catalog(&stored, next_id, label, &pool, &budget)?;
        catalog.make_read_only();
        let wal = Wal::start(
            (catalog.engine(), &plan),
            &volume,
            &mut queue,
            (stored, next_id),
            end,
            self.log_sizes(&budget),
        )?;
        drop(queue);
        self.start(
            plan,
            (pool, budget),
            (volume, wal),
            lock,
            catalog,
            (pending_redo, recovery),
        )
    }

    fn check_agrees_with(&self, headers: &VolumeHeaders) -> Result<()> {
        headers.check_joining(self.added_devices)?;
        let page_size = headers.label.page_size;
        if let Some(asked) = self.page_size.filter(|&asked| asked != page_size as usize) {
            let reason = format!(
                "the volume has pages of {page_size} bytes, not {asked}\n  fix: leave the page size unset"
            );
            return Err(Error::setting("page size", reason));
        }
        let is_separate = headers.catalog.roles.is_log_separate();
        if self.is_log_separate == Some(!is_separate) {
            let with = if is_separate { "with" } else { "without" };
            let reason = format!("the volume was created {with} one\n  fix: leave this unset");
            return Err(Error::setting("separate log", reason));
        }
        self.check_sizes(page_size.into())
    }

    fn log_sizes(&self, budget: &MemoryBudget) -> LogSizes {
        LogSizes {
            limit_bytes: (self.log_bytes).unwrap_or(
                self.pool_bytes
                    .clamp(64 << 20, 2 << 30)
                    .max(self.pool_bytes / 4)
                    .min(*LOG_BYTES.end()),
            ),
            epoch_bytes: budget.epoch_bytes(),
        }
    }

    fn map_frames(&self, storage: &dyn Storage, plan: &Plan, label: &Label) -> Result<Frames> {
        Pool::map(
            plan,
            self.backing,
            storage.pins_each_read(self.pool_bytes),
            label.page_size as usize,
            label.payload_size(),
            &self.progress,
        )
    }

    /// The rest of the budget is checked once the frames are mapped, since reserved hugepages take nothing of
    /// the free memory.
    fn pool_of(
        &self,
        frames: Frames,
        plan: &Plan,
        catalog: Option<&StoredCatalog>,
    ) -> Result<(Pool, MemoryBudget)> {
        let page_size = frames.page_size() as u32;
        let budget = self.budget(plan, page_size, catalog).granted()?;
        Ok((Pool::new(plan, frames)?, budget))
    }

    fn start(
        &self,
        plan: Plan,
        (pool, budget): (Pool, MemoryBudget),
        (volume, wal): (Arc<Volume>, Wal),
        volume_lock: VolumeLock,
        catalog: Catalog,
        (pending_redo, recovery): (Option<Box<PendingRedo>>, Recovery),
    ) -> Result<Engine> {
        volume.storage.register(Arc::clone(pool.frames.arenas()));
        wal.register_blocks(&plan);
        let extent_sizes = ExtentSizes {
            cap_shift: (self.extent_bytes / u64::from(volume.label.page_size)).ilog2(),
        };
        let snapshot_bytes = self
            .snapshot_bytes
            .unwrap_or(self.pool_bytes.saturating_mul(4).max(256 << 20));
        let images = Images::new(snapshot_bytes / u64::from(volume.label.page_size));
        let context = EngineContext {
            pool,
            volume,
            wal,
            catalog,
            counters: Default::default(),
            images,
            cpus: CpuAssignments::new(&plan),
            fallbacks: Fallbacks::new(plan.fallbacks.clone()),
            plan,
            budget,
            extent_sizes,
            keeps_space: self.keeps_space,
            pending_redo,
            progress: self.progress.clone(),
            volume_lock,
        };
        if context.volume.superblock.lock().may_have_holes && !self.is_read_only {
            ddl::assume_holes(&context);
        }
        let volume = Arc::clone(&context.volume);
        let engine = Engine::start(context, recovery)?;
        // This comes last, so that a full disk drops the engine, whose close gives the space back.
        if !self.is_read_only {
            volume.allocator.preallocate(self.preallocated_bytes)?;
        }
        Ok(engine)
    }
}

fn crew(storage: &Arc<dyn Storage>, plan: &Plan, memory_bytes: u64) -> Crew {
    Crew::new(storage, plan.is_real.then(|| plan.cpus()), memory_bytes)
}

fn catalog(
    stored: &StoredCatalog,
    next_id: u64,
    label: Label,
    pool: &Pool,
    budget: &MemoryBudget,
) -> Result<Catalog> {
    Catalog::new(
        EngineId::next(),
        stored,
        next_id,
        label,
        TableMemory::new(budget.table_limits(), pool.partitions.len()),
    )
}

pub(super) fn lock(storage: &Arc<dyn Storage>) -> Result<VolumeLock> {
    check_device_count(storage.devices().len())?;
    VolumeLock::take(storage)
}

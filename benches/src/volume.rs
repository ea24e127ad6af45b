//! The volume that a benchmark runs on, and the care that nobody else's data is touched.

use std::path::PathBuf;

use nearpage::{Backing, Driver, Engine, Granted, Placement, Relation};
use tempfile::TempPath;

use crate::failure::{Failure, Result};
use crate::interrupt::RemoveOnExit;
use crate::machine;
use crate::units::format_size;

/// Starts the name of every relation that the command makes. Any other relation is somebody's data.
const OWN_PREFIX: &str = "nearpage-bench.";

/// How to open the engine. `None` leaves the choice to it.
#[derive(Clone, Debug)]
pub struct VolumeSettings {
    /// The devices, which are kept. Without any, the volume is a temporary file.
    pub paths: Vec<PathBuf>,
    /// Bytes of frames.
    pub pool_bytes: u64,
    /// Bytes of a page.
    pub page_bytes: Option<u32>,
    /// Bytes of the largest extent.
    pub extent_bytes: Option<u64>,
    /// The driver.
    pub io: Driver,
    /// What backs the frames.
    pub memory: Backing,
    /// Where the frames are.
    pub placement: Placement,
    /// Cleaners on each node.
    pub cleaners: Option<usize>,
    /// Partitions of the pool.
    pub partitions: Option<usize>,
}

/// An open engine whose relations all belong to the command.
#[derive(Debug)]
pub struct Volume {
    engine: Engine,
    paths: Vec<PathBuf>,
    /// Declared after the engine, so that the file outlives it.
    temporary: Option<(TempPath, RemoveOnExit)>,
}

impl Volume {
    /// Opens or creates the volume, for this many workers.
    pub fn open(settings: &VolumeSettings, workers: usize) -> Result<Self> {
        let mut paths = settings.paths.clone();
        let mut temporary = None;
        if paths.is_empty() && settings.io != Driver::Memory {
            let path = temporary_file()?;
            paths.push(path.to_path_buf());
            let removal = RemoveOnExit::new(&path);
            temporary = Some((path, removal));
        }

        let mut builder = Engine::builder()
            .pool_size(settings.pool_bytes)
            .io(settings.io)
            .memory(settings.memory)
            .placement(settings.placement)
            .workers(workers);
        for path in &paths {
            builder = builder.path(path);
        }
        if let Some(bytes) = settings.page_bytes {
            builder = builder.page_size(bytes);
        }
        if let Some(bytes) = settings.extent_bytes {
            builder = builder.extent_size(bytes);
        }
        if let Some(cleaners) = settings.cleaners {
            builder = builder.cleaners(cleaners);
        }
        if let Some(partitions) = settings.partitions {
            builder = builder.partitions(partitions);
        }

        // Before opening, which would recover the volume behind its owner's back.
        let names = builder.relation_names()?;
        if let Some(foreign) = names.iter().find(|name| !name.starts_with(OWN_PREFIX)) {
            return Err(Failure::Run(format!(
                "{:?} is a volume with the relation {foreign:?}, which nearpage bench did not \
                 make\n  fix: pass a --path that does not exist yet",
                paths[0],
            )));
        }
        Ok(Self {
            engine: builder.open()?,
            paths,
            temporary,
        })
    }

    /// The engine.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// What the machine gave. The random name of a temporary file is left out of the fallbacks, so
    /// that the same fallback reads the same in every run.
    pub fn granted(&self) -> Granted {
        let mut granted = self.engine.granted();
        if let Some((path, _)) = &self.temporary {
            for fallback in &mut granted.fallbacks {
                *fallback = fallback.replace(&*path.to_string_lossy(), "the temporary file");
            }
        }
        granted
    }

    /// Opens or creates the command's relation of this name.
    pub fn relation(&self, name: &str) -> Result<Relation> {
        Ok(self.engine.open_or_create(&format!("{OWN_PREFIX}{name}"))?)
    }

    /// The command's relations whose names start with `prefix`.
    pub fn relations(&self, prefix: &str) -> Vec<Relation> {
        let prefix = format!("{OWN_PREFIX}{prefix}");
        let mut relations = self.engine.relations();
        relations.retain(|relation| relation.name().starts_with(&prefix));
        relations
    }

    /// Drops the command's relations whose names start with `prefix`.
    pub fn drop_relations(&self, prefix: &str) -> Result<()> {
        for relation in self.relations(prefix) {
            self.engine.drop_relation(&relation)?;
        }
        Ok(())
    }

    /// How many pages it takes to make up `bytes`.
    pub fn pages_in(&self, bytes: u64) -> u64 {
        bytes.div_ceil(self.engine.page_size() as u64)
    }

    /// Fails if `more_pages` plainly cannot fit, before a load fills the disk to find that out.
    pub fn ensure_room(&self, more_pages: u64) -> Result<()> {
        let page_bytes = self.engine.page_size() as u64;
        let (room, place) = if self.paths.is_empty() {
            (machine::available_memory_bytes(), "memory")
        } else {
            let used: u64 = self.engine.relations().iter().map(Relation::pages).sum();
            let capacity = machine::capacity_bytes(&self.paths);
            let room = capacity.map(|bytes| bytes.saturating_sub(used * page_bytes));
            (room, "the filesystem")
        };
        match room {
            Some(room) if more_pages > room / page_bytes => Err(Failure::Run(format!(
                "the run needs {more_pages} more pages ({}) and {place} has room for {}\n  \
                 fix: ask for less data, or pass a --path with more space",
                format_size(more_pages.saturating_mul(page_bytes)),
                format_size(room),
            ))),
            _ => Ok(()),
        }
    }

    /// Closes the volume cleanly, and removes it if it is temporary.
    pub fn close(self) -> Result<()> {
        if self.temporary.is_some() || self.paths.is_empty() {
            // Closing would write dirty pages that nobody will read.
            self.drop_relations("")?;
        }
        Ok(self.engine.close()?)
    }
}

fn temporary_file() -> Result<TempPath> {
    let file = tempfile::Builder::new()
        .prefix("nearpage-bench-")
        .suffix(".tmp")
        .tempfile_in(".");
    file.map(|file| file.into_temp_path()).map_err(|error| {
        Failure::Run(format!(
            "cannot create a temporary file in the current folder: {error}\n  \
             fix: run from a folder that you can write to, or pass --path"
        ))
    })
}

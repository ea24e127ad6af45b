//! Volumes of files, in a subfolder of the sweep's own in each folder.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::Lease;
use crate::failure::{Failure, Result};
use crate::sweep::plan::places::{folders, is_on_drives};
use crate::sweep::plan::{Cell, Plan};
use crate::{interrupt, machine};

#[derive(Debug)]
pub(super) struct Folders {
    out: PathBuf,
    /// That of the subfolders.
    name: String,
    subfolders: BTreeSet<PathBuf>,
    /// By their cells' dataset, the one used last at the end.
    volumes: Vec<(Option<String>, Vec<PathBuf>)>,
    made: u64,
}

impl Folders {
    pub fn new(plan: &Plan, id: &str, out: &Path) -> Result<Self> {
        let name = format!("nearpage-sweep-{id}");
        let cells = plan.running().filter(|cell| !is_on_drives(cell));
        let all = cells.flat_map(|cell| folders(cell, out));
        let mut folders = Self {
            out: out.to_owned(),
            subfolders: all.map(|folder| folder.join(&name)).collect(),
            name,
            volumes: Vec::new(),
            made: 0,
        };
        folders.clear().map(|()| folders)
    }

    pub fn lease(&mut self, cell: &Cell) -> Result<Lease> {
        let known = self
            .position(cell)
            .map(|index| self.volumes.remove(index).1);
        let is_loaded = known.is_some();
        let paths = known.map_or_else(|| self.name_files(cell), Ok)?;
        self.volumes.push((cell.dataset.clone(), paths.clone()));
        Ok(Lease { paths, is_loaded })
    }

    pub fn discard(&mut self, cell: &Cell) -> Result<()> {
        self.position(cell)
            .map_or(Ok(()), |index| self.remove(index))
    }

    pub fn clear(&mut self) -> Result<()> {
        self.volumes.clear();
        let outcomes = self
            .subfolders
            .iter()
            .map(|it| removed(it, fs::remove_dir_all(it)));
        // All are tried, whichever fails.
        outcomes.collect::<Vec<_>>().into_iter().collect()
    }

    fn position(&self, cell: &Cell) -> Option<usize> {
        self.volumes
            .iter()
            .position(|(dataset, _)| *dataset == cell.dataset)
    }

    fn name_files(&mut self, cell: &Cell) -> Result<Vec<PathBuf>> {
        let mut folders = folders(cell, &self.out);
        // Loading again later is better than failing now. The log and the growth take room too.
        let ample = cell
            .needs
            .data_bytes
            .saturating_mul(2)
            .saturating_add(256 << 20);
        while !self.volumes.is_empty()
            && machine::free_bytes_under(&folders).is_some_and(|free| free < ample)
        {
            self.remove(0)?;
        }
        if !cell.needs.uses_engine {
            folders.truncate(1);
        } else if cell.needs.volume.is_log_separate && folders.len() == 1 {
            folders.push(folders[0].clone());
        }
        self.made += 1;
        let name = |(device, folder): (usize, &PathBuf)| {
            let subfolder = folder.join(&self.name);
            match fs::create_dir(&subfolder) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                    Err(Failure::Run(format!(
                        "cannot create {subfolder:?}: {error}\n  \
                     fix: put that right, then repeat the command with --resume"
                    )))
                }
                _ => Ok(subfolder.join(format!("volume-{}-{device}", self.made))),
            }
        };
        folders.iter().enumerate().map(name).collect()
    }

    fn remove(&mut self, index: usize) -> Result<()> {
        for path in self.volumes.remove(index).1 {
            removed(&path, interrupt::remove(&path))?;
            // The filesystem's work of freeing the space must not fall into the next run.
            let _ = path
                .parent()
                .map(|folder| fs::File::open(folder)?.sync_all());
        }
        Ok(())
    }
}

fn removed(path: &Path, outcome: io::Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(Failure::Run(format!(
            "cannot remove the sweep's data at {path:?}: {error}\n  fix: remove it yourself"
        ))),
        _ => Ok(()),
    }
}

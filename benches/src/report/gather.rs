//! From folders to sweeps.
//!
//! Folders merge into one source if they hold one plan, run by one binary on machines and storage
//! of one kind, and agree on every run that both have. Anything else stays apart: nothing shows that
//! two folders come from the same machine, so even a repeat of a sweep stands beside the first.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::outputs::is_report;
use super::words::{distinct, unique};
use crate::failure::{Failure, Result};
use crate::results::{self, Axis, Environment, Manifest, Run};

/// Machines of one kind reserve slightly different amounts of memory.
const MEMORY_TOLERANCE: f64 = 0.02;

/// An argument of the command.
#[derive(Debug)]
pub(super) struct Input {
    name: Option<String>,
    pub folder: PathBuf,
}

impl Input {
    /// A folder that exists may have an `=` in its name.
    pub fn new(argument: &OsStr) -> Self {
        let bytes = argument.as_bytes();
        let equals = bytes.iter().position(|&byte| byte == b'=');
        match equals.filter(|&at| at > 0 && !Path::new(argument).exists()) {
            Some(at) => Self {
                name: Some(String::from_utf8_lossy(&bytes[..at]).into_owned()),
                folder: OsStr::from_bytes(&bytes[at + 1..]).into(),
            },
            None => Self {
                name: None,
                folder: argument.into(),
            },
        }
    }

    fn find(&self, is_alone: bool) -> Result<Vec<PathBuf>> {
        let folder = &self.folder;
        let refuse = |cause: &str| {
            Failure::Run(format!(
                "{folder:?} {cause}\n  fix: name a folder that `nearpage sweep --out` wrote"
            ))
        };
        let entries = fs::read_dir(folder);
        let mut entries = entries.map_err(|error| refuse(&format!("cannot be read: {error}")))?;
        match results::find(folder) {
            found if !found.is_empty() => Ok(found),
            // `results/*` also matches an earlier report.
            _ if is_report(folder) && !is_alone => Ok(Vec::new()),
            _ if entries.next().is_none() => Err(refuse("is empty")),
            _ => Err(refuse(&format!(
                "holds no {} of a sweep",
                results::MANIFEST
            ))),
        }
    }
}

/// One sweep as one machine and binary ran it, with its shards merged.
#[derive(Debug)]
pub(super) struct Source {
    pub name: String,
    given_name: Option<String>,
    /// That of its first folder, with the skips and drifts of all.
    pub manifest: Manifest,
    /// Sorted by cell and round.
    pub runs: Vec<Run>,
    /// The cell and round of each run that its folders were to hold.
    pub planned: BTreeSet<(usize, u32)>,
    pub shards: BTreeSet<u32>,
    /// Whether its first folder was found below the one that was named.
    pub is_nested: bool,
    pub folder: PathBuf,
}

impl Source {
    fn load(input: &Input, folder: &Path) -> Result<Self> {
        let (manifest, mut runs) = results::load(folder)?;
        runs.sort_by_key(slot);
        let order = manifest.order.iter();
        Ok(Self {
            name: String::new(),
            given_name: input.name.clone(),
            planned: order.map(|slot| (slot.cell, slot.round)).collect(),
            shards: manifest.shard.iter().map(|shard| shard.index).collect(),
            is_nested: folder != input.folder,
            folder: folder.canonicalize().unwrap_or_else(|_| folder.to_owned()),
            manifest,
            runs,
        })
    }

    fn run_at(&self, wanted: (usize, u32)) -> Option<&Run> {
        let index = self.runs.binary_search_by_key(&wanted, slot).ok()?;
        Some(&self.runs[index])
    }

    pub fn runs_of(&self, cell: usize) -> &[Run] {
        let start = self.runs.partition_point(|run| run.cell < cell);
        &self.runs[start..self.runs.partition_point(|run| run.cell <= cell)]
    }

    pub fn has_metric(&self, key: &str) -> bool {
        (self.runs.iter()).any(|run| run.field(key).is_some_and(Value::is_number))
    }

    fn can_merge(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.manifest, &other.manifest);
        let count = |manifest: &Manifest| manifest.shard.map(|shard| shard.count);
        let agrees = |run: &Run| self.run_at(slot(run)).is_none_or(|ours| ours == run);
        self.given_name == other.given_name
            && (&ours.plan_hash, &ours.binary) == (&theirs.plan_hash, &theirs.binary)
            && (count(ours), ours.cells.len()) == (count(theirs), theirs.cells.len())
            && are_alike(&ours.environment, &theirs.environment)
            && ours.storage() == theirs.storage()
            && other.runs.iter().all(agrees)
    }

    fn merge(&mut self, other: Self) {
        self.runs.extend(other.runs);
        self.runs.sort_by_key(slot);
        self.runs.dedup_by_key(|run| slot(run));
        self.planned.extend(other.planned);
        self.shards.extend(other.shards);
        self.manifest.add_drifts(other.manifest.drifts);
        for (ours, theirs) in self.manifest.cells.iter_mut().zip(other.manifest.cells) {
            ours.skipped = ours.skipped.take().or(theirs.skipped);
        }
    }

    /// A sweep that is sized to the machine has other values on another, but the same axes.
    fn is_same_sweep(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.manifest, &other.manifest);
        let names = |manifest: &Manifest| -> BTreeSet<_> {
            manifest.axes.iter().map(|axis| axis.name.clone()).collect()
        };
        (ours.title == theirs.title || ours.plan_hash == theirs.plan_hash)
            && (ours.mode, names(ours)) == (theirs.mode, names(theirs))
    }

    /// The name of the axis that tells these sources apart, if there are several.
    pub fn axis(sources: &[Self]) -> Option<String> {
        let is_taken = |name: &str| sources[0].manifest.axes.iter().any(|it| it.name == name);
        (sources.len() > 1).then(|| unique("source", is_taken))
    }

    /// That axis, and then the sweep's own with the values of all the sources.
    pub fn axes(sources: &[Self]) -> Vec<Axis> {
        let values = sources.iter().map(|source| source.name.clone()).collect();
        let of_sources = Self::axis(sources).map(|name| Axis { name, values });
        let all = || sources.iter().flat_map(|source| &source.manifest.axes);
        let merged = sources[0].manifest.axes.iter().map(|axis| {
            let namesakes = all().filter(|other| other.name == axis.name);
            Axis {
                name: axis.name.clone(),
                values: distinct(namesakes.flat_map(|other| other.values.clone())),
            }
        });
        of_sources.into_iter().chain(merged).collect()
    }
}

/// Why the figures of these sources say little of a real machine, if that is so.
pub(super) fn disclaimer<'a>(sources: impl Iterator<Item = &'a Source>) -> Option<String> {
    let manifests: Vec<_> = sources.map(|source| &source.manifest).collect();
    let any = |holds: fn(&Manifest) -> bool| manifests.iter().any(|it| holds(it));
    let reasons = [
        any(|it| it.environment.is_emulated).then_some("Emulated hardware."),
        any(|it| it.is_smoke).then_some("Smoke test."),
        any(|it| it.binary.is_debug).then_some("Debug build."),
    ];
    let reasons: Vec<_> = reasons.into_iter().flatten().collect();
    (!reasons.is_empty()).then(|| reasons.join(" "))
}

fn slot(run: &Run) -> (usize, u32) {
    (run.cell, run.round)
}

pub(super) fn are_alike(ours: &Environment, theirs: &Environment) -> bool {
    let memory_bytes = theirs.memory_bytes;
    let gap = ours.memory_bytes.abs_diff(memory_bytes) as f64;
    let rest = Environment {
        memory_bytes,
        ..ours.clone()
    };
    gap <= memory_bytes as f64 * MEMORY_TOLERANCE && rest == *theirs
}

/// The sources of each sweep, in the order in which they were named.
pub(super) fn sweeps(inputs: &[Input]) -> Result<Vec<Vec<Source>>> {
    let mut sweeps: Vec<Vec<Source>> = Vec::new();
    for input in inputs {
        for folder in input.find(inputs.len() == 1)? {
            let source = Source::load(input, &folder)?;
            let Some(sweep) = sweeps.iter_mut().find(|it| it[0].is_same_sweep(&source)) else {
                sweeps.push(vec![source]);
                continue;
            };
            match sweep.iter_mut().find(|other| other.can_merge(&source)) {
                Some(other) => other.merge(source),
                None => sweep.push(source),
            }
        }
    }
    if sweeps.iter().flatten().all(|source| source.runs.is_empty()) {
        return Err(Failure::Run(format!(
            "{:?} holds no finished run\n  \
             fix: wait for the sweep, or go on with `nearpage sweep --resume`",
            inputs[0].folder
        )));
    }
    sweeps.iter_mut().for_each(|sources| name(sources));
    Ok(sweeps)
}

/// Without a name from the user, a source has the part of its path that tells it from the others.
fn name(sources: &mut [Source]) {
    let parts = |source: &Source| -> Vec<_> {
        let parts = source.folder.iter();
        parts.map(|it| it.to_string_lossy().into_owned()).collect()
    };
    let paths: Vec<_> = sources.iter().map(parts).collect();
    let is_shared = |depth| paths.iter().all(|it| it.get(depth) == paths[0].get(depth));
    let mut names: Vec<String> = Vec::new();
    for (source, path) in sources.iter().zip(&paths) {
        let depth = (0..path.len()).find(|&depth| !is_shared(depth));
        let depth = depth.unwrap_or(path.len().saturating_sub(1));
        // The least of the path from there on that no other has.
        let mut stems = (depth + 1..=path.len()).map(|end| &path[..end]);
        let stem = stems.find(|stem| paths.iter().filter(|it| it.starts_with(stem)).count() == 1);
        let own = stem.unwrap_or(path)[depth..].join("/");
        let has_twin = sources
            .iter()
            .filter(|it| it.given_name == source.given_name)
            .count()
            > 1;
        let name = match &source.given_name {
            Some(name) if has_twin => format!("{name} ({own})"),
            Some(name) => name.clone(),
            None => own,
        };
        names.push(unique(&name, |name| names.iter().any(|it| it == name)));
    }
    for (source, name) in sources.iter_mut().zip(names) {
        source.name = name;
    }
}

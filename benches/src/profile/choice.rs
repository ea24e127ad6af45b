//! The profile that a user named.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use nearpage::{Driver, Topology};
use nearpage_profiles::{Profile, builtin, builtin_names, nearest};

use super::planning;
use crate::failure::{Failure, Result};

/// A profile that has been read and checked.
#[derive(Clone, Debug)]
pub(crate) struct Choice {
    pub(super) profile: Profile,
    text: String,
}

impl Choice {
    /// Takes a built-in name, or else a file. `./NAME` reaches a file that has a built-in's name.
    pub fn load(name_or_file: &str) -> Result<Self> {
        let mut profile = builtin(name_or_file).map_or_else(|| read(name_or_file), Ok)?;
        // Before the name is filled in, so that moving a file does not change what it says.
        let text = profile.to_string();
        if profile.name().is_empty() {
            let stem = Path::new(name_or_file).file_stem().unwrap_or_default();
            profile.set_name(stem.to_string_lossy().into_owned());
        }
        // Settings that are valid one by one may still not go together, or not with this shape.
        planning::plan(&profile).map_err(|failure| {
            let line = profile
                .settings()
                .iter()
                .filter_map(|setting| setting.line)
                .min();
            let place = line.map_or(String::new(), |line| format!(", settings from line {line}"));
            Failure::Usage(format!("{name_or_file}{place}: {failure}"))
        })?;
        Ok(Self { profile, text })
    }

    /// The profile's own name, or its file's without folder and ending.
    pub fn name(&self) -> &str {
        self.profile.name()
    }

    /// Its defaults for the options of `bench`, named without their dashes in front.
    pub fn settings(&self) -> Vec<(String, String)> {
        let settings = self.profile.settings().iter();
        settings
            .map(|setting| (setting.name.to_owned(), setting.value.clone()))
            .collect()
    }

    /// Those of its settings that hold for a run whose own options name the driver `io`.
    pub fn defaults(&self, io: Option<Driver>) -> Vec<(String, String)> {
        let mut settings = self.settings();
        // Its polling was meant for a driver that can poll.
        if matches!(io, Some(Driver::Sync | Driver::Vfio)) {
            settings.retain(|(name, _)| name != "poll");
        }
        settings
    }

    /// Refuses a pool that its machine could not hold.
    pub fn check_pool(&self, pool_bytes: u64) -> Result<()> {
        planning::check_pool(&self.profile, pool_bytes)
    }

    /// Its machine, whose ids mean nothing on this one.
    pub fn topology(&self) -> Topology {
        self.profile.topology().clone()
    }

    /// Its TOML in one fixed form, which comments, spacing and line ends do not change.
    pub fn text(&self) -> &str {
        &self.text
    }
}

fn read(path: &str) -> Result<Profile> {
    let mut bytes = Vec::new();
    let limit = Profile::MAX_BYTES as u64 + 1;
    match File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes)) {
        Ok(_) => {
            Profile::from_bytes(&bytes).map_err(|error| Failure::Usage(format!("{path}, {error}")))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let file_name = path.rsplit('/').next().unwrap_or(path);
            Err(Failure::Usage(format!(
                "{path:?} is neither a built-in profile nor a file\n  \
                 fix: did you mean {:?}? `nearpage profile --list` shows them all",
                nearest(file_name, builtin_names()).unwrap_or_default(),
            )))
        }
        Err(error) => Err(Failure::Usage(format!(
            "cannot read the profile {path:?}: {error}\n  \
             fix: name a TOML file that you may read, or one of `nearpage profile --list`"
        ))),
    }
}

//! A profile's settings, as defaults for the options that were not given.

use clap::{Args, Command, FromArgMatches};

use super::Options;
use crate::failure::{Failure, Result};
use crate::profile::Choice;

impl Options {
    /// Takes `--profile` out, and fills in what it sets.
    pub(crate) fn take_profile(&mut self) -> Result<Option<Choice>> {
        let Some(name) = self.profile.take() else {
            return Ok(None);
        };
        let choice = Choice::load(&name)?;
        let settings = choice.defaults(self.io);
        let arguments = (settings.iter()).map(|(name, value)| format!("--{name}={value}"));
        let parser = Self::augment_args(Command::new("bench").no_binary_name(true));
        let set = (parser.try_get_matches_from(arguments))
            .and_then(|matches| Self::from_arg_matches(&matches))
            .map_err(|error| Failure::Usage(format!("the profile {name:?}: {error}")))?;
        self.workers = self.workers.or(set.workers);
        self.depth = self.depth.or(set.depth);
        self.fill = self.fill.or(set.fill);
        self.pool = self.pool.or(set.pool);
        self.page_size = self.page_size.or(set.page_size);
        self.memory = self.memory.or(set.memory);
        self.placement = self.placement.or(set.placement);
        self.cleaners = self.cleaners.or(set.cleaners);
        self.partitions = self.partitions.or(set.partitions);
        self.io = self.io.or(set.io);
        self.poll = self.poll.or(set.poll);
        self.extent = self.extent.or(set.extent);
        self.log = self.log.or(set.log);
        debug_assert!(set.given().iter().all(|name| self.given().contains(name)));
        Ok(Some(choice))
    }
}

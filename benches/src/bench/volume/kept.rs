//! The relations of a workload that a kept volume may hold from an earlier run.
//!
//! They are loaded unlogged, so a crash during the load empties them, and any other early end drops
//! them. Hence they are whole if none is missing or empty. Their names say how much they hold.

use nearpage::Relation;

use super::{Durability, Volume};
use crate::failure::Result;
use crate::interrupt;

#[derive(Debug)]
pub(crate) struct Kept<'a> {
    volume: &'a Volume,
    /// Starts the names of this data in any amount.
    family: String,
    /// Starts those of this amount.
    stem: String,
    needs_log: bool,
    is_whole: bool,
}

impl<'a> Kept<'a> {
    /// Looks for the relations `family.variant` plus each of `parts`. `durability` is `None` for a
    /// run that only reads.
    pub fn find(
        volume: &'a Volume,
        family: &str,
        variant: &str,
        parts: &[&str],
        durability: Option<Durability>,
    ) -> Self {
        let stem = format!("{family}.{variant}");
        // A logged relation cannot become unlogged.
        let is_fit = |found: Relation| {
            found.pages() > 0 && !(found.is_logged() && durability == Some(Durability::Off))
        };
        let has = |part| volume.find(&format!("{stem}{part}")).is_some_and(is_fit);
        Self {
            volume,
            family: format!("{family}."),
            is_whole: parts.iter().all(has),
            needs_log: durability.is_some_and(Durability::is_logged),
            stem,
        }
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// Before a load of about `bytes`: drops what it replaces, once it is known to fit.
    pub fn ensure_room(&self, bytes: u64) -> Result<()> {
        if self.is_whole {
            return Ok(());
        }
        let replaced = self.volume.relations(&self.family);
        let freed = replaced.iter().map(Relation::pages).sum();
        let pages = self.volume.pages_in(bytes);
        self.volume.ensure_room(pages.saturating_sub(freed))?;
        self.volume.drop_relations(&self.family)?;
        // Their extents can be reused once their release is durable.
        Ok(self.volume.engine().checkpoint()?)
    }

    /// Finds or creates one of the parts.
    pub fn relation(&self, part: &str, kind: u32) -> Result<Relation> {
        let name = format!("{}{part}", self.stem);
        (self.volume.find(&name)).map_or_else(|| self.volume.create_kind(&name, kind, false), Ok)
    }

    /// Takes the outcome of opening and loading. Leaves no dirty page and an empty log.
    pub fn settle<T>(&self, loaded: Result<T>) -> Result<T> {
        let engine = self.volume.engine();
        let loaded = loaded.and_then(|value| interrupt::check().map(|()| value));
        let mut relations = self.volume.relations(&self.family);
        if loaded.is_err() {
            // Data of another amount is still there if the load never began.
            relations.retain(|relation| !self.is_whole && self.is_part(relation));
            for relation in relations {
                engine.drop_relation(&relation)?;
            }
            return loaded;
        }
        for relation in relations.iter().filter(|_| self.needs_log) {
            engine.make_logged(relation)?;
        }
        engine.flush()?;
        engine.checkpoint()?;
        loaded
    }

    fn is_part(&self, relation: &Relation) -> bool {
        let rest = relation.name().split_once(&self.stem);
        rest.is_some_and(|(_, part)| part.is_empty() || part.starts_with('.'))
    }
}

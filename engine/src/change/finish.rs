//! How a change ends: it is validated, and then committed or undone.

use super::Change;
use super::scratch::{Held, Observed, Origin, Scratch, Seen};
use crate::pool::{Outcome, Source};
use crate::stream::{chunk_pages, write_behind};
use crate::worker::{Attempt, Obstacle, Stall};
use crate::{Result, Strategy, Worker};

impl Change<'_> {
    /// An error counts only if the reads that led to it still hold. Otherwise the change reruns.
    pub(super) fn finish<T>(mut self, result: Result<T>) -> Result<Attempt<T>> {
        let mut scratch = self.worker.scratch.borrow_mut();
        let progress = scratch.held.len() + scratch.observed.len();
        let (stall, failure) = (
            scratch.stall.take().or_else(|| find_conflict(&mut scratch)),
            scratch.failure.take(),
        );
        drop(scratch);
        if let Some(stall) = stall {
            return Ok(Attempt::Stalled(stall, progress));
        }
        let value = failure.map_or(result, Err)?;
        self.commit();
        Ok(Attempt::Done(value))
    }

    fn commit(&mut self) {
        self.is_committed = true;
        for held in &self.worker.scratch.borrow().held {
            match held {
                Held { is_freed: true, .. } => self.let_go_as_free(held),
                Held {
                    is_changed: true, ..
                } => held.entry().latch.unlock(Outcome::Changed),
                _ => held.entry().latch.unlock(Outcome::Untouched),
            }
        }
    }

    fn let_go_as_free(&self, held: &Held) {
        held.relation.note_free(held.page);
        held.entry().latch.unlock(Outcome::Freed);
        if held.origin != Origin::OnDisk {
            self.worker
                .shared
                .pool
                .release(self.worker.partition, &[held.frame], Source::Other);
        }
    }

    fn undo(&self) {
        let mut scratch = self.worker.scratch.borrow_mut();
        let mut end = scratch.old_bytes.len();
        for overwrite in scratch.overwrites.iter().rev() {
            let words = self
                .worker
                .frames
                .payload(scratch.held[overwrite.held].frame);
            words.copy_from(
                overwrite.offset,
                &scratch.old_bytes[end - overwrite.bytes..end],
            );
            end -= overwrite.bytes;
        }
        for held in scratch.held.iter().rev() {
            if held.origin == Origin::Appended {
                // If others have appended since, the page stays as a free one.
                held.relation.length.try_take_back(held.page);
            }
            match held.origin {
                Origin::Appended | Origin::Reused => self.let_go_as_free(held),
                _ if held.is_changed => held.entry().latch.unlock(Outcome::Undone),
                _ => held.entry().latch.unlock(Outcome::Untouched),
            }
        }
        scratch.clear();
    }
}

impl Drop for Change<'_> {
    fn drop(&mut self) {
        if !self.is_committed {
            self.undo();
        }
    }
}

fn find_conflict(scratch: &mut Scratch) -> Option<Stall> {
    for index in 0..scratch.observed.len() {
        let Observed {
            ref relation,
            page,
            seen,
            ..
        } = scratch.observed[index];
        let is_unchanged = match (seen, relation.entry(page)) {
            (Seen::Page(word) | Seen::Free(word), Some(entry)) => entry.latch.validate(word),
            _ => page >= relation.pages(),
        };
        if is_unchanged {
            continue;
        }
        // Our own latch, or our own append, is no conflict.
        let relation = relation.clone();
        let is_ours = scratch
            .position(&relation, page)
            .is_some_and(|own| match seen {
                Seen::Page(word) | Seen::Free(word) => {
                    scratch.held[own].entry().latch.load().has_version_of(word)
                }
                Seen::PastTheEnd => scratch.held[own].origin == Origin::Appended,
            });
        if !is_ours {
            return Some(Stall {
                relation,
                page,
                obstacle: Obstacle::Conflict,
            });
        }
    }
    None
}

impl Worker {
    /// Counts a committed change's accesses and acts on their hints, now that no latch is held.
    /// Runs that were undone leave no trace, so they cannot make a page look popular.
    pub(super) fn follow_up(&self) {
        // Taken out, since readahead can wake a task that starts a change of its own.
        let mut scratch = self.scratch.take();
        for index in 0..scratch.observed.len() {
            let Observed {
                ref relation,
                page,
                seen,
                hint,
            } = scratch.observed[index];
            let relation = relation.clone();
            if let (Seen::Page(_), Some(entry), None) = (
                seen,
                relation.entry(page),
                scratch.position(&relation, page),
            ) {
                self.touch(&relation, self.table.row(&relation), entry, page, hint);
            }
        }
        for held in scratch.held.iter().filter(|held| !held.is_freed) {
            let Held {
                relation,
                page,
                hint,
                ..
            } = held;
            if held.origin == Origin::Resident {
                self.touch(
                    relation,
                    self.table.row(relation),
                    held.entry(),
                    *page,
                    *hint,
                );
            }
            if hint.strategy == Strategy::BulkWrite && held.is_changed {
                self.with_lane(|lane| {
                    if page.is_multiple_of(chunk_pages(lane)) {
                        write_behind(&self.shared, lane, self.partition, relation, *page);
                    }
                });
            }
        }
        scratch.clear();
        self.scratch.replace(scratch);
    }
}

//! Readahead for single accesses, which cannot say what comes next: it follows runs of misses.

use super::window::{RUN_PAGES, Window};
use crate::Strategy;
use crate::lane::Lane;
use crate::relation::Pinned;
use crate::shared::Shared;

/// A run that is reading ahead survives this many pages that were resident or passed over.
const MAX_GAP: u64 = 16;

#[derive(Clone, Copy)]
struct Run {
    serial: u64,
    last: u64,
    /// The first page that has not been read ahead.
    frontier: u64,
    length: u32,
    window: Window,
}

/// A worker's latest runs, the most recent first.
pub(crate) struct Runs([Run; 8]);

impl Default for Runs {
    fn default() -> Self {
        Self(
            [Run {
                serial: 0,
                last: 0,
                frontier: 0,
                length: 0,
                window: Window::CLOSED,
            }; 8],
        )
    }
}

impl Runs {
    /// Takes note of a miss, or of the first use of a page that was read ahead.
    pub fn observe(
        &mut self,
        shared: &Shared,
        lane: &mut Lane,
        relation: &Pinned,
        page: u64,
        strategy: Strategy,
    ) {
        let continues = |run: &Run| {
            run.serial == relation.serial
                && (run.last..=run.frontier.min(run.last + MAX_GAP)).contains(&page)
        };
        let found = self.0.iter().position(continues);
        // A new run replaces the oldest that has not started, so that strays do not end real ones.
        let stray = || self.0.iter().rposition(|run| run.length < 2);
        let position = found.or_else(stray).unwrap_or(self.0.len() - 1);
        self.0[..=position].rotate_right(1);
        let run = &mut self.0[0];
        if found.is_none() {
            *run = Run {
                serial: relation.serial,
                last: page,
                frontier: 0,
                length: 0,
                window: Window::CLOSED,
            };
        } else if page == run.last {
            return;
        }
        (run.last, run.frontier) = (page, run.frontier.max(page + 1));
        run.length = run.length.saturating_add(1);
        if strategy == Strategy::Normal && run.length < RUN_PAGES {
            return;
        }
        let room = run.window.room((run.frontier - page - 1) as usize);
        if room > 0 {
            let progress = lane.read_ahead(relation, (run.frontier..relation.pages()).take(room));
            run.frontier += progress.passed as u64;
            run.window.adapt(shared, progress.passed, progress.missed);
        }
    }
}

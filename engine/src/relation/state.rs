//! What all threads share about one relation.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64};

use crossbeam_utils::CachePadded;

use super::extents::Extents;
use super::length::Length;
use super::summary::{RANGE_PAGES, Summary, Trait};
use crate::page::Identity;
use crate::pool::{Entry, Outcome, Standing, Word};
use crate::segmented::Segmented;
use crate::volume::{Label, RelationRecord};
use crate::{Error, PageNumber, Result};

const NO_FREE_PAGES: u64 = u64::MAX;

/// `Stored` turns `Marked` before the first change. Either can end as `Dropped` or `Closed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// As the catalog on disk describes it.
    Stored,
    /// Open to changes, and to be emptied after a crash.
    Marked,
    Dropped,
    Closed,
}

/// Aligned so that the reference count of its `Arc` has a cache line to itself.
#[repr(C, align(128))]
pub(crate) struct RelationState {
    /// Unique in the process, and larger than that of any earlier user of the slot.
    pub serial: u64,
    /// A small index for per-thread tables, reused after a drop.
    pub slot: u32,
    phase: AtomicU8,
    truncations: AtomicU64,
    entries: Segmented<Entry, 4>,
    summary: Summary,
    pub extents: Extents,
    pub id: u64,
    pub kind: u32,
    pub name: String,
    volume: u128,
    pub length: CachePadded<Length>,
    /// No page below this is free.
    first_free: CachePadded<AtomicU64>,
}

impl RelationState {
    pub fn new(record: &RelationRecord, label: &Label, slot: u32) -> Result<Self> {
        static SERIALS: AtomicU64 = AtomicU64::new(1);
        let state = Self {
            serial: SERIALS.fetch_add(1, Relaxed),
            slot,
            phase: AtomicU8::new(if record.marked {
                Phase::Marked
            } else {
                Phase::Stored
            } as u8),
            truncations: AtomicU64::new(0),
            entries: Segmented::new(),
            summary: Summary::new(),
            extents: Extents::new(record, label.page_size)?,
            id: record.id,
            kind: record.kind,
            name: record.name.clone(),
            volume: label.volume,
            length: Length::new(record.pages).into(),
            first_free: AtomicU64::new(NO_FREE_PAGES).into(),
        };
        for &page in &record.free_pages {
            let latch = &state.entry_or_grow(page)?.latch;
            assert!(
                latch.try_lock(latch.load(), Standing::Ordinary),
                "nobody else has it yet"
            );
            state.note_free(page);
            latch.unlock(Outcome::Freed);
        }
        Ok(state)
    }

    /// The caller holds the volume's records, which keeps a stored relation as it is.
    pub fn record(&self) -> RelationRecord {
        let mut record = RelationRecord {
            id: self.id,
            name: self.name.clone(),
            kind: self.kind,
            geometry: self.extents.geometry,
            marked: matches!(self.phase(), Phase::Marked | Phase::Dropped),
            pages: 0,
            extents: Vec::new(),
            free_pages: Vec::new(),
        };
        if !record.marked {
            // An append that was too late for a close has not moved the length.
            record.pages = self.pages();
            record.extents = self.extents.places();
            let free = self
                .noted(0..record.pages, Trait::Free)
                .filter(|(_, entry)| entry.latch.load().is_free());
            record.free_pages = free.map(|(page, _)| page).collect();
        }
        record
    }

    #[inline]
    pub fn phase(&self) -> Phase {
        [Phase::Stored, Phase::Marked, Phase::Dropped, Phase::Closed]
            [usize::from(self.phase.load(SeqCst)) % 4]
    }

    pub fn set_phase(&self, phase: Phase) {
        self.phase.store(phase as u8, SeqCst);
    }

    /// The phase, unless it is a final one.
    #[inline]
    pub fn live_phase(&self) -> Result<Phase> {
        match self.phase() {
            Phase::Dropped => Err(Error::Dropped {
                relation: self.name.clone(),
            }),
            Phase::Closed => Err(Error::Closed),
            live => Ok(live),
        }
    }

    pub fn identity(&self, page: u64) -> Identity {
        Identity {
            volume: self.volume,
            relation: self.id,
            page,
        }
    }

    #[inline]
    pub fn entry(&self, page: u64) -> Option<&Entry> {
        self.entries.get(page)
    }

    /// The caller has checked `page` against the length.
    pub fn entry_or_grow(&self, page: u64) -> Result<&Entry> {
        self.summary.prepare(page)?;
        self.entries.get_or_grow(page)
    }

    /// The entry of a page that exists, or is latched by someone who may be making it.
    pub fn find(&self, page: u64) -> Result<(&Entry, Word)> {
        self.live_phase()?;
        if let Some(entry) = self.entry(page) {
            let word = entry.latch.load();
            if word.is_resident() || word.is_exclusive() {
                return Ok((entry, word));
            }
        }
        self.check_in_range(page)?;
        let entry = self.entry_or_grow(page)?;
        let word = entry.latch.load();
        if word.is_free() && !word.is_exclusive() {
            return Err(Error::PageFree {
                relation: self.name.clone(),
                page: PageNumber(page),
            });
        }
        Ok((entry, word))
    }

    pub fn check_in_range(&self, page: u64) -> Result<()> {
        let pages = self.pages();
        if page < pages {
            return Ok(());
        }
        self.live_phase()?;
        Err(Error::PageOutOfRange {
            relation: self.name.clone(),
            page: PageNumber(page),
            pages,
        })
    }

    #[inline]
    pub fn pages(&self) -> u64 {
        self.length.pages()
    }

    /// As [`Length::freeze`]. Reads that began earlier will not be published.
    pub fn freeze(&self, pages: u64) -> Result<u64, u64> {
        let old = self.length.freeze(pages)?;
        self.truncations.fetch_add(1, SeqCst);
        Ok(old)
    }

    /// A read loads this before the length, and again before it publishes.
    pub fn truncations(&self) -> u64 {
        self.truncations.load(SeqCst)
    }

    /// The caller holds the page's exclusive latch.
    #[inline]
    pub fn note(&self, page: u64, which: Trait) {
        self.summary.note(page, which);
    }

    /// The caller holds the page's exclusive latch, and will release it as freed.
    pub fn note_free(&self, page: u64) {
        self.note(page, Trait::Free);
        if page < self.first_free.load(SeqCst) {
            self.first_free.fetch_min(page, SeqCst);
        }
    }

    /// The pages among `pages` that may have the trait, in order. Tidies the summary as it goes.
    pub fn noted(&self, pages: Range<u64>, which: Trait) -> impl Iterator<Item = (u64, &Entry)> {
        self.summary.ranges(pages, which).flat_map(move |range| {
            self.sweep(range.start, which);
            range.filter_map(move |page| {
                let entry = self.entry(page)?;
                which
                    .may_hold_for(entry.latch.load())
                    .then_some((page, entry))
            })
        })
    }

    /// Forgets the range around `page` if none of it has the trait.
    pub fn sweep(&self, page: u64, which: Trait) {
        // Onwards from `page`, where a run of evictions leaves the nearest survivor.
        let neighbour = |step: u64| page - page % RANGE_PAGES + (page + step) % RANGE_PAGES;
        self.summary.sweep(page, which, || {
            (1..=RANGE_PAGES)
                .filter_map(|step| self.entry(neighbour(step)))
                .any(|entry| which.may_hold_for(entry.latch.load()))
        });
    }

    /// Latches the lowest free page that nobody else is taking.
    #[inline]
    pub fn try_lock_free_page(&self) -> Option<(u64, &Entry)> {
        let from = self.first_free.load(SeqCst);
        if from == NO_FREE_PAGES {
            None
        } else {
            self.search_free_pages(from)
        }
    }

    fn search_free_pages(&self, from: u64) -> Option<(u64, &Entry)> {
        let found = self
            .noted(from..self.pages(), Trait::Free)
            .find(|(_, entry)| {
                let word = entry.latch.load();
                word.is_free() && entry.latch.try_lock(word, Standing::Ordinary)
            });
        let next = found.map_or(NO_FREE_PAGES, |(page, _)| page + 1);
        if self
            .first_free
            .compare_exchange(from, next, SeqCst, SeqCst)
            .is_ok()
        {
            // Whoever freed a page behind the search saw the old hint and left it. Unless they
            // are about to see the new one, their page shows here, free or latched.
            let behind = from..found.map_or(self.pages(), |(page, _)| page);
            if let Some((page, _)) = self.noted(behind, Trait::Free).next() {
                self.first_free.fetch_min(page, SeqCst);
            }
        }
        found
    }
}

//! What a change has latched, read and overwritten. A worker reuses one of these.

use rustc_hash::FxHashMap;

use crate::Error;
use crate::pool::{Entry, FrameId, Word};
use crate::relation::{Pinned, RelationState};
use crate::worker::{Hint, Stall};

/// Up to this many held pages, a search beats an index.
const MAX_SEARCHED: usize = 16;
/// Buffers that one large change has grown past this are given back.
const MAX_KEPT_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Resident,
    /// Latched only to be freed, so it has no frame.
    OnDisk,
    Reused,
    Appended,
}

/// A page under the change's exclusive latch.
pub(super) struct Held {
    pub relation: Pinned,
    pub page: u64,
    pub frame: FrameId,
    pub origin: Origin,
    pub hint: Hint,
    /// It has passed the checks that come before a page may change.
    pub is_writable: bool,
    pub is_changed: bool,
    pub is_freed: bool,
    /// A `PageMut` for it exists.
    pub is_open: bool,
}

impl Held {
    pub fn new(relation: Pinned, page: u64, frame: FrameId, origin: Origin, hint: Hint) -> Self {
        let is_new = matches!(origin, Origin::Reused | Origin::Appended);
        Self {
            relation,
            page,
            frame,
            origin,
            hint,
            is_writable: is_new,
            is_changed: is_new,
            is_freed: false,
            is_open: false,
        }
    }

    pub fn entry(&self) -> &Entry {
        self.relation.entry(self.page).expect("it is latched")
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Seen {
    Page(Word),
    Free(Word),
    PastTheEnd,
}

/// An optimistic read, to be validated at commit.
pub(super) struct Observed {
    pub relation: Pinned,
    pub page: u64,
    pub seen: Seen,
    pub hint: Hint,
}

/// Bytes of a held page that were overwritten. The old ones are at the same rank in `old_bytes`.
pub(super) struct Overwrite {
    pub held: usize,
    pub offset: usize,
    pub bytes: usize,
}

#[derive(Default)]
pub(crate) struct Scratch {
    pub(super) held: Vec<Held>,
    pub(super) observed: Vec<Observed>,
    pub(super) overwrites: Vec<Overwrite>,
    pub(super) old_bytes: Vec<u8>,
    /// Why the change must run again, whatever its closure returns.
    pub(super) stall: Option<Stall>,
    /// Why the change must fail, whatever its closure returns.
    pub(super) failure: Option<Error>,
    /// Covers a prefix of `held`, and catches up when asked.
    index: FxHashMap<(u64, u64), usize>,
}

impl Scratch {
    pub(super) fn position(&mut self, relation: &RelationState, page: u64) -> Option<usize> {
        let key = |held: &Held| (held.relation.serial, held.page);
        if self.held.len() <= MAX_SEARCHED {
            return self
                .held
                .iter()
                .position(|held| key(held) == (relation.serial, page));
        }
        let known = self.index.len();
        self.index
            .extend(self.held[known..].iter().map(key).zip(known..));
        self.index.get(&(relation.serial, page)).copied()
    }

    pub(super) fn clear(&mut self) {
        if self
            .old_bytes
            .capacity()
            .max(64 * (self.held.capacity() + self.observed.capacity()))
            > MAX_KEPT_BYTES
        {
            *self = Self::default();
        }
        self.held.clear();
        self.observed.clear();
        self.overwrites.clear();
        self.old_bytes.clear();
        self.index.clear();
        (self.stall, self.failure) = (None, None);
    }
}

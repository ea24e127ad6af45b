//! Creating, marking, growing, truncating and dropping a relation.

use std::ops::Range;
use std::sync::Arc;

use super::{Phase, RelationOptions, RelationState, Trait};
use crate::pool::BATCH;
use crate::shared::Shared;
use crate::statistics::Event;
use crate::sync::Turn;
use crate::volume::{Growth, MAX_NAME_BYTES, RelationRecord};
use crate::{Error, PageNumber, Result};

/// The translation array of a relation this long takes a megabyte.
const LARGE_PAGES: u64 = 1 << 16;

impl Shared {
    pub fn create(&self, name: &str, options: &RelationOptions) -> Result<Arc<RelationState>> {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            let reason = format!(
                "it has {} bytes, and may have 1 to {MAX_NAME_BYTES}",
                name.len()
            );
            return Err(Error::setting("relation name", reason));
        }
        let record = RelationRecord {
            id: 0,
            name: name.to_owned(),
            kind: options.kind,
            geometry: self.geometry,
            // No catalog says otherwise yet, so this costs no write.
            marked: true,
            pages: 0,
            extents: Vec::new(),
            free_pages: Vec::new(),
        };
        let (volume, bytes) = (&self.volume, RelationRecord::catalog_bytes(name));
        self.with_space(|| volume.room.reserve(&volume.space, bytes, Growth::Allowed))?;
        let added = self.registry.add(record, &volume.label);
        added
            .inspect(|_| self.catalog_changed())
            .inspect_err(|_| volume.room.unreserve(bytes))
    }

    /// Makes it durable that the relation may differ from the disk.
    pub fn mark(&self, relation: &RelationState) -> Result<()> {
        if relation.live_phase()? == Phase::Stored {
            let mut records = self.volume.records();
            if relation.live_phase()? == Phase::Stored {
                records.mark(relation.id, || self.registry.contents())?;
                relation.set_phase(Phase::Marked);
            }
        }
        Ok(())
    }

    /// Adds the extent for `page`, waiting for a device to grow if need be.
    pub fn extend(&self, relation: &RelationState, page: u64) -> Result<()> {
        let extend = |growth| relation.extents.extend(&self.volume, page, growth);
        // Space that only awaits a catalog is cheaper than new space, if there is enough of it.
        let bytes = u64::from(self.volume.label.page_size) << relation.extents.geometry.cap_shift;
        if self.volume.room.released_bytes() >= bytes && !extend(Growth::Forbidden)? {
            self.write_catalog()?;
        }
        self.with_space(|| extend(Growth::Allowed)).map(drop)
    }

    /// Before it reports a full disk, frees what dropped relations left.
    fn with_space(&self, allocate: impl Fn() -> Result<bool>) -> Result<bool> {
        match allocate() {
            Err(Error::DiskFull { .. }) => {
                // Taking the records also waits for a catalog that is freeing space right now.
                let mut records = self.volume.records();
                if self.volume.room.released_bytes() > 0 && !self.is_closing() {
                    records.write_catalog(|| self.registry.contents())?;
                }
                drop(records);
                allocate()
            }
            other => other,
        }
    }

    pub fn truncate(&self, relation: &RelationState, pages: u64) -> Result<()> {
        let too_short = |length: u64| Error::PageOutOfRange {
            relation: relation.name.clone(),
            page: PageNumber(pages - 1),
            pages: length,
        };
        let turn = self.token.take();
        self.registry.check_owns(relation)?;
        match relation.pages() {
            length if length < pages => return Err(too_short(length)),
            // A stored relation would be marked for nothing.
            length if length == pages && relation.phase() == Phase::Stored => return Ok(()),
            _ => self.mark(relation)?,
        }
        let old_pages = relation.freeze(pages).map_err(too_short)?;
        self.discard(&turn, relation, pages..old_pages);
        // The mark is durable, so no root cares what these extents hold.
        self.volume
            .space
            .free(&relation.extents.cut(&self.volume, Some(pages)));
        relation.length.thaw();
        Ok(())
    }

    pub fn drop_relation(&self, relation: &RelationState) -> Result<()> {
        let turn = self.token.take();
        self.registry.check_owns(relation)?;
        // A stored relation must not vanish under a catalog or a mark that is being written.
        let records = (relation.phase() == Phase::Stored).then(|| self.volume.records());
        let was_stored = relation.phase() == Phase::Stored;
        self.registry.unname(relation);
        relation.set_phase(Phase::Dropped);
        drop(records);

        let (Ok(old_pages) | Err(old_pages)) = relation.freeze(0);
        self.discard(&turn, relation, 0..old_pages);
        let spans = relation.extents.cut(&self.volume, None);
        if was_stored {
            self.volume.room.release_later(&spans);
        } else {
            self.volume.space.free(&spans);
        }
        self.volume
            .room
            .unreserve(RelationRecord::catalog_bytes(&relation.name));
        self.registry.remove(relation);
        self.catalog_changed();
        if old_pages >= LARGE_PAGES {
            // A sleeping cleaner's pin would keep the translation array alive.
            self.inboxes.iter().for_each(|inbox| inbox.bell.ring());
        }
        Ok(())
    }

    /// Takes pages of a frozen relation out of the pool, once their latches and writes are done.
    fn discard(&self, _turn: &Turn<'_>, relation: &RelationState, pages: Range<u64>) {
        let (mut frames, mut wasted) = (Vec::new(), 0);
        // One past the end, where an append may have latched its entry and checked the capacity.
        for (_, entry) in relation.noted(pages.start..pages.end + 1, Trait::Resident) {
            let mut reservation = None;
            loop {
                let word = entry.latch.load();
                let (frame, was_unused) = (entry.frame(), entry.is_unused_readahead());
                if entry.latch.try_discard(word) {
                    frames.push(frame);
                    wasted += usize::from(was_unused);
                    break;
                }
                if !Trait::Resident.may_hold_for(word) {
                    break;
                }
                reservation.get_or_insert_with(|| entry.latch.reserve());
                entry.latch.wait_until(None, |word| !word.is_in_use());
            }
            if frames.len() == BATCH {
                self.pool.release_home(&std::mem::take(&mut frames));
            }
        }
        self.pool.release_home(&frames);
        if wasted > 0 {
            let table = self.tables.lend(self.pool.domains[0].node, None);
            table.row(relation).add(Event::ReadaheadWasted, wasted);
            self.tables.take_back(&table);
        }
    }
}

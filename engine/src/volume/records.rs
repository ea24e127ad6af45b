//! Writes the catalog and the roots.
//!
//! Every update writes two roots in a row, one to each slot, with a flush after each. A crash can
//! tear only one of them, and rot in either leaves the other.

use std::borrow::Borrow;
use std::sync::MutexGuard;

use nearpage_iodriver::Blocking;

use super::codec::BLOCK_BYTES;
use super::root::{MAX_MARKS, Root, slot_of, slot_offset};
use super::{Place, RelationRecord, Volume, catalog};
use crate::page::crc32c;
use crate::sync::lock;
use crate::{Error, Result};

/// An open volume's root claims this many ids ahead, so that none is used twice after a crash.
const IDS_AHEAD: u64 = 1 << 32;

/// All relations at one moment, and the id that the next will get.
pub(crate) struct Contents {
    pub relations: Vec<RelationRecord>,
    pub next_id: u64,
}

/// The right to write the volume's records. Its holder waits for no latch.
pub(crate) struct Records<'a> {
    volume: &'a Volume,
    root: MutexGuard<'a, Root>,
}

impl Volume {
    pub fn records(&self) -> Records<'_> {
        Records {
            volume: self,
            root: lock(&self.root),
        }
    }
}

impl Records<'_> {
    /// Durably notes that a relation of the catalog is about to differ from the disk.
    pub fn mark(&mut self, id: u64, contents: impl FnOnce() -> Contents) -> Result<()> {
        if self.root.marks.len() >= MAX_MARKS {
            self.write_catalog(contents)?;
        }
        let mut io = Blocking::new(&*self.volume.storage)?;
        self.root.marks.push(id);
        self.write_both_slots(&mut io, None)
    }

    pub fn write_catalog<C: Borrow<Contents>>(
        &mut self,
        contents: impl FnOnce() -> C,
    ) -> Result<()> {
        self.replace_catalog(contents, true)
    }

    /// Records a clean close. Every page of `contents` has been written.
    pub fn close(&mut self, contents: impl FnOnce() -> Contents) -> Result<()> {
        self.replace_catalog(contents, false)
    }

    fn replace_catalog<C: Borrow<Contents>>(
        &mut self,
        contents: impl FnOnce() -> C,
        is_open: bool,
    ) -> Result<()> {
        let volume = self.volume;
        let mut io = Blocking::new(&*volume.storage)?;
        // First, so that all of these were released before the contents are taken.
        let released = volume.room.take_released();
        let contents = contents();
        let Contents { relations, next_id } = contents.borrow();
        let mut bytes = catalog::encode(self.root.devices, relations);
        let areas = volume.room.areas();
        if areas.iter().any(|area| area.bytes < bytes.len() as u64) {
            let device = volume.device_name(0).to_owned();
            return Err(Error::DamagedVolume {
                device,
                reason: "its catalog has outgrown its room".into(),
            });
        }
        // The pages, and the devices' sizes, must be durable before a root speaks of them.
        volume.flush_with(&mut io)?;
        *self.root = Root {
            is_open,
            id_limit: next_id + if is_open { IDS_AHEAD } else { 0 },
            areas,
            catalog_bytes: bytes.len() as u64,
            catalog_checksum: crc32c(&bytes),
            marks: Vec::new(),
            ..*self.root
        };
        bytes.resize(bytes.len().next_multiple_of(BLOCK_BYTES), 0);
        self.write_both_slots(&mut io, Some(&bytes))?;
        volume.space.free(&released);
        Ok(())
    }

    fn write_both_slots(&mut self, io: &mut Blocking, catalog: Option<&[u8]>) -> Result<()> {
        for _ in 0..2 {
            self.root.generation += 1;
            let root = &*self.root;
            self.volume.unless_failed(|| {
                // The root holds the catalog's checksum, so the two need no flush between them.
                if let Some(bytes) = catalog {
                    let Place { device, offset } = root.area().place;
                    io.write(device, offset, bytes)?;
                }
                let (offset, block) = (slot_offset(slot_of(root.generation)) as u64, root.encode());
                Ok((0..root.devices).try_for_each(|device| io.write(device, offset, &block))?)
            })?;
            self.volume.flush_with(io)?;
        }
        Ok(())
    }
}

//! The root: the block that says which catalog is current. Every device has two slots for it.

use super::catalog::{decode_place, encode_place};
use super::codec::{BLOCK_BYTES, Reader, Writer};
use super::geometry::{MAX_DEVICE_BYTES, MAX_DEVICES, Span};

const MAGIC: &[u8; 8] = b"NEARROOT";
const IS_OPEN: u32 = 1;
/// What fits in the block, with room left for later fields.
pub(super) const MAX_MARKS: usize = 448;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Root {
    pub volume: u128,
    /// Its parity is the slot.
    pub generation: u64,
    pub devices: usize,
    /// False only after a clean close.
    pub is_open: bool,
    /// No relation has ever had this id or a higher one.
    pub id_limit: u64,
    /// Where each slot keeps its copy of the catalog.
    pub areas: [Span; 2],
    pub catalog_bytes: u64,
    pub catalog_checksum: u32,
    /// Relations marked since the catalog was written.
    pub marks: Vec<u64>,
}

pub(super) fn slot_of(generation: u64) -> usize {
    (generation % 2) as usize
}

pub(super) fn slot_offset(slot: usize) -> usize {
    (1 + slot) * BLOCK_BYTES
}

impl Root {
    pub fn before_the_first(volume: u128, devices: usize, areas: [Span; 2]) -> Self {
        Self {
            volume,
            generation: 0,
            devices,
            is_open: true,
            id_limit: 0,
            areas,
            catalog_bytes: 0,
            catalog_checksum: 0,
            marks: Vec::new(),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer::default();
        out.bytes(MAGIC)
            .u128(self.volume)
            .u64(self.generation)
            .u32(self.devices as u32);
        out.u32(if self.is_open { IS_OPEN } else { 0 })
            .u64(self.id_limit);
        for area in self.areas {
            encode_place(area.place, &mut out);
            out.u64(area.bytes);
        }
        out.u64(self.catalog_bytes)
            .u32(self.catalog_checksum)
            .u32(self.marks.len() as u32);
        for &id in &self.marks {
            out.u64(id);
        }
        out.into_block()
    }

    /// The copy of the catalog that goes with this root.
    pub fn area(&self) -> Span {
        self.areas[slot_of(self.generation)]
    }

    /// Reads one slot of a device's header.
    pub fn decode(header: &[u8], slot: usize, volume: u128) -> Option<Self> {
        let mut input = Reader::of_block(&header[slot_offset(slot)..][..BLOCK_BYTES])?;
        let is_ours = input.bytes(MAGIC.len())? == MAGIC && input.u128()? == volume;
        let (generation, devices) = (input.u64()?, input.u32()? as usize);
        let (flags, id_limit) = (input.u32()?, input.u64()?);
        let mut area = || {
            Some(Span {
                place: decode_place(&mut input, devices)?,
                bytes: input.u64()?,
            })
        };
        let areas = [area()?, area()?];
        let (catalog_bytes, catalog_checksum, count) = (input.u64()?, input.u32()?, input.u32()?);
        let marks = input.list(count.into(), Reader::u64)?;
        let sound = is_ours
            && slot_of(generation) == slot
            && generation.max(id_limit) < 1 << 63
            && devices <= MAX_DEVICES
            && catalog_bytes > 0
            && areas.iter().all(|area| {
                area.bytes.is_multiple_of(BLOCK_BYTES as u64)
                    && (catalog_bytes..MAX_DEVICE_BYTES).contains(&area.bytes)
            });
        let is_open = flags & IS_OPEN != 0;
        sound.then_some(Self {
            volume,
            generation,
            devices,
            is_open,
            id_limit,
            areas,
            catalog_bytes,
            catalog_checksum,
            marks,
        })
    }
}

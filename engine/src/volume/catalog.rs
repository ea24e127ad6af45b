//! The catalog: the device table, and each relation with its extents and free pages.

use std::collections::HashSet;
use std::ops::Range;

use super::codec::{BLOCK_BYTES, Reader, Writer};
use super::geometry::{Geometry, MAX_DEVICE_BYTES, MAX_EXTENT_BYTES, MAX_PAGES, Place, Span};

pub(crate) const MAX_NAME_BYTES: usize = 255;
const MARKED: u8 = 1;
/// Free pages are stored as a bitmap for each group of this many pages that has any.
const GROUP_PAGES: u64 = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RelationRecord {
    pub id: u64,
    pub name: String,
    pub kind: u32,
    pub geometry: Geometry,
    /// The relation may differ from the disk. Its record is then that of an empty one.
    pub marked: bool,
    pub pages: u64,
    pub extents: Vec<Place>,
    /// In ascending order.
    pub free_pages: Vec<u64>,
}

impl Geometry {
    /// The most that these extents add to the catalog, whichever of their pages are free.
    pub fn catalog_bytes(self, extents: Range<u64>) -> u64 {
        extents
            .map(|extent| 12 + 16 * self.pages_in(extent).div_ceil(GROUP_PAGES))
            .sum()
    }
}

impl RelationRecord {
    /// The most that a relation takes before its extents.
    pub fn catalog_bytes(name: &str) -> u64 {
        39 + name.len() as u64
    }

    pub fn spans(&self, page_size: u32) -> impl Iterator<Item = Span> {
        let bytes = move |extent: u64| self.geometry.pages_in(extent) * u64::from(page_size);
        self.extents
            .iter()
            .zip(0..)
            .map(move |(&place, extent)| Span {
                place,
                bytes: bytes(extent),
            })
    }

    pub fn empty(&mut self) {
        (self.pages, self.extents, self.free_pages) = (0, Vec::new(), Vec::new());
    }

    fn encode(&self, out: &mut Writer) {
        out.u64(self.id)
            .u32(self.kind)
            .u8(if self.marked { MARKED } else { 0 });
        out.u8(self.geometry.cap_shift as u8)
            .u8(self.name.len() as u8)
            .bytes(self.name.as_bytes());
        out.u64(self.pages).u64(self.extents.len() as u64);
        self.extents
            .iter()
            .for_each(|&place| encode_place(place, out));
        let groups = || {
            self.free_pages
                .chunk_by(|a, b| a / GROUP_PAGES == b / GROUP_PAGES)
        };
        out.u64(groups().count() as u64);
        for group in groups() {
            let bits = group
                .iter()
                .fold(0, |bits, page| bits | 1 << (page % GROUP_PAGES));
            out.u64(group[0] / GROUP_PAGES).u64(bits);
        }
    }

    fn decode(input: &mut Reader<'_>, page_size: u32, devices: usize) -> Option<Self> {
        let (id, kind, flags) = (input.u64()?, input.u32()?, input.u8()?);
        let geometry = Geometry {
            cap_shift: input.u8()?.into(),
        };
        let name_bytes = input.u8()?.into();
        let name = str::from_utf8(input.bytes(name_bytes)?).ok()?.to_owned();
        let (pages, count) = (input.u64()?, input.u64()?);
        let extents = input.list(count, |input| decode_place(input, devices))?;
        let count = input.u64()?;
        let mut free_pages = Vec::new();
        for (group, bits) in input.list(count, |input| Some((input.u64()?, input.u64()?)))? {
            let first = group.checked_mul(GROUP_PAGES)?;
            free_pages.extend(
                (0..GROUP_PAGES)
                    .filter(|bit| bits >> bit & 1 == 1)
                    .map(|bit| first + bit),
            );
        }
        let sound = flags & !MARKED == 0
            && geometry.cap_shift <= (MAX_EXTENT_BYTES / u64::from(page_size)).ilog2()
            && pages <= MAX_PAGES.min(geometry.start_of(extents.len() as u64))
            && free_pages.is_sorted_by(|a, b| a < b)
            && free_pages.last().is_none_or(|&last| last < pages);
        let marked = flags == MARKED;
        sound.then_some(Self {
            id,
            name,
            kind,
            geometry,
            marked,
            pages,
            extents,
            free_pages,
        })
    }
}

pub(super) fn encode_place(place: Place, out: &mut Writer) {
    out.u32(place.device as u32).u64(place.offset);
}

pub(super) fn decode_place(input: &mut Reader<'_>, devices: usize) -> Option<Place> {
    let (device, offset) = (input.u32()? as usize, input.u64()?);
    (device < devices && offset.is_multiple_of(BLOCK_BYTES as u64) && offset < MAX_DEVICE_BYTES)
        .then_some(Place { device, offset })
}

/// What an empty catalog takes.
pub(super) fn base_bytes(devices: usize) -> u64 {
    16 + 8 * devices as u64
}

pub(super) fn encode(devices: usize, relations: &[RelationRecord]) -> Vec<u8> {
    let mut out = Writer::default();
    out.u64(devices as u64);
    for index in 0..devices as u32 {
        // The second field is the device's role. Format 1 has one: 0, it holds extents.
        out.u32(index).u32(0);
    }
    out.u64(relations.len() as u64);
    relations
        .iter()
        .for_each(|relation| relation.encode(&mut out));
    out.0
}

pub(super) fn decode(bytes: &[u8], page_size: u32, devices: usize) -> Option<Vec<RelationRecord>> {
    let mut input = Reader(bytes);
    let count = input.u64()?;
    let table = input.list(count, |input| Some((input.u32()?, input.u32()?)))?;
    let count = input.u64()?;
    let relations = input.list(count, |input| {
        RelationRecord::decode(input, page_size, devices)
    })?;
    let (mut ids, mut names) = (HashSet::new(), HashSet::new());
    let sound = table
        .into_iter()
        .eq((0..devices as u32).map(|index| (index, 0)))
        && relations
            .iter()
            .all(|relation| ids.insert(relation.id) && names.insert(&relation.name));
    sound.then_some(relations)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> RelationRecord {
        let geometry = Geometry { cap_shift: 7 };
        RelationRecord {
            id: 3,
            name: "größe".into(),
            kind: 9,
            geometry,
            marked: false,
            pages: geometry.start_of(9),
            extents: (0..9)
                .map(|n| Place {
                    device: n % 2,
                    offset: (n as u64 + 1) << 20,
                })
                .collect(),
            free_pages: (0..geometry.start_of(9)).step_by(3).collect(),
        }
    }

    #[test]
    fn catalog_reads_back_and_stays_within_the_space_set_aside() {
        let record = sample();
        let bytes = encode(2, std::slice::from_ref(&record));
        let extents = record.geometry.catalog_bytes(0..9);
        let bound = base_bytes(2) + RelationRecord::catalog_bytes(&record.name) + extents;
        assert!(bytes.len() as u64 <= bound);
        assert_eq!(decode(&bytes, 4096, 2), Some(vec![record]));
    }

    #[test]
    fn mangled_catalog_is_refused_or_sound() {
        let bytes = encode(2, &[sample()]);
        for length in 0..bytes.len() {
            assert_eq!(decode(&bytes[..length], 4096, 2), None);
        }
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let mut mangled = bytes.clone();
            for _ in 0..random.usize(1..4) {
                mangled[random.usize(..bytes.len())] = random.u8(..);
            }
            for record in decode(&mangled, 4096, 2).unwrap_or_default() {
                let bytes: u64 = record.spans(4096).map(|span| span.bytes).sum();
                assert!(record.pages * 4096 <= bytes);
            }
        }
    }
}

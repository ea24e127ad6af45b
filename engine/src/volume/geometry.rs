//! Where a relation's pages lie. Extents hold 4, 4, 8, 16... pages up to a cap, and the cap from
//! then on, so a page's extent is found by arithmetic.

const FIRST_SHIFT: u32 = 2;
/// Page numbers have 64 bits on disk. This limit is the translation array's.
pub(crate) const MAX_PAGES: u64 = 1 << 40;
pub(crate) const MAX_EXTENT_BYTES: u64 = 1 << 30;
pub(crate) const MAX_DEVICES: usize = 256;
pub(super) const MAX_DEVICE_BYTES: u64 = 1 << 60;

/// A byte on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub device: usize,
    pub offset: u64,
}

impl Place {
    /// One word, since an offset's low 12 bits are zero.
    pub fn pack(self) -> u64 {
        self.offset | self.device as u64
    }

    pub fn unpack(word: u64) -> Self {
        Self {
            device: (word & 0xfff) as usize,
            offset: word & !0xfff,
        }
    }
}

/// Consecutive bytes on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub place: Place,
    pub bytes: u64,
}

impl Span {
    pub fn end(self) -> u64 {
        self.place.offset + self.bytes
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Geometry {
    /// The largest extent holds `1 << cap_shift` pages.
    pub cap_shift: u32,
}

impl Geometry {
    fn first_shift(self) -> u32 {
        FIRST_SHIFT.min(self.cap_shift)
    }

    /// How many extents come before the one that starts at page `1 << cap_shift`.
    fn ramp(self) -> u64 {
        u64::from(self.cap_shift - self.first_shift()) + 1
    }

    pub fn extent_of(self, page: u64) -> u64 {
        match (page >> self.cap_shift, page >> self.first_shift()) {
            (_, 0) => 0,
            (0, small) => u64::from(small.ilog2()) + 1,
            (full, _) => self.ramp() + full - 1,
        }
    }

    /// The first page of an extent, which is also how many pages fit in those before it.
    pub fn start_of(self, extent: u64) -> u64 {
        match extent {
            0 => 0,
            _ if extent < self.ramp() => 1 << (u64::from(self.first_shift()) + extent - 1),
            _ => (extent - self.ramp() + 1) << self.cap_shift,
        }
    }

    pub fn pages_in(self, extent: u64) -> u64 {
        self.start_of(extent + 1) - self.start_of(extent)
    }

    pub fn extents_for(self, pages: u64) -> u64 {
        pages
            .checked_sub(1)
            .map_or(0, |last| self.extent_of(last) + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extents_double_to_the_cap_and_hold_each_page_once() {
        let sizes = |cap_shift| {
            (0..7)
                .map(|n| Geometry { cap_shift }.pages_in(n))
                .collect::<Vec<_>>()
        };
        assert_eq!(sizes(5), [4, 4, 8, 16, 32, 32, 32]);
        assert_eq!(sizes(0), [1; 7]);
        for geometry in (0..12).map(|cap_shift| Geometry { cap_shift }) {
            for page in (0..10_000).chain([MAX_PAGES - 1]) {
                let extent = geometry.extent_of(page);
                assert!((geometry.start_of(extent)..geometry.start_of(extent + 1)).contains(&page));
            }
        }
    }
}

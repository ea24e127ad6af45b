//! A relation's extents: read without a lock, and changed under one.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::Result;
use crate::support::segmented::Segmented;
use crate::support::sync::lock;
use crate::volume::{Geometry, Growth, Place, RelationRecord, Span, Volume};

pub(crate) struct Extents {
    pub geometry: Geometry,
    page_size: u64,
    /// Different relations start their stripes on different devices.
    first_stripe: u64,
    /// Truncate leaves old places behind. A read that uses one is never published.
    places: Segmented<AtomicU64, 2>,
    /// How many pages fit.
    capacity: AtomicU64,
    /// How many extents there are, or `None` once the relation is dropped. No I/O happens under it.
    count: Mutex<Option<u64>>,
}

impl Extents {
    pub(super) fn new(record: &RelationRecord, page_size: u32) -> Result<Self> {
        let places = Segmented::<AtomicU64, 2>::new();
        for (place, extent) in record.extents.iter().zip(0..) {
            places.get_or_grow(extent)?.store(place.pack(), Relaxed);
        }
        let count = record.extents.len() as u64;
        Ok(Self {
            geometry: record.geometry,
            page_size: page_size.into(),
            first_stripe: record.id,
            places,
            capacity: record.geometry.start_of(count).into(),
            count: Mutex::new(Some(count)),
        })
    }

    #[inline]
    pub fn capacity(&self) -> u64 {
        self.capacity.load(SeqCst)
    }

    pub fn span(&self, extent: u64) -> Span {
        let word = self
            .places
            .get(extent)
            .expect("the extent exists or once did")
            .load(Relaxed);
        Span {
            place: Place::unpack(word),
            bytes: self.geometry.pages_in(extent) * self.page_size,
        }
    }

    /// Where a page is that has been below the length.
    pub fn place_of(&self, page: u64) -> Place {
        let extent = self.geometry.extent_of(page);
        let Place { device, offset } = self.span(extent).place;
        Place {
            device,
            offset: offset + (page - self.geometry.start_of(extent)) * self.page_size,
        }
    }

    /// Whether `page` follows the page before it on a device.
    pub fn continues_at(&self, page: u64) -> bool {
        self.geometry.start_of(self.geometry.extent_of(page)) != page
    }

    /// Adds the extent that holds `page`, if that is the next. False if a device must grow first.
    pub fn extend(&self, volume: &Volume, page: u64, growth: Growth) -> Result<bool> {
        let extent = self.geometry.extent_of(page);
        if *lock(&self.count) != Some(extent) {
            return Ok(true);
        }
        let slot = self.places.get_or_grow(extent)?;
        let catalog_bytes = self.geometry.catalog_bytes(extent..extent + 1);
        if !volume.room.reserve(&volume.space, catalog_bytes, growth)? {
            return Ok(false);
        }
        let bytes = self.geometry.pages_in(extent) * self.page_size;
        let allocated = volume
            .space
            .allocate(self.first_stripe + extent, bytes, growth);
        if let Ok(Some(span)) = allocated {
            let mut count = lock(&self.count);
            if *count == Some(extent) {
                slot.store(span.place.pack(), Relaxed);
                *count = Some(extent + 1);
                self.capacity
                    .store(self.geometry.start_of(extent + 1), SeqCst);
                return Ok(true);
            }
            // Another thread was quicker.
            volume.space.free(&[span]);
        }
        volume.room.unreserve(catalog_bytes);
        Ok(allocated?.is_some())
    }

    /// Gives up the extents that `pages` pages do not need, or all for good if that is `None`.
    pub fn cut(&self, volume: &Volume, pages: Option<u64>) -> Vec<Span> {
        let mut count = lock(&self.count);
        let kept = pages.map(|pages| self.geometry.extents_for(pages));
        let gone = kept.unwrap_or(0)..count.unwrap_or(0);
        self.capacity
            .store(self.geometry.start_of(gone.start), SeqCst);
        *count = kept;
        volume
            .room
            .unreserve(self.geometry.catalog_bytes(gone.clone()));
        gone.map(|extent| self.span(extent)).collect()
    }
}

//! The analysis pass: it finds the end of a volume's log, and replays the catalog records.
//! Nothing here writes, so a volume that is refused is left as it was.

use std::collections::VecDeque;
use std::ops::{ControlFlow, Range};

use rustc_hash::{FxHashMap, FxHashSet};

use super::memory::release_heap;
use crate::page::{Identity, LastChange};
use crate::progress::ProgressObserver;
use crate::volume::{BLOCK_BYTES, Crew, IoQueue, RelationRecord, VolumeHeaders};
use crate::wal::{
    Base, Body, CatalogChange, LogPoint, LogReader, LostEpochs, MAX_IN_FLIGHT, Record,
    RecordLimits, ReplayError, StoredGroup, replay,
};
use crate::{Error, PageNumber, Result, Step};

pub(crate) struct Analysis {
    /// Its catalog stands at the end of the log.
    pub headers: VolumeHeaders,
    pub end: LogPoint,
    /// The groups that may have been in flight together, so that no later block need vouch for them.
    pub last_groups: Range<u64>,
    pub records: u64,
    largest_group_blocks: u64,
    /// The last epoch in which a page was written directly, by relation and page. Its earlier records are of a page
    /// that was freed, and no later record would erase what they did.
    barriers: FxHashMap<(u64, u64), u64>,
    /// For a salvage, the epochs that the log has lost.
    lost_epochs: Option<LostEpochs>,
}

/// What this pass needs of a group, which any thread can work out.
#[derive(Default)]
struct Digest {
    records: u64,
    catalog_records: Vec<u8>,
    /// The relations that lose a page.
    losers: Vec<u64>,
    direct_pages: Vec<(u64, u64)>,
}

impl Digest {
    fn of(mut bytes: &[u8], limits: RecordLimits) -> Result<Self, ReplayError> {
        let mut digest = Self::default();
        for record in Record::all(bytes, limits) {
            let Record {
                relation,
                body,
                bytes: length,
                ..
            } = record?;
            let encoded = bytes
                .split_off(..length)
                .expect("it was decoded from these");
            digest.records += 1;
            match body {
                Body::Page(change, _) if change.base == Base::Stored => {
                    digest.direct_pages.push((relation, change.page))
                }
                Body::Catalog(change) => {
                    digest.catalog_records.extend_from_slice(encoded);
                    let is_loss = matches!(
                        change,
                        CatalogChange::Free { .. } | CatalogChange::Truncate { .. }
                    );
                    digest.losers.extend(is_loss.then_some(relation));
                }
                _ => {}
            }
        }
        Ok(digest)
    }
}

impl Analysis {
    pub fn of(
        headers: VolumeHeaders,
        crew: &Crew,
        queue: &mut IoQueue,
        progress: &ProgressObserver,
    ) -> Result<Self> {
        let (reader, start) = (LogReader::of(&headers), headers.superblock.log.start);
        let mut analysis = Self {
            headers,
            end: LogPoint::default(),
            last_groups: 0..0,
            records: 0,
            largest_group_blocks: 0,
            barriers: FxHashMap::default(),
            lost_epochs: None,
        };
        let (limits, mut last_starts, mut losers) =
            (analysis.bounds(), VecDeque::new(), FxHashSet::default());
        let digest = |groups: Vec<StoredGroup>| -> Vec<_> {
            groups
                .iter()
                .map(|group| {
                    (
                        group.epoch,
                        group.positions.clone(),
                        Digest::of(&group.records, limits),
                    )
                })
                .collect()
        };
        analysis.end = reader.read(crew, queue, digest, |_, digests, count, read_bytes| {
            for (
                epoch,
                Range {
                    start: position,
                    end,
                },
                digest,
            ) in digests.into_iter().take(count)
            {
                analysis.largest_group_blocks = analysis.largest_group_blocks.max(end - position);
                let applied = digest.and_then(|digest| {
                    analysis.records += digest.records;
                    losers.extend(digest.losers);
                    // A relation that has lost no page has no earlier records of a new one, so a load needs no barriers.
                    let reused = digest
                        .direct_pages
                        .into_iter()
                        .filter(|(relation, _)| losers.contains(relation));
                    analysis.barriers.extend(reused.map(|page| (page, epoch)));
                    replay(
                        &mut analysis.headers.catalog,
                        &digest.catalog_records,
                        limits,
                        None,
                    )
                });
                applied.map_err(|error| reader.refuse(position, error))?;
                if last_starts.len() as u64 == MAX_IN_FLIGHT {
                    last_starts.pop_front();
                }
                last_starts.push_back(position);
            }
            progress.report(Step::ReadingLog, read_bytes, reader.bytes());
            Ok(ControlFlow::Continue(()))
        })?;
        analysis.last_groups =
            last_starts.front().map_or(start, |&first| first)..analysis.end.position;
        analysis.headers.check_catalog(analysis.end.epoch)?;
        release_heap(&analysis);
        Ok(analysis)
    }

    /// For a salvage, whose caller replays the catalog records of what is left of the log.
    pub(super) fn of_damaged(
        headers: VolumeHeaders,
        end: LogPoint,
        lost_epochs: LostEpochs,
    ) -> Self {
        Self {
            headers,
            end,
            last_groups: 0..0,
            records: 0,
            largest_group_blocks: 0,
            barriers: FxHashMap::default(),
            lost_epochs: Some(lost_epochs),
        }
    }

    /// The length of a page's relation, if a record of this epoch may matter to the page as it is at the end of the log.
    pub fn length_if_needed(&self, id: u64, page: u64, epoch: u64) -> Option<u64> {
        let relation = self.headers.catalog.relations.get(&id)?;
        let is_past_barrier = self
            .barriers
            .get(&(id, page))
            .is_none_or(|&barrier| epoch >= barrier);
        (relation.is_logged && relation.has_page(page) && is_past_barrier).then_some(relation.pages)
    }

    pub fn bounds(&self) -> RecordLimits {
        RecordLimits::of(
            &self.headers.label,
            self.headers.catalog.roles,
            self.headers.superblock.generation,
        )
    }

    /// Another pass over the same groups.
    pub fn reader(&self) -> LogReader {
        LogReader::of(&self.headers)
            .until(self.end.position)
            .without(self.lost_epochs.clone())
    }

    pub fn log_blocks(&self) -> u64 {
        self.end.position - self.headers.superblock.log.start
    }

    /// The most that another pass's threads can hold in whole epochs, with two jobs each.
    pub fn held_epoch_bytes(&self, crew: &Crew) -> u64 {
        let blocks = 2 * crew.threads() as u64 * self.largest_group_blocks;
        blocks.min(self.log_blocks()) * BLOCK_BYTES as u64
    }

    pub fn identity(&self, relation: u64, page: u64) -> Identity {
        Identity {
            volume: self.headers.label.volume,
            relation,
            page,
        }
    }

    pub fn unreadable_page(&self, relation: &RelationRecord, page: u64, cause: &Error) -> Error {
        let location = relation.location_of(page, self.headers.label.page_size);
        let (name, offset) = (&relation.name, location.offset);
        Error::DamagedVolume {
            device: self.headers.device_name(location.device),
            reason: format!(
                "page {page} of relation {name:?} at byte {offset} is unreadable: {cause}"
            ),
        }
    }

    /// Whether the log holds every change that a page's header says it has. See `volume::timelines`.
    pub fn admits(&self, page: &[u8]) -> bool {
        let last = LastChange::of(page);
        last.epoch <= self.end.epoch && self.headers.timelines.admit(last)
    }

    pub fn damaged_page(
        &self,
        relation: &RelationRecord,
        page: u64,
        is_ahead_of_log: bool,
    ) -> Error {
        let location = relation.location_of(page, self.headers.label.page_size);
        Error::DamagedPage {
            relation: relation.name.clone(),
            page: PageNumber(page),
            device: self.headers.device_name(location.device),
            offset: location.offset,
            is_ahead_of_log,
        }
    }
}

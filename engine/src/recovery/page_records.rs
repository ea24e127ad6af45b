//! The log's page records in memory, and how they rebuild a page.
//!
//! A crash may tear a page, so what the device holds is a mix of the sectors of its versions since the
//! checkpoint. Those versions differ only in bytes that some record sets. So all records are applied, whatever
//! the page's header says, and the last one's checksum tells whether the rest of the page was sound. That is
//! why the log needs no full page images. A record moves only bytes that an earlier one has set, so that holds for moves too.

use std::ops::{ControlFlow, Range};
use std::ptr;

use super::Analysis;
use crate::budget::free_bytes;
use crate::page::{HEADER_BYTES, LastChange};
use crate::pool::prefetch_line;
use crate::progress::ProgressObserver;
use crate::volume::{Crew, IoQueue, RelationRecord};
use crate::wal::{Base, Body, Edits, PageChange, Record, StoredGroup};
use crate::{Error, Result, Step};

/// The processor fetches the rest of a longer record by itself.
const PREFETCHED_LINES: usize = 8;

/// One record of a page. `E` has its edits, or says where they are.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct PageRecord<E> {
    pub relation: u64,
    pub change: PageChange,
    pub epoch: u64,
    pub stamp: u64,
    pub(super) edits: E,
}

impl<E> PageRecord<E> {
    pub fn target(&self) -> (u64, u64) {
        (self.relation, self.change.page)
    }

    fn with_edits<F>(&self, edits: F) -> PageRecord<F> {
        PageRecord {
            relation: self.relation,
            change: self.change,
            epoch: self.epoch,
            stamp: self.stamp,
            edits,
        }
    }

    /// Sorts by page, and then in order of replay.
    pub fn sort(records: &mut [Self]) {
        records.sort_unstable_by_key(|record| (record.target(), record.epoch, record.stamp));
    }
}

impl PageRecord<&[u8]> {
    /// Starts to load its edits. A page's records lie in many windows, so each would wait for memory in turn.
    pub(super) fn prefetch(&self) {
        let lines = self.edits.iter().step_by(64).take(PREFETCHED_LINES);
        (lines.chain(self.edits.last())).for_each(|byte| prefetch_line(ptr::from_ref(byte).cast()));
    }

    /// Applies its edits to a page, and leaves the header as it is.
    pub(super) fn apply(&self, bytes: &mut [u8]) {
        if self.change.base == Base::Zeros {
            bytes.fill(0);
        }
        Edits(self.edits).for_each(|edit| edit.apply(&mut bytes[HEADER_BYTES..]));
    }

    /// The header that its page has after it.
    pub(super) fn header(&self, analysis: &Analysis) -> [u8; HEADER_BYTES] {
        analysis
            .identity(self.relation, self.change.page)
            .header(LastChange {
                stamp: self.stamp,
                epoch: self.epoch,
                checksum: self.change.checksum,
                timeline: analysis.headers.timelines.tag_of(self.epoch),
            })
    }
}

/// Visits an epoch's records of those pages that exist at the end of the log, as its catalog has it, each with its
/// relation's length. A page that was freed, cut off or dropped and exists again has a later record that starts it afresh.
pub(super) fn for_each_needed<'a>(
    (epoch, records): (u64, &'a [u8]),
    analysis: &Analysis,
    mut visit: impl FnMut(PageRecord<&'a [u8]>, u64),
) {
    for record in Record::all(records, analysis.bounds()).flatten() {
        if let Body::Page(change, Edits(edits)) = record.body
            && let Some(pages) = analysis.length_if_needed(record.relation, change.page, epoch)
        {
            let record = PageRecord {
                relation: record.relation,
                change,
                epoch,
                stamp: record.stamp,
                edits,
            };
            visit(record, pages);
        }
    }
}

/// The index of a group, and a range of its bytes.
type Place = (usize, Range<usize>);

/// The page records of a whole log, for those who look pages up in it and write nothing.
pub(crate) struct PageRecords {
    groups: Vec<Vec<u8>>,
    records: Vec<PageRecord<Place>>,
}

impl PageRecords {
    fn of(groups: Vec<StoredGroup>, analysis: &Analysis) -> Self {
        let mut records = Vec::new();
        for (index, group) in groups.iter().enumerate() {
            for_each_needed((group.epoch, &group.records), analysis, |record, _| {
                let start = record.edits.as_ptr().addr() - group.records.as_ptr().addr();
                records.push(record.with_edits((index, start..start + record.edits.len())));
            });
        }
        Self {
            groups: groups.into_iter().map(|group| group.records).collect(),
            records,
        }
    }

    /// This counts each record twice, since it is copied to be sorted.
    fn memory_bytes(&self) -> u64 {
        let records = self.records.capacity() + self.records.len();
        (self.groups.iter().map(Vec::capacity).sum::<usize>()
            + records * size_of::<PageRecord<Place>>()) as u64
    }

    fn resolve(&self, record: &PageRecord<Place>) -> PageRecord<&[u8]> {
        let (group, bytes) = record.edits.clone();
        record.with_edits(&self.groups[group][bytes])
    }

    pub fn of_whole_log(
        analysis: &Analysis,
        crew: &Crew,
        queue: &mut IoQueue,
        progress: &ProgressObserver,
    ) -> Result<Self> {
        let (reader, mut parts, mut bytes) = (analysis.reader(), Vec::new(), 0);
        let free_bytes = free_bytes();
        reader.read(crew, queue, |groups| Self::of(groups, analysis), |_, records, _, read| {
            bytes += records.memory_bytes();
            if bytes > free_bytes {
                return Err(Error::unavailable(format!(
                    "the volume was not closed, and reading it without a recovery takes its {} MiB of log in memory, \
                     for which the {} MiB that are free do not suffice\n  fix: open it once for writing, or free some memory",
                    reader.bytes() >> 20, free_bytes >> 20
                )));
            }
            parts.push(records);
            progress.report(Step::ReplayingLog, read, reader.bytes());
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(Self::merge(parts))
    }

    fn merge(parts: Vec<Self>) -> Self {
        let (mut groups, mut records) = (Vec::new(), Vec::new());
        for part in parts {
            records.extend(part.records.into_iter().map(|mut record| {
                record.edits.0 += groups.len();
                record
            }));
            groups.extend(part.groups);
        }
        PageRecord::sort(&mut records);
        Self { groups, records }
    }

    /// The last record of each page.
    pub(super) fn last_records(&self) -> impl Iterator<Item = PageRecord<&[u8]>> {
        let by_page = self.records.chunk_by(|a, b| a.target() == b.target());
        by_page.filter_map(|records| Some(self.resolve(records.last()?)))
    }

    pub fn records_of(&self, relation: u64, page: u64) -> Vec<PageRecord<&[u8]>> {
        let all = &self.records;
        let rest = &all[all.partition_point(|record| record.target() < (relation, page))..];
        rest.iter()
            .take_while(|record| record.target() == (relation, page))
            .map(|record| self.resolve(record))
            .collect()
    }
}

/// Whether the outcome of one page's records depends on what the device holds.
pub(super) fn needs_old_page(records: &[PageRecord<&[u8]>]) -> bool {
    records
        .iter()
        .all(|record| record.change.base != Base::Zeros)
}

/// Applies a page's records, which are in order, to `bytes` as the device has them, and verifies the result.
pub(crate) fn rebuild(
    analysis: &Analysis,
    (relation, page): (&RelationRecord, u64),
    records: &[PageRecord<&[u8]>],
    bytes: &mut [u8],
) -> Result<()> {
    let identity = analysis.identity(relation.id, page);
    let is_ahead_of_log =
        needs_old_page(records) && !analysis.admits(bytes) && identity.matches(bytes);
    let original = is_ahead_of_log.then(|| bytes.to_vec());
    if let Some(last) = records.last() {
        let start = records
            .iter()
            .rposition(|record| record.change.base == Base::Zeros);
        records[start.unwrap_or(0)..]
            .iter()
            .for_each(|record| record.apply(bytes));
        bytes[..HEADER_BYTES].copy_from_slice(&last.header(analysis));
    }
    if identity.matches(bytes) && analysis.admits(bytes) {
        return Ok(());
    }
    // A page that is ahead of the log is left as it was, so that whoever reads it later is told that cause.
    if let Some(original) = original {
        bytes.copy_from_slice(&original);
    }
    Err(analysis.damaged_page(relation, page, is_ahead_of_log))
}

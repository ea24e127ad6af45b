//! Holds the page records of one round of redo, divided among *partitions* by their page.
//!
//! They are kept in the pool's frames, which nobody uses yet. Those are resident and mostly on hugepages, whereas new
//! memory would cost a page fault for each 4 KiB of log, and would have to be free beside the pool.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut, Range};

use parking_lot::Mutex;

use super::Analysis;
use super::page_records::{PageRecord, for_each_needed};
use crate::volume::{Blocks, Reader};
use crate::wal::{Base, PageChange, Record, StoredGroup};

/// Up to this many neighbouring pages are in one partition, so that their reads and writes merge.
const STRETCH_PAGES: u64 = 256;
const CHUNK_BYTES: usize = 256 << 10;
/// A larger group is taken over in parts of about this size, so that it is never in memory twice.
const PART_BYTES: usize = 4 << 20;
/// What precedes a record's edits in a chunk.
const HEAD_BYTES: usize = 41;

/// The memory that redo has been lent, which it hands out in chunks.
pub(super) struct Lender<'m> {
    unused: Mutex<VecDeque<&'m mut [u8]>>,
    bytes: u64,
}

enum Chunk<'m> {
    Lent(&'m mut [u8]),
    /// The pool is small or not mapped yet, or the threads have read ahead of a full round.
    Owned(Blocks),
}

impl<'m> Lender<'m> {
    pub fn new(arenas: Vec<&'m mut [u8]>) -> Self {
        Self {
            bytes: arenas.iter().map(|arena| arena.len() as u64).sum(),
            unused: Mutex::new(arenas.into()),
        }
    }

    /// The arenas take turns, so that the records are spread over the nodes.
    fn take(&self, least_bytes: usize) -> Chunk<'m> {
        let mut unused = self.unused.lock();
        while least_bytes <= CHUNK_BYTES
            && let Some(memory) = unused.pop_front()
        {
            if let Some((chunk, rest)) = memory.split_at_mut_checked(CHUNK_BYTES) {
                unused.extend(Some(rest).filter(|rest| !rest.is_empty()));
                return Chunk::Lent(chunk);
            }
        }
        drop(unused);
        let mut own = Blocks::default();
        own.first(least_bytes.max(CHUNK_BYTES));
        Chunk::Owned(own)
    }

    fn give_back(&self, chunk: Chunk<'m>) {
        if let Chunk::Lent(memory) = chunk {
            self.unused.lock().push_back(memory);
        }
    }
}

impl Deref for Chunk<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Lent(memory) => memory,
            Self::Owned(memory) => memory,
        }
    }
}

impl DerefMut for Chunk<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Lent(memory) => memory,
            Self::Owned(memory) => memory,
        }
    }
}

/// Records of one partition that follow one another in one chunk.
struct Piece {
    partition: usize,
    chunk: usize,
    bytes: Range<usize>,
    records: usize,
}

/// The page records of some consecutive groups.
#[derive(Default)]
pub(super) struct Window<'m> {
    chunks: Vec<Chunk<'m>>,
    /// In order of partition.
    pieces: Vec<Piece>,
}

impl<'m> Window<'m> {
    pub fn of(
        groups: Vec<StoredGroup>,
        analysis: &Analysis,
        partitions: usize,
        lender: &Lender<'m>,
    ) -> Self {
        let mut window = Self::default();
        let mut add = |parts: &mut dyn Iterator<Item = (u64, &[u8])>| {
            for (partition, records) in divide(parts, analysis, partitions).iter().enumerate() {
                (records.iter()).for_each(|record| window.push(partition, record, lender));
            }
        };
        let (large, small): (Vec<_>, Vec<_>) =
            (groups.into_iter()).partition(|group| group.records.len() > PART_BYTES);
        add(&mut small.iter().map(|group| (group.epoch, &group.records[..])));
        for mut group in large {
            for start in part_starts(&group.records, analysis).into_iter().rev() {
                add(&mut std::iter::once((group.epoch, &group.records[start..])));
                group.records.truncate(start);
                group.records.shrink_to_fit();
            }
        }
        window.pieces.sort_by_key(|piece| piece.partition);
        window
    }

    fn push(&mut self, partition: usize, record: &PageRecord<&[u8]>, lender: &Lender<'m>) {
        let bytes = HEAD_BYTES + record.edits.len();
        let mut start = self.pieces.last().map_or(0, |piece| piece.bytes.end);
        if (self.chunks.last()).is_none_or(|chunk| start + bytes > chunk.len()) {
            self.chunks.push(lender.take(bytes));
            start = 0;
        }
        let chunk = self.chunks.len() - 1;
        encode(record, &mut self.chunks[chunk][start..][..bytes]);
        match self.pieces.last_mut() {
            Some(last) if (last.partition, last.chunk) == (partition, chunk) => {
                (last.bytes.end, last.records) = (start + bytes, last.records + 1)
            }
            _ => self.pieces.push(Piece {
                partition,
                chunk,
                bytes: start..start + bytes,
                records: 1,
            }),
        }
    }

    fn records_in(&self, partition: usize) -> impl Iterator<Item = PageRecord<&[u8]>> {
        let first = (self.pieces).partition_point(|piece| piece.partition < partition);
        let pieces = self.pieces[first..].iter();
        (pieces.take_while(move |piece| piece.partition == partition)).flat_map(|piece| {
            let mut input = Reader(&self.chunks[piece.chunk][piece.bytes.clone()]);
            (0..piece.records).map(move |_| decode(&mut input).expect("`encode` wrote it"))
        })
    }
}

fn divide<'a>(
    parts: impl Iterator<Item = (u64, &'a [u8])>,
    analysis: &Analysis,
    partitions: usize,
) -> Vec<Vec<PageRecord<&'a [u8]>>> {
    let mut divided = vec![Vec::new(); partitions];
    for part in parts {
        for_each_needed(part, analysis, |record, pages| {
            // A small relation may have most of the records, so it is shared out too.
            let stretch = (pages / partitions as u64).clamp(1, STRETCH_PAGES).ilog2();
            let spread = record.relation.wrapping_add(record.change.page >> stretch);
            divided[spread as usize % partitions].push(record);
        });
    }
    divided
}

fn part_starts(records: &[u8], analysis: &Analysis) -> Vec<usize> {
    let (mut starts, mut end) = (vec![0], 0);
    for record in Record::all(records, analysis.bounds()).flatten() {
        if end >= starts.len() * PART_BYTES {
            starts.push(end);
        }
        end += record.bytes;
    }
    starts
}

fn encode(record: &PageRecord<&[u8]>, into: &mut [u8]) {
    let PageChange {
        base,
        page,
        checksum,
    } = record.change;
    let words = [record.relation, page, record.epoch, record.stamp].map(u64::to_le_bytes);
    let halves = [checksum, record.edits.len() as u32].map(u32::to_le_bytes);
    into[..32].copy_from_slice(words.as_flattened());
    into[32..40].copy_from_slice(halves.as_flattened());
    into[40] = base as u8;
    into[HEAD_BYTES..].copy_from_slice(record.edits);
}

fn decode<'a>(input: &mut Reader<'a>) -> Option<PageRecord<&'a [u8]>> {
    let (relation, page, epoch, stamp) = (input.u64()?, input.u64()?, input.u64()?, input.u64()?);
    let (checksum, length, base) = (input.u32()?, input.u32()?, Base::of(input.u8()?)?);
    Some(PageRecord {
        relation,
        change: PageChange {
            base,
            page,
            checksum,
        },
        epoch,
        stamp,
        edits: input.bytes(length as usize)?,
    })
}

/// The windows that are applied together.
pub(super) struct Round<'l, 'm> {
    lender: &'l Lender<'m>,
    windows: Vec<Window<'m>>,
    /// The number of records in each partition.
    counts: Vec<usize>,
    bytes: usize,
}

impl<'l, 'm> Round<'l, 'm> {
    pub fn new(lender: &'l Lender<'m>, partitions: usize) -> Self {
        Self {
            lender,
            windows: Vec::new(),
            counts: vec![0; partitions],
            bytes: 0,
        }
    }

    pub fn partitions(&self) -> usize {
        self.counts.len()
    }

    pub fn push(&mut self, window: Window<'m>) {
        for piece in &window.pieces {
            self.counts[piece.partition] += piece.records;
        }
        self.bytes += window.chunks.iter().map(|chunk| chunk.len()).sum::<usize>()
            + window.pieces.capacity() * size_of::<Piece>();
        self.windows.push(window);
    }

    /// How full it is. It may take what was lent or `own_bytes`, whichever is more. That includes the lists in which
    /// each of `threads` sorts a partition's records, but those must also fit in `own_bytes`.
    pub fn share_used(&self, threads: usize, own_bytes: u64) -> f64 {
        let largest = self.counts.iter().max().map_or(0, |count| count * threads);
        let listed = largest.min(self.counts.iter().sum()) * size_of::<PageRecord<&[u8]>>();
        let of_all = (self.bytes + listed) as f64 / self.lender.bytes.max(own_bytes) as f64;
        of_all.max(listed as f64 / own_bytes as f64)
    }

    /// A partition's records, by page and then in order of replay.
    pub fn sorted(&self, partition: usize) -> Vec<PageRecord<&[u8]>> {
        let mut records = Vec::with_capacity(self.counts[partition]);
        for window in &self.windows {
            (window.records_in(partition)).for_each(|record| records.push(record));
        }
        PageRecord::sort(&mut records);
        records
    }

    pub fn clear(&mut self) {
        let chunks = self.windows.drain(..).flat_map(|window| window.chunks);
        chunks.for_each(|chunk| self.lender.give_back(chunk));
        self.counts.fill(0);
        self.bytes = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(page: u64, edits: &[u8]) -> PageRecord<&[u8]> {
        PageRecord {
            relation: 7,
            change: PageChange {
                base: [Base::Previous, Base::Zeros, Base::Stored][page as usize % 3],
                page,
                checksum: !page as u32,
            },
            epoch: page << 40,
            stamp: page + 1,
            edits,
        }
    }

    fn lent_chunks(round: &Round<'_, '_>) -> usize {
        let chunks = round.windows.iter().flat_map(|window| &window.chunks);
        chunks.filter(|it| matches!(it, Chunk::Lent(_))).count()
    }

    #[test]
    fn records_come_back_whole_from_lent_and_own_memory_which_is_lent_again() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut edits = vec![0; 2 * CHUNK_BYTES];
        random.fill(&mut edits);
        let [mut one, mut other] = [3 * CHUNK_BYTES + 100, CHUNK_BYTES].map(|it| vec![0xee; it]);
        let lender = Lender::new(vec![&mut one, &mut other]);
        let mut round = Round::new(&lender, 3);
        for _ in 0..3 {
            let (mut window, mut expected) = (Window::default(), [vec![], vec![], vec![]]);
            for page in 0..400 {
                let bytes = match page {
                    10 => CHUNK_BYTES - HEAD_BYTES,
                    20 => CHUNK_BYTES,
                    30 => 0,
                    _ => random.usize(..10_000),
                };
                let record = record(page, &edits[page as usize..][..bytes]);
                let partition = if page < 300 { 0 } else { 2 };
                window.push(partition, &record, &lender);
                expected[partition].push(record);
            }
            round.push(window);
            assert_eq!(lent_chunks(&round), 4);
            assert!((0..3).all(|partition| round.sorted(partition) == expected[partition]));
            round.clear();
        }
    }

    #[test]
    fn a_round_is_full_once_its_records_or_the_lists_to_sort_them_outgrow_their_memory() {
        let mut pool = vec![0; 16 * CHUNK_BYTES];
        let lender = Lender::new(vec![&mut pool]);
        let windows_until_full = |records: u64, edit_bytes: usize, own_bytes: usize| {
            let (mut round, edits) = (Round::new(&lender, 1), vec![0; edit_bytes]);
            while round.share_used(2, own_bytes as u64) < 1.0 {
                let mut window = Window::default();
                (0..records).for_each(|page| window.push(0, &record(page, &edits), &lender));
                round.push(window);
            }
            let windows = round.windows.len();
            round.clear();
            windows
        };
        assert_eq!(windows_until_full(1, 200_000, CHUNK_BYTES), 16);
        assert_eq!(windows_until_full(1, 200_000, 20 * CHUNK_BYTES), 20);
        let listed = 1000 * size_of::<PageRecord<&[u8]>>();
        assert_eq!(windows_until_full(1000, 0, 3 * listed), 3);
    }
}

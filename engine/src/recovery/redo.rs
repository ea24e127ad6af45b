//! The redo pass: it reads the pages that have records, applies those, and writes the pages back. Each page belongs
//! to one partition, and each partition is one job, so the threads share nothing that changes.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::Analysis;
use super::page_records::{PageRecord, needs_old_page, rebuild};
use super::round::{Lender, Round, Window};
use crate::page::HEADER_BYTES;
use crate::progress::ProgressObserver;
use crate::volume::{BLOCK_BYTES, Crew, IoQueue, Location, RelationRecord, Tools};
use crate::wal::Base;
use crate::{Error, Result, Step};

/// A thread reads and writes this much of pages at a time.
const BATCH_BYTES: usize = 2 << 20;
/// With several partitions for each thread, a busy one matters less.
const PARTITIONS_PER_THREAD: usize = 4;
/// A partition of this much log stays in the processor's caches while it is sorted and applied.
const CACHED_PARTITION_BLOCKS: u64 = 1024;
/// With more, the records that one window has for a partition would be too few to be worth listing.
const MAX_CACHED_PARTITIONS: u64 = 256;
/// Less log than this is not worth another partition.
const MIN_PARTITION_BLOCKS: u64 = 64;
/// The last round is planned to be this full, since its records may be denser than those before.
const LAST_ROUND_SHARE: f64 = 0.9;

/// A page that has records.
struct Target<'a> {
    relation: &'a RelationRecord,
    page: u64,
    location: Location,
    records: &'a [PageRecord<&'a [u8]>],
    must_be_written: bool,
}

/// What the pass has done so far.
#[derive(Default)]
pub(super) struct Redone {
    pub written_pages: u64,
    /// The pages that fail their checksum, by relation and number. If the log takes several rounds, a
    /// page may hold changes from a later round, and passes once that has been applied.
    pub damaged: BTreeMap<(u64, u64), Error>,
}

/// Applies the log in *rounds*, each of which fills the `lent` memory with records, or `own_bytes` if that is more.
pub(super) fn redo(
    analysis: &Analysis,
    crew: &Crew,
    queue: &mut IoQueue,
    (lent, own_bytes): (Vec<&mut [u8]>, u64),
    progress: &ProgressObserver,
) -> Result<Redone> {
    let cached = (analysis.log_blocks() / CACHED_PARTITION_BLOCKS).min(MAX_CACHED_PARTITIONS);
    let partitions = (PARTITIONS_PER_THREAD * crew.threads())
        .max(cached as usize)
        .min(analysis.log_blocks().div_ceil(MIN_PARTITION_BLOCKS) as usize);
    let (total, mut redone) = (
        analysis.log_blocks() * BLOCK_BYTES as u64,
        Redone::default(),
    );
    let lender = Lender::new(lent);
    let (mut round, mut applied) = (Round::new(&lender, partitions), 0);
    let prepare = |groups| Window::of(groups, analysis, partitions, &lender);
    analysis
        .reader()
        .read(crew, queue, prepare, |queue, window, _, read| {
            round.push(window);
            // Reading a round counts as half of its work, and applying it as the other half.
            progress.report(Step::ReplayingLog, u64::midpoint(applied, read), total);
            let share_used = round.share_used(crew.threads(), own_bytes);
            if ends_round(share_used, read - applied, total - read) {
                let report = |done: u64| {
                    let share =
                        (u128::from(read - applied) * u128::from(done) / partitions as u128) as u64;
                    progress.report(
                        Step::ReplayingLog,
                        u64::midpoint(applied + share, read),
                        total,
                    );
                };
                redone.apply(analysis, (crew, queue), &round, report)?;
                round.clear();
                applied = read;
            }
            Ok(ControlFlow::Continue(()))
        })?;
    Ok(redone)
}

/// Whether a round should end that has used this share of its memory for `read_bytes` of log.
///
/// If the log does not fill a whole number of rounds, the short one comes before the last. Relations mostly grow, so the
/// earlier a round ends, the fewer pages it writes that the next must read and write again.
fn ends_round(share_used: f64, read_bytes: u64, unread_bytes: u64) -> bool {
    let rest = share_used * unread_bytes as f64 / read_bytes as f64;
    unread_bytes == 0 || share_used >= 1.0 || (share_used + rest > 1.0 && rest <= LAST_ROUND_SHARE)
}

impl Redone {
    fn apply(
        &mut self,
        analysis: &Analysis,
        (crew, queue): (&Crew, &mut IoQueue),
        round: &Round<'_, '_>,
        report: impl Fn(u64),
    ) -> Result<()> {
        let (damaged_before, mut finished) = (self.damaged.clone(), 0);
        let work = |mut tools: Tools<'_>, partition: u64| {
            let records = round.sorted(partition as usize);
            let mut targets = records
                .chunk_by(|a, b| a.target() == b.target())
                .map(|records| Target::of(analysis, records));
            let (mut written, mut news) = (0, Vec::new());
            loop {
                let mut batch: Vec<Target<'_>> = targets
                    .by_ref()
                    .take(BATCH_BYTES / analysis.headers.label.page_size as usize)
                    .collect();
                if batch.is_empty() {
                    return Ok((written, news));
                }
                apply_batch(analysis, &mut tools, &mut batch, |page, outcome| {
                    if outcome.is_err() || damaged_before.contains_key(&page) {
                        news.push((page, outcome));
                    }
                })?;
                written += batch.iter().filter(|target| target.must_be_written).count() as u64;
            }
        };
        crew.run_in_order(
            queue,
            round.partitions() as u64,
            work,
            |_, (written, news)| {
                self.written_pages += written;
                for (page, outcome) in news {
                    match outcome {
                        Ok(()) => self.damaged.remove(&page),
                        Err(damage) => self.damaged.insert(page, damage),
                    };
                }
                finished += 1;
                report(finished);
                Ok(ControlFlow::Continue(()))
            },
        )
    }
}

impl<'a> Target<'a> {
    fn of(analysis: &'a Analysis, records: &'a [PageRecord<&'a [u8]>]) -> Self {
        let (id, page) = records[0].target();
        let relation = &analysis.headers.catalog.relations[&id];
        Self {
            relation,
            page,
            location: relation.location_of(page, analysis.headers.label.page_size),
            records,
            // Other pages are written even if they were right already, since their last flush may have failed. A direct
            // page's flush had succeeded before its record was written. It is read only because a copy of an open volume
            // could have that record, and an older page of the same number.
            must_be_written: !matches!(records, [only] if only.change.base == Base::Stored),
        }
    }
}

fn apply_batch(
    analysis: &Analysis,
    tools: &mut Tools<'_>,
    batch: &mut [Target<'_>],
    mut note: impl FnMut((u64, u64), Result<()>),
) -> Result<()> {
    let page_size = analysis.headers.label.page_size as usize;
    let bytes = tools.blocks.first(batch.len() * page_size);
    let old = runs(batch, bytes)
        .filter(|(run, _)| run.iter().any(|target| needs_old_page(target.records)));
    let read = tools.queue.read(
        "read a page from",
        old.map(|(run, into)| (run[0].location, into)),
    );
    if read.is_err() {
        read_one_by_one(analysis, tools.queue, batch, bytes)?;
    }
    for (index, page) in bytes.chunks_mut(page_size).enumerate() {
        let next = batch.get(index + 1).map_or(&[][..], |next| next.records);
        next.iter().for_each(PageRecord::prefetch);
        let target = &mut batch[index];
        let old_header: [u8; HEADER_BYTES] = *page.first_chunk().expect("a page has a header");
        let outcome = rebuild(
            analysis,
            (target.relation, target.page),
            target.records,
            page,
        );
        target.must_be_written |= !page.starts_with(&old_header);
        note((target.relation.id, target.page), outcome);
    }
    let new = runs(batch, bytes).filter(|(run, _)| run[0].must_be_written);
    tools.queue.write(
        "write a page to",
        new.map(|(run, from)| (run[0].location, &*from)),
    )
}

/// Finds the page that cannot be read, and fails with its name. Going on without it would lose its records
/// for good, while the device's fault may pass.
fn read_one_by_one(
    analysis: &Analysis,
    queue: &mut IoQueue,
    batch: &[Target<'_>],
    bytes: &mut [u8],
) -> Result<()> {
    let pages = batch
        .iter()
        .zip(bytes.chunks_mut(analysis.headers.label.page_size as usize));
    for (target, into) in pages.filter(|(target, _)| needs_old_page(target.records)) {
        (queue.read("read a page from", [(target.location, into)]))
            .map_err(|cause| analysis.unreadable_page(target.relation, target.page, &cause))?;
    }
    Ok(())
}

/// Cuts a batch and its bytes into runs of neighbouring pages, of which all or none must be written.
fn runs<'a, 'r>(
    batch: &'a [Target<'r>],
    mut bytes: &'a mut [u8],
) -> impl Iterator<Item = (&'a [Target<'r>], &'a mut [u8])> {
    let page_size = bytes.len() / batch.len();
    let are_neighbours = move |a: &Target<'_>, b: &Target<'_>| {
        let next = Location {
            offset: a.location.offset + page_size as u64,
            ..a.location
        };
        (next, a.must_be_written) == (b.location, b.must_be_written)
    };
    batch
        .chunk_by(are_neighbours)
        .map_while(move |run| Some((run, bytes.split_off_mut(..run.len() * page_size)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_round_comes_before_the_last() {
        let rounds = |total: u64| {
            let (mut ends, mut applied) = (Vec::new(), 0);
            for read in (8..=total).step_by(8) {
                if ends_round(
                    (read - applied) as f64 / 128.0,
                    read - applied,
                    total - read,
                ) {
                    ends.push(read - applied);
                    applied = read;
                }
            }
            ends
        };
        assert_eq!(rounds(128), [128]);
        assert_eq!(rounds(160), [48, 112]);
        assert_eq!(rounds(256), [128, 128]);
        assert_eq!(rounds(416), [128, 128, 48, 112]);
    }
}

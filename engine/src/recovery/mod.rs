//! Recovery, which every open of an existing volume runs. It has two passes over the log, each on all cores:
//!
//! 1. *Analysis* finds the end of the log, and replays its catalog records. It writes nothing.
//! 2. *Redo* applies the page records to the pages, in batches, and leaves no page in the pool.
//!
//! There is no undo pass, since only committed changes ever reach the log or a page. The caller then writes a
//! checkpoint. A crash at any point leaves a volume that the same steps recover.

mod analysis;
pub(crate) mod memory;
mod page_records;
mod pending;
mod redo;
mod report;
mod round;
mod salvage;
mod scan;
mod timeline;

pub(crate) use self::analysis::Analysis;
pub(crate) use self::page_records::{PageRecords, rebuild};
pub(crate) use self::pending::PendingRedo;
pub use self::report::Recovery;
pub use self::salvage::Damage;
pub(crate) use self::salvage::{Condition, Remains};
pub(crate) use self::scan::scan_pages;
pub(crate) use self::timeline::next_timelines;
use crate::Result;
use crate::progress::ProgressObserver;
use crate::volume::{BLOCK_BYTES, Blocks, Crew, Growth, IoQueue, Volume};

/// Log blocks are rewritten this much at a time.
const BATCH_BYTES: usize = 4 << 20;

/// Brings every page up to the end of the log, and reports what that took. It holds the records in the
/// memory that it is lent, and takes about so many bytes more of its own.
pub(crate) fn recover(
    analysis: &Analysis,
    volume: &Volume,
    (crew, queue): (&Crew, &mut IoQueue),
    memory: (Vec<&mut [u8]>, u64),
    progress: &ProgressObserver,
) -> Result<Recovery> {
    make_inputs_durable(analysis, volume, queue)?;
    // The log may have grown the catalog past the areas that the last checkpoint had for it.
    volume
        .catalog_areas
        .reserve(&volume.allocator, 0, Growth::Allowed)?;

    let redone = redo::redo(analysis, crew, queue, memory, progress)?;
    memory::release_heap(analysis);

    Ok(Recovery {
        repairs: analysis.headers.repairs.clone(),
        written_pages: redone.written_pages,
        damaged_pages: redone.damaged.into_values().collect(),
        ..Recovery::found_by(analysis)
    })
}

/// Rewrites and flushes what analysis read, before anything is built on it. After a killed process or a
/// failed flush, the last groups and the superblock can be readable from a cache and yet not be durable.
fn make_inputs_durable(analysis: &Analysis, volume: &Volume, queue: &mut IoQueue) -> Result<()> {
    let (mut blocks, batch) = (Blocks::default(), BATCH_BYTES / BLOCK_BYTES);
    for first in analysis.last_groups.clone().step_by(batch) {
        let end = analysis.last_groups.end.min(first + batch as u64);
        let spans = analysis.headers.superblock.log.spans(first..end);
        let bytes = blocks.first((end - first) as usize * BLOCK_BYTES);
        queue.read_spans("read the log from", &spans, bytes)?;
        queue.write_log(&spans, bytes)?;
    }
    for (location, label) in &analysis.headers.label_repairs {
        queue.write("write a label to", [(*location, &Blocks::of(label)[..])])?;
    }
    volume.rewrite_superblock(queue)
}

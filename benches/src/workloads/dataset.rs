//! The relation of checkable pages that the workloads share.
//!
//! A page's contents follow from its number alone, and the engine empties a relation that was not
//! closed cleanly. So whatever a kept volume holds is a valid prefix, and only the rest is loaded.

use std::ops::Range;

use nearpage::{Change, Relation, Strategy, Worker};

use super::cell;
use crate::failure::Result;
use crate::volume::Volume;
use crate::{interrupt, progress};

/// Pages handled between two looks at Ctrl-C.
pub(super) const STEP_PAGES: u64 = 4096;

/// The relation, with at least `pages` pages really written and none of them in the pool.
pub(super) fn ensure(volume: &Volume, pages: u64) -> Result<Relation> {
    let relation = volume.relation("pages")?;
    let missing = pages.saturating_sub(relation.pages());
    if missing == 0 {
        return Ok(relation);
    }
    volume.ensure_room(missing)?;

    let engine = volume.engine();
    let bar = progress::bar("loading", missing);
    let worker = engine.worker()?;
    let loading = relation.with_strategy(Strategy::BulkWrite);
    let mut payload = vec![0; engine.payload_size()];
    for step in steps(0..missing, STEP_PAGES) {
        interrupt::check()?;
        for _ in step.clone() {
            append_page(&worker, &loading, &mut payload)?;
        }
        bar.set_position(step.end);
    }
    drop(worker);
    engine.evict(&relation)?;
    engine.flush()?;
    Ok(relation)
}

/// Adds one full page, using `payload` as scratch space.
#[inline]
pub(super) fn append_page(
    worker: &Worker,
    relation: &Relation,
    payload: &mut [u8],
) -> nearpage::Result<()> {
    worker.atomically(|change| add_page(change, relation, payload))
}

/// Adds one full page as part of a change.
#[inline]
pub(super) fn add_page(
    change: &Change<'_>,
    relation: &Relation,
    payload: &mut [u8],
) -> nearpage::Result<()> {
    let mut page = change.allocate(relation)?;
    cell::fill(payload, page.number().get());
    page.write(0, payload);
    Ok(())
}

/// Checks one cell of a page and writes its next version. Tells whether it was intact.
#[inline]
pub(super) fn rewrite_cell(
    change: &Change<'_>,
    relation: &Relation,
    number: u64,
    cell: cell::Cell,
) -> nearpage::Result<bool> {
    let mut page = change.write(relation, number)?;
    // A damaged cell stays as it is, for later runs to find too.
    let intact = cell.is_intact(page.bytes());
    if intact {
        let successor = cell.successor(page.bytes());
        page.write(cell.offset, &successor);
    }
    Ok(intact)
}

/// Cuts a range into pieces of at most `length`.
pub(super) fn steps(range: Range<u64>, length: u64) -> impl Iterator<Item = Range<u64>> {
    let end = range.end;
    let starts = range.step_by(length as usize);
    starts.map(move |start| start..end.min(start + length))
}

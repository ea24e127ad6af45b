//! The log's space on its device. It grows with use up to a limit, and a checkpoint recycles it.
//!
//! A block may be written only while both roots list its segment, and a segment is reused only
//! once neither does.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use super::block::CAPACITY;
use super::{Log, Point};
use crate::support::sync::lock;
use crate::volume::{Anchor, BLOCK_BYTES, Contents, Place, Port, Ranges, Span, Volume};
use crate::{Error, Result};

const BLOCK: u64 = BLOCK_BYTES as u64;
/// The log keeps this much at all times, so that a full disk can still take changes and drops.
const KEPT_BLOCKS: u64 = 64;

pub(super) struct Layout {
    pub anchor: Anchor,
    /// Positions whose place the log has never written.
    fresh: Vec<Range<u64>>,
    /// The disk was full, so growing ahead waits for the next checkpoint.
    is_cramped: bool,
}

impl Layout {
    pub fn new(anchor: Anchor) -> Self {
        Self {
            fresh: std::iter::once(anchor.start..anchor.end()).collect(),
            anchor,
            is_cramped: false,
        }
    }

    pub fn fresh_blocks_from(&self, position: u64) -> u64 {
        let fresh = self.fresh.iter().find(|range| range.contains(&position));
        fresh.map_or(0, |range| {
            range.end.min(self.anchor.end()).saturating_sub(position)
        })
    }
}

/// Up to `bytes` of new space, or less if the disk is nearly full.
fn allocate(volume: &Volume, mut bytes: u64) -> Result<Span> {
    loop {
        match volume.space.allocate_for_log(bytes) {
            Err(Error::DiskFull { .. }) if bytes > BLOCK => {
                bytes = (bytes / 4).next_multiple_of(BLOCK)
            }
            outcome => return outcome,
        }
    }
}

fn on_log_device(volume: &Volume, (offset, bytes): (u64, u64)) -> Span {
    let device = volume.space.roles.log_device();
    Span {
        place: Place { device, offset },
        bytes,
    }
}

/// Gives back spare space, the smallest pieces first, until `kept_blocks` are left.
fn give_back(volume: &Volume, spare: &mut Ranges, kept_blocks: u64) {
    while let Some(excess @ 1..) = spare.bytes().checked_sub(kept_blocks * BLOCK)
        && let Some(piece) = spare.take(BLOCK, excess)
    {
        volume.space.free(&[on_log_device(volume, piece)]);
    }
}

/// The anchor of an empty log that goes on from `point`, and the spans of `old` that it leaves.
pub(super) fn renew(
    volume: &Volume,
    mut old: Anchor,
    point: Point,
    limit_blocks: u64,
) -> Result<(Anchor, Vec<Span>)> {
    let kept = KEPT_BLOCKS.min(limit_blocks);
    let left = old.keep(old.start..old.start + kept);
    let mut anchor = Anchor {
        salt: getrandom::u64().map_err(Error::unavailable)?,
        epoch: point.epoch,
        start: point.position,
        durable: point.position,
        segments: old.segments,
    };
    while anchor.blocks() < kept {
        match allocate(volume, (kept - anchor.blocks()) * BLOCK) {
            Ok(span) => anchor.push(span),
            Err(Error::DiskFull { .. }) => break,
            Err(error) => return Err(error),
        }
    }
    Ok((anchor, left))
}

impl Log {
    /// Blocks since the checkpoint.
    fn live_blocks(&self, layout: &Layout) -> u64 {
        self.tail.load(SeqCst) - layout.anchor.start
    }

    /// Doubling keeps a small log small, and a large one from writing roots often.
    fn step_blocks(&self, layout: &Layout) -> u64 {
        (self.live_blocks(layout).max(KEPT_BLOCKS)).min(self.limit_blocks / 4)
    }

    pub fn needs_checkpoint(&self) -> bool {
        self.live_blocks(&lock(&self.layout)) >= self.limit_blocks / 2
    }

    /// How many more blocks the log's limit allows.
    pub fn room_blocks(&self) -> u64 {
        (self.limit_blocks).saturating_sub(self.live_blocks(&lock(&self.layout)))
    }

    /// Whether a checkpoint would free nothing.
    pub fn is_empty(&self) -> bool {
        self.is_durable(self.newest()) && self.live_blocks(&lock(&self.layout)) == 0
    }

    pub fn runs_low(&self) -> bool {
        let layout = lock(&self.layout);
        let (blocks, live) = (layout.anchor.blocks(), self.live_blocks(&layout));
        !layout.is_cramped
            && blocks < self.limit_blocks
            && blocks - live < self.step_blocks(&layout) / 2
    }

    /// Whether a checkpoint that trims the log would give space to relations.
    pub fn can_be_trimmed(&self) -> bool {
        let spare = lock(&self.spare);
        spare.bytes() / BLOCK + lock(&self.layout).anchor.blocks() > KEPT_BLOCKS
    }

    /// Adds a step, and at least `least_blocks` if the disk has them. The limit is passed only if
    /// `may_stretch`. False if nothing was added and the disk is not to blame.
    pub fn extend(
        &self,
        volume: &Volume,
        port: &mut Port,
        least_blocks: u64,
        may_stretch: bool,
    ) -> Result<bool> {
        let mut spare = lock(&self.spare);
        volume.check()?;
        let layout = lock(&self.layout);
        let (mut anchor, step) = (layout.anchor.clone(), self.step_blocks(&layout));
        drop(layout);
        let allowed = self.limit_blocks.saturating_sub(anchor.blocks());
        if least_blocks > allowed && !may_stretch {
            return Ok(false);
        }
        let first = anchor.end();
        let end = first + step.min(allowed).max(least_blocks);
        let (mut fresh, mut outcome) = (Vec::new(), Ok(false));
        while anchor.end() < end && anchor.has_room() {
            let (from, bytes) = (anchor.end(), (end - anchor.end()) * BLOCK);
            // Crumbs would use up the root's list.
            if spare.longest() < bytes.min(self.limit_blocks / 32 * BLOCK).max(BLOCK) {
                match allocate(volume, bytes) {
                    Ok(span) => {
                        anchor.push(span);
                        fresh.push(from..anchor.end());
                        continue;
                    }
                    Err(error) => outcome = Err(error),
                }
            }
            let piece = spare.longest().min(bytes);
            let Some(piece) = spare.take(piece.max(BLOCK), piece) else {
                break;
            };
            anchor.push(on_log_device(volume, piece));
        }
        give_back(
            volume,
            &mut spare,
            self.limit_blocks.saturating_sub(anchor.blocks()),
        );
        lock(&self.layout).is_cramped = outcome.is_err() || !anchor.has_room();
        let added = anchor.end() - first;
        if added == 0 {
            return outcome;
        }
        anchor.durable = self.tail.load(SeqCst);
        volume.write_anchor(port, anchor.clone())?;
        let mut layout = lock(&self.layout);
        layout.anchor = anchor;
        layout.fresh.extend(fresh);
        (self.credit.available).fetch_add(added * CAPACITY as u64, SeqCst);
        Ok(true)
    }

    /// Writes a checkpoint that holds everything before `point`, and recycles the log up to there.
    /// With `trim`, relations get all the space that the log can do without.
    pub fn write_checkpoint(
        &self,
        volume: &Volume,
        port: &mut Port,
        contents: &Contents,
        point: Point,
        trim: bool,
    ) -> Result<()> {
        let mut spare = lock(&self.spare);
        let mut gone = if trim {
            self.cut_end(point.position + KEPT_BLOCKS)
        } else {
            Vec::new()
        };
        let mut anchor = lock(&self.layout).anchor.clone();
        gone.extend(anchor.keep(point.position..anchor.end()));
        (anchor.epoch, anchor.durable) = (point.epoch, self.tail.load(SeqCst));
        // Nobody sees these before the roots are written, or ever if that fails.
        (gone.iter()).for_each(|span| spare.insert(span.place.offset, span.bytes));
        // A closed volume has no log to spoil, and only the root remembers what the log keeps.
        while !contents.is_open
            && anchor.blocks() < KEPT_BLOCKS
            && let Some(piece) = spare.take(BLOCK, (KEPT_BLOCKS - anchor.blocks()) * BLOCK)
        {
            anchor.push(on_log_device(volume, piece));
        }
        volume.write_checkpoint(port, contents, anchor.clone())?;

        let kept = if trim { KEPT_BLOCKS } else { self.limit_blocks };
        give_back(volume, &mut spare, kept.saturating_sub(anchor.blocks()));
        let mut layout = lock(&self.layout);
        layout.fresh.retain(|range| range.end > anchor.start);
        (layout.anchor, layout.is_cramped) = (anchor, false);
        Ok(())
    }

    /// Takes away the places from `position` on, as far as nobody has paid for them.
    fn cut_end(&self, position: u64) -> Vec<Span> {
        self.reclaim_credit();
        // A leader may be writing zeros there.
        let _writer = lock(&self.writer);
        let anchor = &mut lock(&self.layout).anchor;
        let (end, mut blocks) = (anchor.end(), 0);
        let step = |available: u64| {
            blocks = end
                .saturating_sub(position)
                .min(available / CAPACITY as u64);
            Some(available - blocks * CAPACITY as u64)
        };
        let _ = self.credit.available.fetch_update(SeqCst, SeqCst, step);
        anchor.keep(anchor.start..end - blocks)
    }
}

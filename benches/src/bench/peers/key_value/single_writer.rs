//! What LMDB and redb share: one file, one writer at a time, and readers of snapshots.

use std::cell::{RefCell, RefMut};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::Fallible;
use super::combiner::Combiner;
use crate::interrupt;

/// What a load writes in one transaction, which the store holds in memory.
pub(super) const LOAD_STEP_BYTES: u64 = 4 << 20;

/// An insert, or with an offset an update.
pub(super) struct Write {
    pub key: Vec<u8>,
    pub offset: Option<usize>,
    pub bytes: Vec<u8>,
}

/// One worker's read transaction, which serves until somebody commits.
pub(crate) struct Snapshot<T>(RefCell<Option<(u64, T)>>);

impl<T> Snapshot<T> {
    pub(super) fn new() -> Self {
        Self(RefCell::new(None))
    }

    /// One that shows every write that has returned.
    #[inline]
    pub(super) fn current(
        &self,
        writes: &Combiner<Write>,
        begin: impl FnOnce() -> Fallible<T>,
    ) -> Fallible<RefMut<'_, T>> {
        let (commits, mut kept) = (writes.commits(), self.0.borrow_mut());
        if kept.as_ref().is_none_or(|(seen, _)| *seen != commits) {
            // A thread may have only one.
            *kept = None;
            *kept = Some((commits, begin()?));
        }
        Ok(RefMut::map(kept, |it| {
            &mut it.as_mut().expect("it was just set").1
        }))
    }

    /// Gives the snapshot up first, since it keeps the writer from reusing pages.
    pub(super) fn write(
        &self,
        writes: &Combiner<Write>,
        (key, offset, bytes): (&[u8], Option<usize>, &[u8]),
        commit: impl FnOnce(&[Write]) -> Fallible<Vec<bool>>,
    ) -> nearpage::Result<bool> {
        self.0.take();
        let (key, bytes) = (key.to_vec(), bytes.to_vec());
        (writes.submit(Write { key, offset, bytes }, commit)).map_err(nearpage::Error::abort)
    }
}

pub(super) fn open_file(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(false);
    options.open(path)
}

/// Brings the start of a file into the page cache, far faster than the store's own reads would.
pub(super) fn prefetch(file: &File, bytes: u64) -> Fallible<()> {
    let mut buffer = vec![0; 1 << 20];
    for offset in (0..bytes).step_by(buffer.len()) {
        interrupt::check()?;
        if file.read_at(&mut buffer, offset)? == 0 {
            break;
        }
    }
    Ok(())
}

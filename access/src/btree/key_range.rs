//! The ways to write a range of keys.

use std::ops::{Bound, Range, RangeBounds, RangeFrom, RangeFull};
use std::ops::{RangeInclusive, RangeTo, RangeToInclusive};

/// `..`, any other range of what is `AsRef<[u8]>`, or a pair of [`Bound`]s. Unlike with
/// [`RangeBounds`], none of them needs a type annotation.
pub trait KeyRange {
    /// The lower bound and the upper one.
    fn key_bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>);
}

impl KeyRange for RangeFull {
    fn key_bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
        (Bound::Unbounded, Bound::Unbounded)
    }
}

macro_rules! key_ranges {
    ($($range:ty),*) => {$(
        impl<K: AsRef<[u8]>> KeyRange for $range {
            fn key_bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
                (self.start_bound().map(K::as_ref), self.end_bound().map(K::as_ref))
            }
        }
    )*};
}

key_ranges!(
    Range<K>,
    RangeInclusive<K>,
    RangeFrom<K>,
    RangeTo<K>,
    RangeToInclusive<K>,
    (Bound<K>, Bound<K>)
);

/// The range of all keys that start with `bytes`.
///
/// ```
/// # use nearpage::*;
/// # use nearpage_access::*;
/// # let engine = Engine::builder().io(Driver::Memory).pool_size(1 << 20).open()?;
/// # let (tree, worker) = (BTree::open_or_create(&engine, "tree")?, engine.worker()?);
/// tree.load(&worker, [("team/7", "red"), ("user/1", "Ada"), ("user/2", "Alan")])?;
/// assert_eq!(tree.range(&worker, prefix("user/"), Direction::Forward).copied().count(), 2);
/// # Ok::<(), Error>(())
/// ```
pub fn prefix(bytes: impl AsRef<[u8]>) -> (Bound<Vec<u8>>, Bound<Vec<u8>>) {
    let first = bytes.as_ref().to_vec();
    let end = (first.iter().rposition(|&byte| byte < u8::MAX))
        .map(|last| [&first[..last], &[first[last] + 1]].concat());
    (
        Bound::Included(first),
        end.map_or(Bound::Unbounded, Bound::Excluded),
    )
}

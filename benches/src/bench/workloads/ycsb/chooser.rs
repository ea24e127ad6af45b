//! Which record a request goes to, while others are being inserted.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::mix::Popularity;
use crate::bench::harness::distribution::{Distribution, Picker};

/// Hands out the numbers of new records, and knows up to where all of them exist.
#[derive(Debug)]
pub(super) struct Frontier {
    next: AtomicU64,
    acknowledged: AtomicU64,
    /// Inserts that have overtaken an earlier one.
    early: Mutex<BinaryHeap<Reverse<u64>>>,
}

impl Frontier {
    pub fn new(records: u64) -> Self {
        Self {
            next: records.into(),
            acknowledged: records.into(),
            early: Mutex::default(),
        }
    }

    pub fn claim(&self) -> u64 {
        self.next.fetch_add(1, Relaxed)
    }

    pub fn acknowledge(&self, record: u64) {
        let mut early = self.early.lock().expect("no holder panics");
        early.push(Reverse(record));
        let mut count = self.count();
        while early.peek() == Some(&Reverse(count)) {
            early.pop();
            count += 1;
        }
        self.acknowledged.store(count, Release);
    }

    /// Every record below this exists.
    #[inline]
    pub fn count(&self) -> u64 {
        self.acknowledged.load(Acquire)
    }
}

#[derive(Debug)]
pub(super) struct Chooser<'a> {
    picker: Picker,
    /// Only for [`Popularity::Latest`]. The others keep to the records that were loaded.
    latest: Option<&'a Frontier>,
}

impl<'a> Chooser<'a> {
    pub fn new(popularity: Popularity, records: u64, frontier: &'a Frontier, seed: u64) -> Self {
        let distribution = match popularity {
            Popularity::Uniform => Distribution::Uniform,
            Popularity::Zipfian => Distribution::Zipfian,
            Popularity::Zipf | Popularity::Latest => Distribution::Zipf,
        };
        Self {
            picker: Picker::new(distribution, records, seed),
            latest: (popularity == Popularity::Latest).then_some(frontier),
        }
    }

    #[inline]
    pub fn choose(&mut self) -> u64 {
        let Some(count) = self.latest.map(Frontier::count) else {
            return self.picker.pick().0;
        };
        self.picker.resize(count);
        count - 1 - self.picker.pick().0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hottest_zipfian_record_gets_3_78_percent() {
        let frontier = Frontier::new(100_000);
        let mut chooser = Chooser::new(Popularity::Zipfian, 100_000, &frontier, 1);
        let mut counts = vec![0; 100_000];
        (0..1_000_000).for_each(|_| counts[chooser.choose() as usize] += 1);
        let hottest = counts.into_iter().max().unwrap();
        assert!((37_300..38_300).contains(&hottest), "{hottest}");
    }

    #[test]
    fn latest_counts_back_from_the_last_insert_with_none_pending_before_it() {
        let frontier = Frontier::new(10);
        let mut chooser = Chooser::new(Popularity::Latest, 10, &frontier, 1);
        let mut hottest_and_highest = || {
            let mut counts = [0; 20];
            (0..10_000).for_each(|_| counts[chooser.choose() as usize] += 1);
            let highest = counts.iter().rposition(|&count| count > 0);
            [(0..20).max_by_key(|&record| counts[record]), highest]
        };
        let (first, second) = (frontier.claim(), frontier.claim());
        frontier.acknowledge(second);
        assert_eq!(hottest_and_highest(), [Some(9); 2]);
        frontier.acknowledge(first);
        assert_eq!(hottest_and_highest(), [Some(11); 2]);
    }
}

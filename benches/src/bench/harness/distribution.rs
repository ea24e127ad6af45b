//! Which of `n` items the next operation goes to.

use clap::ValueEnum;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, RngExt, SeedableRng};
use rand_distr::Zipf;
use serde::Serialize;

const THETA: f64 = 0.99;
/// YCSB draws from this many items whatever the size of the data, and knows their ζ(θ).
const YCSB_ITEMS: f64 = 1e10;
const YCSB_ZETA: f64 = 26.469_028_201_783_02;

/// How requests spread over items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Distribution {
    /// Every page is as likely as any other
    Uniform,
    /// Zipf's law with exponent 0.99; the first page is the hottest
    Zipf,
    /// YCSB's scrambled Zipfian; the hot pages are scattered
    Zipfian,
    /// Always the first page
    Hot,
}

impl Distribution {
    /// How many of `items`, counted from the first, can be picked at all.
    pub fn reach(self, items: u64) -> u64 {
        if self == Self::Hot { 1 } else { items }
    }
}

/// A seeded sequence of item numbers. Its size does not depend on the number of items.
#[derive(Debug)]
pub(crate) struct Picker {
    random: Xoshiro256PlusPlus,
    items: u64,
    skew: Option<Skew>,
}

#[derive(Debug)]
enum Skew {
    Zipf(Zipf<f64>),
    Zipfian { second: f64, eta: f64 },
}

impl Picker {
    /// Picks among `0..items`.
    ///
    /// # Panics
    /// If there are no items.
    pub fn new(distribution: Distribution, items: u64, seed: u64) -> Self {
        assert!(items > 0, "there is nothing to pick from");
        let skew = match distribution {
            Distribution::Uniform | Distribution::Hot => None,
            Distribution::Zipf => {
                let zipf = Zipf::new(items as f64, THETA).expect("both are positive");
                Some(Skew::Zipf(zipf))
            }
            Distribution::Zipfian => {
                let second = 1.0 + 0.5f64.powf(THETA);
                let eta = (1.0 - (2.0 / YCSB_ITEMS).powf(1.0 - THETA)) / (1.0 - second / YCSB_ZETA);
                Some(Skew::Zipfian { second, eta })
            }
        };
        Self {
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            items: distribution.reach(items),
            skew,
        }
    }

    /// Picks among `0..items` from now on.
    #[inline]
    pub(crate) fn resize(&mut self, items: u64) {
        if let Some(Skew::Zipf(zipf)) = self.skew.as_mut().filter(|_| items != self.items) {
            *zipf = Zipf::new(items as f64, THETA).expect("both are positive");
        }
        self.items = items;
    }

    /// The next item, and 16 spare random bits that save the caller a second draw.
    #[inline]
    pub fn pick(&mut self) -> (u64, u16) {
        let bits = self.random.next_u64();
        let item = match &self.skew {
            None => ((u128::from(bits) * u128::from(self.items)) >> 64) as u64,
            Some(skew) => skew.pick(&mut self.random, self.items),
        };
        (item, bits as u16)
    }
}

impl Skew {
    fn pick(&self, random: &mut Xoshiro256PlusPlus, items: u64) -> u64 {
        match *self {
            Self::Zipf(zipf) => (random.sample(zipf) as u64).clamp(1, items) - 1,
            // Gray et al., "Quickly Generating Billion-Record Synthetic Databases", SIGMOD 1994.
            Self::Zipfian { second, eta } => {
                let uniform: f64 = random.random();
                let rank = match uniform * YCSB_ZETA {
                    mass if mass < 1.0 => 0,
                    mass if mass < second => 1,
                    _ => {
                        let base = 1.0 - eta * (1.0 - uniform);
                        (YCSB_ITEMS * base.powf(1.0 / (1.0 - THETA))) as u64
                    }
                };
                scramble(rank) % items
            }
        }
    }
}

/// YCSB's hash: the absolute value, as a signed number, of FNV-1a over the little-endian bytes.
#[inline]
pub(crate) fn scramble(number: u64) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let bytes = number.to_le_bytes().into_iter();
    (bytes.fold(0xcbf2_9ce4_8422_2325, step) as i64).unsigned_abs()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(distribution: Distribution, items: u64) -> Vec<f64> {
        const DRAWS: u32 = 400_000;
        let mut picker = Picker::new(distribution, items, 7);
        let mut counts = vec![0; items as usize];
        for _ in 0..DRAWS {
            counts[picker.pick().0 as usize] += 1;
        }
        let share = |count: u32| f64::from(count) / f64::from(DRAWS);
        counts.into_iter().map(share).collect()
    }

    #[test]
    fn uniform_is_even_and_hot_is_one_item() {
        let even = shares(Distribution::Uniform, 10);
        assert!(even.iter().all(|share| (share - 0.1).abs() < 0.002));
        assert_eq!(shares(Distribution::Hot, 3), [1.0, 0.0, 0.0]);
    }

    #[test]
    fn zipf_follows_its_law() {
        let weight = |item: usize| (item as f64 + 1.0).powf(-THETA);
        let zeta: f64 = (0..1000).map(weight).sum();
        for (item, share) in shares(Distribution::Zipf, 1000).into_iter().enumerate() {
            assert!((share - weight(item) / zeta).abs() < 0.002, "item {item}");
        }
    }

    #[test]
    fn zipfian_has_the_hash_and_the_hottest_key_of_ycsb() {
        assert_eq!(scramble(0), 6_284_781_860_667_377_211);
        assert_eq!(scramble(1), 8_517_097_267_634_966_620);
        let hottest = shares(Distribution::Zipfian, 100_000)[77_211];
        assert!((hottest - 0.0378).abs() < 0.001, "{hottest}");
    }

    #[test]
    fn a_single_item_suits_every_distribution() {
        for &distribution in Distribution::value_variants() {
            assert_eq!(shares(distribution, 1), [1.0]);
        }
    }

    #[test]
    fn the_seed_decides_the_sequence() {
        let sequence = |seed| {
            let mut picker = Picker::new(Distribution::Uniform, 1 << 40, seed);
            [(); 8].map(|()| picker.pick())
        };
        assert_eq!(sequence(1), sequence(1));
        assert_ne!(sequence(1), sequence(2));
    }
}

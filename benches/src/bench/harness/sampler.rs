//! Chooses the operations whose latency is taken.
//!
//! Reading the clock costs many times a read of a hot page. So each operation is timed with
//! probability 1/`stride`, decided before it starts, and its latency is counted `stride` times.
//! That is unbiased for any stride, and a random gap cannot fall into step with a workload in
//! which, say, every 256th page waits. The stride follows the rate of operations, down to 1.

use std::time::{Duration, Instant};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const MAX_STRIDE: u64 = 1 << 14;
const SAMPLES_PER_REVIEW: u32 = 32;
/// A sample costs about 100 ns. Any closer together, and samples take over 1% of the time.
const CLOSEST: Duration = Duration::from_micros(10);
const FARTHEST: Duration = Duration::from_micros(30);

/// A run of operations of which only the last is timed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Batch {
    pub untimed: u64,
    /// How many operations the timed one stands for.
    pub weight: u64,
    /// At a fixed rate, when in the window it was meant to start.
    pub due: Option<Duration>,
}

#[derive(Debug)]
pub(super) struct Sampler {
    random: Xoshiro256PlusPlus,
    stride: u64,
    /// 1 / ln(1 − 1/stride), which turns a uniform draw into a geometric one.
    gap_scale: f64,
    samples: u32,
    reviewed: Option<Instant>,
}

impl Sampler {
    pub fn new(seed: u64) -> Self {
        Self {
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            stride: 1,
            gap_scale: 0.0,
            samples: 0,
            reviewed: None,
        }
    }

    pub fn next_batch(&mut self) -> Batch {
        let untimed = match self.stride {
            1 => 0,
            _ => ((1.0 - self.random.random::<f64>()).ln() * self.gap_scale) as u64,
        };
        Batch {
            untimed,
            weight: self.stride,
            due: None,
        }
    }

    /// Notes that a timed operation ended.
    pub fn sampled(&mut self, now: Instant) {
        let reviewed = *self.reviewed.get_or_insert(now);
        self.samples += 1;
        if self.samples < SAMPLES_PER_REVIEW {
            return;
        }
        // One step at a time, so that a thread that was descheduled once keeps its stride.
        let spacing = (now - reviewed) / SAMPLES_PER_REVIEW;
        if spacing < CLOSEST {
            self.stride = (self.stride * 2).min(MAX_STRIDE);
        } else if spacing > FARTHEST {
            self.stride = self.stride.div_ceil(2);
        }
        self.gap_scale = 1.0 / (1.0 - 1.0 / self.stride as f64).ln();
        self.samples = 0;
        self.reviewed = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The weight and latency of each sample, on a simulated clock.
    fn sample(operations: u64, latency_ns: impl Fn(u64) -> u64) -> Vec<(u64, u64)> {
        let (start, mut elapsed_ns) = (Instant::now(), 0);
        let mut sampler = Sampler::new(1);
        let mut batch = sampler.next_batch();
        let mut samples = Vec::new();
        for latency_ns in (0..operations).map(latency_ns) {
            elapsed_ns += latency_ns;
            if batch.untimed > 0 {
                batch.untimed -= 1;
                continue;
            }
            samples.push((batch.weight, latency_ns));
            sampler.sampled(start + Duration::from_nanos(elapsed_ns));
            batch = sampler.next_batch();
        }
        samples
    }

    fn share_at_least(samples: &[(u64, u64)], latency_ns: u64) -> f64 {
        let all: u64 = samples.iter().map(|sample| sample.0).sum();
        let slow = samples.iter().filter(|sample| sample.1 >= latency_ns);
        slow.map(|sample| sample.0).sum::<u64>() as f64 / all as f64
    }

    #[test]
    fn slow_operations_are_all_timed_and_fast_ones_rarely() {
        assert_eq!(sample(10_000, |_| 30_000).len(), 10_000);
        assert!(sample(10_000_000, |_| 3).len() < 5000);
    }

    #[test]
    fn a_periodic_stall_gets_its_true_share() {
        let samples = sample(10_000_000, |n| if n % 64 == 0 { 5000 } else { 20 });
        assert!(samples.len() < 200_000);
        let share = share_at_least(&samples, 5000);
        assert!((share * 64.0 - 1.0).abs() < 0.1, "{share}");
    }

    #[test]
    fn a_slow_stretch_is_not_overcounted_for_being_sampled_densely() {
        let samples = sample(2_000_000, |n| if n < 1_800_000 { 50 } else { 50_000 });
        let share = share_at_least(&samples, 50_000);
        assert!((share - 0.1).abs() < 0.01, "{share}");
    }
}

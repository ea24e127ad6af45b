//! How many free frames each partition should have: what it uses in a few time slices, within a
//! budget that busy partitions share.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::pool::{BATCH, Pool};

/// A freelist should outlast a cleaner that has lost its CPU for this long.
const COVER: Duration = Duration::from_millis(50);
/// Demand is measured over at least this long.
const INTERVAL: Duration = Duration::from_millis(1);
const HALF_LIFE: Duration = Duration::from_millis(500);

pub(super) struct Levels {
    partitions: Range<usize>,
    budget: f64,
    /// For each partition, the level that would cover its recent peak.
    wishes: Vec<f64>,
    measured_at: Instant,
}

impl Levels {
    pub fn new(pool: &Pool, partitions: Range<usize>) -> Self {
        let domain = &pool.domains[pool.partitions[partitions.start].domain];
        let budget =
            (domain.free_budget() * partitions.len()) as f64 / domain.partitions.len() as f64;
        Self {
            wishes: vec![0.0; partitions.len()],
            partitions,
            budget,
            measured_at: Instant::now(),
        }
    }

    pub fn follow_demand(&mut self, pool: &Pool) {
        let elapsed = self.measured_at.elapsed();
        if elapsed < INTERVAL {
            return;
        }
        self.measured_at += elapsed;
        let partitions = &pool.partitions[self.partitions.clone()];
        let levels = self.update(
            elapsed,
            partitions.iter().map(|partition| partition.take_demand()),
        );
        partitions
            .iter()
            .zip(levels)
            .for_each(|(partition, level)| partition.set_level(level));
    }

    fn update(
        &mut self,
        elapsed: Duration,
        demands: impl Iterator<Item = usize>,
    ) -> impl Iterator<Item = usize> {
        let decay = 0.5f64.powf(elapsed.div_duration_f64(HALF_LIFE));
        for (wish, demand) in self.wishes.iter_mut().zip(demands) {
            // A long sleep says nothing of how fast the burst was that ended it.
            let need = demand as f64 * COVER.div_duration_f64(elapsed.min(COVER));
            *wish = need
                .max(*wish * decay)
                .clamp(BATCH as f64, self.budget.max(BATCH as f64) * 16.0);
        }
        let scale = (self.budget / self.wishes.iter().sum::<f64>()).min(1.0);
        self.wishes
            .iter()
            .map(move |wish| (wish * scale).round() as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_follow_demand_within_the_budget() {
        let mut levels = Levels {
            partitions: 0..2,
            budget: 10_000.0,
            wishes: vec![0.0; 2],
            measured_at: Instant::now(),
        };
        let mut after = |millis, demands: [usize; 2]| -> Vec<usize> {
            levels
                .update(Duration::from_millis(millis), demands.into_iter())
                .collect()
        };
        assert_eq!(after(10, [200, 0]), [1000, BATCH]);
        assert_eq!(after(10, [6000, 2000]), [7500, 2500]);
        assert_eq!(after(60_000, [0, 100]), [BATCH, 100]);
    }
}

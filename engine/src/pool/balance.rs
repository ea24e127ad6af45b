//! What keeps partitions and nodes from being walls: lending free frames, and choosing where to evict.

use std::sync::atomic::Ordering::Relaxed;

use super::{Domain, Partition, Pool};

impl Domain {
    fn relative_churn(&self) -> f64 {
        self.churn.load(Relaxed) as f64 / self.frame_count() as f64
    }
}

impl Pool {
    /// Moves up to `wanted` free frames from the partitions of `domain` to partition `to`, taking
    /// from each what `spare` allows. Returns how many moved.
    pub fn borrow(
        &self,
        to: usize,
        domain: usize,
        wanted: usize,
        spare: impl Fn(&Partition) -> usize,
    ) -> usize {
        let lenders = &self.domains[domain].partitions;
        let mut moved = Vec::new();
        // Each borrower starts at its own neighbour, so that they do not all queue at one lender.
        for step in 1..=lenders.len() {
            let from = lenders.start + (to + step) % lenders.len();
            let count = spare(&self.partitions[from]).min(wanted - moved.len());
            if from != to && count > 0 {
                let lender = &self.partitions[from];
                lender.with_lists(|lists| moved.extend((0..count).map_while(|_| lists.pop())));
            }
        }
        self.partitions[to].put(&moved);
        moved.len()
    }

    /// Borrows frames that nobody is counting on: those above a neighbour's level, and then those
    /// of a node that has more than its budget, as it does until the pool has filled.
    pub fn borrow_surplus(&self, to: usize, wanted: usize) -> usize {
        let above_level = |from: &Partition| from.free_frames().saturating_sub(from.level());
        let mut moved = 0;
        for (step, index) in self.domains_from(self.partitions[to].domain).enumerate() {
            let domain = &self.domains[index];
            let lenders = &self.partitions[domain.partitions.clone()];
            let free = || lenders.iter().map(|from| from.free_frames()).sum::<usize>();
            if moved < wanted && (step == 0 || free() > domain.free_budget()) {
                moved += self.borrow(to, index, wanted - moved, above_level);
            }
        }
        moved
    }

    /// Every domain, `first` first.
    pub fn domains_from(&self, first: usize) -> impl Iterator<Item = usize> + use<> {
        (first..self.domains.len()).chain(0..first)
    }

    /// Where `home` should evict: at home, unless pages elsewhere outlive its own by half. A remote
    /// frame costs nanoseconds, and a page evicted too soon costs a read.
    pub fn domain_to_evict(&self, home: usize) -> usize {
        let churn = |index: usize| self.domains[index].relative_churn();
        let calmest = self
            .domains_from(home)
            .min_by(|&a, &b| churn(a).total_cmp(&churn(b)));
        calmest
            .filter(|&other| churn(other) * 1.5 + 0.125 < churn(home))
            .unwrap_or(home)
    }

    /// Counts a batch of victims, of which `from_probation` move the ghosts' clock.
    pub fn count_victims(&self, domain: usize, victims: usize, from_probation: usize) {
        self.clock.advance(from_probation);
        self.domains[domain]
            .churn
            .fetch_add(victims as u64, Relaxed);
        let before = self.evictions.fetch_add(victims as u64, Relaxed);
        if before == 0 {
            self.has_filled.store(true, Relaxed);
        }
        let period = 2 * self.frame_count as u64;
        if before / period != (before + victims as u64) / period {
            for domain in &self.domains {
                domain.churn.store(domain.churn.load(Relaxed) / 2, Relaxed);
            }
        }
    }

    pub fn has_filled(&self) -> bool {
        self.has_filled.load(Relaxed)
    }

    pub fn evictions(&self) -> u64 {
        self.evictions.load(Relaxed)
    }
}

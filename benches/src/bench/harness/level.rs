//! The rule that tells a level series of rates from one that climbs or falls.
//!
//! The median of the first third is compared with that of the last. Medians ignore a stall or two.
//! They must differ by more than a tolerance, and by more than noise explains. Noise is judged from
//! neighbours, which a trend hardly moves apart.

/// A measured window is judged in this many slices of equal length.
pub(super) const SLICES: usize = 24;
/// The share by which the thirds of a settled window may differ.
const TOLERANCE: f64 = 0.10;
/// For 24 rates with normal noise, about three standard errors of the difference.
const NOISE_FACTOR: f64 = 2.0;

/// Whether a window was level, or `None` if it has too few operations to tell.
pub(super) fn has_settled(operations: &[u64; SLICES]) -> Option<bool> {
    let counts = operations.map(|count| count as f64);
    let is_telling = operations.iter().sum::<u64>() >= SLICES as u64;
    // One operation more or less in a slice is no trend.
    is_telling.then(|| is_level(&counts, TOLERANCE, 1.0))
}

/// Whether three or more rates, equally far apart, show no trend of more than the share
/// `tolerance` and the amount `resolution`.
pub(super) fn is_level(rates: &[f64], tolerance: f64, resolution: f64) -> bool {
    let third = rates.len() / 3;
    let first = median(rates[..third].to_vec());
    let last = median(rates[rates.len() - third..].to_vec());
    let steps = rates.windows(2).map(|pair| (pair[1] - pair[0]).abs());
    let noise = NOISE_FACTOR * median(steps.collect());
    (last - first).abs() <= noise.max(resolution).max(tolerance * first.max(last))
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::Xoshiro256PlusPlus;
    use rand_distr::{Distribution, Normal};

    use super::*;

    /// Of 1,000 windows that follow `shape` from 0 to 1 with this much noise, those that settle.
    fn settled(noise: f64, shape: impl Fn(f64) -> f64) -> usize {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        let factor = Normal::new(1.0, noise).unwrap();
        let mut slice = |index| {
            let rate = shape(index as f64 / (SLICES - 1) as f64);
            (1e6 * rate * factor.sample(&mut random)) as u64
        };
        let windows = (0..1000).map(|_| has_settled(&std::array::from_fn(&mut slice)));
        windows.filter(|&verdict| verdict == Some(true)).count()
    }

    #[test]
    fn noise_alone_is_level() {
        assert_eq!(settled(0.02, |_| 1.0), 1000);
        assert!(settled(0.1, |_| 1.0) > 970);
        assert!(settled(0.3, |_| 1.0) > 970);
    }

    #[test]
    fn a_stall_or_a_slight_drift_is_level() {
        assert_eq!(
            settled(0.01, |at| f64::from(!(0.8..0.9).contains(&at))),
            1000
        );
        assert_eq!(settled(0.01, |at| 1.0 + 0.08 * at), 1000);
    }

    #[test]
    fn a_climb_a_fall_and_a_step_are_flagged_through_noise() {
        assert_eq!(settled(0.02, |at| 1.0 + 0.3 * at), 0);
        assert!(settled(0.1, |at| 1.0 + at) < 20);
        assert!(settled(0.1, |at| 2.0 - at) < 20);
        assert!(settled(0.1, |at| if at < 0.7 { 1.0 } else { 2.0 }) < 20);
        // A pool that fills: ever faster, and then level.
        assert!(settled(0.1, |at| 1.0 / (1.0 - 2.0 * at).max(0.1)) < 20);
    }

    #[test]
    fn a_handful_of_operations_shows_no_trend() {
        assert_eq!(
            has_settled(&std::array::from_fn(|n| u64::from(n > 12))),
            None
        );
        let rounded = std::array::from_fn(|n| if n < 12 { 3 } else { 4 });
        assert_eq!(has_settled(&rounded), Some(true));
        let late = std::array::from_fn(|n| if n < 16 { 0 } else { 1000 });
        assert_eq!(has_settled(&late), Some(false));
    }
}

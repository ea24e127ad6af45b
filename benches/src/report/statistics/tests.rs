use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use super::*;

const TRIALS: usize = 4000;

type Noise = fn(&mut Random) -> f64;

/// Runs that scatter by 5%.
fn steady(random: &mut Random) -> f64 {
    (0.05 * random.sample::<f64, _>(StandardNormal)).exp()
}

/// One run in ten meets a noisy neighbour.
fn disturbed(random: &mut Random) -> f64 {
    steady(random) * if random.random_bool(0.1) { 0.5 } else { 1.0 }
}

fn two_modes(random: &mut Random) -> f64 {
    steady(random) * if random.random_bool(0.5) { 3.0 } else { 1.0 }
}

/// As a percentile that is read off a histogram.
fn stepped(random: &mut Random) -> f64 {
    (steady(random) * 20.0).round()
}

/// The share of sweeps whose verdicts pass `check`. A sweep has a baseline and a cell for each of
/// `factors`. In each round the whole machine is faster by `drift`.
fn share(
    (noise, drift): (Noise, f64),
    rounds: i32,
    factors: &[f64],
    check: impl Fn(&[Verdict]) -> bool,
) -> f64 {
    let (mut random, mut sums) = (Random::seed_from_u64(7), RankSums::default());
    let mut runs = |factor: f64| -> Vec<f64> {
        let run = |round| factor * drift.powi(round) * noise(&mut random);
        (0..rounds).map(run).collect()
    };
    let passed = (0..TRIALS).filter(|_| {
        let baseline = runs(1.0);
        let family = factors.iter().map(|&f| sums.contrast(&runs(f), &baseline));
        let verdicts = judge(&family.collect::<Vec<_>>());
        check(&verdicts.iter().map(|it| it.0).collect::<Vec<_>>())
    });
    passed.count() as f64 / TRIALS as f64
}

fn any_differs(verdicts: &[Verdict]) -> bool {
    (verdicts.iter()).any(|verdict| matches!(verdict, Verdict::Higher | Verdict::Lower))
}

#[test]
fn identical_cells_differ_about_once_in_a_hundred_at_most() {
    for noise in [steady as Noise, disturbed, two_modes, stepped] {
        for (rounds, drift) in [(5, 1.0), (7, 1.0), (12, 1.0), (7, 1.05)] {
            let rate = share((noise, drift), rounds, &[1.0], any_differs);
            assert!(rate < 0.014, "{rounds} rounds: {rate}");
        }
    }
    // The test is not merely timid: it uses the 2 in 252 that five runs a side allow.
    assert!(share((steady, 1.0), 5, &[1.0], any_differs) > 0.004);
}

#[test]
fn many_identical_cells_seldom_give_any_difference() {
    for rounds in [5, 7] {
        let rate = share((steady, 1.0), rounds, &[1.0; 30], any_differs);
        assert!(rate < FALSE_DISCOVERY_RATE, "{rounds} rounds: {rate}");
    }
}

#[test]
fn five_runs_a_side_detect_a_clear_difference() {
    let power =
        |rounds, factor, verdict| share((steady, 1.0), rounds, &[factor], |it| it == [verdict]);
    assert!(power(5, 1.25, Verdict::Higher) > 0.97);
    assert!(power(5, 0.8, Verdict::Lower) > 0.97);
    assert!(power(7, 1.15, Verdict::Higher) > 0.9);
    assert!(power(15, 1.1, Verdict::Higher) > 0.95);
}

#[test]
fn a_lone_difference_among_many_cells_needs_more_rounds() {
    let mut factors = [1.0; 12];
    factors[0] = 2.0;
    let first = |rounds, verdict| share((steady, 1.0), rounds, &factors, |it| it[0] == verdict);
    assert!(first(5, Verdict::TooFewRuns) > 0.9);
    assert_eq!(first(5, Verdict::NoDetectableDifference), 0.0);
    assert_eq!(first(6, Verdict::Higher), 1.0);

    factors[1] = 2.0;
    let both = |verdicts: &[Verdict]| verdicts[..2] == [Verdict::Higher; 2];
    assert_eq!(share((steady, 1.0), 5, &factors, both), 1.0);
}

#[test]
fn four_runs_a_side_tell_nothing_however_far_apart() {
    let too_few = |verdicts: &[Verdict]| verdicts == [Verdict::TooFewRuns];
    for rounds in 0..FEWEST_RUNS as i32 {
        assert_eq!(share((steady, 1.0), rounds, &[100.0], too_few), 1.0);
    }
    assert_eq!(median_interval(&[1.0, 2.0, 3.0, 4.0]), None);
}

#[test]
fn intervals_cover_the_truth_as_often_as_they_say() {
    let (mut random, mut sums) = (Random::seed_from_u64(7), RankSums::default());
    for count in [5, 6, 9, 20] {
        let mut runs = |factor: f64| -> Vec<f64> {
            (0..count).map(|_| factor * steady(&mut random)).collect()
        };
        let mut excess = [0.0; 2];
        for _ in 0..TRIALS {
            let (cell, baseline) = (runs(1.1), runs(1.0));
            let contrast = sums.contrast(&cell, &baseline);
            let intervals = [median_interval(&cell), contrast.interval].map(Option::unwrap);
            for (excess, it) in excess.iter_mut().zip(intervals) {
                *excess += f64::from((it.low..=it.high).contains(&1.1)) - it.confidence;
            }
            let holds_one = (intervals[1].low..=intervals[1].high).contains(&1.0);
            assert_eq!(holds_one, contrast.p_value.unwrap() > LEVEL);
        }
        let [of_median, of_ratio] = excess.map(|sum| (sum / TRIALS as f64).abs());
        assert!(of_median < 0.012 && of_ratio < 0.005, "{count}: {excess:?}");
    }
}

#[test]
fn the_interval_of_a_median_has_the_ranks_of_the_binomial() {
    for (count, low, confidence) in [
        (5, 1.0, 0.9375),
        (6, 1.0, 0.96875),
        (10, 2.0, 0.978516),
        (100, 40.0, 0.964800),
    ] {
        let values: Vec<_> = (1..=count).rev().map(f64::from).collect();
        let interval = median_interval(&values).unwrap();
        assert_eq!((interval.low, interval.high), (low, values[0] + 1.0 - low));
        assert!((interval.confidence - confidence).abs() < 1e-5, "{count}");
    }
    let many: Vec<_> = (0..5000).map(f64::from).collect();
    assert!((0.95..0.96).contains(&median_interval(&many).unwrap().confidence));
    assert_eq!(median([4.0, 1.0, 2.0, 9.0]), Some(3.0));
}

#[test]
fn exact_tails_match_a_count_of_all_orders() {
    let (n, m) = (5, 7);
    let orders = (0u32..1 << (n + m)).filter(|order| order.count_ones() == n);
    let out_of_order = |order: u32| -> u32 {
        let ones = (0..n + m).filter(|place| order >> place & 1 == 1);
        ones.zip(0..).map(|(place, rank)| place - rank).sum()
    };
    let counts: Vec<_> = orders.map(out_of_order).collect();
    for (most, tail) in (0..).zip(ranks::exact_tails(5, 7)) {
        let within = counts.iter().filter(|&&count| count <= most).count();
        assert_eq!(tail, within as f64 / counts.len() as f64);
    }
}

#[test]
fn the_normal_curve_takes_over_where_it_agrees() {
    let pairs = (ranks::exact_tails(60, 60).into_iter()).zip(ranks::normal_tails(60, 60));
    assert!(pairs.map(|(a, b)| (a - b).abs()).all(|gap| gap < 1e-3));
}

#[test]
fn equal_values_and_zeros_give_no_false_ratio() {
    let mut sums = RankSums::default();
    let same = sums.contrast(&[3.0; 6], &[3.0; 6]);
    assert_eq!((same.ratio, same.p_value), (Some(1.0), Some(1.0)));
    let from_nothing = sums.contrast(&[3.0; 6], &[0.0; 6]);
    assert_eq!((from_nothing.ratio, from_nothing.interval), (None, None));
    assert_eq!(judge(&[from_nothing])[0].0, Verdict::Higher);
}

//! The best of several baselines, and the overview of several sweeps.

use std::fs;

use serde_json::json;

use super::fixture::{Results, analysis, assert_says, of_cells, printed, section};
use crate::support::Folder;

/// `ours` is twice as fast as the best peer on A, which is `one`, and half as fast as `two` on B.
fn contest() -> Results {
    let axes: [(_, &[_]); 2] = [("mix", &["A", "B"]), ("store", &["ours", "one", "two"])];
    let mut results = Results::new(&axes, &[400.0, 200.0, 100.0, 400.0, 100.0, 800.0], 5);
    results.manifest["named_baseline"] = json!({"store": ["one", "two"]});
    for run in results
        .runs
        .iter_mut()
        .filter(|run| run["cell"] != 0 && run["cell"] != 3)
    {
        run["report"]["granted"]["io"] = json!("external");
    }
    results
}

#[test]
fn each_cell_is_compared_with_the_best_of_its_baselines_by_the_metric() {
    let folder = contest().alone();
    let fastest = section(&folder, "r");
    assert_eq!(
        of_cells(&fastest, "/comparison/ratio"),
        json!([2.0, null, 0.5, 0.5, 0.125, null])
    );
    let quickest = section(&folder, "r --metric latency_us.p99");
    assert_eq!(
        of_cells(&quickest, "/is_baseline"),
        of_cells(&fastest, "/is_baseline")
    );
    let asked = section(&folder, "r --baseline store=two");
    assert_eq!(of_cells(&asked, "/comparison/ratio")[0], 4.0);
}

#[test]
fn a_baseline_without_runs_leaves_the_best_of_the_rest() {
    let mut results = contest();
    results.retain(|run| run["cell"] != 1);
    assert_eq!(
        of_cells(&section(&results.alone(), "r"), "/comparison/ratio")[0],
        4.0
    );
}

#[test]
fn a_baseline_that_names_only_x_compares_each_series_with_its_own_start() {
    let mut results = Results::engines();
    results.manifest["named_baseline"] = json!({"workers": ["8"]});
    let ratios = of_cells(&section(&results.alone(), "r"), "/comparison/ratio");
    assert_eq!(ratios, json!([null, null, 4.0, 8.0]));
}

#[test]
fn the_overview_has_gains_and_losses_and_inverts_where_less_is_better() {
    let folder = Folder::new();
    contest().write(&folder, "r/contest");
    assert!(analysis(&folder, "r")["overview"].is_null());
    let mut tail = Results::new(&[("engine", &["old", "<new>"])], &[100.0, 400.0], 5);
    (tail.manifest["title"], tail.manifest["metric"]) = (json!("Tail"), json!("latency_us.p99"));
    tail.manifest["plan_hash"] = json!("another");
    tail.write(&folder, "r/tail");

    let comparisons = analysis(&folder, "r")["overview"]["comparisons"].take();
    let comparisons = comparisons.as_array().unwrap();
    assert_eq!(comparisons.len(), 3);
    for (entry, (baseline, gain)) in
        comparisons
            .iter()
            .zip([("one", 2.0), ("two", 0.5), ("old", 4.0)])
    {
        let [low, found, high] = [
            &entry["interval"]["low"],
            &entry["gain"],
            &entry["interval"]["high"],
        ]
        .map(|it| it.as_f64().unwrap());
        assert_eq!(entry["baseline"], baseline);
        assert!(
            (found - gain).abs() < 1e-9 && low < gain && gain < high,
            "{entry}"
        );
    }
    assert_says(printed(&folder, "r"), &["overview", "0.500×"]);
    let read = |name: &str| fs::read_to_string(folder.path(&format!("r/report/{name}"))).unwrap();
    let peers = read("overview-peers.svg");
    assert_says(&peers, &["mix=B, ours vs two", "0.500×", "log scale"]);
    assert!(!peers.contains("Tail"));
    for name in ["overview.svg", "index.html"] {
        assert_says(
            read(name),
            &["Tail: p99 latency, inverted", "&lt;new&gt; vs old"],
        );
    }
}

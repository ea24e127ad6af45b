//! Which folders merge, which stand side by side, and which are refused.

use std::fs;

use serde_json::json;

use super::fixture::{Results, analysis, assert_says, of_cells, refusal, section};
use crate::support::Folder;

#[test]
fn shards_merge_into_the_whole_and_a_run_met_twice_counts_once() {
    let results = Results::engines();
    let folder = results.alone();
    for index in 1..=3 {
        let mut shard = results.shard(index, 3);
        shard.manifest["environment"]["memory_bytes"] = json!((1 << 33) - index * 4096);
        shard.write(&folder, &format!("shards/{index}"));
    }
    let whole = section(&folder, "r");
    for arguments in [
        "shards",
        "shards/3 shards/1 shards/2 shards/1 shards/report",
        "r r",
    ] {
        let merged = section(&folder, arguments);
        assert_eq!(
            (&merged["cells"], &merged["notes"]),
            (&whole["cells"], &json!([]))
        );
    }
    assert_says(
        &section(&folder, "shards/1 shards/3")["notes"],
        &["Missing 1 shard: 2/3"],
    );
}

#[test]
fn other_machines_binaries_and_repeats_are_never_pooled() {
    for (pointer, why) in [
        ("/environment/cpu_model", "differ in machine"),
        ("/binary/sha256", "differ in binary"),
        ("/plan_hash", "differ in plan"),
    ] {
        let (folder, results) = (Folder::new(), Results::engines());
        results.shard(1, 2).write(&folder, "a/sweep");
        let mut other = results.shard(2, 2);
        *other.manifest.pointer_mut(pointer).unwrap() = json!("other");
        other.write(&folder, "b/sweep");
        let found = section(&folder, "a b");
        assert_eq!(
            found["axes"][0],
            json!({"name": "source", "values": ["a", "b"]})
        );
        assert_says(&found["notes"], &[why, "a: Missing 1 shard: 2/2"]);
    }

    let mut results = Results::engines();
    let folder = results.alone();
    results.run(0, 1)["wall_seconds"] = json!(9.0);
    results.write(&folder, "again");
    assert_says(
        &section(&folder, "r again")["notes"],
        &["separate runs of one plan"],
    );
}

#[test]
fn shards_merge_only_on_as_many_places_of_one_kind_and_the_methods_name_them() {
    let on = |paths: [&str; 2]| {
        let folder = Folder::new();
        for (index, paths) in (1..).zip(paths) {
            let mut shard = Results::engines().shard(index, 2);
            shard.manifest["paths"] = json!([paths]);
            shard.write(&folder, &format!("shards/{index}"));
        }
        section(&folder, "shards")
    };
    let two = "/dev/nvme0n1 + /dev/nvme1n1";
    let merged = on([two, "/dev/nvme2n1 + drive 0a1b2c3d"]);
    assert_eq!(merged["notes"], json!([]));
    assert_says(&merged["methods"], &["data on 2 raw devices."]);
    for (other, words) in [
        ("/dev/nvme0n1", "on 1 raw device."),
        ("folder 0a1b2c3d + folder 4e5f6a7b", "in 2 folders."),
        ("0000:01:00.0 + 0000:02:00.0", "on 2 drives bound to vfio."),
        ("<out>", "in the folder of the results."),
    ] {
        let apart = on([two, other]);
        assert_says(&apart["notes"], &["differ in storage"]);
        assert_says(&apart["methods"], &[words]);
    }
}

#[test]
fn merged_shards_have_the_rounds_and_the_drifts_of_all() {
    let (folder, results) = (Folder::new(), Results::engines());
    let (mut slow, mut fast) = (results.shard(2, 2), results.shard(1, 2));
    slow.retain(|run| run["round"] == 2);
    (slow.manifest["rounds"], fast.manifest["rounds"]) = (json!(2), json!(6));
    fast.manifest["drifts"] = json!(["the governor was powersave and is performance"]);
    slow.write(&folder, "slow");
    fast.write(&folder, "fast");
    let merged = section(&folder, "slow fast");
    assert_says(&merged["methods"], &["in 4 rounds", "2 of 2 shards"]);
    assert_says(&merged["notes"], &["the governor was powersave"]);
}

#[test]
fn named_sources_can_be_compared_with_each_other() {
    let folder = Folder::new();
    let axes: [(_, &[_]); 1] = [("workers", &["1", "2"])];
    Results::new(&axes, &[100.0, 200.0], 5).write(&folder, "a");
    Results::new(&axes, &[300.0, 200.0], 6).write(&folder, "b=c");

    let found = section(&folder, "before=a after=b=c --baseline source=before");
    assert_eq!(found["axes"][0]["values"], json!(["before", "after"]));
    let verdicts = json!([null, null, "higher", "no_detectable_difference"]);
    assert_eq!(of_cells(&found, "/comparison/verdict"), verdicts);
    assert_eq!(found["cells"][2]["comparison"]["runs"], json!([6, 5]));
    assert_says(&found["notes"], &["ran apart"]);
    assert_eq!(
        section(&folder, "a b=c")["axes"][0]["values"],
        json!(["a", "b=c"])
    );
}

#[test]
fn a_suite_has_a_section_for_each_sweep_and_options_apply_where_they_can() {
    let folder = Folder::new();
    Results::engines().write(&folder, "suite/engines");
    Results::new(&[("pool", &["1GiB", "2GiB"])], &[1.0, 2.0], 5).write(&folder, "suite/pools");
    // The second time, the suite also holds the first report.
    for _ in 0..2 {
        let found = analysis(&folder, "suite --baseline pool=2GiB");
        let [engines, pools] = &found["sections"].as_array().unwrap()[..] else {
            panic!("{found:#}");
        };
        assert_eq!(
            (&engines["name"], &pools["name"]),
            (&json!("engines"), &json!("pools"))
        );
        assert_eq!(pools["baseline"], "pool=2GiB");
        assert_says(&engines["notes"], &["keeps its own"]);
    }
}

#[test]
fn folders_without_sound_results_are_refused_with_the_cause() {
    let (folder, mut results) = (Folder::new(), Results::engines());
    for name in ["garbled", "foreign", "damaged", "unstarted"] {
        results.write(&folder, name);
    }
    results.run(0, 2)["report"]["schema"] = json!(2);
    results.write(&folder, "newer-run");
    results.manifest["format"] = json!(99);
    results.write(&folder, "newer");
    fs::create_dir(folder.path("empty")).unwrap();
    fs::create_dir(folder.path("other")).unwrap();
    for (file, text) in [
        ("other/notes.txt", ""),
        ("garbled/manifest.json", "{\"format\": 1, \"ti"),
        ("foreign/manifest.json", "{\"name\": \"an app\"}"),
        ("damaged/runs.jsonl", "oops\n{}\n"),
        ("unstarted/runs.jsonl", ""),
    ] {
        fs::write(folder.path(file), text).unwrap();
    }
    for (name, cause) in [
        ("absent", "cannot be read"),
        ("other/notes.txt", "cannot be read"),
        ("empty", "is empty"),
        ("other", "holds no manifest.json"),
        ("garbled", "not the manifest"),
        ("foreign", "not the manifest"),
        ("damaged", "line 1"),
        ("unstarted", "no finished run"),
        ("newer", "format 99"),
        ("newer-run", "schema 2"),
    ] {
        assert_says(refusal(&folder, 1, name), &[name, cause]);
        assert!(!folder.path(name).join("report").exists());
    }
}

//! `replay` on small traces.

use std::fs;

use crate::support::{Folder, count};

#[test]
fn each_page_misses_once_and_nothing_is_read_ahead() {
    let folder = Folder::new();
    fs::write(folder.path("t.lis"), "100 300 0 0\r\n\r\n250 100 0 1\r\n").unwrap();
    let report = folder.report("replay --trace t.lis --pool 8MiB");
    assert_eq!(count(&report, "operations"), 400);
    assert_eq!(count(&report, "counters.misses"), 300);
    assert_eq!(count(&report, "counters.read_bytes"), 300 * 4096);
    assert_eq!(report["hit_ratio"], 0.25);
}

#[test]
fn huge_page_numbers_cost_only_the_pages_that_are_touched() {
    let folder = Folder::new();
    let trace = "18446744073709551615\n0\n900000000000\n0\n";
    fs::write(folder.path("t"), trace).unwrap();
    let report = folder.report("replay --trace t --pool 8MiB --path db");
    assert_eq!(count(&report, "counters.misses"), 3);
    assert_eq!(folder.open("db").relations()[0].pages(), 3);
}

#[test]
fn a_malformed_trace_is_refused_before_a_volume_exists() {
    let folder = Folder::new();
    fs::write(folder.path("t"), "1\n2\n\n\x1b[2Jthree\n").unwrap();
    let message = folder.refusal(1, "replay --trace t --path db");
    assert!(message.contains("line 4"), "{message}");
    assert!(!message.contains('\x1b'), "{message}");
    assert_eq!(folder.files(), ["t"]);
}

#[test]
fn a_trace_larger_than_the_disk_is_refused_before_it_is_loaded() {
    let folder = Folder::new();
    let lines = (0..100_000u64).map(|line| format!("{} 16000000 0 0\n", line << 24));
    fs::write(folder.path("t"), lines.collect::<String>()).unwrap();
    for io in ["auto", "memory"] {
        let message = folder.refusal(1, &format!("replay --trace t --pool 8MiB --io {io}"));
        assert!(message.contains("1600000000000 more pages"), "{message}");
    }
    assert_eq!(folder.files(), ["t"]);
}

#[test]
fn a_missing_trace_is_named() {
    let folder = Folder::new();
    assert!(folder.refusal(2, "replay").contains("--trace"));
    assert!(
        folder
            .refusal(1, "replay --trace gone")
            .contains("\"gone\"")
    );
}

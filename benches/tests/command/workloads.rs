//! Each workload does what its name promises, and its figures agree with each other.

use seccompiler::{SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};
use serde_json::Value;

use crate::support::{BRIEFLY, Folder, Rules, count, filtered, number};

fn accesses(report: &Value) -> u64 {
    count(report, "counters.hits") + count(report, "counters.misses")
}

#[test]
fn operations_counters_and_series_cover_the_same_window() {
    for shape in [
        "--data 2MiB --workers 64",
        "--data 2MiB --workers 2 --depth 16",
        "--data 16MiB --workers 64",
        "--data 16MiB --depth 64",
    ] {
        let report = Folder::new().report(&format!(
            "page-read --pool 4MiB --warmup 30ms --duration 50ms {shape}"
        ));
        let operations = count(&report, "operations");
        assert!(operations > 0, "{shape}");
        assert_eq!(accesses(&report), operations, "{shape}");

        let series = report["series"].as_array().unwrap().iter();
        let in_series: u64 = series.map(|second| count(second, "operations")).sum();
        assert_eq!(in_series, operations, "{shape}");
        let product = number(&report, "ops_per_sec") * number(&report, "seconds");
        assert_eq!(product.round() as u64, operations, "{shape}");
    }
}

#[test]
fn data_that_fits_never_misses_even_without_a_warmup() {
    for workload in ["page-read", "page-write"] {
        for distribution in ["uniform", "zipf", "zipfian", "hot"] {
            let report = Folder::new().report(&format!(
                "{workload} --io memory --pool 8MiB --data 4MiB --workers 2 {BRIEFLY} \
                 --distribution {distribution}"
            ));
            assert_eq!(
                count(&report, "counters.misses"),
                0,
                "{workload} {distribution}"
            );
            assert_eq!(report["hit_ratio"], 1.0);
        }
    }
}

#[test]
fn a_miss_reads_one_page_of_the_size_asked_for() {
    let report = Folder::new().report(&format!(
        "page-read --pool 4MiB --data 16MiB --page-size 16kb {BRIEFLY}"
    ));
    let misses = count(&report, "counters.misses");
    assert_eq!(count(&report, "counters.read_bytes"), misses * 16384);
    assert_eq!(count(&report, "counters.readahead_pages"), 0);
    assert_eq!(count(&report, "settings.page_size_bytes"), 16384);
}

#[test]
fn the_options_of_the_engine_reach_it() {
    let report = Folder::new().report(&format!(
        "page-write --pool 4MiB --data 16MiB --io sync --memory small --placement interleave \
         --cleaners 0 --partitions 3 --extent 64KiB --durability off {BRIEFLY}"
    ));
    let granted = &report["granted"];
    assert_eq!(granted["io"], "sync");
    assert_eq!(granted["memory"], "small");
    assert_eq!(granted["cleaners"], 0);
    assert_eq!(granted["partitions"], 3);
    assert_eq!(count(&report, "counters.evicted_by_cleaner"), 0);
}

#[test]
fn workers_are_pinned_only_while_each_can_have_a_cpu() {
    let cpus = nearpage_numa::current_thread_cpus().unwrap().len();
    for (workers, pinned) in [(cpus, true), (cpus + 1, false)] {
        let report = Folder::new().report(&format!(
            "page-read --io memory --data 1MiB --pool 8MiB --workers {workers} {BRIEFLY}"
        ));
        assert_eq!(report["granted"]["pinned"], pinned);
    }
}

#[test]
fn cpus_are_counted_under_a_kernel_that_refuses_a_mask_of_only_1024() {
    let is_short = SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, 1024 / 8);
    let rule = SeccompRule::new(vec![is_short.unwrap()]).unwrap();
    let rules = Rules::from([(libc::SYS_sched_getaffinity, vec![rule])]);
    let cpus = nearpage_numa::current_thread_cpus().unwrap().len();
    let report = filtered(rules, SeccompAction::Errno(libc::EINVAL as u32), || {
        Folder::new().report(&format!(
            "page-read --io memory --data 1MiB --pool 8MiB --workers {cpus} {BRIEFLY}"
        ))
    });
    assert_eq!(report["granted"]["pinned"], true);
}

#[test]
fn a_scan_reads_each_page_once_however_it_is_split() {
    for shape in [
        "",
        "--workers 3",
        "--workers 2 --depth 5",
        "--strategy random",
        "--strategy normal",
        "--strategy sequential",
    ] {
        let report = Folder::new().report(&format!("scan --pool 16MiB --data 8MiB {shape}"));
        assert_eq!(count(&report, "operations"), 2048, "{shape}");
        assert_eq!(count(&report, "counters.read_bytes"), 8 << 20, "{shape}");
    }
}

#[test]
fn every_pass_of_a_scan_is_cold_although_the_data_fits() {
    let report = Folder::new().report(
        "scan --io memory --pool 8MiB --data 256KiB --strategy sequential \
         --warmup 10ms --duration 50ms",
    );
    let scanned_bytes = count(&report, "operations") * 4096;
    assert!(count(&report, "counters.read_bytes") >= scanned_bytes);
}

#[test]
fn append_has_written_everything_when_its_clock_stops() {
    for shape in ["", "--workers 7", "--depth 8", "--strategy normal"] {
        let report = Folder::new().report(&format!(
            "append --pool 8MiB --data 6MiB --durability async {shape}"
        ));
        assert_eq!(count(&report, "operations"), 1536, "{shape}");
        assert!(
            count(&report, "counters.written_bytes") >= 6 << 20,
            "{shape}"
        );
    }
}

#[test]
fn drop_times_nothing_but_the_drops() {
    for workers in [1, 3] {
        let report = Folder::new().report(&format!(
            "drop --pool 8MiB --relations 50 --workers {workers}"
        ));
        assert_eq!(count(&report, "operations"), 50);
        assert_eq!(accesses(&report), 0);
        assert_eq!(count(&report, "counters.read_bytes"), 0);
    }
}

#[test]
fn drop_refuses_a_pool_that_is_too_small_and_names_one_that_will_do() {
    let message = Folder::new().refusal(2, "drop --pool 8MiB");
    assert!(message.contains("cannot keep 1000 relations"), "{message}");
    let advice = message.split_once("fix: pass ").unwrap().1;
    let report = Folder::new().report(&format!("drop {}", advice.split_once(',').unwrap().0));
    assert_eq!(count(&report, "operations"), 1000);
}

#[test]
fn a_run_with_more_tasks_than_frames_ends() {
    let report = Folder::new().report(
        "page-read --io memory --pool 4MiB --data 32MiB --depth 2048 --duration 300ms --warmup 0s",
    );
    assert!(count(&report, "operations") > 0);
    assert_eq!(count(&report, "errors"), 0);
}

//! The traces of Megiddo and Modha, "ARC: A Self-Tuning, Low Overhead Replacement Cache",
//! FAST 2003, as `traces/OLTP.lis.zst` and `traces/P3.lis.zst` under `NEARPAGE_PUBLIC_DATA`.

use std::env;
use std::path::{self, PathBuf};

use crate::support::{Folder, count, number, report};

fn trace_path(name: &str) -> PathBuf {
    let data = env::var_os("NEARPAGE_PUBLIC_DATA").expect("NEARPAGE_PUBLIC_DATA is not set");
    let data = path::absolute(data).unwrap();
    data.join(format!("traces/{name}.lis.zst"))
}

fn replayed_hit_ratio(name: &str, pool: &str, requests: u64) -> f64 {
    let folder = Folder::new();
    let mut command = folder.command(&format!("replay --io memory --pool {pool} --trace"));
    command.arg(trace_path(name));
    let report = report(command);
    assert_eq!(count(&report, "operations"), requests);
    number(&report, "hit_ratio")
}

#[test]
#[ignore = "needs the public traces in NEARPAGE_PUBLIC_DATA"]
fn the_pool_beats_lru_on_oltp() {
    let ratio = replayed_hit_ratio("OLTP", "16MiB", 914_145);
    // No policy can beat the optimal one, unless the pool was not cold or is larger than asked.
    assert!((0.525..=0.6668).contains(&ratio), "{ratio}");
}

#[test]
#[ignore = "needs the public traces in NEARPAGE_PUBLIC_DATA, and 4 GiB of memory"]
fn the_pool_resists_the_scans_of_p3() {
    let ratio = replayed_hit_ratio("P3", "256MiB", 3_912_296);
    assert!((0.28..=0.5103).contains(&ratio), "{ratio}");
}

//! The traces of Megiddo and Modha, "ARC: A Self-Tuning, Low Overhead Replacement Cache",
//! FAST 2003, as `traces/OLTP.lis.zst` and `traces/P3.lis.zst` under `NEARPAGE_PUBLIC_DATA`.

use std::collections::VecDeque;
use std::env;
use std::path::{self, PathBuf};

use nearpage_cli::trace::Trace;

use crate::support::{Folder, count, number, report};

fn trace_path(name: &str) -> PathBuf {
    let data = env::var_os("NEARPAGE_PUBLIC_DATA").expect("NEARPAGE_PUBLIC_DATA is not set");
    let data = path::absolute(data).unwrap();
    data.join(format!("traces/{name}.lis.zst"))
}

/// The hit ratio of exact LRU, in percent.
fn lru(trace: &Trace, frames: usize) -> String {
    let mut last_use = vec![None; trace.distinct_pages() as usize];
    // Entries go stale when their page is used again, and are skipped at the front.
    let mut uses = VecDeque::new();
    let (mut hits, mut resident) = (0, 0);
    for (time, page) in trace.pages().enumerate() {
        match last_use[page as usize].replace(time) {
            Some(_) => hits += 1,
            None => resident += 1,
        }
        uses.push_back((time, page as usize));
        while resident > frames {
            let (time, page) = uses.pop_front().unwrap();
            if last_use[page].take_if(|last| *last == time).is_some() {
                resident -= 1;
            }
        }
    }
    format!("{:.2}", 100.0 * f64::from(hits) / trace.requests() as f64)
}

#[test]
#[ignore = "needs the public traces in NEARPAGE_PUBLIC_DATA"]
fn the_reader_reproduces_the_known_lru_hit_ratios() {
    let oltp = Trace::read(&trace_path("OLTP")).unwrap();
    assert_eq!((oltp.requests(), oltp.distinct_pages()), (914_145, 186_880));
    let ratios = [1000, 2000, 4096, 16_384].map(|frames| lru(&oltp, frames));
    assert_eq!(ratios, ["32.83", "42.47", "51.24", "65.42"]);

    let p3 = Trace::read(&trace_path("P3")).unwrap();
    assert_eq!((p3.requests(), p3.distinct_pages()), (3_912_296, 762_543));
    let ratios = [32_768, 65_536, 131_072].map(|frames| lru(&p3, frames));
    assert_eq!(ratios, ["3.57", "12.72", "44.79"]);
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

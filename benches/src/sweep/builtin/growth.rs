//! Ten times the data, the relations or the log. Each metric is work a second, so a ratio of 1 means
//! the same time for each unit of it.

use super::File;
use super::size::{Size, quoted};
use crate::bench::KEY_BYTES;

pub(super) fn all(size: &Size) -> Vec<File> {
    let sweep = |name, title, what: &str, metric, base: String, axis: String| {
        let description = format!(
            "{what} A ratio of 1 is the same time for each unit of work. The table has the peak \
             memory, which may grow tenfold only where the work is held in memory."
        );
        let rest = format!("metric = \"{metric}\"\n\n[base]\n{base}\n\n[vary]\n{axis}\n");
        size.file(&format!("growth-{name}"), title, &description, &rest)
    };
    let sizes = |mib| format!("data = [{}, {}]", quoted(mib), quoted(mib * 10));
    let timing = size.fixed_timing();

    let data_mib = size.pick(1, size.share_mib(64, 1 << 10).min(size.memory_mib / 40));
    let records = size
        .pick(1000, (data_mib << 20) / KEY_BYTES / 100_000 * 100_000)
        .max(1000);
    let keys = [records, records * 10].map(|count| {
        let pool = quoted(((count * KEY_BYTES) >> 20) * 9 / 8 + 8);
        format!("\"{count}\" = {{ records = {count}, pool = {pool} }}")
    });
    let small_pool = quoted(size.pick(4, 64));
    let relations = size.pick(20, 1000);
    let victims = format!("relations = [{relations}, {}]", relations * 10);
    // The pool holds the larger number of relations, and their log sets off no checkpoint.
    let (pool, log) = (quoted(size.pick(4, 256)), quoted(size.pick(64, 1024)));
    let roomy = format!("pool = {pool}\nlog = {log}");
    vec![
        sweep(
            "lookup",
            "Ten times the keys",
            "lookup in memory.",
            "ops_per_sec",
            format!("bench = \"lookup\"\n{timing}"),
            format!("[vary.records]\n{}", keys.join("\n")),
        ),
        sweep(
            "scan",
            "Ten times the data to scan",
            "Cold sequential passes through one small pool.",
            "bytes_per_sec",
            format!("bench = \"scan\"\npool = {small_pool}\n{timing}"),
            sizes(data_mib),
        ),
        sweep(
            "drop",
            "Ten times the relations to drop",
            "Small, dirty relations are dropped from one pool.",
            "ops_per_sec",
            format!("bench = \"drop\"\ndurability = \"async\"\n{roomy}"),
            victims.clone(),
        ),
        sweep(
            "recovery",
            "Ten times the relations to recover",
            "The log that is replayed a second, when it holds the lives of relations.",
            "bytes_per_sec",
            format!("bench = \"recovery\"\n{roomy}"),
            victims,
        ),
        sweep(
            "log",
            "Ten times the log to recover",
            "The log that is replayed a second, when it holds the pages of one relation.",
            "bytes_per_sec",
            format!("bench = \"recovery\"\nrelations = 1\npool = {small_pool}\nlog = {log}"),
            sizes(size.pick(1, 32)),
        ),
    ]
}

//! What more cores and larger pages are worth.

use super::File;
use super::size::{Size, ladder, quoted};
use crate::bench::KEY_BYTES;

fn records_in(mib: u64) -> u64 {
    (mib << 20) / KEY_BYTES
}

pub(super) fn scaling(size: &Size) -> Vec<File> {
    let mut workers = ladder(1, size.pick(16, 2), size.cores);
    // Where a compact fill leaves its first node, and where SMT siblings have joined in.
    workers.extend([(size.cores / size.nodes).max(1), size.cpus]);
    workers.sort_unstable();
    workers.dedup();
    let pool_mib = size.pick(32, size.share_mib(256, 8 << 10));
    let (pool, timing) = (quoted(pool_mib), size.timing());
    let sweep = |(name, what, base): (_, &str, String)| {
        let rest = format!(
            r#"x = "workers"

[base]
{base}
pool = {pool}
{timing}

[vary]
workers = {workers:?}
fill = ["compact", "spread"]
"#
        );
        let description = format!(
            "From one worker to one for each CPU: {what}. Cores fill one node after another or \
             round the nodes, and SMT siblings come last."
        );
        let title = format!("Scaling of {what}");
        size.file(&format!("scaling-{name}"), &title, &description, &rest)
    };
    let (records, data) = (records_in(pool_mib / 2), quoted(pool_mib * 2));
    let small_data = quoted(pool_mib / 8);
    let sweeps = [
        (
            "hot",
            "reads of one hot page",
            "bench = \"page-read\"\ndistribution = \"hot\"\ndata = \"1MiB\"".to_owned(),
        ),
        (
            "lookup",
            "lookups in a resident B+tree",
            format!("bench = \"lookup\"\nrecords = {records}"),
        ),
        (
            "misses",
            "random reads of twice the pool",
            format!("bench = \"page-read\"\ndata = {data}\ndepth = 32"),
        ),
        (
            "commits",
            "durable changes of resident pages",
            format!("bench = \"page-write\"\ndata = {small_data}\ndepth = 32"),
        ),
    ];
    sweeps.map(sweep).into()
}

pub(super) fn pages(size: &Size) -> Vec<File> {
    // Whole pages of 1 GiB on each node, where the memory allows.
    let node_mib = size.share_mib(1024, 16 << 10) / size.nodes;
    let node_mib = if node_mib < 1024 {
        node_mib
    } else {
        node_mib / 1024 * 1024
    };
    let pool_mib = size.pick(32, node_mib * size.nodes);
    let (pool, timing) = (quoted(pool_mib), size.timing());
    let (records, workers) = (records_in(pool_mib * 3 / 4), size.pick(1, size.cores));
    let rest = format!(
        r#"x = "memory"

[base]
bench = "lookup"
records = {records}
pool = {pool}
workers = {workers}
{timing}

[vary]
memory = ["small", "thp", "2m", "1g"]
"#
    );
    let description = "Lookups in a resident B+tree, with the pool on 4 KiB pages, on transparent \
                       hugepages, and on reserved hugepages of 2 MiB and 1 GiB.";
    vec![size.file("pages", "Page kinds", description, &rest)]
}

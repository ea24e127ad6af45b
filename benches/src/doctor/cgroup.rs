//! The limits of this process's cgroup and its ancestors, in version 1 or 2.

use std::path::{Path, PathBuf};

use nearpage_numa::{cgroup_directories, format_list};

use super::finding::{Check, Finding};
use super::host::Host;
use crate::machine::memory_for_pool;
use crate::terminal::text::counted;
use crate::terminal::units::format_size;

const CHECK: Check = Check("cgroup");
const OUTSIDE: &str = "in a container or a job, raise the limit from outside instead";
/// Version 1 writes "no limit" as nearly 2^63.
const NO_LIMIT: u64 = 1 << 62;

/// A file that sets a limit, and what lifts it.
type Knob = (&'static str, &'static str);

struct Limit {
    /// In bytes, or thousandths of a CPU.
    amount: u64,
    fix: String,
}

pub(super) fn limits(host: &Host) -> Vec<Finding> {
    let each = [memory(host), hugetlb(host), quota(host), allowed(host)];
    let mut findings: Vec<_> = each.into_iter().flatten().collect();
    if findings.is_empty() {
        findings.push(match host.has("proc/self/cgroup") {
            true => CHECK.ok("no limit on memory, hugepages, CPUs or their time is visible"),
            false => CHECK.note("/proc/self/cgroup is missing, so limits cannot be told"),
        });
    }
    findings
}

fn memory(host: &Host) -> Option<Finding> {
    let knobs = [
        ("memory.max", "max"),
        ("memory.high", "max"),
        ("memory.limit_in_bytes", "-1"),
    ];
    let needed = memory_for_pool(host.pool_bytes);
    let limits = read(host, "memory", &knobs, |file| host.number(file));
    judge(limits, needed, |bytes, is_enough| {
        let room = if is_enough {
            "which leaves"
        } else {
            "which leaves no"
        };
        format!(
            "memory is limited to {}, {room} room for the pool",
            format_size(bytes)
        )
    })
}

fn hugetlb(host: &Host) -> Option<Finding> {
    let knobs = [
        ("hugetlb.2MB.max", "max"),
        ("hugetlb.2MB.rsvd.max", "max"),
        ("hugetlb.2MB.limit_in_bytes", "-1"),
        ("hugetlb.2MB.rsvd.limit_in_bytes", "-1"),
    ];
    let limits = read(host, "hugetlb", &knobs, |file| host.number(file));
    judge(limits, host.pool_bytes, |bytes, is_enough| {
        let room = if is_enough { "enough" } else { "too little" };
        format!(
            "2 MiB hugepages are limited to {}, {room} for the pool",
            format_size(bytes)
        )
    })
}

fn quota(host: &Host) -> Option<Finding> {
    let thousandths = |file: &Path| {
        let text = host.read(file)?;
        let (quota, period) = match text.split_once(' ') {
            Some((quota, period)) => (quota, period.parse().ok()?),
            None => (
                &text[..],
                host.number(file.with_file_name("cpu.cfs_period_us"))?,
            ),
        };
        quota
            .parse::<u64>()
            .ok()?
            .checked_mul(1000)?
            .checked_div(period)
    };
    let limits = read(
        host,
        "cpu",
        &[("cpu.max", "max"), ("cpu.cfs_quota_us", "-1")],
        thousandths,
    );
    let cpus = host.plan.workers.len() as u64;
    judge(limits, cpus * 1000, |amount, is_enough| {
        let effect = if is_enough {
            ""
        } else {
            ", so busy threads are stopped in bursts"
        };
        format!(
            "CPU time is limited to {} of {}{effect}",
            amount as f64 / 1000.0,
            counted(cpus, "CPU")
        )
    })
}

/// No warning: whoever set a cpuset or ran `taskset` meant it, and the plan follows it.
fn allowed(host: &Host) -> Option<Finding> {
    let (cpus, nodes) = (host.topology.cpus(), host.topology.nodes());
    let is_whole = cpus.iter().all(|cpu| cpu.allowed)
        && nodes
            .iter()
            .all(|node| node.allowed || node.memory_bytes == 0);
    (!is_whole).then(|| {
        CHECK.note(format!(
            "a cpuset or an affinity leaves CPUs {} of {}, and the memory of nodes {}",
            format_list(cpus.iter().filter(|cpu| cpu.allowed).map(|cpu| cpu.id.0)),
            format_list(cpus.iter().map(|cpu| cpu.id.0)),
            format_list(
                nodes
                    .iter()
                    .filter(|node| node.allowed)
                    .map(|node| node.id.0)
            ),
        ))
    })
}

/// The limits that are set, from the outermost cgroup inwards, which is the order to lift them in.
fn read(
    host: &Host,
    controller: &str,
    knobs: &[Knob],
    amount: impl Fn(&Path) -> Option<u64>,
) -> Vec<Limit> {
    let mut limits = Vec::new();
    for directory in cgroup_directories(&host.root, controller).iter().rev() {
        let directory: PathBuf = directory
            .strip_prefix(&host.root)
            .unwrap_or(directory)
            .to_owned();
        for &(name, unlimited) in knobs {
            let file = directory.join(name);
            if let Some(amount) = amount(&file).filter(|&amount| amount < NO_LIMIT) {
                let fix = host.write_command(unlimited, file);
                limits.push(Limit { amount, fix });
            }
        }
    }
    limits
}

fn judge(limits: Vec<Limit>, needed: u64, say: impl Fn(u64, bool) -> String) -> Option<Finding> {
    let least = limits.iter().map(|limit| limit.amount).min()?;
    let short = limits.into_iter().filter(|limit| limit.amount < needed);
    let fixes: Vec<String> = short.map(|limit| limit.fix).collect();
    Some(match fixes.is_empty() {
        true => CHECK.ok(say(least, true)),
        false => CHECK
            .warning(say(least, false), fixes.join(" && "))
            .hint(OUTSIDE),
    })
}

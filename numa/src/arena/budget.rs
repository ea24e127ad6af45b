//! Refuses arenas that do not fit. Populating them would end in an OOM kill, not in an error.

use std::path::Path;

use super::{Arena, Binding};
use crate::{Error, Topology, available, sys::task};

/// Left over for the stacks of populating threads, and for the error in the kernel's counters.
const SLACK_BYTES: u64 = 4 << 20;

pub(super) fn check(root: &Path, topology: &Topology, arenas: &[Arena]) -> Result<(), Error> {
    // Hugetlb pages were set aside beforehand, and are in none of the figures below.
    let ordinary = || arenas.iter().filter(|arena| !arena.backing.is_hugetlb());
    let total = ordinary().map(|arena| arena.mapped.len() as u64).sum();

    let machine = available::on_machine(root).unwrap_or_else(task::physical_memory_bytes);
    fit(total, machine, "the machine", "free some memory")?;
    if let Some((bytes, limit)) = available::on_cgroup(root) {
        fit(
            total,
            bytes,
            "this process's cgroup",
            &format!("raise {}", limit.display()),
        )?;
    }

    // For a single node, the kernel's figure for the machine is better than our estimate.
    let nodes = || topology.nodes().iter().filter(|node| node.memory_bytes > 0);
    if nodes().count() < 2 {
        return Ok(());
    }
    let mut on_allowed = Some(0);
    for node in nodes().filter(|node| node.allowed) {
        let bytes = available::on_node(root, node.id);
        on_allowed = on_allowed.zip(bytes).map(|(sum, bytes)| sum + bytes);
        let bound = ordinary().filter(|arena| arena.binding == Binding::Node(node.id));
        let needed = bound.map(|arena| arena.mapped.len() as u64).sum();
        let remedy = "free memory on that node, or interleave the pool over several";
        fit(
            needed,
            bytes.unwrap_or(node.memory_bytes),
            &format!("node {}", node.id),
            remedy,
        )?;
    }
    match on_allowed {
        Some(bytes) if nodes().any(|node| !node.allowed) => fit(
            total,
            bytes,
            "the set of allowed nodes",
            "widen cpuset.mems or numactl --membind",
        ),
        _ => Ok(()),
    }
}

fn fit(needed_bytes: u64, free_bytes: u64, scope: &str, remedy: &str) -> Result<(), Error> {
    // Page tables take 8 bytes for each 4 KiB.
    let available_bytes = (free_bytes - free_bytes / 512).saturating_sub(SLACK_BYTES);
    if needed_bytes <= available_bytes {
        return Ok(());
    }
    Err(Error::OutOfMemory {
        needed_bytes,
        available_bytes,
        scope: scope.into(),
        remedy: remedy.into(),
    })
}

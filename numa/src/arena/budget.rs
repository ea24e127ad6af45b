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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Backing, NodeId, fake_root::FakeRoot};

    /// Checks arenas, given in MiB, against two nodes. Each has 500 MiB free and 600 MiB of page
    /// cache, and node 1 keeps 100 MiB for the kernel.
    fn verdict(backing: Backing, arenas: &[(usize, Binding)]) -> Result<(), String> {
        let root = FakeRoot::new();
        root.write("proc/meminfo", format!("MemAvailable: {} kB", 2100 << 10));
        let high = (100 << 20) / task::page_bytes();
        let zones = format!("Node 1, zone Normal\n high {high}\nNode 11, zone Normal\n high 99999");
        root.write("proc/zoneinfo", zones);
        for node in 0..2 {
            let meminfo =
                format!("Node {node} MemFree: 512000 kB\nNode {node} Active(file): 614400 kB");
            root.write(
                &format!("sys/devices/system/node/node{node}/meminfo"),
                meminfo,
            );
        }
        let arenas = arenas.iter().cloned().map(|(mib, binding)| Arena {
            mapped: 0..mib << 20,
            bytes: mib << 20,
            backing,
            binding,
        });
        let topology = Topology::simulated(2, 1, 1);
        check(root.path(), &topology, &arenas.collect::<Vec<_>>()).map_err(|error| match error {
            Error::OutOfMemory { scope, .. } => scope,
            other => panic!("{other}"),
        })
    }

    fn on(node: u32) -> Binding {
        Binding::Node(NodeId(node))
    }

    #[test]
    fn arenas_bound_to_one_node_must_fit_it_together() {
        assert_eq!(
            verdict(Backing::Small, &[(1050, on(0)), (950, on(1))]),
            Ok(())
        );
        assert_eq!(
            verdict(Backing::Small, &[(525, on(1)), (525, on(1))]),
            Err("node 1".into())
        );
    }

    #[test]
    fn an_interleaved_arena_need_only_fit_the_machine() {
        let both = || Binding::Interleave(vec![NodeId(0), NodeId(1)]);
        assert_eq!(verdict(Backing::Small, &[(2000, both())]), Ok(()));
        assert_eq!(
            verdict(Backing::Small, &[(2100, both())]),
            Err("the machine".into())
        );
    }

    #[test]
    fn reserved_hugepages_need_no_free_memory() {
        assert_eq!(verdict(Backing::Huge2M, &[(9000, on(1))]), Ok(()));
    }
}

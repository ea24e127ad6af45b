//! Reads a topology from `sys/devices/system`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use super::{Cpu, Topology};
use crate::{CpuId, Error, NodeId, text};

const SYSTEM: &str = "sys/devices/system";

/// Reads a copy, in which a malformed file is an error.
pub(super) fn read_copy(root: &Path) -> Result<Topology, Error> {
    let system = root.join(SYSTEM);
    let path = system.join("cpu/online");
    let online = read_list(&path)?;
    if online.is_empty() {
        return Err(fault(&path, "it lists no CPU"));
    }
    let memory_bytes = text::read(root.join("proc/meminfo"))
        .and_then(|meminfo| text::bytes_after(&meminfo, "MemTotal:"));
    let cpus = read_cpus(&system, &online);
    Ok(with_nodes(&system, cpus.clone())?
        .unwrap_or_else(|| with_one_node(cpus, (NodeId(0), memory_bytes.unwrap_or(0)))))
}

/// Reads a running machine, where a sandbox may hide or fake any file. The CPUs in `usable` exist
/// whatever sysfs says, and `only_node` with its bytes stands in for nodes that cannot be read.
pub(super) fn read_live(root: &Path, usable: &BTreeSet<u32>, only_node: (NodeId, u64)) -> Topology {
    let system = root.join(SYSTEM);
    let online = read_list(&system.join("cpu/online")).unwrap_or_default();
    let cpus = read_cpus(&system, &(&online | usable));
    match with_nodes(&system, cpus.clone()) {
        Ok(Some(topology)) => topology,
        Ok(None) | Err(_) => with_one_node(cpus, only_node),
    }
}

fn read_cpus(system: &Path, online: &BTreeSet<u32>) -> Vec<Cpu> {
    let cpus = online.iter().map(|&id| {
        let directory = system.join(format!("cpu/cpu{id}/topology"));
        // `core_id` repeats from die to die, so a core goes by its first sibling.
        let siblings = read_list(&directory.join("thread_siblings_list")).unwrap_or_default();
        // An unknown package reads as -1.
        let socket = text::read_number(directory.join("physical_package_id"));
        Cpu {
            id: CpuId(id),
            core: siblings.first().copied().unwrap_or(id),
            socket: socket.and_then(|id| id.try_into().ok()).unwrap_or(0),
            node: None,
            allowed: true,
        }
    });
    cpus.collect()
}

/// `None` if the kernel was built without NUMA.
fn with_nodes(system: &Path, mut cpus: Vec<Cpu>) -> Result<Option<Topology>, Error> {
    let directory = system.join("node");
    if !directory.exists() {
        return Ok(None);
    }
    let online = read_list(&directory.join("online"))?;
    let possible = read_list(&directory.join("possible")).unwrap_or_default();
    let (mut memory_bytes, mut distances) = (BTreeMap::new(), BTreeMap::new());
    for &id in &online {
        let (node, directory) = (NodeId(id), directory.join(format!("node{id}")));
        let listed = read_list(&directory.join("cpulist"))?;
        for cpu in cpus.iter_mut().filter(|cpu| listed.contains(&cpu.id.0)) {
            cpu.node.get_or_insert(node);
        }

        let path = directory.join("meminfo");
        let bytes = text::bytes_after(&read(&path)?, "MemTotal:");
        memory_bytes.insert(
            node,
            bytes.ok_or_else(|| fault(&path, "it has no MemTotal"))?,
        );

        // A row has no labels. Its columns are the online nodes, or on some machines all nodes.
        let row = text::read(directory.join("distance")).unwrap_or_default();
        let row: Vec<u32> = row
            .split_whitespace()
            .map_while(|word| word.parse().ok())
            .collect();
        if let Some(columns) = [&online, &possible]
            .iter()
            .find(|ids| ids.len() == row.len())
        {
            distances.extend(columns.iter().map(|other| (node, NodeId(*other))).zip(row));
        }
    }
    Ok((!online.is_empty()).then(|| Topology::assemble(cpus, memory_bytes, distances)))
}

fn with_one_node(mut cpus: Vec<Cpu>, (node, bytes): (NodeId, u64)) -> Topology {
    for cpu in &mut cpus {
        cpu.node = Some(node);
    }
    Topology::assemble(cpus, BTreeMap::from([(node, bytes)]), BTreeMap::new())
}

fn read(path: &Path) -> Result<String, Error> {
    fs::read_to_string(path).map_err(|error| fault(path, error))
}

fn read_list(path: &Path) -> Result<BTreeSet<u32>, Error> {
    text::parse_list(&read(path)?).ok_or_else(|| fault(path, "it is not a list such as 0-3,8"))
}

fn fault(path: &Path, reason: impl ToString) -> Error {
    Error::Topology {
        path: path.to_owned(),
        reason: reason.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake_root::FakeRoot;

    #[test]
    fn without_sysfs_the_usable_cpus_form_one_node() {
        let root = FakeRoot::new();
        let topology = read_live(root.path(), &[2, 5, 70].into(), (NodeId(3), 1 << 30));
        let [home] = &topology.homes()[..] else {
            panic!("{topology:?}")
        };
        assert_eq!((home.node, home.memory_bytes), (NodeId(3), 1 << 30));
        assert_eq!(home.cores, [[CpuId(2)], [CpuId(5)], [CpuId(70)]]);
    }

    #[test]
    fn cpus_that_a_sandbox_hides_from_sysfs_are_still_used() {
        let root = FakeRoot::new();
        root.write("sys/devices/system/cpu/online", "0-1");
        let usable = [8, 9].into();
        let topology = read_live(root.path(), &usable, (NodeId(0), 1)).confined(&usable, None);
        assert_eq!(topology.homes()[0].cores, [[CpuId(8)], [CpuId(9)]]);
    }
}

//! Reads a topology through the hwloc library.

use std::collections::BTreeMap;

use hwlocality::{
    object::{TopologyObject, distance::DistancesKind, types::ObjectType},
    topology::builder::BuildFlags,
};

use super::{Cpu, Topology, allowed_nodes};
use crate::{CpuId, Error, NodeId, affinity};

impl Topology {
    /// Reads this machine through hwloc. What is allowed is decided as in [`detect`](Self::detect).
    ///
    /// If `HWLOC_XMLFILE` or `HWLOC_FSROOT` points hwloc at another machine, the result is a copy,
    /// as from [`from_sysfs`](Self::from_sysfs).
    pub fn from_hwloc() -> Result<Topology, Error> {
        // Left alone, hwloc moves its caller from CPU to CPU to run CPUID on each.
        let flags = BuildFlags::INCLUDE_DISALLOWED | BuildFlags::DONT_CHANGE_BINDING;
        let builder = hwlocality::Topology::builder()
            .with_flags(flags)
            .map_err(failure)?;
        let machine = builder.build().map_err(failure)?;

        let nodes: Vec<_> = machine.objects_with_type(ObjectType::NUMANode).collect();
        let threads = machine.objects_with_type(ObjectType::PU);
        let cpus: Vec<_> = threads.filter_map(|thread| cpu(thread, &nodes)).collect();
        let memory_bytes: BTreeMap<_, _> = nodes
            .iter()
            .filter_map(|node| Some((node_id(node)?, node.total_memory())))
            .collect();
        if cpus.is_empty() || memory_bytes.is_empty() {
            return Err(failure("it found no CPU or no node"));
        }

        let topology = Topology::assemble(cpus, memory_bytes, distances(&machine)?);
        if !machine.is_this_system() {
            return Ok(topology);
        }
        Ok(topology.confined(&affinity::process_cpus()?, allowed_nodes().as_ref()))
    }
}

fn cpu(thread: &TopologyObject, nodes: &[&TopologyObject]) -> Option<Cpu> {
    let index = thread.os_index()?;
    let core = thread
        .first_ancestor_with_type(ObjectType::Core)
        .unwrap_or(thread);
    let package = thread.first_ancestor_with_type(ObjectType::Package);
    // hwloc also gives a node without CPUs the CPUs that are near it. A CPU's own node is the
    // narrowest, and among equals the first: Linux numbers the nodes with CPUs before the others.
    let near = nodes.iter().filter_map(|node| {
        let cpus = node.cpuset().filter(|cpus| cpus.is_set(index))?;
        Some((cpus.weight()?, node_id(node)?))
    });
    Some(Cpu {
        id: CpuId(kernel_id(thread)?),
        core: usize::from(core.cpuset()?.first_set()?) as u32,
        socket: package.and_then(kernel_id).unwrap_or(0),
        node: near.min().map(|(_, node)| node),
        allowed: true,
    })
}

fn distances(machine: &hwlocality::Topology) -> Result<BTreeMap<(NodeId, NodeId), u32>, Error> {
    let kind = DistancesKind::FROM_OS | DistancesKind::MEANS_LATENCY;
    let matrices = machine
        .distances_with_type(Some(kind), ObjectType::NUMANode)
        .map_err(failure)?;
    let entries = matrices
        .iter()
        .take(1)
        .flat_map(|matrix| matrix.object_distances());
    let entries = entries.filter_map(|((a, b), distance)| {
        Some(((node_id(a?)?, node_id(b?)?), distance.try_into().ok()?))
    });
    Ok(entries.collect())
}

fn kernel_id(object: &TopologyObject) -> Option<u32> {
    object.os_index()?.try_into().ok()
}

fn node_id(node: &TopologyObject) -> Option<NodeId> {
    kernel_id(node).map(NodeId)
}

fn failure(cause: impl ToString) -> Error {
    Error::Hwloc(cause.to_string())
}

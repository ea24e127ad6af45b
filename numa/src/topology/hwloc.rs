//! Reads a topology through the hwloc library.

use std::{collections::BTreeMap, fs::File, io::Read, path::Path};

use hwlocality::{
    object::{
        TopologyObject, attributes::ObjectAttributes, distance::DistancesKind, types::ObjectType,
    },
    topology::builder::{BuildFlags, TypeFilter},
};

use super::{Cpu, Topology, allowed_nodes};
use crate::{CpuId, DriveLocation, Error, NodeId, affinity, ids::ID_LIMIT};

/// Far more than the largest machine takes, and an end to a file that has none.
const MAX_XML_BYTES: u64 = 64 << 20;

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
        let topology = convert(&machine).map_err(failure)?;
        if !machine.is_this_system() {
            return Ok(topology);
        }
        Ok(topology.confined(&affinity::process_cpus()?, allowed_nodes().as_ref()))
    }

    /// Reads a machine and its NVMe drives from what `lstopo machine.xml` wrote there. All of the
    /// CPUs and memory in the file count as allowed.
    pub fn from_hwloc_xml(path: &Path) -> Result<(Topology, Vec<DriveLocation>), Error> {
        let read = || -> Result<_, Box<dyn std::error::Error>> {
            // hwloc does not say why it cannot read a file, and its bindings panic on a folder.
            let mut xml = String::new();
            File::open(path)?
                .take(MAX_XML_BYTES)
                .read_to_string(&mut xml)?;
            let not_xml = "it is not XML that this version of hwloc reads";
            let machine = hwlocality::Topology::builder()
                .with_flags(BuildFlags::INCLUDE_DISALLOWED)?
                .with_io_type_filter(TypeFilter::KeepAll)?
                .from_xml(&xml)
                .map_err(|_| not_xml)?
                .build()
                .map_err(|_| not_xml)?;
            Ok((convert(&machine)?, drives(&machine)))
        };
        read().map_err(|cause| Error::Xml {
            path: path.to_owned(),
            reason: cause.to_string(),
        })
    }
}

fn convert(machine: &hwlocality::Topology) -> Result<Topology, String> {
    let nodes: Vec<_> = machine.objects_with_type(ObjectType::NUMANode).collect();
    let threads = || machine.objects_with_type(ObjectType::PU);
    // hwloc takes any number from a file, and its sets panic at the largest.
    let highest = threads().filter_map(TopologyObject::os_index).max();
    if let Some(id) = highest.filter(|&id| id >= ID_LIMIT as usize) {
        return Err(format!("no kernel has a CPU {id}"));
    }
    let cpus: Vec<_> = threads().filter_map(|thread| cpu(thread, &nodes)).collect();
    let memory_bytes: BTreeMap<_, _> = nodes
        .iter()
        .filter_map(|node| Some((node_id(node)?, node.total_memory())))
        .collect();
    Topology::from_parts(cpus, memory_bytes, distances(machine)?).map_err(|error| error.to_string())
}

fn drives(machine: &hwlocality::Topology) -> Vec<DriveLocation> {
    // hwloc leaves out the last byte of the class, which names the interface.
    const NON_VOLATILE_MEMORY: u16 = 0x0108;
    let drive = |device: &TopologyObject| {
        let Some(ObjectAttributes::PCIDevice(pci)) = device.attributes() else {
            return None;
        };
        // A drive whose node is unknown hangs off the whole machine.
        let near = device.first_non_io_ancestor()?.cpuset()?;
        let nodes = machine.objects_with_type(ObjectType::NUMANode);
        let nodes: Vec<_> = nodes
            .filter(|node| node.cpuset().is_some_and(|cpus| cpus.intersects(&*near)))
            .collect();
        let is_one_place = nodes
            .iter()
            .all(|node| node.cpuset().is_some_and(|cpus| *cpus == *near));
        (pci.class_id() == NON_VOLATILE_MEMORY).then(|| DriveLocation {
            address: format!(
                "{:04x}:{:02x}:{:02x}.{:x}",
                pci.domain(),
                pci.bus_id(),
                pci.bus_device(),
                pci.function()
            ),
            node: nodes
                .into_iter()
                .filter_map(node_id)
                .min()
                .filter(|_| is_one_place),
        })
    };
    let devices = machine.objects_with_type(ObjectType::PCIDevice);
    let mut drives: Vec<_> = devices.filter_map(drive).collect();
    drives.sort();
    drives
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

fn distances(machine: &hwlocality::Topology) -> Result<BTreeMap<(NodeId, NodeId), u32>, String> {
    let kind = DistancesKind::FROM_OS | DistancesKind::MEANS_LATENCY;
    let matrices = machine
        .distances_with_type(Some(kind), ObjectType::NUMANode)
        .map_err(|error| error.to_string())?;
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
    Error::Hwloc {
        reason: cause.to_string(),
    }
}

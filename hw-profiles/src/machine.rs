//! `[[socket]]`, `[[node]]` and `[[drive]]`: a machine told CPU by CPU, as sysfs tells it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use nearpage_numa::{Cpu, CpuId, DriveLocation, NodeId, Topology, format_list};

use crate::Error;
use crate::table::{Table, Value};

/// The most that Linux can be built for.
pub(crate) const MAX_CPUS: u32 = 8192;
pub(crate) const MAX_NODES: u32 = 1024;
pub(crate) const MAX_THREADS: u32 = 16;
/// The lower end catches a number of gigabytes that lacks its unit.
pub(crate) const NODE_BYTES: RangeInclusive<u64> = 1 << 20..=1 << 50;
const IDS: RangeInclusive<u32> = 0..=65_535;

pub(crate) fn read(top: &Table<'_>) -> Result<Topology, Error> {
    let mut cpus = read_sockets(top)?;
    let nodes = top.each("node", &["id", "cpus", "memory", "distances"])?;
    if cpus.is_empty() || nodes.is_empty() {
        return Err(top.fault(
            "the profile has no machine",
            "add a [shape], or at least one [[socket]] with cores and one [[node]]",
        ));
    }
    if let Some(node) = nodes.get(MAX_NODES as usize) {
        return Err(node.fault("there are too many nodes", format!("keep to {MAX_NODES}")));
    }
    let (mut ids, mut memory_bytes) = (Vec::new(), BTreeMap::new());
    for node in &nodes {
        let value = node.require("id", "0")?;
        let id = NodeId(value.count(IDS)?);
        let memory = node.require("memory", "\"64GiB\"")?;
        let bytes = if memory.is_zero() {
            0
        } else {
            memory.size(NODE_BYTES)?
        };
        if memory_bytes.insert(id, bytes).is_some() {
            return Err(value.fault(format!("node {id} comes twice"), "give each its own id"));
        }
        claim(&mut cpus, id, node.require("cpus", "\"0-7\"")?)?;
        ids.push(id);
    }
    let mut distances = BTreeMap::new();
    for (node, &from) in nodes.iter().zip(&ids) {
        if let Some(value) = node.get("distances") {
            let row = read_distances(value, ids.len())?;
            distances.extend(ids.iter().map(|&to| (from, to)).zip(row));
        }
    }
    Ok(
        Topology::from_parts(cpus.into_values().collect(), memory_bytes, distances)
            .expect("the ids have been checked"),
    )
}

fn read_sockets(top: &Table<'_>) -> Result<BTreeMap<u32, Cpu>, Error> {
    let (mut cpus, mut sockets) = (BTreeMap::new(), BTreeSet::new());
    let nested = "a list of each core's CPUs, such as [[0, 16], [1, 17]]";
    for table in top.each("socket", &["id", "cores"])? {
        let value = table.require("id", "0")?;
        let socket = value.count(0..=u32::MAX)?;
        if !sockets.insert(socket) {
            return Err(value.fault(
                format!("socket {socket} comes twice"),
                "give each its own id",
            ));
        }
        let cores = table.require("cores", "[[0, 16], [1, 17]]")?;
        for (siblings, core) in cores.items(nested)?.zip(0..) {
            for (thread, count) in siblings.items(nested)?.zip(1..) {
                let id = thread.count(IDS)?;
                let cpu = Cpu::new(CpuId(id)).with_core(core).with_socket(socket);
                if cpus.insert(id, cpu).is_some() {
                    return Err(
                        thread.fault(format!("CPU {id} comes twice"), "list it in one core")
                    );
                }
                if count > MAX_THREADS || cpus.len() > MAX_CPUS as usize {
                    let fix = format!("keep to {MAX_THREADS} in a core and {MAX_CPUS} in all");
                    return Err(thread.fault("there are too many CPUs", fix));
                }
            }
        }
    }
    Ok(cpus)
}

fn claim(cpus: &mut BTreeMap<u32, Cpu>, node: NodeId, list: Value<'_>) -> Result<(), Error> {
    for id in list.list()? {
        let cpu = cpus.get_mut(&id).ok_or_else(|| {
            let cause = format!("node {node} lists CPU {id}, which no socket has");
            list.fault(
                cause,
                "add it to the cores of a [[socket]], or take it out here",
            )
        })?;
        if let Some(other) = cpu.node.replace(node) {
            let cause = format!("CPU {id} is on nodes {other} and {node}");
            return Err(list.fault(cause, "list it under one node"));
        }
    }
    Ok(())
}

fn read_distances(value: Value<'_>, nodes: usize) -> Result<Vec<u32>, Error> {
    let items = value.items("a list such as [10, 21]")?;
    let row: Vec<u32> = items
        .map(|item| item.count(IDS))
        .collect::<Result<_, _>>()?;
    if row.len() == nodes {
        return Ok(row);
    }
    Err(value.fault(
        format!("there are {} distances for {nodes} nodes", row.len()),
        "give one for each [[node]], in the order of this file, or leave the line out",
    ))
}

/// Applies `allowed_cpus` and `allowed_nodes`, which a capture has if it was made inside a cpuset.
pub(crate) fn restrict(top: &Table<'_>, mut topology: Topology) -> Result<Topology, Error> {
    let subset = |value: Value<'_>, all: BTreeSet<u32>| {
        let ids = value.list()?;
        if !ids.is_empty() && ids.is_subset(&all) {
            return Ok(ids);
        }
        let fix = format!("choose among {}", format_list(all));
        Err(value.fault("the list is empty, or has ids that the machine lacks", fix))
    };
    if let Some(value) = top.get("allowed_cpus") {
        let ids = subset(value, topology.cpus().iter().map(|cpu| cpu.id.0).collect())?;
        topology = topology.restricted_to(&Vec::from_iter(ids.into_iter().map(CpuId)));
    }
    if let Some(value) = top.get("allowed_nodes") {
        let ids = subset(
            value,
            topology.nodes().iter().map(|node| node.id.0).collect(),
        )?;
        topology = topology
            .with_memory_limits(&ids.into_iter().map(|id| (NodeId(id), u64::MAX)).collect());
    }
    Ok(topology)
}

pub(crate) fn read_drives(
    top: &Table<'_>,
    topology: &Topology,
) -> Result<Vec<DriveLocation>, Error> {
    let nodes = || topology.nodes().iter().map(|node| node.id.0);
    let node = |value: Value<'_>| match value.count(IDS)? {
        id if nodes().any(|node| node == id) => Ok(NodeId(id)),
        id => {
            let fix = format!("choose among nodes {}", format_list(nodes()));
            Err(value.fault(format!("the machine has no node {id}"), fix))
        }
    };
    let drive = |table: &Table<'_>| {
        let address = table.require("address", "\"0000:01:00.0\"")?.string()?;
        let node = table.get("node").map(node).transpose()?;
        Ok(DriveLocation::new(address, node))
    };
    top.each("drive", &["address", "node"])?
        .iter()
        .map(drive)
        .collect()
}

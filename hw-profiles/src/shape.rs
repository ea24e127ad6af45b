//! `[shape]`: a regular machine, told by its counts.

use std::collections::BTreeMap;

use nearpage_numa::{Cpu, CpuId, NodeId, Topology};

use crate::Error;
use crate::machine::{MAX_CPUS, MAX_NODES, MAX_THREADS, NODE_BYTES};
use crate::table::Value;

const KEYS: [&str; 5] = [
    "sockets",
    "nodes_per_socket",
    "cores_per_node",
    "threads_per_core",
    "memory_per_node",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub sockets: u32,
    pub nodes_per_socket: u32,
    pub cores_per_node: u32,
    pub threads_per_core: u32,
    pub node_bytes: u64,
}

impl Shape {
    pub fn read(value: Value<'_>) -> Result<Self, Error> {
        let table = value.table("[shape]", &KEYS)?;
        let or_one = |key, most| table.get(key).map_or(Ok(1), |value| value.count(1..=most));
        let shape = Self {
            sockets: or_one("sockets", MAX_NODES)?,
            nodes_per_socket: or_one("nodes_per_socket", MAX_NODES)?,
            cores_per_node: table.require("cores_per_node", "8")?.count(1..=MAX_CPUS)?,
            threads_per_core: or_one("threads_per_core", MAX_THREADS)?,
            node_bytes: table
                .require("memory_per_node", "\"64GiB\"")?
                .size(NODE_BYTES)?,
        };
        let nodes = u64::from(shape.sockets * shape.nodes_per_socket);
        let cpus = nodes * u64::from(shape.cores_per_node * shape.threads_per_core);
        if nodes > MAX_NODES.into() || cpus > MAX_CPUS.into() {
            return Err(table.fault(
                format!("[shape] multiplies out to {cpus} CPUs on {nodes} nodes"),
                format!("keep within what Linux supports: {MAX_CPUS} CPUs and {MAX_NODES} nodes"),
            ));
        }
        Ok(shape)
    }

    /// CPUs are numbered through the nodes: the first thread of every core, then the second.
    pub fn topology(&self) -> Topology {
        let nodes = self.sockets * self.nodes_per_socket;
        let cores = nodes * self.cores_per_node;
        let cpus = (0..cores * self.threads_per_core).map(|id| {
            let node = id % cores / self.cores_per_node;
            Cpu::new(CpuId(id))
                .with_core(id % cores)
                .with_socket(node / self.nodes_per_socket)
                .with_node(NodeId(node))
        });
        let memory = (0..nodes).map(|id| (NodeId(id), self.node_bytes));
        Topology::from_parts(cpus.collect(), memory.collect(), BTreeMap::new())
            .expect("every count is at least one")
    }
}

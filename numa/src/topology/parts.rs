//! The CPUs and nodes that a topology is made of.

use crate::{CpuId, NodeId};

/// An online hardware thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Cpu {
    /// The kernel's number for it.
    pub id: CpuId,
    /// Its physical core, shared with its SMT siblings. In a topology these are dense, and unique
    /// over the machine.
    pub core: u32,
    /// The kernel's number for its package. These may have gaps.
    pub socket: u32,
    /// Its node, unless no online node lists it.
    pub node: Option<NodeId>,
    /// Whether the process may run there.
    pub allowed: bool,
}

impl Cpu {
    /// An allowed CPU for [`Topology::from_parts`](crate::Topology::from_parts): a core of its own
    /// in socket 0, on no node.
    pub fn new(id: CpuId) -> Self {
        Self {
            id,
            core: id.0,
            socket: 0,
            node: None,
            allowed: true,
        }
    }

    /// The same CPU in a core: any number that it shares with its siblings alone within its socket.
    #[must_use]
    pub fn with_core(self, core: u32) -> Self {
        Self { core, ..self }
    }

    /// The same CPU in a socket.
    #[must_use]
    pub fn with_socket(self, socket: u32) -> Self {
        Self { socket, ..self }
    }

    /// The same CPU on a node.
    #[must_use]
    pub fn with_node(self, node: NodeId) -> Self {
        Self {
            node: Some(node),
            ..self
        }
    }
}

/// An online NUMA node. It may lack CPUs or memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Node {
    /// The kernel's number for it.
    pub id: NodeId,
    /// Its online CPUs, allowed or not, in ascending order.
    pub cpus: Vec<CpuId>,
    /// All of its memory, free or not.
    pub memory_bytes: u64,
    /// Whether the process may allocate there.
    pub allowed: bool,
}

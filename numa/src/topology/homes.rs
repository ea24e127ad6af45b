//! Pairs each allowed CPU with the memory that it should use.

use std::collections::BTreeMap;

use super::{Cpu, Node, Topology};
use crate::{CpuId, NodeId};

/// A node to allocate on, with the allowed CPUs that have no nearer one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Home {
    /// Where the memory is.
    pub node: NodeId,
    /// All of that node's memory, free or not.
    pub memory_bytes: u64,
    /// Each core's allowed SMT siblings, in ascending order.
    pub cores: Vec<Vec<CpuId>>,
}

impl Topology {
    /// One home for each node that has allowed memory and is the nearest such node of an allowed
    /// CPU, by ascending id. Every allowed CPU is in exactly one.
    ///
    /// Nodes without CPUs, such as GPU memory, get none unless no other memory is allowed. The list
    /// is never empty: if a restriction leaves no CPU at all, there is one home without cores.
    pub fn homes(&self) -> Vec<Home> {
        let candidates = self.candidates();
        let mut homes: BTreeMap<usize, BTreeMap<u32, Vec<CpuId>>> = BTreeMap::new();
        for cpu in self.cpus.iter().filter(|cpu| cpu.allowed) {
            let cores = homes.entry(self.nearest(cpu, &candidates)).or_default();
            cores.entry(cpu.core).or_default().push(cpu.id);
        }
        if homes.is_empty() {
            homes.insert(0, BTreeMap::new());
        }
        let homes = homes.into_iter().map(|(index, cores)| Home {
            node: candidates[index].id,
            memory_bytes: candidates[index].memory_bytes,
            cores: cores.into_values().collect(),
        });
        homes.collect()
    }

    /// The nodes of the best kind that there is.
    fn candidates(&self) -> Vec<&Node> {
        let rank = |node: &Node| (!node.allowed, node.memory_bytes == 0, node.cpus.is_empty());
        let best = self.nodes.iter().map(rank).min();
        self.nodes
            .iter()
            .filter(|node| Some(rank(node)) == best)
            .collect()
    }

    /// An index into `candidates`.
    fn nearest(&self, cpu: &Cpu, candidates: &[&Node]) -> usize {
        // A CPU that no node lists is taken to be where its socket is.
        let mut neighbours = self.cpus.iter().filter(|other| other.socket == cpu.socket);
        let Some(origin) = cpu.node.or_else(|| neighbours.find_map(|other| other.node)) else {
            return 0;
        };
        // Firmware sometimes calls all nodes equally far, so a CPU's own node wins outright.
        let cost = |node: NodeId| (node != origin, self.distance(origin, node));
        (0..candidates.len())
            .min_by_key(|index| cost(candidates[*index].id))
            .unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Nodes 0 to 2 have one CPU each, of the same number, and node 9 has none. Node 1 has no
    /// memory; node 9 is nearest to it, then node 2.
    fn machine() -> Topology {
        let cpus = Topology::simulated(3, 1, 1).cpus;
        let memory = [(0, 1), (1, 0), (2, 1), (9, 1)].map(|(id, bytes)| (NodeId(id), bytes));
        let distances = [(9, 11), (2, 12)].map(|(to, far)| ((NodeId(1), NodeId(to)), far));
        Topology::assemble(cpus, memory.into(), distances.into())
    }

    fn homes(cpus: &[u32], nodes: &[u32]) -> Vec<(u32, Vec<u32>)> {
        let set = |ids: &[u32]| BTreeSet::from_iter(ids.iter().copied());
        let homes = machine().confined(&set(cpus), Some(&set(nodes))).homes();
        let ids = |home: &Home| home.cores.iter().flatten().map(|cpu| cpu.0).collect();
        homes.iter().map(|home| (home.node.0, ids(home))).collect()
    }

    #[test]
    fn cpus_of_a_memoryless_node_join_the_nearest_node_with_cpus_and_memory() {
        assert_eq!(
            homes(&[0, 1, 2], &[0, 1, 2, 9]),
            [(0, vec![0]), (2, vec![1, 2])]
        );
    }

    #[test]
    fn a_node_whose_own_cpus_are_forbidden_can_be_a_home_for_others() {
        assert_eq!(homes(&[1], &[0, 2, 9]), [(2, vec![1])]);
    }

    #[test]
    fn forbidden_memory_is_no_home() {
        assert_eq!(homes(&[0, 1, 2], &[0, 9]), [(0, vec![0, 1, 2])]);
    }

    #[test]
    fn a_cpuless_node_is_a_home_when_no_other_memory_is_allowed() {
        assert_eq!(homes(&[0, 1, 2], &[9]), [(9, vec![0, 1, 2])]);
    }

    #[test]
    fn there_is_a_home_even_when_nothing_is_allowed() {
        assert_eq!(homes(&[], &[]), [(0, vec![])]);
    }
}

//! Real servers, simulated ones, and damaged copies.

mod support;

use std::{fs, path::Path};

use nearpage_numa::{CpuId, NodeId, Topology};
use support::{assert_says, public_machine};

/// Reads a public machine, and checks its sockets, cores, CPUs and nodes.
fn server(name: &str, counts: [usize; 3], nodes: &[u32]) -> Topology {
    let topology = Topology::from_sysfs(public_machine(name).path()).unwrap();
    assert_eq!(
        [topology.sockets(), topology.cores(), topology.cpus().len()],
        counts
    );
    assert_eq!(
        topology
            .nodes()
            .iter()
            .map(|node| node.id.0)
            .collect::<Vec<_>>(),
        nodes
    );
    assert!(!topology.is_this_machine());
    assert_consistent(&topology);
    topology
}

fn assert_consistent(topology: &Topology) {
    assert!(
        topology
            .cpus()
            .iter()
            .all(|cpu| (cpu.core as usize) < topology.cores())
    );
    let mut housed: Vec<_> = topology
        .homes()
        .iter()
        .flat_map(|home| home.cores.concat())
        .collect();
    housed.sort();
    let allowed = topology.cpus().iter().filter(|cpu| cpu.allowed);
    assert_eq!(housed, allowed.map(|cpu| cpu.id).collect::<Vec<_>>());
}

fn homes(topology: &Topology) -> Vec<(u32, Vec<Vec<u32>>)> {
    let ids = |core: &Vec<CpuId>| core.iter().map(|cpu| cpu.0).collect();
    let homes = topology.homes().into_iter();
    homes
        .map(|home| (home.node.0, home.cores.iter().map(ids).collect()))
        .collect()
}

#[test]
#[ignore = "needs NEARPAGE_PUBLIC_DATA"]
fn smt_siblings_16_apart_share_a_core() {
    let topology = server("xeon-4108-2s", [2, 16, 32], &[0, 1]);
    let cores = |first| (first..first + 8).map(|cpu| vec![cpu, cpu + 16]).collect();
    assert_eq!(homes(&topology), [(0, cores(0)), (1, cores(8))]);
    assert_eq!(topology.distance(NodeId(0), NodeId(1)), 21);
}

#[test]
#[ignore = "needs NEARPAGE_PUBLIC_DATA"]
fn cpu_ids_that_go_round_the_nodes_find_their_own() {
    let topology = server("xeon-6230-2s-snc", [2, 40, 80], &[0, 1, 2, 3]);
    let cores = |node| {
        (node..40)
            .step_by(4)
            .map(|cpu| vec![cpu, cpu + 40])
            .collect()
    };
    assert_eq!(
        homes(&topology),
        [0, 1, 2, 3].map(|node| (node, cores(node)))
    );
    assert_eq!(
        [0, 1, 2, 3].map(|to| topology.distance(NodeId(0), NodeId(to))),
        [10, 21, 11, 21]
    );

    let few = topology.restricted_to(&[2, 5, 70].map(CpuId));
    assert_eq!(
        homes(&few),
        [(1, vec![vec![5]]), (2, vec![vec![2], vec![70]])]
    );
}

#[test]
#[ignore = "needs NEARPAGE_PUBLIC_DATA"]
fn sparse_node_ids_keep_their_own_memory_and_distances() {
    let nodes = [0, 1, 2, 33, 34, 45, 72, 73];
    let topology = server("sparse-node-ids", [4, 48, 48], &nodes);
    let homes = topology.homes();
    assert_eq!(
        homes.iter().map(|home| home.node.0).collect::<Vec<_>>(),
        nodes
    );
    assert!(homes.iter().all(|home| home.cores.len() == 6));
    assert_eq!(
        [homes[6].memory_bytes, homes[7].memory_bytes],
        [8 << 30, 16 << 30]
    );
    let from_72 = nodes.map(|to| topology.distance(NodeId(72), NodeId(to)));
    assert_eq!(from_72, [16, 22, 16, 22, 16, 22, 10, 16]);
}

#[test]
#[ignore = "needs NEARPAGE_PUBLIC_DATA"]
fn cpus_of_an_offline_node_join_the_one_that_is_left() {
    let topology = server("offline-node0", [2, 17, 17], &[1]);
    assert_eq!(
        topology
            .cpus()
            .iter()
            .filter(|cpu| cpu.node.is_none())
            .count(),
        9
    );
    assert_eq!(
        homes(&topology),
        [(1, (4..=20).map(|cpu| vec![cpu]).collect())]
    );
    assert_eq!(topology.distance(NodeId(1), NodeId(1)), 10);
}

#[test]
#[ignore = "needs NEARPAGE_PUBLIC_DATA"]
fn gpu_memory_gets_no_home() {
    let topology = server(
        "cpuless-nodes",
        [2, 8, 32],
        &[0, 8, 250, 251, 252, 253, 254, 255],
    );
    let cores = |first| {
        (first..first + 16)
            .step_by(4)
            .map(|cpu| (cpu..cpu + 4).collect())
            .collect()
    };
    assert_eq!(homes(&topology), [(0, cores(0)), (8, cores(88))]);
    assert_eq!(
        topology.nodes()[0].cpus.len(),
        16,
        "offline CPUs are left out"
    );
}

#[test]
fn this_machine_houses_every_allowed_cpu_once() {
    let topology = Topology::detect().unwrap();
    assert!(topology.is_this_machine() && topology.restricted_to(&[]).is_this_machine());
    assert_consistent(&topology);
    assert!(
        topology
            .homes()
            .iter()
            .all(|home| home.memory_bytes > 0 && !home.cores.is_empty())
    );
}

#[test]
fn a_simulated_server_has_the_shape_asked_for() {
    let topology = Topology::simulated(4, 32, 2);
    assert_eq!(
        [topology.sockets(), topology.cores(), topology.cpus().len()],
        [4, 128, 256]
    );
    assert!(!topology.is_this_machine());
    assert_consistent(&topology);
    assert_eq!(homes(&topology)[3].1[0], [96, 224]);
    assert_eq!(Topology::simulated(0, 0, 0), Topology::simulated(1, 1, 1));
}

#[test]
fn a_restriction_goes_by_cpu_id_and_only_ever_narrows() {
    let few = Topology::simulated(4, 32, 2).restricted_to(&[2, 5, 70, 9999].map(CpuId));
    assert_eq!(
        homes(&few),
        [(0, vec![vec![2], vec![5]]), (2, vec![vec![70]])]
    );
    assert_eq!(
        homes(&few.restricted_to(&[70, 71].map(CpuId))),
        [(2, vec![vec![70]])]
    );
}

fn write(root: &Path, path: &str, contents: &str) {
    let path = root.join("sys/devices/system").join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

#[test]
fn a_kernel_without_numa_has_one_node() {
    let root = tempfile::tempdir().unwrap();
    write(root.path(), "cpu/online", "1,2000\n");
    write(root.path(), "cpu/cpu1/topology/physical_package_id", "-1\n");
    let topology = Topology::from_sysfs(root.path()).unwrap();
    assert_eq!(homes(&topology), [(0, vec![vec![1], vec![2000]])]);
    assert_eq!(topology.sockets(), 1);
}

#[test]
fn a_damaged_copy_is_refused_with_the_file_at_fault() {
    let root = tempfile::tempdir().unwrap();
    let error = || Topology::from_sysfs(root.path()).unwrap_err();
    assert_says(error(), &["cpu/online", "fix:"]);
    for (file, contents, complaint) in [
        ("cpu/online", "", "cpu/online: it lists no CPU"),
        ("cpu/online", "0-4000000000", "cpu/online: it is not a list"),
    ] {
        write(root.path(), file, contents);
        assert_says(error(), &[complaint]);
    }
    write(root.path(), "cpu/online", "0");
    write(root.path(), "node/online", "3");
    assert_says(error(), &["node3/cpulist"]);
    write(root.path(), "node/node3/cpulist", "0");
    write(root.path(), "node/node3/meminfo", "Node 3 MemTotal: lots");
    assert_says(error(), &["node3/meminfo: it has no MemTotal"]);
}

#[test]
fn parts_that_make_no_machine_are_refused() {
    let cpus = Topology::simulated(2, 1, 1).cpus().to_vec();
    let make = |cpus: &[_], nodes: &[u32]| {
        let memory = nodes.iter().map(|&id| (NodeId(id), 64 << 30));
        Topology::from_parts(cpus.to_vec(), memory.collect(), Default::default())
    };
    assert_eq!(make(&cpus, &[0, 1]).unwrap(), Topology::simulated(2, 1, 1));
    assert_says(make(&[], &[0]).unwrap_err(), &["at least one CPU"]);
    assert_says(make(&cpus, &[0]).unwrap_err(), &["node"]);
    assert_says(
        make(&[&cpus[..], &cpus].concat(), &[0, 1]).unwrap_err(),
        &["same id"],
    );
}

#[test]
#[should_panic = "at most 65536 CPUs"]
fn a_simulated_server_whose_count_overflows_is_refused() {
    Topology::simulated(1 << 16, 1 << 16, 1);
}

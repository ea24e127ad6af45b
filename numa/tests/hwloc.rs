//! hwloc and our own reading of sysfs describe the same machine.
#![cfg(feature = "hwloc")]

mod support;

use nearpage_numa::{NodeId, Topology};
use support::{assert_says, child, public_machine};

#[test]
fn hwloc_agrees_with_sysfs_on_this_machine() {
    assert_eq!(Topology::from_hwloc().unwrap(), Topology::detect().unwrap());
}

#[test]
#[ignore = "needs NEARPAGE_PUBLIC_DATA"]
fn hwloc_agrees_with_sysfs_on_five_real_servers() {
    if child::is_child() {
        let root = std::env::var_os("HWLOC_FSROOT").unwrap();
        let sysfs = Topology::from_sysfs(root.as_ref()).unwrap();
        return assert_eq!(Topology::from_hwloc().unwrap(), sysfs);
    }
    for name in [
        "xeon-4108-2s",
        "xeon-6230-2s-snc",
        "sparse-node-ids",
        "offline-node0",
        "cpuless-nodes",
    ] {
        println!("{name}");
        child::rerun(&[("HWLOC_FSROOT", public_machine(name).path().as_os_str())]);
    }
}

#[test]
fn what_is_not_whole_xml_of_a_machine_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let (path, start) = (
        folder.path().join("machine.xml"),
        "<topology version=\"2.0\">",
    );
    assert_says(
        Topology::from_hwloc_xml(folder.path()).unwrap_err(),
        &["directory"],
    );
    assert_says(
        Topology::from_hwloc_xml(&path).unwrap_err(),
        &["No such file"],
    );
    for text in [
        "",
        "a = 1",
        "\0",
        "<html></html>",
        start,
        &format!("{start}<object type="),
        &include_str!("machine.xml").replace("os_index=\"3\"", "os_index=\"3000000000\""),
    ] {
        std::fs::write(&path, text).unwrap();
        assert_says(
            Topology::from_hwloc_xml(&path).unwrap_err(),
            &["machine.xml", "lstopo"],
        );
    }
}

#[test]
fn xml_gives_the_shape_and_the_node_of_each_nvme_drive() {
    // An imaginary machine. One drive hangs off no package, and a SATA controller is beside the other.
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/machine.xml");
    let (topology, drives) = Topology::from_hwloc_xml(path.as_ref()).unwrap();
    assert_eq!(
        [topology.sockets(), topology.cores(), topology.cpus().len()],
        [2, 2, 4]
    );
    assert!(!topology.is_this_machine());
    let drives: Vec<_> = drives
        .iter()
        .map(|drive| (&drive.address[..], drive.node))
        .collect();
    assert_eq!(
        drives,
        [("0000:01:00.0", None), ("0000:81:00.0", Some(NodeId(1)))]
    );
}

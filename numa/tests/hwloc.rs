//! hwloc and our own reading of sysfs describe the same machine.
#![cfg(feature = "hwloc")]

mod support;

use nearpage_numa::Topology;
use support::{child, public_machine};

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

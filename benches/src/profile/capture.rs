//! The profile of a real machine.

use std::fs;
use std::path::Path;

use nearpage_numa::{DriveLocation, Topology};
use nearpage_profiles::Profile;

use super::planning;
use crate::failure::{Failure, Result};

pub(super) fn this_machine() -> Result<Profile> {
    let root = Path::new("/");
    let topology = Topology::detect().map_err(|error| Failure::Run(error.to_string()))?;
    let mut profile = finish(topology, DriveLocation::from_sysfs(root), "sysfs")?;
    profile.set_description(cpu_model(root).unwrap_or_default());
    Ok(profile)
}

pub(super) fn sysfs_copy(root: &Path) -> Result<Profile> {
    let topology = Topology::from_sysfs(root).map_err(|error| Failure::Run(error.to_string()))?;
    let mut profile = finish(topology, DriveLocation::from_sysfs(root), "a copy of sysfs")?;
    profile.set_description(cpu_model(root).unwrap_or_default());
    Ok(profile)
}

#[cfg(feature = "hwloc")]
pub(super) fn lstopo_xml(path: &Path) -> Result<Profile> {
    let read = Topology::from_hwloc_xml(path);
    let (topology, drives) = read.map_err(|error| Failure::Run(error.to_string()))?;
    finish(topology, drives, "lstopo's XML")
}

#[cfg(not(feature = "hwloc"))]
pub(super) fn lstopo_xml(_: &Path) -> Result<Profile> {
    Err(Failure::Usage(
        "this build cannot read lstopo's XML\n  \
         fix: install libhwloc-dev and libudev-dev, then run `cargo install --path benches --features hwloc`\n   \
         or: pass --sysfs-root with a copy of that machine's /sys"
            .to_owned(),
    ))
}

/// Neither a host name nor a path goes in, since profiles get published.
fn finish(topology: Topology, drives: Vec<DriveLocation>, source: &str) -> Result<Profile> {
    let settings = planning::suitable(&topology)?;
    let mut profile = Profile::captured(topology, drives);
    profile.set_source(format!("nearpage profile, from {source}"));
    for setting in settings {
        profile.set(setting);
    }
    Ok(profile)
}

fn cpu_model(root: &Path) -> Option<String> {
    let cpuinfo = fs::read(root.join("proc/cpuinfo")).ok()?;
    String::from_utf8_lossy(&cpuinfo).lines().find_map(|line| {
        let (key, value) = line.split_once(':')?;
        // The second is what POWER calls it.
        matches!(key.trim(), "model name" | "cpu").then(|| value.trim().to_owned())
    })
}

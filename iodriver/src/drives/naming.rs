//! From what a user calls a drive to the drive.

use std::fs;
use std::path::PathBuf;

use super::{Drive, Error, Host, Obstacle};
use crate::pci::Address;

/// The drives of these names, each once.
pub(super) fn find_all(
    host: &Host,
    operation: &'static str,
    names: &[String],
) -> Result<Vec<Drive>, Error> {
    let all = host.drives()?;
    let mut found: Vec<Drive> = Vec::new();
    for name in names {
        let drive = find(host, &all, name).map_err(|it| it.stops(operation, name))?;
        if found.iter().all(|other| other.address != drive.address) {
            found.push(drive);
        }
    }
    Ok(found)
}

fn find(host: &Host, all: &[Drive], name: &str) -> Result<Drive, Obstacle> {
    match Address::parse(name) {
        Some((address, None)) => return host.drive(&address.to_string()),
        Some((address, Some(_))) => {
            let reason = "a drive changes its driver with all of its namespaces";
            return Err(Obstacle::new(reason, format!("name {address} alone")));
        }
        None => {}
    }
    // For the links in /dev/disk/by-id. The number in a namespace's name need not be that of its
    // controller, so only a search is right.
    let resolved = fs::canonicalize(name).ok();
    let path = (resolved.filter(|_| host.is_this_machine)).unwrap_or_else(|| PathBuf::from(name));
    let is_named = |drive: &&Drive| {
        drive.nodes().contains(&path) && drive.group_device().as_ref() != Some(&path)
    };
    match all.iter().filter(is_named).collect::<Vec<_>>()[..] {
        [drive] => Ok(drive.clone()),
        [] => Err(Obstacle::new(
            "it is neither a PCI address nor the node of a whole NVMe drive",
            "name an address such as 0000:01:00.0, or a node such as /dev/nvme0, that \
             `nearpage nvme list` shows; a drive that is bound to vfio has only its address",
        )),
        [first, second, ..] => Err(Obstacle::new(
            format!("both {} and {} lead to it", first.address, second.address),
            "name a controller by its address",
        )),
    }
}

//! Where the NVMe drives are attached.

use std::{fs, path::Path};

use crate::{NodeId, text};

/// Mass storage, non-volatile memory, NVM Express.
const NVME_CLASS: &str = "0x010802";

/// Where an NVMe controller is: on the PCI bus, and among the nodes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct DriveLocation {
    /// Such as `0000:01:00.0`.
    pub address: String,
    /// The node that it is attached to, where the firmware says.
    pub node: Option<NodeId>,
}

impl DriveLocation {
    /// A drive that is known by other means, as from a description of its machine.
    pub fn new(address: impl Into<String>, node: Option<NodeId>) -> Self {
        let address = address.into();
        Self { address, node }
    }

    /// The drives under `root`, which is `/` or a copy of it, by address and whatever their driver.
    /// There are none if it lacks `sys/bus/pci/devices`.
    pub fn from_sysfs(root: &Path) -> Vec<DriveLocation> {
        let devices = fs::read_dir(root.join("sys/bus/pci/devices"));
        let drive = |entry: fs::DirEntry| {
            let class = text::read(entry.path().join("class"))?;
            // An unknown node reads as -1.
            let node = text::read_number(entry.path().join("numa_node"));
            (class.trim() == NVME_CLASS).then(|| DriveLocation {
                address: entry.file_name().to_string_lossy().into_owned(),
                node: node.and_then(|id| id.try_into().ok()).map(NodeId),
            })
        };
        let mut drives: Vec<_> = devices
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(drive)
            .collect();
        drives.sort();
        drives
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake_root::FakeRoot;

    #[test]
    fn only_nvme_controllers_are_drives_and_minus_one_is_no_node() {
        let root = FakeRoot::new();
        assert_eq!(DriveLocation::from_sysfs(root.path()), []);
        for (address, class, node) in [
            ("0000:d8:00.0", NVME_CLASS, 72),
            ("0000:00:17.0", "0x010601", 0),
            ("0000:01:00.0", NVME_CLASS, -1),
        ] {
            root.write(&format!("sys/bus/pci/devices/{address}/class"), class);
            root.write(&format!("sys/bus/pci/devices/{address}/numa_node"), node);
        }
        let drives = DriveLocation::from_sysfs(root.path());
        let found: Vec<_> = drives
            .iter()
            .map(|drive| (&drive.address[..], drive.node))
            .collect();
        assert_eq!(
            found,
            [("0000:01:00.0", None), ("0000:d8:00.0", Some(NodeId(72)))]
        );
    }
}

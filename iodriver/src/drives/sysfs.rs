//! What sysfs says of PCI devices, and the files through which their drivers are changed.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nearpage_numa::NodeId;

use super::{Drive, Error, Namespace, Obstacle};
use crate::pci::{NVME_CLASS, link, number, text};

/// sysfs counts in these whatever the size of a block.
const SECTOR_BYTES: u64 = 512;

#[derive(Debug)]
pub(super) struct Host {
    root: PathBuf,
    /// False for a copy, whose names mean nothing in our `/dev` and `/proc`.
    pub is_this_machine: bool,
}

impl Host {
    pub fn this() -> Self {
        Self {
            root: "/sys".into(),
            is_this_machine: true,
        }
    }

    pub fn copied(root: &Path) -> Self {
        Self {
            root: root.into(),
            is_this_machine: fs::canonicalize(root).is_ok_and(|root| root == Path::new("/sys")),
        }
    }

    fn device(&self, address: &str) -> PathBuf {
        self.root.join("bus/pci/devices").join(address)
    }

    pub fn drives(&self) -> Result<Vec<Drive>, Error> {
        // A machine without a PCI bus has no drives, but has other buses.
        if let Err(error) = fs::read_dir(self.root.join("bus")) {
            let reason = format!("cannot read its folder `bus`: {error}");
            let obstacle = Obstacle::new(reason, "mount sysfs, or name the top of a copy of it");
            return Err(obstacle.stops("list the drives in", &self.root.display().to_string()));
        }
        let addresses = names(&self.root.join("bus/pci/devices")).into_iter();
        Ok(addresses.flat_map(|it| self.drive(&it)).collect())
    }

    pub fn drive(&self, address: &str) -> Result<Drive, Obstacle> {
        const FIX: &str = "name one that `nearpage nvme list` shows";
        let device = self.device(address);
        match text(&device, "class").as_deref() {
            Some(NVME_CLASS) => {}
            Some(class) => {
                let reason = format!("it is not an NVMe drive: its PCI class is {class}");
                return Err(Obstacle::new(reason, FIX));
            }
            None => return Err(Obstacle::new("there is no such PCI device", FIX)),
        }
        let id = |name| text(&device, name).unwrap_or_default().replace("0x", "");
        let controller = self.controller(address);
        let of_controller = |name| text(controller.as_ref()?, name);
        // vfio's unsafe mode makes up a group that isolates nothing.
        let is_isolated = text(&device, "iommu_group/name").as_deref() != Some("vfio-noiommu");
        let group = link(&device, "iommu_group").filter(|_| is_isolated);
        Ok(Drive {
            address: address.into(),
            pci_id: format!("{}:{}", id("vendor"), id("device")),
            model: of_controller("model"),
            serial: of_controller("serial"),
            node: number(&device, "numa_node").map(NodeId),
            driver: self.driver(address),
            iommu_group: group.and_then(|group| group.parse().ok()),
            namespaces: (controller.as_ref()).map_or_else(Vec::new, |it| self.namespaces(it)),
            controller: controller.and_then(|it| Some(Path::new("/dev").join(it.file_name()?))),
        })
    }

    fn controller(&self, address: &str) -> Option<PathBuf> {
        let folder = self.device(address).join("nvme");
        Some(folder.join(names(&folder).first()?))
    }

    /// Such as `live` or `resetting`.
    pub fn controller_state(&self, address: &str) -> Option<String> {
        text(&self.controller(address)?, "state")
    }

    pub fn virtual_functions(&self, address: &str) -> u32 {
        number(&self.device(address), "sriov_numvfs").unwrap_or(0)
    }

    fn namespaces(&self, controller: &Path) -> Vec<Namespace> {
        let namespace = |name: &String| {
            // Under native multipath a controller holds a hidden `nvmeScCnN`, and the block device
            // is its subsystem's `nvmeSnN`.
            let (owner, instance) = name.strip_prefix("nvme")?.split_once('n')?;
            let disk = format!("{}n{instance}", owner.split('c').next()?);
            let path = controller.join(name);
            // One that no other controller can have is numbered after its controller.
            let private = (names(controller).into_iter())
                .find(|it| it.starts_with("ng") && it.ends_with(&format!("n{instance}")));
            let shared = self.root.join(format!("class/nvme-generic/ng{disk}"));
            let generic = private.or_else(|| shared.exists().then(|| format!("ng{disk}")));
            Some(Namespace {
                id: number(&path, "nsid")?,
                block_device: format!("/dev/nvme{disk}").into(),
                generic_device: generic.map(|name| Path::new("/dev").join(name)),
                bytes: number::<u64>(&path, "size")?.saturating_mul(SECTOR_BYTES),
                block_bytes: number(&path, "queue/logical_block_size")?,
            })
        };
        let mut namespaces: Vec<_> = names(controller).iter().filter_map(namespace).collect();
        namespaces.sort_by_key(|namespace| namespace.id);
        namespaces
    }

    pub fn driver(&self, address: &str) -> Option<String> {
        link(&self.device(address), "driver")
    }

    /// The addresses in this device's IOMMU group, its own included.
    pub fn group_members(&self, address: &str) -> Vec<String> {
        names(&self.device(address).join("iommu_group/devices"))
    }

    /// Loads the module of this name unless its driver is there.
    pub fn require_driver(&self, driver: &str) -> Result<(), Obstacle> {
        let is_there = || self.root.join("bus/pci/drivers").join(driver).exists();
        if !is_there() && self.is_this_machine {
            // Not through PATH, since this runs as root. Its effect is what counts.
            let mut modprobe = Command::new("/sbin/modprobe");
            let _ = modprobe.arg(driver).stdin(Stdio::null()).output();
        }
        is_there().then_some(()).ok_or_else(|| {
            Obstacle::new(
                format!("the kernel's {driver} module is missing"),
                format!("install this kernel's modules, until `modprobe {driver}` succeeds"),
            )
        })
    }

    /// The only driver that may take the device, or nothing if any may.
    pub fn driver_override(&self, address: &str) -> String {
        let name = text(&self.device(address), "driver_override");
        name.filter(|name| name != "(null)").unwrap_or_default()
    }

    /// Takes the device from the driver that has it, if that is another, and gives it to `driver`.
    pub fn hand_over(&self, address: &str, driver: &str, only: &str) -> Result<(), Obstacle> {
        let device = self.device(address);
        store(&device.join("driver_override"), only)?;
        match self.driver(address) {
            Some(present) if present == driver => return Ok(()),
            Some(_) => store(&device.join("driver/unbind"), address)?,
            None => {}
        }
        let bind = self.root.join(format!("bus/pci/drivers/{driver}/bind"));
        store(&bind, address)
    }
}

fn store(path: &Path, value: &str) -> Result<(), Obstacle> {
    let file = OpenOptions::new().write(true).open(path);
    let written = file.and_then(|mut file| file.write_all(format!("{value}\n").as_bytes()));
    written.map_err(|error| {
        let fix = match error.kind() {
            io::ErrorKind::ReadOnlyFilesystem | io::ErrorKind::PermissionDenied => {
                "run this on the host, as root: a container may not change drivers"
            }
            _ => "see `dmesg` for the kernel's reason",
        };
        Obstacle::new(format!("cannot write {}: {error}", path.display()), fix)
    })
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries
        .map(|entry| entry.file_name().to_string_lossy().into())
        .collect();
    names.sort();
    names
}

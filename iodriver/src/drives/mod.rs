//! A machine's NVMe drives, and handing one to [`Driver::Vfio`](crate::Driver::Vfio) or back to
//! the kernel.
//!
//! A drive here is a controller on the PCI bus, with all of its namespaces. It is named by its
//! address, such as `0000:01:00.0`, or while the kernel has it by one of its nodes in `/dev`.
//! Nothing here writes to a drive, and no binding outlasts a reboot.
//!
//! ```no_run
//! use nearpage_iodriver::drives::{self, State};
//!
//! for listed in drives::list(None)? {
//!     if let State::Taken(obstacle) = &listed.state {
//!         println!("{}: {obstacle}", listed.drive.address);
//!     }
//! }
//! # Ok::<(), drives::Error>(())
//! ```

mod bind;
mod naming;
mod state;
mod sysfs;
#[cfg(test)]
mod tests;
mod unbind;
mod users;
mod waiting;

use std::fmt;
use std::path::{Path, PathBuf};

use nearpage_numa::NodeId;

pub use self::bind::bind;
use self::sysfs::Host;
pub use self::unbind::unbind;
pub use self::users::User;

const KERNEL_DRIVER: &str = "nvme";
const VFIO_DRIVER: &str = "vfio-pci";

/// An NVMe controller.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Drive {
    /// Its PCI address.
    pub address: String,
    /// Its PCI vendor and device, such as `144d:a80a`.
    pub pci_id: String,
    /// Known, like the serial number, controller and namespaces, only while the kernel has it.
    pub model: Option<String>,
    /// Its serial number.
    pub serial: Option<String>,
    /// The NUMA node that it is attached to, where the machine tells.
    pub node: Option<NodeId>,
    /// The kernel module that has it.
    pub driver: Option<String>,
    /// `None` without an IOMMU.
    pub iommu_group: Option<u32>,
    /// Such as `/dev/nvme0`.
    pub controller: Option<PathBuf>,
    /// In the order of their ids.
    pub namespaces: Vec<Namespace>,
}

/// A range of blocks of a [`Drive`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Namespace {
    /// What follows the address and a `/` in its name for `vfio`. Not always the last number of
    /// its nodes.
    pub id: u32,
    /// Such as `/dev/nvme0n1`, for `uring` and `sync`.
    pub block_device: PathBuf,
    /// Such as `/dev/ng0n1`, for `passthrough`.
    pub generic_device: Option<PathBuf>,
    /// Its size.
    pub bytes: u64,
    /// The size of its blocks.
    pub block_bytes: u32,
}

/// Why something cannot be done, and what would help.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Obstacle {
    /// Such as "it has no driver".
    pub reason: String,
    /// What to do about it.
    pub fix: String,
}

/// Whether a drive may be taken.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// Nobody uses it, and as far as the kernel can see it holds no data but a volume's.
    Free,
    /// It is in use, or holds something of somebody else's.
    Taken(Obstacle),
    /// That cannot be told, as without root.
    Unknown(Obstacle),
}

/// A drive as [`list`] found it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listed {
    /// What it is.
    pub drive: Drive,
    /// Whether it may be taken.
    pub state: State,
    /// What the machine lacks to run this drive alone through `vfio`, whatever its state.
    pub vfio_obstacle: Option<Obstacle>,
}

/// A drive after [`bind`] or [`unbind`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Handed {
    /// What it is now.
    pub drive: Drive,
    /// False if it had that driver already.
    pub was_moved: bool,
}

/// Why drives were not listed or handed over.
#[derive(Debug, thiserror::Error)]
#[error("cannot {operation} {subject}: {obstacle}")]
#[non_exhaustive]
pub struct Error {
    /// What was being done, as a verb.
    pub operation: &'static str,
    /// What it was done to.
    pub subject: String,
    /// Why it was not.
    pub obstacle: Obstacle,
}

/// This machine's drives in the order of their addresses, or those in a copy of `/sys`, whose
/// states are unknown. It reads the first and last blocks of the namespaces that nobody uses.
pub fn list(sysfs_root: Option<&Path>) -> Result<Vec<Listed>, Error> {
    let host = sysfs_root.map_or_else(Host::this, Host::copied);
    let listed = |drive: Drive| Listed {
        state: state::of(&host, &drive),
        vfio_obstacle: state::check_group(&host, &drive, &[]).err(),
        drive,
    };
    Ok(host.drives()?.into_iter().map(listed).collect())
}

impl Drive {
    /// The node that a process must be allowed to open to use the drive through `vfio`.
    pub fn group_device(&self) -> Option<PathBuf> {
        let group = self.iommu_group.filter(|_| self.has(VFIO_DRIVER))?;
        Some(format!("/dev/vfio/{group}").into())
    }

    fn has(&self, driver: &str) -> bool {
        self.driver.as_deref() == Some(driver)
    }

    /// Every node through which a process can reach it.
    fn nodes(&self) -> Vec<PathBuf> {
        let of_namespaces = (self.namespaces.iter().cloned())
            .flat_map(|namespace| [Some(namespace.block_device), namespace.generic_device]);
        let own = [self.controller.clone(), self.group_device()];
        of_namespaces.chain(own).flatten().collect()
    }
}

impl Obstacle {
    fn new(reason: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            fix: fix.into(),
        }
    }

    fn stops(self, operation: &'static str, subject: &str) -> Error {
        Error {
            operation,
            subject: subject.into(),
            obstacle: self,
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}\n  fix: {}", self.reason, self.fix)
    }
}

//! From the kernel's driver to `vfio-pci`: every check, then every move, or none.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::{self as unix, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::Duration;

use super::waiting::{await_namespaces, retry};
use super::{
    Drive, Error, Handed, Host, KERNEL_DRIVER, Obstacle, State, User, VFIO_DRIVER, naming, state,
    users,
};

/// udev opens a device for a moment after anyone has closed it.
const PASSING_USE: Duration = Duration::from_millis(500);

/// Gives the drives to the kernel's `vfio-pci`, and with `user` their groups' nodes to that user.
/// A drive that `vfio-pci` has already stays as it is, but for its owner.
///
/// # Errors
///
/// Without root, an IOMMU or the module; if a drive is not [`State::Free`]; or if its IOMMU group
/// would keep a device with another driver. Every drive then has the driver that it had before.
pub fn bind(names: &[String], user: Option<User>) -> Result<Vec<Handed>, Error> {
    let host = Host::this();
    let drives = naming::find_all(&host, "bind", names)?;
    let each = |step: &mut dyn FnMut(&Drive) -> Result<(), Obstacle>| {
        (drives.iter()).try_for_each(|it| step(it).map_err(|why| why.stops("bind", &it.address)))
    };
    let mut claims = Vec::new();
    each(&mut |drive| {
        users::check_root()?;
        state::check_group(&host, drive, &drives)?;
        if !drive.has(VFIO_DRIVER) {
            claims.extend(claim(&host, drive)?);
        }
        Ok(())
    })?;
    each(&mut |_| host.require_driver(VFIO_DRIVER))?;

    let mut undo = Undo::default();
    let mut handed = Vec::new();
    let moved = each(&mut |drive| {
        handed.push(hand_to_vfio(&host, drive, user, &mut undo)?);
        Ok(())
    });
    drop(claims);
    moved.map(|()| handed).map_err(|mut error| {
        error.obstacle.reason += &undo.run(&host);
        error
    })
}

/// Checks the drive, and keeps anyone from mounting it until the files are dropped.
fn claim(host: &Host, drive: &Drive) -> Result<Vec<File>, Obstacle> {
    let is_live = host.controller_state(&drive.address).as_deref() == Some("live");
    let drive = match is_live {
        true => &await_namespaces(host, &drive.address)?,
        false => drive,
    };
    retry(PASSING_USE, || match state::of(host, drive) {
        State::Free => Ok(()),
        State::Taken(obstacle) | State::Unknown(obstacle) => Err(obstacle),
    })?;
    let open = |node: &PathBuf| {
        let mut options = OpenOptions::new();
        let opened = options.read(true).custom_flags(libc::O_EXCL).open(node);
        opened.map_err(|error| {
            let reason = format!("cannot claim {}: {error}", node.display());
            Obstacle::new(reason, "stop what uses it")
        })
    };
    let namespaces = drive.namespaces.iter();
    namespaces.map(|it| open(&it.block_device)).collect()
}

fn hand_to_vfio(
    host: &Host,
    drive: &Drive,
    user: Option<User>,
    undo: &mut Undo,
) -> Result<Handed, Obstacle> {
    let (address, was_moved) = (&drive.address, !drive.has(VFIO_DRIVER));
    if was_moved {
        (undo.overrides).push((address.clone(), host.driver_override(address)));
        host.hand_over(address, VFIO_DRIVER, VFIO_DRIVER)?;
    }
    let drive = host.drive(address)?;
    let node = drive
        .group_device()
        .ok_or_else(|| Obstacle::new("vfio-pci did not keep it", "see `dmesg` for the reason"))?;
    let failed = |operation: &str, error| {
        let reason = format!("cannot {operation} {}: {error}", node.display());
        Obstacle::new(reason, "run this on the host, where /dev is the kernel's")
    };
    let metadata = fs::metadata(&node).map_err(|error| failed("find", error))?;
    if let Some(User(id)) = user {
        unix::chown(&node, Some(id), None).map_err(|error| failed("change the owner of", error))?;
        undo.owners.push((node, metadata.uid()));
    }
    Ok(Handed { drive, was_moved })
}

/// What was changed so far, with its former value.
#[derive(Default)]
struct Undo {
    overrides: Vec<(String, String)>,
    owners: Vec<(PathBuf, u32)>,
}

impl Undo {
    /// Returns what the error must add.
    fn run(self, host: &Host) -> String {
        let mut left = String::new();
        for (node, owner) in self.owners.iter().rev() {
            if let Err(error) = unix::chown(node, Some(*owner), None) {
                left += &format!("; {} keeps its new owner: {error}", node.display());
            }
        }
        for (address, only) in self.overrides.iter().rev() {
            let result = host.hand_over(address, KERNEL_DRIVER, only);
            // Where the first write was refused, so is this one, and nothing was changed.
            let result = match host.driver(address).as_deref() {
                Some(KERNEL_DRIVER) => await_namespaces(host, address).map(drop),
                _ => result,
            };
            if let Err(Obstacle { reason, .. }) = result {
                left += &format!("; {address} is not back with the kernel: {reason}");
            }
        }
        match left.is_empty() {
            true => "; every drive has the driver that it had before".into(),
            false => left,
        }
    }
}

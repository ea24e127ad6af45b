//! The kernel's form of an NVMe command, from `linux/nvme_ioctl.h`.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use super::{Command, IDENTIFY_BYTES, Status, namespace_ids};

/// `nvme_passthru_cmd` and `nvme_uring_cmd` differ only in the name of their last word.
type Layout = [u8; 72];

const GROUP: u32 = b'N' as u32;
const NAMESPACE_ID: libc::Ioctl = libc::_IO(GROUP, 0x40);
const ADMIN: libc::Ioctl = libc::_IOWR::<Layout>(GROUP, 0x41);
/// The data is a run of memory and its length.
pub(crate) const IO: u32 = libc::_IOWR::<Layout>(GROUP, 0x80) as u32;
/// The data is a list of segments and their count.
pub(crate) const IO_VECTORED: u32 = libc::_IOWR::<Layout>(GROUP, 0x81) as u32;

/// Padded to the room in a ring's entry.
pub(crate) fn encode(command: Command, address: usize, length: usize) -> [u8; 80] {
    let mut bytes = [0; 80];
    bytes[0] = command.opcode;
    bytes[4..8].copy_from_slice(&command.namespace.to_ne_bytes());
    bytes[24..32].copy_from_slice(&(address as u64).to_ne_bytes());
    bytes[36..40].copy_from_slice(&(length as u32).to_ne_bytes());
    bytes[40..64].copy_from_slice(command.words.map(u32::to_ne_bytes).as_flattened());
    bytes
}

fn checked(result: libc::c_int) -> io::Result<u32> {
    u32::try_from(result).map_err(|_| io::Error::last_os_error())
}

/// The id of the namespace behind `device`, and its answer to Identify.
pub(crate) fn identify_namespace(device: &File) -> io::Result<(u32, [u8; IDENTIFY_BYTES])> {
    // SAFETY: takes no pointer, and the descriptor is open.
    let id = checked(unsafe { libc::ioctl(device.as_raw_fd(), NAMESPACE_ID) })?;
    let (status, answer) = identify(device, Command::identify_namespace(id))?;
    status.result().map(|()| (id, answer))
}

/// The ids of the first 1,024 namespaces, or `None` from a controller before NVMe 1.1, which has no
/// such list.
pub(crate) fn list_namespaces(controller: &File) -> io::Result<Option<Vec<u32>>> {
    let (status, answer) = identify(controller, Command::list_namespaces())?;
    Ok(status.is_success().then(|| namespace_ids(&answer)))
}

fn identify(device: &File, command: Command) -> io::Result<(Status, [u8; IDENTIFY_BYTES])> {
    let mut answer = [0; IDENTIFY_BYTES];
    let address = answer.as_mut_ptr().expose_provenance();
    let mut command = encode(command, address, IDENTIFY_BYTES);
    // SAFETY: the call writes only to `command` and to `answer`, which that names with its length.
    // It returns only after the command has ended.
    let status = checked(unsafe { libc::ioctl(device.as_raw_fd(), ADMIN, command.as_mut_ptr()) })?;
    Ok((Status(status as u16), answer))
}

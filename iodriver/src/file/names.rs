//! What a path leads to. It looks before anything is opened, since merely opening a device or a
//! pipe can have effects, and a name that was meant for a device must never become a file.

use std::fs::{self, FileType};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{self, Path, PathBuf};

use crate::pci::Address;
use crate::{Error, passthrough};

/// The kernel's limit for one lookup.
const MAX_LINKS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Found {
    Nothing,
    File { is_empty: bool },
    BlockDevice,
}

pub(super) fn name(path: &Path) -> String {
    path.display().to_string()
}

pub(super) fn look(path: &Path) -> Result<Found, Error> {
    let refuse = |reason: &str, fix: &str| Err(Error::refused(&name(path), reason, fix));
    let pick_a_device = "correct its name, which `lsblk` or `nearpage nvme list` shows";
    match fs::metadata(path) {
        Ok(metadata) if metadata.file_type().is_block_device() => Ok(Found::BlockDevice),
        Ok(metadata) if metadata.is_file() && is_among_devices(path) => refuse(
            "it is a regular file under /dev, not a device",
            pick_a_device,
        ),
        Ok(metadata) if metadata.is_file() => Ok(Found::File {
            is_empty: metadata.len() == 0,
        }),
        Ok(metadata) => match passthrough::namespace_pair(path) {
            Some((block, _)) => refuse(
                "it is the character device of an NVMe namespace",
                &format!(
                    "choose the driver passthrough, or name /dev/{}",
                    block.name()
                ),
            ),
            None => refuse(
                &format!("it is {}", describe(metadata.file_type())),
                "name a regular file, one to be created, or a block device",
            ),
        },
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
            Err(Error::io("open", &name(path), cause))
        }
        Err(_) if path.to_str().and_then(Address::parse).is_some() => refuse(
            "it is a PCI address, which only the vfio driver takes",
            "choose the driver vfio, or for a file of that name put ./ in front",
        ),
        Err(_) if is_among_devices(path) => refuse("there is no such device", pick_a_device),
        Err(_) => Ok(Found::Nothing),
    }
}

/// The name that the file at `path` has, or would get, in its own directory. Unlike `canonicalize`
/// it needs no access to the folders above the current one.
///
/// It is public for the `nearpage` command alone, and not a stable interface.
#[doc(hidden)]
pub fn behind_links(path: &Path) -> PathBuf {
    let mut path = Path::new(".").join(path);
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else {
            break;
        };
        path.pop();
        path.push(target);
    }
    path
}

/// Whether a file at `path` is, or would be made, in `/dev` itself. Links count, dangling ones too,
/// and what is mounted below it, such as `/dev/shm`, does not.
fn is_among_devices(path: &Path) -> bool {
    let path = behind_links(&path::absolute(path).unwrap_or_default());
    let filesystem = |path: &Path| fs::metadata(path).map(|metadata| metadata.dev()).ok();
    let nearest = path.ancestors().find_map(|path| path.canonicalize().ok());
    nearest.is_some_and(|nearest| {
        nearest.starts_with("/dev")
            && !nearest.starts_with("/dev/shm")
            && filesystem(&nearest) == filesystem(Path::new("/dev"))
    })
}

fn describe(kind: FileType) -> &'static str {
    if kind.is_dir() {
        "a directory"
    } else if kind.is_char_device() {
        "a character device"
    } else {
        "a pipe or socket"
    }
}

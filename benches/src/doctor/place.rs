//! What can be learnt about the place of a volume without changing it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, FallocateFlags, IFlags, Mode, OFlags, StatxFlags};
use rustix::io::Errno;

use super::host::Host;
use crate::machine::{self, Mount};

const BLOCK_BYTES: u32 = 4096;

/// An existing file, or the folder in which one would be made.
pub(super) struct Place {
    pub path: PathBuf,
    pub is_folder: bool,
    pub mount: Option<Mount>,
    pub writable: Result<(), Errno>,
    pub free_bytes: Option<u64>,
    /// `None`, like the next two, where it could not be tried.
    pub has_direct_io: Option<bool>,
    pub has_fallocate: Option<bool>,
    pub skips_copy_on_write: Option<bool>,
}

impl Place {
    /// `path` is a regular file or a folder.
    pub fn observe(host: &Host, path: &Path) -> io::Result<Self> {
        let path = fs::canonicalize(path)?;
        let is_folder = path.is_dir();
        // A file without a name never shows in the folder, and goes even if we are killed.
        let flags = if is_folder {
            OFlags::TMPFILE | OFlags::EXCL | OFlags::RDWR
        } else {
            OFlags::RDONLY | OFlags::NONBLOCK
        };
        let file = rustix::fs::open(&path, flags | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR);
        let file = file.ok().map(File::from);
        let allocate =
            |file| rustix::fs::fallocate(file, FallocateFlags::empty(), 0, BLOCK_BYTES.into());
        Ok(Self {
            mount: Mount::holding(&host.root, &path),
            writable: rustix::fs::access(&path, Access::WRITE_OK),
            free_bytes: machine::free_bytes(&path),
            has_direct_io: file.as_ref().map(has_direct_io),
            has_fallocate: (file.as_ref().filter(|_| is_folder))
                .map(|file| allocate(file) != Err(Errno::OPNOTSUPP)),
            skips_copy_on_write: (file.as_ref())
                .and_then(|file| rustix::fs::ioctl_getflags(file).ok())
                .map(|flags| flags.contains(IFlags::NOCOW)),
            is_folder,
            path,
        })
    }
}

fn has_direct_io(file: &File) -> bool {
    let status = rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN);
    // Kernels before 6.1, and some filesystems, do not tell the alignment.
    let told = status
        .ok()
        .filter(|status| status.stx_mask & StatxFlags::DIOALIGN.bits() != 0);
    told.is_none_or(|status| (1..=BLOCK_BYTES).contains(&status.stx_dio_offset_align))
        && rustix::fs::fcntl_setfl(file, OFlags::DIRECT).is_ok()
}

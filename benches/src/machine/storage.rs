//! Filesystems: where they are mounted, and how much room they have.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const REMOTE: [&str; 12] = [
    "nfs",
    "nfs4",
    "cifs",
    "smb3",
    "9p",
    "virtiofs",
    "ceph",
    "lustre",
    "gpfs",
    "fuse.sshfs",
    "fuse.glusterfs",
    "fuse.ceph-fuse",
];

pub(crate) struct Mount {
    pub point: PathBuf,
    pub kind: String,
    pub options: Vec<String>,
}

impl Mount {
    /// The deepest mount above `path`, and of two at one point the later, which hides the other.
    /// `root` is `/`, or a copy of it.
    pub fn holding(root: &Path, path: &Path) -> Option<Self> {
        let mounts = fs::read(root.join("proc/self/mountinfo")).ok()?;
        let mounts = String::from_utf8_lossy(&mounts);
        let above = mounts
            .lines()
            .filter_map(Self::parse)
            .filter(|mount| path.starts_with(&mount.point));
        above.max_by_key(|mount| mount.point.components().count())
    }

    /// Whether its kind says that its files are another machine's.
    pub fn is_remote(&self) -> bool {
        REMOTE.contains(&self.kind.as_str())
    }

    fn parse(line: &str) -> Option<Self> {
        let (place, filesystem) = line.split_once(" - ")?;
        let mut filesystem = filesystem.split(' ');
        let escapes = [
            (r"\040", " "),
            (r"\011", "\t"),
            (r"\012", "\n"),
            (r"\134", r"\"),
        ];
        let point = place.split(' ').nth(4)?.to_owned();
        let point = escapes
            .iter()
            .fold(point, |point, (code, plain)| point.replace(code, plain));
        Some(Self {
            point: point.into(),
            kind: filesystem.next()?.to_owned(),
            options: filesystem.nth(1)?.split(',').map(str::to_owned).collect(),
        })
    }
}

/// What is free for this user on the filesystem of an existing path, if that tells.
pub(crate) fn free_bytes(path: &Path) -> Option<u64> {
    let space = rustix::fs::statvfs(path).ok()?;
    (space.f_blocks > 0).then(|| space.f_bavail.saturating_mul(space.f_frsize))
}

/// The same for several paths, which need not exist yet. Each filesystem counts once.
pub(crate) fn free_bytes_under(paths: &[PathBuf]) -> Option<u64> {
    let mut by_filesystem = HashMap::new();
    for path in paths {
        let existing = path.ancestors().find(|it| it.exists())?;
        by_filesystem.insert(fs::metadata(existing).ok()?.dev(), free_bytes(existing)?);
    }
    Some(by_filesystem.into_values().fold(0, u64::saturating_add))
}

/// The size that these files could reach together, or `None` if one is not a regular file on a
/// filesystem that tells.
pub(crate) fn capacity_bytes(paths: &[PathBuf]) -> Option<u64> {
    let held_bytes = |path: &PathBuf| {
        let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        Some(file.blocks() * 512)
    };
    let held: u64 = paths.iter().map(held_bytes).sum::<Option<_>>()?;
    Some(free_bytes_under(paths)?.saturating_add(held))
}

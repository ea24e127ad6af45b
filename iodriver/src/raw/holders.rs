//! Which process has a device open. Only root sees the descriptors of other users.

use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;

use crate::sys;

pub(crate) const FIX: &str = "end that process first";

/// Names the first process, but for `except`, that has one of `nodes` open. Looking takes nothing
/// from it, and also finds one that took no claim and no lock.
pub(crate) fn find(nodes: &[PathBuf], except: Option<u32>) -> Option<String> {
    let wanted: Vec<_> = (nodes.iter())
        .filter_map(|node| Some((identity(&fs::metadata(node).ok()?), node)))
        .collect();
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let pid = process.file_name().to_string_lossy().parse().ok();
        let Some(pid) = pid.filter(|&pid| Some(pid) != except) else {
            continue;
        };
        let descriptors = fs::read_dir(process.path().join("fd"));
        for descriptor in descriptors.into_iter().flatten().flatten() {
            // Only under `/dev`, since a look at a file of a network mount can hang.
            let link = descriptor.path();
            if !fs::read_link(&link).is_ok_and(|target| target.starts_with("/dev")) {
                continue;
            }
            let open = fs::metadata(&link).ok().map(|it| identity(&it));
            if let Some((_, node)) = wanted.iter().find(|(it, _)| Some(*it) == open) {
                let name = sys::text(process.path().join("comm")).unwrap_or_default();
                let node = node.display();
                return Some(format!("{node} is open in process {pid}, {name:?}"));
            }
        }
    }
    None
}

/// A container may have a node of its own for the same device.
fn identity(node: &Metadata) -> (bool, u64) {
    (node.file_type().is_block_device(), node.rdev())
}

//! The entries of a manifest's `paths`, and what they say of the storage.

use super::Manifest;
use crate::terminal::text::counted;

/// The whole entry for cells that name no place.
pub(crate) const IN_MEMORY: &str = "memory";
pub(crate) const IN_RESULTS: &str = "<out>";
/// What stands before the digest of a path.
pub(crate) const FOLDER: &str = "folder";
pub(crate) const DRIVE: &str = "drive";
/// What stands between the places of one entry.
pub(crate) const AND: &str = " + ";

impl Manifest {
    /// The number and kind of each entry's places, which unlike their names are the same on
    /// machines of one kind.
    pub fn storage(&self) -> Vec<String> {
        let describe = |entry: &String| {
            let count = |noun| counted(entry.split(AND).count() as u64, noun);
            match entry.as_str() {
                IN_MEMORY => "in memory".to_owned(),
                IN_RESULTS => "in the folder of the results".to_owned(),
                _ if entry.starts_with(FOLDER) => format!("in {}", count("folder")),
                _ if entry.starts_with(DRIVE) || entry.starts_with('/') => {
                    format!("on {}", count("raw device"))
                }
                _ => format!("on {} bound to vfio", count("drive")),
            }
        };
        self.paths.iter().map(describe).collect()
    }
}

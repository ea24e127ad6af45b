//! Tells a lock that a running process holds from one that the rings of a dead process hold.

use std::fs::File;
use std::os::unix::fs::MetadataExt;

use crate::sys;

/// False also when it cannot be told: without `/proc`, or for a process in another container.
pub(super) fn is_running(file: &File) -> bool {
    let (Ok(metadata), Some(locks)) = (file.metadata(), sys::text("/proc/locks")) else {
        return false;
    };
    let is_alive = |pid: &str| {
        let status = sys::text(format!("/proc/{pid}/stat")).unwrap_or_default();
        // The state follows the command's name, which may hold anything.
        let state = status.rsplit_once(") ").map(|(_, rest)| rest);
        state.is_some_and(|state| !state.starts_with(['Z', 'X']))
    };
    holders(&locks, metadata.ino()).any(is_alive)
}

/// The device number is ignored, since btrfs and overlays show `stat` another.
fn holders(locks: &str, inode: u64) -> impl Iterator<Item = &str> {
    let suffix = format!(":{inode}");
    locks.lines().filter_map(
        move |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, "FLOCK", _, _, pid, place, ..] if place.ends_with(&suffix) => Some(pid),
            _ => None,
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_runs_even_if_its_name_is_cut_within_a_character() {
        crate::support::sandbox::in_child(|| {
            std::fs::write("/proc/self/comm", "хранилище").unwrap();
            let file = File::create("held").unwrap();
            file.lock().unwrap();
            assert!(is_running(&file));
        });
    }

    #[test]
    fn only_the_holder_of_this_files_flock_counts() {
        let locks = "1: FLOCK  ADVISORY  WRITE 40 fe:00:77 0 EOF\n\
                     1: -> FLOCK  ADVISORY  WRITE 41 fe:00:77 0 EOF\n\
                     2: POSIX  ADVISORY  WRITE 42 fe:00:77 0 EOF\n\
                     3: FLOCK  ADVISORY  WRITE 43 fe:00:177 0 EOF\n";
        assert_eq!(holders(locks, 77).collect::<Vec<_>>(), ["40"]);
    }
}

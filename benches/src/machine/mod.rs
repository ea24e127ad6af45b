//! What the kernel says about this process and its machine.

pub(crate) mod meter;

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// How many CPUs the calling thread may run on.
pub(crate) fn allowed_cpus() -> usize {
    rustix::thread::sched_getaffinity(None).map_or(1, |cpus| cpus.count() as usize)
}

/// User and system time of all threads so far, the engine's own included.
pub(crate) fn cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The most memory that the process has held so far.
pub(crate) fn peak_resident_bytes() -> Option<u64> {
    // The kernel's high-water mark leaves hugetlb pages out.
    let hugetlb = kib_field("/proc/self/status", "HugetlbPages:").unwrap_or(0);
    Some(kib_field("/proc/self/status", "VmHWM:")? + hugetlb)
}

/// The memory that the process holds now and that no file backs.
pub(crate) fn anonymous_bytes() -> Option<u64> {
    let bytes = |name| kib_field("/proc/self/status", name);
    let others = ["RssShmem:", "HugetlbPages:"].into_iter().filter_map(bytes);
    Some(bytes("RssAnon:")? + others.sum::<u64>())
}

/// The memory that could still be had without swapping.
pub(crate) fn available_memory_bytes() -> Option<u64> {
    kib_field("/proc/meminfo", "MemAvailable:")
}

/// The size that these files could reach together, or `None` if one is not a regular file on a
/// filesystem that tells.
pub(crate) fn capacity_bytes(paths: &[PathBuf]) -> Option<u64> {
    let mut held = 0;
    let mut free_by_filesystem = HashMap::new();
    for path in paths {
        let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        let space = rustix::fs::statvfs(path).ok().filter(|s| s.f_blocks > 0)?;
        held += file.blocks() * 512;
        free_by_filesystem.insert(file.dev(), space.f_bavail.saturating_mul(space.f_frsize));
    }
    let free = free_by_filesystem.into_values();
    Some(free.fold(held, u64::saturating_add))
}

/// Whether the process ignores this signal.
pub(crate) fn ignores_signal(signal: i32) -> bool {
    field("/proc/self/status", "SigIgn:")
        .and_then(|mask| u64::from_str_radix(&mask, 16).ok())
        .is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

fn kib_field(file: &str, name: &str) -> Option<u64> {
    Some(field(file, name)?.parse::<u64>().ok()? << 10)
}

fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    rest.split_whitespace().next().map(str::to_owned)
}

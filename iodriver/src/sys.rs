//! Safe faces for the system calls that std lacks.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;
use std::{io, mem, ptr};

use crate::BLOCK_BYTES;

/// A file of `/proc` or `/sys`, trimmed. It need not be UTF-8: the kernel cuts the name of a task
/// even in the middle of a character.
pub(crate) fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).trim().into())
}

fn retry_interrupted(mut call: impl FnMut() -> libc::c_int) -> io::Result<libc::c_int> {
    loop {
        let result = call();
        if result >= 0 {
            return Ok(result);
        }
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
}

pub(crate) fn errno(code: i32) -> io::Error {
    io::Error::from_raw_os_error(code)
}

/// An older tmpfs undoes all of a call's work at a signal, so under a profiler's timer a long call
/// would never end. What was interrupted is therefore done in smaller pieces.
pub(crate) fn fallocate(file: &File, mode: i32, offset: u64, bytes: u64) -> io::Result<()> {
    let (mut offset, end, mut step) = (offset, offset.saturating_add(bytes), bytes);
    while offset < end {
        step = step.min(end - offset);
        let (Ok(start), Ok(length)) = (offset.try_into(), step.try_into()) else {
            return Err(errno(libc::EFBIG));
        };
        // SAFETY: takes no pointer, and the descriptor is open.
        if unsafe { libc::fallocate(file.as_raw_fd(), mode, start, length) } == 0 {
            offset += step;
            continue;
        }
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
        step = step.div_ceil(2).next_multiple_of(BLOCK_BYTES as u64);
    }
    Ok(())
}

/// Sets or clears `O_DIRECT`, also for the rings that have the file registered.
pub(crate) fn set_direct(file: &File, direct: bool) -> io::Result<()> {
    // SAFETY: takes no pointer, and the descriptor is open.
    let flags = retry_interrupted(|| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETFL) })?;
    let flags = if direct {
        flags | libc::O_DIRECT
    } else {
        flags & !libc::O_DIRECT
    };
    // SAFETY: as above.
    retry_interrupted(|| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, flags) }).map(drop)
}

/// Only advice, so a refusal does not matter.
pub(crate) fn disable_readahead(file: &File) {
    // SAFETY: takes no pointer, and the descriptor is open.
    unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_RANDOM) };
}

/// What direct I/O must be aligned to: zero if the file cannot do it, `None` if the kernel (before
/// 6.1) or the filesystem does not say.
pub(crate) fn direct_alignment(file: &File) -> Option<u32> {
    // SAFETY: the structure is all integers.
    let mut status: libc::statx = unsafe { mem::zeroed() };
    let (flags, mask) = (libc::AT_EMPTY_PATH, libc::STATX_DIOALIGN);
    // SAFETY: the path is a C string, and `status` is what the call fills.
    retry_interrupted(|| unsafe {
        libc::statx(file.as_raw_fd(), c"".as_ptr(), flags, mask, &mut status)
    })
    .ok()?;
    (status.stx_mask & mask != 0).then(|| status.stx_dio_offset_align.max(status.stx_dio_mem_align))
}

fn filesystem(file: &File) -> Option<libc::statfs> {
    // SAFETY: the structure is all integers.
    let mut status: libc::statfs = unsafe { mem::zeroed() };
    // SAFETY: `status` is what the call fills.
    retry_interrupted(|| unsafe { libc::fstatfs(file.as_raw_fd(), &mut status) }).ok()?;
    Some(status)
}

pub(crate) fn is_on_tmpfs(file: &File) -> bool {
    filesystem(file).is_some_and(|status| status.f_type == libc::TMPFS_MAGIC)
}

/// The free space of the file's filesystem, root's reserve included, if it keeps count.
pub(crate) fn free_bytes(file: &File) -> Option<u64> {
    let status = filesystem(file).filter(|status| status.f_blocks > 0)?;
    Some(status.f_bfree.saturating_mul(status.f_frsize as u64))
}

fn soft_limit(resource: libc::__rlimit_resource_t) -> u64 {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: libc::RLIM_INFINITY,
    };
    // SAFETY: `limit` is what the call fills.
    unsafe { libc::getrlimit(resource, &mut limit) };
    limit.rlim_cur
}

/// Writing or growing a file past this offset kills the process with `SIGXFSZ`.
pub(crate) fn file_size_limit() -> u64 {
    soft_limit(libc::RLIMIT_FSIZE)
}

/// How many bytes rings and registered buffers may pin, if there is a limit.
pub(crate) fn locked_memory_limit() -> Option<u64> {
    const CAP_IPC_LOCK: u64 = 1 << 14;
    let limit = soft_limit(libc::RLIMIT_MEMLOCK);
    let status = text("/proc/thread-self/status").unwrap_or_default();
    let is_capable = (status.lines())
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok())
        .is_some_and(|capabilities| capabilities & CAP_IPC_LOCK != 0);
    let is_exempt = is_capable && !is_in_user_namespace();
    (limit != libc::RLIM_INFINITY && !is_exempt).then_some(limit)
}

/// As in a rootless container, whose root shows every capability and is still held to every limit.
fn is_in_user_namespace() -> bool {
    const INITIAL_NAMESPACE_INODE: u64 = 0xEFFF_FFFD;
    fs::metadata("/proc/self/ns/user").is_ok_and(|link| link.ino() != INITIAL_NAMESPACE_INODE)
}

/// Sleeps until `descriptor` is readable, `time` has passed or a signal arrives.
pub(crate) fn wait_readable(descriptor: RawFd, time: Duration) {
    let mut entry = libc::pollfd {
        fd: descriptor,
        events: libc::POLLIN,
        revents: 0,
    };
    let time = libc::timespec {
        tv_sec: time.as_secs() as _,
        tv_nsec: time.subsec_nanos().into(),
    };
    // SAFETY: both pointers are to locals, and the signal mask may be null.
    unsafe { libc::ppoll(&mut entry, 1, &time, ptr::null()) };
}

/// The logical block size of a block device.
pub(crate) fn sector_bytes(device: &File) -> io::Result<u32> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: the call fills one `int`.
    retry_interrupted(|| unsafe { libc::ioctl(device.as_raw_fd(), libc::BLKSSZGET, &mut bytes) })?;
    Ok(bytes as u32)
}

/// Such a block device opens for writing, and then fails each write.
pub(crate) fn is_read_only(device: &File) -> bool {
    const BLKROGET: libc::Ioctl = libc::_IO(0x12, 94);
    let mut flag: libc::c_int = 0;
    // SAFETY: the call fills one `int`.
    unsafe { libc::ioctl(device.as_raw_fd(), BLKROGET, &mut flag) };
    flag != 0
}

pub(crate) fn discard(device: &File, offset: u64, bytes: u64) -> io::Result<()> {
    const BLKDISCARD: libc::Ioctl = libc::_IO(0x12, 119);
    let range = [offset, bytes];
    // SAFETY: the call reads two 64-bit words.
    retry_interrupted(|| unsafe { libc::ioctl(device.as_raw_fd(), BLKDISCARD, &range) }).map(drop)
}

/// The first two numbers of the kernel's release, for a fault that no probe can safely find.
pub(crate) fn kernel_version() -> Option<(u32, u32)> {
    let release = text("/proc/sys/kernel/osrelease")?;
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

#[test]
#[ignore = "needs root, to be exempt from the limit on locked memory"]
fn root_is_exempt_whatever_its_thread_is_called() {
    crate::support::sandbox::in_child(|| {
        crate::support::sandbox::set_soft_limit(libc::RLIMIT_MEMLOCK, 4096);
        fs::write("/proc/thread-self/comm", "хранилище").unwrap();
        assert_eq!(locked_memory_limit(), None);
    });
}

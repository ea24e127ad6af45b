//! VFIO's ioctls, and what polling needs of the machine.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs::File;
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::{Ordering, compiler_fence};
use std::time::Duration;
use std::{io, ptr};

use vfio_bindings::bindings::vfio::*;

const CHECK_EXTENSION: u32 = 1;
const SET_IOMMU: u32 = 2;
const GROUP_GET_STATUS: u32 = 3;
const GROUP_SET_CONTAINER: u32 = 4;
const GROUP_GET_DEVICE_FD: u32 = 6;
const DEVICE_GET_REGION_INFO: u32 = 8;
const DEVICE_RESET: u32 = 11;
const IOMMU_GET_INFO: u32 = 12;
const IOMMU_MAP_DMA: u32 = 13;
const IOMMU_UNMAP_DMA: u32 = 14;

/// # Safety
///
/// `argument` is the number, or points to the structure, that this request takes.
unsafe fn ioctl<T>(file: &File, request: u32, argument: *mut T) -> io::Result<libc::c_int> {
    let request = libc::_IO(VFIO_TYPE.into(), VFIO_BASE + request);
    loop {
        // SAFETY: passed on to the caller.
        match unsafe { libc::ioctl(file.as_raw_fd(), request, argument) } {
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            -1 => return Err(io::Error::last_os_error()),
            result => return Ok(result),
        }
    }
}

/// Makes a container with its first group use the IOMMU.
pub(super) fn set_iommu(container: &File) -> io::Result<()> {
    let kind = ptr::without_provenance_mut::<()>(VFIO_TYPE1v2_IOMMU as usize);
    // SAFETY: both take a number.
    unsafe {
        if ioctl(container, CHECK_EXTENSION, kind)? == 0 {
            let why = "the kernel lacks it\n  fix: sudo modprobe vfio_iommu_type1";
            return Err(io::Error::new(io::ErrorKind::Unsupported, why));
        }
        ioctl(container, SET_IOMMU, kind).map(drop)
    }
}

/// Whether no driver of the kernel holds a device of the group.
pub(super) fn is_viable(group: &File) -> io::Result<bool> {
    let mut status = vfio_group_status {
        argsz: size_of::<vfio_group_status>() as u32,
        flags: 0,
    };
    // SAFETY: it takes this structure.
    unsafe { ioctl(group, GROUP_GET_STATUS, &raw mut status) }?;
    Ok(status.flags & VFIO_GROUP_FLAGS_VIABLE != 0)
}

pub(super) fn set_container(group: &File, container: &File) -> io::Result<()> {
    let mut descriptor = container.as_raw_fd();
    // SAFETY: it takes a pointer to a descriptor.
    unsafe { ioctl(group, GROUP_SET_CONTAINER, &raw mut descriptor) }.map(drop)
}

pub(super) fn open_device(group: &File, name: &CStr) -> io::Result<File> {
    // SAFETY: it only reads the string, and returns a new descriptor, which closes on exec.
    unsafe {
        ioctl(group, GROUP_GET_DEVICE_FD, name.as_ptr().cast_mut())
            .map(|new| File::from_raw_fd(new))
    }
}

pub(super) fn region(device: &File, index: u32) -> io::Result<vfio_region_info> {
    let mut region = vfio_region_info {
        argsz: size_of::<vfio_region_info>() as u32,
        index,
        ..Default::default()
    };
    // SAFETY: it takes this structure, and writes no more than `argsz` bytes.
    unsafe { ioctl(device, DEVICE_GET_REGION_INFO, &raw mut region) }.map(|_| region)
}

pub(super) fn reset(device: &File) -> io::Result<()> {
    // SAFETY: it takes nothing.
    unsafe { ioctl(device, DEVICE_RESET, ptr::null_mut::<()>()) }.map(drop)
}

/// The addresses that the container's devices can use.
pub(super) fn usable_ranges(container: &File) -> io::Result<Vec<RangeInclusive<u64>>> {
    // In 32-bit words: the size, the flags, two of page sizes, and the offset of the first capability.
    let mut info = vec![0u32; size_of::<vfio_iommu_type1_info>() / 4];
    loop {
        info[0] = size_of_val(&info[..]) as u32;
        // SAFETY: it writes no more than the size that we gave, and then states the size it needs.
        unsafe { ioctl(container, IOMMU_GET_INFO, info.as_mut_ptr()) }?;
        match (info[0] as usize).div_ceil(4) {
            words if words > info.len() => info.resize(words, 0),
            _ => break,
        }
    }
    Ok(ranges_in(&info))
}

fn ranges_in(info: &[u32]) -> Vec<RangeInclusive<u64>> {
    // A capability has its id and version, the offset of the next, and here a count and a gap.
    let mut offset = if info[1] & VFIO_IOMMU_INFO_CAPS != 0 {
        info[4]
    } else {
        0
    };
    while offset != 0
        && let Some([id, next, body @ ..]) = info.get(offset as usize / 4..)
    {
        if let (VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE, [count, _, ranges @ ..]) = (id & 0xFFFF, body)
        {
            let wide = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
            let ranges = ranges.as_chunks().0.iter().take(*count as usize);
            return ranges
                .map(|&[a, b, c, d]| wide(a, b)..=wide(c, d))
                .collect();
        }
        offset = *next;
    }
    // The kernel says nothing only of an IOMMU that has no limits of its own to tell.
    vec![1 << 32..=(1 << 39) - 1]
}

/// # Safety
///
/// Devices may write to the memory until it is unmapped.
pub(super) unsafe fn map(
    container: &File,
    address: usize,
    iova: u64,
    bytes: u64,
) -> io::Result<()> {
    let mut request = vfio_iommu_type1_dma_map {
        argsz: size_of::<vfio_iommu_type1_dma_map>() as u32,
        flags: VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
        vaddr: address as u64,
        iova,
        size: bytes,
    };
    // SAFETY: it takes this structure.
    unsafe { ioctl(container, IOMMU_MAP_DMA, &raw mut request) }.map(drop)
}

pub(super) fn unmap(container: &File, iova: u64, bytes: u64) -> io::Result<()> {
    let mut request = vfio_iommu_type1_dma_unmap {
        argsz: size_of::<vfio_iommu_type1_dma_unmap>() as u32,
        iova,
        size: bytes,
        ..Default::default()
    };
    // SAFETY: it takes this structure, with no trailing data when there are no flags.
    unsafe { ioctl(container, IOMMU_UNMAP_DMA, &raw mut request) }.map(drop)
}

/// The time as of the last timer tick. Unlike the exact clock, it is never a system call.
#[inline]
pub(in crate::vfio) fn coarse_time() -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is what the call fills.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Makes devices see this thread's earlier accesses before its later stores, and keeps its loads
/// in order. x86 does both unasked, and the fences between CPUs do not reach devices elsewhere.
#[inline]
pub(in crate::vfio) fn order_with_devices() {
    compiler_fence(Ordering::SeqCst);
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a barrier changes nothing.
    unsafe {
        std::arch::asm!("dmb osh", options(nostack, preserves_flags))
    };
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    std::sync::atomic::fence(Ordering::SeqCst);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ranges_are_found_behind_other_capabilities() {
        let info = [
            &[84, VFIO_IOMMU_INFO_CAPS, 4096, 0, 24, 0][..],
            &[1 << 16 | VFIO_IOMMU_TYPE1_INFO_DMA_AVAIL, 36, 65_535],
            &[1 << 16 | VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE, 0, 2, 0],
            &[0, 0, 0xFEDF_FFFF, 0],
            &[0xFEF0_0000, 0, u32::MAX, 0x7F],
        ];
        assert_eq!(
            ranges_in(&info.concat()),
            [0..=0xFEDF_FFFF, 0xFEF0_0000..=(1 << 39) - 1]
        );
    }
}

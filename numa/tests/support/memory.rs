//! Looks at memory directly, and as the kernel describes it.
#![allow(unsafe_code)]

use std::fs;

use nearpage_numa::{Arenas, ZeroedMemory};

/// Checks that every arena is resident before its first use, zeroed, writable and its own.
pub fn assert_usable(pool: &mut Arenas) {
    let mut slices = Vec::new();
    for (index, arena) in pool.arenas().iter().enumerate() {
        let (first, bytes) = (address(pool, index), arena.bytes());
        for mapping in [first, first + bytes - 1].map(|at| Mapping::at(at).unwrap()) {
            let resident =
                ["Rss:", "Private_Hugetlb:", "Shared_Hugetlb:"].map(|key| mapping.bytes(key));
            assert_eq!(resident.iter().sum::<usize>(), mapping.bytes("Size:"));
        }
        let start = pool.base().as_ptr().wrapping_add(arena.offset());
        // SAFETY: arenas are disjoint and live as long as `pool`, which nobody else can reach.
        let slice = unsafe { std::slice::from_raw_parts_mut(start, bytes) };
        assert_eq!(slice.iter().fold(0, |seen, byte| seen | byte), 0);
        slice.fill(index as u8 + 1);
        slices.push(slice);
    }
    for (index, slice) in slices.iter().enumerate() {
        assert_eq!([slice[0], slice[slice.len() - 1]], [index as u8 + 1; 2]);
    }
}

/// Stores a byte and returns the one that was there.
///
/// # Safety
/// `offset` must be less than the size of `memory`.
pub unsafe fn replace(memory: &mut ZeroedMemory, offset: usize, byte: u8) -> u8 {
    // SAFETY: the caller vouches for the offset, and nobody else can reach the memory.
    unsafe { memory.as_ptr().add(offset).replace(byte) }
}

pub fn address(pool: &Arenas, arena: usize) -> usize {
    pool.base().addr().get() + pool.arenas()[arena].offset()
}

/// One entry of `/proc/self/smaps`.
pub struct Mapping(String);

impl Mapping {
    pub fn at(address: usize) -> Option<Mapping> {
        let smaps = fs::read_to_string("/proc/self/smaps").unwrap();
        let hex = |text| usize::from_str_radix(text, 16).ok();
        let mut lines = smaps.lines();
        let header = lines.find(|line| {
            let range = line
                .split(' ')
                .next()
                .and_then(|range| range.split_once('-'));
            range.is_some_and(|(start, end)| (hex(start)..hex(end)).contains(&Some(address)))
        })?;
        let mut entry = vec![header];
        for line in lines {
            entry.push(line);
            if line.starts_with("VmFlags:") {
                break;
            }
        }
        Some(Mapping(entry.join("\n")))
    }

    pub fn permissions(&self) -> &str {
        self.0.split(' ').nth(1).unwrap()
    }

    pub fn bytes(&self, key: &str) -> usize {
        kibibytes(&self.0, key) << 10
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.0
            .lines()
            .last()
            .unwrap()
            .split(' ')
            .any(|word| word == flag)
    }
}

/// The most memory that this process has ever had resident.
pub fn peak_bytes() -> usize {
    kibibytes(&fs::read_to_string("/proc/self/status").unwrap(), "VmHWM:") << 10
}

fn kibibytes(text: &str, key: &str) -> usize {
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(key))
        .unwrap();
    value.trim_end_matches("kB").trim().parse().unwrap()
}

/// The policy of the mapping that starts at `address`, and the nodes that hold its pages.
pub fn placement(address: usize) -> (String, Vec<u32>) {
    let maps = fs::read_to_string("/proc/self/numa_maps").unwrap();
    let line = maps
        .lines()
        .find_map(|line| line.strip_prefix(&format!("{address:x} ")));
    let mut words = line.unwrap().split(' ');
    let policy = words.next().unwrap().to_owned();
    let nodes = words.filter_map(|word| word.strip_prefix('N')?.split_once('=')?.0.parse().ok());
    (policy, nodes.collect())
}

//! How much of a range the kernel has really put on transparent hugepages.

use std::ops::Range;

use crate::text;

pub(super) fn transparent_bytes(addresses: Range<usize>) -> Option<usize> {
    Some(sum(&text::read("/proc/self/smaps")?, addresses))
}

fn sum(smaps: &str, addresses: Range<usize>) -> usize {
    let mut unseen_from = addresses.start;
    let (mut counts, mut total) = (false, 0);
    for line in smaps.lines() {
        if let Some(mapping) = header(line) {
            // The file is read in pieces, and can repeat a mapping when others change meanwhile.
            counts = unseen_from <= mapping.start && mapping.end <= addresses.end;
            if counts {
                unseen_from = mapping.end;
            }
        } else if counts {
            total += text::bytes_after(line, "AnonHugePages:").unwrap_or(0) as usize;
        }
    }
    total
}

/// The addresses in a line such as `7f0000000000-7f0000200000 rw-p ...`.
fn header(line: &str) -> Option<Range<usize>> {
    let (start, end) = line.split(' ').next()?.split_once('-')?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_mappings_inside_the_range_count_and_each_once() {
        let smaps = "\
            200000-400000 rw-p 0 00:00 0\nAnonHugePages: 2048 kB\n\
            600000-c00000 rw-p 0 00:00 0\nRss: 6144 kB\nAnonHugePages: 4096 kB\n\
            600000-c00000 rw-p 0 00:00 0\nRss: 6144 kB\nAnonHugePages: 4096 kB\n\
            e00000-1000000 rw-p 0 00:00 0\nAnonHugePages: 2048 kB\n";
        assert_eq!(super::sum(smaps, 0x60_0000..0xc0_0000), 4 << 20);
    }
}

//! A page's number, header and checksum.
//!
//! | bytes | field |
//! |---|---|
//! | 0..4 | CRC-32C of bytes 4.., xor the CRC-32C of volume id, relation id and page number |
//! | 4..8 | `MARKER`, so that a page of zeros is never valid |
//! | 8..16, 16..24 | stamp and epoch of the last logged change; zero in an unlogged relation |
//! | 24..32 | zero |

use std::fmt;

pub(crate) const HEADER_BYTES: usize = 32;
const MARKER: [u8; 4] = *b"page";

/// The place of a page in its relation, counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PageNumber(pub(crate) u64);

impl PageNumber {
    /// The number itself, to store in another page.
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl From<u64> for PageNumber {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl fmt::Display for PageNumber {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

pub(crate) fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// Where a page belongs. The checksum covers it, so a misplaced page is caught.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Identity {
    pub volume: u128,
    pub relation: u64,
    pub page: u64,
}

impl Identity {
    fn checksum(self, page: &[u8]) -> [u8; 4] {
        let mut identity = [0; 32];
        identity[..16].copy_from_slice(&self.volume.to_le_bytes());
        identity[16..24].copy_from_slice(&self.relation.to_le_bytes());
        identity[24..].copy_from_slice(&self.page.to_le_bytes());
        (crc32c(&page[4..]) ^ crc32c(&identity)).to_le_bytes()
    }

    /// Completes the header of a copy that is about to be written.
    pub fn seal(self, page: &mut [u8]) {
        page[4..8].copy_from_slice(&MARKER);
        let checksum = self.checksum(page);
        page[..4].copy_from_slice(&checksum);
    }

    pub fn matches(self, page: &[u8]) -> bool {
        page[4..8] == MARKER && page[..4] == self.checksum(page)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checksum_is_castagnoli() {
        assert_eq!(crc32c(b"123456789"), 0xe306_9283);
    }

    #[test]
    fn any_flipped_bit_or_other_place_fails_the_checksum() {
        let home = Identity {
            volume: 7,
            relation: 8,
            page: 9,
        };
        let mut page = vec![0; 4096];
        assert!(!home.matches(&page));
        home.seal(&mut page);
        assert!(home.matches(&page));
        assert!(!Identity { volume: 6, ..home }.matches(&page));
        assert!(
            !Identity {
                relation: 9,
                page: 8,
                ..home
            }
            .matches(&page)
        );
        assert!(!Identity { page: 10, ..home }.matches(&page));
        for bit in 0..page.len() * 8 {
            page[bit / 8] ^= 1 << (bit % 8);
            assert!(!home.matches(&page), "bit {bit}");
            page[bit / 8] ^= 1 << (bit % 8);
        }
    }
}

//! YCSB's keys, and values whose fields can each be checked.

use std::io::Write;

use super::mix::Mix;
use crate::bench::harness::distribution::scramble;
use crate::bench::workloads::pattern;

const PREFIX: &str = "user";

/// Ordered as its text is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    text: [u8; 24],
    length: usize,
    /// The number in the text, which the value follows from.
    pub id: u64,
}

impl Key {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.text[..self.length]
    }

    pub fn id_in(bytes: &[u8]) -> Option<u64> {
        let digits = str::from_utf8(bytes).ok()?.strip_prefix(PREFIX)?;
        digits.parse().ok()
    }
}

impl Mix {
    #[inline]
    pub fn key(&self, record: u64) -> Key {
        let id = if self.is_hashed {
            scramble(record)
        } else {
            record
        };
        let mut text = [0; 24];
        let mut rest = &mut text[..];
        write!(rest, "{PREFIX}{id}").expect("20 digits fit");
        let length = 24 - rest.len();
        Key { text, length, id }
    }

    /// Fills `bytes` with as many fields as it holds, from `first_field` on.
    #[inline]
    pub fn fill(&self, bytes: &mut [u8], id: u64, first_field: usize, version: u8) {
        for (field, bytes) in (first_field..).zip(bytes.chunks_mut(self.field_bytes)) {
            pattern::fill(bytes, owner(id, field), version);
        }
    }

    #[inline]
    pub fn is_value_of(&self, id: u64, value: &[u8]) -> bool {
        let mut fields = value.chunks(self.field_bytes).enumerate();
        value.len() == self.value_bytes()
            && fields.all(|(field, bytes)| pattern::is_whole(bytes, owner(id, field)))
    }
}

#[inline]
fn owner(id: u64, field: usize) -> u64 {
    id ^ (field as u64) << 40
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_those_of_ycsb() {
        assert_eq!(Mix::DEFAULT.key(0).bytes(), b"user6284781860667377211");
        assert_eq!(Mix::DEFAULT.key(1).bytes(), b"user8517097267634966620");
    }

    #[test]
    fn keys_sort_as_their_text() {
        let mut keys: Vec<_> = (0..1000).map(|record| Mix::DEFAULT.key(record)).collect();
        keys.sort();
        assert!(keys.is_sorted_by_key(|key| key.bytes().to_vec()));
    }
}

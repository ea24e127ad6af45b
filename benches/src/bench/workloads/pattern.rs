//! Values that show whose they are and whether they were written whole.
//!
//! A value is a run of words that rise by a fixed step, so making or checking one is a few vector
//! instructions. The first word follows from the owner, with a version mixed into each of its
//! bytes. The first byte is that version.

const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline]
fn first_word(owner: u64, version: u8) -> u64 {
    let mixed = (owner ^ STEP).wrapping_mul(0xd134_2543_de82_ef95);
    (mixed ^ mixed >> 32) << 8 ^ u64::from_le_bytes([version; 8])
}

#[inline]
pub(super) fn fill(value: &mut [u8], owner: u64, version: u8) {
    let mut word = first_word(owner, version);
    let (chunks, rest) = value.as_chunks_mut();
    for chunk in chunks {
        *chunk = word.to_le_bytes();
        word = word.wrapping_add(STEP);
    }
    rest.copy_from_slice(&word.to_le_bytes()[..rest.len()]);
}

/// Whether [`fill`] made these bytes. The caller checks how many there are.
#[inline]
pub(super) fn matches(value: &[u8], owner: u64, version: u8) -> bool {
    let (mut word, mut difference) = (first_word(owner, version), 0);
    let (chunks, rest) = value.as_chunks();
    for chunk in chunks {
        difference |= u64::from_le_bytes(*chunk) ^ word;
        word = word.wrapping_add(STEP);
    }
    for (byte, expected) in rest.iter().zip(word.to_le_bytes()) {
        difference |= u64::from(byte ^ expected);
    }
    difference == 0
}

/// As [`matches()`], for whichever version.
#[inline]
pub(super) fn is_whole(value: &[u8], owner: u64) -> bool {
    (value.first()).is_some_and(|&version| matches(value, owner, version))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(owner: u64, version: u8) -> [u8; 100] {
        let mut value = [0; 100];
        fill(&mut value, owner, version);
        value
    }

    #[test]
    fn a_value_is_only_its_owners() {
        for owner in 0..1000 {
            assert!(is_whole(&value(owner, owner as u8), owner));
            assert!(!is_whole(&value(owner + 1, 0), owner));
            assert!(!is_whole(&[0; 100], owner));
        }
    }

    #[test]
    fn any_flipped_bit_and_any_tear_shows() {
        for bit in 0..800 {
            let mut flipped = value(7, 3);
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(!is_whole(&flipped, 7), "bit {bit}");
        }
        for cut in 1..100 {
            let torn = [&value(7, 3)[..cut], &value(7, 4)[cut..]].concat();
            assert!(!is_whole(&torn, 7), "cut {cut}");
        }
    }
}

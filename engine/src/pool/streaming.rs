//! Copying a page for a device to read.
#![allow(unsafe_code)]

/// The stores go past the caches. Under direct I/O no core reads the copy, and fetching its lines
/// first, often from wherever the device left them, would take longer than the copy itself.
///
/// `to` is whole aligned cache lines, and as long as the other two together.
#[cfg(target_arch = "x86_64")]
pub(super) fn copy_past_caches(to: &mut [u8], first_line: &[u8; 64], rest: &[u8]) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};

    // SAFETY: any bytes are a vector.
    let ([], vectors, []) = (unsafe { to.align_to_mut::<__m128i>() }) else {
        panic!("staging is aligned");
    };
    assert_eq!(size_of_val(vectors), first_line.len() + rest.len());
    let (head, tail) = vectors.split_at_mut(4);
    for (vectors, from) in [(head, &first_line[..]), (tail, rest)] {
        for (vector, bytes) in vectors.iter_mut().zip(from.as_chunks::<16>().0) {
            // SAFETY: both have 16 bytes, `vector` is aligned, and the fence precedes any other access.
            unsafe { _mm_stream_si128(vector, _mm_loadu_si128(bytes.as_ptr().cast())) };
        }
    }
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { _mm_sfence() };
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn copy_past_caches(to: &mut [u8], first_line: &[u8; 64], rest: &[u8]) {
    to[..64].copy_from_slice(first_line);
    to[64..].copy_from_slice(rest);
}

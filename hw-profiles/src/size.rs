//! Sizes as a profile writes them.

/// With the largest unit that leaves it exact.
pub(crate) fn size(bytes: u64) -> String {
    let units = [
        (50, "PiB"),
        (40, "TiB"),
        (30, "GiB"),
        (20, "MiB"),
        (10, "KiB"),
    ];
    let exact = |&(shift, _): &(u32, _)| bytes > 0 && bytes.trailing_zeros() >= shift;
    match units.into_iter().find(exact) {
        Some((shift, unit)) => format!("{}{unit}", bytes >> shift),
        None => bytes.to_string(),
    }
}

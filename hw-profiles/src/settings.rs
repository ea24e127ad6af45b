//! `[settings]`: defaults for the options of `nearpage bench` that depend on the machine.

use std::ops::RangeInclusive;

use crate::Error;
use crate::size::size;
use crate::table::Value;

enum Kind {
    Count(RangeInclusive<u32>),
    Size(RangeInclusive<u64>),
    PowerOfTwo(RangeInclusive<u64>),
    Word(&'static [&'static str]),
}

/// In the order in which they are written.
const KNOWN: [(&str, Kind); 13] = [
    ("workers", Kind::Count(1..=4096)),
    ("depth", Kind::Count(1..=4096)),
    ("fill", Kind::Word(&["compact", "spread"])),
    ("pool", Kind::Size(256 << 10..=1 << 60)),
    ("page-size", Kind::PowerOfTwo(4 << 10..=64 << 10)),
    ("memory", Kind::Word(&["auto", "1g", "2m", "thp", "small"])),
    ("placement", Kind::Word(&["local", "interleave", "remote"])),
    ("cleaners", Kind::Count(0..=64)),
    ("partitions", Kind::Count(1..=4096)),
    (
        "io",
        Kind::Word(&["auto", "uring", "sync", "passthrough", "vfio", "memory"]),
    ),
    ("poll", Kind::Word(&["off", "io", "sq", "both"])),
    ("extent", Kind::PowerOfTwo(4 << 10..=1 << 30)),
    ("log", Kind::Size(64 << 10..=64 << 30)),
];

/// A default for one option.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Setting {
    /// The option, without its dashes in front.
    pub name: &'static str,
    /// As the command line would have it.
    pub value: String,
    /// Where the file has it, if it came from one.
    pub line: Option<usize>,
}

impl Setting {
    /// A setting that is in no file.
    pub fn new(name: &'static str, value: impl ToString) -> Self {
        let value = value.to_string();
        Self {
            name,
            value,
            line: None,
        }
    }

    /// The same for a number of bytes, which gets the largest unit that leaves it exact.
    pub fn size(name: &'static str, bytes: u64) -> Self {
        Self::new(name, size(bytes))
    }
}

pub(crate) fn read(value: Value<'_>) -> Result<Vec<Setting>, Error> {
    let table = value.table("[settings]", &KNOWN.map(|(name, _)| name))?;
    let mut settings = Vec::new();
    for (name, kind) in KNOWN {
        let Some(value) = table.get(name) else {
            continue;
        };
        let setting = match kind {
            Kind::Count(range) => Setting::new(name, value.count(range)?),
            Kind::Size(range) => Setting::size(name, value.size(range)?),
            Kind::PowerOfTwo(range) => match value.size(range)? {
                bytes if bytes.is_power_of_two() => Setting::size(name, bytes),
                bytes => {
                    let fix = format!("write \"{}\"", size(bytes.next_power_of_two()));
                    return Err(value.fault(format!("{name} is not a power of two"), fix));
                }
            },
            Kind::Word(words) => Setting::new(name, value.word(words)?),
        };
        settings.push(Setting {
            line: Some(value.line()),
            ..setting
        });
    }
    Ok(settings)
}

pub(crate) fn sort(settings: &mut [Setting]) {
    settings.sort_by_key(|setting| KNOWN.iter().position(|(name, _)| *name == setting.name));
}

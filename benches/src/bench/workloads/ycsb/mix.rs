//! What a YCSB workload asks for.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Request {
    Read,
    Update,
    Insert,
    Scan,
    ReadModifyWrite,
}

impl Request {
    /// In the order of their discriminants.
    pub const ALL: [Self; 5] = [
        Self::Read,
        Self::Update,
        Self::Insert,
        Self::Scan,
        Self::ReadModifyWrite,
    ];

    fn name(self) -> &'static str {
        ["read", "update", "insert", "scan", "read-modify-write"][self as usize]
    }
}

/// Which records are asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Popularity {
    Uniform,
    Zipfian,
    Zipf,
    /// Zipf's law, counting back from the last insert that was acknowledged.
    Latest,
}

impl Popularity {
    pub const NAMES: [(&str, Self); 4] = [
        ("uniform", Self::Uniform),
        ("zipfian", Self::Zipfian),
        ("zipf", Self::Zipf),
        ("latest", Self::Latest),
    ];
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Mix {
    /// By [`Request`]. They need not add up to 1.
    pub weights: [f64; 5],
    pub popularity: Popularity,
    pub fields: usize,
    pub field_bytes: usize,
    pub writes_all_fields: bool,
    pub is_hashed: bool,
    pub shortest_scan: usize,
    pub longest_scan: usize,
    pub records: Option<u64>,
    pub operations: Option<u64>,
    pub duration: Option<Duration>,
    pub workers: Option<usize>,
}

impl Mix {
    /// What YCSB assumes where a file is silent.
    pub const DEFAULT: Self = Self {
        weights: [0.95, 0.05, 0.0, 0.0, 0.0],
        popularity: Popularity::Uniform,
        fields: 10,
        field_bytes: 100,
        writes_all_fields: false,
        is_hashed: true,
        shortest_scan: 1,
        longest_scan: 1000,
        records: None,
        operations: None,
        duration: None,
        workers: None,
    };

    pub fn built_in(letter: &str) -> Option<Self> {
        let (weights, popularity) = match letter {
            "a" | "A" => ([0.5, 0.5, 0.0, 0.0, 0.0], Popularity::Zipfian),
            "b" | "B" => ([0.95, 0.05, 0.0, 0.0, 0.0], Popularity::Zipfian),
            "c" | "C" => ([1.0, 0.0, 0.0, 0.0, 0.0], Popularity::Zipfian),
            "d" | "D" => ([0.95, 0.0, 0.05, 0.0, 0.0], Popularity::Latest),
            "e" | "E" => ([0.0, 0.0, 0.05, 0.95, 0.0], Popularity::Zipfian),
            "f" | "F" => ([0.5, 0.0, 0.0, 0.0, 0.5], Popularity::Zipfian),
            _ => return None,
        };
        Some(Self {
            weights,
            popularity,
            longest_scan: 100,
            ..Self::DEFAULT
        })
    }

    pub fn has(&self, request: Request) -> bool {
        self.weights[request as usize] > 0.0
    }

    pub fn updates(&self) -> bool {
        self.has(Request::Update) || self.has(Request::ReadModifyWrite)
    }

    pub fn value_bytes(&self) -> usize {
        self.fields * self.field_bytes
    }

    /// The request for a uniform draw from `0.0..1.0`.
    #[inline]
    pub fn request(&self, draw: f64) -> Request {
        let (mut left, mut chosen) = (draw * self.weights.iter().sum::<f64>(), Request::Read);
        for request in Request::ALL.into_iter().filter(|&it| self.has(it)) {
            (left, chosen) = (left - self.weights[request as usize], request);
            if left < 0.0 {
                break;
            }
        }
        chosen
    }
}

impl Display for Mix {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let total: f64 = self.weights.iter().sum();
        for request in Request::ALL.into_iter().filter(|&it| self.has(it)) {
            let percent = (self.weights[request as usize] / total * 1e6).round() / 1e4;
            write!(out, "{percent}% {}", request.name())?;
            if request == Request::Scan {
                write!(out, " of {} to {}", self.shortest_scan, self.longest_scan)?;
            }
            write!(out, ", ")?;
        }
        let (popularity, _) = Popularity::NAMES[self.popularity as usize];
        let (fields, bytes) = (self.fields, self.field_bytes);
        write!(out, "{popularity}, {fields} fields of {bytes} bytes")?;
        if self.writes_all_fields {
            write!(out, ", all written")?;
        }
        if !self.is_hashed {
            write!(out, ", ordered keys")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_come_in_their_proportions() {
        for (letter, expected) in [
            ("a", [500, 500, 0, 0, 0]),
            ("b", [950, 50, 0, 0, 0]),
            ("c", [1000, 0, 0, 0, 0]),
            ("d", [950, 0, 50, 0, 0]),
            ("e", [0, 0, 50, 950, 0]),
            ("f", [500, 0, 0, 0, 500]),
        ] {
            let (mix, mut counts) = (Mix::built_in(letter).unwrap(), [0; 5]);
            for step in 0..1000 {
                counts[mix.request((f64::from(step) + 0.5) / 1e3) as usize] += 1;
            }
            assert_eq!(counts, expected, "{letter}");
        }
    }
}

//! The kernel's numbers for CPUs and nodes.

use std::fmt;

/// The kernel's number for a hardware thread. Numbers have gaps, so this is never a list index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(
    clippy::exhaustive_structs,
    reason = "it is the kernel's number and no more"
)]
pub struct CpuId(pub u32);

/// The kernel's number for a NUMA node. Numbers have gaps, so this is never a list index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(
    clippy::exhaustive_structs,
    reason = "it is the kernel's number and no more"
)]
pub struct NodeId(pub u32);

/// Above any id that a kernel hands out. It bounds the masks and lists that bad input can ask for.
pub(crate) const ID_LIMIT: u32 = 1 << 16;

impl fmt::Display for CpuId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

//! What can go wrong, and what to do about it.

use std::{io, path::PathBuf};

use crate::{CpuId, NodeId, text};

/// A failure. Its first line names the cause, and further lines the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file that describes the machine is missing or malformed.
    #[error(
        "cannot read the topology from {}: {reason}\n  fix: name a directory that holds a whole copy of sys/devices/system",
        path.display()
    )]
    #[non_exhaustive]
    Topology {
        /// The file at fault.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },

    /// The hwloc library could not describe the machine.
    #[error(
        "hwloc cannot describe this machine: {reason}\n  fix: read the topology from sysfs instead"
    )]
    #[non_exhaustive]
    Hwloc {
        /// What it said.
        reason: String,
    },

    /// A file is not a machine as hwloc exports one.
    #[error(
        "cannot read a machine from {}: {reason}\n  fix: make the file with `lstopo --disallowed machine.xml`",
        path.display()
    )]
    #[non_exhaustive]
    Xml {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },

    /// A thread was to run on CPUs that are absent, offline or outside the cpuset.
    #[error(
        "cannot pin a thread to CPUs {}: absent, offline or outside this process's cpuset\n  fix: choose among CPUs {}",
        text::format_list(cpus.iter().map(|cpu| cpu.0)),
        text::format_list(allowed.iter().map(|cpu| cpu.0))
    )]
    #[non_exhaustive]
    CpusUnavailable {
        /// The CPUs that cannot be had.
        cpus: Vec<CpuId>,
        /// The CPUs of the process.
        allowed: Vec<CpuId>,
    },

    /// Memory was to be bound to a node where this process cannot allocate.
    #[error(
        "cannot bind memory to node {node}: it is absent, has no memory or is closed to this process\n  fix: choose among nodes {}",
        text::format_list(allowed.iter().map(|node| node.0))
    )]
    #[non_exhaustive]
    NodeUnavailable {
        /// The node that was asked for.
        node: NodeId,
        /// The nodes that would do.
        allowed: Vec<NodeId>,
    },

    /// More memory was asked for than is free.
    #[error(
        "cannot allocate {}: {scope} has {} available\n  fix: ask for a smaller pool\n   or: {remedy}",
        text::format_bytes(*needed_bytes),
        text::format_bytes(*available_bytes)
    )]
    #[non_exhaustive]
    OutOfMemory {
        /// What the request takes from `scope`.
        needed_bytes: u64,
        /// The most that `scope` would grant.
        available_bytes: u64,
        /// What is short: the machine, a cgroup or a node.
        scope: String,
        /// How to make more available.
        remedy: String,
    },

    /// An explicit [`Backing`](crate::Backing) cannot be had.
    #[error(
        "cannot back the pool with {pages}: {reason}\n  fix: {fix}\n   or: choose the memory backing `auto`"
    )]
    #[non_exhaustive]
    BackingUnavailable {
        /// What was asked for, such as "2 MiB hugepages".
        pages: &'static str,
        /// Why it cannot be had.
        reason: String,
        /// How to get it.
        fix: String,
    },

    /// A name that no [`Backing`](crate::Backing) has.
    #[error("unknown memory backing {name:?}\n  fix: use auto, 1g, 2m, thp or small")]
    #[non_exhaustive]
    UnknownBacking {
        /// The name.
        name: String,
    },

    /// A request that no machine could meet, such as an empty one.
    #[error("{reason}")]
    #[non_exhaustive]
    InvalidRequest {
        /// What is wrong with it.
        reason: &'static str,
    },

    /// The kernel refused address space.
    #[error(
        "cannot map {}: {cause}\n  fix: ask for less\n   or: raise `ulimit -v`, `ulimit -d` or vm.max_map_count, or relax vm.overcommit_memory",
        text::format_bytes(*bytes as u64)
    )]
    #[non_exhaustive]
    Map {
        /// The size of the mapping.
        bytes: usize,
        /// The kernel's answer.
        cause: io::Error,
    },

    /// Some other system call failed.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    System {
        /// What was being done.
        action: &'static str,
        /// The kernel's answer.
        cause: io::Error,
    },
}

impl Error {
    pub(crate) fn invalid(reason: &'static str) -> Error {
        Error::InvalidRequest { reason }
    }

    pub(crate) fn system(action: &'static str) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::System { action, cause }
    }

    pub(crate) fn map(bytes: usize) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::Map { bytes, cause }
    }
}

#[test]
fn a_cause_is_in_the_message_and_not_again_in_the_chain() {
    let cause = || io::Error::other("the cause");
    for error in [Error::map(1)(cause()), Error::system("act")(cause())] {
        assert!(error.to_string().contains("the cause"));
        assert!(std::error::Error::source(&error).is_none());
    }
}

//! The NVMe protocol, as `passthrough` and `vfio` share it. Offsets and codes are those of the NVM
//! Express Base Specification 2.0 and its NVM Command Set, on a little-endian machine.

mod command;
mod identify;
pub(crate) mod kernel;
mod status;

pub(crate) use command::{Command, DeallocateRange, opcode};
pub(crate) use identify::{ControllerIdentity, IDENTIFY_BYTES, Namespace, namespace_ids};
pub(crate) use status::Status;

/// The unit of data pointers. Every controller that we accept can work in it.
pub(crate) const PAGE_BYTES: usize = 4096;

//! Statuses in words, and the library's version.

use std::ffi::c_char;

use crate::failure::message_for;
use crate::status::{Status, name_of};

/// The cause of a status, and its fix if there is one. Only the last failure of each thread or task has
/// its cause kept, and the text lasts until the next one. For another status it is the status's name.
#[unsafe(no_mangle)]
pub extern "C" fn nearpage_message(status: Status) -> *const c_char {
    message_for(status)
}

/// The name of a status, such as "NEARPAGE_CONFLICT". The text lasts for ever.
#[unsafe(no_mangle)]
pub extern "C" fn nearpage_status_name(status: Status) -> *const c_char {
    name_of(status).as_ptr()
}

/// The version of the library that is running, such as "0.2.0".
#[unsafe(no_mangle)]
pub extern "C" fn nearpage_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

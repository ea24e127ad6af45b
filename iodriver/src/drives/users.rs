//! Who runs this process, and who is to have a drive.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::{io, mem, ptr};

use super::{Error, Obstacle};

/// Who is to run on a drive without root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct User(pub(super) u32);

impl User {
    /// The user of this name or, as for `chown`, of this number.
    pub fn find(name: &str) -> Result<Self, Error> {
        // To the kernel the highest number means "leave the owner as it is".
        let number = || name.parse().ok().filter(|&id| id != u32::MAX);
        let found = user_id(name);
        if let Some(id) = found.as_ref().ok().copied().flatten().or_else(number) {
            return Ok(Self(id));
        }
        let obstacle = match found {
            Ok(_) => Obstacle::new("there is no such user", "give a login name or a user id"),
            Err(why) => Obstacle::new(format!("cannot look the user up: {why}"), "give a user id"),
        };
        Err(obstacle.stops("give drives to", &format!("{name:?}")))
    }
}

fn user_id(name: &str) -> io::Result<Option<u32>> {
    let Ok(name) = CString::new(name) else {
        return Ok(None);
    };
    let mut strings = vec![0; 64 << 10];
    // SAFETY: the structure is integers and pointers, for which zero is a value.
    let mut entry: libc::passwd = unsafe { mem::zeroed() };
    let (mut found, room) = (ptr::null_mut(), strings.len());
    // SAFETY: the name is a C string, and the rest are locals that the call fills, within `room`.
    let code = unsafe {
        libc::getpwnam_r(
            name.as_ptr(),
            &mut entry,
            strings.as_mut_ptr(),
            room,
            &mut found,
        )
    };
    match code {
        // getpwnam(3) lists all of these for a name that is not there.
        0 | libc::ENOENT | libc::ESRCH | libc::EBADF | libc::EPERM => {
            Ok((!found.is_null()).then_some(entry.pw_uid))
        }
        _ => Err(io::Error::from_raw_os_error(code)),
    }
}

pub(super) fn check_root() -> Result<(), Obstacle> {
    // SAFETY: takes nothing and cannot fail.
    match unsafe { libc::geteuid() } {
        0 => Ok(()),
        _ => Err(Obstacle::new(
            "only root may change a drive's driver",
            "run this with sudo",
        )),
    }
}

//! Keeps user closures from calling back into any engine, which is how latches would deadlock.

use std::cell::Cell;

use crate::{Error, Result};

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Marks the thread as inside a closure until it is dropped.
pub(crate) struct Inside(());

impl Inside {
    #[inline]
    pub fn enter() -> Option<Self> {
        (!IS_INSIDE.replace(true)).then(|| Self(()))
    }
}

impl Drop for Inside {
    #[inline]
    fn drop(&mut self) {
        // Unlike `set`, this is inlined.
        IS_INSIDE.with(|is_inside| is_inside.set(false));
    }
}

#[inline(always)]
pub(crate) fn is_inside() -> bool {
    IS_INSIDE.get()
}

#[inline]
pub(crate) fn check_outside() -> Result<()> {
    if is_inside() {
        Err(Error::Nested)
    } else {
        Ok(())
    }
}

//! Readahead and the rings: everything that a strategy decides.

mod ring;
mod runs;
mod window;

pub(crate) use self::ring::{Trail, chunk_pages, write_behind};
pub(crate) use self::runs::Runs;
pub(crate) use self::window::{RUN_PAGES, Window};

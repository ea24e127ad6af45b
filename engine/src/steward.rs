//! The engine thread that exists even with no cleaners. It grows devices ahead of demand, and
//! writes the catalog soon after relations are created or dropped.

use std::time::{Duration, Instant};

use crate::shared::Shared;

/// Long enough that a burst of creates and drops shares one catalog.
const CATALOG_DELAY: Duration = Duration::from_secs(1);

pub(crate) fn run(shared: &Shared) {
    let mut due: Option<Instant> = None;
    while !shared.is_closing() {
        shared.volume.space.grow_ahead();
        let now = Instant::now();
        due = shared
            .is_catalog_stale()
            .then(|| due.unwrap_or(now + CATALOG_DELAY));
        if due.take_if(|due| *due <= now).is_some() {
            // A failure that matters is kept by the volume, and fails the next flush or close.
            if let Err(error) = shared.write_catalog() {
                tracing::warn!(%error, "cannot write the catalog");
            }
            continue;
        }
        shared.volume.space.bell.sleep(due.map(|due| due - now));
    }
}

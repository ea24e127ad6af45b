//! The engine thread that grows the devices and the log ahead of demand.

use crate::shared::Shared;
use crate::volume::Port;

pub(super) fn run(shared: &Shared, mut port: Port) {
    let (volume, log) = (&shared.volume, &shared.log);
    while !shared.is_closing() {
        if log.runs_low()
            && let Err(error) = log.extend(volume, &mut port, 0, false)
        {
            // Whoever needs the space will try again, and be told.
            tracing::debug!(%error, "cannot grow the log ahead of demand");
        }
        volume.space.grow_ahead();
        volume.space.bell.sleep(None);
    }
}

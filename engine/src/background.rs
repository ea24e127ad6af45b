//! Starting the engine's own threads.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use nearpage_numa::CpuId;

use crate::lane::{Lane, Role};
use crate::shared::Shared;
use crate::{Error, Result, cleaner, steward};

/// Starts the steward and the cleaners. Those that started are in `threads` even on failure.
pub(crate) fn start(shared: &Arc<Shared>, threads: &mut Vec<JoinHandle<()>>) -> Result<()> {
    let all_cpus: Vec<CpuId> = shared.plan.seats.iter().map(|seat| seat.cpu).collect();
    threads.push(spawn(
        shared,
        "nearpage-steward".into(),
        all_cpus,
        |shared| steward::run(&shared),
    )?);

    for (index, plan) in shared.plan.cleaners.iter().enumerate() {
        let partition = plan.partitions.start;
        let node = shared.pool.domains[shared.pool.partitions[partition].domain].node;
        let (report, started) = mpsc::channel();
        threads.push(spawn(
            shared,
            format!("nearpage-clean{index}"),
            plan.cpus.clone(),
            move |shared| {
                // A queue belongs to the thread that makes it.
                let lane = Lane::new(&shared, Role::Cleaner, node, partition);
                let _ = report.send(lane.as_ref().map(drop).map_err(Error::clone));
                if let Ok(lane) = lane {
                    cleaner::run(&shared, index, lane);
                }
            },
        )?);
        started.recv().map_err(Error::unavailable)??;
    }
    Ok(())
}

fn spawn(
    shared: &Arc<Shared>,
    name: String,
    cpus: Vec<CpuId>,
    body: impl FnOnce(Arc<Shared>) + Send + 'static,
) -> Result<JoinHandle<()>> {
    let shared = Arc::clone(shared);
    let run = move || {
        // Always, or the thread would inherit the mask of a caller that is pinned.
        if shared.plan.is_real
            && let Err(error) = nearpage_numa::pin_current_thread(&cpus)
        {
            shared.report_fallback(format!("an engine thread runs unpinned: {error}"));
        }
        body(shared);
    };
    let spawned = thread::Builder::new().name(name).spawn(run);
    spawned.map_err(|cause| Error::unavailable(format!("cannot start an engine thread: {cause}")))
}

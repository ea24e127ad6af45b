//! Starting and stopping the engine's own threads.

mod lifetime;
mod steward;

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use nearpage_numa::CpuId;

pub(crate) use self::lifetime::Lifetime;
use crate::lane::{Lane, Role};
use crate::shared::{Kind, Shared};
use crate::support::sync::lock;
use crate::volume::Port;
use crate::{Error, Result, checkpoint, cleaner};

#[derive(Default)]
struct Threads {
    flusher: Option<JoinHandle<()>>,
    checkpointer: Option<JoinHandle<()>>,
    /// The steward and the cleaners, which closing has no use for.
    others: Vec<JoinHandle<()>>,
}

impl Threads {
    /// Those that started are kept even on failure.
    pub fn start(&mut self, shared: &Arc<Shared>) -> Result<()> {
        let anywhere = || shared.plan.cpus();
        let port = |shared: &Arc<Shared>| Port::shallow(&shared.volume.storage);
        let flush =
            |shared: &Shared, mut port: Port| shared.log.run_flusher(&shared.volume, &mut port);
        self.flusher = Some(spawn(shared, "log", anywhere(), port, flush)?);
        self.checkpointer = Some(spawn(
            shared,
            "ckpt",
            anywhere(),
            Lane::for_caller,
            checkpoint::run,
        )?);
        self.others
            .push(spawn(shared, "steward", anywhere(), port, steward::run)?);

        for (index, plan) in shared.plan.cleaners.iter().enumerate() {
            let partition = plan.partitions.start;
            let node = shared.pool.domains[shared.pool.partitions[partition].domain].node;
            self.others.push(spawn(
                shared,
                &format!("clean{index}"),
                plan.cpus.clone(),
                move |shared| Lane::new(shared, Role::Cleaner, node, partition),
                move |shared, lane| cleaner::run(shared, index, lane),
            )?);
        }
        Ok(())
    }

    /// Ends them all, after a closing checkpoint unless the volume has failed.
    pub fn close(self, shared: &Shared) -> Result<()> {
        shared.begin_closing();
        // A thread that panics fails the volume, so joining has nothing to add.
        let join = |thread: JoinHandle<()>| drop(thread.join());
        self.others.into_iter().for_each(join);
        for relation in shared.registry.all() {
            let _transition = lock(&relation.transition);
            relation.close();
        }
        shared.volume.space.close();
        let closed = (self.checkpointer.as_ref())
            .map_or(Err(Error::Closed), |_| shared.checkpoint(Kind::Closing));
        shared.volume.fail(Error::Closed);
        shared.log.wake_waiters();
        self.checkpointer
            .into_iter()
            .chain(self.flusher)
            .for_each(join);
        // If pages are left dirty a worker may yet write them, so the lock stays while one lives.
        closed.inspect(|()| shared.volume_lock.release())
    }
}

struct StopOnPanic<'a>(&'a Shared);

impl Drop for StopOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0
                .volume
                .fail(Error::unavailable("an engine thread panicked"));
            self.0.log.wake_waiters();
        }
    }
}

/// Returns once the thread has its tools. It makes those itself, since a queue belongs to its maker.
pub(crate) fn spawn<T>(
    shared: &Arc<Shared>,
    name: &str,
    cpus: Vec<CpuId>,
    equip: impl FnOnce(&Arc<Shared>) -> Result<T> + Send + 'static,
    body: impl FnOnce(&Shared, T) + Send + 'static,
) -> Result<JoinHandle<()>> {
    let (shared, (report, equipped)) = (Arc::clone(shared), mpsc::channel());
    let run = move || {
        // Always, or the thread would inherit the mask of a caller that is pinned.
        if shared.plan.is_real
            && let Err(error) = nearpage_numa::pin_current_thread(&cpus)
        {
            shared.report_fallback(format!("an engine thread runs unpinned: {error}"));
        }
        let _guard = StopOnPanic(&shared);
        let tools = equip(&shared);
        let _ = report.send(tools.as_ref().map(drop).map_err(Error::clone));
        if let Ok(tools) = tools {
            body(&shared, tools);
        }
    };
    let thread = (thread::Builder::new()
        .name(format!("nearpage-{name}"))
        .spawn(run))
    .map_err(|cause| Error::unavailable(format!("cannot start an engine thread: {cause}")))?;
    match equipped.recv().map_err(Error::unavailable).flatten() {
        Ok(()) => Ok(thread),
        Err(error) => {
            // So that it no longer keeps the volume locked.
            drop(thread.join());
            Err(error)
        }
    }
}

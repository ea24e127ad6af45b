//! Threads that keep the workers of callers who cannot.

mod inbox;
mod job;

use std::cell::Cell;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};

use self::inbox::Inbox;
pub use self::job::Job;
use self::job::Work;
use crate::background::{Lifetime, spawn};
use crate::support::nesting::check_outside;
use crate::worker::LogWriter;
use crate::{Error, Result, Worker};

const MAX_THREADS: usize = 4096;
const JOBS_AT_ONCE: usize = 1024;

thread_local! {
    /// Each caller goes round the threads by itself, so that callers share no counter.
    static TURN: Cell<usize> = const { Cell::new(0) };
}

/// Threads with a [`Worker`] each, which run jobs for any other thread or executor. This is how
/// tokio calls the engine, since its tasks move between threads and a worker cannot.
///
/// ```
/// # use nearpage::*;
/// # let engine = Engine::builder().io(Driver::Memory).pool_size(1 << 20).open()?;
/// let (threads, notes) = (engine.worker_threads(2)?, engine.create("notes")?);
///
/// let job = threads.spawn(async move |worker| {
///     let add = |change: &Change<'_>| Ok(change.allocate(&notes)?.number());
///     let (number, commit) = worker.atomically_async(add).await?;
///     worker.wait_durable_async(commit).await?;
///     Ok::<_, Error>(number)
/// });
/// # engine.worker()?.run(async {
/// assert_eq!(job.await?.get(), 0);
/// # Ok::<(), Error>(()) })?;
/// # Ok::<(), Error>(())
/// ```
///
/// Dropping it waits for every job. Inside one of its own jobs, or a page closure, that would never
/// end: there the jobs finish on their own. An engine that is dropped first stays open for them, but
/// [`Engine::close`](crate::Engine::close) does not wait, so drop this before you call that.
///
/// A job does not run on your runtime, so it cannot use its timers or sockets.
pub struct WorkerThreads {
    desks: Vec<Arc<Desk>>,
    threads: Vec<JoinHandle<()>>,
}

/// What one thread shares with its callers.
#[repr(align(128))]
struct Desk {
    inbox: Inbox<Work>,
    unfinished_jobs: AtomicUsize,
}

impl WorkerThreads {
    pub(crate) fn start(lifetime: &Arc<Lifetime>, count: usize, pin: bool) -> Result<Self> {
        if !(1..=MAX_THREADS).contains(&count) {
            let reason = format!("{count} is not from 1 to {MAX_THREADS}");
            return Err(Error::setting("worker threads", reason));
        }
        let mut started = Self {
            desks: Vec::new(),
            threads: Vec::new(),
        };
        let shared = &lifetime.shared;
        for index in 0..count {
            let lifetime = Arc::clone(lifetime);
            let desk = Arc::new(Desk {
                inbox: Inbox::new(JOBS_AT_ONCE),
                unfinished_jobs: AtomicUsize::new(0),
            });
            started.desks.push(Arc::clone(&desk));
            started.threads.push(spawn(
                shared,
                &format!("job{index}"),
                shared.plan.cpus(),
                move |shared| Worker::attach(shared, pin),
                move |_, worker| {
                    desk.serve(&worker);
                    // In this order, so that the last thread to leave a dropped engine closes it.
                    drop((worker, lifetime));
                },
            )?);
        }
        Ok(started)
    }

    /// Hands a job to one of the threads, and returns at once.
    ///
    /// A thread runs up to 1,024 jobs together, and further ones wait their turn. With the `_async`
    /// calls their misses overlap and their commits share flushes. A job that blocks holds up the
    /// others of its thread.
    ///
    /// Nothing bounds the jobs that wait, so bound your requests. A job should not await another
    /// of these threads' jobs, since that one may be waiting for its place.
    pub fn spawn<T: Send + 'static>(
        &self,
        body: impl AsyncFnOnce(&Worker) -> T + Send + 'static,
    ) -> Job<T> {
        let (work, job) = Job::of(body);
        let desk = self.choose();
        desk.unfinished_jobs.fetch_add(1, Relaxed);
        desk.inbox.push(work);
        job
    }

    /// The less busy of two, which steers jobs away from a thread that is held up.
    fn choose(&self) -> &Desk {
        let (turn, count) = (TURN.replace(TURN.get().wrapping_add(1)), self.desks.len());
        let [first, second] =
            [0, count / 2].map(|ahead| &*self.desks[(turn % count + ahead) % count]);
        std::cmp::min_by_key(first, second, |desk| desk.unfinished_jobs.load(Relaxed))
    }
}

impl Desk {
    fn serve(&self, worker: &Worker) {
        let on_finish = || _ = self.unfinished_jobs.fetch_sub(1, Relaxed);
        let take_jobs = async |task: usize| {
            while let Some(work) = self.inbox.take(task).await {
                work(worker, &on_finish).await;
                // Or a steady flow of hits would starve the jobs that wait for a read or a flush.
                worker.yield_now().await;
            }
        };
        let tasks = (0..JOBS_AT_ONCE).map(take_jobs);
        let run = AssertUnwindSafe(|| worker.run_tasks(tasks, LogWriter::LogThread));
        // Jobs catch their own panics, so this is a driver's.
        if let Err(panic) = catch_unwind(run) {
            self.inbox.abandon();
            resume_unwind(panic);
        }
    }
}

impl Drop for WorkerThreads {
    fn drop(&mut self) {
        self.desks.iter().for_each(|desk| desk.inbox.close());
        let is_this = |thread: &JoinHandle<()>| thread.thread().id() == thread::current().id();
        if check_outside().is_ok() && !self.threads.iter().any(is_this) {
            // A thread that panics fails the volume, so joining has nothing to add.
            self.threads
                .drain(..)
                .for_each(|thread| drop(thread.join()));
        }
    }
}

impl fmt::Debug for WorkerThreads {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("WorkerThreads"))
            .field("threads", &self.threads.len())
            .finish_non_exhaustive()
    }
}

//! Threads that share a long pass over a volume, such as a recovery. Each has its own I/O queue and blocks on it.
//! There are more of them than CPUs, so that some compute while others wait for a device.

use std::ops::ControlFlow;
use std::sync::{Arc, mpsc};
use std::thread;

use nearpage_iodriver::Storage;
use nearpage_numa::CpuId;

use super::{Blocks, IoQueue};
use crate::{Error, Result};

const THREADS_PER_CPU: usize = 3;
const MAX_THREADS: usize = 256;
/// A thread has a buffer of 4 MiB, and the results of two jobs, which small records make twice as large as that.
const BYTES_PER_THREAD: u64 = 24 << 20;
/// Faulting in a thread's buffer takes about as long as a job, so a CPU gets a second thread only for this many each.
const MIN_JOBS_PER_EXTRA_THREAD: u64 = 4;
const QUEUE_DEPTH: u32 = 64;

/// What a job gets from the thread that runs it.
pub(crate) struct Tools<'a> {
    pub queue: &'a mut IoQueue,
    pub blocks: &'a mut Blocks,
}

pub(crate) struct Crew {
    storage: Arc<dyn Storage>,
    threads: usize,
    cpu_count: usize,
    /// Without these, the threads run wherever their caller may.
    cpus: Option<Vec<CpuId>>,
}

impl Crew {
    /// Its threads take about `memory_bytes` at most.
    pub fn new(storage: &Arc<dyn Storage>, cpus: Option<Vec<CpuId>>, memory_bytes: u64) -> Self {
        let count = cpus.as_ref().map_or_else(
            || thread::available_parallelism().map_or(1, usize::from),
            Vec::len,
        );
        let threads = (THREADS_PER_CPU * count).min((memory_bytes / BYTES_PER_THREAD) as usize);
        Self {
            storage: Arc::clone(storage),
            threads: threads.clamp(2, MAX_THREADS),
            cpu_count: count,
            cpus,
        }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    fn threads_for(&self, jobs: u64) -> u64 {
        let worthwhile = (jobs / MIN_JOBS_PER_EXTRA_THREAD).max(self.cpu_count.max(2) as u64);
        worthwhile.min(jobs).min(self.threads as u64)
    }

    /// Runs `work` for each number below `jobs`, and gives the results to `consume` in order, on the calling thread.
    /// The threads stay at most two jobs each ahead of that. The first error ends the pass.
    pub fn run_in_order<T: Send>(
        &self,
        queue: &mut IoQueue,
        jobs: u64,
        work: impl Fn(Tools<'_>, u64) -> Result<T> + Sync,
        mut consume: impl FnMut(&mut IoQueue, T) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        if jobs == 1 {
            let result = work(
                Tools {
                    queue,
                    blocks: &mut Blocks::default(),
                },
                0,
            )?;
            return consume(queue, result).map(drop);
        }
        let (threads, work) = (self.threads_for(jobs), &work);
        thread::scope(|scope| {
            let mut results = Vec::new();
            for first in 0..threads {
                let (sender, receiver) = mpsc::sync_channel(1);
                let run = move || {
                    // A thread that cannot be moved is only slower.
                    let _ = self.cpus.as_deref().map(nearpage_numa::pin_current_thread);
                    let (mut queue, mut blocks) =
                        (IoQueue::new(&self.storage, QUEUE_DEPTH), Blocks::default());
                    for job in (first..jobs).step_by(threads as usize) {
                        let queue = queue.as_mut().map_err(|error| error.clone());
                        let result = queue.and_then(|queue| {
                            work(
                                Tools {
                                    queue,
                                    blocks: &mut blocks,
                                },
                                job,
                            )
                        });
                        if sender.send(result).is_err() {
                            break;
                        }
                    }
                };
                (thread::Builder::new()
                    .name("nearpage-crew".into())
                    .spawn_scoped(scope, run))
                .map_err(|cause| {
                    Error::unavailable(format!("cannot start an engine thread: {cause}"))
                })?;
                results.push(receiver);
            }
            for job in 0..jobs {
                // If a thread has panicked, the end of the scope passes that on.
                let result = results[(job % threads) as usize]
                    .recv()
                    .map_err(Error::unavailable)?;
                if consume(queue, result?)?.is_break() {
                    break;
                }
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use nearpage_iodriver::MemoryStorage;

    use super::*;

    #[test]
    fn a_short_pass_gets_a_thread_for_each_cpu_and_a_long_one_all_that_fit() {
        let storage: Arc<dyn Storage> = Arc::new(MemoryStorage::new(1));
        let threads = |cpus: u32, memory_bytes: u64| {
            let crew = Crew::new(&storage, Some((0..cpus).map(CpuId).collect()), memory_bytes);
            [3, 8, 24, 1000].map(|jobs| crew.threads_for(jobs))
        };
        assert_eq!(threads(1, 1 << 30), [2, 2, 3, 3]);
        assert_eq!(threads(4, 1 << 30), [3, 4, 6, 12]);
        assert_eq!(threads(4, 5 * BYTES_PER_THREAD), [3, 4, 5, 5]);
    }
}

//! The worker threads, and the thread that gives them their passes.

use std::cell::{Cell, RefCell};
use std::panic::resume_unwind;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use indicatif::HumanCount;
use nearpage::Engine;

use super::lane::{Lane, Odometer, Pass};
use super::measurement::Window;
use super::sampler::Sampler;
use super::tally::Tally;
use super::{Plan, Workload};
use crate::failure::{Failure, Result};
use crate::{machine, progress};

const REDRAW: Duration = Duration::from_millis(200);

/// The order to run one pass. The workers read the clock themselves, because waking a thread can
/// take as long as a short pass.
struct Order {
    number: u64,
    offset: Duration,
    limit: Option<Duration>,
    /// Wakes all workers with one system call. Woken one by one, or through a barrier's mutex,
    /// the last of 64 would wait for many time slices of the first.
    go: OnceLock<()>,
    /// Set by the first worker to wake.
    started: OnceLock<Instant>,
    working: AtomicUsize,
    /// Set by the last worker to finish.
    took: OnceLock<Duration>,
}

/// What all threads see.
struct Shared<'env> {
    engine: &'env Engine,
    workload: &'env dyn Workload,
    plan: Plan,
    pinned: bool,
    odometers: Vec<Odometer>,
    abandoned: AtomicBool,
}

struct Member<'scope> {
    orders: Sender<Arc<Order>>,
    replies: Receiver<Result<()>>,
    thread: ScopedJoinHandle<'scope, Tally>,
}

/// Workers that stay attached to the engine from the warm-up to the last pass.
/// They leave when this is dropped.
pub(super) struct Crew<'scope, 'env> {
    shared: Arc<Shared<'env>>,
    members: Vec<Member<'scope>>,
    passes: u64,
}

impl<'scope, 'env> Crew<'scope, 'env> {
    /// Starts the workers and waits until all have prepared.
    pub fn start(
        scope: &'scope Scope<'scope, 'env>,
        engine: &'env Engine,
        workload: &'env dyn Workload,
        plan: Plan,
    ) -> Result<Self> {
        let shared = Arc::new(Shared {
            engine,
            workload,
            plan,
            pinned: plan.pins_workers(),
            odometers: (0..plan.workers).map(|_| Odometer::default()).collect(),
            abandoned: AtomicBool::new(false),
        });
        let members = (0..plan.workers)
            .map(|index| Member::spawn(scope, Arc::clone(&shared), index))
            .collect::<Result<_>>()?;
        let crew = Self {
            shared,
            members,
            passes: 0,
        };
        let bar = progress::bar("preparing", plan.workers as u64);
        crew.wait(|finished| bar.set_position(finished))?;
        Ok(crew)
    }

    /// Runs passes until `limit` is used up, or else one pass.
    pub fn run(&mut self, label: &'static str, limit: Option<Duration>) -> Result<Window> {
        let Shared {
            engine, workload, ..
        } = *self.shared;
        let bar = match limit {
            Some(limit) => progress::bar(label, limit.as_millis() as u64),
            None => progress::bar(label, workload.operations_per_pass().unwrap_or(0)),
        };
        let mut window = Window::default();
        loop {
            workload.before_pass()?;
            self.passes += 1;
            let order = Arc::new(Order {
                number: self.passes,
                offset: window.elapsed,
                limit,
                go: OnceLock::new(),
                started: OnceLock::new(),
                working: AtomicUsize::new(self.members.len()),
                took: OnceLock::new(),
            });
            for member in &self.members {
                // A worker that is gone shows when its reply is awaited.
                let _ = member.orders.send(Arc::clone(&order));
            }

            let before = engine.statistics();
            let cpu_before = machine::cpu_time();
            let started = Instant::now();
            order.go.get_or_init(|| ());
            self.wait(|_| {
                let elapsed = window.elapsed + started.elapsed();
                let odometers = self.shared.odometers.iter();
                let operations: u64 = odometers.map(|odometer| odometer.0.load(Relaxed)).sum();
                let rate = operations as f64 / elapsed.as_secs_f64();
                bar.set_message(format!("{} ops/s", HumanCount(rate as u64)));
                bar.set_position(limit.map_or(operations, |_| elapsed.as_millis() as u64));
            })?;
            window.elapsed += *order.took.get().expect("every worker has finished");
            window.cpu_time += machine::cpu_time() - cpu_before;
            window.counters += &(&engine.statistics() - &before);
            window.passes += 1;

            match limit {
                Some(limit) if window.elapsed < limit => {
                    bar.set_position(window.elapsed.as_millis() as u64);
                }
                _ => return Ok(window),
            }
        }
    }

    /// Waits for a reply from every worker. Now and then `redraw` is told how many have come.
    fn wait(&self, redraw: impl Fn(u64)) -> Result<()> {
        let mut result = Ok(());
        for (finished, member) in (0..).zip(&self.members) {
            let reply = loop {
                match member.replies.recv_timeout(REDRAW) {
                    Ok(reply) => break reply,
                    Err(RecvTimeoutError::Timeout) => redraw(finished),
                    Err(RecvTimeoutError::Disconnected) => {
                        self.shared.abandoned.store(true, Relaxed);
                        break Err(Failure::Run("a worker panicked".to_owned()));
                    }
                }
            };
            result = result.and(reply);
        }
        result
    }

    /// Ends the threads, and adds up what they counted in the last window.
    pub fn dismiss(self) -> Tally {
        let mut total = Tally::new();
        for Member { orders, thread, .. } in self.members {
            drop(orders);
            total.merge(&thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
        total
    }
}

impl<'scope> Member<'scope> {
    fn spawn<'env>(
        scope: &'scope Scope<'scope, 'env>,
        shared: Arc<Shared<'env>>,
        index: usize,
    ) -> Result<Self> {
        let (orders, inbox) = channel();
        let (outbox, replies) = channel();
        let body = move || {
            let tally = RefCell::new(Tally::new());
            if let Err(failure) = shared.serve(index, &tally, &inbox, &outbox) {
                shared.abandoned.store(true, Relaxed);
                let _ = outbox.send(Err(failure));
            }
            tally.into_inner()
        };
        let builder = thread::Builder::new().name(format!("worker-{index}"));
        let thread = builder.spawn_scoped(scope, body).map_err(|error| {
            Failure::Run(format!(
                "cannot start worker {index}: {error}\n  fix: pass fewer --workers"
            ))
        })?;
        Ok(Self {
            orders,
            replies,
            thread,
        })
    }
}

impl Shared<'_> {
    /// The life of a worker. It replies once when prepared and once after each pass.
    fn serve(
        &self,
        index: usize,
        tally: &RefCell<Tally>,
        orders: &Receiver<Arc<Order>>,
        replies: &Sender<Result<()>>,
    ) -> Result<()> {
        let worker = if self.pinned {
            self.engine.pinned_worker()?
        } else {
            self.engine.worker()?
        };
        let sampler = RefCell::new(Sampler::new(index as u64));
        let odometer = &self.odometers[index];
        let lane = |pass| Lane {
            worker: &worker,
            index,
            plan: self.plan,
            pass,
            tally,
            sampler: &sampler,
            odometer,
            abandoned: &self.abandoned,
            stopped: Cell::new(false),
        };

        self.workload.prepare(&lane(Pass {
            number: 0,
            started: Instant::now(),
            offset: Duration::ZERO,
            limit: None,
        }))?;
        let _ = replies.send(Ok(()));

        for order in orders {
            if order.offset.is_zero() {
                tally.borrow_mut().restart();
                // Starting at a stride of 1 gives even the shortest window a sample.
                sampler.replace(Sampler::new(order.number << 32 | index as u64));
                odometer.0.store(0, Relaxed);
            }
            order.go.wait();
            let started = *order.started.get_or_init(Instant::now);
            self.workload.work(&lane(Pass {
                number: order.number,
                started,
                offset: order.offset,
                limit: order.limit,
            }))?;
            if order.working.fetch_sub(1, AcqRel) == 1 {
                self.workload.after_pass()?;
                order.took.get_or_init(|| started.elapsed());
            }
            let _ = replies.send(Ok(()));
        }
        Ok(())
    }
}

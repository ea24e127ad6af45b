//! Group commit for a store that has none: what arrives during one commit goes into the next.
//!
//! There is no thread for it. A caller that finds no commit running commits the open batch, with
//! the others' requests in it. Nobody returns before the commit that has their request.

use std::hint::spin_loop;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock};

use super::Fallible;
use crate::machine;

/// Some tens of microseconds, which is about what it costs to sleep and be woken.
const SPINS: usize = 2000;
const UNPOISONED: &str = "no holder panics";

/// An answer for each request of a batch.
type Outcome = Arc<OnceLock<Result<Vec<bool>, String>>>;

pub(super) struct Combiner<T> {
    state: Mutex<State<T>>,
    /// By the parity of the batch, so that the end of one wakes only one caller of the next.
    turns: [Condvar; 2],
    commits: AtomicU64,
    /// How many callers may wait without sleeping.
    spinners: usize,
}

struct State<T> {
    /// The open batch, and its number.
    requests: Vec<T>,
    outcome: Outcome,
    number: usize,
    is_committing: bool,
    /// On each of the turns. Waking nobody would still cost a system call.
    sleepers: [usize; 2],
}

impl<T> Combiner<T> {
    /// A commit that `flushes` takes too long to spin for.
    pub fn new(flushes: bool) -> Self {
        Self {
            state: Mutex::new(State {
                requests: Vec::new(),
                outcome: Outcome::default(),
                number: 0,
                is_committing: false,
                sleepers: [0; 2],
            }),
            turns: Default::default(),
            commits: AtomicU64::new(0),
            spinners: if flushes {
                0
            } else {
                machine::allowed_cpus() - 1
            },
        }
    }

    /// Counts a commit before any of its callers returns.
    #[inline]
    pub fn commits(&self) -> u64 {
        self.commits.load(Acquire)
    }

    /// Returns this request's answer from some caller's `commit`. A failure is that of the whole batch.
    pub fn submit(
        &self,
        request: T,
        commit: impl FnOnce(&[T]) -> Fallible<Vec<bool>>,
    ) -> Fallible<bool> {
        let mut state = self.lock();
        let (index, turn) = (state.requests.len(), state.number % 2);
        let outcome = Arc::clone(&state.outcome);
        state.requests.push(request);
        if state.is_committing && index < self.spinners {
            let seen = self.commits();
            drop(state);
            let spins = (0..SPINS).take_while(|_| self.commits() == seen);
            spins.for_each(|_| spin_loop());
            state = self.lock();
        }
        while state.is_committing && outcome.get().is_none() {
            state.sleepers[turn] += 1;
            state = self.turns[turn].wait(state).expect(UNPOISONED);
            state.sleepers[turn] -= 1;
        }
        match outcome.get() {
            None => self.lead(state, commit),
            Some(_) => drop(state),
        }
        match outcome.get().expect("the batch has ended") {
            Ok(answers) => Ok(answers[index]),
            Err(message) => Err(message.as_str().into()),
        }
    }

    fn lead(
        &self,
        mut state: MutexGuard<'_, State<T>>,
        commit: impl FnOnce(&[T]) -> Fallible<Vec<bool>>,
    ) {
        let requests = mem::take(&mut state.requests);
        let (outcome, turn) = (mem::take(&mut state.outcome), state.number % 2);
        state.number += 1;
        state.is_committing = true;
        drop(state);

        // A store may panic on a damaged file, and the others must not wait for ever.
        let answers = catch_unwind(AssertUnwindSafe(|| commit(&requests)));
        let answers = answers.unwrap_or_else(|_| Err("the store panicked in a commit".into()));

        let mut state = self.lock();
        self.commits.fetch_add(1, Release);
        outcome.get_or_init(|| answers.map_err(|error| error.to_string()));
        state.is_committing = false;
        let sleepers = state.sleepers;
        drop(state);
        if sleepers[1 - turn] > 0 {
            self.turns[1 - turn].notify_one();
        }
        if sleepers[turn] > 0 {
            self.turns[turn].notify_all();
        }
    }

    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().expect(UNPOISONED)
    }
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::Duration;

    use super::*;

    #[test]
    fn every_request_is_committed_once_and_before_its_caller_returns() {
        for flushes in [false, true] {
            let (combiner, log) = (&Combiner::new(flushes), &Mutex::new(Vec::new()));
            let is_committing = &Mutex::new(());
            let commit = |batch: &[u32]| {
                let _alone = is_committing.try_lock().unwrap();
                thread::yield_now();
                log.lock().unwrap().extend_from_slice(batch);
                Ok(batch.iter().map(|it| it.is_multiple_of(3)).collect())
            };
            thread::scope(|scope| {
                for first in (0..800).step_by(50) {
                    scope.spawn(move || {
                        for request in first..first + 50 {
                            let answer = combiner.submit(request, commit).unwrap();
                            assert_eq!(answer, request.is_multiple_of(3));
                            assert!(log.lock().unwrap().contains(&request));
                        }
                    });
                }
            });
            let mut log = log.lock().unwrap();
            log.sort_unstable();
            assert!(log.iter().copied().eq(0..800));
        }
    }

    #[test]
    fn those_who_arrive_during_a_commit_share_the_next_and_its_failure() {
        let combiner = &Combiner::new(true);
        let fail = |batch: &[()]| Err(format!("{} lost", batch.len()).into());
        thread::scope(|scope| {
            let mut others = Vec::new();
            let first = combiner.submit((), |_| {
                others.extend((0..5).map(|_| scope.spawn(move || combiner.submit((), fail))));
                while combiner.lock().requests.len() < 5 {
                    thread::sleep(Duration::from_millis(1));
                }
                panic!("as a damaged store might");
            });
            assert!(first.unwrap_err().to_string().contains("panicked"));
            for other in others {
                assert_eq!(other.join().unwrap().unwrap_err().to_string(), "5 lost");
            }
        });
        assert_eq!(combiner.commits(), 2);
    }
}

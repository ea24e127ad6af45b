//! Small tools for threads that wait for one another.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::Duration;

/// No user code runs under our mutexes, so poison would only hide a first panic behind others.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn wait<'a, T>(signal: &Condvar, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    signal.wait(guard).unwrap_or_else(PoisonError::into_inner)
}

/// Wakes one engine thread. Ringing a bell that has been rung writes nothing.
#[derive(Default)]
pub(crate) struct Bell {
    rung: AtomicBool,
    sleeper: OnceLock<Thread>,
}

impl Bell {
    pub fn ring(&self) {
        if !self.rung.load(Ordering::SeqCst)
            && !self.rung.swap(true, Ordering::SeqCst)
            && let Some(sleeper) = self.sleeper.get()
        {
            sleeper.unpark();
        }
    }

    /// Returns once the bell has rung, or perhaps sooner. Always called by the same thread.
    pub fn sleep(&self, at_most: Option<Duration>) {
        self.sleeper.get_or_init(thread::current);
        if !self.rung.swap(false, Ordering::SeqCst) {
            at_most.map_or_else(thread::park, thread::park_timeout);
            self.rung.store(false, Ordering::SeqCst);
        }
    }
}

/// The right to wait while holding latches. One thread has it at a time, in order of arrival, so
/// no cycle of waiters can form and every waiter gets its turn.
#[derive(Default)]
pub(crate) struct Token {
    /// The next ticket to hand out, and the one being served.
    tickets: Mutex<(u64, u64)>,
    advanced: Condvar,
}

pub(crate) struct Turn<'a>(&'a Token);

impl Token {
    /// The caller holds no latch and has no write in flight.
    pub fn take(&self) -> Turn<'_> {
        let mut tickets = lock(&self.tickets);
        let mine = tickets.0;
        tickets.0 += 1;
        while tickets.1 != mine {
            tickets = wait(&self.advanced, tickets);
        }
        Turn(self)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut tickets = lock(&self.0.tickets);
        tickets.1 += 1;
        if tickets.0 != tickets.1 {
            self.0.advanced.notify_all();
        }
    }
}

//! The jobs that wait for one thread, and the tasks of that thread which wait for a job.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Mutex;
use std::task::{Poll, Waker};

use crate::support::sync::lock;

pub(super) struct Inbox<T>(Mutex<State<T>>);

struct State<T> {
    jobs: VecDeque<T>,
    /// A stack, so that a light load keeps to a few warm tasks.
    idle: Vec<(usize, Waker)>,
    /// Whether each task is in `idle`.
    is_idle: Vec<bool>,
    is_closed: bool,
}

impl<T> Inbox<T> {
    pub fn new(tasks: usize) -> Self {
        Self(Mutex::new(State {
            jobs: VecDeque::new(),
            idle: Vec::new(),
            is_idle: vec![false; tasks],
            is_closed: false,
        }))
    }

    /// A closed inbox drops the job.
    pub fn push(&self, job: T) {
        let mut state = lock(&self.0);
        if state.is_closed {
            return drop(state);
        }
        state.jobs.push_back(job);
        if let Some((task, waker)) = state.idle.pop() {
            state.is_idle[task] = false;
            drop(state);
            waker.wake();
        }
    }

    /// `None` once the inbox is closed and empty. A task's waker is the same at every call.
    pub async fn take(&self, task: usize) -> Option<T> {
        poll_fn(|context| {
            let mut state = lock(&self.0);
            // Whatever its last job waited for can still wake it. Were it to take a job then, the
            // next push would go to a task that is busy.
            if state.is_idle[task] {
                return Poll::Pending;
            }
            let job = state.jobs.pop_front();
            if job.is_some() || state.is_closed {
                return Poll::Ready(job);
            }
            state.is_idle[task] = true;
            state.idle.push((task, context.waker().clone()));
            Poll::Pending
        })
        .await
    }

    pub fn close(&self) {
        let mut state = lock(&self.0);
        state.is_closed = true;
        state.is_idle.fill(false);
        let idle = std::mem::take(&mut state.idle);
        drop(state);
        idle.into_iter().for_each(|(_, waker)| waker.wake());
    }

    /// Closes it and drops its jobs, which tells their callers that they will never run.
    pub fn abandon(&self) {
        self.close();
        let jobs = std::mem::take(&mut lock(&self.0).jobs);
        drop(jobs);
    }
}

#[test]
fn an_idle_task_that_is_woken_by_chance_leaves_the_job_to_the_chosen_one() {
    let (inbox, mut context) = (Inbox::new(2), std::task::Context::from_waker(Waker::noop()));
    let mut poll = |task| std::pin::pin!(inbox.take(task)).poll(&mut context);
    assert_eq!([poll(0), poll(1)], [Poll::Pending; 2]);
    inbox.push('a');
    assert_eq!([poll(0), poll(1)], [Poll::Pending, Poll::Ready(Some('a'))]);
    inbox.push('b');
    inbox.close();
    assert_eq!(
        [poll(0), poll(1)],
        [Poll::Ready(Some('b')), Poll::Ready(None)]
    );
}

#[test]
fn an_abandoned_inbox_keeps_no_job() {
    let (inbox, job) = (Inbox::new(1), std::rc::Rc::new(()));
    inbox.push(job.clone());
    inbox.abandon();
    inbox.push(job.clone());
    assert_eq!(std::rc::Rc::strong_count(&job), 1);
}

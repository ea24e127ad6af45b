//! Our futures on other executors, and other futures on ours.

use std::future::poll_fn;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;

use nearpage::Strategy;

use crate::slow_storage::SlowStorage;
use crate::support::{Content, SMALLEST_POOL_PAGES, add, cold_relation, content, watched};

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

/// Polls only those tasks that have been woken, and reaps no I/O.
fn run_elsewhere<F: Future>(futures: impl Iterator<Item = F>) -> Vec<F::Output> {
    let mut tasks: Vec<_> = futures
        .map(|future| (Box::pin(future), Arc::new(Flag(true.into())), None))
        .collect();
    while tasks.iter().any(|(_, _, result)| result.is_none()) {
        let mut has_polled = false;
        for (future, flag, result) in &mut tasks {
            if result.is_none() && flag.0.swap(false, SeqCst) {
                let waker = Waker::from(Arc::clone(flag));
                if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                    *result = Some(value);
                }
                has_polled = true;
            }
        }
        assert!(has_polled, "every task sleeps, and nothing will wake one");
    }
    tasks.into_iter().filter_map(|task| task.2).collect()
}

#[test]
fn misses_finish_on_a_foreign_executor() {
    watched(|| {
        let (engine, _) = SlowStorage::open(SMALLEST_POOL_PAGES, 0);
        let (table, worker) = (
            &cold_relation(&engine, "table", 200),
            &engine.worker().unwrap(),
        );
        let task = |page| async move {
            (worker.atomically_async(|change| add(change, table, page, page))).await?;
            worker.read_async(table, page, Content::of_bytes).await
        };
        for (seen, page) in run_elsewhere((0..200).map(task)).into_iter().zip(0..) {
            assert_eq!(seen.unwrap(), Some(Content::new(0, page).plus(page)));
        }
    });
}

#[test]
fn misses_finish_on_a_foreign_executor_inside_our_own() {
    watched(|| {
        let (engine, _) = SlowStorage::open(SMALLEST_POOL_PAGES, 0);
        let table = cold_relation(&engine, "table", 100);
        let worker = engine.worker().unwrap();
        let reads = (0..100).map(|page| worker.peek_async(&table, page, Content::of_view));
        let results = worker.run(async { run_elsewhere(reads) });
        for (seen, page) in results.into_iter().zip(0..) {
            assert_eq!(seen.unwrap(), Some(Content::new(0, page)));
        }
    });
}

#[test]
fn tasks_of_one_worker_share_a_read() {
    watched(|| {
        let (engine, _) = SlowStorage::open(SMALLEST_POOL_PAGES, 0);
        let table = cold_relation(&engine, "table", 1).with_strategy(Strategy::Random);
        let worker = engine.worker().unwrap();
        let changes = (0..100).map(|_| worker.atomically_async(|change| add(change, &table, 0, 1)));
        assert!(worker.run_all(changes).iter().all(Result::is_ok));
        assert_eq!(content(&worker, &table, 0).value, 100);
        assert_eq!(engine.statistics().total().reads, 1);
    });
}

#[test]
fn task_can_be_woken_from_another_thread() {
    watched(|| {
        let (engine, _) = SlowStorage::open(SMALLEST_POOL_PAGES, 0);
        let (table, worker) = (
            &cold_relation(&engine, "table", 100),
            &engine.worker().unwrap(),
        );
        let (requests, inbox) = mpsc::channel::<(Arc<Flag>, Waker)>();
        thread::spawn(move || {
            for (answer, waker) in inbox {
                answer.wake();
                waker.wake();
            }
        });
        let requests = &requests;
        let task = |page| async move {
            let answer = Arc::new(Flag(false.into()));
            let ask = |context: &mut Context<'_>| {
                if answer.0.load(SeqCst) {
                    return Poll::Ready(());
                }
                let request = (Arc::clone(&answer), context.waker().clone());
                requests.send(request).unwrap();
                Poll::Pending
            };
            poll_fn(ask).await;
            worker.peek_async(table, page, Content::of_view).await
        };
        for (seen, page) in worker.run_all((0..100).map(task)).into_iter().zip(0..) {
            assert_eq!(seen.unwrap(), Some(Content::new(0, page)));
        }
    });
}

#[test]
fn tasks_beyond_the_quota_wait_their_turn_and_read_each_page_once() {
    watched(|| {
        let (engine, _) = SlowStorage::open(1024, 0);
        let table = &cold_relation(&engine, "table", 3000).with_strategy(Strategy::Random);
        let (worker, before) = (&engine.worker().unwrap(), engine.statistics());
        let tasks = (0..3000).map(|page| worker.peek_async(table, page, Content::of_view));
        for (seen, page) in worker.run_all(tasks).into_iter().zip(0..) {
            assert_eq!(seen.unwrap(), Some(Content::new(0, page)));
        }
        assert_eq!((engine.statistics() - before).total().reads, 3000);
    });
}

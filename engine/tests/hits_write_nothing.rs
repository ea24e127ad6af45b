//! A hit stores to nothing but its own worker and stack: a child process write-protects all of its
//! other memory, statics included, and goes on reading.

mod write_protection;

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nearpage::{Engine, MemoryStorage, Relation, Result, Worker};
use write_protection::{READ_ALL, privately, read_write_protected, status_of_child};

const PAGES: u64 = 300;

/// An engine that was opened and not changed, so that none of its threads has a timer.
fn warm_engine() -> Result<(Engine, Relation)> {
    let builder = Engine::builder()
        .storage(MemoryStorage::new(1))
        .pool_size(4 << 20);
    let engine = builder.clone().open()?;
    let (table, worker) = (engine.create("table")?, engine.worker()?);
    for page in 0..PAGES {
        worker.atomically(|change| {
            change.allocate(&table)?.write(0, &page.to_le_bytes());
            Ok(())
        })?;
    }
    drop(worker);
    engine.close()?;

    let engine = builder.open()?;
    let (table, worker) = (engine.relation("table")?, engine.worker()?);
    for page in (0..PAGES).cycle().take(4 * PAGES as usize) {
        worker.peek(&table, page, |_| ())?;
    }
    // Or the next worker would inherit its counters, which are outside the private region.
    std::mem::forget(worker);
    Ok((engine, table))
}

type Read = fn(&Worker, &Relation, u64) -> Result<u64>;

fn status_after_every_page(read: Read) -> ExitStatus {
    status_of_child(move || {
        let (engine, table) = warm_engine().unwrap();
        let worker = privately(|| engine.worker().unwrap());
        let is_right = |page| read(&worker, &table, page).is_ok_and(|value| value == page);
        // A worker's first access to a relation introduces the two.
        assert!(privately(|| is_right(0)));
        read_write_protected(|| (0..PAGES).chain(0..PAGES).all(is_right));
    })
}

#[test]
fn peek_writes_nothing_shared() {
    let status =
        status_after_every_page(|worker, table, page| worker.peek(table, page, |view| view.u64(0)));
    assert_eq!(status.code(), Some(READ_ALL), "{status}");
}

#[test]
fn async_peek_writes_nothing_shared() {
    let status = status_after_every_page(|worker, table, page| {
        let peek = std::pin::pin!(worker.peek_async(table, page, |view| view.u64(0)));
        match peek.poll(&mut std::task::Context::from_waker(std::task::Waker::noop())) {
            std::task::Poll::Ready(result) => result,
            std::task::Poll::Pending => panic!("a hit does not yield"),
        }
    });
    assert_eq!(status.code(), Some(READ_ALL), "{status}");
}

#[test]
fn change_that_only_peeks_writes_nothing_shared() {
    let status = status_after_every_page(|worker, table, page| {
        worker
            .atomically(|change| {
                let zero = change.peek(table, 0, |view| view.u64(0))?;
                change.peek(table, page, |view| view.u64(0) + zero)
            })
            .map(|(value, _)| value)
    });
    assert_eq!(status.code(), Some(READ_ALL), "{status}");
}

#[test]
fn waiting_for_what_is_durable_writes_nothing_shared() {
    let status = status_after_every_page(|worker, table, page| {
        let (value, commit) =
            worker.atomically(|change| change.peek(table, page, |view| view.u64(0)))?;
        worker.wait_durable(commit).map(|()| value)
    });
    assert_eq!(status.code(), Some(READ_ALL), "{status}");
}

#[test]
fn shared_latch_is_caught_writing() {
    let status = status_after_every_page(|worker, table, page| worker.read(table, page, |_| page));
    assert_eq!(status.signal(), Some(libc::SIGSEGV), "{status}");
}

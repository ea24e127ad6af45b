//! A flush covers only the writes that had completed before it was sent.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use nearpage::MemoryStorage;
use nearpage_iodriver::{
    Completion, DeviceInfo, Error, GrantedIo, Operation, Queue, Request, Storage, Wait,
};

use crate::support::*;

#[derive(Debug, Default)]
struct Flushes {
    in_order: AtomicU64,
    early: AtomicU64,
}

/// Nothing completes on it until someone waits.
#[derive(Clone, Debug)]
struct Lazy(MemoryStorage, Arc<Flushes>);

// SAFETY: every transfer is the inner storage's. Only its completion is told later.
unsafe impl Storage for Lazy {
    fn devices(&self) -> &[DeviceInfo] {
        self.0.devices()
    }

    fn granted(&self) -> GrantedIo {
        self.0.granted()
    }

    fn lock(&self) -> Result<(), Error> {
        self.0.lock()
    }

    fn unlock(&self) {
        self.0.unlock();
    }

    fn size(&self, device: usize) -> Result<u64, Error> {
        self.0.size(device)
    }

    fn allocate(&self, device: usize, offset: u64, bytes: u64) -> Result<(), Error> {
        self.0.allocate(device, offset, bytes)
    }

    fn truncate(&self, device: usize, bytes: u64) -> Result<(), Error> {
        self.0.truncate(device, bytes)
    }

    fn queue(&self, depth: u32) -> Result<Box<dyn Queue>, Error> {
        Ok(Box::new(LazyQueue {
            inner: self.0.queue(depth)?,
            writes: Vec::new(),
            flushes: Arc::clone(&self.1),
        }))
    }
}

#[derive(Debug)]
struct LazyQueue {
    inner: Box<dyn Queue>,
    /// The tags of those in flight, which need not differ.
    writes: Vec<u64>,
    flushes: Arc<Flushes>,
}

impl Queue for LazyQueue {
    unsafe fn submit(&mut self, request: Request<'_>) {
        let Flushes { in_order, early } = &*self.flushes;
        match request.operation {
            Operation::Write { .. } => self.writes.push(request.tag),
            Operation::Flush if self.writes.is_empty() => _ = in_order.fetch_add(1, SeqCst),
            Operation::Flush => _ = early.fetch_add(1, SeqCst),
            _ => {}
        }
        // SAFETY: our caller's promises are the same.
        unsafe { self.inner.submit(request) }
    }

    fn poll(&mut self, wait: Wait, completions: &mut Vec<Completion>) {
        let known = completions.len();
        if wait != Wait::No {
            self.inner.poll(wait, completions);
        }
        for completion in &completions[known..] {
            if let Some(index) = self.writes.iter().position(|&tag| tag == completion.tag) {
                self.writes.swap_remove(index);
            }
        }
    }

    fn in_flight(&self) -> usize {
        self.inner.in_flight()
    }
}

#[test]
fn no_flush_is_sent_before_the_writes_that_it_is_for_have_completed() {
    let storage = Lazy(MemoryStorage::simulator(2, 1), Arc::default());
    let settings = on_storage(&storage).cleaners(0);
    let assert_in_order = |what: &str| {
        assert!(storage.1.in_order.swap(0, SeqCst) > 0, "{what}");
        assert_eq!(storage.1.early.load(SeqCst), 0, "{what}");
    };
    let engine = settings.clone().open().unwrap();
    assert_in_order("creation");
    let (worker, table) = (engine.worker().unwrap(), load(&engine, "table", 1, 50));
    // The log is made durable first, or its flush could rightly pass the write of a page.
    let change = || {
        rewrite_all(&worker, &table, 2);
        engine.sync().unwrap();
        assert_in_order("commit");
    };
    change();
    engine.checkpoint().unwrap();
    assert_in_order("checkpoint");
    change();
    engine.flush().unwrap();
    assert_in_order("flush");
    let scratch = load_unlogged(&engine, "scratch", 3, 50);
    change();
    engine.make_logged(&scratch).unwrap();
    assert_in_order("make_logged");
    drop(worker);
    engine.abandon();

    let engine = settings.open().unwrap();
    assert_in_order("recovery");
    load_unlogged(&engine, "more", 4, 50);
    engine.sync().unwrap();
    engine.close().unwrap();
    assert_in_order("close");
}

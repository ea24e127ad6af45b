//! A device on which reads stay in flight until someone waits, and cleaners can be frozen.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, RwLock, RwLockWriteGuard};
use std::thread;

use nearpage::{Engine, MemoryStorage};
use nearpage_iodriver::{Completion, DeviceInfo, Error, GrantedIo, Queue, Request, Storage, Wait};
use nearpage_numa::Arenas;

#[derive(Debug, Default)]
struct Gate {
    closed: RwLock<()>,
    has_caught: AtomicBool,
}

#[derive(Debug)]
pub struct SlowStorage {
    inner: MemoryStorage,
    gate: Arc<Gate>,
}

impl SlowStorage {
    pub fn open(pool_pages: u64, cleaners: usize) -> (Engine, Arc<Self>) {
        let storage = Arc::new(Self {
            inner: MemoryStorage::new(1),
            gate: Arc::default(),
        });
        let builder = Engine::builder()
            .storage(storage.clone())
            .pool_size(pool_pages * 4096)
            .extent_size(256 << 10)
            .cleaners(cleaners);
        (builder.open().unwrap(), storage)
    }

    /// Until the result is dropped, a cleaner that starts a write stops in it.
    pub fn freeze_cleaners(&self) -> RwLockWriteGuard<'_, ()> {
        self.gate.closed.write().unwrap()
    }

    pub fn has_frozen_a_cleaner(&self) -> bool {
        self.gate.has_caught.load(SeqCst)
    }
}

// SAFETY: every transfer is the inner storage's. Only its completion is told later.
unsafe impl Storage for SlowStorage {
    fn devices(&self) -> &[DeviceInfo] {
        self.inner.devices()
    }

    fn granted(&self) -> GrantedIo {
        self.inner.granted()
    }

    fn lock(&self) -> Result<(), Error> {
        self.inner.lock()
    }

    fn unlock(&self) {
        self.inner.unlock();
    }

    fn size(&self, device: usize) -> Result<u64, Error> {
        self.inner.size(device)
    }

    fn allocate(&self, device: usize, offset: u64, bytes: u64) -> Result<(), Error> {
        self.inner.allocate(device, offset, bytes)
    }

    fn deallocate(&self, device: usize, offset: u64, bytes: u64) -> Result<bool, Error> {
        self.inner.deallocate(device, offset, bytes)
    }

    fn truncate(&self, device: usize, bytes: u64) -> Result<(), Error> {
        self.inner.truncate(device, bytes)
    }

    fn register(&self, memory: Arc<Arenas>) {
        self.inner.register(memory);
    }

    fn queue(&self, depth: u32) -> Result<Box<dyn Queue>, Error> {
        let is_cleaner =
            (thread::current().name()).is_some_and(|name| name.starts_with("nearpage-clean"));
        Ok(Box::new(SlowQueue {
            inner: self.inner.queue(depth)?,
            gate: is_cleaner.then(|| Arc::clone(&self.gate)),
            withheld: Vec::new(),
        }))
    }
}

#[derive(Debug)]
struct SlowQueue {
    inner: Box<dyn Queue>,
    gate: Option<Arc<Gate>>,
    /// Their bytes have moved, so a withheld read can go stale.
    withheld: Vec<Completion>,
}

impl Queue for SlowQueue {
    unsafe fn submit(&mut self, request: Request<'_>) {
        // SAFETY: our caller's promises are the same.
        unsafe { self.inner.submit(request) }
    }

    fn poll(&mut self, wait: Wait, completions: &mut Vec<Completion>) {
        if let Some(gate) = &self.gate
            && self.inner.in_flight() > 0
            && gate.closed.try_read().is_err()
        {
            gate.has_caught.store(true, SeqCst);
            drop(gate.closed.read());
        }
        while self.inner.in_flight() > 0 {
            self.inner.poll(Wait::ForOne, &mut self.withheld);
        }
        if wait != Wait::No {
            completions.append(&mut self.withheld);
        }
    }

    fn in_flight(&self) -> usize {
        self.inner.in_flight() + self.withheld.len()
    }
}

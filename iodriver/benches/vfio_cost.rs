//! The `vfio` driver's own time for each I/O: from `submit`, through a controller in memory that
//! completes at once and moves no data, to the completion that `poll` returns.
//!
//! The controller runs on the same thread, so its time is included. A real drive's doorbell write,
//! and the cache misses on what it writes by DMA, are not.
#![allow(unsafe_code)]

use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use nearpage_iodriver::{
    Driver, ModelDrives, ModelShape, Operation, Options, Queue, Request, Segment, Wait,
};
use nearpage_numa::{ArenaRequest, Arenas, Backing, Binding};

const PAGE_BYTES: usize = 4096;
const POOL_PAGES: usize = 4096;
const ROUNDS: usize = 15;
const REQUESTS: usize = 1 << 21;

/// The requests of a batch, and the scattered pages of each.
const CASES: [(usize, usize); 5] = [(1, 1), (8, 1), (32, 1), (128, 1), (32, 8)];

fn main() -> Result<(), Box<dyn Error>> {
    let shape = ModelShape {
        moves_data: false,
        ..ModelShape::default()
    };
    let drives = ModelDrives::new(1, shape);
    let storage = drives.open(&Options::new(Driver::Vfio))?;
    let request = ArenaRequest::new(POOL_PAGES * PAGE_BYTES, Binding::Anywhere);
    let pool = Arc::new(Arenas::map(&[request], Backing::Auto)?);
    storage.register(pool.clone());
    let mut queue = storage.queue(256)?;

    let mut times: [Vec<f64>; CASES.len()] = Default::default();
    for _ in 0..ROUNDS {
        for (times, (batch, pages)) in times.iter_mut().zip(CASES) {
            times.push(nanoseconds_each(&mut *queue, &pool, batch, pages));
        }
    }
    println!("batch  pages  ns a read: median of {ROUNDS} rounds (range)");
    for (times, (batch, pages)) in times.iter_mut().zip(CASES) {
        times.sort_by(f64::total_cmp);
        let (median, least, most) = (times[ROUNDS / 2], times[0], times[ROUNDS - 1]);
        println!("{batch:5}  {pages:5}  {median:6.1} ({least:.1}-{most:.1})");
    }
    Ok(())
}

fn nanoseconds_each(queue: &mut dyn Queue, pool: &Arenas, batch: usize, pages: usize) -> f64 {
    let mut random = fastrand::Rng::with_seed(1);
    let frame = |index: usize| Segment {
        address: pool.base().as_ptr().wrapping_add(2 * index * PAGE_BYTES),
        bytes: PAGE_BYTES,
    };
    let frames: Vec<_> = (0..batch * pages).map(frame).collect();
    let mut completions = Vec::with_capacity(batch);
    let start = Instant::now();
    for _ in 0..REQUESTS / batch {
        for (tag, into) in (0..).zip(frames.chunks(pages)) {
            let offset = (random.usize(..POOL_PAGES) * PAGE_BYTES) as u64;
            let operation = Operation::Read { offset, into };
            // SAFETY: each request has frames of its own, and ends before the next batch.
            unsafe { queue.submit(Request::new(tag, 0, operation)) };
        }
        while completions.len() < batch {
            queue.poll(Wait::ForOne, &mut completions);
        }
        assert!(
            completions
                .drain(..)
                .all(|completion| completion.result.is_ok())
        );
    }
    start.elapsed().as_nanos() as f64 / REQUESTS as f64
}

//! A warm queue does not allocate. This needs its own allocator, and so its own binary.
#![allow(unsafe_code)]

mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use nearpage_iodriver::{Driver, Operation, Request, Wait};
use support::lane::Scattered;
use support::{MIB, pattern, scratch};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: our caller's promise is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: our caller's promise is the same.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_warm_queue_allocates_nothing_for_each_request() {
    for driver in [Driver::Uring, Driver::Sync, Driver::Memory] {
        let directory = scratch();
        let storage = nearpage_iodriver::open(&[directory.path().join("data")], driver).unwrap();
        storage.allocate(0, 0, 16 * MIB).unwrap();
        let mut memory = Scattered::new(&pattern(1, 16 * 8));
        let segments = memory.segments();
        let mut queue = storage.queue(8).unwrap();
        let mut completions = Vec::with_capacity(16);
        let mut round = || {
            for (tag, segments) in (0..).zip(segments.chunks(8)) {
                let operation = match tag % 2 {
                    0 => Operation::Read {
                        offset: tag * MIB,
                        into: segments,
                    },
                    _ => Operation::Write {
                        offset: tag * MIB,
                        from: segments,
                    },
                };
                // SAFETY: each request has blocks of its own, and ends within the round.
                unsafe { queue.submit(Request::new(tag, 0, operation)) };
            }
            while queue.in_flight() > 0 {
                queue.poll(Wait::ForOne, &mut completions);
            }
            assert!(
                completions
                    .drain(..)
                    .all(|completion| completion.result.is_ok())
            );
        };
        round();
        let warm = ALLOCATIONS.get();
        (0..50).for_each(|_| round());
        assert_eq!(ALLOCATIONS.get(), warm, "{driver}");
    }
}

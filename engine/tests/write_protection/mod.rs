//! Runs code in a child process that has write-protected all of its memory, statics included, but
//! for one thread's stack and what that thread allocates.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::process::{Command, ExitStatus};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, fs, thread};

const PRIVATE_BYTES: usize = 16 << 20;
const CHILD: &str = "NEARPAGE_TEST_CHILD";
/// The child's exit code once all that it read was right. The test harness never gives it.
pub const READ_ALL: i32 = 42;

/// Takes a thread's memory from a region of its own once that thread has asked for it.
#[repr(C, align(65536))]
struct Allocator {
    private: UnsafeCell<[u8; PRIVATE_BYTES]>,
    used_bytes: AtomicUsize,
}

#[global_allocator]
static ALLOCATOR: Allocator = Allocator {
    private: UnsafeCell::new([0; PRIVATE_BYTES]),
    used_bytes: AtomicUsize::new(0),
};

thread_local! {
    static IS_PRIVATE: Cell<bool> = const { Cell::new(false) };
}

impl Allocator {
    fn span(&self) -> Range<usize> {
        let start = std::ptr::from_ref(self).addr();
        start..start + size_of::<Self>()
    }
}

// SAFETY: the counter hands out each private byte once.
unsafe impl Sync for Allocator {}

// SAFETY: a private block is aligned, inside the region and never reused. The rest are `System`'s.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if !IS_PRIVATE.get() {
            // SAFETY: our caller's promises are the same.
            return unsafe { System.alloc(layout) };
        }
        let start = (self.used_bytes)
            .fetch_add(layout.size() + layout.align(), Relaxed)
            .next_multiple_of(layout.align());
        if start + layout.size() > PRIVATE_BYTES {
            return std::ptr::null_mut();
        }
        self.private.get().cast::<u8>().wrapping_add(start)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !self.span().contains(&block.addr()) {
            // SAFETY: a block outside the region came from `System`.
            unsafe { System.dealloc(block, layout) }
        }
    }
}

/// The calling thread's stack, which also holds its thread-locals.
fn own_stack() -> Range<usize> {
    let (mut attributes, mut start, mut bytes) = (MaybeUninit::uninit(), std::ptr::null_mut(), 0);
    let attributes = attributes.as_mut_ptr();
    // SAFETY: the first call fills the attributes that the second reads.
    unsafe {
        assert_eq!(
            libc::pthread_getattr_np(libc::pthread_self(), attributes),
            0
        );
        assert_eq!(
            libc::pthread_attr_getstack(attributes, &mut start, &mut bytes),
            0
        );
    }
    start.addr()..start.addr() + bytes
}

fn wait_until_other_threads_sleep() {
    let is_awake = |task: &fs::DirEntry| {
        !fs::read_to_string(task.path().join("stat")).is_ok_and(|stat| stat.contains(") S "))
    };
    let mut calm_looks = 0;
    while calm_looks < 3 {
        thread::sleep(Duration::from_millis(5));
        let tasks = fs::read_dir("/proc/self/task").unwrap();
        let is_calm = tasks.flatten().filter(is_awake).count() == 1;
        calm_looks = if is_calm { calm_looks + 1 } else { 0 };
    }
}

fn write_protect_all_but(spared: [Range<usize>; 2]) {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let address = |hex| usize::from_str_radix(hex, 16).unwrap();
    let mut ranges: Vec<Range<usize>> = (maps.lines())
        .filter_map(|line| line.split_once(" rw-")?.0.split_once('-'))
        .map(|(start, end)| address(start)..address(end))
        .collect();
    for hole in spared {
        let around = |all: Range<usize>| {
            [
                all.start..all.end.min(hole.start),
                all.start.max(hole.end)..all.end,
            ]
        };
        ranges = ranges.into_iter().flat_map(around).collect();
        ranges.retain(|range| !range.is_empty());
    }
    for range in ranges {
        let start = std::ptr::without_provenance_mut(range.start);
        // SAFETY: a store to these bytes now ends the process, which is what is being tested.
        let status = unsafe { libc::mprotect(start, range.len(), libc::PROT_READ) };
        assert_eq!(status, 0);
    }
}

/// What `make` allocates stays writable.
pub fn privately<T>(make: impl FnOnce() -> T) -> T {
    IS_PRIVATE.set(true);
    let made = make();
    IS_PRIVATE.set(false);
    made
}

/// Ends the child with [`READ_ALL`] if `read` returns true, and by `SIGSEGV` if it stores to
/// anything shared. No other thread may have a timer.
pub fn read_write_protected(read: impl FnOnce() -> bool) {
    wait_until_other_threads_sleep();
    let no_core = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: it only reads `no_core`.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &no_core) };

    IS_PRIVATE.set(true);
    write_protect_all_but([own_stack(), ALLOCATOR.span()]);
    let is_right = read();
    // SAFETY: it ends the process, and runs nothing that would store.
    unsafe { libc::_exit(if is_right { READ_ALL } else { 1 }) }
}

/// Runs the calling test again in a child, where this call runs `body`.
pub fn status_of_child(body: impl FnOnce() + Send + 'static) -> ExitStatus {
    if env::var_os(CHILD).is_some() {
        thread::spawn(body).join().unwrap();
        unreachable!("the body ends the process");
    }
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", "--nocapture", thread::current().name().unwrap()])
        .env(CHILD, "1")
        .output()
        .unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    output.status
}

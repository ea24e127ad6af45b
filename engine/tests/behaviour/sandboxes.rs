//! Containers and limits: `Auto` steps down and says so, and an explicit request fails with a fix.

use std::fmt;
use std::sync::{Barrier, Mutex};
use std::thread;

use nearpage::{Driver, Error};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber, field::Field};

use crate::child;
use crate::support::*;

static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct KeepWarnings;

impl Subscriber for KeepWarnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= Level::WARN
    }
    fn event(&self, event: &Event<'_>) {
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| {
            WARNINGS.lock().unwrap().push(format!("{value:?}"));
        });
    }
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

fn forbid_what_docker_does() {
    [
        libc::SYS_io_uring_setup,
        libc::SYS_mbind,
        libc::SYS_move_pages,
    ]
    .into_iter()
    .for_each(child::forbid);
}

#[test]
fn container_without_io_uring_or_mbind_falls_back_and_says_so_once() {
    child::isolated(|| {
        forbid_what_docker_does();
        tracing::subscriber::set_global_default(KeepWarnings).unwrap();
        let engine = on_paths(["a", "b"]).open().unwrap();
        load(&engine, "table", 1, 600);
        check_whole(&engine, "table", 1, 600);
        let granted = engine.granted();
        engine.close().unwrap();
        assert_eq!(granted.io, Driver::Sync);
        let mut warnings = WARNINGS.lock().unwrap().clone();
        let about = |word| warnings.iter().filter(|note| note.contains(word)).count();
        assert_eq!(
            (about("sync driver"), about("mbind")),
            (1, 1),
            "{warnings:#?}"
        );
        let mut fallbacks = granted.fallbacks;
        warnings.sort();
        fallbacks.sort();
        assert_eq!(warnings, fallbacks);
    });
}

#[test]
fn explicit_request_for_forbidden_io_uring_fails_with_a_fix() {
    child::isolated(|| {
        forbid_what_docker_does();
        let outcome = on_paths(["db"]).io(Driver::Uring).open();
        assert_fails!(outcome, Error::Unavailable(_), "io_uring", "fix:", "sync");
        assert!(!std::fs::exists("db").unwrap());
    });
}

#[test]
fn ordinary_user_with_little_locked_memory_runs_64_workers() {
    child::isolated(|| {
        child::set_limit(libc::RLIMIT_MEMLOCK, 64 * KIB);
        child::become_ordinary_user();
        let engine = on_paths(["db"]).pool_size(2 * MIB).open().unwrap();
        let all_attached = Barrier::new(64);
        thread::scope(|scope| {
            for tag in 0..64 {
                let (engine, all_attached) = (&engine, &all_attached);
                scope.spawn(move || {
                    let worker = engine.worker();
                    all_attached.wait();
                    let (worker, table) =
                        (worker.unwrap(), engine.create(&tag.to_string()).unwrap());
                    append(&worker, &table, tag, 30);
                    check(&worker, &table, tag, 0..30);
                });
            }
        });
        let granted = engine.granted();
        assert!(!granted.registered_buffers);
        let explains = |note: &String| note.contains("ulimit -l") || note.contains("sync driver");
        assert!(granted.fallbacks.iter().any(explains), "{granted:?}");
        engine.close().unwrap();
        let engine = on_paths(["db"]).open().unwrap();
        (0..64).for_each(|tag| check_whole(&engine, &tag.to_string(), tag, 30));
    });
}

//! What the engine promises, seen through its public API.

mod bad_input;
mod bounded_log;
mod child;
mod crashes;
mod damage;
mod devices;
mod failed_log;
mod faults;
mod full_disk;
mod group_commit;
mod inspection;
mod kills;
#[path = "../../../iodriver/tests/support/loops.rs"]
mod loops;
mod mount;
mod numbers;
mod own_errors;
mod raw_creation;
mod raw_devices;
mod recovery;
mod roots;
mod sandboxes;
mod separate_log;
mod statistics;
mod strategies;
mod streams;
mod support;
mod tap;
mod threads;
mod tickets;
mod topology;
mod unlogged;
mod volume;
mod waiting;
mod worker_threads;

//! What the engine promises, seen through its public API.

mod bad_input;
mod child;
mod crashes;
mod damage;
mod devices;
mod faults;
mod sandboxes;
mod statistics;
mod strategies;
mod streams;
mod support;
mod threads;
mod topology;
mod volume;

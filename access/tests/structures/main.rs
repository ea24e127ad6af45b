//! The tree and the heap, through their public API.

mod crashes;
mod damage;
mod economy;
mod fixtures;
mod garbage;
mod heap_model;
mod long_values;
mod readers;
mod refusals;
mod sample;
mod shortcuts;
mod spellings;
mod support;
mod tree_model;
mod truncation;
mod writers;

//! The `nearpage` command.

fn main() {}

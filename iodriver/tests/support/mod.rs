//! Helpers for the unit and integration tests.
#![allow(dead_code, reason = "each test binary uses a part")]

pub mod fake_sysfs;
pub mod guest;
pub mod lane;
pub mod loops;
pub mod sandbox;

use std::sync::Arc;

use nearpage_numa::{ArenaRequest, Arenas, Backing, Binding};
use tempfile::TempDir;

pub const BLOCK: usize = 4096;
pub const MIB: u64 = 1 << 20;

/// Beside the build if possible, since `/tmp` is often a tmpfs and so never direct.
pub fn scratch() -> TempDir {
    option_env!("CARGO_TARGET_TMPDIR")
        .and_then(|directory| tempfile::tempdir_in(directory).ok())
        .unwrap_or_else(|| tempfile::tempdir().unwrap())
}

pub fn arenas(sizes: &[u64]) -> Arc<Arenas> {
    let request = |&bytes: &u64| ArenaRequest::new(bytes as usize, Binding::Anywhere);
    Arc::new(
        Arenas::map(
            &sizes.iter().map(request).collect::<Vec<_>>(),
            Backing::Auto,
        )
        .unwrap(),
    )
}

/// Blocks that differ from each other and from those of any other seed.
pub fn pattern(seed: u64, blocks: usize) -> Vec<u8> {
    let mut bytes = vec![0; blocks * BLOCK];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

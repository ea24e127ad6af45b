//! What the tests share. Each uses only a part.
#![allow(dead_code)]

pub mod cgroup;
pub mod child;
pub mod memory;
pub mod restrict;

use std::{env, path::Path, process::Command};

use nearpage_numa::{ArenaRequest, Binding, NodeId, Topology};
use tempfile::TempDir;

pub const MIB: usize = 1 << 20;

pub fn anywhere(bytes: usize) -> ArenaRequest {
    ArenaRequest::new(bytes, Binding::Anywhere)
}

pub fn home_node() -> NodeId {
    Topology::detect().unwrap().homes()[0].node
}

pub fn at_home(bytes: usize) -> ArenaRequest {
    ArenaRequest::new(bytes, Binding::Node(home_node()))
}

/// Unpacks a real server's sysfs from hwloc's test suite.
pub fn public_machine(name: &str) -> TempDir {
    let data = env::var_os("NEARPAGE_PUBLIC_DATA").expect("NEARPAGE_PUBLIC_DATA is not set");
    let archive = Path::new(&data).join(format!("topologies/{name}.tar.gz"));
    let root = tempfile::tempdir().unwrap();
    let status = Command::new("tar")
        .arg("-xzf")
        .arg(&archive)
        .arg("-C")
        .arg(root.path())
        .status();
    assert!(
        status.unwrap().success(),
        "cannot unpack {}",
        archive.display()
    );
    root
}

#[track_caller]
pub fn assert_says(text: impl ToString, phrases: &[&str]) {
    let text = text.to_string();
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in: {text}");
    }
}

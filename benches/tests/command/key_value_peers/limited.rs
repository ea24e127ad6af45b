//! The peers under `--memory-limit`.

use std::fs;
use std::process::Command;

use super::PEERS;
use crate::support::{Folder, stderr, stdout};

/// Of records that each have a page or two to themselves, and are quick to load and check.
const MIX: &str = "updateproportion=0\nfieldcount=1\nfieldlength=7000\nrecordcount=6000";
const DATA_BYTES: u64 = 6000 * 7000;
const LIMIT_BYTES: u64 = 28 << 20;

/// What a run and its threads fetched from the device. A shell's count includes its children's.
fn device_bytes(folder: &Folder, arguments: &str) -> u64 {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#""$0" bench "$@" && cat /proc/$$/io"#]);
    shell.arg(env!("CARGO_BIN_EXE_nearpage"));
    // One thread can replace so small a cache in its time slice, and each arena would grow to hold it.
    shell.env("MALLOC_ARENA_MAX", "1");
    shell
        .args(arguments.split(' '))
        .current_dir(folder.path(""));
    let output = shell.output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
    let text = stdout(&output);
    let bytes = text.lines().find_map(|it| it.strip_prefix("read_bytes: "));
    bytes.unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs root, for a cgroup"]
fn a_limited_peer_reads_from_the_device_what_it_has_just_loaded() {
    for peer in PEERS {
        let folder = Folder::new();
        fs::write(folder.path("mix"), MIX).unwrap();
        let run = format!("ycsb --workload mix --store {peer} --workers 8 --operations 16000");
        let bytes = device_bytes(&folder, &format!("{run} --memory-limit {LIMIT_BYTES}"));
        // With no limit in force nothing would be read twice.
        assert!(bytes > DATA_BYTES * 3 / 2, "{peer} read {bytes}");
    }
}

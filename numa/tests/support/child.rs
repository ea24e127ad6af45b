//! Runs a test again in a process of its own, for what cannot be undone or shared.

use std::{env, ffi::OsStr, process::Command, thread};

const MARK: &str = "NEARPAGE_TEST_CHILD";

pub fn is_child() -> bool {
    env::var_os(MARK).is_some()
}

/// Runs the calling test in a child, which inherits this thread's affinity. Fails if it does.
pub fn rerun(variables: &[(&str, &OsStr)]) {
    let test = thread::current()
        .name()
        .expect("tests run on named threads")
        .to_owned();
    let output = Command::new(env::current_exe().unwrap())
        .args([&test, "--exact", "--include-ignored"])
        .env(MARK, "1")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    let passed = output.status.success() && report.contains("ok. 1 passed");
    assert!(passed, "the child ended with {}:\n{report}", output.status);
}

/// Runs `body` in a child.
pub fn isolated(body: impl FnOnce()) {
    if is_child() { body() } else { rerun(&[]) }
}

//! Gives the binary its commit, for the manifests of sweeps.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

const VARIABLE: &str = "NEARPAGE_COMMIT";
/// What the binary is made of. A change in any of them rebuilds it anyway. A package has only the
/// first two.
const SOURCES: [&str; 7] = [
    "build.rs",
    "src",
    "../access/src",
    "../engine/src",
    "../hw-profiles/src",
    "../iodriver/src",
    "../numa/src",
];

fn main() {
    println!("cargo::rerun-if-env-changed={VARIABLE}");
    SOURCES.into_iter().for_each(watch);
    // Whoever builds from an archive may say which commit that was.
    if env::var_os(VARIABLE).is_some() {
        return;
    }
    if let Ok(origin) = fs::read_to_string(".cargo_vcs_info.json") {
        return announce_package(&origin);
    }
    // An archive may also lie inside some other project's checkout.
    if git(&["ls-files", "--error-unmatch", "Cargo.toml"]).is_none() {
        return;
    }
    // A development build keeps the commit at which its sources last changed, so that committing
    // costs no rebuild.
    if env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        let branch = git(&["symbolic-ref", "-q", "HEAD"]);
        for name in ["HEAD", "logs/HEAD"].into_iter().chain(branch.as_deref()) {
            if let Some(path) = git(&["rev-parse", "--git-path", name]) {
                watch(&path);
            }
        }
    }
    if let Some(commit) = git(&["rev-parse", "HEAD"]) {
        let changes = git(&["status", "--porcelain", "--untracked-files=no"]);
        let is_dirty = changes.is_some_and(|changes| !changes.is_empty());
        announce(&commit, is_dirty);
    }
}

/// `origin` is the JSON in which `cargo package` notes the commit.
fn announce_package(origin: &str) {
    let mut strings = origin.split('"').skip(1).step_by(2);
    if let Some(commit) = strings.find(|&it| it == "sha1").and(strings.next()) {
        announce(commit, origin.contains("\"dirty\": true"));
    }
}

fn announce(commit: &str, is_dirty: bool) {
    let suffix = if is_dirty { "-dirty" } else { "" };
    println!("cargo::rustc-env={VARIABLE}={commit}{suffix}");
}

fn watch(path: &str) {
    // Cargo takes a missing path for one that always changes.
    if Path::new(path).exists() {
        println!("cargo::rerun-if-changed={path}");
    }
}

fn git(arguments: &[&str]) -> Option<String> {
    let mut command = Command::new("git");
    let output = command.arg("--no-optional-locks").args(arguments).output();
    let output = output.ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

//! This machine, from inside the sandboxes that users meet.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use seccompiler::{SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};

use super::{findings, fix, of, says};
use crate::support::{BRIEFLY, Folder, Rules, filtered, stdout};

/// Opening a file by name to make or write it, and the calls that change one without opening it.
fn changes() -> Rules {
    let opening = |flags_index| {
        let forbidden = [
            (libc::O_WRONLY, libc::O_WRONLY),
            (libc::O_CREAT, libc::O_CREAT),
            (libc::O_TRUNC, libc::O_TRUNC),
            (libc::O_RDWR | libc::O_TMPFILE, libc::O_RDWR),
        ];
        let rules = forbidden.map(|(mask, value)| {
            let compare = SeccompCmpOp::MaskedEq(mask as u64);
            let condition =
                SeccompCondition::new(flags_index, SeccompCmpArgLen::Dword, compare, value as u64);
            SeccompRule::new(vec![condition.unwrap()]).unwrap()
        });
        rules.to_vec()
    };
    let mut rules = Rules::from([(libc::SYS_openat, opening(2))]);
    let mut calls = vec![
        libc::SYS_mkdirat,
        libc::SYS_unlinkat,
        libc::SYS_linkat,
        libc::SYS_renameat2,
        libc::SYS_mount,
    ];
    calls.extend([
        libc::SYS_truncate,
        libc::SYS_fchmodat,
        libc::SYS_fchownat,
        libc::SYS_utimensat,
    ]);
    #[cfg(target_arch = "x86_64")]
    {
        rules.insert(libc::SYS_open, opening(1));
        calls.extend([
            libc::SYS_mkdir,
            libc::SYS_unlink,
            libc::SYS_rename,
            libc::SYS_chmod,
        ]);
    }
    rules.extend(calls.into_iter().map(|call| (call, Vec::new())));
    rules
}

#[test]
fn it_opens_no_file_to_write_and_leaves_its_paths_as_they_were() {
    let folder = Folder::new();
    fs::write(folder.path("db"), [7; 8192]).unwrap();
    let state = || {
        let times = [".", "db"].map(|name| fs::metadata(folder.path(name)).unwrap());
        (
            folder.files(),
            times.map(|it| {
                (
                    it.modified().unwrap(),
                    it.ctime(),
                    it.ctime_nsec(),
                    it.blocks(),
                )
            }),
        )
    };
    let before = state();
    let run = |arguments: &str| {
        filtered(changes(), SeccompAction::KillProcess, || {
            folder.nearpage(arguments).output().unwrap()
        })
    };
    let output = run("doctor --path . --path db --path new --path missing/new");
    assert!(output.status.success(), "{}", output.status);
    assert!(stdout(&output).matches(" filesystem ").count() >= 4);
    assert_eq!(state(), before);
    assert_eq!(fs::read(folder.path("db")).unwrap(), [7; 8192]);
    // The filter does stop a command that writes.
    assert_eq!(
        run("bench page-read --path new").status.signal(),
        Some(libc::SIGSYS)
    );
}

#[test]
fn what_it_says_of_rings_and_direct_io_is_what_a_run_is_granted() {
    let folder = Folder::new();
    let findings = findings(folder.nearpage("doctor"));
    let granted = &folder.report(&format!("page-read --data 1M --pool 1M {BRIEFLY}"))["granted"];
    assert_eq!(
        of(&findings, "io_uring")[0]["status"] != "warning",
        granted["io"] == "uring"
    );
    if says(of(&findings, "filesystem")[0], "takes direct I/O") {
        assert_eq!(granted["direct"], true);
    }
    assert_eq!(folder.files(), [] as [String; 0]);
}

#[test]
fn a_filter_on_any_call_of_io_uring_is_found() {
    let folder = Folder::new();
    for call in [
        libc::SYS_io_uring_setup,
        libc::SYS_io_uring_enter,
        libc::SYS_io_uring_register,
    ] {
        let refusal = SeccompAction::Errno(libc::EPERM as u32);
        let findings = filtered([(call, Vec::new())].into(), refusal, || {
            findings(folder.nearpage("doctor"))
        });
        assert!(
            says(of(&findings, "io_uring")[0], "fall back to the sync driver"),
            "{findings:?}"
        );
    }
}

#[test]
fn a_dangling_link_is_judged_by_where_it_points() {
    let folder = Folder::new();
    std::os::unix::fs::symlink("/dev/shm/absent", folder.path("link")).unwrap();
    let findings = findings(folder.nearpage("doctor --path link"));
    assert!(
        says(of(&findings, "filesystem")[0], "is on tmpfs"),
        "{findings:?}"
    );
}

#[test]
fn memory_and_other_things_that_are_no_disk_are_warned_of() {
    let findings = findings(Folder::new().nearpage(
        "doctor --path /dev/shm/absent --path /dev/absent --path /proc --path /dev/null",
    ));
    let findings = of(&findings, "filesystem");
    for cause in [
        "/dev/shm is on tmpfs",
        "no device /dev/absent",
        "not meant for data",
        "neither a file",
    ] {
        let is_warned =
            |finding: &&serde_json::Value| says(finding, cause) && finding["status"] == "warning";
        assert!(findings.iter().any(is_warned), "{cause}: {findings:?}");
    }
}

#[test]
fn the_printed_fix_makes_exactly_the_folder_whatever_its_name() {
    for name in [&b"it's $(touch x) `y`"[..], b"a\n\x1b[2J'\\\xff"] {
        let (folder, name) = (Folder::new(), OsStr::from_bytes(name));
        let wanted = folder.path(".").join(name);
        let output = folder
            .nearpage("doctor --path")
            .arg(wanted.join("db"))
            .output()
            .unwrap();
        let text = stdout(&output);
        assert!(!text.contains('\x1b'));
        let command = text.rsplit("fix: ").next().unwrap().lines().next().unwrap();
        assert!(command.starts_with("mkdir -p "), "{text}");
        let mut shell = Command::new("bash");
        assert!(
            shell
                .current_dir(folder.path("."))
                .args(["-c", command])
                .status()
                .unwrap()
                .success()
        );
        assert!(wanted.is_dir() && fs::read_dir(folder.path(".")).unwrap().count() == 1);
    }
}

#[test]
#[ignore = "needs root"]
fn an_ordinary_user_is_told_of_locked_memory_and_of_a_closed_folder() {
    // Not beside the build, where another user may be unable to go.
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    // Copied by a child, since a descriptor of ours could leak into a fork and make it busy.
    let mut copy = Command::new("cp");
    copy.arg(env!("CARGO_BIN_EXE_nearpage")).arg(folder.path());
    assert!(copy.status().unwrap().success());
    let mut command = Command::new("prlimit");
    command.args(["--memlock=1048576", "./nearpage", "doctor"]);
    command.current_dir(folder.path()).uid(59_001).gid(59_001);
    let findings = findings(command);
    let memlock = of(&findings, "memlock")[0];
    assert!(
        says(memlock, "the limit is 1 MiB") && fix(memlock).starts_with("sudo prlimit"),
        "{memlock}"
    );
    assert!(
        says(of(&findings, "filesystem")[0], "may not make files"),
        "{findings:?}"
    );
}

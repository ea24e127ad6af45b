//! Running a test in a process of its own, under limits that cannot be lifted again.
#![allow(unsafe_code)]

use std::os::unix::thread::JoinHandleExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, io, mem, ptr, thread};

const DIRECTORY_VARIABLE: &str = "NEARPAGE_TEST_CHILD_DIRECTORY";

/// A command that runs the calling test again, where [`child_directory`] gives `directory`.
pub fn child_command(directory: &Path) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    let test = thread::current().name().unwrap().to_owned();
    command.args([&test, "--exact", "--include-ignored", "--nocapture"]);
    command.env(DIRECTORY_VARIABLE, directory);
    command
}

pub fn child_directory() -> Option<PathBuf> {
    env::var_os(DIRECTORY_VARIABLE).map(PathBuf::from)
}

/// Runs `body` in a child process, in an empty directory that any user may write to.
pub fn in_child(body: impl FnOnce()) {
    if let Some(directory) = child_directory() {
        env::set_current_dir(directory).unwrap();
        return body();
    }
    // Not beside the build, where another user may be unable to go.
    let directory = tempfile::tempdir().unwrap();
    let open_to_all = std::os::unix::fs::PermissionsExt::from_mode(0o777);
    std::fs::set_permissions(&directory, open_to_all).unwrap();
    let output = child_command(directory.path()).output().unwrap();
    let (stdout, stderr) = (
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
    assert!(
        output.status.success() && stdout.contains(" 1 passed"),
        "{}\n{stdout}\n{stderr}",
        output.status
    );
}

fn check(result: libc::c_int) {
    assert_eq!(result, 0, "{}", io::Error::last_os_error());
}

pub fn set_limit(resource: libc::__rlimit_resource_t, value: u64) {
    // SAFETY: the pointer is to a live value.
    check(unsafe {
        libc::setrlimit(
            resource,
            &libc::rlimit {
                rlim_cur: value,
                rlim_max: value,
            },
        )
    });
}

/// Sets a limit that can be raised again, and gives the former one.
pub fn set_soft_limit(resource: libc::__rlimit_resource_t, value: u64) -> u64 {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `limit` is what the call fills.
    check(unsafe { libc::getrlimit(resource, &mut limit) });
    let former = mem::replace(&mut limit.rlim_cur, value);
    // SAFETY: the pointer is to a live value.
    check(unsafe { libc::setrlimit(resource, &limit) });
    former
}

/// Runs `body` on a thread that gets a harmless signal each millisecond, as under a profiler.
pub fn under_signals(body: impl FnOnce() + Send + 'static) {
    extern "C" fn ignore(_: libc::c_int) {}
    // SAFETY: the handler does nothing.
    unsafe { libc::signal(libc::SIGUSR1, ignore as *const () as libc::sighandler_t) };
    let target = thread::spawn(body);
    while !target.is_finished() {
        // SAFETY: the thread has not been joined, so its id is still its own.
        unsafe { libc::pthread_kill(target.as_pthread_t(), libc::SIGUSR1) };
        thread::sleep(Duration::from_millis(1));
    }
    target.join().unwrap();
}

/// Root is exempt from the limit on locked memory, so it becomes a user that no other test is.
pub fn become_ordinary_user() {
    // SAFETY: the only pointer is null, with a count of zero.
    unsafe {
        if libc::geteuid() == 0 {
            let id = 60_000 + std::process::id() % 4000;
            check(libc::setgroups(0, ptr::null()));
            check(libc::setgid(id));
            check(libc::setuid(id));
        }
    }
}

/// Makes a system call fail with `errno` on this thread and those it starts, as a container does.
pub fn deny(call: libc::c_long, errno: i32) {
    deny_from(call, 0, 0, errno);
}

/// As [`deny`], when the low half of the argument at `index` is at least `least`.
pub fn deny_from(call: libc::c_long, index: u32, least: u32, errno: i32) {
    let instruction = |code: u32, k, jf| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let load = libc::BPF_LD | libc::BPF_W | libc::BPF_ABS;
    let low_half = if cfg!(target_endian = "big") { 4 } else { 0 };
    let mut filter = [
        instruction(load, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JEQ, call as u32, 3),
        instruction(load, 16 + 8 * index + low_half, 0),
        instruction(libc::BPF_JMP | libc::BPF_JGE, least, 1),
        instruction(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0),
        instruction(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    // SAFETY: the program outlives the call, which copies it.
    unsafe {
        check(libc::prctl(
            libc::PR_SET_NO_NEW_PRIVS,
            1_usize,
            0_usize,
            0_usize,
            0_usize,
        ));
        check(libc::prctl(
            libc::PR_SET_SECCOMP,
            libc::SECCOMP_MODE_FILTER as usize,
            &program,
        ));
    }
}

//! A cgroup with one limit, which is removed again when the test ends.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process,
};

use super::child;

const VARIABLE: &str = "NEARPAGE_TEST_CGROUP";

pub struct Cgroup {
    directory: PathBuf,
    /// The controller, if we switched it on in the parent and so must switch it off.
    enabled: Option<&'static str>,
    /// Tests take turns, or one would switch a controller off under another.
    _turn: File,
}

impl Cgroup {
    pub fn memory(bytes: usize) -> Cgroup {
        Cgroup::new("memory", "memory.limit_in_bytes", "memory.max", bytes)
    }

    pub fn hugetlb_2m(bytes: usize) -> Cgroup {
        Cgroup::new(
            "hugetlb",
            "hugetlb.2MB.limit_in_bytes",
            "hugetlb.2MB.max",
            bytes,
        )
    }

    /// Runs the calling test in a child, which must call [`Cgroup::enter`].
    pub fn rerun(&self) {
        child::rerun(&[(VARIABLE, self.directory.as_os_str())]);
    }

    pub fn enter() {
        let procs = PathBuf::from(env::var_os(VARIABLE).unwrap()).join("cgroup.procs");
        fs::write(procs, process::id().to_string()).unwrap();
    }

    fn new(controller: &'static str, limit_v1: &str, limit_v2: &str, bytes: usize) -> Cgroup {
        let turn = File::open("/sys/fs/cgroup").expect("this test needs cgroups");
        turn.lock().unwrap();
        let (parent, limit, enabled) = match own_v1(controller) {
            Some(own) => (own, limit_v1, None),
            None => {
                let (parent, enabled) = parent_v2(controller);
                (parent, limit_v2, enabled.then_some(controller))
            }
        };
        let directory = parent.join(format!("nearpage-test-{}", process::id()));
        let cgroup = Cgroup {
            directory,
            enabled,
            _turn: turn,
        };
        fs::create_dir(&cgroup.directory).expect("this test needs root");
        fs::write(cgroup.directory.join(limit), bytes.to_string()).unwrap();
        cgroup
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.directory);
        if let Some(controller) = self.enabled {
            let switch = self.directory.with_file_name("cgroup.subtree_control");
            let _ = fs::write(switch, format!("-{controller}"));
        }
    }
}

/// This process's cgroup in the hierarchy of `controller`, or in the unified one for "".
fn own(mount: &Path, controller: &str) -> Option<PathBuf> {
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap();
    let (_, path) = memberships.split_once(&format!(":{controller}:/"))?;
    let own = mount.join(path.split('\n').next()?);
    // A container may have only its own cgroup mounted.
    Some(if own.exists() { own } else { mount.to_owned() })
}

fn own_v1(controller: &str) -> Option<PathBuf> {
    own(&Path::new("/sys/fs/cgroup").join(controller), controller)
}

/// The nearest cgroup whose children can have `controller`, and whether we had to switch it on.
fn parent_v2(controller: &str) -> (PathBuf, bool) {
    let mount = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"]
        .map(Path::new)
        .into_iter()
        .find(|mount| mount.join("cgroup.controllers").exists())
        .expect("this test needs cgroups");
    let switch = |cgroup: &Path| cgroup.join("cgroup.subtree_control");
    let is_on =
        |cgroup: &&Path| fs::read_to_string(switch(cgroup)).is_ok_and(|on| on.contains(controller));
    if let Some(parent) = own(mount, "").unwrap().ancestors().find(is_on) {
        return (parent.to_owned(), false);
    }
    fs::write(switch(mount), format!("+{controller}"))
        .expect("this test needs root and the controller");
    (mount.to_owned(), true)
}

//! Devices that are in use, by others and by us.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nearpage_iodriver::{Driver, Error, Wait};

use super::{alias, assert_refused, assert_says};
use crate::open_read_only;
use crate::support::lane::Lane;
use crate::support::loops::{Loop, run};
use crate::support::sandbox::child_directory;
use crate::support::{BLOCK, MIB, pattern};
use crate::{assert_works, open_one};

/// Runs a command on drop, also after a failed assertion.
struct Undo(&'static str, PathBuf);

impl Drop for Undo {
    fn drop(&mut self) {
        let _ = Command::new(self.0).arg(&self.1).status();
    }
}

fn mount(source: &Path, point: PathBuf) -> Undo {
    run(Command::new("mke2fs")
        .args(["-q", "-t", "ext4"])
        .arg(source));
    fs::create_dir(&point).unwrap();
    run(Command::new("mount").arg(source).arg(&point));
    Undo("umount", point)
}

/// As a mount and `mkfs` do.
fn claim(path: &Path) -> std::io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(libc::O_EXCL)
        .open(path)
}

#[test]
#[ignore = "needs root, for a loop device"]
fn a_mounted_device_is_refused_under_any_name() {
    let device = Loop::new(16 * MIB, 512);
    let _mount = mount(device.path(), device.beside("my files"));
    let words = format!("it is mounted on {:?}", device.beside("my files"));
    assert_refused(device.path(), &words);
    assert_refused(&alias(&device), &words);
}

#[test]
#[ignore = "needs root, for a loop device"]
fn a_partition_serves_but_its_drive_is_refused() {
    let device = Loop::with_options(32 * MIB, &["--partscan"]);
    device.shell("addpart \"$1\" 1 2048 16384; addpart \"$1\" 2 18432 16384");
    let [first, second] = [1, 2].map(|n| PathBuf::from(format!("{}p{n}", device.path().display())));
    assert_refused(device.path(), "it has a partition");
    let _mount = mount(&first, device.beside("mount"));
    assert_refused(device.path(), "p1 is mounted on");

    let storage = open_one(&second, Driver::Auto);
    storage.lock().unwrap();
    assert_eq!(storage.size(0).unwrap(), 8 * MIB);
    assert_works(&*storage);
}

#[test]
#[ignore = "needs root, for a loop device"]
fn swap_in_use_is_refused() {
    let device = Loop::new(MIB, 512);
    device.shell("mkswap \"$1\"; swapon \"$1\"");
    let _swap = Undo("swapoff", device.path().into());
    assert_refused(device.path(), "in use as swap");
}

#[test]
#[ignore = "needs root, for a loop device"]
fn a_device_under_another_is_refused() {
    let device = Loop::new(MIB, 512);
    let upper = Loop::over(device.path());
    let name = upper.path().file_name().unwrap();
    assert_refused(device.path(), &format!("held by the device {name:?}"));
}

#[test]
#[ignore = "needs root, for a loop device"]
fn a_strangers_claim_is_refused_and_no_other_device_is_kept() {
    let [free, taken] = [(); 2].map(|()| Loop::new(MIB, 512));
    let paths = [free.path().to_owned(), taken.path().to_owned()];
    let storage = nearpage_iodriver::open(&paths, Driver::Auto).unwrap();
    let _claim = claim(taken.path()).unwrap();
    assert_says(storage.lock(), taken.path(), "has claimed it");
    assert_says(
        open_read_only(&paths, Driver::Auto),
        taken.path(),
        "has claimed it",
    );
    open_one(free.path(), Driver::Auto).lock().unwrap();
}

#[test]
#[ignore = "needs root, for a loop device"]
fn the_lock_keeps_mkfs_away_and_ends_while_queues_linger() {
    let device = Loop::new(16 * MIB, 512);
    let storage = open_one(device.path(), Driver::Uring);
    storage.lock().unwrap();
    let _queue = storage.queue(4).unwrap();
    let error = claim(device.path()).unwrap_err();
    assert_eq!(error.raw_os_error(), Some(libc::EBUSY));
    device.shell("! mke2fs -q \"$1\"");
    let second = open_one(alias(&device), Driver::Uring);
    assert_says(second.lock(), &device.beside("alias"), "has claimed it");
    storage.unlock();
    second.lock().unwrap();
}

#[test]
#[ignore = "needs root, for a loop device"]
fn a_filesystem_made_between_the_open_and_the_lock_is_noticed() {
    let device = Loop::new(16 * MIB, 512);
    let storage = open_one(device.path(), Driver::Auto);
    device.shell("mke2fs -q \"$1\"");
    assert_says(storage.lock(), device.path(), "ext4");
}

#[test]
#[ignore = "needs root, for a loop device"]
fn readers_share_a_device() {
    let device = Loop::new(MIB, 512);
    let open = || open_read_only(&[device.path().into()], Driver::Auto).unwrap();
    let readers = [open(), open()];
    readers.iter().for_each(|reader| reader.lock().unwrap());
    let writer = open_one(device.path(), Driver::Auto);
    assert!(matches!(writer.lock(), Err(Error::Locked { .. })));
    drop(readers);
    writer.lock().unwrap();
}

#[test]
#[ignore = "needs root, for a loop device"]
fn a_killed_writer_is_outwaited() {
    if let Some(path) = child_directory() {
        let storage = open_one(path, Driver::Uring);
        storage.lock().unwrap();
        let (mut lane, bytes) = (Lane::new(&*storage, 64), pattern(1, 16));
        (0..64).for_each(|index| _ = lane.write(0, index * 16 * BLOCK as u64, &bytes));
        lane.poll(Wait::No);
        return crate::hold_until_killed();
    }
    let device = Loop::new(16 * MIB, 512);
    crate::assert_locked_until_killed(device.path());
}

#[test]
#[ignore = "needs root, for a loop device"]
fn a_device_without_a_volume_is_refused_while_a_stranger_merely_has_it_open() {
    let device = Loop::new(16 * MIB, 512);
    let mut stranger = Command::new("cat")
        .stdin(Stdio::piped())
        .stderr(File::open(device.path()).unwrap())
        .spawn()
        .unwrap();
    let storage = open_one(device.path(), Driver::Sync);
    let words = format!("is open in process {}", stranger.id());
    assert_says(storage.lock(), device.path(), &words);
    drop(stranger.stdin.take());
    stranger.wait().unwrap();
    storage.lock().unwrap();
}

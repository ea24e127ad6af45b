//! Paths, and locks between processes.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use nearpage_iodriver::{Driver, Error, open};

use crate::support::sandbox::child_directory;
use crate::support::scratch;
use crate::{FILE_DRIVERS, open_one};

#[test]
fn missing_files_are_created_empty_when_none_holds_data() {
    let directory = scratch();
    let paths = ["empty", "missing"].map(|name| directory.path().join(name));
    fs::write(&paths[0], "").unwrap();
    let storage = open(&paths, Driver::Auto).unwrap();
    assert_eq!(storage.granted().driver, Driver::Uring);
    for (path, device) in paths.iter().zip(storage.devices()) {
        assert_eq!(fs::metadata(path).unwrap().len(), 0);
        assert_eq!(device.name, path.to_str().unwrap());
    }
}

#[test]
fn a_file_missing_beside_data_is_named_and_not_created() {
    let directory = scratch();
    let paths = ["missing", "data"].map(|name| directory.path().join(name));
    fs::write(&paths[1], "data").unwrap();
    let error = open(&paths, Driver::Auto).unwrap_err();
    assert!(matches!(error, Error::Missing { device, .. } if device == paths[0].to_str().unwrap()));
    assert!(!paths[0].exists());
}

#[test]
fn opening_and_locking_leave_a_strangers_file_untouched() {
    let directory = scratch();
    let path = directory.path().join("letter");
    fs::write(&path, "not a volume").unwrap();
    let modified = fs::metadata(&path).unwrap().modified().unwrap();
    for driver in FILE_DRIVERS {
        open_one(&path, driver).lock().unwrap();
    }
    assert_eq!(fs::read_to_string(&path).unwrap(), "not a volume");
    assert_eq!(fs::metadata(&path).unwrap().modified().unwrap(), modified);
}

#[test]
fn one_file_under_two_names_is_refused() {
    let directory = scratch();
    let [file, hard, soft, new] =
        ["file", "hard", "soft", "new"].map(|name| directory.path().join(name));
    fs::write(&file, "").unwrap();
    fs::hard_link(&file, &hard).unwrap();
    symlink(&file, &soft).unwrap();
    for pair in [[&file, &hard], [&file, &soft], [&new, &new]] {
        let error = open(&pair.map(PathBuf::clone), Driver::Auto).unwrap_err();
        assert!(
            matches!(&error, Error::Refused { reason, .. } if reason.contains("the same")),
            "{error}"
        );
    }
    assert!(file.exists() && !new.exists());
}

#[test]
fn a_bad_path_is_explained_and_nothing_is_left_behind() {
    let directory = scratch();
    let new = directory.path().join("new");
    for (bad, words) in [
        (directory.path().to_owned(), "it is a directory"),
        ("/dev/null".into(), "it is a character device"),
        (
            directory.path().join("nowhere/file"),
            "create its directory",
        ),
    ] {
        let message = open(&[new.clone(), bad.clone()], Driver::Auto)
            .unwrap_err()
            .to_string();
        assert!(
            message.contains(words) && message.contains(bad.to_str().unwrap()),
            "{message}"
        );
        assert!(!new.exists());
    }
    assert!(matches!(open(&[], Driver::Auto), Err(Error::NoPaths)));
}

#[test]
fn a_refused_lock_keeps_none_of_the_devices() {
    let directory = scratch();
    let paths = ["free", "taken"].map(|name| directory.path().join(name));
    let (both, holder) = (
        open(&paths, Driver::Auto).unwrap(),
        open_one(&paths[1], Driver::Auto),
    );
    holder.lock().unwrap();
    assert!(matches!(both.lock(), Err(Error::Locked { device, .. }) if device.ends_with("taken")));
    open_one(&paths[0], Driver::Auto).lock().unwrap();
}

#[test]
fn another_process_holds_the_lock_until_it_is_killed() {
    if let Some(path) = child_directory() {
        let storage = open_one(path, Driver::Uring);
        storage.lock().unwrap();
        let _queue = storage.queue(4).unwrap();
        return crate::hold_until_killed();
    }
    let directory = scratch();
    crate::assert_locked_until_killed(&directory.path().join("data"));
}

#[test]
fn driver_names_parse_back() {
    for driver in [Driver::Auto, Driver::Uring, Driver::Sync, Driver::Memory] {
        assert_eq!(driver.to_string().parse::<Driver>().unwrap(), driver);
    }
    assert!(
        "aio"
            .parse::<Driver>()
            .unwrap_err()
            .to_string()
            .contains("auto, uring, sync, passthrough, vfio or memory")
    );
}

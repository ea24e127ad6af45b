//! Opening files only to read them.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use nearpage_iodriver::{Blocking, Driver, Error, open};
use tempfile::TempDir;

use crate::open_read_only;
use crate::support::sandbox::{become_ordinary_user, in_child};
use crate::support::{BLOCK, MIB, pattern, scratch};
use crate::{FILE_DRIVERS, read_blocks};

fn volume() -> (TempDir, [PathBuf; 1]) {
    let directory = scratch();
    let path = directory.path().join("data");
    fs::write(&path, pattern(1, 3)).unwrap();
    (directory, [path])
}

#[test]
fn a_reader_reads_and_is_refused_every_change() {
    let (_directory, paths) = volume();
    let modified = || fs::metadata(&paths[0]).unwrap().modified().unwrap();
    let before = modified();
    for driver in FILE_DRIVERS {
        let storage = open_read_only(&paths, driver).unwrap();
        assert!(read_blocks(&*storage, 0, 0, 3) == pattern(1, 3));
        let mut io = Blocking::new(&*storage).unwrap();
        for result in [
            io.write(0, 0, &[1; BLOCK]),
            storage.allocate(0, 0, MIB),
            storage.deallocate(0, 0, MIB).map(drop),
            storage.truncate(0, 0),
        ] {
            let error = result.unwrap_err();
            assert!(error.to_string().contains("opened read-only"), "{error}");
            assert!(
                matches!(error, Error::Io { cause, .. } if cause.kind() == ErrorKind::PermissionDenied)
            );
        }
        io.flush(0).unwrap();
    }
    assert!(fs::read(&paths[0]).unwrap() == pattern(1, 3));
    assert_eq!(modified(), before);
}

#[test]
fn a_reader_needs_only_read_permission() {
    in_child(|| {
        become_ordinary_user();
        let paths = ["data".into()];
        fs::write("data", pattern(1, 1)).unwrap();
        fs::set_permissions("data", Permissions::from_mode(0o444)).unwrap();
        assert!(open(&paths, Driver::Auto).is_err());
        let storage = open_read_only(&paths, Driver::Auto).unwrap();
        assert!(read_blocks(&*storage, 0, 0, 1) == pattern(1, 1));

        fs::set_permissions("data", Permissions::from_mode(0o000)).unwrap();
        let error = open_read_only(&paths, Driver::Auto).unwrap_err();
        assert!(error.to_string().contains("user read access"), "{error}");
    });
}

#[test]
fn a_reader_explains_a_bad_path_and_creates_nothing() {
    let (directory, [data]) = volume();
    let missing = directory.path().join("missing");
    let refusal = |paths: &[&PathBuf], driver| {
        let paths: Vec<_> = paths.iter().copied().cloned().collect();
        open_read_only(&paths, driver).unwrap_err()
    };
    for paths in [&[&missing][..], &[&data, &missing]] {
        let error = refusal(paths, Driver::Auto);
        assert!(matches!(error, Error::NotFound { device, .. } if device.ends_with("missing")));
    }
    assert!(!missing.exists());
    let folder = directory.path().to_owned();
    assert!(matches!(
        refusal(&[&folder], Driver::Auto),
        Error::Refused { reason, .. } if reason.contains("a directory")
    ));
    assert!(matches!(
        refusal(&[&data, &data], Driver::Auto),
        Error::Refused { reason, .. } if reason.contains("the same")
    ));
    assert!(matches!(refusal(&[], Driver::Auto), Error::NoPaths));
    assert!(
        refusal(&[&data], Driver::Memory)
            .to_string()
            .contains("reads no files")
    );
}

#[test]
fn a_reader_is_refused_while_a_writer_holds_the_lock() {
    let (_directory, paths) = volume();
    let writer = open(&paths, Driver::Auto).unwrap();
    writer.lock().unwrap();
    let refused = open_read_only(&paths, Driver::Auto);
    assert!(matches!(refused, Err(Error::Locked { .. })));
    writer.unlock();
    open_read_only(&paths, Driver::Auto).unwrap();
}

#[test]
fn readers_coexist_and_keep_a_writer_out_until_the_last_is_gone() {
    let (_directory, paths) = volume();
    let [first, second] = FILE_DRIVERS.map(|driver| open_read_only(&paths, driver).unwrap());
    first.lock().unwrap();
    first.unlock();
    let writer = open(&paths, Driver::Auto).unwrap();
    assert!(matches!(writer.lock(), Err(Error::Locked { .. })));
    let _keeps_the_file_open = second.queue(1).unwrap();
    drop(second);
    writer.lock().unwrap();
}

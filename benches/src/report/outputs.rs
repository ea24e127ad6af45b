//! Writes a report's files, and no one else's.
//!
//! A ledger in the folder has the name and the SHA-256 of each file that a report wrote. Only a file
//! that still matches is replaced, or removed when a later report has no use for it.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::failure::{Failure, Result};
use crate::results::digest;

const LEDGER: &str = ".nearpage-report.json";

/// Names and hashes.
type Ledger = BTreeSet<(String, String)>;

pub(crate) fn is_report(folder: &Path) -> bool {
    folder.join(LEDGER).is_file()
}

/// `files` are names and contents. If one cannot be written without a loss, none is.
pub(super) fn write(folder: &Path, files: &[(String, String)]) -> Result<()> {
    let cannot = |error: io::Error| {
        Failure::Run(format!(
            "cannot write the report into {folder:?}: {error}\n  fix: choose another folder with --out"
        ))
    };
    let in_the_way = |name: &str| {
        Failure::Run(format!(
            "{:?} was not written by a report, or has been changed since\n  \
             fix: move it away, or choose another folder with --out",
            folder.join(name)
        ))
    };
    fs::create_dir_all(folder).map_err(cannot)?;
    let old: Ledger = match fs::read(folder.join(LEDGER)) {
        Ok(bytes) => serde_json::from_slice(&bytes).map_err(|_| in_the_way(LEDGER))?,
        Err(error) if error.kind() == ErrorKind::NotFound => Ledger::new(),
        Err(error) => return Err(cannot(error)),
    };
    let new = files.iter();
    let new: Ledger = (new.map(|(name, text)| entry(name, text.as_bytes()))).collect();
    let both = &old | &new;
    let is_ours = |name: &str| {
        let path = folder.join(name);
        !name.contains('/')
            && path.symlink_metadata().is_ok_and(|it| it.is_file())
            && fs::read(path).is_ok_and(|bytes| both.contains(&entry(name, &bytes)))
    };
    for (name, _) in files {
        if folder.join(name).symlink_metadata().is_ok() && !is_ours(name) {
            return Err(in_the_way(name));
        }
    }

    let record = |ledger: &Ledger| {
        let text = serde_json::to_string_pretty(ledger).expect("a ledger is plain data");
        replace(folder, LEDGER, &text).map_err(cannot)
    };
    // If the command is killed halfway, files of both reports are there.
    record(&both)?;
    for (name, text) in files {
        replace(folder, name, text).map_err(cannot)?;
    }
    for (name, _) in &old {
        if files.iter().all(|file| file.0 != *name) && is_ours(name) {
            fs::remove_file(folder.join(name)).map_err(cannot)?;
        }
    }
    record(&new)
}

fn entry(name: &str, bytes: &[u8]) -> (String, String) {
    (name.to_owned(), digest(bytes))
}

fn replace(folder: &Path, name: &str, text: &str) -> io::Result<()> {
    // A temporary file is private by default. This leaves it to the umask.
    let permissions = Permissions::from_mode(0o666);
    let mut file = (tempfile::Builder::new().permissions(permissions)).tempfile_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.persist(folder.join(name))?;
    Ok(())
}

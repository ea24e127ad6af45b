//! The place of a store that was given no `--path`.

use std::fs;
use std::path::{Path, PathBuf};

use crate::bench::volume::temporary_file;
use crate::failure::{Failure, Result};
use crate::interrupt::{self, RemoveOnExit};
use crate::terminal::text;

/// An empty file or folder in the current folder, which goes when this does.
pub(super) struct Temporary {
    path: PathBuf,
    _removal: RemoveOnExit,
}

impl Temporary {
    pub fn new(is_folder: bool) -> Result<Self> {
        let mut file = temporary_file()?;
        file.disable_cleanup(true);
        let (path, _removal) = (file.to_path_buf(), RemoveOnExit::new(&file));
        if is_folder {
            let made = fs::remove_file(&path).and_then(|()| fs::create_dir(&path));
            made.map_err(|error| {
                Failure::Run(format!(
                    "cannot create {path:?}: {error}\n  fix: pass --path"
                ))
            })?;
        }
        Ok(Self { path, _removal })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let path = &self.path;
        if let Err(error) = interrupt::remove(path)
            && path.exists()
        {
            text::tell("warning", format!("cannot remove {path:?}: {error}"));
        }
    }
}

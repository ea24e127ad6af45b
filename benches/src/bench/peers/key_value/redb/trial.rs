//! A file as redb would change it, with the changes kept in memory.
//!
//! redb does not show the tables of a file that needs recovery, and recovering it for real might
//! change somebody else's.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard};

use redb::{BackendError, StorageBackend};

#[derive(Debug)]
pub(super) struct Trial {
    file: File,
    changes: Mutex<Changes>,
}

#[derive(Debug)]
struct Changes {
    length: u64,
    /// Each with its offset, oldest first.
    writes: Vec<(u64, Vec<u8>)>,
}

impl Trial {
    pub fn new(file: File) -> io::Result<Self> {
        let (length, writes) = (file.metadata()?.len(), Vec::new());
        let changes = Mutex::new(Changes { length, writes });
        Ok(Self { file, changes })
    }

    fn changes(&self) -> MutexGuard<'_, Changes> {
        self.changes.lock().expect("no holder panics")
    }
}

impl StorageBackend for Trial {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.changes().length)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let on_file = self.file.metadata()?.len().saturating_sub(offset);
        let (head, tail) = out.split_at_mut(on_file.min(out.len() as u64) as usize);
        self.file.read_exact_at(head, offset)?;
        tail.fill(0);
        for (at, bytes) in &self.changes().writes {
            let start = offset.max(*at);
            let end = (offset + out.len() as u64).min(at + bytes.len() as u64);
            if start < end {
                let within = |base: u64| (start - base) as usize..(end - base) as usize;
                out[within(offset)].copy_from_slice(&bytes[within(*at)]);
            }
        }
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.changes().length = length;
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        self.changes().writes.push((offset, bytes.to_vec()));
        Ok(())
    }
}

//! The report of `nearpage nvme bind` and `unbind`.

use std::fmt::{self, Display, Formatter};

use nearpage_iodriver::drives::Handed;
use serde::Serialize;

use super::listing::Drive;

#[derive(Debug, Serialize)]
pub(super) struct Handover {
    drives: Vec<Entry>,
    user: Option<String>,
}

#[derive(Debug, Serialize)]
struct Entry {
    #[serde(flatten)]
    drive: Drive,
    was_moved: bool,
}

impl Handover {
    pub fn new(handed: Vec<Handed>, user: Option<String>) -> Self {
        let entry = |handed: Handed| Entry {
            drive: handed.drive.into(),
            was_moved: handed.was_moved,
        };
        Self {
            drives: handed.into_iter().map(entry).collect(),
            user,
        }
    }
}

impl Display for Handover {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        for Entry { drive, was_moved } in &self.drives {
            let when = if *was_moved { "now" } else { "already" };
            let driver = drive.driver.as_deref().unwrap_or_default();
            write!(out, "{} {when} has the driver {driver}", drive.address)?;
            let block_devices = drive.namespaces.iter().map(|it| &it.block_device);
            for (index, node) in block_devices.chain(&drive.group_device).enumerate() {
                let mark = if index == 0 { ':' } else { ',' };
                write!(out, "{mark} {}", node.display())?;
            }
            writeln!(out)?;
        }
        let bound = self.drives.iter().map(|entry| &entry.drive);
        let paths: String = (bound.filter(|drive| drive.group_device.is_some()))
            .map(|drive| format!(" --path {}", drive.address))
            .collect();
        if !paths.is_empty() {
            writeln!(out, "Run with: --io vfio{paths}")?;
        }
        self.user.iter().try_for_each(|user| {
            // That file's way to name a user by number.
            let mark = user.parse::<u32>().map_or("", |_| ":");
            writeln!(
                out,
                "The user {user} may now open these drives, and needs a memlock limit \
                 (`ulimit -l`) of the pool's size, 16 MiB, and 2 MiB for each CPU.\n\
                 To lift it from the next login, add to /etc/security/limits.conf:\n  \
                 {mark}{user} - memlock unlimited"
            )
        })
    }
}

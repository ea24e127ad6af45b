//! The report of `nearpage nvme list`.

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;

use nearpage_iodriver::drives::{self, Listed, State};
use serde::Serialize;

use crate::terminal::output::{Row, write_rows};
use crate::terminal::text::one_line;
use crate::terminal::units::format_size;

#[derive(Debug, Serialize)]
pub(super) struct Listing {
    drives: Vec<Entry>,
}

#[derive(Debug, Serialize)]
struct Entry {
    #[serde(flatten)]
    drive: Drive,
    /// `None` where that cannot be told.
    is_free: Option<bool>,
    obstacle: Option<Obstacle>,
    vfio_obstacle: Option<Obstacle>,
}

#[derive(Debug, Serialize)]
pub(super) struct Drive {
    pub address: String,
    pci_id: String,
    model: Option<String>,
    serial: Option<String>,
    node: Option<u32>,
    pub driver: Option<String>,
    iommu_group: Option<u32>,
    pub group_device: Option<PathBuf>,
    controller: Option<PathBuf>,
    pub namespaces: Vec<Namespace>,
}

#[derive(Debug, Serialize)]
pub(super) struct Namespace {
    id: u32,
    pub block_device: PathBuf,
    generic_device: Option<PathBuf>,
    bytes: u64,
    block_bytes: u32,
}

#[derive(Debug, Serialize)]
struct Obstacle {
    reason: String,
    fix: String,
}

impl Listing {
    pub fn new(listed: Vec<Listed>) -> Self {
        let entry = |listed: Listed| {
            let (is_free, obstacle) = match listed.state {
                State::Free => (Some(true), None),
                State::Taken(obstacle) => (Some(false), Some(obstacle.into())),
                State::Unknown(obstacle) => (None, Some(obstacle.into())),
                _ => (None, None),
            };
            Entry {
                drive: listed.drive.into(),
                is_free,
                obstacle,
                vfio_obstacle: listed.vfio_obstacle.map(Obstacle::from),
            }
        };
        Self {
            drives: listed.into_iter().map(entry).collect(),
        }
    }
}

impl From<drives::Drive> for Drive {
    fn from(drive: drives::Drive) -> Self {
        let namespace = |namespace: drives::Namespace| Namespace {
            id: namespace.id,
            block_device: namespace.block_device,
            generic_device: namespace.generic_device,
            bytes: namespace.bytes,
            block_bytes: namespace.block_bytes,
        };
        Self {
            group_device: drive.group_device(),
            address: drive.address,
            pci_id: drive.pci_id,
            model: drive.model,
            serial: drive.serial,
            node: drive.node.map(|node| node.0),
            driver: drive.driver,
            iommu_group: drive.iommu_group,
            controller: drive.controller,
            namespaces: drive.namespaces.into_iter().map(namespace).collect(),
        }
    }
}

impl From<drives::Obstacle> for Obstacle {
    fn from(obstacle: drives::Obstacle) -> Self {
        Self {
            reason: obstacle.reason,
            fix: obstacle.fix,
        }
    }
}

impl Entry {
    fn rows(&self) -> Vec<Row> {
        let drive = &self.drive;
        let with_node = |text: String, node: &Option<PathBuf>| match node {
            Some(node) => format!("{text}, {}", node.display()),
            None => text,
        };
        let or = |number: Option<u32>, word: &str| number.map_or(word.into(), |it| it.to_string());
        let model = match (&drive.model, &drive.serial) {
            (Some(model), Some(serial)) => format!("{model}, serial {serial}"),
            (Some(model), None) => model.clone(),
            (None, _) => format!("PCI id {}", drive.pci_id),
        };
        let driver = drive.driver.clone().unwrap_or("none".into());
        let group = or(drive.iommu_group, "none");
        let mut rows = vec![
            ("drive", drive.address.clone()),
            ("model", one_line(&model)),
            ("node", or(drive.node, "unknown")),
            ("driver", with_node(driver, &drive.controller)),
            ("IOMMU group", with_node(group, &drive.group_device)),
        ];
        for namespace in &drive.namespaces {
            let text = format!(
                "{}: {} in blocks of {}, {}",
                namespace.id,
                format_size(namespace.bytes),
                format_size(namespace.block_bytes.into()),
                namespace.block_device.display()
            );
            rows.push(("namespace", with_node(text, &namespace.generic_device)));
        }
        let state = match (&self.obstacle, self.is_free) {
            (None, _) => "free".to_owned(),
            (Some(obstacle), Some(_)) => format!("not free: {}", one_line(&obstacle.reason)),
            (Some(obstacle), None) => format!("unknown: {obstacle}"),
        };
        rows.push(("state", state));
        rows.extend((self.vfio_obstacle.iter()).map(|it| ("no vfio", it.to_string())));
        rows
    }
}

impl Display for Obstacle {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "{}\nfix: {}", one_line(&self.reason), self.fix)
    }
}

impl Display for Listing {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        if self.drives.is_empty() {
            return writeln!(out, "There is no NVMe drive on the PCI bus.");
        }
        self.drives.iter().try_for_each(|entry| {
            write_rows(out, entry.rows())?;
            writeln!(out)
        })
    }
}

//! The devices of a volume, and the records that describe them. The format is in docs/format.md.

mod catalog;
mod codec;
mod geometry;
mod label;
mod lock;
mod ranges;
mod records;
mod room;
mod root;
mod space;
mod survey;

use std::sync::{Arc, Mutex, OnceLock};

use nearpage_iodriver::{Blocking, Storage};

pub(crate) use self::catalog::{MAX_NAME_BYTES, RelationRecord};
pub(crate) use self::geometry::{Geometry, MAX_DEVICES, MAX_EXTENT_BYTES, MAX_PAGES, Place, Span};
use self::label::LABEL_OFFSETS;
pub(crate) use self::label::{Label, is_page_size};
pub(crate) use self::lock::VolumeLock;
pub(crate) use self::records::Contents;
use self::room::CatalogRoom;
use self::root::Root;
pub(crate) use self::space::{Growth, Space};
pub(crate) use self::survey::Survey;
use crate::{Error, Result};

/// The start of each device, which extents never use.
const HEADER_REGION_BYTES: u64 = 64 << 10;

/// What opening found in the volume.
#[derive(Clone, Debug, Default)]
pub struct Recovery {
    was_interrupted: bool,
    emptied: Vec<String>,
    repairs: Vec<String>,
}

impl Recovery {
    /// Whether the last engine on this volume ended without closing it.
    pub fn was_interrupted(&self) -> bool {
        self.was_interrupted
    }

    /// The relations that had been changed since the last clean close, and are now empty.
    pub fn emptied(&self) -> &[String] {
        &self.emptied
    }

    /// Each of the volume's own records that was unreadable and was rewritten from its twin.
    pub fn repairs(&self) -> &[String] {
        &self.repairs
    }
}

pub(crate) struct Volume {
    pub storage: Arc<dyn Storage>,
    pub label: Label,
    pub space: Space,
    pub room: CatalogRoom,
    /// The newest root. Held while the records are written.
    root: Mutex<Root>,
    /// After a failed flush nobody knows what the device holds, and a retry may claim success.
    failure: OnceLock<Error>,
}

type Opened = (Volume, Contents, Recovery);

impl Volume {
    /// Makes a volume on empty devices.
    pub fn create(storage: &Arc<dyn Storage>, label: Label, extent_bytes: u64) -> Result<Opened> {
        let devices = 0..storage.devices().len();
        let attempt = || {
            let space = Space::new(storage, extent_bytes, Vec::new())?;
            devices
                .clone()
                .try_for_each(|index| storage.allocate(index, 0, HEADER_REGION_BYTES))?;
            let room = CatalogRoom::create(&space, devices.len())?;
            let root = Root::before_the_first(label.volume, devices.len(), room.areas());
            let volume = Self::new(storage, label, space, room, root);
            let contents = Contents {
                relations: Vec::new(),
                next_id: 1,
            };
            volume.records().write_catalog(|| &contents)?;
            volume.write_labels()?;
            Ok((volume, contents, Recovery::default()))
        };
        // Half a volume would pass for someone else's data at the next try.
        attempt().inspect_err(|_| {
            devices
                .clone()
                .for_each(|index| drop(storage.truncate(index, 0)))
        })
    }

    /// Takes up a surveyed volume, and records that it is open.
    pub fn reopen(storage: &Arc<dyn Storage>, survey: Survey, extent_bytes: u64) -> Result<Opened> {
        let Survey {
            label,
            root,
            mut relations,
            repairs,
            label_repairs,
        } = survey;
        let mut recovery = Recovery {
            was_interrupted: root.is_open,
            emptied: Vec::new(),
            repairs,
        };
        let mut used = root.areas.to_vec();
        for relation in &mut relations {
            used.extend(relation.spans(label.page_size));
            if std::mem::take(&mut relation.marked) {
                recovery.emptied.push(relation.name.clone());
            }
        }
        let space = Space::new(storage, extent_bytes, used)?;
        let room = CatalogRoom::reopen(&root, &relations);
        let contents = Contents {
            relations,
            next_id: root.id_limit,
        };
        let volume = Self::new(storage, label, space, room, root);
        for (Place { device, offset }, block) in label_repairs {
            Blocking::new(&**storage)?.write(device, offset, &block)?;
            let name = volume.device_name(device);
            let repair = format!("one label on {name} was unreadable");
            recovery.repairs.push(repair);
        }
        volume.records().write_catalog(|| &contents)?;
        Ok((volume, contents, recovery))
    }

    fn new(
        storage: &Arc<dyn Storage>,
        label: Label,
        space: Space,
        room: CatalogRoom,
        root: Root,
    ) -> Self {
        let (storage, root) = (Arc::clone(storage), Mutex::new(root));
        Self {
            storage,
            label,
            space,
            room,
            root,
            failure: OnceLock::new(),
        }
    }

    fn write_labels(&self) -> Result<()> {
        let mut io = Blocking::new(&*self.storage)?;
        for device in 0..self.storage.devices().len() {
            let block = Label {
                index: device as u32,
                ..self.label
            }
            .encode();
            LABEL_OFFSETS
                .iter()
                .try_for_each(|&offset| io.write(device, offset as u64, &block))?;
        }
        self.flush_with(&mut io)
    }

    pub fn device_name(&self, device: usize) -> &str {
        &self.storage.devices()[device].name
    }

    /// Makes every completed write durable.
    pub fn flush(&self) -> Result<()> {
        // Under the lock, so that no flush can report success before a failed one is noted.
        let _records = self.records();
        self.flush_with(&mut Blocking::new(&*self.storage)?)
    }

    fn flush_with(&self, io: &mut Blocking) -> Result<()> {
        self.unless_failed(|| {
            Ok((0..self.storage.devices().len()).try_for_each(|index| io.flush(index))?)
        })
    }

    /// Runs a step whose failure leaves the devices in doubt, and so ends all such steps.
    fn unless_failed(&self, step: impl FnOnce() -> Result<()>) -> Result<()> {
        if let Some(failure) = self.failure.get() {
            return Err(failure.clone());
        }
        step().map_err(|error| self.failure.get_or_init(|| error).clone())
    }
}

//! Finds out what a set of devices holds. Nothing here writes.

use nearpage_iodriver::{Blocking, Storage};

use super::catalog::{self, RelationRecord};
use super::codec::BLOCK_BYTES;
use super::geometry::{Place, Span};
use super::label::Label;
use super::root::{Root, slot_of};
use crate::page::crc32c;
use crate::{Error, Result};

/// Both labels and both roots.
const HEADER_BYTES: usize = 4 * BLOCK_BYTES;

/// An existing volume, as its newest whole root describes it.
pub(crate) struct Survey {
    pub label: Label,
    pub(super) root: Root,
    pub(super) relations: Vec<RelationRecord>,
    /// Damage that the other copy made up for.
    pub(super) repairs: Vec<String>,
    /// Each damaged label, with the block that belongs there.
    pub(super) label_repairs: Vec<(Place, Vec<u8>)>,
}

impl Survey {
    pub fn into_names(self) -> Vec<String> {
        self.relations
            .into_iter()
            .map(|relation| relation.name)
            .collect()
    }

    /// `None` if every device is empty.
    pub fn of(storage: &dyn Storage) -> Result<Option<Self>> {
        let count = storage.devices().len();
        let sizes = (0..count)
            .map(|index| storage.size(index))
            .collect::<Result<Vec<u64>, _>>()?;
        if sizes.iter().all(|&size| size == 0) {
            return Ok(None);
        }
        let mut reader = Surveyor {
            storage,
            io: Blocking::new(storage)?,
            sizes,
            label_repairs: Vec::new(),
        };
        let (label, slots) = reader.headers()?;
        let (root, mut relations, repairs) = reader.newest_whole(label, &slots)?;
        for relation in &mut relations {
            relation.marked |= root.marks.contains(&relation.id);
            if relation.marked {
                relation.empty();
            }
            relation
                .spans(label.page_size)
                .try_for_each(|span| reader.check_holds(span))?;
        }
        Ok(Some(Self {
            label,
            root,
            relations,
            repairs,
            label_repairs: reader.label_repairs,
        }))
    }
}

type Slots = [Option<Root>; 2];

struct Surveyor<'a> {
    storage: &'a dyn Storage,
    io: Blocking,
    sizes: Vec<u64>,
    label_repairs: Vec<(Place, Vec<u8>)>,
}

impl Surveyor<'_> {
    fn name(&self, device: usize) -> String {
        self.storage.devices()[device].name.clone()
    }

    fn damaged(&self, device: usize, reason: impl Into<String>) -> Error {
        Error::DamagedVolume {
            device: self.name(device),
            reason: reason.into(),
        }
    }

    fn wrong(&self, device: usize, reason: impl Into<String>) -> Error {
        Error::WrongDevice {
            device: self.name(device),
            reason: reason.into(),
        }
    }

    fn check_holds(&self, span: Span) -> Result<()> {
        let (device, needed) = (span.place.device, span.end());
        let size = self.sizes[device];
        if size < needed {
            let reason =
                format!("it was cut short: it has {size} bytes and needs at least {needed}");
            return Err(self.damaged(device, reason));
        }
        Ok(())
    }

    fn header(&mut self, device: usize) -> Result<(Label, Slots)> {
        let mut header = vec![0; HEADER_BYTES];
        let whole_blocks = self.sizes[device].min(HEADER_BYTES as u64) as usize / BLOCK_BYTES;
        if whole_blocks > 0 {
            self.io
                .read(device, 0, &mut header[..whole_blocks * BLOCK_BYTES])?;
        }
        let label = Label::decode(&header, &self.name(device))?;
        if let Some((offset, block)) = Label::repair(&header) {
            self.label_repairs.push((Place { device, offset }, block));
        }
        Ok((
            label,
            [0, 1].map(|slot| Root::decode(&header, slot, label.volume)),
        ))
    }

    /// Checks that the devices are all those of one volume, in order.
    fn headers(&mut self) -> Result<(Label, Vec<Slots>)> {
        let count = self.sizes.len();
        let mut headers = Vec::new();
        for device in (0..count)
            .filter(|&device| self.sizes[device] > 0)
            .collect::<Vec<_>>()
        {
            headers.push(self.header(device)?);
        }
        if let Some(empty) = self.sizes.iter().position(|&size| size == 0) {
            return Err(self.wrong(empty, "is empty, while the other devices hold a volume"));
        }
        let first = headers[0].0;
        for (device, (label, slots)) in headers.iter().enumerate() {
            if (Label {
                index: first.index,
                ..*label
            }) != first
            {
                return Err(self.wrong(device, format!("is not of the volume on {}", self.name(0))));
            }
            let Some(root) = slots.iter().flatten().next() else {
                return Err(self.damaged(device, "both of its roots are unreadable"));
            };
            if root.devices > count {
                let is_named = |index: &u32| headers.iter().any(|(label, _)| label.index == *index);
                let missing = (0..).find(|index| !is_named(index)).unwrap_or(0) + 1;
                let (name, all) = (self.name(device), root.devices);
                let reason = format!(
                    "the volume on {name} has {all} devices, and number {missing} is missing"
                );
                return Err(Error::MissingDevice { reason });
            }
        }
        for (device, (label, _)) in headers.iter().enumerate() {
            if label.index as usize != device {
                let (is, given) = (u64::from(label.index) + 1, device + 1);
                let reason =
                    format!("is device number {is} of its volume, but was named as number {given}");
                return Err(self.wrong(device, reason));
            }
        }
        Ok((first, headers.into_iter().map(|(_, slots)| slots).collect()))
    }

    /// A root counts once every device has it. Each update writes two in a row, so the one before
    /// is either the same state or that before an update which never finished.
    fn newest_whole(
        &mut self,
        label: Label,
        slots: &[Slots],
    ) -> Result<(Root, Vec<RelationRecord>, Vec<String>)> {
        let newest_of = |device: &usize| {
            slots[*device]
                .iter()
                .flatten()
                .map(|root| root.generation)
                .max()
        };
        let behind = (0..slots.len()).min_by_key(newest_of).unwrap_or(0);
        let complete = newest_of(&behind).unwrap_or(0);
        if (0..slots.len()).any(|device| newest_of(&device) > Some(complete + 1)) {
            return Err(self.wrong(behind, "is an older copy than the volume's other devices"));
        }
        let mut repairs: Vec<String> = (0..slots.len())
            .filter(|&device| slots[device].contains(&None))
            .map(|device| format!("one root on {} was unreadable", self.name(device)))
            .collect();
        let mut failure = self.damaged(behind, "it has no usable root");
        for generation in [complete, complete.saturating_sub(1)] {
            let mut roots = slots
                .iter()
                .filter_map(|device| device[slot_of(generation)].as_ref());
            if let Some(root) =
                roots.find(|root| root.generation == generation && root.devices == slots.len())
            {
                match self.catalog(label, root) {
                    Ok(relations) => return Ok((root.clone(), relations, repairs)),
                    Err(error) => failure = error,
                }
                let device = self.name(root.area().place.device);
                repairs.push(format!("one catalog on {device} was unreadable"));
            }
        }
        Err(failure)
    }

    fn catalog(&mut self, label: Label, root: &Root) -> Result<Vec<RelationRecord>> {
        root.areas
            .iter()
            .try_for_each(|&area| self.check_holds(area))?;
        let Place { device, offset } = root.area().place;
        let mut bytes = vec![0; (root.catalog_bytes as usize).next_multiple_of(BLOCK_BYTES)];
        self.io.read(device, offset, &mut bytes)?;
        bytes.truncate(root.catalog_bytes as usize);
        (crc32c(&bytes) == root.catalog_checksum)
            .then(|| catalog::decode(&bytes, label.page_size, self.sizes.len()))
            .flatten()
            .filter(|relations| relations.iter().all(|relation| relation.id < root.id_limit))
            .ok_or_else(|| {
                self.damaged(
                    device,
                    format!("its catalog at byte {offset} is unreadable"),
                )
            })
    }
}

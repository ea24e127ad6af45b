//! The records of the log. Each has a type, a length, a stamp and a relation. A page record holds the
//! edits that a change made. A catalog record changes the stored catalog.

use std::ops::Range;

use crate::volume::{Label, Reader, Roles, StoredExtent, Writer};

/// A reader that does not know a type with this bit must refuse the log. It skips any other.
const MUST_UNDERSTAND: u8 = 0x80;
const INIT: u8 = 0x81;
const WRITE: u8 = 0x82;
const ALLOCATE: u8 = 0x83;
const FREE: u8 = 0x84;
const EXTENT: u8 = 0x85;
const DEFINE: u8 = 0x86;
const TRUNCATE: u8 = 0x87;
const DROP: u8 = 0x88;
const MARK: u8 = 0x89;
const DIRECT: u8 = 0x8a;

const HEAD_BYTES: usize = 21;
/// What a page's record takes before its edits, a range before its bytes, and a move.
pub(crate) const PAGE_HEAD_BYTES: usize = HEAD_BYTES + 12;
pub(crate) const RANGE_HEAD_BYTES: usize = 4;
pub(crate) const MOVE_BYTES: usize = 8;
/// The most that a record holds, since its length has 32 bits.
pub(crate) const MAX_BODY_BYTES: usize = u32::MAX as usize;

#[inline]
fn head(kind: u8, body_bytes: usize, stamp: u64, relation: u64) -> [u8; HEAD_BYTES] {
    let mut head = [kind; HEAD_BYTES];
    head[1..5].copy_from_slice(&(body_bytes as u32).to_le_bytes());
    head[5..13].copy_from_slice(&stamp.to_le_bytes());
    head[13..].copy_from_slice(&relation.to_le_bytes());
    head
}

/// A change to the catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CatalogChange<'a> {
    Allocate {
        page: u64,
    },
    Free {
        page: u64,
    },
    Extent {
        index: u64,
        extent: StoredExtent,
    },
    /// A relation's whole entry in the catalog, when it is created or made logged.
    Define(&'a [u8]),
    Truncate {
        pages: u64,
    },
    Drop,
    /// An unlogged relation is about to change, so a recovery must empty it.
    Mark,
}

impl CatalogChange<'_> {
    /// The size of its record.
    #[inline]
    pub fn bytes(self) -> usize {
        HEAD_BYTES
            + match self {
                Self::Allocate { .. } | Self::Free { .. } | Self::Truncate { .. } => 8,
                Self::Extent { .. } => 20,
                Self::Define(entry) => entry.len(),
                Self::Drop | Self::Mark => 0,
            }
    }

    pub fn encode(self, stamp: u64, relation: u64, out: &mut Writer) {
        let head = |kind: u8| head(kind, self.bytes() - HEAD_BYTES, stamp, relation);
        match self {
            Self::Allocate { page } => out.bytes(&head(ALLOCATE)).u64(page),
            Self::Free { page } => out.bytes(&head(FREE)).u64(page),
            Self::Extent { index, extent } => {
                extent.encode(out.bytes(&head(EXTENT)).u64(index));
                out
            }
            Self::Define(entry) => out.bytes(&head(DEFINE)).bytes(entry),
            Self::Truncate { pages } => out.bytes(&head(TRUNCATE)).u64(pages),
            Self::Drop => out.bytes(&head(DROP)),
            Self::Mark => out.bytes(&head(MARK)),
        };
    }
}

/// What a page's record starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Base {
    /// The page as the record before it left it.
    Previous = WRITE,
    /// The page is new.
    Zeros = INIT,
    /// The page is new, and was durable in its own place before the record was written.
    Stored = DIRECT,
}

impl Base {
    /// `None` if `kind` is not the type of a page's record.
    #[inline]
    pub fn of(kind: u8) -> Option<Self> {
        [Self::Previous, Self::Zeros, Self::Stored]
            .into_iter()
            .find(|base| *base as u8 == kind)
    }
}

/// The head of a page's record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PageChange {
    pub base: Base,
    pub page: u64,
    /// The checksum of the page's body after the change.
    pub checksum: u32,
}

impl PageChange {
    /// Starts a record, whose edits will take `edit_bytes`.
    #[inline]
    pub fn encode(self, stamp: u64, relation: u64, edit_bytes: usize, out: &mut Writer) {
        let body_bytes = PAGE_HEAD_BYTES - HEAD_BYTES + edit_bytes;
        let mut bytes = [0; PAGE_HEAD_BYTES];
        bytes[..HEAD_BYTES].copy_from_slice(&head(self.base as u8, body_bytes, stamp, relation));
        bytes[HEAD_BYTES..][..8].copy_from_slice(&self.page.to_le_bytes());
        bytes[HEAD_BYTES + 8..].copy_from_slice(&self.checksum.to_le_bytes());
        out.bytes(&bytes);
    }

    #[inline]
    pub fn encode_range(offset: usize, bytes: &[u8], out: &mut Writer) {
        debug_assert!(!bytes.is_empty(), "a length of 0 marks a move");
        out.u16(offset as u16).u16(bytes.len() as u16).bytes(bytes);
    }

    #[inline]
    pub fn encode_move(from: Range<usize>, to: usize, out: &mut Writer) {
        let fields = [to, 0, from.start, from.len()].map(|field| (field as u16).to_le_bytes());
        out.bytes(fields.as_flattened());
    }
}

/// One step of a page's record. Offsets are in the payload.
pub(crate) enum Edit<'a> {
    Set { offset: usize, bytes: &'a [u8] },
    Move { from: Range<usize>, to: usize },
}

impl Edit<'_> {
    fn end(&self) -> usize {
        match self {
            Self::Set { offset, bytes } => offset + bytes.len(),
            Self::Move { from, to } => from.end.max(to + from.len()),
        }
    }

    pub fn apply(self, payload: &mut [u8]) {
        match self {
            Self::Set { offset, bytes } => payload[offset..][..bytes.len()].copy_from_slice(bytes),
            Self::Move { from, to } => payload.copy_within(from, to),
        }
    }
}

/// The encoded edits of a page's record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Edits<'a>(pub &'a [u8]);

impl<'a> Iterator for Edits<'a> {
    type Item = Edit<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut input = Reader(self.0);
        let (offset, length) = (input.u16()?.into(), input.u16()?.into());
        let edit = if length > 0 {
            Edit::Set {
                offset,
                bytes: input.bytes(length)?,
            }
        } else {
            let (from, length) = (usize::from(input.u16()?), usize::from(input.u16()?));
            Edit::Move {
                from: from..from + length,
                to: offset,
            }
        };
        self.0 = input.0;
        Some(edit)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Body<'a> {
    Page(PageChange, Edits<'a>),
    Catalog(CatalogChange<'a>),
    /// The record has a type that this version does not know, and may skip.
    Other(u8),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Record<'a> {
    pub stamp: u64,
    pub relation: u64,
    pub body: Body<'a>,
    /// Its size in the log.
    pub bytes: usize,
}

/// Why records cannot be replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReplayError {
    Malformed,
    /// They contradict the catalog.
    Impossible,
    /// They rely on pages that were flushed after the superblock was written.
    AheadOfSuperblock,
    UnknownType(u8),
}

/// What a record must agree with to be well-formed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RecordLimits {
    pub page_size: u32,
    pub payload_size: usize,
    pub roles: Roles,
    /// The generation of the superblock that they are replayed from.
    pub generation: u64,
}

impl RecordLimits {
    pub fn of(label: &Label, roles: Roles, generation: u64) -> Self {
        Self {
            generation,
            page_size: label.page_size,
            payload_size: label.payload_size(),
            roles,
        }
    }
}

impl<'a> Record<'a> {
    /// The records of `bytes`, up to and including the first error.
    pub fn all(
        bytes: &'a [u8],
        limits: RecordLimits,
    ) -> impl Iterator<Item = Result<Self, ReplayError>> {
        let mut input = Reader(bytes);
        std::iter::from_fn(move || {
            let record = (!input.0.is_empty()).then(|| Self::decode(&mut input, limits))?;
            let record =
                record
                    .ok_or(ReplayError::Malformed)
                    .and_then(|record| match record.body {
                        Body::Other(kind) if kind & MUST_UNDERSTAND != 0 => {
                            Err(ReplayError::UnknownType(kind))
                        }
                        _ => Ok(record),
                    });
            if record.is_err() {
                input.0 = &[];
            }
            Some(record)
        })
    }

    fn decode(input: &mut Reader<'a>, limits: RecordLimits) -> Option<Self> {
        let (kind, length) = (input.u8()?, input.u32()? as usize);
        let (stamp, relation) = (input.u64()?, input.u64()?);
        let mut fields = Reader(input.bytes(length)?);
        let body = match kind {
            INIT | WRITE | DIRECT => {
                let change = PageChange {
                    base: Base::of(kind)?,
                    page: fields.u64()?,
                    checksum: fields.u32()?,
                };
                let (edits, mut rest) = (Edits(fields.0), Edits(fields.0));
                let fit = rest.all(|edit| edit.end() <= limits.payload_size);
                (fit && rest.0.is_empty() && stamp > 0).then_some(Body::Page(change, edits))?
            }
            ALLOCATE..=MARK => {
                let change = Self::decode_catalog_change(kind, fields, limits)?;
                (change.bytes() == HEAD_BYTES + length).then_some(Body::Catalog(change))?
            }
            _ => Body::Other(kind),
        };
        Some(Self {
            stamp,
            relation,
            body,
            bytes: HEAD_BYTES + length,
        })
    }

    fn decode_catalog_change(
        kind: u8,
        mut fields: Reader<'a>,
        limits: RecordLimits,
    ) -> Option<CatalogChange<'a>> {
        Some(match kind {
            ALLOCATE => CatalogChange::Allocate {
                page: fields.u64()?,
            },
            FREE => CatalogChange::Free {
                page: fields.u64()?,
            },
            EXTENT => CatalogChange::Extent {
                index: fields.u64()?,
                extent: StoredExtent::decode(&mut fields, limits.roles)?,
            },
            DEFINE => CatalogChange::Define(fields.0),
            TRUNCATE => CatalogChange::Truncate {
                pages: fields.u64()?,
            },
            DROP => CatalogChange::Drop,
            _ => CatalogChange::Mark,
        })
    }
}

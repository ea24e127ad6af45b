//! Verifying the structures of a volume that is not open.

use nearpage::{Inspection, RelationSummary, Result};

use crate::audit::{Audit, Shape};
use crate::structure::damaged;
use crate::{btree, heap};

/// Verifies the tree or heap in a relation of a volume that is not open. `None` if it is neither.
///
/// The first fault is an [`Error::DamagedStructure`](nearpage::Error::DamagedStructure).
pub fn verify(inspection: &Inspection, relation: &RelationSummary) -> Result<Option<Shape>> {
    let (name, tag) = (&relation.name, relation.kind);
    let verifier = if btree::KIND.matches(name, tag)? {
        btree::verify
    } else if heap::KIND.matches(name, tag)? {
        heap::verify
    } else {
        return Ok(None);
    };
    let read = |number: u64| {
        let page = inspection.page(name, number)?;
        let fails = || damaged(name, number, "its checksum fails");
        page.is_sound.then_some(page.payload).ok_or_else(fails)
    };
    Audit::run(name, relation.pages, &read, verifier).map(Some)
}

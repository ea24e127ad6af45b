//! What the tree and the heap have in common: a tagged relation whose page 0 is made on first use.

use nearpage::{Change, Engine, Error, PageMut, Relation, RelationOptions, Result};

/// The tree's root, and the root of the heap's map. A relation without it holds nothing.
pub(crate) const ROOT: u64 = 0;

pub(crate) fn check_kind(relation: &Relation, kind: u32, expected: &'static str) -> Result<()> {
    if relation.kind() == kind {
        return Ok(());
    }
    Err(Error::wrong_kind(
        relation.name(),
        relation.kind(),
        expected,
    ))
}

pub(crate) fn find_or_create(engine: &Engine, name: &str, kind: u32) -> Result<Relation> {
    engine.open_or_create_with(name, &RelationOptions::new().kind(kind))
}

/// `None` for a page that is free or past the end.
#[inline]
pub(crate) fn if_present<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Error::PageFree { .. } | Error::PageOutOfRange { .. }) => Ok(None),
        Err(error) => Err(error),
    }
}

/// For a change that has found no root.
pub(crate) fn allocate_root<'c>(
    change: &'c Change<'_>,
    relation: &Relation,
) -> Result<PageMut<'c>> {
    let page = change.allocate(relation)?;
    // Another change is making it.
    (page.number().get() == ROOT)
        .then_some(page)
        .ok_or_else(|| change.fail(Error::Restart))
}

/// Inside a change this may only mean that the pages read do not fit together, which the engine
/// finds out before it passes the error on.
#[cold]
pub(crate) fn damaged(relation: &str, page: u64, reason: impl Into<String>) -> Error {
    Error::damaged_structure(relation, page, reason)
}

pub(crate) fn check_size(what: &'static str, bytes: usize, limit: usize) -> Result<()> {
    if bytes > limit {
        return Err(Error::too_large(what, bytes, limit));
    }
    Ok(())
}

/// Runs steps that must not be left half done, even by a caller that ignores their error.
#[inline]
pub(crate) fn whole<T>(change: &Change<'_>, steps: impl FnOnce() -> Result<T>) -> Result<T> {
    steps().map_err(|error| change.fail(error))
}

/// The error of an update that reaches past a value's end.
pub(crate) fn check_within(
    relation: &Relation,
    offset: usize,
    bytes: usize,
    length: usize,
) -> Result<()> {
    if offset.checked_add(bytes).is_some_and(|end| end <= length) {
        return Ok(());
    }
    let reason = format!("{bytes} bytes at offset {offset} reach past a value of {length} bytes");
    Err(Error::invalid_input(relation.name(), reason))
}

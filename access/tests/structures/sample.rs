//! Small structures to damage.

use nearpage::{Engine, Relation, Worker};
use nearpage_access::{BTree, Heap, RowId};

use crate::support::*;

pub const KEYS: u16 = 400;

/// A tree and a heap with every kind of page and cell.
pub struct Sample {
    pub tree: BTree,
    pub heap: Heap,
    pub worker: Worker,
    pub ids: Vec<RowId>,
}

pub fn key(number: u16) -> Vec<u8> {
    [
        &number.to_be_bytes()[..],
        &vec![0; usize::from(number % 3) * 5],
    ]
    .concat()
}

impl Sample {
    pub fn new(engine: &Engine) -> Self {
        let (tree, heap, worker) = parts(engine);
        let value = |number: u16| vec![1; if number % 100 == 99 { 6000 } else { 40 }];
        tree.load(
            &worker,
            (0..KEYS).map(|number| (key(number), value(number))),
        )
        .unwrap();
        let ids = commit(&worker, |change| {
            let ids = heap.insert_many(change, &(0..KEYS).map(value).collect::<Vec<_>>())?;
            heap.replace(change, ids[1], &[2; 1500])?;
            ids[10..30]
                .iter()
                .try_for_each(|&id| heap.remove(change, id).map(drop))?;
            Ok(ids)
        });
        Self {
            tree,
            heap,
            worker,
            ids,
        }
    }

    pub fn page(&self, relation: &Relation, page: u64) -> Vec<u8> {
        self.worker
            .read(relation, page, <[u8]>::to_vec)
            .unwrap_or_default()
    }

    pub fn write(&self, relation: &Relation, page: u64, offset: usize, bytes: &[u8]) {
        commit(&self.worker, |change| {
            change
                .write(relation, page)
                .map(|mut page| page.write(offset, bytes))
        });
    }
}

//! Seeded operations on a heap and on a map of ids, which must agree.

use fastrand::Rng;
use nearpage::{Error, Strategy, Worker};
use nearpage_access::{Heap, RowId};

use crate::support::*;

struct Run {
    heap: Heap,
    worker: Worker,
    model: Rows,
    random: Rng,
}

impl Run {
    /// Mostly one that exists. Those near it are stale, or name a moved row or another kind of page.
    fn id(&mut self) -> RowId {
        let random = &mut self.random;
        let existing = self.model.keys().nth(random.usize(..=self.model.len()));
        let number = match (existing, random.u8(..20)) {
            (Some(&id), 4..) => return id,
            (_, 0) => random.u64(..),
            _ => random.u64(..self.heap.relation().pages() + 2) << 16 | random.u64(..8),
        };
        RowId::from_bytes(&number.to_be_bytes()).unwrap()
    }

    fn row(&mut self) -> Vec<u8> {
        let size = self.heap.relation().payload_size();
        let length = value_length(&mut self.random, (size / 2 - 12).min(16_383), size);
        noise(&mut self.random, length)
    }

    fn insert(&mut self, count: usize) {
        let rows: Vec<_> = (0..count).map(|_| self.row()).collect();
        let ids = commit(&self.worker, |change| match &rows[..] {
            [row] => Ok(vec![self.heap.insert(change, row)?]),
            rows => self.heap.insert_many(change, rows),
        });
        assert_eq!(ids.len(), count);
        for (id, row) in ids.into_iter().zip(rows) {
            assert!(self.model.insert(id, row).is_none());
        }
    }

    fn delete(&mut self, id: RowId) {
        let existed = commit(&self.worker, |change| self.heap.remove(change, id));
        assert_eq!(existed, self.model.remove(&id).is_some());
    }

    fn replace(&mut self, id: RowId) {
        let row = self.row();
        let existed = commit(&self.worker, |change| self.heap.replace(change, id, &row));
        assert_eq!(
            existed,
            self.model.get_mut(&id).map(|old| *old = row).is_some()
        );
    }

    fn update(&mut self, id: RowId) {
        let length = self.model.get(&id).map_or(0, Vec::len);
        let offset = self.random.usize(..=length);
        let count = self.random.usize(..=length - offset);
        let bytes = noise(&mut self.random, count);
        let existed = commit(&self.worker, |change| {
            self.heap.update(change, id, offset, &bytes)
        });
        assert_eq!(existed, self.model.contains_key(&id));
        if let Some(row) = self.model.get_mut(&id) {
            row[offset..][..count].copy_from_slice(&bytes);
        }
    }

    fn get(&self, id: RowId) {
        let (heap, worker, buffer) = (&self.heap, &self.worker, &mut vec![7; 9]);
        let expected = self.model.get(&id).map(Vec::as_slice);
        assert!(heap.get(worker, id, buffer).unwrap() == expected);
        assert!(worker.run(heap.get_async(worker, id, buffer)).unwrap() == expected);
        assert!(commit(worker, |change| Ok(heap
            .get_in(change, id, buffer)?
            == expected)));
    }

    fn abort(&mut self) {
        let ([gone, changed], rows) = ([self.id(), self.id()], [(); 4].map(|()| self.row()));
        let result = self.worker.atomically(|change| {
            self.heap.remove(change, gone)?;
            self.heap.replace(change, changed, &rows[0])?;
            self.heap.insert_many(change, &rows)?;
            Err::<(), _>(Error::abort("no"))
        });
        assert!(matches!(result, Err(Error::Aborted(_))), "{result:?}");
    }

    fn step(&mut self, is_growing: bool) {
        let (id, count) = (self.id(), self.random.usize(..12));
        match self.random.u8(..100) {
            0..25 if is_growing => self.insert(1),
            25..29 if is_growing => self.insert(count),
            0..45 => self.delete(id),
            45..78 => self.replace(id),
            78..90 => self.update(id),
            90..94 => self.abort(),
            _ => {}
        }
        self.get(id);
    }

    fn verify(&mut self) {
        let (heap, worker) = (&self.heap, &self.worker);
        assert_eq!(
            heap.verify(worker).unwrap().entries,
            self.model.len() as u64
        );
        let found = match self.random.u8(..4) {
            0 if heap.relation().pages() < 90 => {
                commit(worker, |change| drain_rows(heap.scan_in(change)))
            }
            1 => worker
                .run(drain_rows_async(heap.scan(worker, Strategy::Sequential)))
                .unwrap(),
            2 => drain_rows(heap.scan(worker, Strategy::BulkRead)).unwrap(),
            _ => rows(heap, worker),
        };
        assert!(found == self.model);
    }
}

fn agree(page_size: u32, seeds: u64, steps: usize) {
    for seed in 0..seeds {
        let _watchdog = watch(format!("seed {seed}"));
        let engine = open(page_size, 192);
        let (_, heap, worker) = parts(&engine);
        let mut run = Run {
            heap,
            worker,
            model: Rows::new(),
            random: Rng::with_seed(seed),
        };
        for step in 0..steps {
            run.step(!(steps / 2..steps * 3 / 4).contains(&step));
            if step % (steps / 25) == 0 {
                run.verify();
            }
        }
        while !run.model.is_empty() {
            let id = run.id();
            run.delete(id);
        }
        run.verify();
        assert_eq!(run.heap.verify(&run.worker).unwrap().pages, 1);
    }
}

#[test]
fn heap_agrees_with_a_map_at_4_kib() {
    agree(4 << 10, 8, 5000);
}

#[test]
fn heap_agrees_with_a_map_at_16_kib() {
    agree(16 << 10, 2, 3000);
}

#[test]
fn heap_agrees_with_a_map_at_64_kib() {
    agree(64 << 10, 2, 2500);
}

#[test]
fn map_of_two_levels_leads_inserts_to_the_room_that_deletes_left() {
    let engine = open(4096, 1024);
    let (_, heap, worker) = parts(&engine);
    let insert = |count: usize| {
        commit(&worker, |change| {
            heap.insert_many(change, &vec![[1; 2000]; count])
        })
    };
    let ids: Vec<RowId> = (0..90).flat_map(|_| insert(200)).collect();
    let holes: Vec<RowId> = ids.iter().copied().step_by(14).collect();
    for &id in &holes {
        assert!(commit(&worker, |change| heap.remove(change, id)));
    }
    let before = heap.verify(&worker).unwrap();
    assert_eq!(before.height, 2);
    let mut refilled: Vec<RowId> = holes.iter().flat_map(|_| insert(1)).collect();
    refilled.sort_unstable();
    assert_eq!(refilled, holes);
    assert_eq!(heap.verify(&worker).unwrap().pages, before.pages);
}

#[test]
fn truncated_structures_are_empty_and_usable() {
    let engine = open(4096, 128);
    let (tree, heap, worker) = parts(&engine);
    for _ in 0..3 {
        for number in 0..200u32 {
            commit(&worker, |change| {
                heap.insert(change, &[1; 300])?;
                tree.insert(change, &number.to_le_bytes(), &[1; 300])
            });
        }
        assert_eq!(tree.verify(&worker).unwrap().entries, 200);
        assert_eq!(heap.verify(&worker).unwrap().entries, 200);
        engine.truncate(tree.relation(), 0).unwrap();
        engine.truncate(heap.relation(), 0).unwrap();
        assert!(entries(&tree, &worker).is_empty() && rows(&heap, &worker).is_empty());
    }
}

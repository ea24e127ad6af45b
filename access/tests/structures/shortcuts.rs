//! The shortcuts that reads take, where they stop holding: stems, and the leaves that a cursor expects.

use nearpage::{Error, Worker};
use nearpage_access::{BTree, Direction};

use crate::support::*;

const STEM: &[u8] = b"user\0\0";

fn key(number: u16) -> Vec<u8> {
    [STEM, &number.to_be_bytes(), b"."].concat()
}

/// Two keys to a leaf.
fn load(tree: &BTree, worker: &Worker, count: u16) {
    let entry = |number: u16| (key(2 * number + 1), [1; 1330]);
    tree.load(worker, (0..count).map(entry)).unwrap();
}

fn stem_of_the_root(tree: &BTree, worker: &Worker) -> Vec<u8> {
    let stem = |bytes: &[u8]| bytes[16..][..usize::from(bytes[14])].to_vec();
    worker.read(tree.relation(), 0, stem).unwrap()
}

#[test]
fn keys_that_stray_from_a_stem_at_any_byte_are_found_and_kept_in_order() {
    for length in 0..=STEM.len() {
        for next in [&[][..], &[0], &[255]] {
            let engine = open(4096, 1024);
            let (tree, _, worker) = parts(&engine);
            load(&tree, &worker, 200);
            assert_eq!(stem_of_the_root(&tree, &worker), STEM);
            let mut expected = entries(&tree, &worker);
            // Enough of them to split their leaf, so that they reach the root.
            for zeros in 0..8 {
                let stray = [&STEM[..length], next, &vec![0; zeros]].concat();
                let buffer = &mut Vec::new();
                assert_eq!(tree.get(&worker, &stray, buffer).unwrap(), None);
                assert!(commit(&worker, |change| tree.insert(change, &stray, &[2; 1300])));
                assert!(tree.get(&worker, &stray, buffer).unwrap().is_some());
                expected.push((stray, vec![2; 1300]));
            }
            expected.sort();
            tree.verify(&worker).unwrap();
            assert!(entries(&tree, &worker) == expected, "{length} {next:?}");
            let keys: Vec<_> = expected.iter().map(|entry| &entry.0).collect();
            let check = |index: usize, value: Option<&[u8]>| {
                assert!(value == Some(&expected[index].1[..]));
            };
            tree.get_many(&worker, &keys, check).unwrap();
        }
    }
}

#[test]
fn verifier_reports_an_unsound_stem() {
    for (offset, byte, words) in [(23, 1, "padded"), (14, 9, "unsound"), (96 + 6, 1, "stem")] {
        let engine = open(4096, 1024);
        let (tree, _, worker) = parts(&engine);
        load(&tree, &worker, 200);
        commit(&worker, |change| {
            change.write(tree.relation(), 0)?.write(offset, &[byte]);
            Ok(())
        });
        let result = tree.verify(&worker);
        assert!(
            matches!(&result, Err(Error::DamagedStructure { reason, .. }) if reason.contains(words)),
            "{result:?}"
        );
    }
}

#[test]
fn cursor_is_not_misled_when_the_leaves_that_it_expects_are_split_freed_or_reused() {
    for direction in DIRECTIONS {
        let engine = open(4096, 1024);
        let (tree, _, worker) = parts(&engine);
        load(&tree, &worker, 40);
        let mut cursor = tree.entries(&worker, direction);
        let mut seen = vec![cursor.next().unwrap().unwrap().0.to_vec()];
        // The middle goes, and its pages come back as leaves elsewhere and as parts of a long value.
        for number in 12..28 {
            assert!(commit(&worker, |change| tree.remove(change, &key(2 * number + 1))));
        }
        commit(&worker, |change| tree.insert(change, &key(40), &[1; 9000]));
        for number in (4..10).chain(30..36) {
            commit(&worker, |change| {
                tree.insert(change, &key(2 * number), &[3; 1330])
            });
        }
        while let Some((key, _)) = cursor.next().unwrap() {
            seen.push(key.to_vec());
        }
        if direction == Direction::Backward {
            seen.reverse();
        }
        let present = entries(&tree, &worker).into_iter().map(|entry| entry.0);
        assert_eq!(seen, present.collect::<Vec<_>>());
    }
}

//! The harness as a library, on a store outside the engine that can be told to go wrong.

use std::collections::BTreeMap;
use std::sync::RwLock;

use nearpage::Result;
use nearpage_cli::{Benchmark, Session, Setup, Store};

use crate::support::Folder;

const SOUND: u8 = 0;
const GETS_THE_NEIGHBOUR: u8 = 1;
const CUTS_VALUES_SHORT: u8 = 2;
const TEARS_UPDATES: u8 = 3;
const LOSES_UPDATES: u8 = 4;
const LOSES_INSERTS: u8 = 5;
const ENDS_SCANS_EARLY: u8 = 6;

struct Map<const FLAW: u8>(RwLock<BTreeMap<Vec<u8>, Vec<u8>>>);

impl<const FLAW: u8> Store for Map<FLAW> {
    const NAME: &'static str = "map";
    const USES_ENGINE: bool = false;

    type Local = ();

    fn open(setup: &Setup<'_>) -> nearpage_cli::Result<Self> {
        Ok(Self(RwLock::new(setup.records()?.collect())))
    }

    fn local(&self) -> Result<()> {
        Ok(())
    }

    async fn get(&self, _: &Session<'_>, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        let map = self.0.read().unwrap();
        let found = match FLAW {
            GETS_THE_NEIGHBOUR => map.range(key.to_vec()..).nth(1).map(|entry| entry.1),
            _ => map.get(key),
        };
        let cut = if FLAW == CUTS_VALUES_SHORT { 8 } else { 0 };
        Ok(found
            .map(|it| it[..it.len() - cut].clone_into(value))
            .is_some())
    }

    async fn insert(&self, _: &Session<'_>, key: &[u8], value: &[u8]) -> Result<()> {
        if FLAW != LOSES_INSERTS {
            self.0.write().unwrap().insert(key.into(), value.into());
        }
        Ok(())
    }

    async fn update(&self, _: &Session<'_>, key: &[u8], at: usize, bytes: &[u8]) -> Result<bool> {
        let bytes = match FLAW {
            TEARS_UPDATES => &bytes[..64],
            LOSES_UPDATES => &[],
            _ => bytes,
        };
        let mut map = self.0.write().unwrap();
        map.get_mut(key).unwrap()[at..][..bytes.len()].copy_from_slice(bytes);
        Ok(true)
    }

    async fn scan(
        &self,
        _: &Session<'_>,
        start: &[u8],
        limit: usize,
        mut visit: impl FnMut(&[u8], &[u8]),
    ) -> Result<()> {
        let most = if FLAW == ENDS_SCANS_EARLY { 50 } else { limit };
        let map = self.0.read().unwrap();
        let entries = map.range(start.to_vec()..).take(limit.min(most));
        entries.for_each(|(key, value)| visit(key, value));
        Ok(())
    }
}

/// `run` is a letter of YCSB, or the batch of `lookup`.
fn errors<const FLAW: u8>(run: &str) -> u64 {
    let workload = match run.parse::<u64>() {
        Ok(_) => ["lookup", "--batch", run],
        Err(_) => ["ycsb", "--workload", run],
    };
    let folder = Folder::new();
    let path = format!("--path={}", folder.path("unused").display());
    let arguments = [workload, ["--records=500", "--operations=1000", &path]].concat();
    let benchmark = Benchmark::with_store::<Map<FLAW>>(arguments).unwrap();
    benchmark.run().unwrap().errors()
}

#[test]
fn a_sound_store_passes_every_workload() {
    for run in ["1", "8", "a", "b", "c", "d", "e", "f"] {
        assert_eq!(errors::<SOUND>(run), 0, "{run}");
    }
}

#[test]
fn wrong_values_are_caught_by_lookup_and_ycsb() {
    for (run, calls) in [("1", 1000), ("8", 125), ("c", 1000)] {
        assert_eq!(errors::<GETS_THE_NEIGHBOUR>(run), calls);
        assert_eq!(errors::<CUTS_VALUES_SHORT>(run), calls);
    }
}

#[test]
fn torn_and_lost_writes_and_short_scans_are_caught_by_ycsb() {
    assert!(errors::<TEARS_UPDATES>("a") > 100);
    assert!(errors::<LOSES_UPDATES>("f") > 0);
    assert!(errors::<LOSES_INSERTS>("e") > 0);
    assert!(errors::<ENDS_SCANS_EARLY>("e") > 100);
}

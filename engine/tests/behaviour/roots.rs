//! How a structure finds its relation and its first page.

use std::thread;

use nearpage::{Error, RelationOptions};

use crate::support::*;

#[test]
fn relation_of_another_kind_is_not_opened_by_mistake() {
    let engine = in_memory(1 << 20).open().unwrap();
    let queue = RelationOptions::new().kind(7);
    engine.open_or_create_with("queue", &queue).unwrap();
    engine.create("plain").unwrap();
    assert_fails!(
        engine.open_or_create("queue"),
        Error::WrongKind { kind: 7, .. },
        "queue"
    );
    assert_fails!(
        engine.open_or_create_with("plain", &queue),
        Error::WrongKind { kind: 0, .. }
    );
    let found = engine.open_or_create_with("queue", &queue.logged(false));
    assert!(found.unwrap().is_logged());
}

#[test]
fn threads_that_race_for_a_missing_root_all_get_the_same_page() {
    watched(|| {
        let engine = in_memory(4 << 20).open().unwrap();
        let counters: Vec<_> = (0..100)
            .map(|n| engine.create(&n.to_string()).unwrap())
            .collect();
        let count = || {
            let worker = engine.worker().unwrap();
            for counter in &counters {
                worker
                    .apply(|change| {
                        let mut root = change.write_root(counter)?;
                        root.set_u64(0, root.u64(0) + 1);
                        Ok(())
                    })
                    .unwrap();
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(count)));
        let worker = engine.worker().unwrap();
        assert!(
            counters
                .iter()
                .all(|counter| stored(&worker, counter, 0) == 4)
        );
    });
}

#[test]
fn freed_root_comes_back_as_zeros_but_not_within_the_change_that_freed_it() {
    watched(|| {
        let engine = in_memory(1 << 20).open().unwrap();
        let (table, worker) = (load(&engine, "table", 1, 3), engine.worker().unwrap());
        let again = worker.apply(|change| {
            change.free(&table, 0)?;
            change.write_root(&table).map(drop)
        });
        assert_fails!(again, Error::PageFree { .. });
        free(&worker, &table, 0).unwrap();
        let root = worker.apply(|change| Ok(change.write_root(&table)?.bytes().to_vec()));
        assert_eq!(
            (root.unwrap(), table.pages()),
            (vec![0; table.payload_size()], 3)
        );
    });
}

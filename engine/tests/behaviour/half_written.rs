//! Two things that a power cut can leave half done, each met on purpose: the write of a page, and
//! the growth of a device.

use nearpage::MemoryStorage;

use crate::support::*;

const SECTOR_BYTES: usize = 512;

#[test]
fn page_with_any_mix_of_old_and_new_sectors_is_rebuilt() {
    let settings = |storage: &MemoryStorage| {
        let builder = on_storage(storage).extent_size(PAGE_BYTES);
        builder.log_size(64 * KIB).cleaners(0)
    };
    let storage = MemoryStorage::simulator(1, 1);
    let engine = settings(&storage).open().unwrap();
    let (worker, table) = (engine.worker().unwrap(), load(&engine, "table", 1, 1));
    engine.checkpoint().unwrap();
    let (old, mut expected) = (storage.contents(0), payload(1, 0, engine.payload_size()));
    // A few bytes of each sector, so that the log alone cannot make the page.
    for offset in (100..expected.len()).step_by(SECTOR_BYTES) {
        expected[offset..][..3].copy_from_slice(b"new");
        let write = worker.apply(|change| {
            change.write(&table, 0)?.write(offset, b"new");
            Ok(())
        });
        write.unwrap();
    }
    engine.flush().unwrap();
    let new = storage.contents(0);
    let place = inspect(&storage.after_kill())
        .page("table", 0)
        .unwrap()
        .place;
    let sectors: Vec<_> = (place.offset as usize..(place.offset + place.bytes) as usize)
        .step_by(SECTOR_BYTES)
        .map(|start| start..start + SECTOR_BYTES)
        .collect();
    assert!((sectors.iter()).all(|sector| old[sector.clone()] != new[sector.clone()]));

    for lost in 0..1 << sectors.len() {
        let mut image = new.clone();
        for (_, sector) in (0..).zip(&sectors).filter(|(bit, _)| lost >> bit & 1 == 1) {
            image[sector.clone()].copy_from_slice(&old[sector.clone()]);
        }
        let torn = MemoryStorage::simulator_with(&[image], lost);
        let engine = settings(&torn).open().unwrap();
        let table = engine.relation("table").unwrap();
        let is_whole = (engine.worker().unwrap()).read(&table, 0, |bytes| bytes == expected);
        assert!(matches!(is_whole, Ok(true)), "{lost:#b}: {is_whole:?}");
        engine.abandon();
    }
}

#[test]
fn commit_is_durable_only_with_the_growth_that_its_pages_need() {
    const PAGES: u64 = 200;
    // No page is written and the log is elsewhere, so nothing else flushes the first device.
    let settings = |storage: &MemoryStorage| {
        let builder = on_storage(storage).separate_log(true).pool_size(4 * MIB);
        builder.extent_size(PAGE_BYTES).cleaners(0)
    };
    let storage = MemoryStorage::simulator(2, 1);
    let engine = settings(&storage).open().unwrap();
    let first_bytes = storage.contents(0).len() as u64;
    assert!(first_bytes < PAGES * PAGE_BYTES);
    zeros(&engine, "table", PAGES);
    for seed in 0..16 {
        let engine = settings(&storage.after_power_loss(seed)).open().unwrap();
        let (worker, table) = (engine.worker().unwrap(), engine.relation("table").unwrap());
        assert_eq!(stored(&worker, &table, PAGES - 1), 0);
    }
}

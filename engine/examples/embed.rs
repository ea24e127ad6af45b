//! Stores pages from two threads, crashes, recovers, and reads them back in three ways.

use nearpage::{Engine, Result, Strategy};

fn main() -> Result<()> {
    let folder = tempfile::tempdir().map_err(nearpage::Error::abort)?;
    let settings = Engine::builder()
        .path(folder.path().join("db"))
        .pool_size(16 << 20);

    let engine = settings.clone().open()?;
    let squares = engine.open_or_create("squares")?;
    let load = || -> Result<()> {
        let worker = engine.worker()?;
        for _ in 0..5_000 {
            worker.atomically(|change| {
                let mut page = change.allocate(&squares)?;
                page.set_u64(0, page.number().get().pow(2));
                Ok(())
            })?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(load);
        load().and(other.join().expect("the loader does not panic"))
    })?;
    engine.sync()?;
    // As if the process had been killed.
    engine.abandon();

    let engine = settings.open()?;
    assert!(engine.recovery().was_interrupted());
    let squares = engine.relation("squares")?;
    let worker = engine.worker()?;
    assert_eq!(worker.peek(&squares, 12, |page| page.u64(0))?, 144);

    // One thread, with 64 misses in flight.
    let reads = (0..64).map(|n| worker.peek_async(&squares, n * 100, |page| page.u64(0)));
    assert_eq!(
        worker.run_all(reads).pop().transpose()?,
        Some(6_300 * 6_300)
    );

    // A scan that leaves the pool's other pages alone.
    let mut scan = worker.stream(&squares, .., Strategy::BulkRead);
    let mut odd = 0;
    while let Some(low_byte) = scan.next(|_, bytes| bytes[0])? {
        odd += u64::from(low_byte % 2);
    }
    assert_eq!(odd, 5_000);

    println!("{:#?}", engine.recovery());
    println!("{:#?}", engine.statistics().total());
    engine.close()
}

#[test]
fn example_runs() -> Result<()> {
    main()
}

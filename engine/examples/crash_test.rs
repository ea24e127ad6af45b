//! Crash-tests a structure of your own: here, accounts whose balances must add up to zero.

use nearpage::{Builder, Change, Engine, MemoryStorage, Relation, Result};

const ACCOUNTS: u64 = 100;

fn settings(storage: &MemoryStorage) -> Builder {
    // Tiny, so that pages are evicted and checkpoints happen.
    let builder = Engine::builder().pool_size(256 << 10).log_size(64 << 10);
    builder.storage(storage.clone())
}

/// Page 0 counts the transfers, and each other page holds a balance.
fn add(change: &Change<'_>, bank: &Relation, page: u64, amount: u64) -> Result<()> {
    let mut page = change.write(bank, page)?;
    page.set_u64(0, page.u64(0).wrapping_add(amount));
    Ok(())
}

/// Transfers money until the power fails, and returns how many transfers were acknowledged.
fn run_until_the_cut(storage: &MemoryStorage, operations: u64) -> Result<u64> {
    let engine = settings(storage).open()?;
    let (bank, worker) = (engine.create("bank")?, engine.worker()?);
    for _ in 0..=ACCOUNTS {
        worker.atomically(|change| change.allocate(&bank).map(drop))?;
    }
    engine.sync()?;
    storage.cut_power_at(storage.operations() + operations);
    let transfer = |number: u64| {
        let ((), commit) = worker.atomically(|change| {
            add(change, &bank, 0, 1)?;
            add(change, &bank, 1 + number * 7 % ACCOUNTS, number)?;
            add(
                change,
                &bank,
                1 + number * 13 % ACCOUNTS,
                number.wrapping_neg(),
            )
        })?;
        worker.wait_durable(commit)
    };
    Ok((0..u64::MAX)
        .take_while(|&number| transfer(number).is_ok())
        .count() as u64)
}

fn main() -> Result<()> {
    for seed in 0..50 {
        let storage = MemoryStorage::simulator(1, seed);
        let acknowledged = run_until_the_cut(&storage, 5 * seed)?;

        let engine = settings(&storage.after_power_loss(seed)).open()?;
        let (bank, worker) = (engine.relation("bank")?, engine.worker()?);
        let read = |page: u64| worker.peek(&bank, page, |view| view.u64(0));
        let balances = (1..=ACCOUNTS).map(read).collect::<Result<Vec<u64>>>()?;
        assert_eq!(balances.into_iter().fold(0, u64::wrapping_add), 0);
        assert!((acknowledged..=acknowledged + 1).contains(&read(0)?));
        println!("seed {seed}: all {acknowledged} acknowledged transfers survived");
    }
    Ok(())
}

#[test]
fn example_runs() -> Result<()> {
    main()
}

//! The course of a run: load, rounds, close, the offline check, and a last look after reopening.

use std::thread;

use fastrand::Rng;
use nearpage::{Builder, Engine};
use nearpage_access::{BTree, Heap};

use crate::Result;
use crate::client::{Client, Store};
use crate::options::{EXTENT_BYTES, Options, ROUNDS_A_MINUTE};
use crate::sample::{HEADING, Sample};
use crate::value::check_equal;

/// Returns a sample for each round.
pub fn run(options: &Options) -> Result<Vec<Sample>> {
    let folder = tempfile::tempdir()?;
    let path = (options.path.clone()).unwrap_or_else(|| folder.path().join("soak"));
    let settings = Engine::builder()
        .path(&path)
        .pool_size(options.pool_bytes())
        .log_size(options.log_bytes())
        .extent_size(EXTENT_BYTES);

    let (store, mut random) = (open(&settings)?, Rng::with_seed(options.seed));
    let seats = (0..options.threads).map(|owner| (owner, random.fork()));
    let mut clients = in_threads(seats, |(owner, random)| {
        Client::load(&store, options, owner, random)
    })?;

    let mut samples = Vec::with_capacity(options.rounds);
    println!("minute {HEADING}");
    for round in 1..=options.rounds {
        in_threads(&mut clients, |client| client.run(&store, options.round))?;
        let sample = Sample::take(&store.engine, &clients, &path)?;
        if round % ROUNDS_A_MINUTE == 0 {
            println!("{:>6} {sample}", round / ROUNDS_A_MINUTE);
        }
        samples.push(sample);
    }
    store.engine.close()?;

    let pages = check_offline(&settings, &clients)?;
    let store = open(&settings)?;
    in_threads(&clients, |client| client.compare(&store))?;
    store.engine.close()?;
    println!("all {pages} pages pass the offline check, and the reopened volume matches the model");
    Ok(samples)
}

fn open(settings: &Builder) -> Result<Store> {
    let engine = settings.clone().open()?;
    Ok(Store {
        tree: BTree::open_or_create(&engine, "tree")?,
        heap: Heap::open_or_create(&engine, "heap")?,
        engine,
    })
}

fn in_threads<Item: Send, Output: Send>(
    items: impl IntoIterator<Item = Item>,
    work: impl Fn(Item) -> Result<Output> + Sync,
) -> Result<Vec<Output>> {
    thread::scope(|scope| {
        let start = |item| scope.spawn(|| work(item));
        let threads: Vec<_> = items.into_iter().map(start).collect();
        (threads.into_iter())
            .map(|thread| thread.join().map_err(|_| "a thread panicked")?)
            .collect()
    })
}

/// Returns the number of pages in use.
fn check_offline(settings: &Builder, clients: &[Client]) -> Result<u64> {
    let inspection = settings.inspect()?.ok_or("the volume is gone")?;
    let report = inspection.check(|_| ())?;
    if !report.problems.is_empty() || !report.repairable.is_empty() {
        return Err(format!("the offline check finds {report:?}").into());
    }
    if inspection.volume().was_interrupted {
        return Err("the volume was not closed cleanly".into());
    }
    let [mut keys, mut rows, mut others] = [0; 3];
    for relation in inspection.relations() {
        match nearpage_access::verify(&inspection, &relation)? {
            Some(shape) if relation.kind == BTree::KIND => keys += shape.entries,
            Some(shape) => rows += shape.entries,
            None => others += 1,
        }
    }
    let expected = [0, 1, 2].map(|which| clients.iter().map(|client| client.counts()[which]).sum());
    let what = format_args!("the number of keys, rows and other relations");
    check_equal(what, [keys, rows, others], expected).map(|()| report.pages)
}

//! What runs under the counter. After each of the counter's reports it prints what was done:
//! `done <operations> <least rate> <name>|<remark>`.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use nearpage::{Commit, Relation, RelationOptions, Result, Strategy, Worker};
use nearpage_access::{BTree, Transaction};

use crate::server::{Pace, Server, WORKERS, Work};

const HOT_PAGES: u64 = 4096;
/// A worker inherits its counters from one that has ended, so its first store to each of their lines takes that from
/// another thread. One line is stored to only by a sampled hit, and samples are up to 1,024 hits apart.
const WARM_UP_HITS: usize = 2048;
/// The tree of transactions and snapshots has about as many leaves as there are hot pages.
const KEYS: u64 = 16 * HOT_PAGES;
const VALUE: [u8; 230] = [0; 230];
/// Beside a snapshot, one step in this many is a transaction and not a read.
const STEPS_A_WRITE: u64 = 16;
const TASKS: usize = 64;
const MISSES_A_SECOND: u64 = 20_000_000;
const COMMITS_A_SECOND: u64 = 10_000_000;
/// With one commit in flight for each worker, drives that take 20 µs for a durable write allow this many.
const AWAITED_COMMITS_A_SECOND: u64 = 50_000 * WORKERS as u64;
const SNAPSHOT_READS_A_SECOND: u64 = 10_000_000;
/// The least rate of a row that must write nothing shared.
pub const UNLIMITED: u64 = u64::MAX;

/// Short turns leave a cleaner time to serve all of its workers. Long ones cost less to run.
const SHORT_TURNS: Pace = Pace {
    steps: 256,
    steps_a_turn: 2,
};
const LONG_TURNS: Pace = Pace {
    steps: 256,
    steps_a_turn: usize::MAX,
};

fn append(worker: &Worker, relation: &Relation) -> Result<()> {
    let appended = worker.atomically(|change| {
        change.allocate(relation)?.write(0, b"appended");
        Ok(())
    });
    appended.map(drop)
}

fn update(worker: &Worker, relation: &Relation, pages: u64, random: &mut Rng) -> Result<Commit> {
    let (page, value) = (random.u64(..pages), random.u64(..));
    let updated = worker.atomically(|change| {
        change.write(relation, page)?.write(8, &value.to_le_bytes());
        Ok(())
    });
    updated.map(|(_, commit)| commit)
}

fn peek(worker: &Worker, relation: &Relation, pages: u64, random: &mut Rng) -> Result<()> {
    (worker.peek(relation, random.u64(..pages), |page| page.u64(0))).map(drop)
}

fn print_misses(name: &str, work: &Work) {
    let counters = work.counters;
    let evicted = counters.evicted_by_cleaner + counters.evicted_by_worker;
    assert!(2 * evicted > counters.misses, "the pool is not full");
    println!(
        "done {} {MISSES_A_SECOND} {name}|cleaners evict {}%, {}% are written",
        counters.misses,
        100 * counters.evicted_by_cleaner / evicted,
        (100 * (counters.written_bytes / 4096) / evicted).min(100),
    );
}

fn print_commits(name: &str, least_rate: u64, commits: u64, work: &Work) {
    let in_a_group = commits / work.log_flushes.max(1);
    println!("done {commits} {least_rate} {name}|{in_a_group} in a group");
}

pub fn run() -> Result<()> {
    let mut server = Server::open(1)?;
    let hot = exact(&mut server)?;
    commits(&mut server, &hot);
    beyond_the_pool(&mut server)?;
    server.engine.abandon();

    let mut server = Server::open(1)?;
    let tree = transactions(&mut server)?;
    snapshot_reads(&mut server, &tree)?;
    server.engine.abandon();

    let mut server = Server::open(0)?;
    without_cleaners(&mut server)?;
    server.engine.abandon();
    Ok(())
}

/// The rows that are the same in every run. Returns the relation of their hits.
pub fn exact(server: &mut Server) -> Result<Relation> {
    let (hot, worker) = (server.engine.create("hot")?, server.engine.worker()?);
    (0..HOT_PAGES).try_for_each(|_| append(&worker, &hot))?;
    for page in (0..HOT_PAGES).cycle().take(4 * HOT_PAGES as usize) {
        worker.peek(&hot, page, |_| ())?;
    }
    drop(worker);
    server.engine.sync()?;

    // A known answer: the counter must find this line, and one store to it for each step.
    let control = AtomicU64::new(0);
    let work = server.measure(8, LONG_TURNS, |_: &Worker, _, _: &mut Rng| {
        control.fetch_add(1, Relaxed);
        Ok(())
    });
    println!("done {} 0 control|one global counter", work.steps);

    let hit = |worker: &Worker, _, random: &mut Rng| peek(worker, &hot, HOT_PAGES, random);
    let work = server.measure(WARM_UP_HITS, LONG_TURNS, hit);
    println!("done {} {UNLIMITED} hit|", work.counters.hits);
    Ok(hot)
}

fn commits(server: &mut Server, hot: &Relation) {
    let commit = |worker: &Worker, random: &mut Rng| update(worker, hot, HOT_PAGES, random);
    let work = server.measure(8, SHORT_TURNS, |worker: &Worker, _, random: &mut Rng| {
        commit(worker, random).map(drop)
    });
    print_commits("commit, no wait", COMMITS_A_SECOND, work.steps, &work);

    let rounds = |steps: usize| Pace {
        steps,
        steps_a_turn: 1,
    };
    let work = server.measure(2, rounds(8), |worker: &Worker, _, random: &mut Rng| {
        let task = |mut random: Rng| async move {
            let ticket = commit(worker, &mut random)?;
            worker.wait_durable_async(ticket).await
        };
        let tasks = (0..TASKS).map(|_| task(random.fork()));
        worker.run_all(tasks).into_iter().collect()
    });
    let (name, commits) = ("commit, 64 tasks wait", work.steps * TASKS as u64);
    print_commits(name, COMMITS_A_SECOND, commits, &work);

    let work = server.measure(2, rounds(32), |worker: &Worker, _, random: &mut Rng| {
        worker.wait_durable(commit(worker, random)?)
    });
    print_commits(
        "commit, the thread waits",
        AWAITED_COMMITS_A_SECOND,
        work.steps,
        &work,
    );
}

/// Reads two keys, and overwrites the start of the second one's value.
fn transact(worker: &Worker, tree: &BTree, keys: [u64; 2], random: &mut Rng) -> Result<()> {
    let ([read, written], value) = (keys.map(u64::to_be_bytes), random.u64(1..));
    let committed = Transaction::run(worker, |tx| {
        tx.get(tree, &read)?;
        tx.get(tree, &written)?;
        tx.update(tree, &written, 0, &value.to_le_bytes())
    });
    committed.map(drop)
}

fn any_keys(random: &mut Rng) -> [u64; 2] {
    [random.u64(..KEYS), random.u64(..KEYS)]
}

/// Returns the tree that they ran on.
fn transactions(server: &mut Server) -> Result<BTree> {
    let tree = BTree::open_or_create(&server.engine, "tree")?;
    let worker = server.engine.worker()?;
    tree.load(&worker, (0..KEYS).map(|key| (key.to_be_bytes(), VALUE)))?;
    // A page's first few hits store its use count.
    for key in (0..KEYS).step_by(4) {
        tree.get(&worker, &key.to_be_bytes(), &mut Vec::new())?;
    }
    drop(worker);
    server.engine.sync()?;

    let work = server.measure(8, SHORT_TURNS, |worker: &Worker, _, random: &mut Rng| {
        transact(worker, &tree, any_keys(random), random)
    });
    print_commits("transaction, no wait", COMMITS_A_SECOND, work.steps, &work);
    Ok(tree)
}

/// Half of the lookups go to one key, whose leaf has an old image from the start. The others go
/// anywhere, while transactions give more and more leaves one.
fn snapshot_reads(server: &mut Server, tree: &BTree) -> Result<()> {
    const HOT_KEY: u64 = 0;
    let (snapshot, worker) = (server.engine.snapshot()?, server.engine.worker()?);
    let old_tree = tree.at(&snapshot);
    transact(&worker, tree, [HOT_KEY; 2], &mut Rng::with_seed(1))?;
    drop(worker);

    let work = server.measure(8, SHORT_TURNS, |worker: &Worker, _, random: &mut Rng| {
        if random.u64(..STEPS_A_WRITE) == 0 {
            return transact(worker, tree, any_keys(random), random);
        }
        let key = if random.bool() {
            HOT_KEY
        } else {
            random.u64(..KEYS)
        };
        (old_tree.get(worker, &key.to_be_bytes(), &mut Vec::new())).map(drop)
    });
    // The writers' stores count against the reads too.
    let reads = work.steps - work.steps / STEPS_A_WRITE;
    println!(
        "done {reads} {SNAPSHOT_READS_A_SECOND} lookup at a snapshot|a commit for each {} of them",
        STEPS_A_WRITE - 1
    );
    Ok(())
}

/// Fills the pool, and half as much again, with one relation.
fn load(server: &mut Server) -> Result<(Relation, Work)> {
    // Unlogged, so that the rows of misses have no share of a commit in them.
    let options = RelationOptions::new().logged(false);
    let large = (server.engine.create_with("large", &options)?).with_strategy(Strategy::Random);
    let filling_steps = 3 * server.engine.frames() / 2 / WORKERS - LONG_TURNS.steps;
    let work = server.measure(
        filling_steps,
        LONG_TURNS,
        |worker: &Worker, _, _: &mut Rng| append(worker, &large),
    );
    Ok((large, work))
}

fn beyond_the_pool(server: &mut Server) -> Result<()> {
    let (large, work) = load(server)?;
    println!("done {} 0 append, one relation|unlogged", work.steps);
    misses(server, &large)?;

    // Only workers that take turns claim runs. In a long turn each would find itself alone, as none does on real cores.
    let work = server.measure(64, SHORT_TURNS, |worker: &Worker, _, _: &mut Rng| {
        let appended = worker.atomically(|change| {
            change.allocate_in_run(&large)?.write(0, b"appended");
            Ok(())
        });
        appended.map(drop)
    });
    println!(
        "done {} {COMMITS_A_SECOND} append in runs, one relation|unlogged",
        work.steps
    );

    let create = |rank: usize| server.engine.create(&format!("own{rank}"));
    let own = (0..WORKERS).map(create).collect::<Result<Vec<_>>>()?;
    let work = server.measure(
        128,
        LONG_TURNS,
        |worker: &Worker, rank: usize, _: &mut Rng| append(worker, &own[rank]),
    );
    let steps = work.steps;
    println!("done {steps} {COMMITS_A_SECOND} append, a relation each|logged");
    Ok(())
}

fn misses(server: &mut Server, large: &Relation) -> Result<()> {
    let pages = large.pages();
    let dirty =
        |worker: &Worker, _, random: &mut Rng| update(worker, large, pages, random).map(drop);
    let work = server.measure(32, SHORT_TURNS, dirty);
    print_misses("miss, dirty victim", &work);

    server.engine.flush()?;
    let clean = |worker: &Worker, _, random: &mut Rng| peek(worker, large, pages, random);
    let work = server.measure(8, SHORT_TURNS, clean);
    print_misses("miss, clean victim", &work);
    Ok(())
}

/// As when cleaners cannot keep up.
fn without_cleaners(server: &mut Server) -> Result<()> {
    let (large, work) = load(server)?;
    println!(
        "done {} 0 append, one relation|unlogged, no cleaners",
        work.steps
    );
    misses(server, &large)
}

//! Tickets in the wrong place, and after their engine has gone.

use std::thread;

use nearpage::{Commit, Error, Result, Worker};

use crate::support::*;
use crate::tap::{Kind, tapped};

fn waits(worker: &Worker, commit: Commit) -> [Result<()>; 3] {
    [
        worker.wait_durable(commit),
        worker.run(worker.wait_durable_async(commit)),
        run_elsewhere(worker.wait_durable_async(commit), || ()),
    ]
}

#[test]
fn ticket_of_another_engine_is_refused_even_on_the_same_volume() {
    watched(|| {
        let ((_, tap, engine, table), (_, _, far, far_table)) = (tapped(1), tapped(1));
        let foreign = store(&far.worker().unwrap(), &far_table, 0, 1).unwrap();
        let earlier = store(&engine.worker().unwrap(), &table, 0, 1).unwrap();
        engine.close().unwrap();
        let engine = on_storage(&tap).open().unwrap();
        for commit in [foreign, earlier] {
            assert!(!engine.is_durable(commit));
            for outcome in waits(&engine.worker().unwrap(), commit) {
                assert_fails!(outcome, Error::ForeignCommit, "another engine");
            }
        }
    });
}

#[test]
fn wait_inside_a_closure_is_nested_whether_or_not_it_would_block() {
    watched(|| {
        let (_, tap, engine, table) = tapped(1);
        let [worker, other] = [(); 2].map(|()| engine.worker().unwrap());
        let durable = store(&worker, &table, 0, 1).unwrap();
        worker.wait_durable(durable).unwrap();
        let _hold = tap.hold(Kind::LogWrite);
        let pending = store(&worker, &table, 0, 2).unwrap();
        let inside = || {
            [(&worker, durable), (&worker, pending), (&other, pending)]
                .map(|(worker, commit)| waits(worker, commit))
        };
        let outcomes = [
            worker.peek(&table, 0, |_| inside()),
            worker.read(&table, 0, |_| inside()),
            worker.apply(|change| change.write(&table, 0).map(|_| inside())),
        ];
        for outcome in outcomes.into_iter().flat_map(Result::unwrap).flatten() {
            assert_fails!(outcome, Error::Nested);
        }
    });
}

#[test]
fn close_honours_every_ticket() {
    watched(|| {
        let (_, _, engine, table) = tapped(2);
        let (worker, doomed) = (engine.worker().unwrap(), engine.create("doomed").unwrap());
        let commits = [
            store(&worker, &table, 0, 1),
            engine.truncate(&table, 1),
            engine.drop_relation(&doomed),
        ];
        engine.close().unwrap();
        for commit in commits {
            waits(&worker, commit.unwrap())
                .into_iter()
                .for_each(Result::unwrap);
        }
        assert_fails!(store(&worker, &table, 0, 2), Error::Closed);
    });
}

#[test]
fn abandoned_engine_honours_only_the_tickets_that_were_durable() {
    watched(|| {
        let (_, tap, engine, table) = tapped(1);
        let worker = engine.worker().unwrap();
        let durable = store(&worker, &table, 0, 1).unwrap();
        worker.wait_durable(durable).unwrap();
        let hold = tap.hold(Kind::LogWrite);
        let pending = store(&worker, &table, 0, 2).unwrap();
        hold.wait_for_a_thread();
        let ending = thread::spawn(|| engine.abandon());
        eventually("it has begun", || store(&worker, &table, 0, 3).is_err());
        drop(hold);
        ending.join().unwrap();
        waits(&worker, durable).into_iter().for_each(Result::unwrap);
        for outcome in waits(&worker, pending) {
            assert_fails!(outcome, Error::Closed);
        }
    });
}

#[test]
fn thread_without_a_worker_waits_on_the_engine_for_the_later_of_two_tickets() {
    watched(|| {
        let ((storage, tap, engine, table), (_, _, far, _)) = (tapped(1), tapped(1));
        let worker = engine.worker().unwrap();
        let earlier = store(&worker, &table, 0, 1).unwrap();
        engine.wait_durable(earlier).unwrap();
        assert!(engine.is_durable(earlier));

        let mut hold = Some(tap.hold(Kind::LogWrite));
        let both = earlier.max(store(&worker, &table, 0, 2).unwrap());
        assert!(!engine.is_durable(both));
        let wait = engine.wait_durable_async(both);
        let elsewhere = || run_elsewhere(wait, || drop(hold.take()));
        thread::scope(|scope| scope.spawn(elsewhere).join().unwrap()).unwrap();
        assert!(hold.is_none());

        assert_fails!(far.wait_durable(both), Error::ForeignCommit);
        let nested = worker.peek(&table, 0, |_| engine.wait_durable(both));
        assert_fails!(nested.unwrap(), Error::Nested);
        drop(worker);
        let engine = on_storage(&lose_power(engine, &storage, 1)).open().unwrap();
        let table = engine.relation("table").unwrap();
        assert_eq!(stored(&engine.worker().unwrap(), &table, 0), 2);
    });
}

#[test]
fn latest_commit_covers_what_a_reader_saw_of_another_worker() {
    watched(|| {
        let (_, tap, engine, table) = tapped(1);
        let [reader, writer] = [(); 2].map(|()| engine.worker().unwrap());
        let hold = tap.hold(Kind::LogWrite);
        let written = store(&writer, &table, 0, 9).unwrap();
        assert_eq!(stored(&reader, &table, 0), 9);
        let ticket = reader.latest_commit();
        assert!(!engine.is_durable(ticket));
        drop(hold);
        reader.wait_durable(ticket).unwrap();
        assert!(engine.is_durable(written));
    });
}

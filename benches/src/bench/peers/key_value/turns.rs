//! Workers that do a job in small pieces, none getting ahead of the others.

use std::sync::{Barrier, OnceLock};

use crate::bench::harness::Share;
use crate::failure::Result;

const ROUNDS: u64 = 64;

#[derive(Debug, Default)]
pub(super) struct Turns(OnceLock<Barrier>);

impl Turns {
    /// Calls `work` with the size of each piece of this worker's share of `total`. Every worker must
    /// call this. One that has failed does no more work, but stays so that the others can finish.
    pub fn take(
        &self,
        share: Share,
        total: u64,
        mut work: impl FnMut(u64) -> Result<()>,
    ) -> Result<()> {
        let barrier = self.0.get_or_init(|| Barrier::new(share.count()));
        let part = share.of(total);
        let (mut left, mut result) = (part.end - part.start, Ok(()));
        for rounds_left in (1..=ROUNDS).rev() {
            let piece = left / rounds_left;
            left -= piece;
            result = result.and_then(|()| work(piece));
            barrier.wait();
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::thread;

    use super::*;
    use crate::failure::Failure;

    const WORKERS: usize = 3;

    /// Whether each worker succeeded, and who did how much, in order.
    fn run(total: u64, failing: Option<usize>) -> (Vec<bool>, Vec<(usize, u64)>) {
        let (turns, pieces) = (Turns::default(), Mutex::new(Vec::new()));
        let worker = |index| {
            turns.take(Share::new(index, WORKERS), total, |piece| {
                pieces.lock().unwrap().push((index, piece));
                match failing == Some(index) {
                    true => Err(Failure::Run("failed".to_owned())),
                    false => Ok(()),
                }
            })
        };
        let succeeded = thread::scope(|scope| {
            let threads = [0, 1, 2].map(|index| scope.spawn(move || worker(index)));
            threads.map(|it| it.join().unwrap().is_ok())
        });
        (succeeded.into(), pieces.into_inner().unwrap())
    }

    #[test]
    fn each_round_has_one_small_piece_of_every_worker() {
        let (succeeded, pieces) = run(10_000, None);
        assert_eq!(succeeded, [true; WORKERS]);
        assert_eq!(pieces.iter().map(|it| it.1).sum::<u64>(), 10_000);
        assert!(pieces.iter().all(|it| (52..=53).contains(&it.1)));
        for round in pieces.chunks(WORKERS) {
            let mut workers: Vec<_> = round.iter().map(|it| it.0).collect();
            workers.sort();
            assert_eq!(workers, [0, 1, 2]);
        }
    }

    #[test]
    fn a_worker_that_fails_stops_working_and_holds_nobody_up() {
        let (succeeded, pieces) = run(10_000, Some(1));
        assert_eq!(succeeded, [true, false, true]);
        let count = |worker| pieces.iter().filter(|it| it.0 == worker).count() as u64;
        assert_eq!([0, 1, 2].map(count), [ROUNDS, 1, ROUNDS]);
    }
}

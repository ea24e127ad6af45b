//! Which worker has which seat of the plan.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use nearpage_numa::CpuId;

use crate::plan::Plan;
use crate::support::sync::lock;

pub(crate) struct Seating {
    occupants: Mutex<Vec<usize>>,
    workers: AtomicUsize,
}

impl Seating {
    pub fn new(plan: &Plan) -> Self {
        Self {
            occupants: Mutex::new(vec![0; plan.seats.len()]),
            workers: AtomicUsize::new(0),
        }
    }

    /// Takes the first of the emptiest seats: on the node of `near` if given, and best at that CPU.
    pub fn take(&self, plan: &Plan, near: Option<CpuId>) -> usize {
        let node = plan
            .seats
            .iter()
            .find(|seat| Some(seat.cpu) == near)
            .map(|seat| seat.node);
        let mut occupants = lock(&self.occupants);
        let rank = |&index: &usize| {
            let seat = plan.seats[index];
            (
                Some(seat.node) != node,
                occupants[index],
                Some(seat.cpu) != near,
            )
        };
        let index = (0..plan.seats.len())
            .min_by_key(rank)
            .expect("a plan has a seat");
        occupants[index] += 1;
        self.workers.fetch_add(1, Relaxed);
        index
    }

    pub fn leave(&self, seat: usize) {
        lock(&self.occupants)[seat] -= 1;
        self.workers.fetch_sub(1, Relaxed);
    }

    pub fn workers(&self) -> usize {
        self.workers.load(Relaxed)
    }
}

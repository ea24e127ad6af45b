//! Reads that an access is waiting for.
//!
//! Tasks beyond the worker's quota wait in a backlog, in order. Were they to wait in place for reads
//! to complete, those pages would be evicted before their own tasks could run.

use std::cell::Cell;
use std::rc::Rc;
use std::task::Waker;

use nearpage_iodriver::Wait;

use super::Lane;
use crate::relation::Pinned;
use crate::{Error, Result};

/// Whether the caller stays until its read is reaped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Face {
    Blocking,
    Async,
}

/// One access's claim on a read. Once it is done the access tries again, unless it failed.
#[derive(Default)]
pub(crate) struct Receipt {
    pub is_done: Cell<bool>,
    pub error: Cell<Option<Error>>,
    /// Only ever one of our own executor's, so waking or dropping it runs no user code.
    pub waker: Cell<Option<Waker>>,
}

pub(super) struct Demand {
    relation: Pinned,
    page: u64,
    receipt: Rc<Receipt>,
}

impl Lane {
    /// Starts or joins the read of a page that is needed now.
    pub fn demand(&mut self, relation: &Pinned, page: u64, face: Face) -> Rc<Receipt> {
        self.tidy();
        let receipt = Rc::new(Receipt::default());
        let demand = Demand {
            relation: relation.clone(),
            page,
            receipt: Rc::clone(&receipt),
        };
        if face == Face::Blocking {
            self.serve(&demand, None);
        } else {
            self.backlog.push_back(demand);
            self.serve_backlog();
        }
        receipt
    }

    /// Whether polling can wake a task.
    pub fn has_work_for_tasks(&self) -> bool {
        self.is_busy() || !self.backlog.is_empty()
    }

    /// As [`Self::poll`], for an executor that will run the woken tasks before it calls again.
    pub fn poll_for_tasks(&mut self, wait: Wait) {
        self.has_woken = false;
        self.serve_backlog();
        self.poll(if self.has_woken { Wait::No } else { wait });
    }

    pub(super) fn settle_receipt(&mut self, receipt: &Receipt) {
        receipt.is_done.set(true);
        if let Some(waker) = receipt.waker.take() {
            self.has_woken = true;
            waker.wake();
        }
    }

    fn serve_backlog(&mut self) {
        while let Some(demand) = self.backlog.pop_front() {
            // The future was dropped.
            if Rc::strong_count(&demand.receipt) == 1 {
                continue;
            }
            let payer = self.take_quota(1).map(|(payer, _)| payer);
            if payer.is_none() && !self.reads.is_empty() {
                return self.backlog.push_front(demand);
            }
            self.serve(&demand, payer);
            if payer.is_none() {
                // Other workers hold all the quota. This task can run now.
                return;
            }
        }
    }

    /// A read that nobody pays for is reaped before this returns.
    fn serve(&mut self, demand: &Demand, payer: Option<usize>) {
        let Demand {
            relation,
            page,
            receipt,
        } = demand;
        let started = self.start_unless_needless(relation, *page, payer);
        if !self.reads.join(relation, *page, receipt) {
            receipt.error.set(started.err());
            self.settle_receipt(receipt);
        }
        while payer.is_none() && !receipt.is_done.get() {
            self.poll(Wait::ForOne);
        }
    }

    /// If the page has come or gone meanwhile, the access will find that out for itself.
    fn start_unless_needless(
        &mut self,
        relation: &Pinned,
        page: u64,
        payer: Option<usize>,
    ) -> Result<()> {
        let entry = relation
            .entry(page)
            .filter(|_| self.needs_read(relation, page));
        let queue = entry.map(|entry| self.shared.pool.clock.queue_for(entry));
        match queue
            .map(|queue| self.take_frame_patiently(relation, queue))
            .transpose()
        {
            Ok(Some(frame)) => {
                self.read_one(relation, page, frame, payer);
                Ok(())
            }
            other => {
                payer.inspect(|&payer| self.return_quota(payer, 1));
                other.map(drop)
            }
        }
    }
}

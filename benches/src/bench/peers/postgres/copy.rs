//! `copy`: all clients `COPY` 10,000 short rows at a time into one table.
//!
//! A pass ends when the table has reached `--data`. Off the clock its rows are then counted, and it
//! is made anew.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rand::rngs::Xoshiro256PlusPlus;

use super::clients::{Driver, Script};
use super::cluster::{Cluster, Dataset, PAGE_BYTES};
use super::connection::Connection;
use super::server::Server;
use crate::bench::harness::{Measurement, Outcome};
use crate::failure::Result;

const ROWS: u64 = 10_000;
/// Each takes 32 bytes and a pointer of 4, after a header of 24.
const ROWS_PER_PAGE: u64 = (PAGE_BYTES - 24) / 36;

#[derive(Debug)]
pub(super) struct Heap {
    pub data_bytes: u64,
    pub is_logged: bool,
}

impl Heap {
    pub fn measure(&self, driver: Driver<'_>, server: &Server) -> Result<Measurement> {
        let pages = self.data_bytes.div_ceil(PAGE_BYTES);
        let script = Copies {
            heap: self,
            lines: (1..=ROWS).map(|number| format!("{number}\n")).collect(),
            most: (pages * ROWS_PER_PAGE).div_ceil(ROWS),
            begun: AtomicU64::new(0),
            mismatches: AtomicU64::new(0),
        };
        driver.measure(server, &script)
    }
}

impl Dataset for Heap {
    fn name(&self) -> String {
        "nothing".to_owned()
    }

    /// The table, and as much log.
    fn bytes(&self) -> u64 {
        self.data_bytes.saturating_mul(2)
    }

    fn load(&self, _cluster: &Cluster, _connection: &mut Connection) -> Result<()> {
        Ok(())
    }
}

struct Copies<'a> {
    heap: &'a Heap,
    lines: String,
    /// The operations that fill the table.
    most: u64,
    /// In this pass, with those that found the table full.
    begun: AtomicU64,
    mismatches: AtomicU64,
}

impl Copies<'_> {
    /// Requires each number once for each operation of the latest pass, and no other row.
    fn count_and_drop(&self, connection: &mut Connection) -> Result<()> {
        let copies = self.begun.swap(0, Relaxed).min(self.most);
        if copies > 0 {
            let [wrong] = connection.numbers(&format!(
                "SELECT sum(abs(coalesce(found, 0) - coalesce(wanted, 0)))
                FROM (SELECT number, count(*) AS found FROM copied GROUP BY number) AS counted
                FULL JOIN (SELECT generate_series(1, {ROWS})::text AS number, {copies} AS wanted)
                    AS expected USING (number)"
            ))?;
            self.mismatches.fetch_add(wrong as u64, Relaxed);
        }
        connection.run("DROP TABLE IF EXISTS copied").map(drop)
    }
}

impl Script for Copies<'_> {
    fn bytes_per_operation(&self) -> u64 {
        self.lines.len() as u64 - ROWS
    }

    fn operations_per_pass(&self) -> Option<u64> {
        None
    }

    fn before_pass(&self, connection: &mut Connection) -> Result<()> {
        self.count_and_drop(connection)?;
        let unlogged = if self.heap.is_logged { "" } else { "UNLOGGED" };
        connection.run(&format!("CREATE {unlogged} TABLE copied (number text)"))?;
        // It recycles the files of the log, so that the pass need not make new ones.
        connection.run("CHECKPOINT").map(drop)
    }

    fn perform(
        &self,
        connection: &mut Connection,
        _numbers: Range<u64>,
        _random: &mut Xoshiro256PlusPlus,
    ) -> Result<Outcome> {
        if self.begun.fetch_add(1, Relaxed) >= self.most {
            return Ok(Outcome::Exhausted);
        }
        let reply = connection.copy("COPY copied FROM STDIN", [&self.lines])?;
        Ok(Outcome::checked(reply.rows == ROWS))
    }

    fn verify(&self, connection: &mut Connection) -> Result<u64> {
        self.count_and_drop(connection)?;
        Ok(self.mismatches.load(Relaxed))
    }
}

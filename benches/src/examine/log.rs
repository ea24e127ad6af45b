//! `nearpage inspect --log`: the records, each printed as it is read, since a log can be huge.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};

use nearpage::{Inspection, PageNumber, RecordSummary};
use serde::Serialize;

use crate::failure::Result;
use crate::terminal::output::{SCHEMA, conclude};
use crate::terminal::text::counted;

/// Which records to list.
#[derive(Clone, Copy, Debug)]
pub(super) struct Filter {
    pub relation: Option<u64>,
    pub page: Option<u64>,
    pub limit: u64,
}

impl Filter {
    fn admits(&self, record: &RecordSummary) -> bool {
        self.relation.is_none_or(|id| id == record.relation)
            && (self.page.is_none() || self.page == record.page.map(PageNumber::get))
    }
}

#[derive(Debug, Serialize)]
struct Entry<'a> {
    epoch: u64,
    stamp: u64,
    kind: &'static str,
    relation_id: u64,
    /// `None` if it has been dropped.
    relation: Option<&'a str>,
    page: Option<u64>,
    bytes: usize,
}

pub(super) fn list(inspection: &Inspection, filter: Filter, json: bool) -> Result<()> {
    let relations = inspection.relations().into_iter();
    let names: HashMap<u64, String> = relations.map(|it| (it.id, it.name)).collect();
    let mut listing = Listing {
        out: BufWriter::new(io::stdout().lock()),
        json,
        listed: 0,
    };
    let (mut written, mut is_cut_short) = (listing.begin(), false);
    inspection.records(|record| {
        if written.is_ok() && filter.admits(&record) {
            is_cut_short = listing.listed == filter.limit;
            if !is_cut_short {
                written = listing.add(&Entry {
                    epoch: record.epoch,
                    stamp: record.stamp,
                    kind: record.kind,
                    relation_id: record.relation,
                    relation: names.get(&record.relation).map(String::as_str),
                    page: record.page.map(PageNumber::get),
                    bytes: record.bytes,
                });
            }
        }
        written.is_ok() && !is_cut_short
    })?;
    conclude(written.and_then(|()| listing.end(inspection.volume().log_records, is_cut_short)))
}

struct Listing<W> {
    out: W,
    json: bool,
    listed: u64,
}

impl<W: Write> Listing<W> {
    fn begin(&mut self) -> io::Result<()> {
        match self.json {
            true => write!(self.out, "{{\n  \"schema\": {SCHEMA},\n  \"records\": ["),
            false => self.line(["epoch", "stamp", "kind", "page", "bytes", "relation"]),
        }
    }

    fn add(&mut self, entry: &Entry<'_>) -> io::Result<()> {
        self.listed += 1;
        if self.json {
            let comma = if self.listed > 1 { "," } else { "" };
            write!(self.out, "{comma}\n    ")?;
            return Ok(serde_json::to_writer(&mut self.out, entry)?);
        }
        let relation = match entry.relation {
            Some(name) => format!("{} {name:?}", entry.relation_id),
            None => format!("{} (dropped)", entry.relation_id),
        };
        self.line([
            &entry.epoch.to_string(),
            &entry.stamp.to_string(),
            entry.kind,
            &entry.page.map_or("-".to_owned(), |page| page.to_string()),
            &entry.bytes.to_string(),
            &relation,
        ])
    }

    fn line(&mut self, [epoch, stamp, kind, page, bytes, relation]: [&str; 6]) -> io::Result<()> {
        writeln!(
            self.out,
            "{epoch:>10} {stamp:>12}  {kind:<8} {page:>10} {bytes:>7}  {relation}"
        )
    }

    fn end(&mut self, total: u64, is_cut_short: bool) -> io::Result<()> {
        if self.json {
            writeln!(self.out, "\n  ],\n  \"log_records\": {total},")?;
            writeln!(self.out, "  \"is_cut_short\": {is_cut_short}\n}}")?;
        } else {
            let advice = if is_cut_short {
                "; pass --limit all for the rest"
            } else {
                ""
            };
            let listed = indicatif::HumanCount(self.listed);
            writeln!(
                self.out,
                "{listed} of {} listed{advice}",
                counted(total, "record")
            )?;
        }
        self.out.flush()
    }
}

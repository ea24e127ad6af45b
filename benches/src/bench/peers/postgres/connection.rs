//! A client of our own server, in as much of PostgreSQL's protocol as the workloads need.
//!
//! With it the harness drives PostgreSQL as it drives the engine: the same clock, warm-up and seeds,
//! and a check of every answer. pgbench could give none of those.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use crate::failure::{Failure, Result};
use crate::interrupt;

/// The name of the superuser, and of the database.
pub(super) const OWNER: &str = "postgres";
const SOCKET: &str = ".s.PGSQL.5432";
const PROTOCOL: u32 = 3 << 16;
/// Between two looks at Ctrl-C while the server is busy.
const PATIENCE: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(super) struct Connection {
    socket: BufReader<UnixStream>,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
}

/// What the statements of one request gave.
#[derive(Debug, Default)]
pub(super) struct Reply {
    /// The values of all rows. A null is empty.
    pub values: Vec<String>,
    /// The rows that were read or changed.
    pub rows: u64,
}

impl Connection {
    /// Connects to the socket in this data folder.
    pub fn open(data: &Path) -> Result<Self> {
        let folder = File::open(data).map_err(lost)?;
        // The path of a socket has at most 107 bytes, and that of the folder may be longer.
        let path = format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd());
        let socket = UnixStream::connect(path).map_err(lost)?;
        socket.set_read_timeout(Some(PATIENCE)).map_err(lost)?;
        socket.set_write_timeout(Some(PATIENCE)).map_err(lost)?;
        let mut connection = Self {
            socket: BufReader::new(socket),
            outgoing: Vec::new(),
            incoming: Vec::new(),
        };
        let greeting = format!("user\0{OWNER}\0\0");
        connection.queue(b"", &[&PROTOCOL.to_be_bytes(), greeting.as_bytes()]);
        connection.exchange().map(|_| connection)
    }

    pub fn run(&mut self, sql: &str) -> Result<Reply> {
        self.queue(b"Q", &[sql.as_bytes(), b"\0"]);
        self.exchange()
    }

    /// The one row of whole numbers that a query gives. A sum of nothing is 0.
    pub fn numbers<const N: usize>(&mut self, sql: &str) -> Result<[i64; N]> {
        let values = self.run(sql)?.values;
        let parse = |text: &String| text.parse().ok().or(text.is_empty().then_some(0));
        let numbers: Option<Vec<_>> = values.iter().map(parse).collect();
        (numbers.and_then(|numbers| numbers.try_into().ok()))
            .ok_or_else(|| Failure::Run(format!("PostgreSQL answered {values:?} to: {sql}")))
    }

    /// Runs a `COPY ... FROM STDIN` of these lines.
    pub fn copy<T: AsRef<[u8]>>(
        &mut self,
        sql: &str,
        chunks: impl IntoIterator<Item = T>,
    ) -> Result<Reply> {
        self.queue(b"Q", &[sql.as_bytes(), b"\0"]);
        for chunk in chunks {
            interrupt::check()?;
            self.queue(b"d", &[chunk.as_ref()]);
            self.send()?;
        }
        self.queue(b"c", &[]);
        self.exchange()
    }

    pub fn prepare(&mut self, name: &str, sql: &str) -> Result<()> {
        self.queue(b"P", &[name.as_bytes(), b"\0", sql.as_bytes(), b"\0\0\0"]);
        self.commit().map(drop)
    }

    /// Adds a prepared statement to the transaction that [`Self::commit`] sends.
    pub fn execute(&mut self, name: &str, arguments: &[i32]) {
        let mut values = (arguments.len() as u16).to_be_bytes().to_vec();
        for argument in arguments {
            values.extend(4u32.to_be_bytes());
            values.extend(argument.to_be_bytes());
        }
        // The unnamed portal, with arguments in binary and results as text.
        self.queue(
            b"B",
            &[b"\0", name.as_bytes(), b"\0\0\x01\0\x01", &values, b"\0\0"],
        );
        self.queue(b"E", &[&[0; 5]]);
    }

    /// Runs the statements so far as one transaction, in one round trip.
    pub fn commit(&mut self) -> Result<Reply> {
        self.queue(b"S", &[]);
        self.exchange()
    }

    fn queue(&mut self, kind: &[u8], parts: &[&[u8]]) {
        let length = 4 + parts.iter().map(|part| part.len() as u32).sum::<u32>();
        self.outgoing.extend(kind);
        self.outgoing.extend(length.to_be_bytes());
        parts.iter().for_each(|part| self.outgoing.extend(*part));
    }

    fn send(&mut self) -> Result<()> {
        let mut sent = 0;
        while sent < self.outgoing.len() {
            sent += moved(self.socket.get_mut().write(&self.outgoing[sent..]))?;
        }
        self.outgoing.clear();
        Ok(())
    }

    fn receive(&mut self, length: usize) -> Result<&[u8]> {
        self.incoming.resize(length, 0);
        let mut received = 0;
        while received < length {
            received += moved(self.socket.read(&mut self.incoming[received..]))?;
        }
        Ok(&self.incoming)
    }

    /// Sends what is queued, and reads until the server is ready for more.
    fn exchange(&mut self) -> Result<Reply> {
        self.send()?;
        let mut reply = Reply::default();
        loop {
            let head: [u8; 5] = self.receive(5)?.try_into().expect("five were asked for");
            let [kind, length @ ..] = head;
            let body = self.receive(u32::from_be_bytes(length).saturating_sub(4) as usize)?;
            match kind {
                b'Z' => return Ok(reply),
                b'E' => return Err(refusal(body)),
                b'C' => reply.rows += count_in_tag(body).unwrap_or(0),
                b'D' => add_values(body, &mut reply.values).ok_or_else(|| lost("a bad row"))?,
                b'R' if body != [0; 4] => return Err(lost("it asks for a password")),
                _ => {}
            }
        }
    }
}

/// The bytes that a read or write moved, which are none if it is to be tried again.
fn moved(outcome: io::Result<usize>) -> Result<usize> {
    match outcome {
        Ok(0) => Err(lost("the server closed it")),
        Ok(bytes) => Ok(bytes),
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            interrupt::check().map(|()| 0)
        }
        Err(error) => Err(lost(error)),
    }
}

fn lost(cause: impl Display) -> Failure {
    Failure::Run(format!("the connection to PostgreSQL failed: {cause}"))
}

fn refusal(fields: &[u8]) -> Failure {
    let fields = String::from_utf8_lossy(fields);
    let field = |code| fields.split('\0').find_map(|it| it.strip_prefix(code));
    let message = field('M').unwrap_or_default();
    let fix = match field('C') {
        Some("53000") => "\n  fix: pass a larger --pool, or fewer --workers",
        Some("53100") => "\n  fix: ask for less data, or pass a --path on a larger filesystem",
        Some("0A000") if message.contains("extension") => {
            "\n  fix: install PostgreSQL's contrib package"
        }
        _ => "",
    };
    Failure::Run(format!("PostgreSQL: {message}{fix}"))
}

/// The 1 in `INSERT 0 1`.
fn count_in_tag(tag: &[u8]) -> Option<u64> {
    let tag = str::from_utf8(tag).ok()?.trim_end_matches('\0');
    tag.rsplit_once(' ')?.1.parse().ok()
}

fn add_values(row: &[u8], values: &mut Vec<String>) -> Option<()> {
    let mut rest = row.get(2..)?;
    while let Some((length, after)) = rest.split_first_chunk() {
        let value;
        (value, rest) = after.split_at_checked(i32::from_be_bytes(*length).max(0) as usize)?;
        values.push(String::from_utf8_lossy(value).into_owned());
    }
    Some(())
}

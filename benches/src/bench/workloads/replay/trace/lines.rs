//! Lines of bounded length that end in LF, CRLF or CR.

use std::io::{self, BufReader, Bytes, Read};

const MAX_LINE_BYTES: usize = 1 << 16;

pub(super) struct Lines<R> {
    bytes: Bytes<BufReader<R>>,
    line: Vec<u8>,
    after_carriage_return: bool,
}

impl<R: Read> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self {
            bytes: BufReader::new(reader).bytes(),
            line: Vec::new(),
            after_carriage_return: false,
        }
    }

    /// The next line, without its ending.
    pub fn next(&mut self) -> io::Result<Option<&[u8]>> {
        self.line.clear();
        for byte in &mut self.bytes {
            let byte = byte?;
            let ends_crlf = self.after_carriage_return && byte == b'\n';
            self.after_carriage_return = byte == b'\r';
            match byte {
                _ if ends_crlf => {}
                b'\n' | b'\r' => return Ok(Some(&self.line)),
                _ if self.line.len() < MAX_LINE_BYTES => self.line.push(byte),
                _ => {
                    return Err(io::Error::other(
                        "it is over 64 KiB long; a trace is text with one request a line",
                    ));
                }
            }
        }
        Ok((!self.line.is_empty()).then_some(&self.line))
    }
}

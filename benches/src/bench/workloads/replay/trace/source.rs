//! From the bytes of a file to its text as UTF-8, whatever the file is called.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::read::MultiGzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use crate::terminal::units::format_size;

type Source<'a> = Box<dyn Read + 'a>;

/// Decompresses and decodes as the first bytes ask.
pub(super) fn text<'a>(file: impl Read + 'a) -> io::Result<Source<'a>> {
    let (head, file) = peek(file)?;
    let plain: Source = match head[..] {
        [0x1f, 0x8b, ..] => Box::new(Gzip(MultiGzDecoder::new(file))),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Box::new(Zstd {
            source: BufReader::new(file),
            decoder: FrameDecoder::new(),
        }),
        _ => Box::new(file),
    };

    let (head, plain) = peek(plain)?;
    let unsupported = |what: &str, fix: &str| Err(io::Error::other(format!("it is {what}; {fix}")));
    let unpack = "unpack it, or compress it with gzip or zstd instead";
    match head[..] {
        [0xfd, b'7', b'z', b'X'] => unsupported("compressed with xz", unpack),
        [b'B', b'Z', b'h', _] => unsupported("compressed with bzip2", unpack),
        [b'P', b'K', 3, 4] => unsupported("a zip archive", unpack),
        [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff] => unsupported("UTF-32", "save it as UTF-8"),
        [0xff, 0xfe, ..] | [1..=0x7f, 0, 1..=0x7f, 0] => Ok(Utf16::over(plain, u16::from_le_bytes)),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, 0, 1..=0x7f] => Ok(Utf16::over(plain, u16::from_be_bytes)),
        _ => Ok(Box::new(plain)),
    }
}

/// The first four bytes, and a reader that still starts with them. It works on a pipe too.
fn peek(mut reader: impl Read) -> io::Result<(Vec<u8>, impl Read)> {
    let mut head = Vec::new();
    reader.by_ref().take(4).read_to_end(&mut head)?;
    Ok((head.clone(), Cursor::new(head).chain(reader)))
}

fn damaged(format: &str, error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!(
        "the {format} data is damaged or cut short ({error})"
    ))
}

/// Says in its errors that the compression is at fault.
struct Gzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| damaged("gzip", error))
    }
}

/// The decoder's own reader stops after one frame and does not compare checksums.
struct Zstd<R> {
    source: BufReader<R>,
    decoder: FrameDecoder,
}

impl<R: Read> Zstd<R> {
    fn decode(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoder.can_collect() == 0 {
            if !self.decoder.is_finished() {
                let one_block = BlockDecodingStrategy::UptoBlocks(1);
                let decoded = self.decoder.decode_blocks(&mut self.source, one_block);
                decoded.map_err(io::Error::other)?;
                continue;
            }
            let stored = self.decoder.get_checksum_from_data();
            if stored.is_some() && stored != self.decoder.get_calculated_checksum() {
                return Err(io::Error::other("its checksum is wrong"));
            }
            if self.source.fill_buf()?.is_empty() {
                return Ok(0);
            }
            self.start_frame()?;
        }
        self.decoder.read(buffer)
    }

    fn start_frame(&mut self) -> io::Result<()> {
        match self.decoder.reset(&mut self.source) {
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length,
                ..
            })) => {
                let mut frame = self.source.by_ref().take(length.into());
                io::copy(&mut frame, &mut io::sink())?;
                match frame.limit() {
                    0 => Ok(()),
                    _ => Err(io::ErrorKind::UnexpectedEof.into()),
                }
            }
            Err(FrameDecoderError::WindowSizeTooBig { requested, max }) => {
                let (requested, max) = (format_size(requested), format_size(max));
                let why = format!(
                    "its zstd window is {requested}, and the most is {max}; \
                     unpack it with `zstd -d --long=31`, or compress it without --long"
                );
                Err(io::Error::new(io::ErrorKind::Unsupported, why))
            }
            started => started.map_err(io::Error::other),
        }
    }
}

impl<R: Read> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.decode(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::Unsupported => error,
            _ => damaged("zstd", error),
        })
    }
}

/// Turns UTF-16 into UTF-8. Surrogates, which can only matter in a comment, become U+FFFD.
struct Utf16<R> {
    source: BufReader<R>,
    unit: fn([u8; 2]) -> u16,
    decoded: Cursor<String>,
}

impl<'a, R: Read + 'a> Utf16<R> {
    fn over(source: R, unit: fn([u8; 2]) -> u16) -> Source<'a> {
        Box::new(Self {
            source: BufReader::new(source),
            unit,
            decoded: Cursor::default(),
        })
    }
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.decoded.fill_buf()?.is_empty() {
            let mut bytes = Vec::new();
            self.source.by_ref().take(8192).read_to_end(&mut bytes)?;
            // An odd last byte becomes U+FFFD too, and so an error on its line.
            let decode = |pair: &[u8]| char::from_u32((self.unit)(pair.try_into().ok()?).into());
            let characters = bytes.chunks(2).map(decode);
            self.decoded = Cursor::new(characters.map(|c| c.unwrap_or('\u{fffd}')).collect());
        }
        self.decoded.read(buffer)
    }
}

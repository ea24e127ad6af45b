//! The meaning of one line of a trace.

use std::num::IntErrorKind;

use super::Run;

/// 64 GiB of the smallest pages, far beyond any one request to a disk.
const MAX_PAGE_COUNT: u64 = 1 << 24;
const QUOTED_CHARACTERS: usize = 40;
/// These look like comments, but stand where a request should be.
const SPREADSHEET_ERRORS: [&str; 6] = ["#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NAME?"];

/// Remembers the form of the first request, so that a line that was cut short is not misread as
/// one of the other form.
#[derive(Debug, Default)]
pub(super) struct Parser {
    fields: Option<usize>,
}

impl Parser {
    /// The pages that a line requests; `None` for a blank line or a comment.
    pub fn parse(&mut self, line: &[u8]) -> Result<Option<Run>, String> {
        let is_whole_line = |error: &&str| error.as_bytes() == line.trim_ascii();
        if let Some(error) = SPREADSHEET_ERRORS.into_iter().find(is_whole_line) {
            return Err(format!(
                "{error} is a spreadsheet's error, not a page number"
            ));
        }
        let uncommented = line.split(|&byte| byte == b'#').next().unwrap_or(line);
        let line = String::from_utf8_lossy(uncommented);
        let mut fields = line.split(is_blank).filter(|field| !field.is_empty());
        let Some(first) = fields.next() else {
            return Ok(None);
        };
        let count = fields.next();
        let found = 1 + usize::from(count.is_some()) + fields.count();

        let expected = match (self.fields, found) {
            (None, 1 | 4) => None,
            (Some(earlier), _) if earlier == found => None,
            (None, _) => Some("one page number, or `first_page page_count ignored ignored`"),
            (Some(1), _) => Some("one page number, as on the lines before"),
            (Some(_), _) => Some("`first_page page_count ignored ignored`, as on the lines before"),
        };
        if let Some(expected) = expected {
            return Err(format!("expected {expected}, but found {}", quote(&line)));
        }
        self.fields = Some(found);

        let first = number(first, "page number")?;
        let count = count.map_or(Ok(1), |count| number(count, "page count"))?;
        if !(1..=MAX_PAGE_COUNT).contains(&count) {
            return Err(format!(
                "the page count {count} is not between 1 and {MAX_PAGE_COUNT}"
            ));
        }
        let last = first
            .checked_add(count - 1)
            .ok_or("the pages run past the largest 64-bit number")?;
        Ok(Some(Run { first, last }))
    }
}

/// White space, a byte-order mark (also where files were joined), or the end-of-file mark of DOS.
fn is_blank(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{feff}' | '\u{1a}')
}

fn number(field: &str, what: &str) -> Result<u64, String> {
    field.parse::<u64>().map_err(|error| match error.kind() {
        IntErrorKind::PosOverflow => format!("the {what} {} needs over 64 bits", quote(field)),
        _ => format!(
            "{} is not a {what}: use the digits 0 to 9 alone, and start a comment with #",
            quote(field)
        ),
    })
}

fn quote(text: &str) -> String {
    match text.char_indices().nth(QUOTED_CHARACTERS) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}

//! TOML tables and values that know their line.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::Error;
use crate::error::{excerpt, line_at, suggest};

/// A table whose keys have been checked.
pub(crate) struct Table<'a> {
    text: &'a str,
    /// For messages, such as `[shape]`.
    title: String,
    offset: usize,
    entries: &'a DeTable<'a>,
}

/// A value, and the key under which it stands.
#[derive(Clone, Copy)]
pub(crate) struct Value<'a> {
    text: &'a str,
    key: &'static str,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Table<'a> {
    pub fn top(text: &'a str, entries: &'a DeTable<'a>, keys: &[&str]) -> Result<Self, Error> {
        let title = "the profile".to_owned();
        Self {
            text,
            title,
            offset: 0,
            entries,
        }
        .checked(keys)
    }

    fn checked(self, keys: &[&str]) -> Result<Self, Error> {
        let unknown = self
            .entries
            .keys()
            .filter(|key| !keys.contains(&&**key.get_ref()));
        let Some(key) = unknown.min_by_key(|key| key.span().start) else {
            return Ok(self);
        };
        let cause = format!("{} has no key {:?}", self.title, excerpt(key.get_ref()));
        Err(Error::at(
            self.text,
            key.span().start,
            cause,
            suggest(key.get_ref(), keys),
        ))
    }

    pub fn fault(&self, cause: impl Into<String>, fix: impl Into<String>) -> Error {
        Error::at(self.text, self.offset, cause, fix)
    }

    pub fn get(&self, key: &'static str) -> Option<Value<'a>> {
        let (text, value) = (self.text, self.entries.get(key)?);
        Some(Value { text, key, value })
    }

    pub fn require(&self, key: &'static str, example: &str) -> Result<Value<'a>, Error> {
        self.get(key).ok_or_else(|| {
            let fix = format!("add a line such as {key} = {example}");
            self.fault(format!("{} lacks {key}", self.title), fix)
        })
    }

    /// The tables written as `[[key]]`.
    pub fn each(&self, key: &'static str, keys: &[&str]) -> Result<Vec<Table<'a>>, Error> {
        let Some(value) = self.get(key) else {
            return Ok(Vec::new());
        };
        let title = format!("[[{key}]]");
        let items = value.items(&format!("tables, each headed {title}"))?;
        items.map(|item| item.table(&title, keys)).collect()
    }
}

impl<'a> Value<'a> {
    pub fn line(self) -> usize {
        line_at(self.text, self.value.span().start)
    }

    pub fn fault(self, cause: impl Into<String>, fix: impl Into<String>) -> Error {
        Error::at(self.text, self.value.span().start, cause, fix)
    }

    fn expected(self, what: &str) -> Error {
        let written = self.text.get(self.value.span()).unwrap_or_default();
        let written = excerpt(written.lines().next().unwrap_or_default());
        self.fault(
            format!("{} cannot be {written}", self.key),
            format!("write {what}"),
        )
    }

    pub fn table(self, title: &str, keys: &[&str]) -> Result<Table<'a>, Error> {
        let entries = self.value.get_ref().as_table();
        let table = Table {
            text: self.text,
            title: title.to_owned(),
            offset: self.value.span().start,
            entries: entries.ok_or_else(|| self.expected(&format!("a table headed {title}")))?,
        };
        table.checked(keys)
    }

    pub fn items(self, what: &str) -> Result<impl Iterator<Item = Value<'a>> + use<'a>, Error> {
        let items = self.value.get_ref().as_array();
        let items = items.ok_or_else(|| self.expected(what))?;
        Ok(items.iter().map(move |value| Value { value, ..self }))
    }

    pub fn string(self) -> Result<&'a str, Error> {
        let text = self.value.get_ref().as_str();
        text.ok_or_else(|| self.expected("text in double quotes"))
    }

    /// The one of `words` that this is, whatever its case.
    pub fn word(self, words: &[&'static str]) -> Result<&'static str, Error> {
        let word = self.value.get_ref().as_str();
        let word = word.ok_or_else(|| self.expected(&format!("one of {words:?}")))?;
        let found = words
            .iter()
            .find(|known| known.eq_ignore_ascii_case(word.trim()));
        found.copied().ok_or_else(|| {
            let cause = format!("{} cannot be {:?}", self.key, excerpt(word));
            self.fault(cause, suggest(word, words))
        })
    }

    fn integer(self) -> Option<u64> {
        let integer = self.value.get_ref().as_integer()?;
        u64::from_str_radix(integer.as_str(), integer.radix()).ok()
    }

    pub fn count(self, range: RangeInclusive<u32>) -> Result<u32, Error> {
        let count = self.integer().and_then(|count| count.try_into().ok());
        count.filter(|count| range.contains(count)).ok_or_else(|| {
            let (least, most) = range.into_inner();
            self.expected(&format!(
                "a whole number from {least} to {most}, without quotes"
            ))
        })
    }

    /// Every unit is a power of 1,024, as on the command line.
    pub fn size(self, range: RangeInclusive<u64>) -> Result<u64, Error> {
        let bytes = self.integer().or_else(|| {
            let units = parse_size::Config::new().with_binary();
            units.parse_size(self.value.get_ref().as_str()?.trim()).ok()
        });
        bytes.filter(|bytes| range.contains(bytes)).ok_or_else(|| {
            let [least, most] = [range.start(), range.end()].map(|&bytes| crate::size::size(bytes));
            self.expected(&format!(
                "a size with its unit, from \"{least}\" to \"{most}\""
            ))
        })
    }

    pub fn is_zero(self) -> bool {
        self.integer() == Some(0) || self.value.get_ref().as_str() == Some("0")
    }

    pub fn list(self) -> Result<BTreeSet<u32>, Error> {
        let ids = self
            .value
            .get_ref()
            .as_str()
            .and_then(nearpage_numa::parse_list);
        ids.ok_or_else(|| self.expected("a list in quotes, such as \"0-3,8\", of ids below 65536"))
    }
}

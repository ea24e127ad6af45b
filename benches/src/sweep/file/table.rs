//! The entries of a TOML table, in the order of the file and with their lines.

use std::time::Duration;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::source::{Origin, Source};
use crate::failure::Result;
use crate::terminal::units::parse_duration;

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    source: &'a Source,
    pub key: &'a str,
    value: &'a Spanned<DeValue<'a>>,
}

pub(super) fn parse(source: &Source) -> Result<DeTable<'_>> {
    let table = DeTable::parse(&source.text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let start =
            (source.text.get(..offset).unwrap_or_default().rfind('\n')).map_or(0, |at| at + 1);
        let line = source.text[start..].lines().next().unwrap_or_default();
        let line: String = line.trim().chars().take(100).collect();
        source.at(offset).error(format!(
            "{}\n  in: {line}\n  fix: write TOML, where a key stands once and text goes in \
             straight quotes, as in pool = \"64MiB\"",
            error.message().trim()
        ))
    });
    Ok(table?.into_inner())
}

pub(super) fn entries<'a>(source: &'a Source, table: &'a DeTable<'a>) -> Vec<Entry<'a>> {
    let mut pairs: Vec<_> = table.iter().collect();
    pairs.sort_by_key(|(key, _)| key.span().start);
    let entries = pairs.into_iter().map(|(key, value)| Entry {
        source,
        key: key.get_ref(),
        value,
    });
    entries.collect()
}

impl<'a> Entry<'a> {
    pub fn origin(&self) -> Origin {
        self.source.at(self.value.span().start)
    }

    pub fn is_table(&self) -> bool {
        self.value.get_ref().is_table()
    }

    /// The entries of a table. `example` shows one that is right.
    pub fn table(&self, example: &str) -> Result<Vec<Self>> {
        match self.value.get_ref() {
            DeValue::Table(table) => Ok(entries(self.source, table)),
            _ => Err((self.origin()).error(format!(
                "{:?} must be a table\n  fix: write {example}",
                self.key
            ))),
        }
    }

    /// The items of a list under this key, or else the value itself.
    pub fn items(&self) -> Vec<Self> {
        match self.value.get_ref() {
            DeValue::Array(items) => items.iter().map(|value| Self { value, ..*self }).collect(),
            _ => vec![*self],
        }
    }

    /// A string, number or boolean, as a command line would have it.
    pub fn text(&self) -> Result<String> {
        match self.value.get_ref() {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Boolean(flag) => Ok(flag.to_string()),
            DeValue::Float(number) => Ok(number.as_str().to_owned()),
            DeValue::Integer(number) => Ok(i128::from_str_radix(number.as_str(), number.radix())
                .map_or_else(|_| number.to_string(), |number| number.to_string())),
            other => Err(self.origin().error(format!(
                "{} cannot be this {}\n  fix: give it a number, true, false, or text in quotes",
                self.key,
                other.type_str()
            ))),
        }
    }

    pub fn texts(&self) -> Result<Vec<String>> {
        self.items().iter().map(Self::text).collect()
    }

    pub fn one_of<S: AsRef<str>>(&self, kind: &str, valid: &[S]) -> Result<String> {
        let text = self.text()?;
        match valid.iter().any(|name| name.as_ref() == text) {
            true => Ok(text),
            false => Err(self.origin().unknown(kind, &text, valid)),
        }
    }

    pub fn number(&self, least: u64, most: u64) -> Result<u64> {
        let (key, text) = (self.key, self.text()?);
        let number = text.parse().ok().filter(|it| (least..=most).contains(it));
        number.ok_or_else(|| {
            self.origin().error(format!(
                "{key} cannot be {text:?}\n  fix: give a whole number from {least} to {most}"
            ))
        })
    }

    pub fn duration(&self) -> Result<Duration> {
        let (key, text) = (self.key, self.text()?);
        positive_duration(&text).map_err(|cause| {
            (self.origin()).error(format!(
                "{key} cannot be {text:?}: {cause}\n  fix: write, say, {key} = \"10m\""
            ))
        })
    }
}

pub(in crate::sweep) fn positive_duration(text: &str) -> std::result::Result<Duration, String> {
    match parse_duration(text)? {
        Duration::ZERO => Err("the time must be above zero".to_owned()),
        duration => Ok(duration),
    }
}

//! Keeps the names of folders out of the results, since they tell of users and hosts.

use std::cmp::Reverse;
use std::env;
use std::path::{self, Path};

use serde_json::Value;

use super::Plan;

#[derive(Debug)]
pub(in crate::sweep) struct Scrubber {
    /// Paths and what stands in for them, the longest first.
    replacements: Vec<(String, String)>,
}

impl Scrubber {
    pub fn new(plan: &Plan, out: &Path) -> Self {
        let mut replacements = Vec::new();
        let mut add = |path: &Path, name: &str| {
            let forms = [path::absolute(path), path.canonicalize()];
            for form in forms
                .into_iter()
                .flatten()
                .filter(|it| it.parent().is_some())
            {
                let form = form.to_string_lossy().trim_end_matches('/').to_owned();
                // Messages quote paths.
                replacements.push((
                    format!("{form:?}").trim_matches('"').to_owned(),
                    name.to_owned(),
                ));
                replacements.push((form, name.to_owned()));
            }
        };
        for (path, shown) in plan.input_files() {
            add(Path::new(path), shown);
        }
        let mut places: Vec<_> = plan.cells.iter().flat_map(|cell| &cell.places).collect();
        places.sort();
        places.dedup();
        let is_private =
            |place: &&Path| place.is_dir() || place.is_absolute() && !place.starts_with("/dev");
        for place in places.into_iter().map(Path::new).filter(is_private) {
            add(place, "<data>");
        }
        add(out, "<out>");
        if let Some(home) = env::home_dir().filter(|home| home.is_absolute()) {
            add(&home, "~");
        }
        replacements.sort_by_key(|(path, _)| Reverse(path.len()));
        Self { replacements }
    }

    pub fn text(&self, text: &str) -> String {
        let is_in_name = |it: char| it.is_alphanumeric() || "-_.".contains(it);
        let (mut scrubbed, mut rest) = (String::new(), text);
        while let Some(slash) = rest.find('/') {
            scrubbed += &rest[..slash];
            rest = &rest[slash..];
            let starts_here = |(path, _): &&(String, String)| {
                let after = rest.strip_prefix(path.as_str());
                !scrubbed.ends_with(is_in_name)
                    && after.is_some_and(|it| !it.starts_with(is_in_name))
            };
            let (length, name) = (self.replacements.iter().find(starts_here))
                .map_or((1, "/"), |(path, name)| (path.len(), name));
            scrubbed += name;
            rest = &rest[length..];
        }
        scrubbed + rest
    }

    pub fn value(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.value(field)),
            _ => {}
        }
    }
}

//! What a check found, and the report of all of them.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;

use crate::terminal::text::{counted, one_line};
use crate::terminal::units::format_size;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    Ok,
    /// It does not apply here, cannot be told, or is beyond a command.
    Note,
    /// It costs speed, a feature or steady figures, and has a fix.
    Warning,
}

#[derive(Debug, Serialize)]
pub(super) struct Finding {
    pub check: &'static str,
    pub status: Status,
    pub detail: String,
    /// A shell command. Every warning has one.
    pub fix: Option<String>,
    /// What the command cannot do or say.
    pub hint: Option<String>,
}

/// The name under which a check makes its findings.
#[derive(Clone, Copy)]
pub(super) struct Check(pub &'static str);

impl Check {
    pub fn ok(self, detail: impl Into<String>) -> Finding {
        Finding {
            check: self.0,
            status: Status::Ok,
            detail: detail.into(),
            fix: None,
            hint: None,
        }
    }

    pub fn note(self, detail: impl Into<String>) -> Finding {
        Finding {
            status: Status::Note,
            ..self.ok(detail)
        }
    }

    pub fn warning(self, detail: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding {
            status: Status::Warning,
            fix: Some(fix.into()),
            ..self.ok(detail)
        }
    }
}

impl Finding {
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self {
            hint: Some(hint.into()),
            ..self
        }
    }
}

#[derive(Serialize)]
pub(super) struct Diagnosis {
    pub pool_bytes: u64,
    pub warnings: usize,
    pub findings: Vec<Finding>,
}

impl Display for Diagnosis {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        for finding in &self.findings {
            let status = match finding.status {
                Status::Ok => "ok",
                Status::Note => "note",
                Status::Warning => "warning",
            };
            writeln!(
                out,
                "{status:<9}{:<16}{}",
                finding.check,
                one_line(&finding.detail)
            )?;
            for (label, text) in [("fix:", &finding.fix), ("hint:", &finding.hint)] {
                if let Some(text) = text {
                    writeln!(out, "{label:>24} {}", one_line(text))?;
                }
            }
        }
        let warnings = counted(self.warnings as u64, "warning");
        let pool = format_size(self.pool_bytes);
        write!(
            out,
            "\n{warnings} for a pool of {pool} (see --pool). Nothing was changed."
        )
    }
}

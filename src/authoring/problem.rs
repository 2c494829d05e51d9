//! What `validate` found, as data.

use std::fmt;

use serde::Serialize;

use crate::error::Error;
use crate::manifest::{Flaw, Position};
use crate::text::{printable, shortened};

/// The result of [`validate`](super::validate).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Validation {
    /// The entries of channels and policies that were checked, whatever versions of Kubernetes they are for.
    pub addons: usize,
    /// The objects in their manifests.
    pub objects: usize,
    /// Sorted by file and line.
    pub problems: Vec<Problem>,
}

impl Validation {
    /// Whether there is no error. There may be warnings.
    pub fn is_valid(&self) -> bool {
        self.problems.iter().all(|problem| problem.severity != Severity::Error)
    }
}

/// One thing that is wrong. It displays as `FILE:LINE:COLUMN: error: MESSAGE. HINT`, and holds no control character
/// and no value of a Secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The path or URL, without passwords or queries.
    pub file: String,
    /// Counted from 1. `None` if the file could not be read.
    pub line: Option<u32>,
    /// Counted from 1, in characters.
    pub column: Option<u32>,
    /// How much it matters.
    pub severity: Severity,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub hint: Option<String>,
}

/// How much a [`Problem`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// An apply would fail, or would ignore something that was plainly meant.
    Error,
    /// An apply would work, but perhaps not as intended.
    Warning,
}

impl Problem {
    pub(super) fn error(file: &str, flaw: Flaw) -> Self {
        let shown = |text: &str| shortened(&printable(text), 2000).into_owned();
        Self {
            file: shown(file),
            line: Some(flaw.at.line),
            column: Some(flaw.at.column),
            severity: Severity::Error,
            message: shown(&flaw.message),
            hint: flaw.hint.as_deref().map(shown),
        }
    }

    pub(super) fn warning(file: &str, flaw: Flaw) -> Self {
        Self { severity: Severity::Warning, ..Self::error(file, flaw) }
    }

    pub(super) fn to_error(&self) -> Error {
        let at = Position { line: self.line.unwrap_or(1), column: self.column.unwrap_or(1) };
        Flaw { hint: self.hint.clone(), ..Flaw::new(at, &self.message) }.into_error(&self.file)
    }

    pub(super) fn unreadable(file: &str, error: &Error) -> Self {
        Self { line: None, column: None, ..Self::error(file, Flaw::from_error(Position::START, error)) }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        [self.line, self.column].into_iter().flatten().try_for_each(|number| write!(f, ":{number}"))?;
        write!(f, ": {}: {}", self.severity, self.message)?;
        if let Some(hint) = &self.hint {
            write!(f, ". {hint}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Error => "error",
            Self::Warning => "warning",
        })
    }
}

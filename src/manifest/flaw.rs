//! A mistake at a position in a file, and the limits that a file must keep to.

use crate::error::{Error, ErrorKind};

pub(crate) const MIB: usize = 1 << 20;

/// The largest channel or manifest file that is read.
pub(crate) const MAX_FILE_BYTES: usize = 64 * MIB;

/// The most objects in one file, and also in one pass.
pub(crate) const MAX_OBJECTS: usize = 50_000;

/// The largest object, since the API server refuses a larger request.
pub(crate) const MAX_OBJECT_BYTES: usize = 3 * MIB;

/// A position in a file. Lines and columns count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub line: u32,
    pub column: u32,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };

    /// The place of the character that follows `text`.
    pub fn after(text: &str) -> Self {
        let last_line = text.rsplit('\n').next().unwrap_or_default();
        Self::START.advanced(text.matches('\n').count(), last_line.chars().count())
    }

    /// Converts a zero-based line and column, in a text that starts at `self`, into a position in the file.
    pub fn advanced(self, lines: usize, columns: usize) -> Self {
        let add = |start: u32, more: usize| start.saturating_add(more.try_into().unwrap_or(u32::MAX));
        Self { line: add(self.line, lines), column: add(if lines == 0 { self.column } else { 1 }, columns) }
    }
}

/// A mistake in a file. It never quotes a line or a value of a manifest, which may be a Secret's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Flaw {
    pub at: Position,
    pub message: String,
    pub hint: Option<String>,
}

impl Flaw {
    pub fn new(at: Position, message: impl Into<String>) -> Self {
        Self { at, message: message.into(), hint: None }
    }

    /// Gives a position to an error that has none.
    pub fn from_error(at: Position, error: &Error) -> Self {
        Self { at, message: error.message().into(), hint: error.hint().map(Into::into) }
    }

    pub fn template(at: Position) -> Self {
        Self::new(at, "this is an unrendered {{ template }}")
            .with_hint("Render the file first, with `helm template` or whatever tool it is written for")
    }

    pub(super) fn too_many_objects(at: Position) -> Self {
        Self::new(at, format!("the file has more than the limit of {MAX_OBJECTS} objects"))
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Names what the flaw is in, such as `ConfigMap settings`.
    pub fn inside(mut self, subject: Option<String>) -> Self {
        if let Some(subject) = subject {
            self.message = format!("{subject}: {}", self.message);
        }
        self
    }

    pub fn into_error(self, file: &str) -> Error {
        let Self { at: Position { line, column }, message, hint } = self;
        let error = Error::new(ErrorKind::InvalidFile, format!("{file}, line {line}, column {column}: {message}"));
        match hint {
            Some(hint) => error.with_hint(hint),
            None => error,
        }
    }
}

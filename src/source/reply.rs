//! What any store answers: a body within the size limit, "unchanged", or a failure.

use std::{fmt, io};

use bytes::Bytes;

use super::Location;
use crate::channel::without_secrets;
use crate::error::{Error, ErrorKind};
use crate::manifest::{MAX_FILE_BYTES, MIB};

pub(super) enum StoreReply {
    /// The file still has the ETag that the request named.
    Unchanged,
    File {
        contents: Bytes,
        etag: Option<String>,
    },
}

pub(super) fn check_size(length: usize, limit: usize) -> Result<(), ReadFailure> {
    if length <= limit {
        return Ok(());
    }
    let refuse = |what| ReadFailure::permanent(format!("{what} is larger than the limit of {} MiB", limit / MIB));
    if limit == MAX_FILE_BYTES {
        return Err(refuse("the file").of_kind(ErrorKind::InvalidFile).with_hint("Split it into several addons"));
    }
    Err(refuse("the answer"))
}

/// Why a read failed. It does not name the location, which `into_error` adds.
#[derive(Clone, Debug)]
pub(super) struct ReadFailure {
    kind: ErrorKind,
    why: String,
    hint: Option<String>,
    /// The failure may be transient, so the read is worth retrying.
    pub is_transient: bool,
    /// The store works, and has no such file.
    pub is_missing: bool,
    is_outage: bool,
}

impl ReadFailure {
    pub fn permanent(why: impl Into<String>) -> Self {
        Self {
            kind: ErrorKind::Source,
            why: why.into(),
            hint: None,
            is_transient: false,
            is_missing: false,
            is_outage: false,
        }
    }

    pub fn transient(why: impl Into<String>) -> Self {
        Self { is_transient: true, ..Self::permanent(why) }
    }

    pub fn missing(why: impl Into<String>) -> Self {
        Self { is_missing: true, ..Self::permanent(why) }
    }

    pub fn no_such_key() -> Self {
        Self::missing("there is no such key").with_hint("Check the path, and that the file was uploaded")
    }

    pub fn config(why: impl Into<String>) -> Self {
        Self::permanent(why).of_kind(ErrorKind::Config)
    }

    /// A failure that is transient or permanent according to its HTTP status.
    pub fn with_status(status: u16, why: impl Into<String>) -> Self {
        let is_transient = matches!(status, 408 | 429 | 500 | 502..=599);
        Self { is_transient, is_outage: is_transient, ..Self::permanent(why) }
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn with_further_hint(self, further: &str) -> Self {
        let hint = self.hint.as_ref().map_or(further.into(), |first| format!("{first}. {further}"));
        self.with_hint(hint)
    }

    /// Says which step of a read failed, such as "Keystone".
    pub fn at(self, step: &str) -> Self {
        Self { why: format!("{step}: {}", self.why), ..self }
    }

    /// Matches on the message, because rustls' errors reach us only as text.
    pub fn is_about_a_certificate(&self) -> bool {
        self.why.contains("invalid peer certificate")
    }

    /// Whether the server answered a TLS handshake with something else, as a plain HTTP server does.
    pub fn is_for_lack_of_tls(&self) -> bool {
        self.why.contains("InvalidContentType")
    }

    fn of_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub fn into_error(self, location: &Location) -> Error {
        // Client libraries quote the URLs that they asked for, signatures and all.
        let why: Vec<_> = self.why.split_whitespace().map(without_secrets).collect();
        let error = Error::new(self.kind, format!("cannot read {location}: {}", why.join(" ").trim_end_matches('.')));
        let error = error.retryable(self.is_transient).outage(self.is_outage);
        match self.hint {
            Some(hint) => error.with_hint(hint),
            None => error,
        }
    }
}

impl fmt::Display for ReadFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.why)
    }
}

impl std::error::Error for ReadFailure {}

impl From<io::Error> for ReadFailure {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::*;
        let is_transient = matches!(
            error.kind(),
            TimedOut
                | Interrupted
                | WouldBlock
                | UnexpectedEof
                | BrokenPipe
                | ConnectionAborted
                | ConnectionRefused
                | ConnectionReset
                | NotConnected
                | HostUnreachable
                | NetworkDown
                | NetworkUnreachable
                | ResourceBusy
        );
        Self { is_transient, is_missing: error.kind() == NotFound, ..Self::permanent(error.to_string()) }
    }
}

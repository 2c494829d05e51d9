//! What any store answers: a body within the size limit, "unchanged", or a failure.

use std::io;
use std::time::Duration;

use bytes::Bytes;

use super::Location;
use crate::channel::without_secrets;
use crate::error::{Error, ErrorKind};
use crate::manifest::{MAX_FILE_BYTES, MIB};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a store may stay silent in the middle of a request.
pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) enum Reply {
    /// The file still has the ETag that the request named.
    Unchanged,
    File {
        contents: Bytes,
        etag: Option<String>,
    },
}

/// Collects a body, and refuses a large one before it has come.
pub(super) struct Body(Vec<u8>);

impl Body {
    pub fn expecting(length: Option<u64>) -> Result<Self, Failure> {
        let length = length.map_or(0, |length| length.try_into().unwrap_or(usize::MAX));
        check_size(length).map(|()| Self(Vec::with_capacity(length)))
    }

    pub fn whole(contents: Vec<u8>, etag: Option<String>) -> Result<Reply, Failure> {
        check_size(contents.len()).map(|()| Self(contents).finish(etag))
    }

    pub fn push(&mut self, chunk: &[u8]) -> Result<(), Failure> {
        check_size(self.0.len() + chunk.len()).map(|()| self.0.extend_from_slice(chunk))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn finish(self, etag: Option<String>) -> Reply {
        Reply::File { contents: self.0.into(), etag }
    }
}

fn check_size(length: usize) -> Result<(), Failure> {
    if length <= MAX_FILE_BYTES {
        return Ok(());
    }
    let why = format!("the file is larger than the limit of {} MiB", MAX_FILE_BYTES / MIB);
    Err(Failure::lasting(why).of_kind(ErrorKind::InvalidFile).with_hint("Split it into several addons"))
}

/// Why a read failed. The location is added at the end, in one place.
#[derive(Debug)]
pub(super) struct Failure {
    kind: ErrorKind,
    why: String,
    hint: Option<String>,
    pub may_pass: bool,
}

impl Failure {
    pub fn lasting(why: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Source, why: why.into(), hint: None, may_pass: false }
    }

    pub fn passing(why: impl Into<String>) -> Self {
        Self { may_pass: true, ..Self::lasting(why) }
    }

    pub fn config(why: impl Into<String>) -> Self {
        Self::lasting(why).of_kind(ErrorKind::Config)
    }

    /// A failure that may pass if its HTTP status says so.
    pub fn with_status(status: u16, why: impl Into<String>) -> Self {
        Self { may_pass: matches!(status, 408 | 429 | 500 | 502..=599), ..Self::lasting(why) }
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    fn of_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub fn into_error(self, location: &Location) -> Error {
        // Client libraries quote the URLs that they asked for, signatures and all.
        let why: Vec<_> = self.why.split_whitespace().map(without_secrets).collect();
        let error = Error::new(self.kind, format!("cannot read {location}: {}", why.join(" ").trim_end_matches('.')));
        self.hint.into_iter().fold(error.retryable(self.may_pass), Error::with_hint)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::*;
        let may_pass = matches!(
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
        Self { may_pass, ..Self::lasting(error.to_string()) }
    }
}

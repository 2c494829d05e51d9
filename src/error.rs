//! The error that callers see: what failed, why, and what to do.

use std::fmt;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::identity::ObjectRef;
use crate::text::{printable, shortened, without_logins};

/// Messages are cut to this many bytes, because some API server errors quote a whole spec.
const MESSAGE_LIMIT: usize = 4000;

/// Why something failed. It displays as one line that holds no control character and no value of a Secret.
///
/// ```
/// use addon_channels::{Error, ErrorKind};
///
/// fn advice(error: &Error) -> &'static str {
///     match error.kind() {
///         ErrorKind::Immutable => "ask before recreating it",
///         _ if error.is_retryable() => "try again shortly",
///         _ => "fix the release",
///     }
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    addon: Option<String>,
    object: Option<ObjectRef>,
    message: String,
    hint: Option<String>,
    retryable: bool,
    is_outage: bool,
}

/// The sort of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A kubeconfig, a location or an option cannot be used.
    Config,
    /// A channel or manifest could not be fetched.
    Source,
    /// A channel, manifest or stored revision is malformed, or past a limit.
    InvalidFile,
    /// A manifest does not have the hash that its channel gives.
    HashMismatch,
    /// The API server, or a webhook that it calls, is down or overloaded.
    Unavailable,
    /// The API server refused the credentials, or they lack a permission.
    Forbidden,
    /// The cluster does not serve an object's kind.
    KindNotServed,
    /// The API server rejected an object.
    Rejected,
    /// An upgrade changes a field that cannot change in place.
    Immutable,
    /// The cluster-wide lock could not be taken, or was lost.
    Lock,
    /// A release did not become healthy in time.
    Unhealthy,
    /// Another addon, which this one has to wait for, failed.
    Dependency,
    /// The addon, revision, namespace or node that was asked for does not exist.
    NotFound,
    /// The caller cancelled.
    Cancelled,
    /// A channel is not signed by the key that it must be signed by, or does not pin its manifests.
    Signature,
}

impl Error {
    /// An error that a retry will not cure. `message` says what failed and why, without a full stop.
    pub(crate) fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        let message = shortened(&printable(&without_logins(message.as_ref())), MESSAGE_LIMIT).into_owned();
        Self(Box::new(Details {
            kind,
            addon: None,
            object: None,
            message,
            hint: None,
            retryable: false,
            is_outage: false,
        }))
    }

    /// Adds what to do next, as a sentence without a full stop.
    pub(crate) fn with_hint(mut self, hint: impl AsRef<str>) -> Self {
        self.0.hint = Some(printable(hint.as_ref()).into_owned());
        self
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub(crate) fn retryable(mut self, retryable: bool) -> Self {
        self.0.retryable = retryable;
        self
    }

    pub(crate) fn outage(mut self, is_outage: bool) -> Self {
        self.0.is_outage = is_outage;
        self
    }

    /// Whether the store that holds a channel answered that it is temporarily unavailable. A store that does not answer
    /// at all does not count, since it may be gone for good.
    pub(crate) fn is_outage(&self) -> bool {
        self.0.is_outage
    }

    pub(crate) fn in_addon(mut self, addon: &str) -> Self {
        self.0.addon = Some(addon.into());
        self
    }

    pub(crate) fn on_object(mut self, object: &ObjectRef) -> Self {
        self.0.object = Some(object.clone());
        self
    }

    /// The sort of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the same call may succeed later with nobody changing anything.
    pub fn is_retryable(&self) -> bool {
        self.0.retryable
    }

    /// The addon that failed, if the failure belongs to one.
    pub fn addon(&self) -> Option<&str> {
        self.0.addon.as_deref()
    }

    /// The object that failed, if the failure belongs to one.
    pub fn object(&self) -> Option<&ObjectRef> {
        self.0.object.as_ref()
    }

    /// The cause alone, without the addon, the object and the hint.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What to do next.
    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(addon) = self.addon() {
            write!(f, "addon {}: ", printable(addon))?;
        }
        if let Some(object) = self.object() {
            write!(f, "{object}: ")?;
        }
        f.write_str(self.message())?;
        self.hint().map_or(Ok(()), |hint| write!(f, ". {hint}"))
    }
}

impl std::error::Error for Error {}

impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// For a flattened field. In JSON an error is its text, so its kind goes beside it.
pub(crate) fn serialize_error<S: Serializer>(error: &Option<Error>, serializer: S) -> Result<S::Ok, S::Error> {
    let mut fields = serializer.serialize_map(None)?;
    fields.serialize_entry("error", error)?;
    if let Some(error) = error {
        fields.serialize_entry("errorKind", &error.kind())?;
    }
    fields.end()
}

/// The same for a list, whose kinds are a list in the same order.
pub(crate) fn serialize_errors<S: Serializer>(errors: &[Error], serializer: S) -> Result<S::Ok, S::Error> {
    let mut fields = serializer.serialize_map(None)?;
    fields.serialize_entry("errors", errors)?;
    if !errors.is_empty() {
        fields.serialize_entry("errorKinds", &errors.iter().map(Error::kind).collect::<Vec<_>>())?;
    }
    fields.end()
}

/// An error and its causes on one line. HTTP libraries put the useful detail in the innermost cause.
pub(crate) fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

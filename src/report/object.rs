//! What happened to one object.

use serde::Serialize;

use crate::error::Error;
use crate::identity::ObjectRef;
use crate::ownership::Repair;
use crate::text::{printable, words};

/// What was done to one object, or would be.
///
/// ```
/// # fn example(report: &addon_channels::ObjectReport) {
/// println!("{} {}", report.object, report.action);
/// # }
/// ```
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ObjectReport {
    /// Which object.
    #[serde(flatten)]
    pub object: ObjectRef,
    /// What was done.
    pub action: Action,
    /// The changes of ownership that came first.
    pub repairs: Vec<Repair>,
    /// Why it was skipped, or what else is worth knowing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Why it failed.
    #[serde(flatten, skip_serializing_if = "Option::is_none", serialize_with = "crate::error::serialize_error")]
    pub error: Option<Error>,
}

impl ObjectReport {
    pub(crate) fn new(object: &ObjectRef, action: Action) -> Self {
        Self { object: object.clone(), action, repairs: Vec::new(), note: None, error: None }
    }

    pub(crate) fn skipped(object: &ObjectRef, why: &str) -> Self {
        Self { note: Some(printable(why).into_owned()), ..Self::new(object, Action::Skipped) }
    }

    pub(crate) fn failed(object: &ObjectRef, error: Error) -> Self {
        Self { error: Some(error.on_object(object)), ..Self::new(object, Action::Failed) }
    }
}

words! {
    /// What was done to an object.
    ///
    /// ```
    /// assert_eq!(addon_channels::Action::Pruned.to_string(), "pruned");
    /// ```
    Action {
        /// It did not exist.
        Created = "created",
        /// It was changed in place.
        Configured = "configured",
        /// It matched the manifest already.
        Unchanged = "unchanged",
        /// It was deleted and made anew.
        Recreated = "recreated",
        /// It was deleted.
        Pruned = "pruned",
        /// It was neither applied nor deleted; `note` says why.
        Skipped = "skipped",
        /// See `error`.
        Failed = "failed",
        /// Its deletion has begun, and a finalizer still holds it; `note` says which.
        Terminating = "terminating",
    }
}

//! What happened to each addon of a call, and to each of its objects.

use std::collections::HashMap;

use serde::Serialize;

use super::policy::{CanaryStatus, Waiting};
use crate::channel::Record;
use crate::error::Error;
use crate::identity::ObjectRef;
use crate::ownership::Repair;
use crate::text::{printable, words};

/// Everything that one call did, or would do. It comes back whole, also when parts of the work failed.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
#[must_use = "a report may hold failures"]
pub struct Report {
    /// Each addon, in the order of its channel.
    pub addons: Vec<AddonReport>,
    /// Failures that belong to no addon, such as a channel that could not be read.
    #[serde(flatten, serialize_with = "crate::error::serialize_errors")]
    pub errors: Vec<Error>,
    /// What deserves a look but failed nothing.
    pub warnings: Vec<String>,
}

impl Report {
    /// The report of a call on one addon.
    pub(crate) fn of_one(outcome: Result<AddonReport, Error>, warnings: Vec<String>) -> Self {
        match outcome {
            Ok(addon) => Self { addons: vec![addon], errors: Vec::new(), warnings },
            Err(error) => Self { addons: Vec::new(), errors: vec![error], warnings },
        }
    }

    /// Every failure: first those of the whole call, then one for each addon that failed.
    pub fn failures(&self) -> impl Iterator<Item = &Error> {
        self.errors.iter().chain(self.addons.iter().filter_map(|addon| addon.error.as_ref()))
    }

    /// Whether nothing failed.
    pub fn is_success(&self) -> bool {
        self.failures().next().is_none()
    }

    /// The report if nothing failed, or else the first failure, for use with `?`.
    pub fn into_result(self) -> Result<Self, Error> {
        if let Some(failure) = self.failures().next() {
            return Err(failure.clone());
        }
        Ok(self)
    }
}

/// What happened to one addon.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AddonReport {
    /// The addon's name.
    pub name: String,
    /// The Namespace that holds its record.
    pub namespace: String,
    /// Where it stands now.
    pub outcome: Outcome,
    /// Why it failed. If several objects did, this is the first; each has its own in `objects`.
    #[serde(flatten, serialize_with = "crate::error::serialize_error")]
    pub error: Option<Error>,
    /// Why the recorded release does not work, if its upgrade is seen to fail. That is no failure of the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unhealthy: Option<String>,
    /// The release that was recorded when the call began.
    pub installed: Option<Record>,
    /// The release that the channel offers, or that a rollback goes back to.
    pub offered: Option<Record>,
    /// For a rollback, the release that is being undone, if its upgrade began but was never recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<Record>,
    /// What keeps it from being updated, if it is waiting or held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Waiting>,
    /// How far its canary has come, while it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<CanaryStatus>,
    /// Whether `objects` are those that have drifted from the installed release. That can be so while the offered
    /// release is waiting or skipped, too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub drifted: bool,
    /// Whether its CA or Issuer was missing.
    pub pki_due: bool,
    /// Its objects, if the call got as far as looking at them.
    pub objects: Vec<ObjectReport>,
}

impl AddonReport {
    pub(crate) fn new(name: &str, namespace: &str, outcome: Outcome) -> Self {
        Self {
            name: name.into(),
            namespace: namespace.into(),
            outcome,
            error: None,
            unhealthy: None,
            installed: None,
            offered: None,
            unfinished: None,
            waiting: None,
            canary: None,
            drifted: false,
            pki_due: false,
            objects: Vec::new(),
        }
    }

    /// Adds what the `earlier` steps of the same upgrade did to objects. If both have an object, this report wins
    /// unless it left the object unchanged.
    pub(crate) fn following(mut self, earlier: Vec<ObjectReport>) -> Self {
        let positions: HashMap<_, _> =
            self.objects.iter().enumerate().map(|(position, it)| (it.object.clone(), position)).collect();
        for report in earlier {
            match positions.get(&report.object).map(|position| &mut self.objects[*position]) {
                Some(later) if later.action == Action::Unchanged => *later = report,
                Some(_) => {}
                None => self.objects.push(report),
            }
        }
        self
    }

    /// Turns a rollback's report into that of the whole failed upgrade. What the `upgrade` did to objects comes first,
    /// and `cause` becomes the error.
    pub(crate) fn after_failure(mut self, mut upgrade: Vec<ObjectReport>, cause: Error) -> Self {
        for report in self.objects.iter_mut().filter(|report| report.action != Action::Unchanged) {
            report.note =
                Some(report.note.take().map_or("by the rollback".into(), |note| format!("by the rollback: {note}")));
        }
        upgrade.retain(|report| !matches!(report.action, Action::Unchanged | Action::Skipped));
        self.objects.splice(..0, upgrade);
        let cause = cause.in_addon(&self.name).retryable(false);
        self.error = Some(match self.error {
            Some(error) => cause.with_hint(format!("It could not be rolled back: {error}")),
            None => cause
                .with_hint("The previous release is back. Publish a fixed one, or try this one again with --reapply"),
        });
        self
    }

    /// The objects that the call worked on. There are none if it only planned work or reported drift.
    #[cfg(feature = "cli")]
    pub(crate) fn changed_objects(&self) -> &[ObjectReport] {
        if self.drifted || self.outcome == Outcome::Due { &[] } else { &self.objects }
    }

    /// Marks the addon as failed. The first cause stands, since later ones tend to follow from it.
    pub(crate) fn fail(&mut self, error: Error) {
        self.outcome = Outcome::Failed;
        self.error.get_or_insert(error.in_addon(&self.name));
    }
}

words! {
    /// Where an addon stands after a call.
    ///
    /// ```
    /// assert_eq!(addon_channels::Outcome::RolledBack.to_string(), "rolled-back");
    /// ```
    Outcome {
        /// The channel's release was installed already.
        Current = "current",
        /// There is work to do, and the call only planned it.
        Due = "due",
        /// The release was applied and recorded, or missing PKI was made.
        Updated = "updated",
        /// The channel's release is recorded, but objects have changed or gone since.
        Drifted = "drifted",
        /// A person holds the addon, so it was left alone.
        Held = "held",
        /// The offered release was rolled back earlier, or a dependency failed. `error` tells of any failure.
        Skipped = "skipped",
        /// An earlier revision was put back. If a failed release was the reason, `error` says how it failed.
        RolledBack = "rolled-back",
        /// Its objects and its record were deleted.
        Removed = "removed",
        /// Its pods were replaced.
        Restarted = "restarted",
        /// See `error`.
        Failed = "failed",
        /// Its objects are applied, and a later pass records it once they are healthy.
        RollingOut = "rolling-out",
        /// The policy delays its work, which is no failure. See `waiting`.
        Waiting = "waiting",
    }
}

/// What was done to one object, or would be.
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

//! What happened to each addon of a call.

use std::collections::HashMap;

use serde::Serialize;

use super::object::{Action, ObjectReport};
use super::policy::{CanaryStatus, Waiting};
use crate::channel::Record;
use crate::error::Error;
use crate::text::words;

/// Everything that one call did, or would do. It comes back whole, also when parts of the work failed.
///
/// ```
/// # fn example(report: addon_channels::Report) {
/// for addon in &report.addons {
///     println!("{}: {}", addon.name, addon.outcome);
/// }
/// for error in report.failures() {
///     eprintln!("{error}");
/// }
/// # }
/// ```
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
        let failure = self.failures().next().cloned();
        failure.map_or(Ok(self), Err)
    }
}

/// What happened to one addon.
///
/// ```
/// # fn example(addon: &addon_channels::AddonReport) {
/// let repairs: usize = addon.objects.iter().map(|object| object.repairs.len()).sum();
/// println!("{} needed {repairs} repairs", addon.name);
/// # }
/// ```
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
        let places: HashMap<_, _> =
            self.objects.iter().enumerate().map(|(place, it)| (it.object.clone(), place)).collect();
        for report in earlier {
            match places.get(&report.object).map(|place| &mut self.objects[*place]) {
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

    /// `objects`, if they tell what was done and not what would be.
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

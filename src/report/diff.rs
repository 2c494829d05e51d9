//! How the cluster differs from its channels.

use serde::Serialize;

use super::{Action, ObjectReport, Outcome, Risk, RiskKind};
use crate::error::Error;

/// What applying every addon would change.
///
/// ```
/// # fn example(diff: addon_channels::Diff) {
/// for object in diff.addons.iter().flat_map(|addon| &addon.objects) {
///     print!("{}", object.diff);
/// }
/// # }
/// ```
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
#[must_use = "a diff may hold failures"]
pub struct Diff {
    /// Each addon, in the order of its channel.
    pub addons: Vec<AddonDiff>,
    /// What deserves a second look before applying, the gravest kinds first.
    pub risks: Vec<Risk>,
    /// Failures that belong to no addon, such as a channel that could not be read.
    #[serde(flatten, serialize_with = "crate::error::serialize_errors")]
    pub errors: Vec<Error>,
    /// What deserves a look but failed nothing.
    pub warnings: Vec<String>,
}

impl Diff {
    /// Whether an apply would create, change or delete any object. What others added does not count. Between two
    /// channels, an addon that leaves and an entry that changes count too.
    pub fn has_changes(&self) -> bool {
        let changes =
            |addon: &AddonDiff| addon.outcome == Outcome::Removed || addon.objects.iter().any(ObjectDiff::is_change);
        self.addons.iter().any(changes) || self.risks.iter().any(|risk| risk.kind == RiskKind::Entry)
    }

    /// The failures that left the comparison incomplete, or that an apply would run into.
    pub fn failures(&self) -> impl Iterator<Item = &Error> {
        self.errors.iter().chain(self.addons.iter().filter_map(|addon| addon.error.as_ref()))
    }
}

/// What applying one addon would change.
///
/// ```
/// # fn example(addon: &addon_channels::AddonDiff) {
/// let changed = addon.objects.iter().filter(|object| !object.diff.is_empty()).count();
/// println!("{} is {}; {changed} objects differ", addon.name, addon.outcome);
/// # }
/// ```
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AddonDiff {
    /// The addon's name.
    pub name: String,
    /// Current, drifted, due, waiting, held, skipped or failed. Between two channels, removed if only the old one has it.
    pub outcome: Outcome,
    /// Why it could not be compared, or why an apply would fail.
    #[serde(flatten, serialize_with = "crate::error::serialize_error")]
    pub error: Option<Error>,
    /// Its objects, and those that a prune would delete or spare.
    pub objects: Vec<ObjectDiff>,
}

/// What applying one object would change.
///
/// ```
/// # fn example(object: &addon_channels::ObjectDiff) {
/// println!("{} would be {}\n{}", object.report.object, object.report.action, object.diff);
/// # }
/// ```
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ObjectDiff {
    /// The action and the repairs that an apply would report.
    #[serde(flatten)]
    pub report: ObjectReport,
    /// A unified diff of the object's YAML, with Secrets masked; empty if its content stays.
    pub diff: String,
    /// Where it would change, such as `data.Corefile` or `spec.template.spec.containers`. Empty for an object that
    /// would be created or deleted.
    pub fields: Vec<String>,
    /// What it would still have beyond a fresh install.
    pub additions: Vec<Addition>,
}

impl ObjectDiff {
    pub(crate) fn is_change(&self) -> bool {
        !self.diff.is_empty() || matches!(self.report.action, Action::Created | Action::Recreated | Action::Pruned)
    }
}

/// A part of an object that a fresh install would not have, and that an apply leaves alone.
///
/// ```
/// # fn example(addition: &addon_channels::Addition) {
/// println!("{} was added by {}", addition.path, addition.owners.join(", "));
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Addition {
    /// The field, such as `spec.template.spec.containers[name=audit]`.
    pub path: String,
    /// The field managers that hold it; none if its origin is unknown.
    pub owners: Vec<String>,
}

//! How the cluster differs from its channels, and which of the differences are risky.

use serde::Serialize;

use super::{Action, ObjectReport, Outcome};
use crate::error::Error;
use crate::identity::ObjectRef;
use crate::text::{printable, words};

/// What applying every addon would change.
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
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AddonDiff {
    /// The addon's name.
    pub name: String,
    /// Current, drifted, due, waiting, held, skipped or failed. Between two channels, removed if only the old one has
    /// it.
    pub outcome: Outcome,
    /// For a held addon, its outcome once the hold ends.
    #[serde(skip)]
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the summary of the CLI reads it"))]
    pub(crate) after_hold: Option<Outcome>,
    /// Why it could not be compared, or why an apply would fail.
    #[serde(flatten, serialize_with = "crate::error::serialize_error")]
    pub error: Option<Error>,
    /// Its objects, and those that a prune would delete or spare.
    pub objects: Vec<ObjectDiff>,
}

impl AddonDiff {
    pub(crate) fn new(name: &str, outcome: Outcome, objects: Vec<ObjectDiff>) -> Self {
        Self { name: name.into(), outcome, after_hold: None, error: None, objects }
    }
}

/// What applying one object would change.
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Addition {
    /// The field, such as `spec.template.spec.containers[name=audit]`.
    pub path: String,
    /// The field managers that hold it; none if its origin is unknown.
    pub owners: Vec<String>,
}

/// One thing that an apply would do, and that a person may want to know beforehand.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Risk {
    /// What sort of thing it is.
    pub kind: RiskKind,
    /// The addon that brings it.
    pub addon: String,
    /// The object that it is about; `None` for Nodes that are marked, and for a whole addon.
    pub object: Option<ObjectRef>,
    /// The particulars, in one line. It has no value of a Secret, and may be empty.
    pub message: String,
    /// For an image, the one that is in use now, in full.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// For an image, the one that would be used, in full.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// All the Nodes that would be marked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
}

impl Risk {
    /// The caller fills in the addon and the object.
    pub(crate) fn new(kind: RiskKind, message: impl AsRef<str>) -> Self {
        let message = printable(message.as_ref()).into_owned();
        Self { kind, addon: String::new(), object: None, message, from: None, to: None, nodes: Vec::new() }
    }
}

words! {
    /// The sorts of [`Risk`], the gravest first.
    ///
    /// ```
    /// assert_eq!(addon_channels::RiskKind::LostEdit.to_string(), "lost-edit");
    /// ```
    RiskKind {
        /// The object would be deleted.
        Deletion = "deletion",
        /// It would be deleted and made anew.
        Recreation = "recreation",
        /// What somebody else has done to it would be undone.
        LostEdit = "lost-edit",
        /// Nodes would be marked, so that kOps' next rolling update replaces them.
        Nodes = "nodes",
        /// A workload's pods would be replaced.
        Restart = "restart",
        /// A workload's pods would go on running, although their ConfigMap or Secret would change.
        UnreadConfig = "unread-config",
        /// A container image would change, come or go.
        Image = "image",
        /// A role would allow more, or be granted to more subjects.
        Rights = "rights",
        /// A CRD would serve or store other versions.
        CrdVersion = "crd-version",
        /// A CRD would drop fields, and its resources would lose them.
        CrdField = "crd-field",
        /// Between two channels, an entry has other settings, such as another `prune` block.
        Entry = "entry",
        /// An addon has left its channel.
        Orphan = "orphan",
    }
}

//! What in a diff deserves a second look.

use serde::Serialize;

use crate::identity::ObjectRef;
use crate::text::{printable, words};

/// One thing that an apply would do, and that a person may want to know beforehand.
///
/// ```
/// # fn example(diff: addon_channels::Diff) {
/// let deletes = diff.risks.iter().any(|risk| risk.kind == addon_channels::RiskKind::Deletion);
/// # }
/// ```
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
    /// It has no addon or object yet.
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
        /// Between two channels, an entry differs in what it has done, such as in its `prune` block.
        Entry = "entry",
        /// An addon has left its channel.
        Orphan = "orphan",
    }
}

//! What is to be done to one object.

use bytes::Bytes;
use serde_json::Value;

use crate::identity::ObjectRef;
use crate::manifest::Object;
use crate::ownership::Repair;
use crate::report::{Action, ObjectReport};

#[derive(Clone, Debug)]
pub(crate) enum Plan {
    Leave,
    Create,
    Update {
        /// If not, only ownership changes.
        changes_content: bool,
        repair: Option<Box<RepairPatch>>,
    },
    /// Holds a JSON patch, after which the object can be applied to again, and the reason for it.
    Rewrite(Box<Value>, &'static str),
    /// Holds the live object.
    Recreate(Box<Value>),
}

/// The write that comes before an apply which would not do the job by itself.
#[derive(Clone, Debug)]
pub(crate) struct RepairPatch {
    /// A JSON patch. It is kept as text, which is far smaller than a tree: a pass may hold thousands.
    pub steps: String,
    pub repairs: Vec<Repair>,
}

/// Where a plan departs from the object's manifest.
#[derive(Clone, Debug, Default)]
pub(crate) struct Departure {
    /// What to apply, if not the manifest as it is.
    pub body: Option<Bytes>,
    /// What stays unlike a fresh install although the release asks otherwise, and why.
    pub note: Option<String>,
}

/// What bears on an object's plan, besides its manifest and the live object.
#[derive(Clone, Default)]
pub(crate) struct Circumstances {
    pub recreate: RecreateConsent,
    /// The other addons that declare it too, in the channel's order.
    pub shares: Vec<Share>,
    /// Whether the pass brings an autoscaler for it.
    pub is_scaled: bool,
    /// Its manifests in the recorded release and in an unfinished one. They are read only after a refusal, or if
    /// its managedFields may lack something.
    pub previous: Vec<Object>,
    /// Whether one of those was read from the cluster, and so may have others' fields.
    pub is_reconstructed: bool,
    /// JSON pointers to the fields that keep their live values.
    pub ignored: Vec<String>,
    pub strategy: Option<Strategy>,
}

/// What a canary does to the update strategy of a DaemonSet that would otherwise roll.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strategy {
    OnDelete,
    /// The canary is over, so a live `OnDelete` is no value to keep.
    Restored,
}

impl Circumstances {
    /// The earlier manifests, if they prove what a release declared.
    pub fn declared_before(&self) -> &[Object] {
        if self.is_reconstructed { &[] } else { &self.previous }
    }
}

/// Another addon's manifest of the same object.
#[derive(Clone)]
pub(crate) struct Share {
    pub addon: String,
    pub object: Object,
    pub place: Place,
}

/// Where that addon is in the channel. Of two values for one field, the later wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    /// Only its next manifest is known, since kOps installed it. The fields of that keep their live values.
    NotYet,
    /// No channel at hand tells whether it is still offered, so only what the live object has of it counts.
    Unknown,
    Earlier,
    Later,
}

/// Who allows recreating an object, besides its manifest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum RecreateConsent {
    #[default]
    Nobody,
    /// The release that is being rolled back, which may have recreated it on the way in.
    LiveObject,
    Caller,
}

impl Plan {
    pub fn changes_content(&self) -> bool {
        !matches!(self, Self::Leave | Self::Update { changes_content: false, .. })
    }

    pub fn report(&self, id: &ObjectRef) -> ObjectReport {
        let report = |action| ObjectReport::new(id, action);
        match self {
            Self::Leave | Self::Update { changes_content: false, repair: None, .. } => report(Action::Unchanged),
            Self::Create => report(Action::Created),
            Self::Update { repair: None, .. } => report(Action::Configured),
            Self::Update { repair: Some(patch), .. } => {
                ObjectReport { repairs: patch.repairs.clone(), ..report(Action::Configured) }
            }
            Self::Rewrite(_, reason) => ObjectReport { note: Some((*reason).into()), ..report(Action::Configured) },
            Self::Recreate(_) => report(Action::Recreated),
        }
    }
}

impl Departure {
    pub fn told_in(&self, report: ObjectReport) -> ObjectReport {
        ObjectReport { note: self.note.clone().or(report.note), ..report }
    }
}

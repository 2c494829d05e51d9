//! What is to be done to one object.

use bytes::Bytes;
use serde_json::Value;

use crate::identity::ObjectRef;
use crate::ownership::Repair;
use crate::report::{Action, ObjectReport};

#[derive(Clone, Debug)]
pub(crate) enum Plan {
    Leave,
    Create,
    Update {
        /// If not, only ownership changes.
        changes_content: bool,
        repair: Option<Box<OwnersPatch>>,
        /// What to send, if not the manifest as it is.
        body: Option<Bytes>,
    },
    /// Holds a JSON patch, after which the object can be applied to again.
    Rewrite(Box<Value>),
    /// Holds the live object.
    Recreate(Box<Value>),
}

/// A change of managedFields that comes before an apply. Both states are kept as the text of a merge patch, which is
/// far smaller than field sets are: a pass may hold thousands.
#[derive(Clone, Debug)]
pub(crate) struct OwnersPatch {
    pub before: String,
    pub after: String,
    pub repairs: Vec<Repair>,
    pub note: Option<String>,
}

/// Who allows recreating an object, besides its manifest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RecreateConsent {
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
                ObjectReport { repairs: patch.repairs.clone(), note: patch.note.clone(), ..report(Action::Configured) }
            }
            Self::Rewrite(_) => {
                let note = "it did not fit its schema, so it was updated before it was applied";
                ObjectReport { note: Some(note.into()), ..report(Action::Configured) }
            }
            Self::Recreate(_) => report(Action::Recreated),
        }
    }
}

//! What is to be done to one object.

use bytes::Bytes;
use serde_json::Value;

use crate::engine::object::repair::patch::OwnersPatch;
use crate::manifest::Object;
use crate::report::{Action, ObjectReport};

#[derive(Clone, Debug)]
pub(crate) enum Plan {
    Leave,
    Create,
    /// Without `changes`, only ownership does.
    Update {
        changes: bool,
        handover: Option<Box<OwnersPatch>>,
        /// What to send, if not the manifest as it is.
        body: Option<Bytes>,
    },
    /// Holds a JSON patch, after which the object can be applied to again.
    Rewrite(Box<Value>),
    /// Holds the live object.
    Recreate(Box<Value>),
}

impl Plan {
    pub fn changes_content(&self) -> bool {
        !matches!(self, Self::Leave | Self::Update { changes: false, .. })
    }

    pub fn report(&self, object: &Object) -> ObjectReport {
        let report = |action| ObjectReport::new(&object.id, action);
        match self {
            Self::Leave | Self::Update { changes: false, handover: None, .. } => report(Action::Unchanged),
            Self::Create => report(Action::Created),
            Self::Update { handover: None, .. } => report(Action::Configured),
            Self::Update { handover: Some(handover), .. } => ObjectReport {
                repairs: handover.repairs.clone(),
                note: handover.note.clone(),
                ..report(Action::Configured)
            },
            Self::Rewrite(_) => {
                let note = "it did not fit its schema, so it was updated before it was applied";
                ObjectReport { note: Some(note.into()), ..report(Action::Configured) }
            }
            Self::Recreate(_) => report(Action::Recreated),
        }
    }
}

//! Has it drifted?

use crate::engine::model::{Change, ObjectChange};

/// Whether an object of the installed release has been changed or deleted since. What others only added is no drift,
/// and neither is an object that a prune would find: correcting drift is no reason to start deleting.
pub(crate) fn has_drifted(object: &ObjectChange) -> bool {
    match &object.change {
        Change::New => true,
        Change::Planned(plan) => plan.changes_content(),
        Change::Deferred => object.exists == Some(false),
        // The manifest was accepted once, so it is the object that has changed.
        Change::Refused(refusal) => !refusal.is_transient(),
    }
}

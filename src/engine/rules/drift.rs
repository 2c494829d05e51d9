//! Has it drifted?

use crate::cluster::Class;
use crate::engine::model::{Change, Intent, ObjectChange, Refusal};
use crate::health;
use crate::state::Phase;

/// Whether an object of the installed release has been changed or deleted since it was applied. Fields that others
/// added are not drift. Nor are objects that a prune would find, since correcting drift must not start deleting things.
pub(crate) fn has_drifted(object: &ObjectChange) -> bool {
    match &object.change {
        Change::New => true,
        Change::Planned(plan) => plan.changes_content(),
        // The manifest was accepted once, so it is the object that has changed.
        Change::Refused(Refusal::Final(_)) => true,
        // It cannot be corrected, so it is reported as skipped instead.
        Change::Stays(_) => false,
        Change::Refused(refusal)
            if matches!(refusal.class(), Some(Class::Invalid | Class::Unmergeable | Class::Untypable)) =>
        {
            true
        }
        // Nothing is known of its content.
        Change::Refused(_) | Change::Deferred(_) => object.exists == Some(false),
    }
}

/// Whether the object is a Job that this release has already run, and that was deleted when its TTL expired. Creating
/// it would run it again, which happens only with `reapply`.
pub(crate) fn has_run(intent: &Intent, one: &ObjectChange, reapply: bool) -> bool {
    let is_recorded = intent.entry.from.is_some() && !intent.is_upgrade();
    // A canary's `since` is set only once all objects have been applied.
    let has_had_canary = intent.is_upgrade() && intent.entry.canary.as_ref().is_some_and(|canary| canary.since > 0);
    let was_applied = intent.entry.phase == Phase::Healthy || has_had_canary || is_recorded && !reapply;
    let is_gone = one.exists == Some(false) || matches!(one.change, Change::Refused(Refusal::BeingDeleted));
    // Helm does not run an install's or an upgrade's hook again for a rollback.
    let is_past_hook = || intent.is_rollback() && one.object.hook().is_some_and(|hook| !hook.is_for_rollback());
    is_gone && (was_applied || is_past_hook()) && health::expires(one.object.id.group_kind(), &one.object.value())
}

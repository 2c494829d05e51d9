//! What is to be done next about an addon, given its journal and what is observed?
//!
//! Every verb asks this one function, on whichever node and however the last attempt ended. `model_check.rs` tries it
//! in every order of events.

use crate::channel::Record;
use crate::state::{AddonState, Entry, Note, Phase, Verb};

pub(crate) struct Observed<'a> {
    /// The record, the notes and the head of the journal.
    pub addon: &'a AddonState,
    pub request: Request<'a>,
    /// The result of the open entry's wait for health, or of its canary's current phase. `None` if there is none yet.
    pub is_healthy: Option<bool>,
    /// By the API server's clock.
    pub now: i64,
}

/// What the caller wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request<'a> {
    /// Leave the objects alone, as when the addon is held.
    Pause,
    /// Start nothing new, but finish what was begun.
    Nothing,
    /// Install this release. With `is_forced`, do so even if it is being waited for or rolled back.
    Install {
        release: &'a Record,
        is_forced: bool,
    },
    Rollback,
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Action {
    /// Do nothing.
    Rest,
    /// Clear up after a holder of the lock that was cut off, and plan to check the objects again later.
    Recover,
    /// Move the open entry on to this phase.
    Advance(Phase),
    /// Close the open entry in this phase.
    Close(Phase),
    /// Open an entry for the request, and carry it out.
    Begin,
    /// Carry out the open entry.
    Resume,
    /// Wait for the open entry's objects to be healthy, without the lock.
    Wait,
    /// Go back to the recorded release, since the open entry has failed.
    Undo,
    /// Bring the objects to the record once more, in case a write has landed late.
    Recheck,
    /// Note that the open entry's canary has passed, so that carrying it out gives the release to all Nodes.
    Promote,
    /// Take the open entry's canary back, or finish its promotion, and then ask again.
    EndCanary,
}

pub(crate) fn next(Observed { addon, request, is_healthy, now }: Observed<'_>) -> Action {
    if addon.journal.is_writing {
        return Action::Recover;
    }
    let Some(entry) = &addon.journal.open else {
        return match request {
            Request::Nothing if addon.journal.rechecks.first().is_some_and(|due| *due <= now) => Action::Recheck,
            Request::Nothing | Request::Pause => Action::Rest,
            Request::Install { .. } | Request::Rollback | Request::Remove => Action::Begin,
        };
    };
    if let Some(phase) = ending(entry, addon) {
        return Action::Close(phase);
    }
    let calls_for_undo = entry.phase == Phase::Failed && entry.rolls_back && entry.is_own_fault && entry.is_upgrade();
    // The `--verify-key` key has not signed this unfinished release, so it is never continued. It can only be replaced,
    // rolled back or removed.
    if addon.unsigned == Some(entry.revision) {
        return match request {
            Request::Rollback => Action::Begin,
            _ if entry.trying().is_some() => Action::EndCanary,
            Request::Install { .. } | Request::Remove => Action::Begin,
            Request::Nothing if calls_for_undo => Action::Undo,
            Request::Nothing | Request::Pause => Action::Rest,
        };
    }
    match (entry.phase, is_healthy) {
        (Phase::Canary | Phase::Soaking | Phase::Waiting, Some(false)) => return Action::Advance(Phase::Failed),
        (Phase::Waiting, Some(true)) => return Action::Advance(Phase::Healthy),
        (Phase::Canary, Some(true)) => return Action::Advance(Phase::Soaking),
        (Phase::Soaking, Some(true)) if addon.held().is_none() => return Action::Promote,
        _ => {}
    }
    if entry.is_in_canary() {
        return in_canary(entry, addon, request);
    }
    match (request, entry.verb) {
        (Request::Pause, _) => Action::Rest,
        (Request::Remove, Verb::Remove) | (Request::Rollback, Verb::Rollback) => Action::Resume,
        (Request::Remove | Request::Rollback, _) | (Request::Install { .. }, Verb::Remove) => Action::Begin,
        // A removal that was refused waits for the person who asked for it.
        (Request::Nothing, Verb::Remove) if entry.phase == Phase::Failed => Action::Rest,
        (Request::Nothing, Verb::Remove | Verb::Rollback) => Action::Resume,
        (Request::Install { release, is_forced }, Verb::Rollback) => {
            let is_skipped = entry.skip.as_ref().is_some_and(|skip| skip.skips(release, Some(&entry.to)));
            if is_skipped && !is_forced { Action::Resume } else { Action::Begin }
        }
        (Request::Install { release, .. }, Verb::Install) if !release.same_release(&entry.to) => Action::Begin,
        (_, Verb::Install) if entry.phase == Phase::Healthy => Action::Resume,
        (Request::Install { is_forced: true, .. }, Verb::Install) => Action::Begin,
        (_, Verb::Install) if entry.phase == Phase::Waiting => Action::Wait,
        (_, Verb::Install) if calls_for_undo => Action::Undo,
        (Request::Install { .. }, Verb::Install) => Action::Begin,
        (Request::Nothing, Verb::Install) if entry.phase == Phase::Failed => Action::Rest,
        (Request::Nothing, Verb::Install) => Action::Resume,
    }
}

/// [`next`] for an entry with a canary. Its DaemonSets must not be left `OnDelete`, so a canary is never paused or
/// simply replaced: it is finished or rolled back first.
fn in_canary(entry: &Entry, addon: &AddonState, request: Request<'_>) -> Action {
    let is_rollback = entry.verb == Verb::Rollback;
    let is_other = matches!(request, Request::Install { release, .. } if match &entry.skip {
        Some(skip) if is_rollback => entry.is_withdrawal || !skip.skips(release, Some(&entry.to)),
        _ => !release.same_release(&entry.to),
    });
    let has_failed = entry.phase == Phase::Failed && entry.is_own_fault;
    match request {
        Request::Rollback if is_rollback => Action::Resume,
        Request::Rollback => Action::Begin,
        // A promotion or rollback that has failed must not block a removal, or a new release that may be the fix.
        _ if (is_other || request == Request::Remove) && entry.trying().is_none() && entry.failure.is_some() => {
            Action::Begin
        }
        _ if is_other || request == Request::Remove || entry.is_withdrawal => Action::EndCanary,
        _ if is_rollback => Action::Resume,
        _ if has_failed => Action::Undo,
        _ if entry.trying().is_none() => Action::Resume,
        _ if addon.held().is_some() || entry.trying().is_some_and(|canary| canary.has_lost_node) => Action::EndCanary,
        _ if entry.is_rolling_out() => Action::Wait,
        _ => Action::Resume,
    }
}

/// If the addon's record or skip note shows that the entry is over, returns the phase in which to close it.
fn ending(entry: &Entry, addon: &AddonState) -> Option<Phase> {
    let is_recorded = |release: Option<&Record>| match (&addon.record, release) {
        (Some(record), Some(release)) => record.same_release(release),
        (record, release) => record.is_none() && release.is_none(),
    };
    // `channels` 0.1.0 does not update the journal. When it rolls back this upgrade or a later one, a new skip note is
    // the only trace.
    let is_new_skip = |skip: &Note| skip.names(&entry.to) || entry.found_skip.as_ref() != Some(skip);
    let was_undone = entry.verb == Verb::Install && addon.skip.as_ref().is_some_and(is_new_skip);
    match entry.verb {
        _ if is_recorded(entry.from.as_ref()) => was_undone.then_some(Phase::Superseded),
        Verb::Remove if addon.record.is_none() => None,
        Verb::Install | Verb::Rollback
            if is_recorded(Some(&entry.to)) && entry.may_finish() && entry.phase != Phase::Failed =>
        {
            Some(Phase::Landed)
        }
        _ => Some(Phase::Superseded),
    }
}

/// The release that a rollback would move away from. If this changes while `rollback` waits for the lock, somebody else
/// has already moved away from it, and there is nothing left to do.
pub(crate) fn release_to_leave(addon: &AddonState) -> Option<Record> {
    match &addon.journal.open {
        Some(entry) if entry.is_undo() => entry.skip.as_ref().map(|skip| skip.release()),
        Some(entry) if ending(entry, addon) == Some(Phase::Superseded) => addon.record.clone(),
        Some(entry) if entry.verb == Verb::Rollback => entry.from.clone(),
        Some(entry) if entry.verb == Verb::Install => Some(entry.to.clone()),
        _ => addon.pending.as_ref().filter(|note| !note.rollback).map(|note| note.release()).or(addon.record.clone()),
    }
}

//! The whole course of an upgrade: what comes next for an addon, given where it stands and what the caller wants.
//!
//! Every verb asks [`next`], on whichever node and however the last attempt ended. It makes no difference whether this
//! process began the work, or another one.

use super::goal::Goal;
use super::memory::{LookState, Memory};
use super::rollout::{CanaryPhase, Fault, Reason, Rollout, StepResult, record};
use super::step::Step::{self, Done, Execute, MakeWay, Watch};
use super::step::{Ending, Target};
use crate::channel::Record;
use crate::state::{AddonState, JournalEntry, Phase, Verb};

/// `now` is by the API server's clock.
pub(crate) fn next(addon: &AddonState, goal: &Goal, memory: &Memory, now: i64) -> Step {
    if memory.is_over() {
        return Done;
    }
    if memory.is_watching() {
        return Watch;
    }
    let rollout = Rollout::of(&addon.journal);
    if let Some(step) = catch_up(addon, &rollout, memory, now) {
        return step;
    }
    if let Goal::RollBack { to, leaving } = goal {
        return roll_back(addon, to.as_ref(), leaving.as_ref());
    }
    let Some(entry) = &addon.journal.open else { return idle(addon, goal, memory, now) };
    if addon.unsigned == Some(entry.revision) {
        return unsigned(&rollout, entry, goal);
    }
    if entry.is_in_canary() {
        return in_canary(addon, &rollout, entry, goal, memory);
    }
    match (&rollout, goal) {
        (_, Goal::Hold) => Done,
        (_, Goal::Remove) => Execute(Target::Remove),
        (_, Goal::Follow { release, .. }) if replaces(release, entry) => Execute(Target::Offer),
        (Rollout::Reverting(..), Goal::Follow { is_forced: true, .. }) => Execute(Target::Offer),

        // Nothing delays a verdict or a rollback.
        (Rollout::Waiting(_), _) => Watch,
        (Rollout::Reverting(..), _) => Execute(Target::Resume),
        _ if rollout.calls_for_undo() => Execute(Target::Undo(Reason::Failed)),

        (_, Goal::Retreat) => Done,
        (Rollout::Applying(_) | Rollout::Failed(..), Goal::Follow { .. }) => Execute(Target::Offer),
        (Rollout::Failed(..), Goal::CorrectDrift) => Execute(Target::CorrectDrift),
        (Rollout::Applying(_) | Rollout::Finishing(_), _) => Execute(Target::Resume),
        // A removal that was refused waits for the person who asked for it.
        (Rollout::Removing(_), _) if entry.phase != Phase::Failed => Execute(Target::Remove),
        _ => Done,
    }
}

/// The step that brings the journal, or this call, up to date with what has happened.
fn catch_up(addon: &AddonState, rollout: &Rollout, memory: &Memory, now: i64) -> Option<Step> {
    if addon.journal.is_writing {
        return Some(Step::Recover);
    }
    if let Some(entry) = &addon.journal.open {
        if let Some(phase) = closing_phase(entry, addon) {
            return Some(Step::Close(phase));
        }
        if let Some(verdict) = memory.verdict_on(entry) {
            let would_promote =
                matches!((rollout, verdict), (Rollout::Canary(_, CanaryPhase::Soaking), StepResult::Healthy(_)));
            if !(would_promote && addon.held().is_some()) {
                return Some(Step::Save(Box::new(record(rollout.clone(), verdict.clone(), now))));
            }
        }
    }
    let awaited = memory.awaited()?;
    if addon.journal.open.as_ref().is_some_and(|open| open.revision == awaited.revision) {
        let has_failed = matches!(rollout, Rollout::Failed(_, Fault::Release | Fault::Other));
        return has_failed.then_some(Step::End(Ending::Failed));
    }
    let has_landed = addon.record.as_ref().is_some_and(|record| record.same_release(&awaited.to));
    Some(Step::End(if has_landed { Ending::Landed } else { Ending::Replaced }))
}

/// If the addon's record or skip note shows that the entry is over, the phase in which to close it.
fn closing_phase(entry: &JournalEntry, addon: &AddonState) -> Option<Phase> {
    let is_recorded = |release: &Record| addon.record.as_ref().is_some_and(|record| record.same_release(release));
    let is_unchanged = entry.from.as_ref().map_or(addon.record.is_none(), is_recorded);
    if is_unchanged || entry.verb == Verb::Remove && addon.record.is_none() {
        // If somebody who may not write Secrets has rolled it back, the skip note is the only trace.
        let is_skipped = entry.verb == Verb::Install && addon.skip.as_ref().is_some_and(|skip| skip.names(&entry.to));
        return is_skipped.then_some(Phase::Superseded);
    }
    let has_arrived = entry.record().map_or(addon.record.is_none(), is_recorded);
    let has_landed = entry.verb != Verb::Remove && has_arrived && entry.may_finish() && entry.phase != Phase::Failed;
    Some(if has_landed { Phase::Landed } else { Phase::Superseded })
}

fn idle(addon: &AddonState, goal: &Goal, memory: &Memory, now: i64) -> Step {
    let is_recheck_due = addon.journal.rechecks.first().is_some_and(|due| *due <= now);
    match (goal, &addon.pending) {
        (Goal::Follow { .. }, _) => Execute(Target::Offer),
        (Goal::Remove, _) => Execute(Target::Remove),
        // The journal is lost, and only the note tells that DaemonSets may be `OnDelete`.
        (_, Some(note)) if note.canary => MakeWay(Target::Undo(Reason::Withdrawn)),
        (Goal::CorrectDrift, None) => Execute(Target::CorrectDrift),
        // A skip note without a record is what the rollback of a takeover leaves.
        (Goal::Finish, None) if is_recheck_due && (addon.record.is_some() || addon.skip.is_some()) => {
            Execute(Target::Recheck)
        }
        (Goal::Finish, None) if is_recheck_due => Execute(Target::Remove),
        (_, None) => follow_up(addon, goal, memory),
        _ => Done,
    }
}

/// A recorded release is watched until it is healthy, and what its old pods used is deleted once they are gone.
fn follow_up(addon: &AddonState, goal: &Goal, memory: &Memory) -> Step {
    if addon.journal.follow_up.is_none() || memory.look == LookState::Over {
        return Done;
    }
    let Some(stored) = addon.journal.follow_up_of(addon.record.as_ref()) else { return Step::SaveFollowUp(None) };
    let LookState::Found(found) = &memory.look else { return Step::Look };
    if found.of == *stored && found.watch != stored.watch {
        return Step::SaveFollowUp(stored.with_watch(found.watch.clone()));
    }
    // Somebody may have rolled the addon back since the look.
    let is_current = found.of.release == stored.release;
    if found.may_prune && is_current && *goal == Goal::Finish { Step::Prune } else { Done }
}

/// Whether the offered `release` differs from the one that the open entry is about.
fn replaces(release: &Record, entry: &JournalEntry) -> bool {
    match entry.verb {
        Verb::Install => !release.same_release(&entry.to),
        Verb::Rollback => !entry.skip_to_record().is_some_and(|skip| skip.skips(release, Some(&entry.to))),
        Verb::Remove => true,
    }
}

/// The DaemonSets must not be left `OnDelete`. So a canary is never paused or simply replaced: it is ended first.
fn in_canary(addon: &AddonState, rollout: &Rollout, entry: &JournalEntry, goal: &Goal, memory: &Memory) -> Step {
    let is_active = entry.active_canary().is_some();
    let end = MakeWay(if is_active { Target::Undo(Reason::Withdrawn) } else { Target::Resume });
    let successor = match goal {
        Goal::Follow { release, .. } if replaces(release, entry) => Some(Target::Offer),
        Goal::Remove => Some(Target::Remove),
        _ => None,
    };
    match (rollout, successor) {
        // A promotion or rollback that has failed must not block a removal, or a new release that may be the fix.
        (_, Some(successor)) if !is_active && entry.failure.is_some() => Execute(successor),
        (_, Some(_)) | (Rollout::Reverting(_, Reason::Withdrawn) | Rollout::Failed(_, Fault::LostNode), _) => end,
        (Rollout::Reverting(..), _) => Execute(Target::Resume),
        _ if rollout.calls_for_undo() => Execute(Target::Undo(Reason::Failed)),
        _ if is_active && addon.held().is_some() => end,
        (Rollout::Canary(_, CanaryPhase::Proving | CanaryPhase::Soaking), _) => Watch,
        // The DaemonSet controller has not seen the change, and the watch reports that.
        (Rollout::Canary(_, CanaryPhase::Starting), _) if memory.has_just_applied() => Watch,
        _ if *goal == Goal::Retreat => Done,
        _ => Execute(Target::Resume),
    }
}

/// The key has not signed the unfinished release. So it is never continued, but only replaced, undone or removed.
fn unsigned(rollout: &Rollout, entry: &JournalEntry, goal: &Goal) -> Step {
    match goal {
        _ if entry.active_canary().is_some() => MakeWay(Target::Undo(Reason::Withdrawn)),
        Goal::Follow { .. } => Execute(Target::Offer),
        Goal::Remove => Execute(Target::Remove),
        Goal::Hold => Done,
        _ if rollout.calls_for_undo() => Execute(Target::Undo(Reason::Failed)),
        _ => Done,
    }
}

fn roll_back(addon: &AddonState, to: Option<&Record>, leaving: Option<&Record>) -> Step {
    // Somebody else has moved away from that release while this call waited for the lock.
    if leaving.zip(release_to_leave(addon)).is_some_and(|(then, now)| !then.same_release(&now)) {
        return Done;
    }
    match rollback_target(addon, to) {
        // An older revision may lack the canary's DaemonSets, which would then stay `OnDelete`.
        Target::Revision(_) if addon.journal.open.as_ref().is_some_and(JournalEntry::is_in_canary) => {
            MakeWay(Target::Undo(Reason::Asked))
        }
        target => Execute(target),
    }
}

/// What a person's `rollback` means, if they name the release `to` or none.
pub(crate) fn rollback_target(addon: &AddonState, to: Option<&Record>) -> Target {
    let way_back = match &addon.journal.open {
        Some(entry) if entry.verb == Verb::Rollback => Some(&entry.to),
        Some(entry) if entry.verb == Verb::Install && entry.is_upgrade() => entry.from.as_ref(),
        Some(entry) if entry.is_takeover && to.is_none() => return Target::Undo(Reason::Asked),
        _ => None,
    };
    match way_back {
        Some(release) if to.is_none_or(|to| to.same_manifest(release)) => Target::Undo(Reason::Asked),
        _ => Target::Revision(to.cloned()),
    }
}

/// The release that a rollback would move away from.
pub(crate) fn release_to_leave(addon: &AddonState) -> Option<Record> {
    match (&addon.journal.open, &addon.pending) {
        (Some(entry), _) if entry.is_undo() => entry.skip.as_ref().map(|skip| skip.release()),
        (Some(entry), _) if closing_phase(entry, addon) == Some(Phase::Superseded) => addon.record.clone(),
        (Some(entry), _) if entry.verb == Verb::Rollback => entry.from.clone(),
        (Some(entry), _) if entry.verb == Verb::Install => Some(entry.to.clone()),
        (_, Some(note)) if !note.rollback => Some(note.release()),
        _ => addon.record.clone(),
    }
}

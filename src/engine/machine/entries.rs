//! The journal entry under which each target is carried out.

use super::rollout::Reason;
use crate::channel::{Record, sha256};
use crate::engine::model::{AddonState, ApplyOptions, Offer};
use crate::state::{Canary, JournalEntry, Note, Phase, Verb, Wait};

/// `release` is the offer's record, with the digest of the patches that were applied to it.
pub(crate) fn install(offer: &Offer, release: &Record, options: &ApplyOptions) -> JournalEntry {
    let policy = offer.policy.clone().unwrap_or_default();
    let asked = options.timeout().map(|timeout| Wait { timeout, settle: options.settle, ..Wait::default() });
    // If this release has already timed out, a retry checks its health once. It does not get another full timeout,
    // during which it would be reported as rolling out.
    let has_timed_out = offer.state.journal.open.as_ref().is_some_and(|open| {
        open.phase == Phase::Failed && open.to.same_release(release) && open.wait.is_some_and(|it| it.deadline > 0)
    });
    let is_overdue = has_timed_out && asked.is_none() && !options.reapplies(&offer.addon.name);
    let of_policy = policy.health.map(|health| Wait {
        timeout: health.timeout,
        settle: health.settle,
        is_from_policy: true,
        is_overdue,
        ..Wait::default()
    });
    let rolls_back = options.rollback_on_failure || policy.health.is_some_and(|health| health.rolls_back);
    let mut entry = JournalEntry {
        from: offer.state.record.clone(),
        to: release.clone(),
        version: offer.addon.version.clone(),
        signed_by: offer.addon.signed_by.as_ref().map(|key| sha256(key)),
        wait: of_policy.or(asked),
        rolls_back: rolls_back && !options.allow_partial,
        recreate: options.recreate || policy.recreate,
        ..JournalEntry::default()
    };
    // Only an upgrade has a release to go back to.
    if entry.is_upgrade() {
        entry.canary = policy.canary.map(|terms| Canary { terms, ..Canary::default() });
    }
    entry
}

/// Back from the `open` entry to the recorded release. If that entry is a rollback already, it goes on.
pub(crate) fn undo(addon: &AddonState, open: &JournalEntry, reason: Reason) -> JournalEntry {
    let is_withdrawal = reason == Reason::Withdrawn;
    if open.verb == Verb::Rollback {
        return JournalEntry { is_withdrawal, ..open.clone() };
    }
    let failure = if reason == Reason::Failed { open.failure.clone() } else { None };
    let back = rollback(addon, addon.record.clone().unwrap_or_default(), Note::new(&open.to, failure));
    JournalEntry { is_withdrawal, recreate: open.recreate, canary: open.canary.clone(), ..back }
}

pub(crate) fn rollback(addon: &AddonState, to: Record, skip: Note) -> JournalEntry {
    JournalEntry { verb: Verb::Rollback, from: addon.record.clone(), to, skip: Some(skip), ..JournalEntry::default() }
}

pub(crate) fn recheck(addon: &AddonState) -> JournalEntry {
    let (from, to) = (addon.record.clone(), addon.record.clone().unwrap_or_default());
    JournalEntry { from, to, skip: addon.skip.clone(), is_recheck: true, ..JournalEntry::default() }
}

/// A correction of drift is waited for as an upgrade is.
pub(crate) fn drift_correction(offer: &Offer, options: &ApplyOptions) -> JournalEntry {
    let entry = recheck(&offer.state);
    JournalEntry { wait: install(offer, &entry.to, options).wait, ..entry }
}

/// A removal that has begun goes on.
pub(crate) fn removal(addon: &AddonState) -> JournalEntry {
    let to = match (&addon.journal.open, &addon.record) {
        (Some(open), _) if open.verb == Verb::Remove => return open.clone(),
        (_, Some(record)) => record.clone(),
        (Some(open), None) => open.to.clone(),
        (None, None) => Record { channel: addon.channel().into(), ..Record::default() },
    };
    JournalEntry { verb: Verb::Remove, from: addon.record.clone(), to, ..JournalEntry::default() }
}

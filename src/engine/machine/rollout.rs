//! Where an addon stands, and where the result of a step takes it.
//!
//! ```text
//! Idle -> Canary: Starting -> Proving -> Soaking -> Promoted
//!   |                                                   |
//!   `------------------------------------------------> Applying -> Waiting -> Finishing -> Idle
//!
//! Canary, Applying or Waiting -> Failed -> Reverting -> Idle
//! ```
//!
//! A release without a wait for health goes from `Applying` straight to `Idle`. The journal stores all this as flags
//! and a phase, in a format that other releases read too.

use crate::state::{CanaryState, Head, JournalEntry, Phase, PodMarks, Verb};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Rollout {
    /// Nothing is unfinished.
    Idle,
    /// Its objects may be in any state between the two releases.
    Applying(JournalEntry),
    /// Its DaemonSets may be `OnDelete`.
    Canary(JournalEntry, CanaryPhase),
    /// All objects are applied, and their health is being waited for.
    Waiting(JournalEntry),
    /// It has been seen healthy. So data may be deleted, and it only goes forward from here.
    Finishing(JournalEntry),
    /// It stopped half-way, and stays so until it is tried again, undone or replaced.
    Failed(JournalEntry, Fault),
    Reverting(JournalEntry, Reason),
    Removing(JournalEntry),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CanaryPhase {
    /// The old pods on the chosen Nodes have yet to be deleted.
    Starting,
    /// The new pods have yet to become ready.
    Proving,
    /// They are ready, and have to stay so.
    Soaking,
    /// They have passed, and the DaemonSets are to get their own strategies back.
    Promoted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The release is unhealthy, or the API server rejects it.
    Release,
    /// A canary Node was deleted or shut down, which tells nothing about the release.
    LostNode,
    /// Something like a missing permission, which a rollback would not mend.
    Other,
}

/// Why an addon goes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// A person ran `rollback`.
    Asked,
    Failed,
    /// Its canary is in the way of other work. The release is not skipped afterwards.
    Withdrawn,
}

/// What came of applying a release, or of watching it. Each text says what went wrong.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum StepResult {
    /// The objects are applied, and the release cannot be recorded yet.
    Applied,
    CanaryStarted,
    /// The DaemonSets have their own strategies back.
    CanaryEnded,
    /// With the canary pods, if there are any.
    Healthy(PodMarks),
    Unhealthy(String),
    NodeGone(String),
    /// The time is up, and all that is missing are pods that have not had their time yet.
    NeedsMoreTime,
    /// The API server refused an object for what the release says.
    Rejected(String),
    /// Any other error that needs a person.
    Stopped(String),
    /// An error that may pass, so the next pass carries on.
    Interrupted(String),
}

/// The rollout after a step. Opening and closing the journal's entry is up to [`Head`].
pub(crate) fn record(rollout: Rollout, result: StepResult, now: i64) -> Rollout {
    use CanaryPhase::{Promoted, Proving, Soaking, Starting};
    use Rollout::{Applying, Canary, Failed, Finishing, Removing, Reverting, Waiting};
    use StepResult::{
        Applied, CanaryEnded, CanaryStarted, Healthy, Interrupted, NeedsMoreTime, NodeGone, Rejected, Stopped,
        Unhealthy,
    };

    match (rollout, result) {
        (Canary(entry, Starting), CanaryStarted) => Canary(watched_from(entry, now, PodMarks::new()), Proving),
        (Canary(entry, Proving), Healthy(pods)) => Canary(watched_from(entry, now, pods), Soaking),
        (Canary(entry, Soaking), Healthy(_)) => Canary(with_canary_at(entry, CanaryState::Promoted), Promoted),
        (Canary(entry, Promoted), CanaryEnded) => Applying(with_canary_at(entry, CanaryState::Over)),
        (Reverting(entry, reason), CanaryEnded) => Reverting(with_canary_at(entry, CanaryState::Over), reason),
        (Applying(entry), Applied) => Waiting(with_deadline(entry, now)),
        (Waiting(entry), NeedsMoreTime) => Waiting(extended(entry, now)),
        (Waiting(entry), Healthy(_)) => Finishing(entry),

        (Canary(entry, _) | Waiting(entry), Unhealthy(why)) => Failed(with_failure(entry, why), Fault::Release),
        (Canary(entry, _), NodeGone(why)) => Failed(with_failure(entry, why), Fault::LostNode),
        (Canary(entry, _) | Applying(entry), Rejected(why)) => Failed(with_failure(entry, why), Fault::Release),
        (Canary(entry, _) | Applying(entry), Stopped(why)) => Failed(with_failure(entry, why), Fault::Other),
        (Reverting(entry, reason), Rejected(why) | Stopped(why)) => Reverting(stopped(entry, why), reason),
        (Removing(entry), Rejected(why) | Stopped(why)) => Removing(stopped(entry, why)),

        (Canary(entry, phase), Interrupted(why)) => Canary(with_failure(entry, why), phase),
        (Applying(entry), Interrupted(why)) => Applying(with_failure(entry, why)),
        (Reverting(entry, reason), Interrupted(why)) => Reverting(with_failure(entry, why), reason),
        (Removing(entry), Interrupted(why)) => Removing(with_failure(entry, why)),
        // A release that was seen healthy never counts as failed.
        (Finishing(entry), Rejected(why) | Stopped(why) | Interrupted(why)) => Finishing(with_failure(entry, why)),

        (unchanged, _) => unchanged,
    }
}

/// Applies [`record`] to a journal.
pub(crate) fn update(head: &mut Head, result: StepResult, now: i64) {
    head.open = record(Rollout::of(head), result, now).into_entry();
}

fn watched_from(mut entry: JournalEntry, now: i64, pods: PodMarks) -> JournalEntry {
    if let Some(canary) = &mut entry.canary {
        (canary.since, canary.pods) = (now, pods);
    }
    entry
}

fn with_canary_at(mut entry: JournalEntry, stage: CanaryState) -> JournalEntry {
    if let Some(canary) = &mut entry.canary {
        (canary.stage, canary.pods) = (stage, PodMarks::new());
    }
    entry
}

fn with_deadline(mut entry: JournalEntry, now: i64) -> JournalEntry {
    if let Some(wait) = &mut entry.wait {
        // The clock is read in whole seconds, and no other node may give up too soon.
        wait.deadline = now.saturating_add_unsigned(wait.allowance().as_secs()).saturating_add(2);
    }
    entry
}

fn extended(mut entry: JournalEntry, now: i64) -> JournalEntry {
    if let Some(wait) = &mut entry.wait {
        (wait.deadline, wait.is_extended) = (now.saturating_add_unsigned(wait.timeout.as_secs()), true);
    }
    entry
}

fn with_failure(entry: JournalEntry, why: String) -> JournalEntry {
    JournalEntry { failure: Some(why), ..entry }
}

/// A rollback or removal has no state of its own for a failure, since nothing follows it but another attempt.
fn stopped(entry: JournalEntry, why: String) -> JournalEntry {
    JournalEntry { phase: Phase::Failed, ..with_failure(entry, why) }
}

impl Rollout {
    pub fn of(head: &Head) -> Self {
        let Some(entry) = head.open.clone() else { return Self::Idle };
        let has_lost_node = entry.active_canary().is_some_and(|canary| canary.has_lost_node);
        let has_failed_before = entry.skip.as_ref().is_some_and(|skip| skip.failure.is_some());
        match (entry.verb, entry.phase) {
            (Verb::Remove, _) => Self::Removing(entry),
            (Verb::Rollback, _) if entry.is_withdrawal => Self::Reverting(entry, Reason::Withdrawn),
            (Verb::Rollback, _) if has_failed_before => Self::Reverting(entry, Reason::Failed),
            (Verb::Rollback, _) => Self::Reverting(entry, Reason::Asked),
            (Verb::Install, Phase::Failed) if entry.is_own_fault => Self::Failed(entry, Fault::Release),
            (Verb::Install, Phase::Failed) if has_lost_node => Self::Failed(entry, Fault::LostNode),
            (Verb::Install, Phase::Failed) => Self::Failed(entry, Fault::Other),
            (Verb::Install, Phase::Canary) => Self::Canary(entry, CanaryPhase::Proving),
            (Verb::Install, Phase::Soaking) => Self::Canary(entry, CanaryPhase::Soaking),
            (Verb::Install, Phase::Waiting) => Self::Waiting(entry),
            (Verb::Install, Phase::Healthy) => Self::Finishing(entry),
            (Verb::Install, _) if entry.active_canary().is_some() => Self::Canary(entry, CanaryPhase::Starting),
            (Verb::Install, _) if entry.is_in_canary() => Self::Canary(entry, CanaryPhase::Promoted),
            (Verb::Install, _) => Self::Applying(entry),
        }
    }

    /// The journal's open entry.
    pub fn into_entry(self) -> Option<JournalEntry> {
        let (entry, phase) = match self {
            Self::Idle => return None,
            Self::Reverting(entry, _) | Self::Removing(entry) => return Some(entry),
            Self::Canary(entry, CanaryPhase::Proving) => (entry, Phase::Canary),
            Self::Canary(entry, CanaryPhase::Soaking) => (entry, Phase::Soaking),
            Self::Canary(entry, _) | Self::Applying(entry) => (entry, Phase::Applying),
            Self::Waiting(entry) => (entry, Phase::Waiting),
            Self::Finishing(entry) => (entry, Phase::Healthy),
            Self::Failed(mut entry, fault) => {
                entry.is_own_fault = fault == Fault::Release;
                if let Some(canary) = &mut entry.canary {
                    canary.has_lost_node = fault == Fault::LostNode;
                }
                (entry, Phase::Failed)
            }
        };
        Some(JournalEntry { phase, ..entry })
    }

    /// Whether it has failed, and is to be rolled back without anybody asking.
    pub fn calls_for_undo(&self) -> bool {
        let Self::Failed(entry, Fault::Release) = self else { return false };
        entry.is_in_canary() || entry.rolls_back && entry.replaces_something()
    }
}

/// For the log.
impl std::fmt::Display for Rollout {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Idle => f.write_str("idle"),
            Self::Applying(_) => f.write_str("applying"),
            Self::Canary(_, phase) => write!(f, "in a canary ({phase:?})"),
            Self::Waiting(_) => f.write_str("waiting for health"),
            Self::Finishing(_) => f.write_str("finishing"),
            Self::Failed(_, fault) => write!(f, "failed ({fault:?})"),
            Self::Reverting(_, reason) => write!(f, "reverting ({reason:?})"),
            Self::Removing(_) => f.write_str("being removed"),
        }
    }
}

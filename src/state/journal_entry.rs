//! One entry of an addon's journal: the phases that it goes through, its wait and its canary.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::follow_up::{FollowUp, HealthWatch, PATIENCE};
use super::notes::Note;
use crate::channel::{Record, location_without_secrets};
use crate::cluster::REQUEST_TIMEOUT;
use crate::error::Error;
use crate::identity::ObjectRef;
use crate::policy::CanaryTerms;
use crate::text::shortened;

/// A failure also goes in an annotation, and a Namespace has only 256 KiB for all its annotations.
const FAILURE_LIMIT: usize = 1000;

/// The `by` of an entry that stands for a release which was installed without a journal.
pub(crate) const ANOTHER_PROGRAM: &str = "another program";

/// An error as a journal keeps it.
pub(crate) fn failure_text(error: &Error) -> String {
    shortened_failure(&(error.object().map(|object| format!("{object}: ")).unwrap_or_default() + error.message()))
}

pub(crate) fn shortened_failure(text: &str) -> String {
    shortened(text, FAILURE_LIMIT).into_owned()
}

/// An install, upgrade, rollback or removal. Times are in seconds since 1970, by the API server's clock.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct JournalEntry {
    /// Counts up from 1 for each addon.
    pub revision: u64,
    pub time: i64,
    pub by: String,
    pub verb: Verb,
    pub phase: Phase,
    /// The record when it began.
    pub from: Option<Record>,
    /// The record that it leads to or, for a removal, takes away.
    pub to: Record,
    /// The `version` in the channel's entry for `to`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The SHA-256 of the key that verified the channel of `to`. Once that is recorded, an annotation has the key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signed_by: Option<String>,
    /// The release to skip once it has landed.
    pub skip: Option<Note>,
    pub wait: Option<Wait>,
    /// In a rollback, the canary that it takes back.
    pub canary: Option<Canary>,
    /// Whether this rollback only takes a canary out of the way. Its release is then not skipped.
    pub is_withdrawal: bool,
    /// Whether it applies the recorded release again from what is stored, and not from a channel.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_recheck: bool,
    /// Whether it is a first install that changes or deletes what was there, and so has something to go back to.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_takeover: bool,
    /// Whether a failure of the release itself is to be undone.
    pub rolls_back: bool,
    pub recreate: bool,
    pub failure: Option<String>,
    /// Whether the failure is the release's, and not that of the network or of a permission.
    pub is_own_fault: bool,
    pub images: Vec<String>,
    /// The objects that it created, once it is closed. Release 0.1.1 listed only what may hold data.
    pub brought: Option<Vec<ObjectRef>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Verb {
    /// Also an upgrade, and the recorded release once more.
    #[default]
    Install,
    Rollback,
    Remove,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Phase {
    // `engine::machine::Rollout` explains the phases of an open entry.
    #[default]
    Applying,
    Canary,
    Soaking,
    Waiting,
    Healthy,
    Failed,
    /// It is recorded. This closes it.
    Landed,
    /// Another entry or another program took its place. This closes it.
    Superseded,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Wait {
    pub timeout: Duration,
    pub settle: Duration,
    /// Set when the waiting begins.
    pub deadline: i64,
    /// Whether the policy asks for it. A pass then does not block on it, unless its caller asks to wait.
    #[serde(default)]
    pub is_from_policy: bool,
    /// Whether the release has had its time already, so that a single health check decides.
    #[serde(default)]
    pub is_overdue: bool,
    /// Whether the deadline was extended for pods that had not had their time yet. That is done only once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_extended: bool,
}

impl Wait {
    /// The time from the last apply to the deadline.
    pub fn allowance(&self) -> Duration {
        if self.is_overdue { Duration::ZERO } else { self.timeout }
    }
}

impl JournalEntry {
    /// Whether it replaces another release, as opposed to a first install or the same release again.
    pub fn is_upgrade(&self) -> bool {
        self.from.as_ref().is_some_and(|from| !from.same_release(&self.to))
    }

    /// Whether it replaces something that was running, with or without a record.
    pub fn replaces_something(&self) -> bool {
        self.is_upgrade() || self.is_takeover
    }

    /// The record that it leads to. There is none after a takeover is rolled back.
    pub fn record(&self) -> Option<&Record> {
        if self.to == Record::default() { None } else { Some(&self.to) }
    }

    /// Whether later passes look at the addon's health. A new cluster's addons may well be unable to run for a while.
    pub fn is_watched(&self) -> bool {
        match self.verb {
            Verb::Install => self.replaces_something(),
            Verb::Rollback => !self.is_withdrawal && self.record().is_some(),
            Verb::Remove => false,
        }
    }

    /// Whether it applies the recorded release once more.
    pub fn is_reapply(&self) -> bool {
        self.verb == Verb::Install && self.from.is_some() && !self.is_upgrade()
    }

    /// Whether it is an upgrade in more than its patches.
    pub fn changes_manifest(&self) -> bool {
        self.from.as_ref().is_some_and(|from| !from.same_manifest(&self.to))
    }

    /// Whether it goes back from a release that was never recorded.
    pub fn is_undo(&self) -> bool {
        self.verb == Verb::Rollback && !self.is_upgrade()
    }

    /// Whether its start ends the skip of a release that was rolled back.
    pub fn ends_skip(&self) -> bool {
        self.verb == Verb::Install && !self.is_reapply() && !self.is_recheck
    }

    /// The skip note that goes with its record.
    pub fn skip_to_record(&self) -> Option<&Note> {
        if self.is_withdrawal { None } else { self.skip.as_ref() }
    }

    /// Whether it may go on to delete data and write its record, once its objects are applied.
    pub fn may_finish(&self) -> bool {
        self.active_canary().is_none() && (self.wait.is_none() || self.phase == Phase::Healthy)
    }

    /// Its canary, until that has passed.
    pub fn active_canary(&self) -> Option<&Canary> {
        let canary = self.canary.as_ref()?;
        (self.verb == Verb::Install && canary.stage == CanaryState::Trying).then_some(canary)
    }

    /// Whether a DaemonSet may be `OnDelete` because of its canary.
    pub fn is_in_canary(&self) -> bool {
        self.canary.as_ref().is_some_and(|canary| canary.stage != CanaryState::Over)
    }

    /// Whether the policy has left its end to later passes, which then need nothing but the journal.
    pub fn is_left_to_passes(&self) -> bool {
        self.is_in_canary() || self.wait.is_some_and(|wait| wait.is_from_policy)
    }

    /// Whether its objects are applied, and only pods are waited for.
    pub fn is_rolling_out(&self) -> bool {
        matches!(self.phase, Phase::Canary | Phase::Soaking | Phase::Waiting)
    }
}

/// The part of a journal that every pass reads: all that is not finished.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Head {
    pub open: Option<JournalEntry>,
    /// Set while the holder of the lock writes. If the next holder finds it set, the last one was cut off.
    pub is_writing: bool,
    /// When to check the objects again, as a write of such a holder may land late.
    pub rechecks: BTreeSet<i64>,
    /// The channel that the addon last came from. A pass over it finishes what is open.
    #[serde(deserialize_with = "location_without_secrets")]
    pub channel: String,
    /// Until another release begins, the last release that was refused before its first write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<Refused>,
    /// Passes ignore it while an entry is open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follow_up: Option<FollowUp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Refused {
    /// The release, with the failure.
    pub release: Note,
    /// When it first failed in this way.
    pub time: i64,
}

impl Head {
    pub fn is_unfinished(&self) -> bool {
        self.open.is_some() || self.is_writing || !self.rechecks.is_empty()
    }

    pub fn needs_passes(&self) -> bool {
        self.is_unfinished() || self.follow_up.is_some()
    }

    /// Whether every pass and `status` have to see it.
    pub fn is_listed(&self) -> bool {
        self.needs_passes() || self.refused.is_some()
    }

    pub fn is_left_to_passes(&self) -> bool {
        self.open.as_ref().is_some_and(JournalEntry::is_left_to_passes)
    }

    pub fn is_rolling_out_under_policy(&self) -> bool {
        self.open.as_ref().is_some_and(|entry| entry.is_left_to_passes() && entry.is_rolling_out())
    }

    /// Opens `entry`, and gives the one that it replaces. A retry reuses its entry.
    pub fn begin(&mut self, mut entry: JournalEntry) -> Option<JournalEntry> {
        let is_retry = |open: &mut JournalEntry| open.verb == entry.verb && open.to.same_release(&entry.to);
        let retried = self.open.take_if(is_retry);
        // Keep the refusal if this entry only finishes or undoes older work.
        let is_new = retried.is_none() && entry.verb != Verb::Rollback && !entry.is_recheck;
        self.refused.take_if(|refused| is_new || refused.release.names(&entry.to));
        if let Some(open) = retried {
            // Whoever finishes an upgrade that was cut off keeps to the terms on which it was begun.
            if open.phase == Phase::Applying && open.wait.is_some() {
                (entry.wait, entry.rolls_back) = (open.wait, open.rolls_back);
            }
            (entry.revision, entry.time) = (open.revision, open.time);
        }
        let replaced = self.close(Phase::Superseded);
        let phase = if entry.phase == Phase::Healthy { Phase::Healthy } else { Phase::Applying };
        if let Some(record) = entry.record() {
            self.channel.clone_from(&record.channel);
        }
        self.open = Some(JournalEntry { phase, failure: None, is_own_fault: false, ..entry });
        self.is_writing = true;
        replaced
    }

    pub fn close(&mut self, phase: Phase) -> Option<JournalEntry> {
        self.is_writing = false;
        self.open.take().map(|entry| JournalEntry { phase, canary: None, signed_by: None, ..entry })
    }

    /// The follow-up of `release`, as opposed to that of one which another program has replaced.
    pub fn follow_up_of(&self, release: Option<&Record>) -> Option<&FollowUp> {
        self.follow_up.as_ref().filter(|it| it.release.names(release.unwrap_or(&Record::default())))
    }

    /// Notes what later passes are to do for the entry that has `landed`.
    pub fn follow(&mut self, landed: &JournalEntry, has_postponed: bool, now: i64) {
        if landed.verb == Verb::Remove {
            self.follow_up = None;
            return;
        }
        let watch = if landed.is_watched() {
            Some(HealthWatch {
                began: landed.time,
                deadline: Some(now.saturating_add(PATIENCE)),
                ..HealthWatch::default()
            })
        } else {
            self.follow_up_of(landed.record()).and_then(|earlier| earlier.watch.clone())
        };
        self.follow_up = FollowUp::new(Note::new(&landed.to, None), watch, has_postponed);
    }

    /// Notes that a write may be on its way whose sender no longer has the lock.
    pub fn schedule_recheck(&mut self, now: i64) {
        self.rechecks.insert(now.saturating_add(REQUEST_TIMEOUT + 1));
        // Keep only the earliest and the latest recheck, so that the list cannot grow.
        self.rechecks = self.rechecks.first().into_iter().chain(self.rechecks.last()).copied().collect();
    }

    /// Takes over from a holder of the lock that was cut off.
    pub fn recover(&mut self, now: i64) {
        self.schedule_recheck(now);
        self.is_writing = false;
    }

    /// Notes that every object was found correct, or was corrected, by a check that began at `time`.
    pub fn checked(&mut self, time: i64) {
        self.rechecks.retain(|due| *due > time);
    }
}

/// A release that is tried on a few Nodes first. Its DaemonSets are `OnDelete` meanwhile.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Canary {
    pub terms: CanaryTerms,
    /// Empty until the release has been planned.
    pub daemon_sets: Vec<CanarySet>,
    pub stage: CanaryState,
    /// When the pods were deleted or, during the soak, when that began.
    pub since: i64,
    /// The canary pods as they were when the soak began.
    pub pods: PodMarks,
    /// Whether a person has promoted it.
    pub is_approved: bool,
    /// Whether a chosen Node was deleted. That tells nothing of the release, so it is taken back and tried anew.
    pub has_lost_node: bool,
}

/// By UID, a pod's count of restarts and the time at which it last became ready.
pub(crate) type PodMarks = BTreeMap<String, (i64, String)>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum CanaryState {
    /// Only canary pods may have the new templates.
    #[default]
    Trying,
    /// It has passed, and the DaemonSets are to get their own strategies back.
    Promoted,
    /// They have them back.
    Over,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CanarySet {
    pub id: ObjectRef,
    /// The Nodes on which its pods are replaced.
    pub nodes: Vec<String>,
    /// The generation of its template before the release. Pods of any later one are canaries.
    pub generation: i64,
    /// Whether it is `OnDelete` without the canary too.
    pub is_on_delete: bool,
}

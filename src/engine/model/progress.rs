//! How far a change set has been carried out.

use std::sync::Arc;

use super::change_set::{Candidate, Change, ChangeSet, Intent, ObjectChange};
use super::plan::Refusal;
use crate::error::Error;
use crate::identity::ObjectRef;
use crate::report::{Action, AddonReport, ObjectReport, Outcome};
use crate::state::{AddonState, Journal, JournalEntry, Phase, PodListing, Postponed};
use crate::text::listed;

pub(crate) struct Progress {
    pub set: Arc<ChangeSet>,
    pub reached: Milestone,
    /// One for each of the set's changes.
    pub steps: Vec<ObjectStep>,
    /// `None` until the set's deletions could be listed.
    pub deletions: Option<Vec<Deletion>>,
    /// The first failure, since later ones tend to follow from it.
    pub error: Option<Error>,
    pub journal: Journal,
    /// The workloads whose pods will not restart, each with its ConfigMaps and Secrets that change.
    pub unread_configuration: Vec<(ObjectRef, Vec<ObjectRef>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Milestone {
    Planned,
    /// Objects may have changed.
    Begun,
    /// The pods on its canary Nodes have been deleted.
    CanaryStarted,
    /// The last prune has begun, so objects that hold data may have been deleted.
    Finishing,
    Recorded,
}

pub(crate) enum ObjectStep {
    Waiting,
    Refused(Refusal),
    Applied(Box<ObjectReport>),
}

pub(crate) struct Deletion {
    pub candidate: Candidate,
    /// `None` until the prune has decided about it.
    pub result: Option<DeleteResult>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum DeleteResult {
    Deleted,
    /// Its deletion has begun, and waits for these finalizers.
    Terminating(Vec<String>),
    /// Running pods use it, such as this one. They can be found again by these listings.
    InUse(ObjectRef, Vec<PodListing>),
    /// With the reason.
    Spared(String),
    /// Spared because the API server calls it.
    SparedBackend(String),
    Failed(Error),
}

impl Progress {
    pub fn new(set: ChangeSet) -> Self {
        let step = |one: &ObjectChange| match &one.change {
            Change::Refused(refusal) => ObjectStep::Refused(refusal.clone()),
            Change::Stays(_) => ObjectStep::Applied(Box::new(one.report())),
            _ => ObjectStep::Waiting,
        };
        Self {
            reached: Milestone::Planned,
            steps: set.changes.iter().map(step).collect(),
            deletions: set.deletions.clone().map(Deletion::of_all),
            error: set.error.clone(),
            journal: Journal::new(set.intent.addon.id.clone()),
            unread_configuration: Vec::new(),
            set: Arc::new(set),
        }
    }

    pub fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    pub fn is_failed(&self) -> bool {
        self.error.is_some()
    }

    /// Whether the release may be recorded now, with no canary or health check left to wait for.
    pub fn may_finish(&self) -> bool {
        self.journal.head.open.as_ref().is_none_or(JournalEntry::may_finish)
    }

    /// The addon's state after what has been written.
    pub fn addon_now(&self) -> AddonState {
        let Intent { addon, entry, .. } = &self.set.intent;
        let mut addon = AddonState { journal: self.journal.head.clone(), ..addon.clone() };
        if self.reached == Milestone::Recorded {
            (addon.record, addon.pending) = (entry.record().cloned(), None);
            addon.skip = entry.skip_to_record().cloned();
            // If the entry could not be closed, the next pass does that.
            addon.journal.close(Phase::Landed);
        } else if entry.ends_skip() {
            addon.skip = None;
        }
        addon
    }

    pub fn refused(&self) -> impl Iterator<Item = (&ObjectChange, &Refusal)> {
        self.set.changes.iter().zip(&self.steps).filter_map(|(change, step)| match step {
            ObjectStep::Refused(refusal) => Some((change, refusal)),
            _ => None,
        })
    }

    /// What was done or, if nothing has begun, what would be.
    pub fn report(&self) -> AddonReport {
        let intent = &self.set.intent;
        let outcome = match (self.reached, intent.is_rollback()) {
            (Milestone::Recorded, true) => Outcome::RolledBack,
            (Milestone::Recorded, false) => Outcome::Updated,
            (Milestone::Planned, _) => Outcome::Due,
            _ => Outcome::RollingOut,
        };
        let applied = self.set.changes.iter().zip(&self.steps).map(|(change, step)| {
            let id = &change.object.id;
            match step {
                ObjectStep::Applied(report) => (**report).clone(),
                ObjectStep::Refused(refusal) => ObjectReport::failed(id, refusal.to_error(id)),
                ObjectStep::Waiting if change.is_idle() || !self.is_failed() => change.report(),
                ObjectStep::Waiting => ObjectReport::skipped(id, "not applied, as the addon failed"),
            }
        });
        let is_preview = self.reached == Milestone::Planned;
        let deleted =
            self.deletions.iter().flatten().filter_map(|it| if is_preview { it.preview() } else { it.report() });
        let mut report = AddonReport {
            installed: intent.addon.record.clone(),
            offered: Some(intent.entry.to.clone()),
            objects: applied.chain(deleted).collect(),
            ..AddonReport::new(intent.name(), &intent.addon.id.namespace, outcome)
        };
        if let Some(error) = &self.error {
            report.fail(error.clone());
        }
        report
    }
}

impl Deletion {
    pub fn of_all(candidates: Vec<Candidate>) -> Vec<Self> {
        candidates.into_iter().map(|candidate| Self { candidate, result: None }).collect()
    }

    pub fn is_spared(&self) -> bool {
        matches!(self.result, Some(DeleteResult::Spared(_) | DeleteResult::SparedBackend(_)))
    }

    /// Whether it is gone or on its way. In a dry run, whether it would be.
    pub fn is_deleted(&self) -> bool {
        matches!(self.result, Some(DeleteResult::Deleted | DeleteResult::Terminating(_)))
    }

    /// Whether a dry run has found that it would be deleted, at once or later.
    pub fn would_go(&self) -> bool {
        self.is_deleted() || matches!(self.result, Some(DeleteResult::InUse(..)))
    }

    /// What a later pass needs in order to delete it, if that is left to one.
    pub fn postponed(&self) -> Option<Postponed> {
        let Some(DeleteResult::InUse(_, users)) = &self.result else { return None };
        Some(Postponed { users: users.clone(), ..self.candidate.postponed() })
    }

    /// As [`Self::report`], for a dry run.
    pub fn preview(&self) -> Option<ObjectReport> {
        let Some(DeleteResult::InUse(pod, _)) = &self.result else { return self.report() };
        let note = format!("once no running pod uses it, as {pod} does");
        Some(ObjectReport { note: Some(note), ..ObjectReport::new(&self.candidate.id, Action::Pruned) })
    }

    pub fn report(&self) -> Option<ObjectReport> {
        let id = &self.candidate.id;
        Some(match self.result.as_ref()? {
            DeleteResult::Deleted => ObjectReport::new(id, Action::Pruned),
            DeleteResult::Terminating(finalizers) => {
                let note = format!("it stays until its controller removes the finalizer {}", listed(finalizers, 3));
                ObjectReport { action: Action::Terminating, ..ObjectReport::skipped(id, &note) }
            }
            DeleteResult::InUse(pod, _) => {
                ObjectReport::skipped(id, &format!("{pod} still uses it, so a later pass deletes it"))
            }
            DeleteResult::Spared(reason) => ObjectReport::skipped(id, reason),
            DeleteResult::SparedBackend(reason) => ObjectReport::skipped(id, &format!("not deleted: {reason}")),
            DeleteResult::Failed(error) => ObjectReport::failed(id, error.clone()),
        })
    }
}

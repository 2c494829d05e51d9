//! What it takes to bring the cluster to one release.

use std::sync::Arc;

use super::plan::{Circumstances, Departure, Plan};
use super::refusal::Refusal;
use crate::channel::{NodeScope, Selector};
use crate::cluster::Resource;
use crate::error::Error;
use crate::identity::ObjectRef;
use crate::manifest::Object;
use crate::ownership::{Path, Snapshot};
use crate::report::{Action, Addition, ObjectReport, Risk};
use crate::state::{AddonState, Entry, Release, Verb, Work};

/// A release that an addon is to go to, as its journal will have it.
#[derive(Clone)]
pub(crate) struct Intent {
    pub addon: AddonState,
    pub entry: Entry,
    pub work: Work,
    /// Whether it only checks the recorded release's objects again.
    pub is_recheck: bool,
}

/// The plan for one intent, worked out with dry runs. `apply` carries it out, and `diff`, drift and `status` read it.
pub(crate) struct ChangeSet {
    pub intent: Intent,
    /// One for each object of the release.
    pub changes: Vec<ObjectChange>,
    /// What a prune would look at. `None` if the listing failed, which the apply may cure.
    pub deletions: Option<Vec<Candidate>>,
    /// The Nodes to mark for a rolling update.
    pub nodes: Option<NodeScope>,
    /// Why it must not begin.
    pub error: Option<Error>,
}

pub(crate) struct ObjectChange {
    pub object: Object,
    /// `None` while its kind is not served.
    pub resource: Option<Arc<Resource>>,
    /// `None` if it could not be read.
    pub exists: Option<bool>,
    /// Whether its managedFields may lack something that an earlier release declared.
    pub needs_previous: bool,
    pub circumstances: Circumstances,
    pub change: Change,
    pub departure: Departure,
    pub preview: Option<Box<Preview>>,
    /// What it is before the change, for the journal.
    pub before: Option<Box<Snapshot>>,
    /// For a DaemonSet that exists.
    pub rollout: Option<Rollout>,
}

/// How a change would reach a DaemonSet's pods.
#[derive(Clone, Copy)]
pub(crate) struct Rollout {
    /// Also if the server would not tell.
    pub changes_template: bool,
    /// Before the change, and after it.
    pub was_on_delete: bool,
    pub is_on_delete: bool,
}

pub(crate) enum Change {
    /// It does not exist, and has had no dry run.
    New,
    Planned(Plan),
    /// It can be planned only after an earlier stage; with the refusal, if there was one.
    Deferred(Option<Refusal>),
    /// It is not applied, for this reason, and the rest goes on without it.
    Stays(String),
    Refused(Refusal),
}

/// A change as people see it.
#[derive(Clone, Default)]
pub(crate) struct Preview {
    pub diff: String,
    pub fields: Vec<String>,
    pub risks: Vec<Risk>,
    /// The declared parts that the live object lacks.
    pub missing: Vec<Path>,
    /// What the object would still have beyond a fresh install.
    pub additions: Vec<Addition>,
}

/// A live object that an addon no longer declares.
#[derive(Clone)]
pub(crate) struct Candidate {
    pub id: ObjectRef,
    pub resource: Arc<Resource>,
    /// The selector that found it, which must still match when it is deleted. `None` if the addon declared it.
    pub selector: Option<Arc<Selector>>,
    pub data: DataConsent,
    pub has_finalizers: bool,
    /// Whether all that speaks for deleting it is that we once created it.
    pub is_stray: bool,
}

/// Whether a deletion may take data with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DataConsent {
    /// A prune block names the kind that holds the data.
    Given,
    KindNotNamed,
    /// The object is older than the release that is being rolled back.
    PredatesRelease,
}

impl Intent {
    /// The intent to install `release`, without a wait.
    pub fn new(addon: &AddonState, release: Release) -> Self {
        let entry = Entry { from: addon.record.clone(), to: release.record.clone(), ..Entry::default() };
        Self { addon: addon.clone(), entry, work: Work::of(release), is_recheck: false }
    }

    pub fn name(&self) -> &str {
        &self.addon.id.name
    }

    pub fn is_rollback(&self) -> bool {
        self.entry.verb == Verb::Rollback
    }

    pub fn is_upgrade(&self) -> bool {
        self.entry.is_upgrade()
    }
}

impl ChangeSet {
    pub fn refusals(&self) -> impl Iterator<Item = (&ObjectRef, &Refusal)> {
        self.changes.iter().filter_map(|one| match &one.change {
            Change::Refused(refusal) => Some((&one.object.id, refusal)),
            _ => None,
        })
    }

    /// Whether it may change or delete any object.
    pub fn writes(&self) -> bool {
        !self.changes.iter().all(ObjectChange::is_idle) || self.deletions.as_ref().is_none_or(|it| !it.is_empty())
    }
}

impl ObjectChange {
    pub fn new(object: Object, change: Change) -> Self {
        let (circumstances, departure) = Default::default();
        Self {
            object,
            resource: None,
            exists: None,
            needs_previous: false,
            circumstances,
            change,
            departure,
            preview: None,
            before: None,
            rollout: None,
        }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.change, Change::Planned(Plan::Leave) | Change::Stays(_))
    }

    /// What would be done.
    pub fn report(&self) -> ObjectReport {
        let id = &self.object.id;
        match &self.change {
            Change::New => Plan::Create.report(id),
            Change::Planned(plan) => self.departure.told_in(plan.report(id)),
            Change::Refused(refusal) => ObjectReport::failed(id, refusal.to_error(id)),
            Change::Stays(reason) => ObjectReport::skipped(id, reason),
            Change::Deferred(_) => {
                let guess = if self.exists == Some(true) { Action::Configured } else { Action::Created };
                let note = "the server cannot check this until more of the release is in place";
                ObjectReport { note: Some(note.into()), ..ObjectReport::new(id, guess) }
            }
        }
    }
}

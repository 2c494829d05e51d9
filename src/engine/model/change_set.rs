//! What it takes to bring the cluster to one release.

use std::collections::HashSet;
use std::sync::Arc;

use super::plan::{Departure, Plan, PlanInputs, Refusal};
use crate::channel::{NodeScope, Selector};
use crate::cluster::Resource;
use crate::error::Error;
use crate::identity::{ObjectKey, ObjectRef};
use crate::manifest::Object;
use crate::ownership::{Path, Snapshot};
use crate::report::{Action, Addition, ObjectReport, Risk};
use crate::state::{AddonState, JournalEntry, Postponed, Release, Verb, Work};

/// The release that an addon should move to, with the journal entry that will describe the move.
#[derive(Clone)]
pub(crate) struct Intent {
    pub addon: AddonState,
    pub entry: JournalEntry,
    pub work: Work,
}

/// The plan for one intent, worked out with dry runs. `apply` carries it out, and `diff`, drift and `status` read it.
pub(crate) struct ChangeSet {
    pub intent: Intent,
    /// One for each object of the release.
    pub changes: Vec<ObjectChange>,
    /// The objects that a prune would consider deleting. `None` if listing them failed; it may work after the apply.
    pub deletions: Option<Vec<Candidate>>,
    /// The Nodes to mark for a rolling update.
    pub nodes: Option<NodeScope>,
    /// Whether the objects that the server accepts are applied although it refuses others.
    pub allows_partial: bool,
    /// An error that keeps the change set from being started.
    pub error: Option<Error>,
}

pub(crate) struct ObjectChange {
    pub object: Object,
    /// `None` while its kind is not served.
    pub resource: Option<Arc<Resource>>,
    /// `None` if it could not be read.
    pub exists: Option<bool>,
    /// The live object's UID, and the addon that it is labelled for.
    pub uid: Option<String>,
    pub labelled_for: Option<String>,
    /// The namespace and name of the Helm release from which it is being taken over.
    pub helm_release: Option<(String, String)>,
    /// Whether its managedFields may lack something that an earlier release declared.
    pub needs_previous: bool,
    pub inputs: PlanInputs,
    pub change: Change,
    pub departure: Departure,
    pub preview: Option<Box<Preview>>,
    /// A snapshot of the object before the change, for the journal.
    pub before: Option<Box<Snapshot>>,
    /// For a DaemonSet, Deployment or StatefulSet that exists.
    pub pod_change: Option<PodChange>,
    /// Whether it is a ConfigMap or Secret that gets other contents.
    pub changes_data: bool,
    /// The edits of others that it overwrites.
    pub lost_edits: Vec<Risk>,
}

/// How a change would reach a workload's pods.
#[derive(Clone, Copy)]
pub(crate) struct PodChange {
    /// Whether the pod template changes. Also true if there is no dry-run result to compare with.
    pub changes_template: bool,
    /// Whether the update strategy is `OnDelete` before the change.
    pub was_on_delete: bool,
    /// Whether it is `OnDelete` after the change.
    pub is_on_delete: bool,
    /// Whether it is a DaemonSet that runs on a Node before the change.
    pub had_pods: bool,
}

pub(crate) enum Change {
    /// It does not exist, and has had no dry run.
    New,
    Planned(Plan),
    /// It can be planned only after an earlier stage has been applied. Holds the refusal that showed this, if any.
    Deferred(Option<Refusal>),
    /// It is skipped for this reason, and the addon's other objects are still applied.
    Stays(String),
    Refused(Refusal),
}

/// A change as `diff` and `status` show it.
#[derive(Clone, Default)]
pub(crate) struct Preview {
    pub diff: String,
    pub fields: Vec<String>,
    pub risks: Vec<Risk>,
    /// The declared parts that the live object lacks.
    pub missing: Vec<Path>,
    /// What others added to the object, and the apply would keep.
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
    pub provenance: Arc<Provenance>,
}

/// What an addon's journal and revisions tell of where its objects came from.
#[derive(Default)]
pub(crate) struct Provenance {
    /// When this program first installed or upgraded the addon. `None` if it never has.
    pub since: Option<i64>,
    /// The objects that any of its releases wrote.
    pub written: HashSet<ObjectKey>,
}

/// What a prune may delete at this point. Data is deleted last, because a rollback cannot bring it back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PruneScope {
    /// A wait for health follows, during which the old pods still need their ConfigMaps, Secrets and permissions.
    NeitherDataNorWhatPodsUse,
    NoData,
    Everything,
}

/// Whether a deletion may take data with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DataConsent {
    /// A prune block names the kind that holds the data.
    Given,
    KindNotNamed,
    /// The object existed before the release that is being rolled back.
    PredatesRelease,
}

impl Intent {
    /// The intent to install `release`, without a wait.
    pub fn new(addon: &AddonState, release: Release) -> Self {
        let entry = JournalEntry { from: addon.record.clone(), to: release.record.clone(), ..JournalEntry::default() };
        Self { addon: addon.clone(), entry, work: Work::of(release) }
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

impl Candidate {
    /// How to find it again later.
    pub fn postponed(&self) -> Postponed {
        Postponed {
            id: self.id.clone(),
            selector: self.selector.as_ref().map(|selector| selector.text.clone()),
            may_take_data: self.data == DataConsent::Given,
            users: Vec::new(),
        }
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
        Self {
            object,
            resource: None,
            exists: None,
            uid: None,
            labelled_for: None,
            helm_release: None,
            needs_previous: false,
            inputs: PlanInputs::default(),
            change,
            departure: Departure::default(),
            preview: None,
            before: None,
            pod_change: None,
            changes_data: false,
            lost_edits: Vec::new(),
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

//! What later passes still do for a release that is recorded. None of it is unfinished work, and none fails a pass.

use serde::{Deserialize, Serialize};

use super::notes::Note;
use crate::identity::ObjectRef;

/// How many seconds an upgrade has to become healthy, or to update more of its pods.
pub(crate) const PATIENCE: i64 = 10 * 60;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct FollowUp {
    /// The follow-up ends if another program records another release.
    pub release: Note,
    pub watch: Option<HealthWatch>,
    /// Whether the journal's body lists [`Postponed`] deletions.
    pub has_postponed: bool,
    /// If a deletion was refused, when to try again.
    pub retry_at: i64,
}

/// An upgrade that has not been seen healthy yet. Times are in seconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct HealthWatch {
    pub began: i64,
    /// When the next verdict is due. There is none while it only waits for somebody to delete an old pod.
    pub deadline: Option<i64>,
    /// How many pods were still to come at the last verdict.
    pub pods_left: Option<usize>,
    /// It stays until the addon is seen to be healthy or to make progress, since a crashing pod looks well at times.
    pub failure: Option<String>,
}

/// An object that is due for deletion, and that running pods use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Postponed {
    pub id: ObjectRef,
    /// The label selector of the prune rule that found it, if one did.
    pub selector: Option<String>,
    pub may_take_data: bool,
    /// Where to look for those pods, so that a pass need not list all of them.
    pub users: Vec<PodListing>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PodListing {
    /// `None` stands for all.
    pub namespace: Option<String>,
    pub labels: String,
    pub fields: String,
    /// The workload that may create such a pod again, even after the last has gone.
    pub workload: Option<ObjectRef>,
}

impl FollowUp {
    /// `None` if nothing is left to do.
    pub fn new(release: Note, watch: Option<HealthWatch>, has_postponed: bool) -> Option<Self> {
        (watch.is_some() || has_postponed).then_some(Self { release, watch, has_postponed, retry_at: 0 })
    }

    pub fn with_watch(&self, watch: Option<HealthWatch>) -> Option<Self> {
        Some(Self { retry_at: self.retry_at, ..Self::new(self.release.clone(), watch, self.has_postponed)? })
    }

    pub fn with_postponed(&self, has_postponed: bool) -> Option<Self> {
        Self::new(self.release.clone(), self.watch.clone(), has_postponed)
    }
}

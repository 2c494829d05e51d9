//! What the journal remembers of a canary.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::identity::ObjectRef;
use crate::policy::CanaryTerms;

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

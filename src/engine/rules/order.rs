//! In which order objects are applied and deleted.

use std::cmp::Reverse;

use super::kinds::{CRD, NAMESPACE, RBAC, SECRET, SERVICE, data_kind, intercepts, is_built_in};
use crate::engine::model::{Candidate, ObjectChange};
use crate::identity::ObjectRef;
use crate::manifest::Object;

/// Groups whose objects pods rely on.
const SUPPORTING: [&str; 8] =
    ["", RBAC, "networking.k8s.io", "node.k8s.io", "policy", "resource.k8s.io", "scheduling.k8s.io", "storage.k8s.io"];

/// Each stage is applied across all addons before the next begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Namespaces,
    /// CRDs, and what pods need, such as ConfigMaps and RBAC. None of it depends on a later stage.
    Foundations,
    /// Workloads, custom resources, and the webhooks, admission policies and APIServices that already exist.
    Workloads,
    /// A fail-closed webhook without pods blocks the very objects that it needs, so new ones come last.
    NewInterceptors,
}

impl Stage {
    pub fn of(ObjectChange { object, exists, .. }: &ObjectChange) -> Self {
        match object.id.group_kind() {
            NAMESPACE => Self::Namespaces,
            CRD => Self::Foundations,
            _ if intercepts(&object.id) && *exists != Some(true) => Self::NewInterceptors,
            ("", "Pod" | "ReplicationController") => Self::Workloads,
            // A controller deletes a token whose account it cannot find:
            // https://github.com/kubernetes/kubernetes/issues/109401
            SECRET if object.value()["type"] == "kubernetes.io/service-account-token" => Self::Workloads,
            (group, _) if SUPPORTING.contains(&group) => Self::Foundations,
            _ => Self::Workloads,
        }
    }
}

/// Sorts objects that are sent side by side, so that the slow ones do not start last and hold up the next step. The
/// server gives Services their addresses one at a time, and otherwise takes longest over the largest objects.
pub(crate) fn slowest_first(object: &Object) -> Reverse<(bool, usize)> {
    Reverse((object.id.group_kind() == SERVICE, object.json().len()))
}

/// Each rank is deleted before the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    /// Webhooks, admission policies and APIServices. They are deleted before the pods that serve them.
    Interceptors,
    /// Objects with finalizers. They are deleted while the controllers that remove the finalizers still run.
    Finalized,
    /// Custom resources. One that is spared keeps its CRD.
    Resources,
    /// CRDs. Deleting one deletes its resources, which may take their operator and its conversion webhook.
    Definitions,
    Workloads,
    /// What pods need, such as their permissions.
    Supporting,
    Namespaces,
}

impl Rank {
    pub fn of(candidate: &Candidate) -> Self {
        let id = &candidate.id;
        match id.group_kind() {
            NAMESPACE => Self::Namespaces,
            CRD => Self::Definitions,
            _ if intercepts(id) => Self::Interceptors,
            // A PersistentVolumeClaim's finalizer stays until its pods are gone, so it cannot be waited for before the
            // workloads.
            _ if candidate.has_finalizers && data_kind(id).is_none() => Self::Finalized,
            ("", "Pod" | "ReplicationController") => Self::Workloads,
            (group, _) if SUPPORTING.contains(&group) => Self::Supporting,
            (group, _) if !is_built_in(group) => Self::Resources,
            _ => Self::Workloads,
        }
    }
}

/// Whether running pods may refer to the object, so that it has to stay until new pods have taken their place.
pub(crate) fn is_used_by_pods(id: &ObjectRef) -> bool {
    matches!(
        id.group_kind(),
        ("", "ConfigMap" | "PersistentVolumeClaim" | "Secret" | "ServiceAccount")
            | (RBAC, _)
            | ("scheduling.k8s.io", "PriorityClass")
            | ("node.k8s.io", "RuntimeClass")
            | ("resource.k8s.io", _)
    )
}

//! In which order objects are applied and deleted.

use super::kinds::{CRD, NAMESPACE, RBAC, SECRET, intercepts};
use crate::engine::model::ObjectChange;
use crate::identity::ObjectRef;

/// Groups whose objects pods rely on.
const SUPPORTING: [&str; 8] =
    ["", RBAC, "networking.k8s.io", "node.k8s.io", "policy", "resource.k8s.io", "scheduling.k8s.io", "storage.k8s.io"];

/// Each stage is applied across all addons before the next begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Namespaces,
    /// CRDs, and what pods need. None of it needs the rest.
    Foundations,
    /// Workloads, custom resources, and interceptors that are in force already.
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

/// Lower goes first: an interceptor before its pods, pods before their permissions, and containers of objects last.
pub(crate) fn deletion_rank(id: &ObjectRef) -> u8 {
    match id.group_kind() {
        NAMESPACE | CRD => 3,
        _ if intercepts(id) => 0,
        (group, _) if SUPPORTING.contains(&group) => 2,
        _ => 1,
    }
}

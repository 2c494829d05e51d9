//! What the engine knows about kinds: when each is applied, and which must not be deleted lightly.

use crate::identity::ObjectRef;
use crate::manifest::Object;

pub(super) const ADMISSION: &str = "admissionregistration.k8s.io";
pub(super) const API_SERVICE: (&str, &str) = ("apiregistration.k8s.io", "APIService");
pub(super) const DEFINITION: (&str, &str) = ("apiextensions.k8s.io", "CustomResourceDefinition");
pub(super) const NAMESPACE: (&str, &str) = ("", "Namespace");
pub(super) const SECRET: (&str, &str) = ("", "Secret");
pub(super) const SERVICE: (&str, &str) = ("", "Service");
const RBAC: &str = "rbac.authorization.k8s.io";

/// Groups whose objects pods rely on.
const SUPPORTING: [&str; 8] =
    ["", RBAC, "networking.k8s.io", "node.k8s.io", "policy", "resource.k8s.io", "scheduling.k8s.io", "storage.k8s.io"];

/// Each stage is applied across all addons before the next begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Namespaces,
    /// CRDs, and what pods need. None of it needs the rest.
    Foundations,
    /// Workloads, custom resources, and interceptors that are in force already.
    Workloads,
    /// A fail-closed webhook without pods blocks the very objects that it needs, so new ones come last.
    NewInterceptors,
}

impl Stage {
    pub fn of(object: &Object, exists: bool) -> Self {
        match object.id.group_kind() {
            NAMESPACE => Self::Namespaces,
            DEFINITION => Self::Foundations,
            _ if intercepts(&object.id) && !exists => Self::NewInterceptors,
            ("", "Pod" | "ReplicationController") => Self::Workloads,
            // A controller deletes a token whose account it cannot find.
            SECRET if object.value()["type"] == "kubernetes.io/service-account-token" => Self::Workloads,
            (group, _) if SUPPORTING.contains(&group) => Self::Foundations,
            _ => Self::Workloads,
        }
    }
}

/// Whether the API server puts the object in the path of other requests.
pub(super) fn intercepts(object: &ObjectRef) -> bool {
    object.group() == ADMISSION || object.group_kind() == API_SERVICE
}

/// Whether deleting the object takes other objects, or stored data, with it.
pub(super) fn holds_data(object: &ObjectRef) -> bool {
    matches!(object.group_kind(), NAMESPACE | DEFINITION | ("", "PersistentVolume" | "PersistentVolumeClaim"))
}

/// Whether the object is a StatefulSet whose claims are deleted with it.
pub(super) fn takes_claims_along(live: &serde_json::Value) -> bool {
    live["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete"
}

/// Whether the object is nothing but its manifest, and cannot be pointed at another role in place.
pub(super) fn is_binding(object: &ObjectRef) -> bool {
    matches!(object.group_kind(), (RBAC, "RoleBinding" | "ClusterRoleBinding"))
}

/// Lower goes first: an interceptor before its pods, pods before their permissions, and containers of objects last.
pub(super) fn deletion_rank(object: &ObjectRef) -> u8 {
    match object.group_kind() {
        NAMESPACE | DEFINITION => 3,
        _ if intercepts(object) => 0,
        (group, _) if SUPPORTING.contains(&group) => 2,
        _ => 1,
    }
}

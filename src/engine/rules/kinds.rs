//! What the engine knows about kinds: when each is applied, and which must not be deleted lightly.

use crate::identity::ObjectRef;
use crate::manifest::Object;

pub(crate) const ADMISSION: &str = "admissionregistration.k8s.io";
pub(crate) const API_SERVICE: (&str, &str) = ("apiregistration.k8s.io", "APIService");
pub(crate) const DEFINITION: (&str, &str) = ("apiextensions.k8s.io", "CustomResourceDefinition");
pub(crate) const NAMESPACE: (&str, &str) = ("", "Namespace");
pub(crate) const SECRET: (&str, &str) = ("", "Secret");
pub(crate) const SERVICE: (&str, &str) = ("", "Service");
const RBAC: &str = "rbac.authorization.k8s.io";

/// Groups whose objects pods rely on.
const SUPPORTING: [&str; 8] =
    ["", RBAC, "networking.k8s.io", "node.k8s.io", "policy", "resource.k8s.io", "scheduling.k8s.io", "storage.k8s.io"];

/// Each stage is applied across all addons before the next begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
pub(crate) fn intercepts(object: &ObjectRef) -> bool {
    object.group() == ADMISSION || object.group_kind() == API_SERVICE
}

/// Whether deleting the object takes other objects, or stored data, with it.
pub(crate) fn holds_data(object: &ObjectRef) -> bool {
    matches!(object.group_kind(), NAMESPACE | DEFINITION | ("", "PersistentVolume" | "PersistentVolumeClaim"))
}

/// Whether the object is a StatefulSet whose claims are deleted with it.
pub(crate) fn takes_claims_along(live: &serde_json::Value) -> bool {
    live["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete"
}

/// Whether the object is nothing but its manifest, and cannot be pointed at another role in place.
pub(crate) fn is_binding(object: &ObjectRef) -> bool {
    matches!(object.group_kind(), (RBAC, "RoleBinding" | "ClusterRoleBinding"))
}

/// Lower goes first: an interceptor before its pods, pods before their permissions, and containers of objects last.
pub(crate) fn deletion_rank(object: &ObjectRef) -> u8 {
    match object.group_kind() {
        NAMESPACE | DEFINITION => 3,
        _ if intercepts(object) => 0,
        (group, _) if SUPPORTING.contains(&group) => 2,
        _ => 1,
    }
}

//! Which kinds live in a namespace, as far as that can be known without a cluster.

use std::collections::HashSet;

use super::inventory::Declared;
use crate::identity::ObjectRef;

const BUILT_IN: [(&str, &[&str]); 10] = [
    (
        "",
        &[
            "ConfigMap",
            "Endpoints",
            "LimitRange",
            "PersistentVolumeClaim",
            "Pod",
            "PodTemplate",
            "ReplicationController",
            "ResourceQuota",
            "Secret",
            "Service",
            "ServiceAccount",
        ],
    ),
    ("apps", &["ControllerRevision", "DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"]),
    ("autoscaling", &["HorizontalPodAutoscaler"]),
    ("batch", &["CronJob", "Job"]),
    ("coordination.k8s.io", &["Lease"]),
    ("discovery.k8s.io", &["EndpointSlice"]),
    ("networking.k8s.io", &["Ingress", "NetworkPolicy"]),
    ("policy", &["PodDisruptionBudget"]),
    ("rbac.authorization.k8s.io", &["Role", "RoleBinding"]),
    ("storage.k8s.io", &["CSIStorageCapacity"]),
];

/// Kubernetes' own namespaced kinds, and those that some CRDs define.
pub(super) struct NamespacedKinds<'a>(HashSet<(&'a str, &'a str)>);

impl<'a> NamespacedKinds<'a> {
    pub fn with_those_of(objects: impl Iterator<Item = &'a Declared>) -> Self {
        let built_in = BUILT_IN.iter().flat_map(|&(group, kinds)| kinds.iter().map(move |&kind| (group, kind)));
        let defined = objects.filter_map(|object| object.defines_namespaced.as_ref());
        Self(built_in.chain(defined.map(|(group, kind)| (group.as_str(), kind.as_str()))).collect())
    }

    pub fn lacks_namespace(&self, object: &ObjectRef) -> bool {
        object.namespace.is_none() && self.0.contains(&object.group_kind())
    }
}

//! Which kinds live in a namespace, as far as that can be known without a cluster.

use std::collections::HashSet;

use crate::identity::ObjectRef;
use crate::manifest::{Flaw, Position};

const BUILT_IN: [(&str, &[&str]); 12] = [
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
    ("certificates.k8s.io", &["PodCertificateRequest"]),
    ("coordination.k8s.io", &["Lease"]),
    ("discovery.k8s.io", &["EndpointSlice"]),
    ("networking.k8s.io", &["Ingress", "NetworkPolicy"]),
    ("policy", &["PodDisruptionBudget"]),
    ("rbac.authorization.k8s.io", &["Role", "RoleBinding"]),
    ("resource.k8s.io", &["ResourceClaim", "ResourceClaimTemplate"]),
    ("storage.k8s.io", &["CSIStorageCapacity"]),
];

/// Kubernetes' own namespaced kinds, and those that some CRDs define.
pub(super) struct NamespacedKinds<'a>(HashSet<(&'a str, &'a str)>);

impl<'a> NamespacedKinds<'a> {
    pub fn with(defined: impl IntoIterator<Item = &'a (String, String)>) -> Self {
        let built_in = BUILT_IN.iter().flat_map(|&(group, kinds)| kinds.iter().map(move |&kind| (group, kind)));

        Self(built_in.chain(defined.into_iter().map(|(group, kind)| (group.as_str(), kind.as_str()))).collect())
    }

    pub fn check(&self, object: &ObjectRef, at: Position) -> Result<(), Flaw> {
        if object.namespace.is_some() || !self.0.contains(&object.group_kind()) {
            return Ok(());
        }
        Err(Flaw::new(at, format!("{object}: metadata.namespace is missing"))
            .with_hint("Add it; an entry's `namespace` only says where its record is kept"))
    }
}

//! Checks objects' namespaces, as far as that can be done without a cluster.

use std::collections::HashSet;

use super::Problem;
use super::inventory::DeclaredObject;
use crate::manifest::Flaw;

const BUILT_IN_NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];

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

/// Finds the objects that lack a namespace, and each file's first object in a Namespace that no file declares.
pub(super) fn check_namespaces(files: &[(String, &[DeclaredObject])]) -> Vec<Problem> {
    let objects = || files.iter().flat_map(|(file, objects)| objects.iter().map(move |it| (file, it)));
    let applied = || objects().filter(|(_, object)| object.is_applied);
    let built_in = BUILT_IN.iter().flat_map(|&(group, kinds)| kinds.iter().map(move |&kind| (group, kind)));
    let defined = objects().filter_map(|(_, object)| object.defines_namespaced.as_ref());
    let namespaced: HashSet<_> = built_in.chain(defined.map(|(group, kind)| (&**group, &**kind))).collect();
    let declared = applied().filter(|(_, it)| it.id.group_kind() == ("", "Namespace")).map(|(_, it)| &*it.id.name);
    let known: HashSet<_> = declared.chain(BUILT_IN_NAMESPACES).collect();

    let (mut problems, mut told) = (Vec::new(), HashSet::new());
    for (file, DeclaredObject { id, at, .. }) in applied() {
        match id.namespace.as_deref() {
            None if namespaced.contains(&id.group_kind()) => {
                let flaw = Flaw::new(*at, format!("{id}: metadata.namespace is missing"));
                let hint = "Add it; an entry's `namespace` only says where its record is kept";
                problems.push(Problem::error(file, flaw.with_hint(hint)));
            }
            Some(name) if !known.contains(name) && told.insert((file, name)) => {
                let flaw = Flaw::new(*at, format!("{id}: the Namespace {name} is neither built in nor in any addon"));
                problems.push(Problem::warning(file, flaw.with_hint("Add it to one, or create it in each cluster")));
            }
            _ => {}
        }
    }
    problems
}

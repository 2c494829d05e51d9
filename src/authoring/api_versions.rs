//! Which API versions of the built-in kinds each release of Kubernetes serves.
//!
//! The removals are those of <https://kubernetes.io/docs/reference/using-api/deprecation-guide/>. Alpha versions, and
//! betas from 1.24 on, are served only if a cluster turns them on, so nothing can be said of them.

use semver::Version;

use super::Problem;
use crate::identity::ObjectRef;
use crate::manifest::{Flaw, Position};

/// Stands for every kind of an API version.
const ALL: &[&str] = &[];
const WORKLOADS: &[&str] = &["DaemonSet", "Deployment", "ReplicaSet"];
const WEBHOOKS: &[&str] = &["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];

/// Removed APIs, as (first Kubernetes minor version without it, API version, kinds, successor).
const REMOVED: [(u64, &str, &[&str], Option<&str>); 30] = [
    (16, "apps/v1beta1", ALL, Some("apps/v1")),
    (16, "apps/v1beta2", ALL, Some("apps/v1")),
    (16, "extensions/v1beta1", WORKLOADS, Some("apps/v1")),
    (16, "extensions/v1beta1", &["NetworkPolicy"], Some("networking.k8s.io/v1")),
    (16, "extensions/v1beta1", &["PodSecurityPolicy"], None),
    (22, "admissionregistration.k8s.io/v1beta1", WEBHOOKS, Some("admissionregistration.k8s.io/v1")),
    (22, "apiextensions.k8s.io/v1beta1", ALL, Some("apiextensions.k8s.io/v1")),
    (22, "apiregistration.k8s.io/v1beta1", ALL, Some("apiregistration.k8s.io/v1")),
    (22, "authentication.k8s.io/v1beta1", &["TokenReview"], Some("authentication.k8s.io/v1")),
    (22, "authorization.k8s.io/v1beta1", ALL, Some("authorization.k8s.io/v1")),
    (22, "certificates.k8s.io/v1beta1", &["CertificateSigningRequest"], Some("certificates.k8s.io/v1")),
    (22, "coordination.k8s.io/v1beta1", &["Lease"], Some("coordination.k8s.io/v1")),
    (22, "extensions/v1beta1", &["Ingress"], Some("networking.k8s.io/v1")),
    (22, "networking.k8s.io/v1beta1", &["Ingress", "IngressClass"], Some("networking.k8s.io/v1")),
    (22, "rbac.authorization.k8s.io/v1beta1", ALL, Some("rbac.authorization.k8s.io/v1")),
    (22, "scheduling.k8s.io/v1beta1", &["PriorityClass"], Some("scheduling.k8s.io/v1")),
    (22, "storage.k8s.io/v1beta1", &["CSIDriver", "CSINode"], Some("storage.k8s.io/v1")),
    (22, "storage.k8s.io/v1beta1", &["StorageClass", "VolumeAttachment"], Some("storage.k8s.io/v1")),
    (25, "autoscaling/v2beta1", ALL, Some("autoscaling/v2")),
    (25, "batch/v1beta1", ALL, Some("batch/v1")),
    (25, "discovery.k8s.io/v1beta1", ALL, Some("discovery.k8s.io/v1")),
    (25, "events.k8s.io/v1beta1", ALL, Some("events.k8s.io/v1")),
    (25, "node.k8s.io/v1beta1", ALL, Some("node.k8s.io/v1")),
    (25, "policy/v1beta1", &["PodDisruptionBudget"], Some("policy/v1")),
    (25, "policy/v1beta1", &["PodSecurityPolicy"], None),
    (26, "autoscaling/v2beta2", ALL, Some("autoscaling/v2")),
    (26, "flowcontrol.apiserver.k8s.io/v1beta1", ALL, Some("flowcontrol.apiserver.k8s.io/v1")),
    (27, "storage.k8s.io/v1beta1", &["CSIStorageCapacity"], Some("storage.k8s.io/v1")),
    (29, "flowcontrol.apiserver.k8s.io/v1beta2", ALL, Some("flowcontrol.apiserver.k8s.io/v1")),
    (32, "flowcontrol.apiserver.k8s.io/v1beta3", ALL, Some("flowcontrol.apiserver.k8s.io/v1")),
];

/// Added APIs, as (first Kubernetes minor version with it, API version, kinds). Those of 1.24 and before are left out.
const ADDED: [(u64, &str, &[&str]); 10] = [
    (26, "flowcontrol.apiserver.k8s.io/v1beta3", ALL),
    (29, "flowcontrol.apiserver.k8s.io/v1", ALL),
    (30, "admissionregistration.k8s.io/v1", &["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"]),
    (33, "networking.k8s.io/v1", &["IPAddress", "ServiceCIDR"]),
    (34, "resource.k8s.io/v1", ALL),
    (34, "storage.k8s.io/v1", &["VolumeAttributesClass"]),
    (36, "admissionregistration.k8s.io/v1", &["MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"]),
    (37, "certificates.k8s.io/v1", &["ClusterTrustBundle", "PodCertificateRequest"]),
    (37, "resource.k8s.io/v1", &["DeviceTaintRule"]),
    (37, "storagemigration.k8s.io/v1", ALL),
];

/// An error if `kubernetes` does not serve the object's API version, and a warning if a later one does not.
pub(super) fn check(kubernetes: &Version, object: &ObjectRef, file: &str, at: Position) -> Option<Problem> {
    let ObjectRef { api_version, kind, .. } = object;
    let minor = kubernetes.minor;
    let flaw = |what: String| Flaw::new(at, format!("{object}: {api_version} {what}"));
    if let Some(added) = first_served(api_version, kind).filter(|added| minor < *added) {
        let flaw = flaw(format!("is not served by Kubernetes 1.{minor}, but only from 1.{added} on"));
        return Some(Problem::error(file, flaw.with_hint("Give the channel's entry a kubernetesVersion")));
    }
    let (removed, .., successor) =
        REMOVED.iter().find(|(_, version, kinds, _)| version == api_version && is_among(kind, kinds))?;
    let hint = match successor.map(|successor| (successor, first_served(successor, kind))) {
        Some((successor, Some(added))) if minor < added => format!("Use {successor}, from Kubernetes 1.{added} on"),
        Some((successor, _)) => format!("Use {successor}"),
        None => "The kind is gone: use Pod Security Admission".into(),
    };
    Some(if minor >= *removed {
        Problem::error(file, flaw(format!("is no longer served, since Kubernetes 1.{removed}")).with_hint(hint))
    } else {
        Problem::warning(file, flaw(format!("is not served from Kubernetes 1.{removed} on")).with_hint(hint))
    })
}

fn first_served(api_version: &str, kind: &str) -> Option<u64> {
    let found = ADDED.iter().filter(|(_, version, kinds)| *version == api_version && is_among(kind, kinds));
    found.map(|(added, ..)| *added).max()
}

fn is_among(kind: &str, kinds: &[&str]) -> bool {
    kinds.is_empty() || kinds.contains(&kind)
}

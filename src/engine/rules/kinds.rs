//! What the engine knows about particular kinds.

use serde_json::Value;

use crate::identity::ObjectRef;
use crate::json::items;
use crate::ownership::Segment;

pub(crate) const ADMISSION: &str = "admissionregistration.k8s.io";
pub(crate) const RBAC: &str = "rbac.authorization.k8s.io";
pub(crate) const API_SERVICE: (&str, &str) = ("apiregistration.k8s.io", "APIService");
pub(crate) const CRD: (&str, &str) = ("apiextensions.k8s.io", "CustomResourceDefinition");
pub(crate) const DAEMON_SET: (&str, &str) = ("apps", "DaemonSet");
pub(crate) const NAMESPACE: (&str, &str) = ("", "Namespace");
pub(crate) const SECRET: (&str, &str) = ("", "Secret");
pub(crate) const SERVICE: (&str, &str) = ("", "Service");
pub(crate) const CLAIM: (&str, &str) = ("", "PersistentVolumeClaim");
pub(crate) const STATEFUL_SET: (&str, &str) = ("apps", "StatefulSet");

/// Would data be deleted with this object? If so, this is the kind that holds the data.
pub(crate) fn data_lost_with<'a>(id: &'a ObjectRef, live: &Value) -> Option<(&'a str, &'a str)> {
    let deletes_claims = live["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete"
        && !live["spec"]["volumeClaimTemplates"][0].is_null();
    if id.group_kind() == STATEFUL_SET && !deletes_claims { None } else { data_kind(id) }
}

/// The kind that holds the data which may go with an object of this kind.
pub(crate) fn data_kind(id: &ObjectRef) -> Option<(&str, &str)> {
    match id.group_kind() {
        own @ (NAMESPACE | CRD | CLAIM | ("", "PersistentVolume")) => Some(own),
        STATEFUL_SET => Some(CLAIM),
        _ => None,
    }
}

/// Whether the API server routes other requests through this object: an admission webhook or policy, or an APIService.
pub(crate) fn intercepts(id: &ObjectRef) -> bool {
    id.group() == ADMISSION || id.group_kind() == API_SERVICE
}

/// The names by which the server's errors may refer to this admission object: its webhooks', its policy's and its own.
pub(crate) fn interceptor_names(object: &Value) -> impl Iterator<Item = &str> {
    let webhooks = items(&object["webhooks"]).map(|webhook| &webhook["name"]);
    webhooks.chain([&object["spec"]["policyName"], &object["metadata"]["name"]]).filter_map(Value::as_str)
}

/// The API server's own groups that end in `.k8s.io`, without that suffix. No CRD can add a kind to them.
const BUILT_IN: [&str; 17] = [
    "admissionregistration",
    "apiextensions",
    "apiregistration",
    "authentication",
    "authorization",
    "certificates",
    "coordination",
    "discovery",
    "events",
    "flowcontrol.apiserver",
    "networking",
    "node",
    "rbac.authorization",
    "resource",
    "scheduling",
    "storage",
    "storagemigration",
];

pub(crate) fn is_built_in(group: &str) -> bool {
    !group.contains('.') || group.strip_suffix(".k8s.io").is_some_and(|name| BUILT_IN.contains(&name))
}

/// Whether this `value` is one that the server or a built-in controller assigns to each object, such as a cluster IP.
pub(crate) fn is_allocated(id: &ObjectRef, path: &[Segment], value: &Value) -> bool {
    let names =
        path.iter().filter_map(|segment| if let Segment::Field(name) = segment { Some(name.as_str()) } else { None });
    let is_token = |name: &Value| name.as_str().is_some_and(|name| name.starts_with("kube-api-access-"));
    match (id.group_kind(), &names.collect::<Vec<_>>()[..]) {
        (SERVICE, ["spec", "clusterIP" | "clusterIPs"]) => value != "None" && value[0] != "None",
        (SERVICE, ["spec", "healthCheckNodePort"] | ["spec", "ports", "nodePort"]) => true,
        (("apps", "Deployment"), ["metadata", "annotations", "deployment.kubernetes.io/revision"]) => true,
        (("batch", "Job"), ["metadata", "labels", key]) => {
            matches!(key.trim_start_matches("batch.kubernetes.io/"), "controller-uid" | "job-name")
        }
        (("", "Pod"), ["spec", "nodeName"]) => true,
        (("", "Pod"), ["spec", "volumes"] | ["spec", _, "volumeMounts"]) => is_token(&value["name"]),
        _ => false,
    }
}

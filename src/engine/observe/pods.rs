//! A workload's pods, found by ownership, and why they do not run.

use std::collections::HashSet;

use serde_json::Value;

use crate::cluster::{Call, Failure, Metadata, escaped};
use crate::engine::model::Context;
use crate::health::{self, Pod};
use crate::identity::ObjectRef;

/// How many different troubles one diagnosis tells.
const MOST_TROUBLES: usize = 3;

/// Tells a workload's pods from those that only share its labels.
pub(crate) struct OwnedPods {
    /// Lists its pods, and perhaps others.
    pub listing: Call,
    /// The UIDs of the workload and, for a Deployment, its ReplicaSets.
    controllers: HashSet<String>,
}

impl OwnedPods {
    pub async fn of(cx: &Context, workload: &ObjectRef, live: &Value) -> Result<Self, Failure> {
        let (namespace, selector) =
            (escaped(workload.namespace.as_deref().unwrap_or_default()).to_string(), health::selector(live));
        let listing = |root, plural| {
            Call::get(&format!("{root}/namespaces/{namespace}/{plural}")).query("labelSelector", &selector)
        };
        let uid = live["metadata"]["uid"].as_str().unwrap_or_default();
        let mut controllers = HashSet::from([uid.to_owned()]);
        if workload.group_kind() == ("apps", "Deployment") {
            let owned = |set: Metadata| {
                set.owner_references.iter().any(|owner| owner.controller && owner.uid == uid).then_some(set.uid)
            };
            controllers.extend(cx.api.list_metadata(listing("/apis/apps/v1", "replicasets"), owned).await?);
        }
        Ok(Self { listing: listing("/api/v1", "pods"), controllers })
    }

    pub fn member(&self, pod: &Value) -> Option<Pod> {
        Some(Pod::from(pod)).filter(|pod| pod.controller.as_ref().is_some_and(|uid| self.controllers.contains(uid)))
    }

    pub async fn pods(&self, cx: &Context) -> Result<Vec<Pod>, Failure> {
        Ok(cx.api.list_objects(self.listing.clone(), |pod| self.member(pod)).await?.0)
    }
}

/// Why an object is not healthy.
pub(crate) struct Diagnosis {
    pub text: String,
    /// Whether something is seen to go wrong, and not just to take time.
    pub is_fault: bool,
}

/// Adds to `reason` what the object's pods can tell.
pub(crate) async fn diagnose(cx: &Context, object: &ObjectRef, live: &Value, reason: &str) -> Diagnosis {
    let mut findings = vec![reason.to_owned()];
    findings.extend(health::replica_failure(live));
    let mut is_fault = findings.len() > 1;
    let pods = pods_of(cx, object, live).await.unwrap_or_else(|failure| {
        findings.push(format!("its pods cannot be listed: {}", failure.message));
        Vec::new()
    });
    for (pod, count) in health::distinct_troubles(&pods).into_iter().take(MOST_TROUBLES) {
        let alike = if count > 1 { format!(" (and {} more like it)", count - 1) } else { String::new() };
        findings.push(format!("{}{alike}", describe(cx, pod).await));
        is_fault |= pod.trouble.as_ref().is_some_and(|trouble| trouble.is_fault) && !pod.finished;
    }
    Diagnosis { text: findings.join("; "), is_fault }
}

/// A pod's trouble, with its node's operating system if that can be read.
pub(crate) async fn describe(cx: &Context, pod: &Pod) -> String {
    let node = node(cx, pod).await.unwrap_or_default();
    let os = node["metadata"]["labels"]["kubernetes.io/os"]
        .as_str()
        .or(node["status"]["nodeInfo"]["operatingSystem"].as_str());
    pod.diagnosis(os.filter(|os| !os.is_empty()))
}

/// The pod's Node, if it has one that can be read.
pub(crate) async fn node(cx: &Context, pod: &Pod) -> Option<Value> {
    cx.api.object(Call::get(&node_path(pod.node.as_ref()?))).await.ok()
}

pub(crate) fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{}", escaped(name))
}

async fn pods_of(cx: &Context, object: &ObjectRef, live: &Value) -> Result<Vec<Pod>, Failure> {
    match object.group_kind() {
        ("", "Pod") => Ok(vec![Pod::from(live)]),
        kind if health::has_pods(kind) => OwnedPods::of(cx, object, live).await?.pods(cx).await,
        _ => Ok(Vec::new()),
    }
}

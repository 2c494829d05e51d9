//! Explaining why an object is unhealthy, from its pods, their Nodes, and Events.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::logs;
use super::pods::{self, Extent, Sample};
use crate::cluster::{Call, Metadata, escaped};
use crate::engine::model::Context;
use crate::health::{self, Platform, Pod, Symptom, Warning};
use crate::identity::ObjectRef;

/// The most pod problems that one diagnosis lists. Pods with the same problem count once.
const MOST_TROUBLES: usize = 3;

/// Why an object is not healthy.
pub(crate) struct Diagnosis {
    pub text: String,
    /// Whether something has gone wrong, as opposed to just taking time.
    pub is_fault: bool,
}

/// Whether a diagnosis may quote container logs. They are shown only to a caller who may read them anyway. They are
/// left out of failures, because those are stored in annotations and Events, which far more people can read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Logs {
    Shown,
    LeftOut,
}

/// Extends `reason`, which comes from the object's status, with what its pods and Events show.
pub(crate) async fn diagnose(cx: &Context, object: &ObjectRef, live: &Value, reason: &str, logs: Logs) -> Diagnosis {
    let (pods, reason) = match Sample::of(cx, object, live, Extent::All).await {
        Ok(sample) => (sample.pods, reason.to_owned()),
        Err(failure) => (Vec::new(), format!("{reason}; its pods cannot be listed: {}", failure.message)),
    };
    let mut diagnosis = diagnose_from(cx, object, live, &reason, &pods, logs).await;
    if diagnosis.is_fault
        && pods.len() > 1
        && let Some(affected) = health::affected_nodes(&pods, &*platforms(cx).await)
    {
        diagnosis.text = format!("{}; {affected}", diagnosis.text);
    }
    diagnosis
}

/// As [`diagnose`], from these of its pods alone.
pub(super) async fn diagnose_from(
    cx: &Context,
    object: &ObjectRef,
    live: &Value,
    reason: &str,
    pods: &[Pod],
    logs: Logs,
) -> Diagnosis {
    let mut findings = vec![reason.to_owned()];
    let mut is_fault = false;
    if let Some(cause) = own_cause(cx, object, live).await.filter(|cause| !reason.contains(&cause.text)) {
        findings.push(cause.text);
        is_fault = cause.is_fault;
    }
    let troubled = health::distinct_troubles(pods);
    for (pod, count) in troubled.iter().take(MOST_TROUBLES) {
        let alike = if *count > 1 { format!(" (and {} more like it)", count - 1) } else { String::new() };
        findings.push(format!("{}{alike}", pods::describe(cx, pod).await));
        let Some(trouble) = &pod.trouble else { continue };
        let cause = pod_cause(cx, object, pod).await;
        is_fault |= !pod.finished && (trouble.is_fault || cause.as_ref().is_some_and(|cause| cause.is_fault));
        findings.extend(cause.map(|cause| cause.text));
        if let Some(crash) = trouble.silent_crash.as_ref().filter(|_| logs == Logs::Shown) {
            findings.extend(Box::pin(logs::of(cx, object, &pod.name, crash)).await);
        }
    }
    Diagnosis { text: findings.join("; "), is_fault }
}

async fn own_cause(cx: &Context, object: &ObjectRef, live: &Value) -> Option<Symptom> {
    if let Some(text) = health::replica_failure(live) {
        return Some(Symptom { text, is_fault: true });
    }
    let kind = object.group_kind();
    let uid = live["metadata"]["uid"].as_str().filter(|_| health::is_explained_by_events(kind, live))?;
    health::cause_of_object(kind, &warnings(cx, object, uid).await)
}

async fn pod_cause(cx: &Context, workload: &ObjectRef, pod: &Pod) -> Option<Symptom> {
    health::cause_of_pod(pod.trouble.as_ref()?.stage, &warnings(cx, workload, &pod.uid).await)
}

/// The Warning Events about the object with this UID, which is `object` or is in its namespace.
async fn warnings(cx: &Context, object: &ObjectRef, uid: &str) -> Vec<Warning> {
    // Events about cluster-scoped objects are kept in `default`.
    let namespace = escaped(object.namespace.as_deref().unwrap_or("default"));
    let listing = Call::get(&format!("/api/v1/namespaces/{namespace}/events"))
        .query("fieldSelector", &format!("type=Warning,involvedObject.uid={uid}"));
    cx.api.list_objects(listing, |event| Some(event.into())).await.map(|(warnings, _)| warnings).unwrap_or_default()
}

/// The OS and architecture of each Node, by name. It is empty if Nodes cannot be listed.
async fn platforms(cx: &Context) -> Arc<HashMap<String, Platform>> {
    let read = async {
        let platform = |node: Metadata| Some((node.name, Platform::of(&node.labels)));
        Arc::new(cx.api.list_metadata(Call::get("/api/v1/nodes"), platform).await.into_iter().flatten().collect())
    };
    cx.platforms.get((), read).await
}

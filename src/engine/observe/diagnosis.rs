//! Explaining why an object is unhealthy, from its pods, their Nodes, Events and logs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;

use super::pods::{self, Extent, Sample};
use crate::cluster::{Call, Failure, Metadata, escaped, pod_path};
use crate::engine::model::Context;
use crate::health::{self, Crash, Platform, Pod, Symptom, Warning, last_words, secrets_of};
use crate::identity::ObjectRef;

/// The most pod problems that one diagnosis lists. Pods with the same problem count once.
const MOST_TROUBLES: usize = 3;
/// The API server gets a log from the pod's kubelet, which may be out of reach just when an addon is broken.
const LOG_DEADLINE: Duration = Duration::from_secs(3);
const LOG_LINES: &str = "200";
const LOG_BYTES: &str = "1048576";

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
        if logs == Logs::Shown
            && let Some(crash) = &trouble.silent_crash
        {
            findings.extend(Box::pin(log_tail(cx, object, &pod.name, crash)).await);
        }
    }
    Diagnosis { text: findings.join("; "), is_fault }
}

async fn own_cause(cx: &Context, object: &ObjectRef, live: &Value) -> Option<Symptom> {
    if let Some(text) = health::replica_failure(live) {
        return Some(Symptom { text, is_fault: true });
    }
    let kind = object.group_kind();
    if !health::is_explained_by_events(kind, live) {
        return None;
    }
    let uid = live["metadata"]["uid"].as_str()?;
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

/// The end of the log of the `crash` in a pod of `workload`, with Secret values masked, or why there is none to show.
async fn log_tail(cx: &Context, workload: &ObjectRef, pod: &str, crash: &Crash) -> Option<String> {
    let path = pod_path(workload, pod);
    let log = match fetch_log(cx, &path, crash).await {
        Ok(log) => log,
        Err(failure) => return Some(format!("its log cannot be read: {}", failure.message)),
    };
    if log.is_empty() {
        return None;
    }
    let Some(secrets) = secret_values(cx, workload, &path).await else {
        return Some("its log is not shown, as the pod's Secrets cannot be read in order to mask them".into());
    };
    last_words(&log, &secrets).map(|words| format!("its log ends: {words}"))
}

async fn fetch_log(cx: &Context, path: &str, crash: &Crash) -> Result<String, Failure> {
    if let Some(log) = &crash.log {
        return Ok(log.clone());
    }
    let call = Call::get(&format!("{path}/log")).query("container", &crash.container);
    let call = call
        .query("previous", &crash.has_restarted.to_string())
        .query("tailLines", LOG_LINES)
        .query("limitBytes", LOG_BYTES);
    let log = cx.api.unless_cancelled(cx.api.send_once(&call, LOG_DEADLINE)).await??;
    Ok(String::from_utf8_lossy(&log).into_owned())
}

/// The values in the Secrets that the pod at `path` uses.
async fn secret_values(cx: &Context, workload: &ObjectRef, path: &str) -> Option<Vec<String>> {
    let pod = cx.api.object(Call::get(path)).await.ok()?;
    let mut values = Vec::new();
    for name in secrets_of(&pod) {
        let secret = cx.read(&ObjectRef::new("v1", "Secret", workload.namespace.as_deref(), name)).await.ok()?;
        let data = secret.iter().filter_map(|secret| secret["data"].as_object()).flat_map(|data| data.values());
        for encoded in data.filter_map(Value::as_str) {
            values.push(String::from_utf8_lossy(&BASE64_STANDARD.decode(encoded).ok()?).into_owned());
            values.push(encoded.into());
        }
    }
    Some(values)
}

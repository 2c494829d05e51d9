//! The kinds that run pods.

use serde_json::Value;

use super::conditions::{Verdict, condition, described, unobserved};
use super::pod::{GENERATION, REVISION_HASH};
use crate::manifest::TEMPLATE_GENERATION;

/// Whether the kind's pods are found through [`selector`].
pub(crate) fn has_pods(group_kind: (&str, &str)) -> bool {
    matches!(
        group_kind,
        ("apps", "DaemonSet" | "Deployment" | "ReplicaSet" | "StatefulSet")
            | ("batch", "Job")
            | ("", "ReplicationController")
    )
}

/// A label selector that all of a workload's pods match. Other pods may match too, so callers have to check
/// ownerReferences.
pub(crate) fn selector(workload: &Value) -> String {
    let selector = &workload["spec"]["selector"];
    // A ReplicationController's selector is the labels themselves.
    let labels = selector["matchLabels"].as_object().or(selector.as_object()).into_iter().flatten();
    let terms = labels.filter_map(|(key, value)| Some(format!("{key}={}", value.as_str()?)));
    terms.collect::<Vec<_>>().join(",")
}

/// The label that the pods of a DaemonSet's or StatefulSet's present template have, and its value.
pub(crate) fn revision_label(group_kind: (&str, &str), set: &Value) -> Option<(&'static str, String)> {
    match group_kind {
        ("apps", "DaemonSet") => Some((GENERATION, template_generation(set).to_string())),
        ("apps", "StatefulSet") => Some((REVISION_HASH, set["status"]["updateRevision"].as_str()?.into())),
        _ => None,
    }
}

/// What a workload's status says of its pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PodCounts {
    pub wanted: usize,
    pub outdated: usize,
    pub unavailable: usize,
}

impl PodCounts {
    pub fn of(group_kind: (&str, &str), workload: &Value) -> Self {
        let number = |field| usize::try_from(count(workload, field)).unwrap_or(0);
        let (wanted, updated, available) = match group_kind.1 {
            "DaemonSet" => {
                (number("desiredNumberScheduled"), number("updatedNumberScheduled"), number("numberAvailable"))
            }
            "Deployment" | "StatefulSet" => {
                let wanted = number("replicas").max(usize::try_from(replicas(workload)).unwrap_or(0));
                (wanted, number("updatedReplicas"), number("readyReplicas"))
            }
            "Job" => (number("active").max(1), usize::MAX, 0),
            _ => (number("replicas"), usize::MAX, number("readyReplicas")),
        };
        let outdated = wanted.saturating_sub(updated);
        // With a surge, a DaemonSet's status counts the old pod and not the new one beside it.
        let surging = usize::from(group_kind.1 == "DaemonSet" && surges(workload) && outdated > 0);
        Self { wanted, outdated, unavailable: wanted.saturating_sub(available).max(surging) }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            wanted: self.wanted.saturating_add(other.wanted),
            outdated: self.outdated.saturating_add(other.outdated),
            unavailable: self.unavailable.saturating_add(other.unavailable),
        }
    }
}

fn surges(daemon_set: &Value) -> bool {
    let surge = &daemon_set["spec"]["updateStrategy"]["rollingUpdate"]["maxSurge"];
    !surge.is_null() && *surge != 0 && *surge != "0%"
}

/// Why pods cannot even be created, such as a quota.
pub(crate) fn replica_failure(workload: &Value) -> Option<String> {
    condition(workload, "ReplicaFailure", "True").map(described)
}

/// Whether it has fewer pods, ready or not, than it wants.
pub(super) fn lacks_pods(group_kind: (&str, &str), workload: &Value) -> bool {
    match group_kind.1 {
        "DaemonSet" => {
            let wanted = count(workload, "desiredNumberScheduled");
            // In Kubernetes 1.24 the controller writes no status while it fails to create a pod. With a surge, an old
            // pod stays for as long as its successor cannot be created.
            !is_observed(workload)
                || count(workload, "currentNumberScheduled") < wanted
                || surges(workload) && count(workload, "updatedNumberScheduled") < wanted
        }
        "Job" => count(workload, "active") == 0 && condition(workload, "Failed", "True").is_none(),
        _ => count(workload, "replicas") < replicas(workload),
    }
}

pub(super) fn daemon_set(set: &Value) -> Verdict {
    if set["status"]["observedGeneration"].is_null() {
        return unobserved();
    }
    let wanted = count(set, "desiredNumberScheduled");
    let short = |field, state| shortfall(count(set, field), wanted, state);
    let unready = short("numberReady", "ready").or(short("numberAvailable", "available"));
    let unscheduled = short("currentNumberScheduled", "scheduled");
    let outdated = short("updatedNumberScheduled", "updated");
    verdict(unscheduled.or(match (unready, outdated) {
        (Some(unready), Some(_)) if is_on_delete(set) => {
            Some(format!("{unready}, and older pods stay until they are deleted (see `channels restart`)"))
        }
        (unready, _) if is_on_delete(set) => unready,
        (unready, outdated) => outdated.or(unready),
    }))
}

pub(super) fn deployment(deployment: &Value) -> Verdict {
    // A paused rollout never finishes, so its pods need not be updated: https://github.com/helm/helm/issues/6549
    if deployment["spec"]["paused"] == true {
        let wanted = replicas(deployment).max(count(deployment, "replicas"));
        return verdict(shortfall(count(deployment, "availableReplicas"), wanted, "available, and it is paused"));
    }
    let short = |field, state| shortfall(count(deployment, field), replicas(deployment), state);
    let missing = short("updatedReplicas", "updated").or(surplus(deployment)).or(short("readyReplicas", "ready"));
    let unavailable = condition(deployment, "Available", "False").map(described);
    verdict(missing.or(short("availableReplicas", "available")).or(unavailable))
}

pub(super) fn pause_note(deployment: &Value) -> Option<String> {
    let behind = shortfall(count(deployment, "updatedReplicas"), replicas(deployment), "updated")?;
    (deployment["spec"]["paused"] == true).then(|| format!("it is paused, so only {behind}"))
}

pub(super) fn replica_set(set: &Value) -> Verdict {
    let short = |field, state| shortfall(count(set, field), replicas(set), state);
    verdict(short("readyReplicas", "ready").or(short("availableReplicas", "available")).or(surplus(set)))
}

pub(super) fn stateful_set(set: &Value) -> Verdict {
    // Pods keep their old revision on purpose below the partition, and all do with `OnDelete`.
    let kept = if is_on_delete(set) { replicas(set) } else { partition(set) };
    let outdated = shortfall(count(set, "updatedReplicas"), replicas(set).saturating_sub(kept), "updated");
    let short = |field, state| shortfall(count(set, field), replicas(set), state);
    let has_min_ready = set["spec"]["minReadySeconds"].as_i64() > Some(0);
    let unavailable = if has_min_ready { short("availableReplicas", "available") } else { None };
    verdict(short("readyReplicas", "ready").or(unavailable).or(surplus(set)).or(outdated))
}

/// The ordinal from which on a StatefulSet's pods are updated.
pub(crate) fn partition(set: &Value) -> i64 {
    set["spec"]["updateStrategy"]["rollingUpdate"]["partition"].as_i64().unwrap_or(0)
}

pub(super) fn job(job: &Value) -> Verdict {
    let is = |name| condition(job, name, "True");
    // `FailureTarget` counts too, because `Failed` is set only once all the Job's pods have stopped.
    match is("Failed").or(is("FailureTarget")) {
        Some(failure) => Verdict::Failed(described(failure)),
        None if is("Complete").or(is("Suspended")).is_some() => Verdict::Healthy,
        None => Verdict::Progressing("it has not completed".into()),
    }
}

/// The count of changes to a DaemonSet's pod template. Its pods have it in the label `pod-template-generation`.
pub(crate) fn template_generation(set: &Value) -> i64 {
    let count = set["metadata"]["annotations"][TEMPLATE_GENERATION].as_str();
    count.and_then(|count| count.parse().ok()).unwrap_or(0)
}

/// Whether its controller has seen its last change.
pub(crate) fn is_observed(workload: &Value) -> bool {
    workload["status"]["observedGeneration"].as_i64() >= workload["metadata"]["generation"].as_i64()
}

pub(crate) fn is_on_delete(set: &Value) -> bool {
    set["spec"]["updateStrategy"]["type"] == "OnDelete"
}

fn replicas(workload: &Value) -> i64 {
    workload["spec"]["replicas"].as_i64().unwrap_or(1)
}

fn count(workload: &Value, field: &str) -> i64 {
    workload["status"][field].as_i64().unwrap_or(0)
}

fn shortfall(have: i64, wanted: i64, state: &str) -> Option<String> {
    (have < wanted).then(|| format!("{have} of {wanted} pods are {state}"))
}

fn surplus(workload: &Value) -> Option<String> {
    let (have, wanted) = (count(workload, "replicas"), replicas(workload));
    (have > wanted).then(|| format!("{} of {have} pods have yet to stop", have.saturating_sub(wanted)))
}

fn verdict(missing: Option<String>) -> Verdict {
    missing.map_or(Verdict::Healthy, Verdict::Progressing)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn waits(reason: &str) -> Verdict {
        Verdict::Progressing(reason.into())
    }

    fn daemons(strategy: &str, updated: i64, ready: i64) -> Verdict {
        daemon_set(&json!({"spec": {"updateStrategy": {"type": strategy}}, "status": {
            "observedGeneration": 1, "desiredNumberScheduled": 3, "currentNumberScheduled": 3,
            "updatedNumberScheduled": updated, "numberReady": ready, "numberAvailable": ready,
        }}))
    }

    #[test]
    fn a_daemon_set_needs_every_pod_updated_and_ready() {
        assert_eq!(daemon_set(&json!({"status": {"desiredNumberScheduled": 0}})), unobserved());
        assert_eq!(daemons("RollingUpdate", 1, 3), waits("1 of 3 pods are updated"));
        assert_eq!(daemons("RollingUpdate", 3, 2), waits("2 of 3 pods are ready"));
        assert_eq!(daemons("RollingUpdate", 3, 3), Verdict::Healthy);
    }

    #[test]
    fn on_delete_needs_ready_pods_of_any_age() {
        assert_eq!(daemons("OnDelete", 0, 3), Verdict::Healthy);
        assert_eq!(daemons("OnDelete", 3, 2), waits("2 of 3 pods are ready"));
        assert!(daemons("OnDelete", 0, 2).reason().unwrap().contains("channels restart"));
    }

    #[test]
    fn a_deployment_is_not_healthy_on_the_strength_of_its_old_pods() {
        let verdict = |all, updated, ready| {
            let status = json!({"replicas": all, "updatedReplicas": updated, "readyReplicas": ready, "availableReplicas": ready});
            deployment(&json!({"spec": {"replicas": 2}, "status": status}))
        };
        assert_eq!(verdict(3, 1, 2), waits("1 of 2 pods are updated"));
        assert_eq!(verdict(3, 2, 2), waits("1 of 3 pods have yet to stop"));
        assert_eq!(verdict(2, 2, 1), waits("1 of 2 pods are ready"));
        assert_eq!(verdict(2, 2, 2), Verdict::Healthy);
    }

    #[test]
    fn a_stateful_set_updates_only_down_to_its_partition() {
        let verdict = |strategy: Value| {
            let status = json!({"replicas": 3, "readyReplicas": 3, "updatedReplicas": 1});
            stateful_set(&json!({"spec": {"replicas": 3, "updateStrategy": strategy}, "status": status}))
        };
        assert_eq!(verdict(json!({"type": "RollingUpdate"})), waits("1 of 3 pods are updated"));
        assert_eq!(verdict(json!({"rollingUpdate": {"partition": 2}})), Verdict::Healthy);
        assert_eq!(verdict(json!({"type": "OnDelete"})), Verdict::Healthy);
        let down = json!({"spec": {"updateStrategy": {"type": "OnDelete"}}, "status": {"replicas": 1}});
        assert_eq!(stateful_set(&down), waits("0 of 1 pods are ready"));
    }

    #[test]
    fn a_job_is_healthy_when_complete_and_not_while_it_runs() {
        let ended =
            |how: &str| job(&json!({"status": {"conditions": [{"type": how, "status": "True", "reason": "Why"}]}}));
        assert_eq!(job(&json!({"status": {"startTime": "now", "active": 1}})), waits("it has not completed"));
        assert_eq!(ended("Complete"), Verdict::Healthy);
        assert_eq!(ended("Failed"), Verdict::Failed("Why".into()));
    }

    #[test]
    fn a_selector_narrows_by_labels_alone() {
        let of = |selector: Value| super::selector(&json!({"spec": {"selector": selector}}));
        assert_eq!(of(json!({"matchLabels": {"a": "1", "b": "2"}})), "a=1,b=2");
        assert_eq!(of(json!({"a": "1"})), "a=1");
        assert_eq!(of(json!({"matchExpressions": [{"key": "a", "operator": "Exists"}]})), "");
    }
}

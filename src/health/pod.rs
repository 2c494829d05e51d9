//! What a pod's status tells of why it does not run.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;

use super::conditions::{abridged, condition, described, joined, seconds};
use crate::json::{items, text};
use crate::manifest::configuration_of;

/// The `waiting.reason` values of a container that is starting normally.
const STARTING: [&str; 3] = ["", "ContainerCreating", "PodInitializing"];

/// A container that has run for this many seconds since it last ended is not unready because of that. A kubelet forgets
/// a crash after the same time.
const RESTART_MEMORY: i64 = 10 * 60;

/// By how many seconds a Node's clock may be ahead of the API server's, and still be believed.
const CLOCK_SKEW: i64 = 5;

pub(crate) const GENERATION: &str = "pod-template-generation";
pub(super) const REVISION_HASH: &str = "controller-revision-hash";
pub(crate) const TEMPLATE_HASH: &str = "pod-template-hash";
/// The labels by which DaemonSets, StatefulSets and Deployments tell the pods of one template from those of another.
const REVISION_LABELS: [&str; 3] = [GENERATION, REVISION_HASH, TEMPLATE_HASH];

/// The few fields of a pod that decisions need, so that thousands fit in memory.
#[derive(Clone, Debug)]
pub(crate) struct Pod {
    pub name: String,
    pub uid: String,
    /// The UID of its controller.
    pub controller: Option<String>,
    /// Where it runs or, for a DaemonSet's pod that is not scheduled yet, where it must.
    pub node: Option<String>,
    pub ready: bool,
    /// Whether its kubelet last reported that its containers are ready. That stays when the Node goes silent.
    pub was_last_seen_ready: bool,
    pub finished: bool,
    pub terminating: bool,
    pub trouble: Option<Trouble>,
    /// In seconds since 1970, by the API server's clock.
    pub created: i64,
    /// Whether a container or sidecar has no readiness probe, and so counts as ready whenever it runs.
    pub lacks_probe: bool,
    /// Of its containers and sidecars.
    pub restarts: i64,
    /// The `lastTransitionTime` of its `Ready` condition, or empty if it is not ready.
    pub ready_since: String,
    /// When its status last changed, by the API server's clock.
    pub unchanged_since: i64,
    /// When its kubelet last wrote its status, by the API server's clock. Other controllers may write to it too,
    /// without disturbing its containers.
    pub kubelet_wrote: i64,
    /// When it last became ready or started a container, by its Node's clock.
    pub last_start: i64,
    /// Which template it was made from: a generation for a DaemonSet's pod, and a hash for others.
    pub revision: String,
}

/// Whether a pod without a readiness probe has stayed ready for long enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Steadiness {
    Settled,
    /// It will have settled at this time, if nothing happens to it.
    Settling(i64),
    /// It has never restarted, but began to settle only after the deadline.
    Late,
    /// It is not ready, or has restarted and did not begin to settle in time.
    Unsteady,
}

/// Why a pod is not ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Trouble {
    /// Whether something has definitely gone wrong. False if the pod may only be slow to start.
    pub is_fault: bool,
    /// Such as `init container install: CrashLoopBackOff`; the same for pods that fail alike.
    what: String,
    detail: String,
    pub stage: StartupStage,
    /// A crash that has left no termination message of its own, so that only the log tells why.
    pub silent_crash: Option<Crash>,
}

/// The stage of startup at which a pod is stuck. It decides which of the pod's Events are relevant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StartupStage {
    /// Its sandbox, network or volumes are not there yet.
    Creating,
    Pulling,
    Running,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Crash {
    pub container: String,
    /// Whether the container has since restarted or is waiting to, so that the crash is in its previous log.
    pub has_restarted: bool,
    /// The termination message, if it may be the end of the log (`FallbackToLogsOnError`) in a pod that uses Secrets.
    /// It has to be masked before it is shown.
    pub log: Option<String>,
}

impl From<&Value> for Pod {
    fn from(pod: &Value) -> Self {
        let metadata = &pod["metadata"];
        let phase = text(&pod["status"]["phase"]);
        let controller = items(&metadata["ownerReferences"]).find(|owner| owner["controller"] == true);
        let affinity = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let pinned = &affinity["nodeSelectorTerms"][0]["matchFields"][0];
        let pinned = if pinned["operator"] == "In" { pinned["values"][0].as_str() } else { None };
        let ready = condition(pod, "Ready", "True").is_some();
        let containers = || items(&pod["status"]["containerStatuses"]);
        Self {
            unchanged_since: unchanged_since(pod),
            kubelet_wrote: kubelet_wrote(pod),
            last_start: last_start(pod),
            was_last_seen_ready: ready || containers().next().is_some() && containers().all(|it| it["ready"] == true),
            name: text(&metadata["name"]).into(),
            uid: text(&metadata["uid"]).into(),
            controller: controller.map(|owner| text(&owner["uid"]).into()),
            node: pod["spec"]["nodeName"].as_str().or(pinned).map(Into::into),
            ready,
            finished: matches!(phase, "Succeeded" | "Failed"),
            terminating: metadata["deletionTimestamp"].is_string(),
            created: seconds(&metadata["creationTimestamp"]).unwrap_or_default(),
            lacks_probe: lacks_probe(&pod["spec"]),
            restarts: lasting_statuses(pod).filter_map(|it| it["restartCount"].as_i64()).fold(0, i64::saturating_add),
            ready_since: condition(pod, "Ready", "True").map_or("", |ready| text(&ready["lastTransitionTime"])).into(),
            revision: REVISION_LABELS.iter().find_map(|it| metadata["labels"][it].as_str()).unwrap_or_default().into(),
            trouble: (!ready && phase != "Succeeded").then(|| Trouble::of(pod)),
        }
    }
}

impl Pod {
    /// Whether something has gone wrong with it, as opposed to just taking time.
    pub fn has_fault(&self) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| trouble.is_fault)
    }

    /// Whether it was created at `time` or later, and has crashed.
    pub fn has_crashed_since(&self, time: i64) -> bool {
        self.created >= time && self.restarts > 0 && self.has_fault()
    }

    /// Since when it has run undisturbed, by the API server's clock.
    fn steady_since(&self, now: i64) -> i64 {
        // Kubernetes 1.24 does not renew the time in managedFields when a container restarts. So after a restart the
        // Node's own time counts too, unless its clock is so far ahead that the pod would never settle.
        if self.restarts > 0 && self.last_start <= now.saturating_add(CLOCK_SKEW) {
            return self.kubelet_wrote.max(self.last_start);
        }
        self.kubelet_wrote
    }

    /// It has to stay ready for `settle`, or for twice as long if it has ever restarted.
    pub fn steadiness(&self, settle: Duration, deadline: i64, now: i64) -> Steadiness {
        let since = self.steady_since(now);
        let time = settle.saturating_mul(if self.restarts > 0 { 2 } else { 1 });
        // The time of its last change is cut to a whole second, so one more is added.
        let until = since.saturating_add(time.as_secs_f64().ceil() as i64).saturating_add(1);
        // A pod that was just evicted counts too, since its workload's status may not show the loss yet.
        let has_failed = self.finished && self.trouble.is_some();
        if !has_failed && (self.finished || self.terminating) {
            Steadiness::Settled
        } else if !has_failed && !self.ready {
            Steadiness::Unsteady
        } else if now >= until {
            Steadiness::Settled
        } else if since <= deadline {
            Steadiness::Settling(until)
        } else if self.restarts == 0 {
            Steadiness::Late
        } else {
            Steadiness::Unsteady
        }
    }

    /// The pod, its node, that node's `os`, and its trouble, in a line.
    pub fn diagnosis(&self, os: Option<&str>) -> String {
        let node = self.node.as_ref().map(|node| format!(" on node {node}")).unwrap_or_default();
        let os = os.map(|os| format!(" ({os})")).unwrap_or_default();
        let (what, detail) = self.trouble.as_ref().map_or(("", ""), |trouble| (&trouble.what, &trouble.detail));
        joined(&[&format!("pod {}{node}{os}", self.name), what, detail])
    }
}

/// When the object's status last changed, by the API server's clock.
pub(crate) fn unchanged_since(object: &Value) -> i64 {
    last_status_write(object, |_| true)
}

fn kubelet_wrote(pod: &Value) -> i64 {
    last_status_write(pod, |entry| !entry["fieldsV1"]["f:status"]["f:containerStatuses"].is_null())
}

/// When a manager whose entry `counts` last wrote the object's status, or else when the object was created.
fn last_status_write(object: &Value, counts: fn(&Value) -> bool) -> i64 {
    let entries = items(&object["metadata"]["managedFields"]);
    let of_status = entries.filter(|entry| entry["subresource"] == "status" && counts(entry));
    let times = of_status.map(|entry| &entry["time"]).chain([&object["metadata"]["creationTimestamp"]]);
    times.filter_map(seconds).max().unwrap_or_default()
}

fn last_start(pod: &Value) -> i64 {
    let ready = condition(pod, "Ready", "True").map(|ready| &ready["lastTransitionTime"]);
    let started = lasting_statuses(pod).map(|it| &it["state"]["running"]["startedAt"]);
    started.chain(ready).filter_map(seconds).max().unwrap_or_default()
}

/// The names of the Secrets that a pod's containers can read.
pub(crate) fn secrets_of(pod: &Value) -> BTreeSet<&str> {
    configuration_of(&pod["spec"]).into_iter().filter(|it| it.kind == "Secret").map(|it| it.name).collect()
}

pub(crate) fn lacks_probe(pod_spec: &Value) -> bool {
    items(&pod_spec["containers"]).chain(sidecars(pod_spec)).any(|container| container["readinessProbe"].is_null())
}

/// The init containers that keep running. They count towards a pod's readiness as its other containers do.
fn sidecars(pod_spec: &Value) -> impl Iterator<Item = &Value> {
    items(&pod_spec["initContainers"]).filter(|container| container["restartPolicy"] == "Always")
}

/// The statuses of a pod's containers and sidecars.
fn lasting_statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    let is_sidecar = |status: &&Value| sidecars(&pod["spec"]).any(|sidecar| sidecar["name"] == status["name"]);
    items(&pod["status"]["containerStatuses"]).chain(items(&pod["status"]["initContainerStatuses"]).filter(is_sidecar))
}

/// Groups `pods` by their trouble, and returns one pod from each group with the group's size. If any pod has a fault,
/// those that are merely slow are left out.
pub(crate) fn distinct_troubles(pods: &[Pod]) -> Vec<(&Pod, usize)> {
    let mut troubled: Vec<(&Pod, &Trouble)> =
        pods.iter().filter_map(|pod| Some((pod, pod.trouble.as_ref()?))).collect();
    if troubled.iter().any(|(_, trouble)| trouble.is_fault) {
        troubled.retain(|(_, trouble)| trouble.is_fault);
    }
    troubled.sort_by_key(|(pod, trouble)| (&trouble.what, pod.terminating, &pod.name));
    let alike = troubled.chunk_by(|(_, one), (_, other)| one.what == other.what);
    let mut distinct: Vec<_> = alike.map(|alike| (alike[0].0, alike.len())).collect();
    // Finished and terminating pods go last, since they more likely belong to the previous release.
    distinct.sort_by_key(|(pod, count)| (pod.finished || pod.terminating, Reverse(*count)));
    distinct
}

impl Trouble {
    fn of_whole_pod(is_fault: bool, what: &str, detail: &str) -> Self {
        Self { is_fault, what: what.into(), detail: detail.into(), stage: StartupStage::Other, silent_crash: None }
    }

    fn of(pod: &Value) -> Self {
        let status = &pod["status"];
        if let Some(unplaced) = condition(pod, "PodScheduled", "False") {
            let is_fault = unplaced["reason"] == "Unschedulable";
            return Self::of_whole_pod(is_fault, "not scheduled", &described(unplaced));
        }
        if let Some(reason) = status["reason"].as_str() {
            return Self::of_whole_pod(true, reason, text(&status["message"]));
        }
        let lists = [("init container", "initContainerStatuses"), ("container", "containerStatuses")];
        let containers = lists.iter().flat_map(|(role, list)| items(&status[list]).map(move |each| (*role, each)));
        let troubles = containers.filter_map(|(role, container)| Self::of_container(pod, role, container));
        troubles.min_by_key(|trouble| !trouble.is_fault).unwrap_or_else(|| {
            let detail = condition(pod, "Ready", "False").map(described).unwrap_or_default();
            let phase = status["phase"].as_str().unwrap_or("Pending");
            let stage = if phase == "Pending" { StartupStage::Creating } else { StartupStage::Running };
            Self { stage, ..Self::of_whole_pod(false, &format!("{phase} and not ready"), &detail) }
        })
    }

    fn of_container(pod: &Value, role: &str, container: &Value) -> Option<Self> {
        let (waiting, ended) = (&container["state"]["waiting"], &container["state"]["terminated"]);
        if container["ready"] == true || ended["exitCode"] == 0 {
            return None;
        }
        let mut last_end = if ended.is_object() { ended } else { &container["lastState"]["terminated"] };
        let is_long_ago = |end| unchanged_since(pod).saturating_sub(end) > RESTART_MEMORY;
        if container["state"]["running"].is_object() && seconds(&last_end["finishedAt"]).is_some_and(is_long_ago) {
            last_end = &Value::Null;
        }
        let state = waiting["reason"].as_str().unwrap_or(if ended.is_object() { "failed" } else { "not ready" });
        let is_fault = last_end.is_object() || !STARTING.contains(&text(&waiting["reason"]));
        // The message of `CrashLoopBackOff` only repeats the names of the container and the pod.
        let said = if state == "CrashLoopBackOff" { "" } else { text(&waiting["message"]) };
        let name = text(&container["name"]);
        let message = text(&last_end["message"]).trim();
        let is_log = !message.is_empty() && may_leak_secrets(pod, name);
        let restarts = container["restartCount"].as_i64().unwrap_or(0);
        let detail = joined(&[
            &abridged(said),
            &describe_exit(last_end, restarts),
            &abridged(if is_log { "" } else { message }),
        ]);
        let stage = match state {
            "ContainerCreating" | "PodInitializing" => StartupStage::Creating,
            // Its message already gives the cause, so Events would add nothing.
            "ErrImagePull" => StartupStage::Other,
            "ImagePullBackOff" => StartupStage::Pulling,
            _ => StartupStage::Running,
        };
        let silent_crash = (last_end.is_object() && (message.is_empty() || is_log)).then(|| Crash {
            container: name.into(),
            has_restarted: !ended.is_object(),
            log: is_log.then(|| message.into()),
        });
        Some(Self { is_fault, what: format!("{role} {name}: {state}"), detail, stage, silent_crash })
    }
}

fn describe_exit(end: &Value, restarts: i64) -> String {
    let Some(code) = end["exitCode"].as_i64() else { return String::new() };
    let reason = end["reason"].as_str().filter(|reason| *reason != "Error").map(|reason| format!(" ({reason})"));
    let restarts = if restarts > 0 { format!(" after restart {restarts}") } else { String::new() };
    format!("exit code {code}{}{restarts}", reason.unwrap_or_default())
}

/// Whether the container's termination message may be the end of its log, in a pod that uses Secrets.
fn may_leak_secrets(pod: &Value, container: &str) -> bool {
    let mut containers = items(&pod["spec"]["initContainers"]).chain(items(&pod["spec"]["containers"]));
    containers.any(|it| it["name"] == container && it["terminationMessagePolicy"] == "FallbackToLogsOnError")
        && !secrets_of(pod).is_empty()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_settles_by_staying_ready() {
        use Steadiness::{Late, Settled, Settling, Unsteady};
        let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let (evicted, done) = (json!({"phase": "Failed", "reason": "Evicted"}), json!({"phase": "Succeeded"}));
        // Its kubelet wrote at second 100.
        for (status, restarts, deadline, now, expected) in [
            (&ready, 0, 100, 110, Settling(111)),
            (&ready, 0, 100, 111, Settled),
            (&ready, 1, 100, 111, Settling(121)),
            (&ready, 0, 99, 110, Late),
            (&ready, 0, 99, 111, Settled),
            (&ready, 1, 99, 111, Unsteady),
            (&json!({}), 0, 100, 500, Unsteady),
            (&evicted, 0, 100, 101, Settling(111)),
            (&evicted, 0, 99, 101, Late),
            (&evicted, 0, 100, 111, Settled),
            (&done, 0, 100, 101, Settled),
        ] {
            let pod = Pod { restarts, kubelet_wrote: 100, ..pod("a", status.clone()) };
            assert_eq!(pod.steadiness(Duration::from_millis(9_900), deadline, now), expected, "{status} {now}");
        }
    }

    #[test]
    fn a_sidecar_counts_as_a_container_and_another_init_container_does_not() {
        for (restart_policy, expected) in [(json!("Always"), (true, 3)), (Value::Null, (false, 0))] {
            let pod = Pod::from(&json!({
                "spec": {
                    "initContainers": [{"name": "side", "restartPolicy": restart_policy}],
                    "containers": [{"name": "main", "readinessProbe": {}}],
                },
                "status": {"initContainerStatuses": [{"name": "side", "restartCount": 3}]},
            }));
            assert_eq!((pod.lacks_probe, pod.restarts), expected);
        }
    }

    #[test]
    fn a_pod_is_steady_since_its_kubelet_last_changed_it() {
        let at = |second: u8| format!("1970-01-01T00:00:{second:02}Z");
        let entry = |field: &str, second| json!({"subresource": "status", "time": at(second), "fieldsV1": {"f:status": {field: {}}}});
        // Another controller has written at second 19, and it is second 20 now.
        let metadata = json!({"managedFields": [entry("f:containerStatuses", 10), entry("f:conditions", 19)]});
        for (restarts, ready, started, expected) in
            [(1, 5, 5, 10), (1, 15, 5, 15), (1, 5, 15, 15), (1, 22, 22, 22), (1, 50, 50, 10), (0, 22, 22, 10)]
        {
            let status = json!({
                "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": at(ready)}],
                "containerStatuses": [{"restartCount": restarts, "state": {"running": {"startedAt": at(started)}}}],
            });
            let pod = Pod::from(&json!({"metadata": metadata, "status": status}));
            assert_eq!(pod.steady_since(20), expected, "{ready} {started}");
        }
    }

    fn pod(name: &str, status: Value) -> Pod {
        Pod::from(&json!({"metadata": {"name": name}, "spec": {"nodeName": "n1"}, "status": status}))
    }

    #[test]
    fn a_restart_of_long_ago_is_no_fault() {
        for (ended, expected) in [("2024-01-01T11:55:00Z", true), ("2024-01-01T11:00:00Z", false)] {
            let container =
                json!({"state": {"running": {}}, "lastState": {"terminated": {"exitCode": 1, "finishedAt": ended}}});
            let metadata = json!({"managedFields": [{"subresource": "status", "time": "2024-01-01T12:00:00Z"}]});
            let pod = Pod::from(&json!({"metadata": metadata, "status": {"containerStatuses": [container]}}));
            assert_eq!(pod.has_fault(), expected);
        }
    }

    fn waiting(name: &str, reason: &str) -> Value {
        json!({"name": name, "state": {"waiting": {"reason": reason, "message": "see above"}}})
    }

    #[test]
    fn blames_the_init_container_and_not_those_that_wait_for_it() {
        let done = json!({"name": "first", "state": {"terminated": {"exitCode": 0}}});
        let mut crashing = waiting("install", "CrashLoopBackOff");
        crashing["restartCount"] = 4.into();
        crashing["lastState"]["terminated"] = json!({"exitCode": 137, "reason": "OOMKilled", "message": "no room\n"});
        let status = json!({"initContainerStatuses": [done, crashing], "containerStatuses": [waiting("main", "PodInitializing")]});
        assert_eq!(
            pod("a", status).diagnosis(Some("windows")),
            "pod a on node n1 (windows): init container install: CrashLoopBackOff: exit code 137 (OOMKilled) after restart 4: no room"
        );
    }

    #[test]
    fn a_container_between_two_crashes_still_shows_the_last() {
        let last = json!({"terminated": {"exitCode": 2, "message": "panic"}});
        let pod =
            pod("a", json!({"containerStatuses": [{"name": "main", "state": {"running": {}}, "lastState": last}]}));
        assert_eq!(pod.diagnosis(None), "pod a on node n1: container main: not ready: exit code 2: panic");
        assert!(pod.trouble.unwrap().is_fault);
    }

    #[test]
    fn an_unschedulable_pod_gives_the_schedulers_words() {
        let unplaced =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no cpu."});
        let pod = Pod::from(&json!({"metadata": {"name": "a"}, "status": {"conditions": [unplaced]}}));
        assert_eq!(pod.diagnosis(None), "pod a: not scheduled: Unschedulable: no cpu");
    }

    #[test]
    fn pods_that_fail_alike_are_told_once_and_slow_ones_not_at_all() {
        let stuck = |name, reason| pod(name, json!({"containerStatuses": [waiting("main", reason)]}));
        let fine = pod("e", json!({"conditions": [{"type": "Ready", "status": "True"}]}));
        let pods = [
            stuck("a", "ContainerCreating"),
            stuck("b", "CreateContainerError"),
            stuck("d", "ErrImagePull"),
            stuck("c", "ErrImagePull"),
            fine,
        ];
        let told: Vec<_> = distinct_troubles(&pods).iter().map(|(pod, count)| (pod.name.as_str(), *count)).collect();
        assert_eq!(told, [("c", 2), ("b", 1)]);
        assert_eq!(distinct_troubles(&pods[..1]).len(), 1);
    }

    #[test]
    fn a_long_message_keeps_both_ends() {
        let message = format!("panic: {} the end", "é".repeat(2000));
        let short = abridged(&message);
        assert!(short.starts_with("panic: ") && short.ends_with(" the end") && short.len() < 700);
    }
}

//! What health checks need to know of Nodes. Pods on a cordoned or unready Node are *excused*: they do not count
//! against a release.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde_json::{Value, json};

use super::conditions::{condition, seconds};
use super::pod::Pod;
use crate::json::{items, text};
use crate::manifest::TEMPLATE_GENERATION;
use crate::text::{counted, listed};

/// The few fields of a Node that decisions need.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Value>,
    pub is_cordoned: bool,
    /// Whether its kubelet has stopped reporting.
    pub is_silent: bool,
    /// Since when its kubelet has said that it is not ready.
    unready_since: Option<i64>,
    /// Whether it was cordoned and has then gone silent or begun to shut down, as a Node does that is being replaced.
    pub is_leaving: bool,
    created: i64,
}

/// Why a Node's pods may be unready without the release being at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Excuse {
    /// See [`Node::is_excused`].
    OutOfService,
    /// It works, but is cordoned. Only a crash counts there, of a pod that was created at this time or later.
    Cordoned(i64),
    /// It joined after the rollout began.
    New,
}

impl Excuse {
    /// Whether a pod on such a Node says nothing about the release.
    pub fn covers(self, pod: &Pod) -> bool {
        match self {
            Self::OutOfService => true,
            Self::Cordoned(began) => !pod.has_crashed_since(began),
            Self::New => false,
        }
    }
}

/// By the name of the Node.
#[derive(Default)]
pub(crate) struct Excuses(pub HashMap<String, Excuse>);

impl Excuses {
    /// Whether the pod says nothing about the release.
    pub fn covers(&self, pod: &Pod) -> bool {
        self.of(pod).is_some_and(|excuse| excuse.covers(pod))
    }

    /// As [`Self::covers`], but a pod that is still starting on a new Node is left out too.
    pub fn covers_for_now(&self, pod: &Pod, since: i64) -> bool {
        self.covers(pod) || self.is_starting_on_new_node(pod, since)
    }

    /// Whether the pod is on a new Node, was created no earlier than `since`, and has not failed so far.
    fn is_starting_on_new_node(&self, pod: &Pod, since: i64) -> bool {
        self.of(pod) == Some(Excuse::New) && pod.created >= since && !pod.has_fault() && pod.restarts == 0
    }

    fn of(&self, pod: &Pod) -> Option<Excuse> {
        self.0.get(pod.node.as_ref()?).copied()
    }
}

impl From<&Value> for Node {
    fn from(node: &Value) -> Self {
        let labels = node["metadata"]["labels"].as_object().into_iter().flatten();
        Self {
            name: text(&node["metadata"]["name"]).into(),
            labels: labels.map(|(key, value)| (key.clone(), text(value).into())).collect(),
            taints: node["spec"]["taints"].as_array().cloned().unwrap_or_default(),
            is_cordoned: node["spec"]["unschedulable"] == true,
            is_silent: is_silent_node(node),
            unready_since: condition(node, "Ready", "False").map(|it| seconds(&it["lastTransitionTime"]).unwrap_or(0)),
            is_leaving: is_leaving(node),
            created: seconds(&node["metadata"]["creationTimestamp"]).unwrap_or(0),
        }
    }
}

/// A Node that is cordoned only after it went down may have been broken by the release, and be due for repair.
fn is_leaving(node: &Value) -> bool {
    let shutdown = condition(node, "Ready", "False").filter(|it| text(&it["message"]).contains("shutting down"));
    let Some(down) = condition(node, "Ready", "Unknown").or(shutdown) else { return false };
    // A cordon has no time of its own, so take that of its managedFields entry or of its taint, whichever is earlier.
    let cordons = |entry: &&Value| entry["fieldsV1"]["f:spec"]["f:unschedulable"].is_object();
    let written = items(&node["metadata"]["managedFields"]).filter(cordons).map(|entry| &entry["time"]);
    let taints = items(&node["spec"]["taints"]).filter(|taint| taint["key"] == "node.kubernetes.io/unschedulable");
    let cordoned = written.chain(taints.map(|taint| &taint["timeAdded"])).filter_map(seconds).min();
    let went_down = seconds(&down["lastTransitionTime"]);
    node["spec"]["unschedulable"] == true && cordoned.zip(went_down).is_none_or(|(cordoned, down)| cordoned <= down)
}

/// Whether a Node's kubelet has stopped reporting.
pub(crate) fn is_silent_node(node: &Value) -> bool {
    condition(node, "Ready", "Unknown").is_some()
}

impl Node {
    pub fn is_ready(&self) -> bool {
        !self.is_silent && self.unready_since.is_none()
    }

    /// Whether this Node's pods are ignored in a rollout that started at `began`.
    ///
    /// A Node that turned unready after that, and whose kubelet still reports, is not excused. The release may have
    /// broken it: a kubelet is not ready without its network plugin.
    pub fn is_excused(&self, began: i64) -> bool {
        self.is_cordoned || self.is_silent || self.unready_since.is_some_and(|since| since <= began)
    }

    pub fn excuse(&self, began: i64) -> Option<Excuse> {
        if self.is_excused(began) {
            return Some(if self.is_ready() { Excuse::Cordoned(began) } else { Excuse::OutOfService });
        }
        (self.created > began).then_some(Excuse::New)
    }

    /// Whether it is silent, or has turned unready after `began`.
    pub fn has_failed_since(&self, began: i64) -> bool {
        self.is_silent || self.unready_since.is_some_and(|since| since > began)
    }

    pub fn is_control_plane(&self) -> bool {
        self.labels.contains_key("node-role.kubernetes.io/control-plane")
    }

    pub fn os(&self) -> Option<&str> {
        self.labels.get("kubernetes.io/os").map(String::as_str)
    }

    /// Such as `linux/arm64`.
    pub fn platform(&self) -> String {
        let Platform { os, arch } = Platform::of(&self.labels);
        format!("{os}/{arch}")
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Platform {
    os: String,
    arch: String,
}

impl Platform {
    pub fn of(labels: &BTreeMap<String, String>) -> Self {
        let label = |key: &str| labels.get(key).map_or("unknown", String::as_str).into();
        Self { os: label("kubernetes.io/os"), arch: label("kubernetes.io/arch") }
    }
}

/// Summarises where a workload's pods fail, by platform: `affected: 1 of 2 windows nodes (a), 0 of 3 linux nodes`.
/// `platforms` is keyed by Node name. Returns `None` if no pod on a Node is in trouble.
pub(crate) fn affected_nodes<'a>(pods: &'a [Pod], platforms: &HashMap<String, Platform>) -> Option<String> {
    let placed = || pods.iter().filter(|pod| !pod.finished).filter_map(|pod| Some((pod, pod.node.as_ref()?)));
    // If no pod shows a fault, every unready pod counts: one that is stuck on a volume or its network shows none in its
    // status.
    let needs_fault = placed().any(|(pod, _)| pod.has_fault());
    let is_affected = |pod: &Pod| if needs_fault { pod.has_fault() } else { pod.trouble.is_some() };
    // Only pods of a failing revision are counted. A healthy older pod says nothing of how that revision would do on
    // its Node.
    let revision = |pod: &'a Pod| (&pod.controller, &pod.revision);
    let broken: HashSet<_> = placed().filter(|(pod, _)| is_affected(pod)).map(|(pod, _)| revision(pod)).collect();
    let (tried, others): (Vec<_>, Vec<_>) = placed().partition(|(pod, _)| broken.contains(&revision(pod)));
    let architectures: HashSet<_> = placed().filter_map(|(_, node)| Some(&platforms.get(node)?.arch)).collect();
    let mut groups: BTreeMap<_, (BTreeSet<_>, BTreeSet<_>)> = BTreeMap::new();
    for (pod, node) in tried {
        let platform = match platforms.get(node).filter(|platform| platform.os != "unknown") {
            Some(Platform { os, arch }) if architectures.len() > 1 => format!("{os}/{arch} "),
            Some(Platform { os, .. }) => format!("{os} "),
            None => String::new(),
        };
        let (all, affected) = groups.entry(platform).or_default();
        all.insert(node);
        if is_affected(pod) {
            affected.insert(node);
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, (_, affected))| affected.is_empty());
    if groups.iter().all(|(_, (_, affected))| affected.is_empty()) {
        return None;
    }
    let summaries = groups.iter().map(|(platform, (all, affected))| {
        let names = if affected.is_empty() { String::new() } else { format!(" ({})", listed(affected, 5)) };
        format!("{} of {} {platform}nodes{names}", affected.len(), all.len())
    });
    let rest = if others.is_empty() {
        String::new()
    } else {
        format!(", with {} of another revision left", counted(others.len(), "pod"))
    };
    Some(format!("affected: {}{rest}", summaries.collect::<Vec<_>>().join(", ")))
}

/// A copy of `workload` whose status counts the excused pods as ready and updated. The status is left as it is unless
/// some other pod is ready, which shows that the release works.
pub(crate) fn without_excused(workload: &Value, pods: &[Pod], is_excused: impl Fn(&Pod) -> bool) -> Value {
    let generation = &workload["metadata"]["annotations"][TEMPLATE_GENERATION];
    let is_daemon_set = generation.is_string();
    let is_outdated = |pod: &Pod| is_daemon_set && *generation != *pod.revision;
    let (excused, others): (Vec<_>, Vec<_>) = pods.iter().filter(|pod| !pod.finished).partition(|pod| is_excused(pod));
    // Only a DaemonSet waits for a pod on a lost Node to go. Other controllers have replaced it already.
    let excused: Vec<_> = excused.into_iter().filter(|pod| is_daemon_set || !pod.terminating).collect();
    let mut workload = workload.clone();
    if excused.is_empty() || !others.iter().any(|pod| pod.ready) || !workload["status"].is_object() {
        return workload;
    }
    let unready = excused.iter().filter(|pod| !pod.ready).count();
    let outdated = excused.iter().filter(|pod| is_outdated(pod)).count();
    let status = &mut workload["status"];
    for (field, more) in [
        ("numberReady", unready),
        ("numberAvailable", unready),
        ("readyReplicas", unready),
        ("availableReplicas", unready),
        ("updatedNumberScheduled", outdated),
    ] {
        status[field] = json!(status[field].as_u64().unwrap_or(0).saturating_add(more as u64));
    }
    // The conditions were derived from the unadjusted counts.
    status["conditions"] = Value::Null;
    workload
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::health::{Verdict, assess};

    #[test]
    fn a_node_that_the_release_may_have_broken_is_not_excused() {
        let node = |status, since: &str| json!({"status": {"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": since}]}});
        for (node, expected) in [
            (node("True", "1970-01-01T00:00:01Z"), false),
            (node("False", "1970-01-01T00:00:01Z"), true),
            (node("False", "1970-01-01T00:09:00Z"), false),
            (node("Unknown", "1970-01-01T00:09:00Z"), true),
            (json!({"spec": {"unschedulable": true}}), true),
            (json!({}), false),
        ] {
            assert_eq!(Node::from(&node).is_excused(60), expected, "{node}");
        }
    }

    #[test]
    fn a_node_is_leaving_only_if_it_was_cordoned_before_it_went_down() {
        let at = |minute: u8| format!("1970-01-01T00:0{minute}:00Z");
        for (cordoned, status, message, expected) in [
            (Some(1), "Unknown", "", true),
            (Some(1), "False", "node is shutting down", true),
            (Some(1), "False", "network plugin is not ready", false),
            (Some(1), "True", "", false),
            (Some(3), "Unknown", "", false),
            (None, "Unknown", "", false),
        ] {
            let cordon = cordoned.map(|it| json!({"time": at(it), "fieldsV1": {"f:spec": {"f:unschedulable": {}}}}));
            let ready = json!({"type": "Ready", "status": status, "message": message, "lastTransitionTime": at(2)});
            let node = json!({
                "metadata": {"managedFields": [cordon]}, "spec": {"unschedulable": cordoned.is_some()},
                "status": {"conditions": [ready]},
            });
            assert_eq!(Node::from(&node).is_leaving, expected, "{node}");
        }
    }

    #[test]
    fn only_excused_pods_may_be_unready_or_outdated() {
        // Each pod is (on an excused Node, ready, updated).
        for (pods, expected) in [
            (&[(false, true, true), (true, false, false)][..], true),
            (&[(false, true, true), (true, true, false)], true),
            (&[(false, true, true), (false, false, true), (true, false, true)], false),
            (&[(false, true, false), (true, false, true)], false),
            (&[(true, false, true)], false),
        ] {
            let count = |is: fn(&(bool, bool, bool)) -> bool| pods.iter().filter(|pod| is(pod)).count();
            let status = json!({
                "observedGeneration": 2, "desiredNumberScheduled": pods.len(), "currentNumberScheduled": pods.len(),
                "numberReady": count(|pod| pod.1), "numberAvailable": count(|pod| pod.1), "updatedNumberScheduled": count(|pod| pod.2),
            });
            let set = json!({"metadata": {"generation": 2, "annotations": {"deprecated.daemonset.template.generation": "2"}}, "status": status});
            let pod = |&(is_excused, ready, updated): &(bool, bool, bool)| Pod {
                ready,
                node: is_excused.then(String::new),
                revision: if updated { "2" } else { "1" }.into(),
                ..Pod::from(&json!({}))
            };
            let adjusted = without_excused(&set, &pods.iter().map(pod).collect::<Vec<_>>(), |pod| pod.node.is_some());
            assert_eq!(assess(("apps", "DaemonSet"), &adjusted) == Verdict::Healthy, expected, "{pods:?}");
        }
    }
}

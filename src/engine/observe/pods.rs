//! An object's pods, and their Nodes.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use crate::cluster::{Call, Failure, OwnedPods, each, node_path, optional};
use crate::engine::machine::canary::Look;
use crate::engine::model::Context;
use crate::health::{self, Excuses, GENERATION, Node, Pod, PodCounts, Verdict};
use crate::identity::ObjectRef;
use crate::state::CanarySet;

/// How many pods or Nodes a look reads, however large the cluster is.
pub(super) const FEW: usize = 20;

/// How many of a workload's pods to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    /// For a routine check, which every node repeats every few seconds.
    Few,
    /// For deciding that a release has failed or succeeded.
    All,
}

/// Some or all of an object's pods.
#[derive(Default)]
pub(super) struct Sample {
    /// Those of its present template come first.
    pub pods: Vec<Pod>,
    updated: usize,
}

impl Sample {
    pub async fn of(cx: &Context, object: &ObjectRef, live: &Value, extent: Extent) -> Result<Self, Failure> {
        let kind = object.group_kind();
        if kind == ("", "Pod") {
            return Ok(Self { pods: vec![Pod::from(live)], updated: 1 });
        }
        let counts = PodCounts::of(kind, live);
        // The last few outdated pods may all be on Nodes that are out of service.
        let is_nearly_updated = (1..=FEW).contains(&counts.outdated);
        if !health::has_pods(kind) || extent == Extent::Few && counts.unavailable == 0 && !is_nearly_updated {
            return Ok(Self::default());
        }
        let owned = OwnedPods::of(&cx.api, object, live).await?;
        let mut pods = match extent {
            Extent::All => owned.pods(&cx.api).await?,
            Extent::Few if counts.wanted <= FEW => owned.first_pods(&cx.api, 2 * FEW).await?,
            Extent::Few => owned.updated().first_pods(&cx.api, FEW).await?,
        };
        if extent == Extent::Few && counts.wanted > FEW && (is_nearly_updated || pods.is_empty()) {
            let others = owned.outdated().first_pods(&cx.api, FEW).await?;
            pods.extend(others.into_iter().filter(|pod| owned.is_outdated(pod)));
        }
        pods.sort_by_key(|pod| owned.is_outdated(pod));
        Ok(Self { updated: pods.partition_point(|pod| !owned.is_outdated(pod)), pods })
    }

    pub fn updated(&self) -> &[Pod] {
        &self.pods[..self.updated]
    }

    pub fn outdated(&self) -> &[Pod] {
        &self.pods[self.updated..]
    }

    /// The workload `live` with the pods for which `is_excused` holds left out of its status, if it is then healthy.
    pub fn healthy_without(&self, id: &ObjectRef, live: &Value, is_excused: impl Fn(&Pod) -> bool) -> Option<Value> {
        let live = health::without_excused(live, &self.pods, is_excused);
        (health::assess(id.group_kind(), &live) == Verdict::Healthy).then_some(live)
    }

    /// Reads the Nodes of the pods that keep the workload from being healthy.
    pub async fn excuses(&self, cx: &Context, began: i64) -> Excuses {
        excuses(cx, self.updated().iter().filter(|pod| !pod.ready).chain(self.outdated()).collect(), began).await
    }
}

/// The excuses of the Nodes of `pods`, in a rollout that started at `began`. A Node that cannot be read has none.
pub(super) async fn excuses(cx: &Context, pods: Vec<&Pod>, began: i64) -> Excuses {
    let names: BTreeSet<_> = pods.into_iter().filter_map(|pod| pod.node.clone()).collect();
    let excuse = |node: &Value| {
        let node = Node::from(node);
        node.excuse(began).map(|excuse| (node.name, excuse))
    };
    if names.len() > 2 * FEW {
        let listed = cx.api.list_objects(Call::get("/api/v1/nodes"), excuse).await;
        return Excuses(listed.into_iter().flat_map(|(excuses, _)| excuses).collect());
    }
    let nodes = each(cx.api.concurrency(), &names, |name| cx.api.object(Call::get(&node_path(name)))).await;
    Excuses(nodes.iter().flatten().filter_map(excuse).collect())
}

/// Whether the workload still runs a pod that was created at `time` or before.
pub(crate) async fn has_pod_from(cx: &Context, workload: &ObjectRef, time: i64) -> Result<bool, Failure> {
    let Some(live) = cx.read(workload).await? else { return Ok(false) };
    let sample = Sample::of(cx, workload, &live, Extent::All).await?;
    Ok(sample.pods.iter().any(|pod| pod.created <= time && !pod.finished && !pod.terminating))
}

/// Describes what is wrong with a pod, with its Node's operating system if that can be read.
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

/// Reads a canary's pods and their Nodes.
pub(crate) async fn look_at_canary<'a>(cx: &Context, set: &'a CanarySet) -> Result<Look<'a>, Failure> {
    let mut pods = match cx.read(&set.id).await? {
        Some(live) => canary_pods(cx, set, &live).await?,
        None => Vec::new(),
    };
    // Any number of Nodes may join during a soak. Beside the chosen ones, read those whose pods look worst.
    pods.sort_by_key(|pod| (!pod.has_fault(), pod.restarts == 0, pod.ready, pod.created));
    let others = pods.iter().filter_map(|pod| pod.node.as_ref()).take(FEW);
    let names: BTreeSet<_> = others.chain(&set.nodes).cloned().collect();
    let mut nodes = HashMap::new();
    for node in each(cx.api.concurrency(), &names, |name| cx.api.object(Call::get(&node_path(name)))).await {
        if let Some(node) = optional(node)?.as_ref().map(Node::from) {
            nodes.insert(node.name.clone(), node);
        }
    }
    Ok(Look { set, pods, nodes })
}

/// The pods made from a newer template than the DaemonSet had before the release. A label selector picks
/// them out on the server, since a DaemonSet may have thousands of others.
async fn canary_pods(cx: &Context, set: &CanarySet, live: &Value) -> Result<Vec<Pod>, Failure> {
    let newer = format!("{GENERATION}>{}", set.generation);
    OwnedPods::of(&cx.api, &set.id, live).await?.matching(&newer).pods(&cx.api).await
}

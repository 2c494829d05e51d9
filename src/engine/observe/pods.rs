//! An object's pods, and their Nodes.

use std::collections::HashSet;

use serde_json::Value;

use crate::cluster::{Call, Failure, OwnedPods, node_path};
use crate::engine::model::Context;
use crate::health::{self, Node, Pod};
use crate::identity::ObjectRef;

/// Describes what is wrong with a pod, with its Node's operating system if that can be read.
pub(crate) async fn describe(cx: &Context, pod: &Pod) -> String {
    let node = node(cx, pod).await.unwrap_or_default();
    let os = node["metadata"]["labels"]["kubernetes.io/os"]
        .as_str()
        .or(node["status"]["nodeInfo"]["operatingSystem"].as_str());
    pod.diagnosis(os.filter(|os| !os.is_empty()))
}

/// The Nodes whose pods do not count against a rollout: those that are cordoned, have stopped reporting, or were
/// already unready when it `began`. The set is empty if Nodes cannot be listed.
pub(super) async fn excused_nodes(cx: &Context, began: i64) -> HashSet<String> {
    let name = |node: &Value| Some(Node::from(node)).filter(|node| node.is_excused(began)).map(|node| node.name);
    cx.api.list_objects(Call::get("/api/v1/nodes"), name).await.map(|(names, _)| names).into_iter().flatten().collect()
}

/// The pod's Node, if it has one that can be read.
pub(crate) async fn node(cx: &Context, pod: &Pod) -> Option<Value> {
    cx.api.object(Call::get(&node_path(pod.node.as_ref()?))).await.ok()
}

pub(super) async fn pods_of(cx: &Context, object: &ObjectRef, live: &Value) -> Result<Vec<Pod>, Failure> {
    match object.group_kind() {
        ("", "Pod") => Ok(vec![Pod::from(live)]),
        kind if health::has_pods(kind) => OwnedPods::of(&cx.api, object, live).await?.pods(&cx.api).await,
        _ => Ok(Vec::new()),
    }
}

//! Looking at a canary's pods and Nodes.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::pods::FEW;
use crate::cluster::{Call, Failure, OwnedPods, each, node_path, optional};
use crate::engine::machine::canary::Look;
use crate::engine::model::Context;
use crate::health::{GENERATION, Node, Pod};
use crate::state::CanarySet;

pub(crate) async fn look<'a>(cx: &Context, set: &'a CanarySet) -> Result<Look<'a>, Failure> {
    let mut pods = match cx.read(&set.id).await? {
        Some(live) => pods(cx, set, &live).await?,
        None => Vec::new(),
    };
    // Any number of Nodes may join during a soak. Beside the chosen ones, read those whose pods look worst.
    pods.sort_by_key(|pod| (!pod.has_fault(), pod.restarts == 0, pod.ready, pod.created));
    let others = pods.iter().filter_map(|pod| pod.node.as_ref()).take(FEW);
    let names: BTreeSet<_> = others.chain(&set.nodes).cloned().collect();
    let mut nodes = HashMap::new();
    for node in each(cx.api.concurrency(), &names, |name| cx.api.object(Call::get(&node_path(name)))).await {
        nodes.extend(optional(node)?.as_ref().map(Node::from).map(|node| (node.name.clone(), node)));
    }
    Ok(Look { set, pods, nodes })
}

/// The canary pods: those made from a newer template than the DaemonSet had before the release. A label selector picks
/// them out on the server, since a DaemonSet may have thousands of others.
async fn pods(cx: &Context, set: &CanarySet, live: &Value) -> Result<Vec<Pod>, Failure> {
    let newer = format!("{GENERATION}>{}", set.generation);
    OwnedPods::of(&cx.api, &set.id, live).await?.matching(&newer).pods(&cx.api).await
}

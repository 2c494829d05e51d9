//! What a pass writes on Nodes.

use std::collections::BTreeMap;

use serde_json::json;

use crate::channel::NodeScope;
use crate::cluster::{Api, CONTROL_PLANE_LABEL, Call, Metadata, Write, Writer, each, node_path, optional};
use crate::engine::model::Context;
use crate::error::{Error, ErrorKind};
use crate::ownership::BOOKKEEPER;
use crate::report::{Risk, RiskKind};
use crate::text::{counted, listed};

const CONTROL_PLANE_LABELS: [&str; 3] =
    [CONTROL_PLANE_LABEL, "kops.k8s.io/kops-controller-pki", "node.kubernetes.io/exclude-from-external-load-balancers"];
const LABEL_MANAGER: &str = "kops-channels";
const NEEDS_UPDATE: &str = "kops.k8s.io/needs-update";

/// Gives a Node the control-plane labels and `extra`, unless it has them.
pub(crate) async fn label(writer: &Writer, name: &str, extra: &BTreeMap<String, String>) -> Result<(), Error> {
    let mut labels: BTreeMap<_, _> = CONTROL_PLANE_LABELS.iter().map(|key| (key.to_string(), String::new())).collect();
    labels.extend(extra.clone());
    let doing = format!("labelling the Node {name}");
    let Some(node) = writer.api().metadata(&node_path(name)).await.map_err(|failure| failure.while_(&doing))? else {
        let error = Error::new(ErrorKind::NotFound, format!("{doing}: there is no such Node")).retryable(true);
        return Err(error.with_hint("Wait for its kubelet to register, or check --node-name"));
    };
    if labels.iter().any(|(key, value)| node.labels.get(key) != Some(value)) {
        let patch = Write::merge_patch(&node_path(name), &json!({"metadata": {"labels": labels}}), LABEL_MANAGER);
        writer.send(patch).await.map_err(|failure| match Error::from(failure.clone()).kind() {
            ErrorKind::Rejected => failure.while_(&doing).with_hint("Check --node-labels"),
            _ => failure.while_(&doing),
        })?;
    }
    Ok(())
}

/// Marks the Nodes in `scope` for replacement by kOps' next rolling update. Returns those that were not already marked.
pub(crate) async fn mark_for_update(writer: &Writer, scope: NodeScope) -> Result<Vec<String>, Error> {
    let names = unmarked(writer.api(), scope).await?;
    let patch = json!({"metadata": {"annotations": {NEEDS_UPDATE: ""}}});
    let marked = each(writer.api().concurrency(), &names, |name| {
        writer.send(Write::merge_patch(&node_path(name), &patch, BOOKKEEPER))
    });
    for (outcome, name) in marked.await.into_iter().zip(&names) {
        optional(outcome)
            .map_err(|failure| failure.while_(&format!("marking the Node {name} for a rolling update")))?;
    }
    Ok(names)
}

/// The Nodes that [`mark_for_update`] would mark, if there are any.
pub(crate) async fn foresee(cx: &Context, scope: NodeScope) -> Option<Risk> {
    match unmarked(&cx.api, scope).await {
        Ok(names) if names.is_empty() => None,
        Ok(names) => Some(Risk { nodes: names.clone(), ..Risk::new(RiskKind::Nodes, described(scope, &names)) }),
        Err(error) => Some(Risk::new(RiskKind::Nodes, format!("every {} ({})", noun(scope), error.message()))),
    }
}

/// Warns, in the dry run of an upgrade or a rollback, about the Nodes that it would mark.
pub(crate) async fn warn_beforehand(cx: &Context, addon: &str, scope: NodeScope) {
    if let Some(Risk { message, .. }) = foresee(cx, scope).await {
        cx.warn(format!(
            "addon {addon}: this would mark Nodes for replacement by kOps' next rolling update: {message}"
        ));
    }
}

pub(crate) fn warn_afterwards(cx: &Context, addon: &str, scope: NodeScope, names: &[String]) {
    if !names.is_empty() {
        let nodes = described(scope, names);
        cx.warn(format!("addon {addon}: it has marked Nodes for replacement by kOps' next rolling update: {nodes}"));
    }
}

/// Such as `2 control-plane Nodes (a, b)`.
fn described(scope: NodeScope, names: &[String]) -> String {
    format!("{} ({})", counted(names.len(), noun(scope)), listed(names, 5))
}

pub(crate) fn noun(scope: NodeScope) -> &'static str {
    match scope {
        NodeScope::ControlPlane => "control-plane Node",
        NodeScope::Workers => "worker Node",
        NodeScope::All => "Node",
    }
}

async fn unmarked(api: &Api, scope: NodeScope) -> Result<Vec<String>, Error> {
    let selectors: &[&str] = match scope {
        NodeScope::ControlPlane => {
            &[CONTROL_PLANE_LABEL, "node-role.kubernetes.io/master,!node-role.kubernetes.io/control-plane"]
        }
        NodeScope::Workers => &["node-role.kubernetes.io/node"],
        NodeScope::All => &[""],
    };
    let mut names = Vec::new();
    for selector in selectors {
        let unmarked = |node: Metadata| (!node.annotations.contains_key(NEEDS_UPDATE)).then_some(node.name);
        let listed = api.list_metadata(Call::get("/api/v1/nodes").query("labelSelector", selector), unmarked).await;
        names.extend(listed.map_err(|failure| failure.while_("listing the Nodes that need a rolling update"))?);
    }
    Ok(names)
}

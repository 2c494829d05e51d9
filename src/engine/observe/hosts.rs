//! Which hosts run this program, and whether kOps' own `channels` still runs too.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::cluster::{CONTROL_PLANE_LABEL, Call, Metadata, SET_UP_LABEL};
use crate::engine::model::{AddonState, Context};
use crate::json::text;
use crate::report::Host;
use crate::state::{ANOTHER_PROGRAM, Journal, Phase, Verb};
use crate::text::{listed, printable, timestamp};

/// For how many seconds a change counts as recent.
const RECENT: i64 = 30 * 24 * 60 * 60;

/// What one addon's journal tells of who has worked on it.
#[derive(Default)]
pub(crate) struct Traces {
    /// Each host, with the time at which it began a change.
    changes: Vec<(String, i64)>,
    /// The addon's name, if its record is no longer the one that this program has left.
    overwritten: Option<String>,
}

impl Traces {
    pub fn of(addon: &AddonState, journal: &Journal, now: i64) -> Self {
        let ours = journal.entries().filter(|entry| entry.by != ANOTHER_PROGRAM && !entry.by.is_empty());
        let host = |by: &str| by.rsplit(" on ").next().unwrap_or(by).to_owned();
        let last = journal.entries().rfind(|entry| entry.phase == Phase::Landed);
        let left = last.map(|last| if last.verb == Verb::Remove { None } else { last.record() });
        let is_overwritten = addon.record.as_ref().zip(left).is_some_and(|(record, left)| {
            // The record is written a moment before its entry is closed.
            let mut written = left.into_iter().chain(journal.head.open.as_ref().map(|open| &open.to));
            !written.any(|written| written.same_manifest(record))
        });
        // This program may have applied the addon again since.
        let mut since_ours = journal.entries().skip_while(|entry| entry.by == ANOTHER_PROGRAM);
        let is_overwritten =
            is_overwritten || since_ours.any(|entry| entry.by == ANOTHER_PROGRAM && entry.time > now - RECENT);
        Self {
            changes: ours.map(|entry| (host(&entry.by), entry.time)).collect(),
            overwritten: is_overwritten.then(|| addon.id.name.clone()),
        }
    }
}

/// What the Nodes and kOps' static pods show.
#[derive(Default)]
struct Nodes {
    control_plane: Vec<String>,
    with_ours: BTreeSet<String>,
    with_kops: BTreeSet<String>,
}

/// The hosts, by name. It warns about any sign of kOps' own `channels`.
pub(crate) async fn find(cx: &Context, traces: &[Traces]) -> Vec<Host> {
    let nodes = read_nodes(cx).await;
    let hosts = hosts(traces, &nodes, cx.api.now());
    if let Some(sign) = sign_of_kops(traces, &nodes) {
        cx.warn(format!(
            "{sign}. It ignores holds, rollbacks and the policy. `channels setup` replaces it on the control-plane nodes"
        ));
    }
    hosts
}

/// Whoever may not list Nodes or pods still gets what the journals tell.
async fn read_nodes(cx: &Context) -> Nodes {
    let nodes = Call::get("/api/v1/nodes").query("labelSelector", CONTROL_PLANE_LABEL);
    let pods = Call::get("/api/v1/namespaces/kube-system/pods").query("labelSelector", "k8s-app=kops-channels");
    let of_node = |node: Metadata| Some((node.labels.contains_key(SET_UP_LABEL), node.name));
    let of_pod = |pod: &Value| {
        let is_of_kops = is_image_of_kops(text(&pod["spec"]["containers"][0]["image"]));
        let is_running = pod["status"]["containerStatuses"][0]["state"]["running"].is_object();
        (is_of_kops || is_running).then(|| (is_of_kops, text(&pod["spec"]["nodeName"]).to_owned()))
    };
    let (nodes, pods) = tokio::join!(cx.api.list_metadata(nodes, of_node), cx.api.list_objects(pods, of_pod));
    let mut found = Nodes::default();
    for (is_set_up, name) in nodes.unwrap_or_default() {
        if is_set_up {
            found.with_ours.insert(name.clone());
        }
        found.control_plane.push(name);
    }
    for (is_of_kops, node) in pods.unwrap_or_default().0 {
        let hosts = if is_of_kops { &mut found.with_kops } else { &mut found.with_ours };
        hosts.insert(node);
    }
    found
}

/// The tag is kOps' version. In a private registry, kOps joins the parts of the name with a dash.
fn is_image_of_kops(image: &str) -> bool {
    ["kops/channels:1.", "kops/channels@", "kops-channels:1."].iter().any(|name| image.contains(name))
}

fn hosts(traces: &[Traces], nodes: &Nodes, now: i64) -> Vec<Host> {
    let mut last_changes: BTreeMap<_, _> = nodes.with_ours.iter().map(|node| (node, None)).collect();
    for (host, time) in traces.iter().flat_map(|it| &it.changes).filter(|(_, time)| *time > now - RECENT) {
        let last = last_changes.entry(host).or_default();
        *last = Some(*time).max(*last);
    }
    let host = |(name, time): (&String, Option<i64>)| Host {
        name: printable(name).into_owned(),
        set_up: nodes.with_ours.contains(name),
        last_change: time.map(timestamp),
    };
    last_changes.into_iter().map(host).collect()
}

fn sign_of_kops(traces: &[Traces], nodes: &Nodes) -> Option<String> {
    if !nodes.with_kops.is_empty() {
        return Some(format!("kOps' own channels runs on {}", listed(&nodes.with_kops, 5)));
    }
    let overwritten: Vec<_> = traces.iter().filter_map(|it| it.overwritten.as_ref()).collect();
    let all_run_ours =
        !nodes.control_plane.is_empty() && nodes.control_plane.iter().all(|node| nodes.with_ours.contains(node));
    if overwritten.is_empty() || all_run_ours {
        return None;
    }
    Some(format!("kOps' own channels seems to run too, as another program has replaced {}", listed(overwritten, 5)))
}

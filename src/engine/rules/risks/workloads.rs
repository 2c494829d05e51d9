//! What a change does to pods.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::health::is_on_delete;
use crate::identity::ObjectRef;
use crate::manifest::images_in;
use crate::report::{Risk, RiskKind};
use crate::text::{counted, printable};

pub(super) fn restart(id: &ObjectRef, live: &Value, foreseen: &Value, is_recreated: bool) -> Option<Risk> {
    let pods = pods(id, live)?;
    if is_recreated {
        return Some(Risk::new(RiskKind::Restart, format!("{pods}, all at once")));
    }
    let rolls = matches!(id.group_kind(), ("apps", "DaemonSet" | "Deployment" | "StatefulSet"));
    let is_held_back = |workload: &Value| workload["spec"]["paused"] == true || is_on_delete(workload);
    let has_new_template = live["spec"]["template"] != foreseen["spec"]["template"];
    let resumes = is_held_back(live) && !is_held_back(foreseen) && has_outdated_pods(live);
    if !rolls || !has_new_template && !resumes {
        return None;
    }
    let spec = &foreseen["spec"];
    let manner = if spec["paused"] == true {
        ", but not while it is paused".into()
    } else if is_on_delete(foreseen) {
        ", but only as they are deleted (OnDelete)".into()
    } else if spec["strategy"]["type"] == "Recreate" {
        ", all at once".into()
    } else if let Some(partition @ 1..) = spec["updateStrategy"]["rollingUpdate"]["partition"].as_i64() {
        format!(", apart from the first {partition}")
    } else {
        String::new()
    };
    Some(Risk::new(RiskKind::Restart, format!("{pods}{manner}")))
}

fn has_outdated_pods(workload: &Value) -> bool {
    let count = |field: &str| workload["status"][field].as_u64().unwrap_or(0);
    count("updatedReplicas") < count("replicas") || count("updatedNumberScheduled") < count("currentNumberScheduled")
}

/// Such as `3 pods`; `None` for an object that is known to have none.
pub(super) fn pods(id: &ObjectRef, live: &Value) -> Option<String> {
    let field = match id.group_kind() {
        ("apps", "DaemonSet") => "currentNumberScheduled",
        ("apps", "Deployment" | "ReplicaSet" | "StatefulSet") | ("", "ReplicationController") => "replicas",
        _ => return None,
    };
    match live["status"][field].as_u64().unwrap_or(0) {
        0 if live["status"]["observedGeneration"].is_null() => Some("its pods".into()),
        0 => None,
        count => Some(counted(count as usize, "pod")),
    }
}

/// One risk for each change from one image to another, however many containers it affects.
pub(super) fn images(id: &ObjectRef, live: &Value, foreseen: &Value) -> Vec<Risk> {
    let (before, after) = (images_in(id, live), images_in(id, foreseen));
    let mut pairs: BTreeSet<_> = after.iter().map(|(place, new)| (before.get(place), Some(new))).collect();
    // An added, renamed or dropped container is reported only if its image is new or no longer used.
    let (old, new): (BTreeSet<_>, BTreeSet<_>) = (before.values().collect(), after.values().collect());
    pairs.retain(|(from, to)| from != to && (from.is_some() || to.is_none_or(|to| !old.contains(to))));
    let (left, reached): (BTreeSet<_>, BTreeSet<_>) = pairs.iter().filter_map(|(from, to)| from.zip(*to)).unzip();
    pairs.retain(|(from, to)| from.is_some() || to.is_none_or(|to| !reached.contains(to)));
    pairs.extend(old.difference(&new).filter(|image| !left.contains(*image)).map(|image| (Some(*image), None)));
    let risk = |(from, to): (Option<&String>, Option<&String>)| {
        let shown = |image: &String| printable(image).into_owned();
        let message = image_change(from.map(String::as_str), to.map(String::as_str));
        Risk { from: from.map(shown), to: to.map(shown), ..Risk::new(RiskKind::Image, message) }
    };
    pairs.into_iter().map(risk).collect()
}

/// Such as `example.org/dns:1 -> 2`. A digest is shown only where no tag tells the two images apart.
fn image_change(from: Option<&str>, to: Option<&str>) -> String {
    let tagged = |image: &str| {
        let name = image.split('@').next().unwrap_or_default();
        let has_tag = name.rsplit('/').next().is_some_and(|last| last.contains(':'));
        if has_tag { name.to_owned() } else { with_short_digest(image) }
    };
    match (from, to) {
        (Some(from), Some(to)) if tagged(from) == tagged(to) => {
            format!("{} -> {}", with_short_digest(from), with_short_digest(to))
        }
        (Some(from), Some(to)) => {
            let (from, to) = (tagged(from), tagged(to));
            let name = from.rsplit_once(':').map_or("", |(name, _)| name);
            let new_tag =
                to.strip_prefix(name).and_then(|rest| rest.strip_prefix(':')).filter(|tag| !tag.contains('/'));
            format!("{from} -> {}", new_tag.unwrap_or(&to))
        }
        (None, image) => format!("{} (new)", tagged(image.unwrap_or_default())),
        (Some(image), None) => format!("{} (dropped)", tagged(image)),
    }
}

fn with_short_digest(image: &str) -> String {
    match image.split_once("@sha256:") {
        Some((name, digest)) => format!("{name}@sha256:{}", &digest[..digest.floor_char_boundary(12)]),
        None => image.into(),
    }
}

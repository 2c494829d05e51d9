//! Waiting for a release to become healthy, and saying why it did not.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use serde_json::Value;

use super::pods::diagnose;
use crate::cluster::{Call, Change, Failure, Resource, Watch, each, optional};
use crate::engine::model::Context;
use crate::error::{Error, ErrorKind};
use crate::health::{self, Observation, Rollout};
use crate::identity::ObjectRef;
use crate::report::Event;
use crate::text::printable;

/// A kind in more namespaces than this gets one watch across the cluster, to keep connections few.
const MOST_NAMESPACES: usize = 4;
const MOST_DIAGNOSES: usize = 3;

type Observations = Vec<(ObjectRef, Option<Observation>)>;

/// The error is `Unhealthy` only if an object was read, at the very end, and found so: callers roll back on that.
pub(crate) async fn until_healthy(
    cx: &Context,
    addon: &str,
    objects: &[ObjectRef],
    timeout: Duration,
) -> Result<(), Error> {
    let mut rollout =
        Rollout::new(objects.iter().filter(|object| !health::is_healthy_by_existing(object.group_kind())));
    match tokio::time::timeout(timeout, follow(cx, addon, &mut rollout)).await {
        Ok(Err(failure)) => Err(failure.while_("watching the rollout")),
        _ if rollout.is_healthy() => Ok(()),
        _ => conclude(cx, rollout, timeout).await,
    }
}

/// The object as it is now, at any version that is served.
pub(crate) async fn read(cx: &Context, object: &ObjectRef) -> Result<Option<(Arc<Resource>, Value)>, Failure> {
    let Some(resource) = resource_of(cx, object).await? else { return Ok(None) };
    Ok(optional(cx.api.object(Call::get(&resource.path(object))).await)?.map(|live| (resource, live)))
}

async fn resource_of(cx: &Context, object: &ObjectRef) -> Result<Option<Arc<Resource>>, Failure> {
    if let Ok(Some(resource)) = cx.discovery.resource(&cx.api, &object.api_version, &object.kind).await {
        return Ok(Some(resource));
    }
    // The discovery may have asked before the kind's CRD was there.
    cx.discovery.forget(&object.api_version);
    match cx.discovery.resource(&cx.api, &object.api_version, &object.kind).await? {
        None => cx.discovery.any_version(&cx.api, object.group(), &object.kind).await,
        found => Ok(found),
    }
}

/// Returns once all is healthy or something has failed.
async fn follow(cx: &Context, addon: &str, rollout: &mut Rollout) -> Result<(), Failure> {
    let objects: Vec<_> = rollout.pending().map(|(object, _)| object.clone()).collect();
    let looks = each(cx.api.concurrency(), &objects, |object| look(cx, object)).await;
    for (object, look) in objects.iter().zip(looks) {
        // One that cannot be read is left to its watch, which is more patient.
        if let Ok(observation) = look {
            rollout.see(object, observation);
        }
    }
    // A workload that is healthy now may not stay so while the others are waited for.
    let pending: Vec<_> = rollout.pending().map(|(object, _)| object).collect();
    let watched =
        objects.iter().filter(|object| health::has_pods(object.group_kind()) || pending.binary_search(object).is_ok());
    let watched: Vec<_> = watched.collect();
    let mut changes = stream::select_all(groups(&watched).into_iter().map(|group| watch(cx, group)));
    let mut told = None;
    loop {
        tell(cx, addon, rollout, &mut told);
        if rollout.is_healthy() || rollout.failed().is_some() {
            return Ok(());
        }
        let Some(looks) = changes.next().await else { return Ok(()) };
        for (object, observation) in looks? {
            rollout.see(&object, observation);
        }
    }
}

async fn look(cx: &Context, object: &ObjectRef) -> Result<Option<Observation>, Failure> {
    Ok(read(cx, object).await?.map(|(_, live)| Observation::of(object, &live)))
}

fn tell(cx: &Context, addon: &str, rollout: &Rollout, told: &mut Option<(usize, String)>) {
    let (total, first) = (rollout.total(), rollout.pending().next());
    let detail = first.map_or("healthy".into(), |(object, reason)| format!("{object}: {}", printable(reason)));
    let state = (total - rollout.pending().count(), detail);
    if told.as_ref().map_or(first.is_some(), |told| *told != state) {
        let (healthy, detail) = told.insert(state);
        cx.emit(Event::WaitingForHealth { addon, healthy: *healthy, total, detail });
    }
}

/// The objects that share a watch. No group is empty.
fn groups<'a>(objects: &[&'a ObjectRef]) -> Vec<Vec<&'a ObjectRef>> {
    let mut kinds = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for object in objects {
        kinds.entry(object.group_kind()).or_default().entry(&object.namespace).or_default().push(*object);
    }
    let by_kind = kinds.into_values().map(|namespaces| namespaces.into_values().collect::<Vec<_>>());
    by_kind.flat_map(|groups| if groups.len() > MOST_NAMESPACES { vec![groups.concat()] } else { groups }).collect()
}

/// Sends nothing until it is polled.
fn watch<'a>(cx: &'a Context, group: Vec<&'a ObjectRef>) -> BoxStream<'a, Result<Observations, Failure>> {
    let start = async move {
        let first = group[0];
        let resource = match resource_of(cx, first).await {
            Ok(Some(resource)) => resource,
            // There is nothing to watch. The last read, at the timeout, tells what has become of it.
            _ => return stream::pending().boxed(),
        };
        let namespace =
            first.namespace.as_deref().filter(|_| group.iter().all(|other| other.namespace == first.namespace));
        let only = if group.len() == 1 { format!("metadata.name={}", first.name) } else { String::new() };
        let names: HashMap<_, _> =
            group.iter().map(|object| (place(object.namespace.as_deref(), &object.name), *object)).collect();
        let keep = move |live: &Value| {
            let object =
                *names.get(&place(live["metadata"]["namespace"].as_str(), live["metadata"]["name"].as_str()?))?;
            Some((object.clone(), Observation::of(object, live)))
        };
        let watch = Watch::new(&cx.api, Call::get(&resource.collection(namespace)).query("fieldSelector", &only), keep);
        let changes = stream::unfold(watch, |mut watch| async move { Some((watch.next().await, watch)) });
        changes.map(move |change| Ok(looks(&group, change?))).boxed()
    };
    stream::once(start).flatten().boxed()
}

fn place(namespace: Option<&str>, name: &str) -> String {
    format!("{}/{name}", namespace.unwrap_or_default())
}

fn looks(group: &[&ObjectRef], change: Change<(ObjectRef, Observation)>) -> Observations {
    match change {
        Change::Written((object, observation)) => vec![(object, Some(observation))],
        Change::Deleted((object, last)) => vec![(object.clone(), Some(last)), (object, None)],
        Change::Listed(found) => {
            let mut found: HashMap<_, _> = found.into_iter().collect();
            group.iter().map(|object| ((*object).clone(), found.remove(*object))).collect()
        }
    }
}

/// Reads again what was not healthy, since a watch's silence may be the network's, and explains what still is not.
async fn conclude(cx: &Context, mut rollout: Rollout, timeout: Duration) -> Result<(), Error> {
    let pending: Vec<_> = rollout.pending().map(|(object, _)| object.clone()).collect();
    let reads = each(cx.api.concurrency(), &pending, |object| read(cx, object)).await;
    let (mut seen, mut unread) = (HashMap::new(), None);
    for (object, read) in pending.iter().zip(reads) {
        match read.map(|found| found.map(|(_, live)| live)) {
            Ok(live) => {
                rollout.see(object, live.as_ref().map(|live| Observation::of(object, live)));
                seen.insert(object, live);
            }
            Err(failure) => unread = Some(failure.while_("reading its health").on_object(object)),
        }
    }
    let mut unhealthy: Vec<_> = rollout.pending().filter(|(object, _)| seen.contains_key(object)).collect();
    let failed = rollout.failed().filter(|object| seen.contains_key(object));
    // Workloads first: the rest mostly wait for their pods.
    unhealthy.sort_by_key(|(object, _)| (failed != Some(*object), !health::has_pods(object.group_kind())));
    let Some(&(culprit, _)) = unhealthy.first() else { return unread.map_or(Ok(()), Err) };
    let mut findings = Vec::new();
    for &(object, reason) in unhealthy.iter().take(MOST_DIAGNOSES) {
        let text = match &seen[object] {
            Some(live) => diagnose(cx, object, live, reason).await.text,
            None => reason.to_owned(),
        };
        findings.push(if object == culprit { text } else { format!("also {object}: {text}") });
    }
    if unhealthy.len() > MOST_DIAGNOSES {
        findings.push(format!("{} more are not healthy", unhealthy.len() - MOST_DIAGNOSES));
    }
    let (what, hint) = match failed {
        Some(_) => ("it has failed".to_owned(), "Correct the release and publish it again"),
        None => (format!("not healthy after {timeout:?}"), "Correct the release, or give it more time with --timeout"),
    };
    Err(Error::new(ErrorKind::Unhealthy, format!("{what}: {}", findings.join("; "))).on_object(culprit).with_hint(hint))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_in_many_namespaces_takes_one_watch() {
        let spread =
            |kind, count| (0..count).map(move |n| ObjectRef::new("apps/v1", kind, Some(&format!("ns-{n}")), "a"));
        let objects: Vec<_> = spread("DaemonSet", 2).chain(spread("Deployment", 50)).collect();
        let sizes: Vec<_> = groups(&objects.iter().collect::<Vec<_>>()).iter().map(Vec::len).collect();
        assert_eq!(sizes, [1, 1, 50]);
    }
}

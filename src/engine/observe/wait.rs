//! Waiting for a release to become healthy, and saying why it did not.

use std::collections::HashMap;
use std::time::Duration;

use futures::{StreamExt, TryFutureExt};

use super::pods::diagnose;
use crate::cluster::{Failure, each};
use crate::engine::model::Context;
use crate::error::{Error, ErrorKind};
use crate::health::{self, Observation, Rollout};
use crate::identity::ObjectRef;
use crate::report::Event;
use crate::text::printable;

const MOST_DIAGNOSES: usize = 3;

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

/// Returns once all is healthy or something has failed.
async fn follow(cx: &Context, addon: &str, rollout: &mut Rollout) -> Result<(), Failure> {
    let objects: Vec<_> = rollout.pending().map(|(object, _)| object.clone()).collect();
    let looks = each(cx.api.concurrency(), &objects, |object| {
        cx.read(object).map_ok(|live| live.map(|live| Observation::of(object, &live)))
    })
    .await;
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
    let mut changes = cx.discovery.watch(&cx.api, &watched, Observation::of);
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

fn tell(cx: &Context, addon: &str, rollout: &Rollout, told: &mut Option<(usize, String)>) {
    let (total, first) = (rollout.total(), rollout.pending().next());
    let detail = first.map_or("healthy".into(), |(object, reason)| format!("{object}: {}", printable(reason)));
    let state = (total - rollout.pending().count(), detail);
    if told.as_ref().map_or(first.is_some(), |told| *told != state) {
        let (healthy, detail) = told.insert(state);
        cx.emit(Event::WaitingForHealth { addon, healthy: *healthy, total, detail });
    }
}

/// Reads again what was not healthy, since a watch's silence may be the network's, and explains what still is not.
async fn conclude(cx: &Context, mut rollout: Rollout, timeout: Duration) -> Result<(), Error> {
    let pending: Vec<_> = rollout.pending().map(|(object, _)| object.clone()).collect();
    let reads = each(cx.api.concurrency(), &pending, |object| cx.read(object)).await;
    let (mut seen, mut unread) = (HashMap::new(), None);
    for (object, read) in pending.iter().zip(reads) {
        match read {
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

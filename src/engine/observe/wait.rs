//! Waiting for a release to become healthy, and saying why it did not.

use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::diagnosis::{Logs, diagnose};
use super::health::verdict;
use super::pods::{Extent, Sample};
use super::settle::{AtEnd, SettleState, Terms, check_settled};
use crate::cluster::{Failure, each};
use crate::engine::model::Context;
use crate::engine::rules::kinds::CLAIM;
use crate::error::{Error, ErrorKind};
use crate::health::{self, Observation, Observations};
use crate::identity::ObjectRef;
use crate::report::Event;
use crate::text::printable;

const MOST_DIAGNOSES: usize = 3;

pub(crate) enum WaitResult {
    Healthy,
    /// There is no verdict yet, and a later pass carries on.
    Pending,
    /// All that is missing are pods that are starting on new Nodes, or that have yet to settle.
    NeedsMoreTime,
    /// An object was read at the very end, and was not healthy. It may yet recover.
    TimedOut(Error),
    /// A controller has given up.
    Failed(Error),
}

/// Waits until one look finds `objects` healthy and their new pods settled. An `Err` means that their health could not
/// be read, which is no reason to roll back.
pub(crate) async fn until_healthy(
    cx: &Context,
    addon: &str,
    objects: &[ObjectRef],
    terms: Terms,
) -> Result<WaitResult, Error> {
    let start = Instant::now();
    let deadline = cx.api.now().saturating_add_unsigned(terms.left.as_secs().saturating_add(1));
    loop {
        let left = terms.left.saturating_sub(start.elapsed());
        if let Some(result) = await_status(cx, addon, objects, Terms { left, ..terms }).await? {
            return Ok(result);
        }
        let seconds = match Box::pin(check_settled(cx, objects, terms, deadline)).await? {
            SettleState::Settling { workload, until } => {
                let detail =
                    format!("{workload}: its new pods have no readiness probe, so they have to stay ready for a while");
                let total = objects.iter().filter(|object| has_status(object)).count();
                cx.emit(Event::WaitingForHealth { addon, healthy: total - 1, total, detail: &detail });
                until.saturating_sub(cx.api.now()).max(1).unsigned_abs()
            }
            SettleState::Late(..) | SettleState::Unsteady(..) if start.elapsed() < terms.left => 1,
            state => return Ok(result_of(state, terms)),
        };
        cx.api.unless_cancelled(sleep(Duration::from_secs(seconds))).await?;
    }
}

/// Checks health once, without waiting. Pods that became ready before the `deadline` may settle after it.
pub(crate) async fn look_once(
    cx: &Context,
    addon: &str,
    objects: &[ObjectRef],
    terms: Terms,
    deadline: i64,
) -> Result<WaitResult, Error> {
    if let Some(result) = await_status(cx, addon, objects, Terms { left: Duration::ZERO, ..terms }).await? {
        return Ok(result);
    }
    Ok(result_of(check_settled(cx, objects, terms, deadline).await?, terms))
}

fn result_of(state: SettleState, terms: Terms) -> WaitResult {
    match state {
        SettleState::Settled => WaitResult::Healthy,
        SettleState::Settling { .. } => WaitResult::Pending,
        SettleState::Late(..) if terms.at_end == AtEnd::JudgeOrExtend => WaitResult::NeedsMoreTime,
        SettleState::Late(workload, why) | SettleState::Unsteady(workload, why) => timed_out(terms, &workload, &why),
    }
}

fn has_status(object: &ObjectRef) -> bool {
    !health::is_healthy_by_existing(object.group_kind())
}

/// Waits until the objects' status says that they are healthy, and then returns `None`.
async fn await_status(
    cx: &Context,
    addon: &str,
    objects: &[ObjectRef],
    terms: Terms,
) -> Result<Option<WaitResult>, Error> {
    let mut observations = Observations::new(objects.iter().filter(|object| has_status(object)));
    if !terms.left.is_zero()
        && let Ok(Err(failure)) = timeout(terms.left, follow(cx, addon, &mut observations, terms)).await
    {
        return Err(failure.while_("watching the rollout"));
    }
    if !observations.is_healthy()
        && let Some(result) = conclude(cx, &mut observations, terms).await?
    {
        return Ok(Some(result));
    }
    observations.notes().for_each(|(object, note)| cx.warn(format!("{object} counts as healthy, but {note}")));
    Ok(None)
}

async fn observe(cx: &Context, object: &ObjectRef, live: Option<&Value>) -> Option<Observation> {
    let live = live?;
    let verdict = verdict(cx, object, live).await;
    Some(Observation::of(object, live).with_verdict(verdict))
}

/// Checks the pending PersistentVolumeClaims again. Their health depends on their StorageClass, which the watch does
/// not cover, and which may be created after the claim.
async fn look_at_claims(cx: &Context, observations: &mut Observations) {
    let claims: Vec<_> =
        observations.pending().map(|(id, _)| id).filter(|id| id.group_kind() == CLAIM).cloned().collect();
    for claim in claims {
        if let Ok(live) = cx.read(&claim).await {
            observations.see(&claim, observe(cx, &claim, live.as_ref()).await);
        }
    }
}

/// Assesses each pending workload again, without its pods on Nodes that are out of service. Returns those that would
/// also be healthy without the pods that are starting on new Nodes.
async fn excuse_pods(
    cx: &Context,
    observations: &mut Observations,
    terms: Terms,
    extent: Extent,
) -> Vec<(ObjectRef, Observation)> {
    let pending =
        observations.pending().map(|(id, _)| id).filter(|id| health::has_pods(id.group_kind()) && id.kind != "Job");
    let mut awaiting_new_nodes = Vec::new();
    for id in pending.cloned().collect::<Vec<_>>() {
        let Ok(Some(live)) = cx.read(&id).await else { continue };
        let Ok(sample) = Sample::of(cx, &id, &live, extent).await else { continue };
        let excuses = sample.excuses(cx, terms.began).await;

        let since = terms.young_since(cx.api.now());
        if let Some(healthy) = sample.healthy_without(&id, &live, |pod| excuses.covers(pod)) {
            observations.see(&id, Some(Observation::of(&id, &healthy)));
        } else if let Some(healthy) = sample.healthy_without(&id, &live, |pod| excuses.covers_for_now(pod, since)) {
            awaiting_new_nodes.push((id.clone(), Observation::of(&id, &healthy)));
        }
    }
    awaiting_new_nodes
}

/// Returns once all is healthy or something has failed.
async fn follow(cx: &Context, addon: &str, observations: &mut Observations, terms: Terms) -> Result<(), Failure> {
    let objects: Vec<_> = observations.pending().map(|(object, _)| object.clone()).collect();
    let looks = each(cx.api.concurrency(), &objects, async |object| {
        Ok::<_, Failure>(observe(cx, object, cx.read(object).await?.as_ref()).await)
    });
    let looks = looks.await;
    for (object, look) in objects.iter().zip(looks) {
        // An object that cannot be read now is left to its watch, which retries for longer.
        if let Ok(observation) = look {
            observations.see(object, observation);
        }
    }
    // A workload that is healthy now may not stay so while the others are waited for.
    let pending: Vec<_> = observations.pending().map(|(object, _)| object).collect();
    let watched =
        objects.iter().filter(|object| health::has_pods(object.group_kind()) || pending.binary_search(object).is_ok());
    let watched: Vec<_> = watched.collect();
    let mut changes = cx.discovery.watch(&cx.api, &watched, Observation::of);
    let mut last_emitted = None;
    let start = Instant::now();
    let mut look_at_nodes = start + Duration::from_secs(2);
    loop {
        emit_progress(cx, addon, observations, &mut last_emitted);
        if observations.is_healthy() || observations.failed().is_some() {
            return Ok(());
        }
        let Ok(next) = timeout_at(look_at_nodes, changes.next()).await else {
            Box::pin(excuse_pods(cx, observations, terms, Extent::Few)).await;
            Box::pin(look_at_claims(cx, observations)).await;
            look_at_nodes = Instant::now() + start.elapsed().min(Duration::from_secs(30));
            continue;
        };
        let Some(looks) = next else { return Ok(()) };
        for (object, observation) in looks? {
            observations.see(&object, observation);
        }
    }
}

/// Emits a progress event, unless it would repeat the last one, which is kept in `last_emitted`.
fn emit_progress(cx: &Context, addon: &str, observations: &Observations, last_emitted: &mut Option<(usize, String)>) {
    let total = observations.total();
    let first = observations.pending().next();
    let detail = first.map_or("healthy".into(), |(object, reason)| format!("{object}: {}", printable(reason)));
    let state = (total - observations.pending().count(), detail);
    if last_emitted.as_ref().map_or(first.is_some(), |last_emitted| *last_emitted != state) {
        let (healthy, detail) = last_emitted.insert(state);
        cx.emit(Event::WaitingForHealth { addon, healthy: *healthy, total, detail });
    }
}

/// Reads the pending objects once more, and diagnoses those that are still unhealthy. The watch alone is not enough, as
/// it may have been silent because of a network problem. Returns `None` if all are healthy.
async fn conclude(cx: &Context, observations: &mut Observations, terms: Terms) -> Result<Option<WaitResult>, Error> {
    let pending: Vec<_> = observations.pending().map(|(object, _)| object.clone()).collect();
    let reads = each(cx.api.concurrency(), &pending, |object| cx.read(object)).await;
    let mut seen = HashMap::new();
    let mut unread = None;
    for (object, read) in pending.iter().zip(reads) {
        match read {
            Ok(live) => {
                observations.see(object, observe(cx, object, live.as_ref()).await);
                seen.insert(object, live);
            }
            Err(failure) => unread = Some(failure.while_("reading its health").on_object(object)),
        }
    }
    let extent = if terms.at_end == AtEnd::Leave { Extent::Few } else { Extent::All };
    let awaiting_new_nodes = Box::pin(excuse_pods(cx, observations, terms, extent)).await;
    match terms.at_end {
        AtEnd::Judge => awaiting_new_nodes.into_iter().for_each(|(id, healthy)| observations.see(&id, Some(healthy))),
        AtEnd::JudgeOrExtend
            if !awaiting_new_nodes.is_empty() && awaiting_new_nodes.len() == observations.pending().count() =>
        {
            return Ok(Some(WaitResult::NeedsMoreTime));
        }
        _ => {}
    }
    let mut unhealthy: Vec<_> = observations.pending().filter(|(object, _)| seen.contains_key(object)).collect();
    let failed = observations.failed().filter(|object| seen.contains_key(object));
    // Workloads first: the rest mostly wait for their pods.
    unhealthy.sort_by_key(|(object, _)| (failed != Some(*object), !health::has_pods(object.group_kind())));
    let Some(&(culprit, _)) = unhealthy.first() else { return unread.map_or(Ok(None), Err) };
    if failed.is_none() && terms.at_end == AtEnd::Leave {
        return Ok(Some(WaitResult::Pending));
    }
    let mut findings = Vec::new();
    for &(object, reason) in unhealthy.iter().take(MOST_DIAGNOSES) {
        let text = match &seen[object] {
            Some(live) => Box::pin(diagnose(cx, object, live, reason, Logs::LeftOut)).await.text,
            None => reason.to_owned(),
        };
        findings.push(if object == culprit { text } else { format!("also {object}: {text}") });
    }
    if unhealthy.len() > MOST_DIAGNOSES {
        findings.push(format!("{} more are not healthy", unhealthy.len() - MOST_DIAGNOSES));
    }
    if failed.is_none() {
        return Ok(Some(timed_out(terms, culprit, &findings.join("; "))));
    }
    let error = Error::new(ErrorKind::Unhealthy, format!("it has failed: {}", findings.join("; ")));
    Ok(Some(WaitResult::Failed(error.on_object(culprit).with_hint("Correct the release and publish it again"))))
}

fn timed_out(terms: Terms, object: &ObjectRef, why: &str) -> WaitResult {
    if terms.at_end == AtEnd::Leave {
        return WaitResult::Pending;
    }
    let error = Error::new(ErrorKind::Unhealthy, format!("not healthy after {:?}: {why}", terms.timeout));
    WaitResult::TimedOut(
        error.on_object(object).with_hint("Correct the release, or give it more time with --timeout or in the policy"),
    )
}

//! Checking that new pods without a readiness probe stay ready.
//!
//! Such a pod is ready as soon as it starts, even if it crashes a moment later. It has "settled" once it has stayed
//! ready for a while.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::pods::{Extent, FEW, Sample, describe, excuses};
use crate::cluster::{Failure, each};
use crate::engine::model::Context;
use crate::error::Error;
use crate::health::{self, Pod, PodCounts, Settling, Steadiness, time_to_settle};
use crate::identity::ObjectRef;
use crate::report::Event;

/// How to wait.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    /// What is left of the timeout. Settling that began within it may end after it.
    pub left: Duration,
    /// The whole timeout, for the error.
    pub timeout: Duration,
    pub settle: Duration,
    /// When the release began, by the API server's clock. Older pods need not settle.
    pub began: i64,
    pub at_end: AtEnd,
}

/// What follows if the objects are not healthy when the time is up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AtEnd {
    /// A later pass carries on.
    Leave,
    /// The wait is extended if all that is missing are pods that are starting on new Nodes. Otherwise it fails.
    JudgeOrExtend,
    /// The wait ends, and pods that are starting on new Nodes do not count against the release.
    Judge,
}

impl Terms {
    /// A pod that was created at this time or later has not had a whole timeout yet.
    pub(super) fn young_since(&self, now: i64) -> i64 {
        now.saturating_sub_unsigned(self.timeout.as_secs())
    }
}

/// Waits for the new pods without a probe to settle. If one does not, returns its workload and what is wrong with it.
pub(super) async fn until_settled(
    cx: &Context,
    addon: &str,
    objects: &[ObjectRef],
    terms: Terms,
    start: Instant,
    settling: &mut Settling,
) -> Result<Option<(ObjectRef, String)>, Error> {
    let workloads = workloads(objects, terms);
    let mut first_look = None;
    loop {
        let found = each(cx.api.concurrency(), workloads.clone(), |id| unprobed_pods(cx, id, terms.began)).await;
        let now = start.elapsed();
        let last_start = terms.left.max(*first_look.get_or_insert(now));
        let mut wake = None;
        let mut late = Vec::new();
        for (workload, pods) in workloads.iter().zip(found) {
            for pod in pods? {
                match settling.see(&pod, now) {
                    Steadiness::Settled => {}
                    Steadiness::Settling { since, until } if since <= last_start => {
                        wake = wake.max(Some((until, *workload)));
                    }
                    Steadiness::Settling { .. } | Steadiness::Unready => late.push((*workload, pod)),
                }
            }
        }
        if let Some(unsteady) = first_unsteady(cx, &late, terms).await {
            return Ok(Some(unsteady));
        }
        let Some((until, workload)) = wake else { return Ok(None) };
        let detail =
            format!("{workload}: its new pods have no readiness probe, so they have to stay ready for a while");
        cx.emit(Event::WaitingForHealth {
            addon,
            healthy: workloads.len() - 1,
            total: workloads.len(),
            detail: &detail,
        });
        cx.api.unless_cancelled(sleep(until.saturating_sub(start.elapsed()))).await?;
    }
}

/// What one look tells of the new pods without a probe.
pub(super) enum SettleState {
    Settled,
    Settling,
    /// With the workload and the trouble of a pod that is unready, or that began to settle only after the deadline.
    Unsteady(ObjectRef, String),
}

/// As [`until_settled`], without waiting. How long a pod has been steady is read from the timestamps in its status.
/// That is less exact than watching it: Kubernetes 1.24 keeps the old time if a write changes only values.
pub(super) async fn check_settled(
    cx: &Context,
    objects: &[ObjectRef],
    terms: Terms,
    deadline: i64,
) -> Result<SettleState, Error> {
    let (mut late, mut is_settling) = (Vec::new(), false);
    for workload in workloads(objects, terms) {
        for pod in unprobed_pods(cx, workload, terms.began).await? {
            let until = pod.unchanged_since.saturating_add_unsigned(time_to_settle(&pod, terms.settle).as_secs());
            if pod.ready && cx.api.now() > until {
                continue;
            }
            if pod.ready && pod.unchanged_since <= deadline {
                is_settling = true;
            } else {
                late.push((workload, pod));
            }
        }
    }
    Ok(match first_unsteady(cx, &late, terms).await {
        Some((workload, why)) => SettleState::Unsteady(workload, why),
        None if is_settling => SettleState::Settling,
        None => SettleState::Settled,
    })
}

/// Whether a workload with many pods and no probe has changed its status too lately for all of them to have settled.
/// That saves reading them.
pub(super) async fn is_too_early(cx: &Context, objects: &[ObjectRef], terms: Terms) -> Result<bool, Failure> {
    for workload in workloads(objects, terms) {
        let live = cx.read(workload).await?.unwrap_or_default();
        let settled = health::unchanged_since(&live).saturating_add_unsigned(terms.settle.as_secs());
        let is_large = PodCounts::of(workload.group_kind(), &live).wanted > FEW;
        if is_large && health::lacks_probe(&live["spec"]["template"]["spec"]) && cx.api.now() <= settled {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Of the pods that are too `late` to settle, the first that has no excuse: its workload, and what is wrong with it.
async fn first_unsteady(cx: &Context, late: &[(&ObjectRef, Pod)], terms: Terms) -> Option<(ObjectRef, String)> {
    let excuses = excuses(cx, late.iter().map(|(_, pod)| pod).collect(), terms.began).await;
    let since = terms.young_since(cx.api.now());
    let (workload, pod) = late.iter().find(|(_, pod)| !excuses.covers_for_now(pod, since))?;
    let why = if pod.ready {
        format!("pod {} does not stay ready, and has restarted {} times", pod.name, pod.restarts)
    } else {
        describe(cx, pod).await
    };
    Some(((*workload).clone(), why))
}

/// The objects whose pods have to settle.
fn workloads(objects: &[ObjectRef], terms: Terms) -> Vec<&ObjectRef> {
    if terms.settle.is_zero() {
        return Vec::new();
    }
    let is_long_running =
        |id: &&ObjectRef| id.group_kind() == ("", "Pod") || health::has_pods(id.group_kind()) && id.kind != "Job";
    objects.iter().filter(is_long_running).collect()
}

async fn unprobed_pods(cx: &Context, workload: &ObjectRef, began: i64) -> Result<Vec<Pod>, Error> {
    let in_context = |failure: Failure| failure.while_("reading its pods").on_object(workload);
    let Some(live) = cx.read(workload).await.map_err(in_context)? else { return Ok(Vec::new()) };
    if !health::lacks_probe(live.pointer("/spec/template/spec").unwrap_or(&live["spec"])) {
        return Ok(Vec::new());
    }
    let mut pods = Sample::of(cx, workload, &live, Extent::All).await.map_err(in_context)?.pods;
    // Both times are truncated to whole seconds, so allow one second of slack.
    pods.retain(|pod| pod.created >= began.saturating_sub(1) && pod.lacks_probe && !pod.finished && !pod.terminating);
    Ok(pods)
}

//! Checking that new pods without a readiness probe stay ready.
//!
//! Such a pod is ready as soon as it starts, even if it crashes a moment later. It has "settled" once it has stayed
//! ready for a while.

use std::time::Duration;

use super::pods::{Extent, FEW, Sample, describe, excuses};
use crate::cluster::{Failure, each};
use crate::engine::model::Context;
use crate::error::Error;
use crate::health::{self, Pod, PodCounts, Steadiness};
use crate::identity::ObjectRef;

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
    /// The wait is extended if all that is missing are pods that have not had their time yet. Otherwise it fails.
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

/// What one look tells of the new pods without a probe.
pub(super) enum SettleState {
    Settled,
    /// With the workload whose pod will be the last to have settled, and when.
    Settling {
        workload: ObjectRef,
        until: i64,
    },
    /// With the workload and the trouble of a pod that began to settle only after the deadline. No pod is worse off.
    Late(ObjectRef, String),
    /// With the workload and the trouble of a pod that does not stay ready.
    Unsteady(ObjectRef, String),
}

/// How long a pod has been steady is read from the time of its last change, so any process can take a wait over.
pub(super) async fn check_settled(
    cx: &Context,
    objects: &[ObjectRef],
    terms: Terms,
    deadline: i64,
) -> Result<SettleState, Error> {
    let workloads = workloads(objects, terms);
    // Taken before the pods are read, since one may crash just after that.
    let now = cx.api.now();
    let found = each(cx.api.concurrency(), workloads.clone(), |id| unprobed_pods(cx, id, terms.began)).await;
    let (mut unsteady, mut late, mut last) = (Vec::new(), Vec::new(), None);
    for (workload, pods) in workloads.into_iter().zip(found) {
        for pod in pods? {
            match pod.steadiness(terms.settle, deadline, now) {
                Steadiness::Settled => {}
                Steadiness::Settling(until) => last = last.max(Some((until, workload))),
                Steadiness::Late => late.push((workload, pod)),
                Steadiness::Unsteady => unsteady.push((workload, pod)),
            }
        }
    }
    if let Some((workload, why)) = first_without_excuse(cx, &unsteady, terms).await {
        return Ok(SettleState::Unsteady(workload, why));
    }
    if let Some((workload, why)) = first_without_excuse(cx, &late, terms).await {
        return Ok(SettleState::Late(workload, why));
    }
    Ok(match last {
        Some((until, workload)) => SettleState::Settling { workload: workload.clone(), until },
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

/// The workload of the first of `pods` whose Node is no excuse, and what is wrong with that pod.
async fn first_without_excuse(cx: &Context, pods: &[(&ObjectRef, Pod)], terms: Terms) -> Option<(ObjectRef, String)> {
    let excuses = excuses(cx, pods.iter().map(|(_, pod)| pod).collect(), terms.began).await;
    let since = terms.young_since(cx.api.now());
    let (workload, pod) = pods.iter().find(|(_, pod)| !excuses.covers_for_now(pod, since))?;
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
    pods.retain(|pod| pod.created >= began.saturating_sub(1) && pod.lacks_probe);
    Ok(pods)
}

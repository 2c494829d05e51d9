//! One look at a release that is recorded, and has not been seen healthy yet.

use std::time::Duration;

use super::diagnosis::{Logs, diagnose_from};
use super::health::verdict;
use super::pods::{Extent, Sample};
use super::settle::{AtEnd, SettleState, Terms, check_settled, is_too_early};
use crate::cluster::each;
use crate::engine::machine::follow_up::{self, Sighting};
use crate::engine::model::Context;
use crate::error::Error;
use crate::health::{self, Pod, PodCounts, Verdict};
use crate::identity::ObjectRef;
use crate::state::{HealthWatch, JournalBody, PATIENCE, shortened_failure};

/// Checks the addon's health once. Returns the updated `watch`, and the reason if the addon is failing.
pub(crate) async fn look(
    cx: &Context,
    body: &JournalBody,
    watch: &HealthWatch,
    settle: Duration,
) -> Result<(Option<HealthWatch>, Option<String>), Error> {
    let timeout = Duration::from_secs(PATIENCE.unsigned_abs());
    let terms = Terms { left: Duration::ZERO, timeout, settle, began: watch.began, at_end: AtEnd::Judge };
    let mut sighting = look_at_all(cx, body, watch, terms, Extent::Few).await?;
    let now = cx.api.now();
    if follow_up::is_overdue(watch, &sighting, now) {
        sighting = look_at_all(cx, body, watch, terms, Extent::All).await?;
    }
    let watch = follow_up::judge(watch, &sighting, now);
    let failure = match sighting {
        Sighting::Failing(why) => Some(why),
        _ => watch.as_ref().and_then(|watch| watch.failure.clone()),
    };
    Ok((watch, failure))
}

async fn look_at_all(
    cx: &Context,
    body: &JournalBody,
    watch: &HealthWatch,
    terms: Terms,
    extent: Extent,
) -> Result<Sighting, Error> {
    let objects = &body.watched;
    // Read the workloads first. The other objects mostly wait for their pods, and may be megabytes of CRDs.
    let (workloads, others): (Vec<_>, Vec<_>) = objects.iter().partition(|id| health::has_pods(id.group_kind()));
    let mut worst = Sighting::Healthy;
    for part in [workloads, others] {
        let look = |id| Box::pin(look_at_one(cx, id, body.had_pods.contains(id), terms, extent));
        for sighting in each(cx.api.concurrency(), part, look).await {
            worst = worst.and(sighting?);
        }
        // A watch without a deadline has already seen the other objects healthy, so they need not be read again.
        let still_awaits = worst == Sighting::AwaitsFirstPod && watch.deadline.is_none();
        if still_awaits || matches!(worst, Sighting::Progressing(..) | Sighting::Failing(_)) {
            return Ok(worst);
        }
    }
    if worst == Sighting::AwaitsFirstPod {
        return Ok(worst);
    }
    let unsettled = |why| Sighting::Progressing(why, PodCounts::default());
    let settling = unsettled("its new pods have no readiness probe, and do not stay ready".into());
    if extent == Extent::Few && is_too_early(cx, objects, terms).await? {
        return Ok(settling);
    }
    Ok(match check_settled(cx, objects, terms, i64::MAX).await? {
        SettleState::Settled => Sighting::Healthy,
        SettleState::Settling { .. } => settling,
        SettleState::Late(workload, why) | SettleState::Unsteady(workload, why) => {
            unsettled(failure_text(&workload, &why))
        }
    })
}

async fn look_at_one(
    cx: &Context,
    id: &ObjectRef,
    had_pods: bool,
    terms: Terms,
    extent: Extent,
) -> Result<Sighting, Error> {
    let kind = id.group_kind();
    let Some(live) = cx.read(id).await.map_err(|failure| failure.while_("reading its health").on_object(id))? else {
        // A Job may be deleted once it has run.
        return Ok(if kind == ("batch", "Job") {
            Sighting::Healthy
        } else {
            Sighting::Failing(failure_text(id, "it is gone"))
        });
    };
    let counts = if health::has_pods(kind) { PodCounts::of(kind, &live) } else { PodCounts::default() };
    let awaits_deletion = health::is_on_delete(&live) && counts.outdated > 0;
    let verdict = verdict(cx, id, &live).await;
    let Some(reason) = verdict.reason() else {
        if had_pods && counts.wanted == 0 {
            return Ok(Sighting::Failing(failure_text(
                id,
                "it had pods, and its nodeSelector, affinity and tolerations now fit no Node",
            )));
        }
        let is_untried = awaits_deletion && counts.outdated == counts.wanted;
        return Ok(if is_untried { Sighting::AwaitsFirstPod } else { Sighting::Healthy });
    };
    // Until its controller has seen the change, the status and the pods are those of the previous release.
    if kind.0 == "apps" && !health::is_observed(&live) {
        return Ok(Sighting::Progressing(failure_text(id, reason), PodCounts::default()));
    }

    let sample = Sample::of(cx, id, &live, extent).await;
    let sample = sample.map_err(|failure| failure.while_("reading its pods").on_object(id))?;
    let excuses = sample.excuses(cx, terms.began).await;
    let since = terms.young_since(cx.api.now());
    let is_excused = |pod: &Pod| excuses.covers_for_now(pod, since);
    // An old pod may hold the port that a new one needs, until its grace period is over.
    let waits_for_room = |pod: &Pod| pod.node.is_none() && sample.pods.iter().any(|other| other.terminating);
    // Old pods that nothing replaces may be broken by the rest of the release, such as its configuration.
    let is_untried = awaits_deletion && sample.updated().is_empty();
    let has_broken = |pod: &&Pod| is_untried && !pod.ready && pod.unchanged_since >= terms.began;
    let counted = sample.updated().iter().chain(sample.outdated().iter().filter(has_broken));
    let counted = counted.filter(|pod| !pod.terminating && !is_excused(pod) && !waits_for_room(pod));
    let (ready, unready): (Vec<_>, Vec<_>) = counted.cloned().partition(|pod| pod.ready);
    let diagnosis = diagnose_from(cx, id, &live, reason, &unready, Logs::LeftOut).await;
    let is_stuck = unready.iter().any(|pod| !pod.finished && pod.unchanged_since < since);
    let why = failure_text(id, &diagnosis.text);
    Ok(if diagnosis.is_fault || is_stuck || matches!(verdict, Verdict::Failed(_)) {
        Sighting::Failing(why)
    } else if awaits_deletion {
        if ready.is_empty() { Sighting::AwaitsFirstPod } else { Sighting::Healthy }
    } else if kind.0 == "apps" && sample.healthy_without(id, &live, is_excused).is_some() {
        Sighting::Healthy
    } else {
        Sighting::Progressing(why, counts)
    })
}

fn failure_text(id: &ObjectRef, why: &str) -> String {
    shortened_failure(&format!("{id}: {why}"))
}

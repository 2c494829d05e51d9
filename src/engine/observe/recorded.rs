//! One look at a release that is recorded, and has not been seen healthy yet.

use std::time::Duration;

use serde_json::Value;

use super::diagnosis::{Logs, diagnose_from};
use super::health::verdict;
use super::pods::{Extent, Sample};
use super::settle::{AtEnd, Glance, Terms, glance};
use crate::cluster::each;
use crate::engine::machine::follow_up::{self, Sighting};
use crate::engine::model::Context;
use crate::engine::rules::kinds::DAEMON_SET;
use crate::error::Error;
use crate::health::{self, Pod, PodCounts, Verdict};
use crate::identity::ObjectRef;
use crate::state::{PATIENCE, Watch, shortened_failure};

/// What the `watch` of these `objects` is to become, and why they do not work, if that is so.
pub(crate) async fn look(
    cx: &Context,
    objects: &[ObjectRef],
    watch: &Watch,
    settle: Duration,
) -> Result<(Option<Watch>, Option<String>), Error> {
    let timeout = Duration::from_secs(PATIENCE.unsigned_abs());
    let terms = Terms { left: Duration::ZERO, timeout, settle, began: watch.began, at_end: AtEnd::Judge };
    let mut sighting = of_all(cx, objects, terms, Extent::Few).await?;
    let now = cx.api.now();
    if follow_up::is_overdue(watch, &sighting, now) {
        sighting = of_all(cx, objects, terms, Extent::All).await?;
    }
    let watch = follow_up::judge(watch, &sighting, now);
    let failure = match sighting {
        Sighting::Failing(why) => Some(why),
        _ => watch.as_ref().and_then(|watch| watch.failure.clone()),
    };
    Ok((watch, failure))
}

async fn of_all(cx: &Context, objects: &[ObjectRef], terms: Terms, extent: Extent) -> Result<Sighting, Error> {
    // The rest mostly waits for the workloads' pods, and may be megabytes of CRDs.
    let (workloads, others): (Vec<_>, Vec<_>) = objects.iter().partition(|id| health::has_pods(id.group_kind()));
    let mut worst = Sighting::Healthy;
    for part in [workloads, others] {
        for sighting in each(cx.api.concurrency(), part, |id| Box::pin(of_one(cx, id, terms, extent))).await {
            worst = worst.and(sighting?);
        }
        if matches!(worst, Sighting::Progressing(..) | Sighting::Failing(_)) {
            return Ok(worst);
        }
    }
    if worst == Sighting::AwaitsFirstPod {
        return Ok(worst);
    }
    let unsettled = |why| Sighting::Progressing(why, PodCounts::default());
    Ok(match glance(cx, objects, terms, i64::MAX).await? {
        Glance::Settled => Sighting::Healthy,
        Glance::Settling => unsettled("its new pods have no readiness probe, and do not stay ready".into()),
        Glance::Unsteady(workload, why) => unsettled(told(&workload, &why)),
    })
}

async fn of_one(cx: &Context, id: &ObjectRef, terms: Terms, extent: Extent) -> Result<Sighting, Error> {
    let kind = id.group_kind();
    let Some(live) = cx.read(id).await.map_err(|failure| failure.while_("reading its health").on_object(id))? else {
        // A Job may be deleted once it has run.
        return Ok(if kind == ("batch", "Job") {
            Sighting::Healthy
        } else {
            Sighting::Failing(told(id, "it is gone"))
        });
    };
    let counts = if health::has_pods(kind) { PodCounts::of(kind, &live) } else { PodCounts::default() };
    let awaits_deletion = kind == DAEMON_SET && health::is_on_delete(&live) && counts.outdated > 0;
    let verdict = verdict(cx, id, &live).await;
    let Some(reason) = verdict.reason() else {
        let is_untried = awaits_deletion && counts.outdated == counts.wanted;
        return Ok(if is_untried { Sighting::AwaitsFirstPod } else { Sighting::Healthy });
    };
    // Until then, the status and the pods are those of the release before.
    if kind.0 == "apps" && !health::is_observed(&live) {
        return Ok(Sighting::Progressing(told(id, reason), PodCounts::default()));
    }

    let sample = Sample::of(cx, id, &live, extent).await;
    let sample = sample.map_err(|failure| failure.while_("reading its pods").on_object(id))?;
    let excuses = sample.excuses(cx, terms.began).await;
    let since = terms.young_since(cx.api.now());
    let is_excused = |pod: &Pod| excuses.covers(pod) || excuses.is_starting_on_new_node(pod, since);
    let counted = sample.updated().iter().filter(|pod| !pod.terminating && !is_excused(pod));
    let (ready, unready): (Vec<_>, Vec<_>) = counted.cloned().partition(|pod| pod.ready);
    let diagnosis = diagnose_from(cx, id, &live, reason, &unready, Logs::LeftOut).await;
    let is_stuck = unready.iter().any(|pod| !pod.finished && pod.unchanged_since < since);
    let why = told(id, &diagnosis.text);
    Ok(if diagnosis.is_fault || is_stuck || matches!(verdict, Verdict::Failed(_)) {
        Sighting::Failing(why)
    } else if awaits_deletion {
        if ready.is_empty() { Sighting::AwaitsFirstPod } else { Sighting::Healthy }
    } else if kind.0 == "apps" && is_healthy_without(id, &live, &sample, is_excused) {
        Sighting::Healthy
    } else {
        Sighting::Progressing(why, counts)
    })
}

fn is_healthy_without(id: &ObjectRef, live: &Value, sample: &Sample, is_excused: impl Fn(&Pod) -> bool) -> bool {
    health::assess(id.group_kind(), &health::without_excused(live, &sample.pods, is_excused)) == Verdict::Healthy
}

fn told(id: &ObjectRef, why: &str) -> String {
    shortened_failure(&format!("{id}: {why}"))
}

//! Deleting the pods that Kubernetes would not replace by itself: those of a canary, and the unready ones that keep a
//! StatefulSet from taking a rollback or a fix.

use std::time::Duration;

use backon::BackoffBuilder;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::cluster::{Failure, OwnedPods, each, pod_path};
use crate::engine::machine::canary::is_deleted_in_rollback;
use crate::engine::model::{ChangeSet, Context};
use crate::engine::observe::stuck_pods;
use crate::engine::rules::refusal::PAUSES;
use crate::engine::survey::Locked;
use crate::error::{Error, ErrorKind};
use crate::health::{self, Pod};
use crate::identity::ObjectRef;
use crate::state::{Canary, CanarySet};

/// How long to wait for a controller, which may have a backlog or be electing a leader. It is short because the lock is
/// held meanwhile.
const CONTROLLER_LAG: Duration = Duration::from_secs(30);

/// Reads the workload until its controller has observed the latest generation, or until `give_up`. A pod that is
/// deleted any earlier is made again from the old template.
async fn read_once_observed(cx: &Context, workload: &ObjectRef, give_up: Instant) -> Result<Option<Value>, Failure> {
    let mut live = cx.read(workload).await?;
    for pause in PAUSES.build() {
        if live.as_ref().is_none_or(health::is_observed) || Instant::now() >= give_up {
            break;
        }
        cx.api.unless_cancelled(sleep(pause)).await?;
        live = cx.read(workload).await?;
    }
    Ok(live)
}

/// Deletes the old pods on the chosen Nodes. Returns `false` if the controller has not observed the new template in
/// time. If a DaemonSet is gone or its template turns out to be unchanged, its list of chosen Nodes is cleared.
pub(super) async fn start_canary(locked: &Locked, canary: &mut Canary) -> Result<bool, Error> {
    let give_up = Instant::now() + CONTROLLER_LAG;
    for set in &mut canary.daemon_sets {
        let failed = |failure: Failure| failure.while_("replacing its canary pods").on_object(&set.id);
        let live = read_once_observed(&locked.cx, &set.id, give_up).await.map_err(failed)?;
        let Some(live) = live.filter(|live| health::template_generation(live) != set.generation) else {
            set.nodes.clear();
            continue;
        };
        if !health::is_observed(&live) {
            return Ok(false);
        }
        let mut pods = outdated(&locked.cx, set, &live).await.map_err(failed)?;
        pods.retain(|pod| pod.node.as_ref().is_some_and(|node| set.nodes.contains(node)));
        delete(locked, set, &pods).await.map_err(failed)?;
    }
    Ok(true)
}

/// Deletes the canary pods once the old templates are back, so that the controller makes the old pods again.
pub(super) async fn restore_old_pods(locked: &Locked, canary: &Canary) -> Result<(), Error> {
    let give_up = Instant::now() + CONTROLLER_LAG;
    for set in &canary.daemon_sets {
        let failed = |failure: Failure| failure.while_("replacing its canary pods").on_object(&set.id);
        let Some(live) = read_once_observed(&locked.cx, &set.id, give_up).await.map_err(failed)? else { continue };
        let mut pods = outdated(&locked.cx, set, &live).await.map_err(failed)?;
        pods.retain(|pod| is_deleted_in_rollback(pod, set, canary.stage, health::is_on_delete(&live)));
        if !pods.is_empty() && !health::is_observed(&live) {
            return Err(unobserved().on_object(&set.id));
        }
        delete(locked, set, &pods).await.map_err(failed)?;
    }
    Ok(())
}

pub(crate) fn unobserved() -> Error {
    let message = "the DaemonSet controller has not seen the change, so the canary pods cannot be replaced yet";
    Error::new(ErrorKind::Unavailable, message).retryable(true).with_hint("Check that kube-controller-manager runs")
}

async fn outdated(cx: &Context, set: &CanarySet, live: &Value) -> Result<Vec<Pod>, Failure> {
    let mut pods = OwnedPods::of(&cx.api, &set.id, live).await?.outdated().pods(&cx.api).await?;
    pods.retain(|pod| !pod.terminating);
    Ok(pods)
}

async fn delete(Locked { cx, writer, .. }: &Locked, set: &CanarySet, pods: &[Pod]) -> Result<(), Failure> {
    let paths: Vec<_> = pods.iter().map(|pod| (pod_path(&set.id, &pod.name), pod.uid.clone())).collect();
    each(cx.api.concurrency(), &paths, |(path, uid)| writer.delete(path, uid)).await.into_iter().collect()
}

pub(super) async fn delete_stuck(locked: &Locked, set: &ChangeSet) -> Result<(), Error> {
    for one in set.changes.iter().filter(|one| one.exists == Some(true)) {
        delete_stuck_of(locked, &one.object.id, set.intent.is_rollback()).await?;
    }
    Ok(())
}

/// Returns false if the server has refused, which is only a warning.
pub(super) async fn delete_stuck_of(locked: &Locked, id: &ObjectRef, is_rollback: bool) -> Result<bool, Error> {
    match try_to_delete_stuck(locked, id, is_rollback).await {
        Ok(()) => Ok(true),
        Err(failure) if failure.is_transient() => Err(failure.while_("replacing its pods").on_object(id)),
        Err(failure) => {
            locked.cx.warn(format!("{id}: an unready pod may have to be deleted: {}", failure.message));
            Ok(false)
        }
    }
}

async fn try_to_delete_stuck(
    Locked { cx, writer, .. }: &Locked,
    id: &ObjectRef,
    is_rollback: bool,
) -> Result<(), Failure> {
    if stuck_pods::suspect(cx, id).await?.is_none() {
        return Ok(());
    }
    let Some(live) = read_once_observed(cx, id, Instant::now() + CONTROLLER_LAG).await? else { return Ok(()) };
    if !health::is_observed(&live) {
        cx.warn(format!("{id}: its controller has not seen the change, so an unready pod may have to be deleted"));
        return Ok(());
    }
    for pod in stuck_pods::of(cx, id, &live, is_rollback).await? {
        writer.delete(&pod_path(id, &pod.name), &pod.uid).await?;
        cx.warn(format!("{id}: deleted its unready pod {}, which Kubernetes would not have replaced", pod.name));
    }
    Ok(())
}

//! Replacing pods at the start of a canary, and when it is taken back.

use serde_json::Value;
use tokio::time::Instant;

use super::controllers::{CONTROLLER_LAG, observed};
use crate::cluster::{Failure, OwnedPods, each, pod_path};
use crate::engine::machine::canary::is_taken_back;
use crate::engine::model::Context;
use crate::engine::survey::Locked;
use crate::error::{Error, ErrorKind};
use crate::health::{self, Pod};
use crate::state::{Canary, CanarySet};

/// Deletes the old pods on the chosen Nodes. Returns `false` if the controller has not observed the new template in
/// time. If a DaemonSet is gone or its template turns out to be unchanged, its list of chosen Nodes is cleared.
pub(crate) async fn start(locked: &Locked, canary: &mut Canary) -> Result<bool, Error> {
    let give_up = Instant::now() + CONTROLLER_LAG;
    for set in &mut canary.daemon_sets {
        let step = async {
            let live = observed(&locked.cx, &set.id, give_up).await?;
            let Some(live) = live.filter(|live| health::template_generation(live) != set.generation) else {
                set.nodes.clear();
                return Ok(true);
            };
            if health::is_observed(&live) {
                let mut pods = outdated(&locked.cx, set, &live).await?;
                pods.retain(|pod| pod.node.as_ref().is_some_and(|node| set.nodes.contains(node)));
                delete(locked, set, &pods).await?;
            }
            Ok::<_, Failure>(health::is_observed(&live))
        };
        let has_started =
            step.await.map_err(|failure| failure.while_("replacing its canary pods").on_object(&set.id))?;
        if !has_started {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Deletes the canary pods, after the old templates are back.
pub(crate) async fn take_back(locked: &Locked, canary: &Canary) -> Result<(), Error> {
    let give_up = Instant::now() + CONTROLLER_LAG;
    for set in &canary.daemon_sets {
        let failed = |failure: Failure| failure.while_("replacing its canary pods").on_object(&set.id);
        let Some(live) = observed(&locked.cx, &set.id, give_up).await.map_err(failed)? else { continue };
        let mut pods = outdated(&locked.cx, set, &live).await.map_err(failed)?;
        pods.retain(|pod| is_taken_back(pod, set, canary.stage, health::is_on_delete(&live)));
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

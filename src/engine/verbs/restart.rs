//! Replacing an addon's pods.

use std::collections::HashSet;

use crate::cluster::{Failure, OwnedPods, node_path};
use crate::engine::Engine;
use crate::engine::execute::replace_pods::{PodReplacer, Workload};
use crate::engine::model::{AddonState, Context, DEFAULT_CONCURRENCY, RestartOptions};
use crate::engine::observe::pods;
use crate::engine::survey::inventory::{self, Depth};
use crate::engine::survey::journal;
use crate::error::{Error, ErrorKind};
use crate::health::{self, Pod};
use crate::identity::ObjectRef;
use crate::report::{Action, AddonReport, Event, ObjectReport, Outcome, Report};

impl Engine {
    /// Replaces the pods of an addon's DaemonSets, Deployments, StatefulSets and ReplicaSets, so that their init
    /// containers run again. They go one at a time, and the first whose replacement is not ready in time ends the call.
    ///
    /// ```no_run
    /// # async fn example(engine: addon_channels::Engine) -> Result<(), addon_channels::Error> {
    /// let options = addon_channels::RestartOptions::new().node("worker-3");
    /// let report = engine.restart("networking.flannel", &options).await.into_result()?;
    /// # Ok(()) }
    /// ```
    pub async fn restart(&self, addon: &str, options: &RestartOptions) -> Report {
        // It takes no lock: a restart can last an hour, and must not keep a fix from being applied meanwhile.
        let cx = self.context(DEFAULT_CONCURRENCY);
        let outcome = match journal::find_addon(&cx, addon).await {
            Ok(state) => Ok(Box::pin(restart(&cx, &state, options)).await),
            Err(error) => Err(error),
        };
        Report::of_one(outcome, cx.warnings())
    }
}

async fn restart(cx: &Context, state: &AddonState, options: &RestartOptions) -> AddonReport {
    let addon = state.id.name.as_str();
    let mut report = AddonReport::new(addon, &state.id.namespace, Outcome::Current);
    report.installed = state.record.clone();
    cx.emit(Event::AddonStarted { addon });
    let targets = targets(cx, state, options.node.as_deref()).await.unwrap_or_else(|error| {
        report.fail(error);
        Vec::new()
    });
    for target in &targets {
        let mut replacer = PodReplacer::new(cx, target, options.node.as_deref());
        for pod in &target.pods {
            let object = ObjectRef::new("v1", "Pod", target.workload.namespace.as_deref(), &pod.name);
            let done = if report.error.is_some() {
                ObjectReport::skipped(&object, "the restart stopped at an earlier pod")
            } else if options.node.is_none() && is_on_a_lost_node(cx, pod).await {
                cx.warn(format!("{object} stays: its node does not report, so no replacement could start there"));
                ObjectReport::skipped(&object, "its node does not report")
            } else if options.dry_run {
                report.outcome = Outcome::Due;
                ObjectReport::new(&object, Action::Recreated)
            } else {
                report.outcome = Outcome::Restarted;
                let replaced = replacer.replace(addon, pod, options).await;
                replaced.map_or_else(
                    |error| ObjectReport::failed(&object, error),
                    |()| ObjectReport::new(&object, Action::Recreated),
                )
            };
            if let Some(error) = &done.error {
                report.fail(error.clone());
            }
            if !options.dry_run {
                cx.emit(Event::ObjectFinished { addon, report: &done });
            }
            report.objects.push(done);
        }
    }
    cx.emit(Event::AddonFinished { report: &report });
    report
}

async fn targets(cx: &Context, state: &AddonState, node: Option<&str>) -> Result<Vec<Workload>, Error> {
    if state.journal.open.as_ref().is_some_and(|entry| entry.active_canary().is_some()) {
        let error = Error::new(ErrorKind::Config, "it has a canary, and each new pod would run the untried release");
        return Err(error.with_hint("Wait for the canary, or end it with `channels approve` or `channels rollback`"));
    }
    let mut targets = Vec::new();
    let mut taken = HashSet::new();
    for workload in inventory::of(cx, state, None, Depth::Labels).await?.current {
        // A Job's pods are there to finish, and a bare pod would never come back.
        if !health::has_pods(workload.group_kind()) || workload.kind == "Job" {
            continue;
        }
        let blame = |failure: Failure| failure.while_("finding its pods").on_object(&workload);
        let Some(live) = cx.read(&workload).await.map_err(blame)? else { continue };
        let owned = OwnedPods::of(&cx.api, &workload, &live).await.map_err(blame)?;
        let wanted = node.map_or_else(|| owned.clone(), |node| owned.on_node(node));
        let mut pods = wanted.pods(&cx.api).await.map_err(blame)?;
        pods.retain(|pod| !pod.finished && !pod.terminating);
        pods.retain(|pod| taken.insert(pod.uid.clone()));
        // Unready pods go first. If no new pod can start, the restart then stops before it has deleted a working one.
        pods.sort_by(|one, other| (one.ready, &one.name).cmp(&(other.ready, &other.name)));
        targets.push(Workload { workload, owned, pods });
    }
    if targets.is_empty() {
        let error =
            Error::new(ErrorKind::NotFound, "it has no DaemonSet, Deployment, StatefulSet or ReplicaSet to restart");
        return Err(error.with_hint("`channels status` shows whether objects are missing"));
    }
    if taken.is_empty() {
        if let Some(node) = node
            && cx.api.metadata(&node_path(node)).await?.is_none()
        {
            let error = Error::new(ErrorKind::NotFound, format!("there is no node named {node}"));
            return Err(error.with_hint("`kubectl get nodes` lists them"));
        }
        cx.warn(format!("{} has no pods{}", state.id.name, node.map(|node| format!(" on {node}")).unwrap_or_default()));
    }
    Ok(targets)
}

/// Whether the pod is unready on a Node that has stopped reporting. A Node that is merely not ready does not count: it
/// may lack its network plugin, which is just what a restart can fix.
async fn is_on_a_lost_node(cx: &Context, pod: &Pod) -> bool {
    !pod.ready && pods::node(cx, pod).await.is_some_and(|node| health::is_silent_node(&node))
}

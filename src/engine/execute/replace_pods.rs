//! Deleting a workload's pods one by one, and seeing each replaced.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use serde_json::Value;

use crate::cluster::{Failure, Lock, OwnedPods, Watch, WatchEvent, pod_path};
use crate::engine::model::{Context, RestartOptions};
use crate::engine::observe::pods;
use crate::error::{Error, ErrorKind};
use crate::health::Pod;
use crate::identity::ObjectRef;
use crate::report::Event;
use crate::text::printable;

/// A workload, and those of its pods that are to go.
pub(crate) struct Workload {
    pub workload: ObjectRef,
    pub owned: OwnedPods,
    pub pods: Vec<Pod>,
}

type PodFilter<'a> = Box<dyn Fn(&Value) -> Option<Pod> + Send + Sync + 'a>;

/// Follows one workload's pods while they are replaced.
pub(crate) struct PodReplacer<'a> {
    cx: &'a Context,
    target: &'a Workload,
    watch: Watch<'a, PodFilter<'a>>,
    pods: HashMap<String, Pod>,
    /// The UIDs of the old pods, and of new ones that have been counted as a replacement.
    counted: HashSet<String>,
    replaced: usize,
}

impl<'a> PodReplacer<'a> {
    /// With `node`, only the pods on that Node are replaced.
    pub fn new(cx: &'a Context, target: &'a Workload, node: Option<&str>) -> Self {
        let member: PodFilter<'a> = Box::new(|pod| target.owned.member(pod));
        let listing = match node {
            Some(node) if target.workload.kind == "DaemonSet" => target.owned.on_node(node).listing(),
            _ => target.owned.listing(),
        };
        let watch = Watch::new(&cx.api, listing, member);
        let counted = target.pods.iter().map(|pod| pod.uid.clone()).collect();
        Self { cx, target, watch, pods: HashMap::new(), counted, replaced: 0 }
    }

    /// Deletes `old` and waits until a new pod in its place is ready. On a named node, it waits only if asked to.
    pub async fn replace(&mut self, addon: &str, old: &Pod, options: &RestartOptions) -> Result<(), Error> {
        let (cx, workload) = (self.cx, &self.target.workload);
        Lock::waive(&cx.api).delete(&pod_path(workload, &old.name), &old.uid).await?;
        if options.node.is_some() && !options.wait {
            return Ok(());
        }
        let detail = format!("{workload}: waiting for a pod in the place of {}", printable(&old.name));
        cx.emit(Event::WaitingForHealth {
            addon,
            healthy: self.replaced,
            total: self.target.pods.len(),
            detail: &detail,
        });
        match tokio::time::timeout(options.timeout, self.until_replaced(old)).await {
            Ok(ended) => ended.map_err(|failure| failure.while_("watching for its replacement")),
            Err(_) => self.look_once_more(old, options.timeout).await,
        }
    }

    async fn until_replaced(&mut self, old: &Pod) -> Result<(), Failure> {
        while !self.count_replacement(old) {
            match self.watch.next().await? {
                WatchEvent::Listed(pods) => self.set_pods(pods),
                WatchEvent::Written(pod) => drop(self.pods.insert(pod.uid.clone(), pod)),
                WatchEvent::Deleted(pod) => drop(self.pods.remove(&pod.uid)),
            }
        }
        Ok(())
    }

    async fn look_once_more(&mut self, old: &Pod, timeout: Duration) -> Result<(), Error> {
        let pods = self.target.owned.pods(&self.cx.api).await;
        self.set_pods(pods.map_err(|failure| failure.while_("looking for its replacement"))?);
        if self.count_replacement(old) {
            return Ok(());
        }
        let successor = self.successors(old).next().cloned();
        let why = match successor {
            Some(successor) => pods::describe(self.cx, &successor).await,
            None if self.pods.contains_key(&old.uid) => "it has not stopped".into(),
            None => format!("{} has made no new pod", self.target.workload),
        };
        let message = format!("it was deleted, and has no ready replacement after {timeout:?}: {why}");
        let hint =
            "The remaining pods were left alone. Cure this, or allow more time with --timeout, and restart again";
        Err(Error::new(ErrorKind::Unhealthy, message).with_hint(hint))
    }

    fn set_pods(&mut self, pods: Vec<Pod>) {
        self.pods = pods.into_iter().map(|pod| (pod.uid.clone(), pod)).collect();
    }

    /// If `old` has a ready replacement, counts that pod as used and returns `true`.
    fn count_replacement(&mut self, old: &Pod) -> bool {
        let Some(uid) = self.successors(old).find(|pod| pod.ready).map(|pod| pod.uid.clone()) else { return false };
        self.replaced += 1;
        self.counted.insert(uid)
    }

    /// The new pods that could be the replacement of `old`.
    fn successors(&self, old: &Pod) -> impl Iterator<Item = &Pod> {
        let takes_its_place = |pod: &Pod| match self.target.workload.kind.as_str() {
            "DaemonSet" => pod.node == old.node,
            "StatefulSet" => pod.name == old.name,
            _ => true,
        };
        self.pods
            .values()
            .filter(move |pod| !pod.terminating && !self.counted.contains(&pod.uid) && takes_its_place(pod))
    }
}

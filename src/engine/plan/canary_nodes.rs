//! Choosing the DaemonSets and Nodes of a canary, before anything is written.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use crate::channel::Selector;
use crate::cluster::{Call, OwnedPods};
use crate::engine::machine::canary::{CanaryNode, choose};
use crate::engine::model::{Change, ChangeSet, Context, ObjectChange, Plan, PodChange, Strategy};
use crate::engine::rules::kinds::DAEMON_SET;
use crate::engine::rules::placement::starts_on;
use crate::engine::survey::journal;
use crate::error::{Error, ErrorKind};
use crate::health::{self, Node, Pod};
use crate::identity::ObjectRef;
use crate::policy::CanaryTerms;
use crate::state::{Canary, CanarySet, JournalEntry};

/// What the entry's canary does to the update strategy of the object `id`.
pub(crate) fn strategy(entry: &JournalEntry, id: &ObjectRef) -> Option<Strategy> {
    if !entry.is_in_canary() {
        return None;
    }
    let mut sets = entry.canary.as_ref()?.daemon_sets.iter();
    sets.find(|set| set.id.key() == id.key() && !set.is_on_delete)?;
    Some(if entry.active_canary().is_some() { Strategy::OnDelete } else { Strategy::Restored })
}

/// Chooses the DaemonSets and Nodes for the canary that the journal entry asks for. Removes the canary from the entry
/// if there is nothing to try.
pub(crate) async fn assign(cx: &Context, set: &mut ChangeSet) -> Result<(), Error> {
    let asked = set.intent.entry.active_canary().filter(|canary| canary.daemon_sets.is_empty());
    let Some(Canary { terms, .. }) = asked.cloned() else { return Ok(()) };
    let name = set.intent.name().to_owned();
    if set.allows_partial && set.refusals().next().is_some() {
        cx.warn(format!("addon {name}: a release that is applied in part is not tried on canaries"));
        set.intent.entry.canary = None;
        return Ok(());
    }
    // If an earlier canary could not be rolled back, the live pod templates are still untried. Their DaemonSets need a
    // canary even if this release does not change them.
    let earlier = set.intent.addon.journal.open.as_ref().filter(|entry| entry.is_in_canary());
    let earlier = earlier.and_then(|entry| entry.canary.as_ref());
    let earlier = earlier.map(|canary| canary.daemon_sets.clone()).unwrap_or_default();
    let has_lost_journal = set.intent.addon.pending.is_some() && set.intent.addon.journal.open.is_none();
    let tried_on = journal::load(cx, &set.intent.addon.id).await?.body.canary_nodes;
    let chooser = Chooser { cx, addon: &name, terms: &terms, tried_on: &tried_on };
    let mut daemon_sets = Vec::new();
    for one in set.changes.iter().filter(|one| one.object.id.group_kind() == DAEMON_SET) {
        let earlier = earlier.iter().find(|set| set.id.key() == one.object.id.key());
        let is_untried =
            |it: &PodChange| it.changes_template || earlier.is_some() || has_lost_journal && it.was_on_delete;
        let Some(pod_change) = one.pod_change.filter(is_untried) else { continue };
        let chosen =
            chooser.set(one, pod_change, earlier.is_some()).await.map_err(|error| error.on_object(&one.object.id))?;
        daemon_sets.extend(chosen.map(|set| CanarySet { nodes: set.nodes.clone(), ..earlier.unwrap_or(&set).clone() }));
    }
    if daemon_sets.is_empty() && set.writes() {
        cx.warn(format!(
            "addon {name}: this release gets no canary, and needs no promotion: a canary covers only DaemonSets \
             whose running pods the release changes"
        ));
    }
    set.intent.entry.canary = (!daemon_sets.is_empty()).then(|| Canary { terms, daemon_sets, ..Canary::default() });
    Ok(())
}

struct Chooser<'a> {
    cx: &'a Context,
    addon: &'a str,
    terms: &'a CanaryTerms,
    tried_on: &'a [String],
}

/// A Node that runs the DaemonSet now.
struct Running {
    candidate: CanaryNode,
    takes_new_pod: bool,
    is_selected: bool,
}

impl Chooser<'_> {
    /// Chooses the Nodes for one DaemonSet. Returns `None` if it runs nowhere, and so has no pod to protect.
    async fn set(
        &self,
        one: &ObjectChange,
        pod_change: PodChange,
        has_untried_template: bool,
    ) -> Result<Option<CanarySet>, Error> {
        let (cx, id) = (self.cx, &one.object.id);
        let Some(live) = cx.read(id).await? else { return Ok(None) };
        let selector = Selector::parse(&self.terms.node_selector).map_err(|why| Error::new(ErrorKind::Config, why))?;
        let owned = OwnedPods::of(&cx.api, id, &live).await?;
        let pods = owned.pods(&cx.api).await?;
        // A Node that has run the restored pod has recovered from an earlier canary, whatever became of it afterwards.
        let is_restored = |pod: &&Pod| !has_untried_template && pod.was_last_seen_ready && !owned.is_outdated(pod);
        let mut tried_on = self.tried_on.to_vec();
        for pod in pods.iter().filter(is_restored) {
            tried_on.retain(|node| pod.node.as_ref() != Some(node));
        }
        let is_ready_on: HashMap<_, _> = pods.into_iter().filter_map(|pod| Some((pod.node?, pod.ready))).collect();
        let is_wanted = live["status"]["desiredNumberScheduled"].as_i64() > Some(0);
        let manifest = one.object.value();
        let mut selects_a_node = self.terms.node_selector.is_empty();
        let running = |node: &Value| {
            let node = Node::from(node);
            let is_selected = selector.matches(&node.labels);
            selects_a_node |= is_selected;
            // A Node whose pod is being replaced right now counts too. Otherwise its OS and architecture might get no
            // canary.
            let is_ready = is_ready_on.get(&node.name);
            let runs = is_ready.is_some() || is_wanted && starts_on(&live["spec"]["template"]["spec"], &node);
            (runs && !node.is_leaving).then(|| Running {
                candidate: CanaryNode::new(&node, is_ready == Some(&true)),
                takes_new_pod: starts_on(&manifest["spec"]["template"]["spec"], &node),
                is_selected,
            })
        };
        let listed = cx.api.list_objects(Call::get("/api/v1/nodes"), running).await;
        let (mut running, _) = listed.map_err(|failure| failure.while_("listing Nodes for the canary"))?;
        if running.is_empty() && selects_a_node {
            return Ok(None);
        }
        let has_pods = !running.is_empty();
        running.retain(|node| node.takes_new_pod);
        if has_pods && running.is_empty() {
            let message = "its new pods could start on none of the Nodes that run it now, so it cannot have a canary";
            let hint = "Check its nodeSelector, affinity and tolerations, or set canary: none for this upgrade";
            return Err(Error::new(ErrorKind::Config, message).with_hint(hint));
        }
        let (candidates, others): (Vec<_>, Vec<_>) = running.into_iter().partition(|node| node.is_selected);
        if candidates.is_empty() {
            let message =
                format!("the canary's nodeSelector {} matches no Node that runs it", self.terms.node_selector);
            return Err(Error::new(ErrorKind::Config, message).with_hint("Label a Node, or change the policy"));
        }
        if matches!(one.change, Change::Planned(Plan::Recreate(_))) {
            let message = "it has to be recreated, which replaces all its pods at once, so it cannot have a canary";
            return Err(Error::new(ErrorKind::Immutable, message).with_hint("Set canary: none for this upgrade"));
        }
        let platforms =
            |nodes: &[Running]| -> BTreeSet<_> { nodes.iter().map(|it| it.candidate.platform.clone()).collect() };
        for platform in platforms(&others).difference(&platforms(&candidates)) {
            cx.warn(format!("addon {}: the canary's nodeSelector leaves {id} untried on {platform}", self.addon));
        }
        Ok(Some(CanarySet {
            id: id.clone(),
            nodes: choose(candidates.into_iter().map(|it| it.candidate).collect(), self.terms.nodes, &tried_on),
            // If the live template is already the untried one, the pods that were made from it are canaries too.
            generation: health::template_generation(&live) - i64::from(!pod_change.changes_template),
            is_on_delete: pod_change.is_on_delete,
        }))
    }
}

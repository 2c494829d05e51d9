//! On which Nodes is a release tried first, and has it passed?

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::health::{Node, Pod};
use crate::identity::ObjectRef;
use crate::policy::CanaryTerms;
use crate::report::{CanaryStage, CanaryStatus};
use crate::state::{Canary, CanarySet, CanaryState, JournalEntry, Phase, PodMarks};
use crate::text::timestamp;

/// The most pods that [`marks`] records. They are stored in an annotation, so their size is limited.
const MOST_MARKS: usize = 500;

/// A Node on which a canary could run. There may be thousands, so it has only what [`choose`] needs.
#[derive(Clone, Debug)]
pub(crate) struct CanaryNode {
    pub name: String,
    pub platform: String,
    is_silent: bool,
    is_ready: bool,
    is_cordoned: bool,
    is_control_plane: bool,
    has_ready_pod: bool,
}

impl CanaryNode {
    pub fn new(node: &Node, has_ready_pod: bool) -> Self {
        Self {
            name: node.name.clone(),
            platform: node.platform(),
            is_silent: node.is_silent,
            is_ready: node.is_ready(),
            is_cordoned: node.is_cordoned,
            is_control_plane: node.is_control_plane(),
            has_ready_pod,
        }
    }
}

/// Chooses up to `count` Nodes for each operating system and architecture. Nodes that have not recovered from an
/// `earlier` canary come first, so that a series of bad releases does not break ever more Nodes.
pub(crate) fn choose(candidates: Vec<CanaryNode>, count: usize, earlier: &[String]) -> Vec<String> {
    let (damaged, mut others): (Vec<_>, Vec<_>) =
        candidates.into_iter().partition(|it| earlier.contains(&it.name) && !(it.is_ready && it.has_ready_pod));
    // A Node that has stopped reporting would start no pod, and so would fail every release.
    if others.iter().chain(&damaged).any(|it| !it.is_silent) {
        others.retain(|it| !it.is_silent);
    }
    // Unready Nodes are chosen only if none is ready, as when the release is the fix for a broken network.
    let with_ready: BTreeSet<_> = others.iter().filter(|it| it.is_ready).map(|it| it.platform.clone()).collect();
    others.retain(|it| it.is_ready || !with_ready.contains(&it.platform));
    others.sort_by_cached_key(|it| (it.is_cordoned, !it.has_ready_pod, it.is_control_plane, it.name.clone()));
    let mut platforms: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for CanaryNode { name, platform, .. } in damaged.into_iter().chain(others) {
        platforms.entry(platform).or_default().push(name);
    }
    platforms.into_values().flat_map(|names| names.into_iter().take(count)).collect()
}

/// A snapshot of one DaemonSet's canary pods. `nodes` has the chosen Nodes, except any that are gone, and those of the
/// other pods that are to be judged.
pub(crate) struct Look<'a> {
    pub set: &'a CanarySet,
    pub pods: Vec<Pod>,
    pub nodes: HashMap<String, Node>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Judgement {
    /// Holds a description of what is being waited for.
    Pending(String),
    AwaitsPromotion,
    /// This phase has gone well.
    Passed,
    Failed(ObjectRef, String),
    /// This chosen Node no longer exists, or is being shut down. That says nothing about the release.
    NodeGone(String),
}

/// Judges the current phase of the `entry`'s canary. `terms` is `None` if the policy no longer asks for a canary. It
/// then passes or fails at once, on what has been seen so far.
pub(crate) fn judge(entry: &JournalEntry, terms: Option<&CanaryTerms>, looks: &[Look<'_>], now: i64) -> Judgement {
    let Some(canary) = entry.active_canary() else { return Judgement::Passed };
    let mut pending = None;
    for look in looks {
        let trial = Trial { entry, canary, terms: terms.unwrap_or(&canary.terms), look, now };
        let checks: Vec<_> = match terms {
            Some(_) => trial.of_pods().chain(look.set.nodes.iter().filter_map(|it| trial.of_chosen_node(it))).collect(),
            None => trial.of_pods().filter(Result::is_err).chain(faults(entry, look)).collect(),
        };
        for check in checks {
            match check {
                Err(why) => return Judgement::Failed(look.set.id.clone(), why),
                Ok(what) => _ = pending.get_or_insert(format!("{}: {what}", look.set.id)),
            }
        }
    }
    let gone = looks.iter().find_map(|look| look.set.nodes.iter().find(|name| !look.stays(name)));
    if terms.is_some()
        && let Some(name) = gone
    {
        return Judgement::NodeGone(name.clone());
    }
    if let Some(what) = pending {
        return Judgement::Pending(what);
    }
    if let Some(terms) = terms
        && entry.phase == Phase::Soaking
        && !canary.is_approved
    {
        if is_soaking(canary, terms, now) {
            let end = timestamp(soak_end(canary, terms));
            return Judgement::Pending(format!("the canary pods have to stay ready until {end}"));
        }
        if terms.needs_approval {
            return Judgement::AwaitsPromotion;
        }
    }
    Judgement::Passed
}

/// `Ok` describes something that is still being waited for, and `Err` something that fails the release.
type PodCheck = Result<String, String>;

/// The pods and Nodes that show a fault now, whether or not their timeout has run out.
fn faults(entry: &JournalEntry, look: &Look<'_>) -> Vec<PodCheck> {
    let has_fault = |(pod, node): &(&Pod, &Node)| pod.has_fault() || node.has_failed_since(entry.time);
    look.counted(entry.time).filter(has_fault).filter_map(|(pod, node)| trouble(entry, pod, node)).map(Err).collect()
}

fn trouble(entry: &JournalEntry, pod: &Pod, node: &Node) -> Option<String> {
    let named = pod.diagnosis(node.os());
    if !pod.ready {
        return Some(named);
    }
    node.has_failed_since(entry.time).then(|| format!("{named} is ready, but its Node is not"))
}

impl Look<'_> {
    /// The canary pods that are judged. One on a Node that was not chosen is ignored if the Node has an excuse. On a
    /// chosen Node that is leaving, only a crash counts.
    fn counted(&self, began: i64) -> impl Iterator<Item = (&Pod, &Node)> {
        let placed = self.pods.iter().filter_map(|pod| Some((pod, self.nodes.get(pod.node.as_ref()?)?)));
        placed.filter(|(pod, _)| !pod.terminating).filter(move |(pod, node)| {
            if self.is_chosen(node) {
                !node.is_leaving || pod.has_fault() && pod.restarts > 0
            } else {
                !node.excuse(began).is_some_and(|excuse| excuse.covers(pod))
            }
        })
    }

    fn stays(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(|node| !node.is_leaving)
    }

    fn is_chosen(&self, node: &Node) -> bool {
        self.set.nodes.contains(&node.name)
    }
}

struct Trial<'a> {
    entry: &'a JournalEntry,
    canary: &'a Canary,
    terms: &'a CanaryTerms,
    look: &'a Look<'a>,
    now: i64,
}

impl Trial<'_> {
    fn of_pods(&self) -> impl Iterator<Item = PodCheck> {
        self.look.counted(self.entry.time).filter_map(|(pod, node)| self.of_pod(pod, node))
    }

    fn of_chosen_node(&self, name: &str) -> Option<PodCheck> {
        if !self.look.stays(name) {
            return None;
        }
        let is_soaking = self.entry.phase == Phase::Soaking;
        let is_original = |pod: &Pod| self.canary.pods.contains_key(&pod.uid) || pod.created < self.canary.since;
        match self.look.counted(self.entry.time).find(|(_, node)| node.name == name) {
            Some((pod, _)) if !is_soaking || is_original(pod) => None,
            _ if is_soaking => Some(Err(format!("the canary pod on node {name} went away during the soak"))),
            _ => Some(self.within_timeout(self.canary.since, format!("there is no new pod on node {name}"))),
        }
    }

    fn of_pod(&self, pod: &Pod, node: &Node) -> Option<PodCheck> {
        let named = pod.diagnosis(node.os());
        let trouble = trouble(self.entry, pod, node);
        let since = self.canary.since;
        if self.entry.phase != Phase::Soaking {
            // A pod that keeps being recreated must not extend the deadline for ever.
            let start = pod.created.clamp(since, since.saturating_add_unsigned(self.terms.timeout.as_secs()));
            return trouble.map(|trouble| self.within_timeout(start, trouble));
        }
        let during_soak = |what: String| Some(Err(format!("during the soak: {what}")));
        match (self.canary.pods.get(&pod.uid), trouble) {
            (Some(_), Some(trouble)) => during_soak(trouble),
            (Some((restarts, _)), None) if *restarts != pod.restarts => during_soak(format!("{named} restarted")),
            (Some((_, ready_since)), None) if *ready_since != pod.ready_since => {
                during_soak(format!("{named} was unready for a while"))
            }
            (None, trouble) if pod.restarts > 0 && pod.created >= since => {
                during_soak(trouble.unwrap_or(format!("{named} restarted")))
            }
            (None, Some(trouble)) => {
                // In a cluster that keeps growing there is always a pod that is merely starting.
                let is_awaited = pod.has_fault() || pod.created <= soak_end(self.canary, self.terms);
                let check = self.within_timeout(pod.created, trouble);
                (is_awaited || check.is_err()).then_some(check)
            }
            (_, None) => None,
        }
    }

    fn within_timeout(&self, start: i64, what: String) -> PodCheck {
        let timeout = self.terms.timeout;
        let is_late = self.now > start.saturating_add_unsigned(timeout.as_secs());
        if is_late { Err(format!("not ready after {timeout:?}: {what}")) } else { Ok(what) }
    }
}

fn soak_end(canary: &Canary, terms: &CanaryTerms) -> i64 {
    canary.since.saturating_add_unsigned(terms.soak.as_secs())
}

/// The clock is read in whole seconds, so the last second counts as part of the soak.
fn is_soaking(canary: &Canary, terms: &CanaryTerms, now: i64) -> bool {
    !terms.soak.is_zero() && now <= soak_end(canary, terms)
}

/// Records the ready pods' restart counts and ready times, so that a later check can tell if one restarted or was
/// unready in between. Pods on the chosen Nodes come first.
pub(crate) fn marks(looks: &[Look<'_>], began: i64) -> PodMarks {
    let counted = looks.iter().flat_map(|look| look.counted(began).map(|(pod, node)| (!look.is_chosen(node), pod)));
    let mut pods: Vec<_> = counted.filter(|(_, pod)| pod.ready).collect();
    pods.sort_by_key(|(is_extra, _)| *is_extra);
    pods.into_iter()
        .take(MOST_MARKS)
        .map(|(_, pod)| (pod.uid.clone(), (pod.restarts, pod.ready_since.clone())))
        .collect()
}

/// Whether we delete the outdated `pod` when the canary is rolled back. If the DaemonSet has rolling updates, ready
/// pods on other Nodes are left for its controller to replace gradually: after a promotion, they may be all of its
/// pods.
pub(crate) fn is_deleted_in_rollback(pod: &Pod, set: &CanarySet, stage: CanaryState, is_on_delete: bool) -> bool {
    let is_chosen = pod.node.as_ref().is_some_and(|node| set.nodes.contains(node));
    let is_canary = pod.revision.parse::<i64>().is_ok_and(|generation| generation > set.generation);
    is_canary && (is_chosen || !pod.ready || is_on_delete && stage == CanaryState::Trying)
}

/// The canary's progress according to the journal, if the entry has one that has not passed yet.
pub(crate) fn status(entry: &JournalEntry, terms: Option<&CanaryTerms>, now: i64) -> Option<CanaryStatus> {
    let canary = entry.active_canary()?;
    let terms = terms.unwrap_or(&canary.terms);
    let (stage, until) = match entry.phase {
        Phase::Soaking if terms.needs_approval && !canary.is_approved && !is_soaking(canary, terms, now) => {
            (CanaryStage::AwaitingPromotion, None)
        }
        Phase::Soaking => (CanaryStage::Soaking, Some(soak_end(canary, terms))),
        Phase::Canary => (CanaryStage::Starting, Some(canary.since.saturating_add_unsigned(terms.timeout.as_secs()))),
        _ => (CanaryStage::Starting, None),
    };
    let nodes: BTreeSet<_> = canary.daemon_sets.iter().flat_map(|set| set.nodes.clone()).collect();
    Some(CanaryStatus { stage, nodes: nodes.into_iter().collect(), until: until.map(timestamp) })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    fn node(name: &str, os: &str, ready: &str) -> Node {
        let ready = json!({"type": "Ready", "status": ready, "lastTransitionTime": "1970-01-01T00:01:00Z"});
        Node::from(
            &json!({"metadata": {"name": name, "labels": {"kubernetes.io/os": os}}, "status": {"conditions": [ready]}}),
        )
    }

    #[test]
    fn ready_nodes_of_each_platform_are_chosen_first() {
        for (nodes, count, expected) in [
            (&[("a", "linux", "True"), ("b", "linux", "True"), ("w", "windows", "True")][..], 1, &["a", "w"][..]),
            (&[("a", "linux", "False"), ("b", "linux", "True")], 2, &["b"]),
            (&[("a", "linux", "False"), ("b", "linux", "False")], 1, &["a"]),
            (&[("a", "linux", "True"), ("w", "windows", "Unknown")], 1, &["a"]),
        ] {
            let nodes: Vec<_> = nodes.iter().map(|(name, os, ready)| node(name, os, ready)).collect();
            assert_eq!(choose(nodes.iter().map(|node| CanaryNode::new(node, true)).collect(), count, &[]), expected);
        }
    }

    #[test]
    fn the_node_of_an_earlier_attempt_is_used_again_until_it_has_recovered() {
        for (status, has_ready_pod, count, expected) in [
            ("True", true, 1, &["a"][..]),
            ("True", false, 1, &["b"]),
            ("False", true, 2, &["b", "a"]),
            ("Unknown", false, 1, &["b"]),
        ] {
            let a = CanaryNode::new(&node("a", "linux", "True"), true);
            let b = CanaryNode::new(&node("b", "linux", status), has_ready_pod);
            assert_eq!(choose(vec![a, b], count, &["b".into()]), expected);
        }
    }

    struct World {
        entry: JournalEntry,
        terms: Option<CanaryTerms>,
        pods: Vec<Pod>,
        nodes: Vec<Node>,
    }

    impl World {
        /// The phase began at second 100, with a timeout of 10 s and a soak of 20 s. Node `a` is chosen.
        fn new(phase: Phase) -> Self {
            let [soak, timeout] = [20, 10].map(Duration::from_secs);
            let terms = CanaryTerms { soak, timeout, ..CanaryTerms::default() };
            let pods = [("a".into(), (0, String::new()))].into();
            let canary = Canary { terms: terms.clone(), since: 100, pods, ..Canary::default() };
            Self {
                entry: JournalEntry { phase, canary: Some(canary), ..JournalEntry::default() },
                terms: Some(terms),
                pods: vec![pod("a", 99, true)],
                nodes: vec![node("a", "linux", "True"), node("b", "linux", "True")],
            }
        }
    }

    fn pod(node: &str, created: i64, ready: bool) -> Pod {
        let status = json!({"conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}]});
        Pod { created, ..Pod::from(&json!({"metadata": {"uid": node}, "spec": {"nodeName": node}, "status": status})) }
    }

    #[test]
    fn has_the_canary_passed() {
        use Phase::{Canary as Starting, Soaking};
        type Row = (Phase, fn(&mut World), i64, &'static str);
        let manual: fn(&mut World) = |it| it.terms.as_mut().unwrap().needs_approval = true;
        fn leave(world: &mut World) {
            (world.nodes[0].is_leaving, world.nodes[0].is_silent, world.pods[0].ready) = (true, true, false);
        }
        let table: [Row; 25] = [
            (Starting, leave, 500, "NodeGone"),
            (Soaking, leave, 101, "NodeGone"),
            (Starting, |_| (), 500, "Passed"),
            (Starting, |it| it.pods.clear(), 110, "Pending"),
            (Starting, |it| it.pods.clear(), 111, "no new pod"),
            (Starting, |it| it.pods[0] = pod("a", 105, false), 115, "Pending"),
            (Starting, |it| it.pods[0] = pod("a", 120, false), 121, "not ready after 10s"),
            (Starting, |it| it.pods[0].restarts = 2, 101, "Passed"),
            (Starting, |it| it.nodes[0] = node("a", "linux", "False"), 111, "its Node is not"),
            (Starting, |it| it.nodes.clear(), 101, "NodeGone"),
            (Starting, |it| (it.terms, it.nodes[0]) = (None, node("a", "linux", "False")), 101, "its Node is not"),
            (Soaking, |it| (it.terms, it.pods[0].restarts) = (None, 1), 101, "restarted"),
            (Starting, |it| (it.terms, it.pods) = (None, Vec::new()), 101, "Passed"),
            (Soaking, |it| (it.terms, it.pods) = (None, Vec::new()), 101, "Passed"),
            (Soaking, |_| (), 120, "Pending"),
            (Soaking, |_| (), 121, "Passed"),
            (Soaking, manual, 121, "AwaitsPromotion"),
            (Soaking, |it| it.entry.canary.as_mut().unwrap().is_approved = true, 101, "Passed"),
            (Soaking, |it| it.pods[0].ready = false, 101, "during the soak"),
            (Soaking, |it| it.pods[0].restarts = 1, 500, "restarted"),
            (Soaking, |it| it.pods[0].ready_since = "later".into(), 500, "unready for a while"),
            (Soaking, |it| it.pods.clear(), 101, "went away"),
            (Soaking, |it| it.pods.push(pod("b", 118, false)), 125, "Pending"),
            (Soaking, |it| it.pods.push(pod("b", 118, false)), 129, "not ready after"),
            (Soaking, |it| it.pods.push(pod("b", 124, false)), 125, "Passed"),
        ];
        let id = ObjectRef::new("apps/v1", "DaemonSet", Some("a"), "b");
        let set = CanarySet { id, nodes: vec!["a".into()], generation: 1, is_on_delete: false };
        for (row, (phase, change, now, expected)) in table.into_iter().enumerate() {
            let mut world = World::new(phase);
            change(&mut world);
            let nodes = world.nodes.into_iter().map(|node| (node.name.clone(), node)).collect();
            let judgement =
                judge(&world.entry, world.terms.as_ref(), &[Look { set: &set, pods: world.pods, nodes }], now);
            let is_failure = !["Passed", "Pending", "AwaitsPromotion", "NodeGone"].contains(&expected);
            assert_eq!(matches!(judgement, Judgement::Failed(..)), is_failure, "row {row}: {judgement:?}");
            assert!(format!("{judgement:?}").contains(expected), "row {row}: {judgement:?}");
        }
    }
}

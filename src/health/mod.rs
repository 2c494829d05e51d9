//! Whether an object runs as its spec wants, by the rules of kstatus, and if not, why.

mod causes;
mod conditions;
mod kinds;
mod nodes;
mod observations;
mod pod;
mod webhooks;
mod workload;

pub(crate) use self::causes::{Symptom, Warning, cause_of_object, cause_of_pod, is_explained_by_events, last_words};
pub(crate) use self::conditions::Verdict;
pub(crate) use self::kinds::{assess, class_of_unused_claim, expires, is_healthy_by_existing, note};
pub(crate) use self::nodes::{Excuses, Node, Platform, affected_nodes, is_silent_node, without_excused};
pub(crate) use self::observations::{Observation, Observations};
pub(crate) use self::pod::{
    Crash, GENERATION, Pod, Steadiness, TEMPLATE_HASH, distinct_troubles, lacks_probe, secrets_of, unchanged_since,
};
pub(crate) use self::webhooks::{Webhook, has_ready_endpoint, webhooks_of};
pub(crate) use self::workload::{
    PodCounts, has_pods, is_observed, is_on_delete, partition, replica_failure, revision_label, selector,
    template_generation,
};

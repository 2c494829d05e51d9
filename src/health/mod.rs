//! Whether an object runs as its spec wants, by the rules of kstatus, and if not, why.

mod conditions;
mod kinds;
mod nodes;
mod pod;
mod rollout;
mod settling;
mod verdict;
mod workload;

pub(crate) use self::kinds::{assess, expires, is_healthy_by_existing, is_silent_node};
pub(crate) use self::nodes::{Node, without_excused};
pub(crate) use self::pod::{Pod, distinct_troubles, lacks_probe};
pub(crate) use self::rollout::{Observation, Rollout};
pub(crate) use self::settling::{Settling, Steadiness, time_to_settle};
pub(crate) use self::verdict::Verdict;
pub(crate) use self::workload::{has_pods, is_observed, is_on_delete, replica_failure, selector, template_generation};

//! What is risky about changing an object? Each answer comes from the live object and the one that an apply would
//! leave.

mod crds;
mod edits;
mod fields;
mod rights;
#[cfg(test)]
mod tests;
mod workloads;

use serde_json::Value;

pub(crate) use self::edits::{lost_edits, missing_parts, undone_removal};
pub(crate) use self::fields::changed_fields;
use crate::engine::rules::kinds::{CRD, NAMESPACE, data_lost_with};
use crate::identity::ObjectRef;
use crate::report::{Risk, RiskKind};

/// `live` is `None` for a new object.
pub(crate) fn of_change(id: &ObjectRef, live: Option<&Value>, foreseen: &Value, is_recreated: bool) -> Vec<Risk> {
    let mut risks = Vec::new();
    if is_recreated {
        risks.push(Risk::new(RiskKind::Recreation, "it cannot be changed in place"));
    }
    if let Some(live) = live {
        risks.extend(lost_edits(id, live, foreseen));
        risks.extend(workloads::restart(id, live, foreseen, is_recreated));
    }
    let live = live.unwrap_or(&Value::Null);
    risks.extend(workloads::images(id, live, foreseen));
    risks.extend(rights::gained(id, live, foreseen));
    risks.extend(crds::changed_versions(id, live, foreseen));
    risks.extend(crds::dropped_fields(id, live, foreseen));
    risks
}

pub(crate) fn of_deletion(id: &ObjectRef, live: &Value) -> Risk {
    let along = match data_lost_with(id, live) {
        Some(NAMESPACE) => "with everything in it".into(),
        Some(CRD) => {
            format!("with every {} in the cluster", live["spec"]["names"]["kind"].as_str().unwrap_or("resource"))
        }
        Some(_) => "with its data".into(),
        None => workloads::pods(id, live).map(|pods| format!("with {pods}")).unwrap_or_default(),
    };
    Risk::new(RiskKind::Deletion, along)
}

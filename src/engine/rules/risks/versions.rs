//! The versions that a CRD serves and stores.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::engine::rules::kinds::CRD;
use crate::identity::ObjectRef;
use crate::report::{Risk, RiskKind};
use crate::text::listed;

/// `live` is null for a new object.
pub(super) fn changed(id: &ObjectRef, live: &Value, foreseen: &Value) -> Option<Risk> {
    if id.group_kind() != CRD {
        return None;
    }
    let (before, after) = (versions(live, "served"), versions(foreseen, "served"));
    let (old_storage, new_storage) = (versions(live, "storage"), versions(foreseen, "storage"));
    let mut changes = Vec::new();
    for (verb, versions) in [("stops serving", &before - &after), ("starts serving", &after - &before)] {
        if !versions.is_empty() {
            changes.push(format!("{verb} {}", listed(versions, 10)));
        }
    }
    if old_storage != new_storage && !live.is_null() {
        changes.push(format!("stores {} in place of {}", listed(new_storage, 1), listed(old_storage, 1)));
    }
    (!changes.is_empty()).then(|| Risk::new(RiskKind::CrdVersion, changes.join("; ")))
}

fn versions<'a>(crd: &'a Value, flag: &str) -> BTreeSet<&'a str> {
    let all = crd["spec"]["versions"].as_array().into_iter().flatten();
    all.filter(|version| version[flag] == true).filter_map(|version| version["name"].as_str()).collect()
}

//! The versions that a CRD serves and stores, and their fields.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::engine::rules::kinds::CRD;
use crate::engine::rules::stored_versions::{fields_without_place, name, schema};
use crate::identity::ObjectRef;
use crate::json::items;
use crate::report::{Risk, RiskKind};
use crate::text::listed;

/// `live` is null for a new object.
pub(super) fn changed_versions(id: &ObjectRef, live: &Value, foreseen: &Value) -> Option<Risk> {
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

/// The server takes such a field out of every resource that has it, when that is next written.
pub(super) fn dropped_fields(id: &ObjectRef, live: &Value, foreseen: &Value) -> Vec<Risk> {
    if id.group_kind() != CRD {
        return Vec::new();
    }
    let of_version = |old: &Value| {
        let new = items(&foreseen["spec"]["versions"]).find(|new| new["name"] == old["name"])?;
        let fields = fields_without_place(schema(old), schema(new));
        let message = format!("{} loses {}", name(old), listed(fields.iter().map(|field| &field[1..]), 5));
        (!fields.is_empty()).then(|| Risk::new(RiskKind::CrdField, message))
    };
    items(&live["spec"]["versions"]).filter_map(of_version).collect()
}

fn versions<'a>(crd: &'a Value, flag: &str) -> BTreeSet<&'a str> {
    let all = items(&crd["spec"]["versions"]);
    all.filter(|version| version[flag] == true).filter_map(|version| version["name"].as_str()).collect()
}

//! The patches that change an object's content or its owners.

use serde_json::{Value, json};

use super::managed_fields::FieldsEntry;
use crate::json::pointer_to;

const OWNERS: &str = "/metadata/managedFields";

/// The steps of a JSON patch that turns `live` into `wanted`, apart from what the server keeps for itself.
pub(crate) fn difference(live: &Value, wanted: &Value) -> Vec<Value> {
    let names = [live, wanted].into_iter().filter_map(Value::as_object).flat_map(|object| object.keys());
    let top = names.filter(|name| !["metadata", "status"].contains(&name.as_str()));
    let mut pointers: Vec<_> = top.map(|name| pointer_to(name)).collect();
    pointers.extend(["labels", "annotations", "finalizers", "ownerReferences"].map(|name| format!("/metadata/{name}")));
    pointers.sort();
    pointers.dedup();
    let changed = pointers.iter().filter(|pointer| live.pointer(pointer) != wanted.pointer(pointer));
    changed.map(|pointer| json!({"op": "add", "path": pointer, "value": wanted.pointer(pointer)})).collect()
}

/// A merge patch that sets managedFields. It fails if the object's resourceVersion is no longer that of `seen`.
pub(crate) fn owners_patch(seen: &Value, entries: &[FieldsEntry]) -> Value {
    let entries: Vec<_> = entries.iter().map(FieldsEntry::to_json).collect();
    json!({"metadata": {"resourceVersion": seen["metadata"]["resourceVersion"], "managedFields": entries}})
}

/// A JSON patch that gives `live` the content of `wanted` and these `entries`, in one write.
///
/// Its `test` steps cover only the UID and what it replaces. So it fails if that has changed but, unlike a
/// resourceVersion precondition, not when a controller writes the status many times a second.
pub(crate) fn repair_patch(live: &Value, wanted: &Value, entries: &[FieldsEntry]) -> Value {
    let test = |pointer: &str, value: &Value| json!({"op": "test", "path": pointer, "value": value});
    let mut steps = vec![test("/metadata/uid", &live["metadata"]["uid"])];
    for change in difference(live, wanted) {
        let pointer = change["path"].as_str().unwrap_or_default();
        steps.push(test(pointer, live.pointer(pointer).unwrap_or(&Value::Null)));
        steps.push(change);
    }
    let Some(stored) = live["metadata"]["managedFields"].as_array() else {
        steps.push(owners_step(entries));
        return steps.into();
    };
    let mut new = entries.to_vec();
    // Go backwards, so that removing an entry does not shift the indexes that are still to come.
    for (index, entry) in stored.iter().enumerate().rev() {
        let parsed = FieldsEntry::from_json(entry);
        if let Some(same) = new.iter().position(|it| Some(it) == parsed.as_ref()) {
            new.remove(same);
        } else {
            let pointer = format!("{OWNERS}/{index}");
            steps.extend([test(&pointer, entry), json!({"op": "remove", "path": pointer})]);
        }
    }
    steps.extend(new.iter().map(|entry| json!({"op": "add", "path": format!("{OWNERS}/-"), "value": entry.to_json()})));
    steps.into()
}

/// Like [`repair_patch`], but with a resourceVersion precondition in place of the `test` steps.
pub(crate) fn strict_repair_patch(live: &Value, wanted: &Value, entries: &[FieldsEntry]) -> Value {
    let version =
        json!({"op": "add", "path": "/metadata/resourceVersion", "value": live["metadata"]["resourceVersion"]});
    difference(live, wanted).into_iter().chain([version, owners_step(entries)]).collect()
}

/// The step of a JSON patch that sets managedFields.
pub(crate) fn owners_step(entries: &[FieldsEntry]) -> Value {
    json!({"op": "add", "path": OWNERS, "value": entries.iter().map(FieldsEntry::to_json).collect::<Value>()})
}

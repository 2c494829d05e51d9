//! The patches that change an object's content or its owners.

use serde_json::{Value, json};

use super::entry::{Entry, entries_of};

/// The steps of a JSON patch that turns `live` into `wanted`, apart from what the server keeps for itself.
pub(crate) fn difference(live: &Value, wanted: &Value) -> Vec<Value> {
    let names = [live, wanted].into_iter().filter_map(Value::as_object).flat_map(|object| object.keys());
    let top = names.filter(|name| !["metadata", "status"].contains(&name.as_str()));
    let mut pointers: Vec<_> = top.map(|name| format!("/{}", name.replace('~', "~0").replace('/', "~1"))).collect();
    pointers.extend(["labels", "annotations", "finalizers", "ownerReferences"].map(|name| format!("/metadata/{name}")));
    pointers.sort();
    pointers.dedup();
    let changed = pointers.iter().filter(|pointer| live.pointer(pointer) != wanted.pointer(pointer));
    changed.map(|pointer| json!({"op": "add", "path": pointer, "value": wanted.pointer(pointer)})).collect()
}

/// A merge patch that sets managedFields, on condition that the object is still as `seen`.
pub(crate) fn owners_patch(seen: &Value, entries: &[Entry]) -> Value {
    let entries: Vec<_> = entries.iter().map(Entry::to_json).collect();
    json!({"metadata": {"resourceVersion": seen["metadata"]["resourceVersion"], "managedFields": entries}})
}

/// Whether two objects agree in the entries that a repair may touch.
pub(crate) fn have_same_owners(one: &Value, other: &Value) -> bool {
    ownership(one) == ownership(other)
}

fn ownership(object: &Value) -> Vec<(String, String, String)> {
    let entries = entries_of(object).into_iter().flatten().filter(|entry| entry.subresource.is_empty());
    let mut entries: Vec<_> =
        entries.map(|entry| (entry.manager, entry.api_version, entry.fields.to_json().to_string())).collect();
    entries.sort();
    entries
}

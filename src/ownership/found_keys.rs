//! The keys of a Secret or ConfigMap that somebody else had made when an addon first came to declare it.
//!
//! Such an object may be the only copy of what it holds. So its earlier writers become one field manager, [`FOUND`],
//! from which no repair takes a key. That name also tells a later prune that the object is not the addon's alone.

use serde_json::Value;

use super::entry::{APPLIER, BOOKKEEPER, Entry, FOUND, entries_of, fields_of};
use super::path::Step;

/// The maps in which a Secret or ConfigMap has its keys.
pub(super) const DATA: [&str; 2] = ["data", "binaryData"];

pub(crate) fn holds_keys(object: &Value) -> bool {
    object["apiVersion"] == "v1" && (object["kind"] == "Secret" || object["kind"] == "ConfigMap")
}

/// An Apply entry keeps its name, since its manager goes by that. No repair takes a key from one either.
pub(crate) fn as_found(entries: Vec<Entry>) -> Vec<Entry> {
    let mut renamed = Vec::new();
    for mut entry in entries {
        if entry.operation == "Update" && entry.manager != BOOKKEEPER {
            entry.manager = FOUND.into();
        }
        entry.add_to(&mut renamed);
    }
    renamed
}

/// A key that no release wrote, if the object was found with keys or another applier still wants that key.
pub(crate) fn strangers_key(live: &Value) -> Option<&str> {
    if !holds_keys(live) {
        return None;
    }
    let entries = entries_of(live)?;
    let was_found = entries.iter().any(|entry| entry.manager == FOUND);
    let ours = fields_of(&entries, |entry| entry.manager == APPLIER);
    let applied = fields_of(&entries, |entry| entry.operation == "Apply");
    let mut keys =
        DATA.iter().flat_map(|map| live[map].as_object().into_iter().flatten().map(move |(key, _)| (map, key)));
    let (_, key) = keys.find(|(map, key)| {
        let path = [Step::field(map), Step::field(key)];
        !ours.contains(&path) && (was_found || applied.contains(&path))
    })?;
    Some(key)
}

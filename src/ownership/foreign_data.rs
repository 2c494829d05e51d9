//! Data that somebody else put into an object, either before an addon first declared it or in one of its placeholders.
//!
//! A Secret or ConfigMap may be the only copy of what it holds. A ServiceAccount or Namespace carries settings for
//! other people's pods, such as pull secrets and the level of Pod Security. So the earlier writers of these kinds
//! become one field manager, [`FOUND`], from which no repair takes anything. That name also tells a later prune that
//! the object is not the addon's alone.

use serde_json::Value;

use super::managed_fields::{APPLIER, BOOKKEEPER, FOUND, FieldsEntry, entries_of, fields_of, has_ours};
use super::path::{Path, Segment, lookup};
use crate::manifest::LAST_APPLIED;

/// The maps in which a Secret or ConfigMap has its keys.
const DATA: [&str; 2] = ["data", "binaryData"];

fn holds_keys(object: &Value) -> bool {
    object["apiVersion"] == "v1" && (object["kind"] == "Secret" || object["kind"] == "ConfigMap")
}

fn holds_settings(object: &Value) -> bool {
    object["apiVersion"] == "v1" && (object["kind"] == "ServiceAccount" || object["kind"] == "Namespace")
}

/// Whether a stranger's object has to be given to [`FOUND`]. Settings are at risk only if kubectl wrote them, since a
/// repair takes kubectl for an earlier installer.
pub(crate) fn is_worth_keeping(live: &Value) -> bool {
    let is_by_kubectl = || entries_of(live).unwrap_or_default().iter().any(|entry| entry.role().may_be_installer());
    holds_keys(live) || holds_settings(live) && is_by_kubectl()
}

/// Renames the Update entries to [`FOUND`]. An Apply entry keeps its name, because its manager's next apply looks for
/// that name, and no repair takes a key from it anyway.
pub(crate) fn as_found(entries: Vec<FieldsEntry>) -> Vec<FieldsEntry> {
    let mut renamed = Vec::new();
    for mut entry in entries {
        if entry.operation == "Update" && entry.manager != BOOKKEEPER {
            entry.manager = FOUND.into();
        }
        entry.add_to(&mut renamed);
    }
    renamed
}

/// A key or setting that no release wrote, if the object was found with it or another applier still wants that key.
pub(crate) fn strangers_key(live: &Value) -> Option<&str> {
    if !holds_keys(live) && !holds_settings(live) {
        return None;
    }
    let entries = entries_of(live)?;
    let ours = fields_of(&entries, |entry| entry.manager == APPLIER);
    let found = fields_of(&entries, |entry| entry.manager == FOUND);
    if holds_settings(live) {
        let annotations = keys_of(&live["metadata"]["annotations"]).filter(|key| *key != LAST_APPLIED);
        let annotations = annotations.map(|key| (key, ["metadata", "annotations", key].map(Segment::field).to_vec()));
        let mut settings = annotations.chain([("imagePullSecrets", vec![Segment::field("imagePullSecrets")])]);
        return settings.find(|(_, path)| found.contains(path) && !ours.contains(path)).map(|(key, _)| key);
    }
    let applied = fields_of(&entries, |entry| entry.operation == "Apply");
    let mut keys = DATA.iter().flat_map(|map| keys_of(&live[map]).map(move |key| (map, key)));
    let (_, key) = keys.find(|(map, key)| {
        let path = [Segment::field(map), Segment::field(key)];
        !ours.contains(&path) && (!found.is_empty() || applied.contains(&path))
    })?;
    Some(key)
}

fn keys_of(map: &Value) -> impl Iterator<Item = &str> {
    map.as_object().into_iter().flatten().map(|(key, _)| key.as_str())
}

/// The placeholders of `manifest` for which `other` has a value. A placeholder is an empty value in a Secret's or
/// ConfigMap's data: a TLS Secret has to declare its keys, and a chart leaves them for an issuer to fill in.
pub(crate) fn placeholders_for(other: &Value, manifest: &Value) -> Vec<Path> {
    let mut found = Vec::new();
    if !holds_keys(manifest) {
        return found;
    }
    for map in DATA {
        let empty = manifest[map].as_object().into_iter().flatten().filter(|(_, value)| *value == "");
        let keys = empty.map(|(key, _)| key).filter(|key| other[map][key].as_str().is_some_and(|it| !it.is_empty()));
        found.extend(keys.map(|key| vec![Segment::field(map), Segment::field(key)]));
    }
    found
}

/// The placeholders of `manifest` that somebody else has filled in. A value that an earlier release set does not count.
/// If our managedFields entry is lost, such values are recognised from the `previous` manifests.
pub(crate) fn filled_placeholders(live: &Value, manifest: &Value, previous: &[Value]) -> Vec<Path> {
    let mut filled = placeholders_for(live, manifest);
    if !filled.is_empty() {
        // `kubectl apply` does not count as ours here, since a person may well have put in the real value with it.
        let entries = entries_of(live).unwrap_or_default();
        let ours = fields_of(&entries, |entry| entry.manager == APPLIER);
        let others = fields_of(&entries, |entry| entry.manager != APPLIER);
        filled.retain(|path| {
            let was_text = ours.contains(&[Segment::field("stringData"), path[1].clone()]) && !others.contains(path);
            let was_declared =
                !has_ours(&entries) && previous.iter().any(|old| lookup(old, path) == lookup(live, path));
            !ours.contains(path) && !was_text && !was_declared
        });
    }
    filled
}

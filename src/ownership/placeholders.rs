//! An empty value in a Secret's or ConfigMap's data is a placeholder: a TLS Secret has to declare its keys, and a
//! chart leaves them for an issuer to fill in.

use serde_json::Value;

use super::entry::{APPLIER, entries_of, fields_of, has_ours};
use super::found_keys::{DATA, holds_keys};
use super::path::{Path, Segment, lookup};

/// The placeholders of `manifest` for which `other` has a value.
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

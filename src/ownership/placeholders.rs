//! An empty value in a Secret's or ConfigMap's data is a placeholder: a TLS Secret has to declare its keys, and a
//! chart leaves them for an issuer to fill in.

use serde_json::Value;

use super::entry::{APPLIER, entries_of, fields_of};
use super::path::{Path, Step};

/// The placeholders of `manifest` that somebody else has filled in. A value that an earlier release gave is not one.
pub(crate) fn filled_placeholders(live: &Value, manifest: &Value) -> Vec<Path> {
    let mut filled = Vec::new();
    if manifest["apiVersion"] != "v1" || manifest["kind"] != "Secret" && manifest["kind"] != "ConfigMap" {
        return filled;
    }
    for map in ["data", "binaryData"] {
        let empty = manifest[map].as_object().into_iter().flatten().filter(|(_, value)| *value == "");
        let keys = empty.map(|(key, _)| key).filter(|key| live[map][key].as_str().is_some_and(|it| !it.is_empty()));
        filled.extend(keys.map(|key| vec![Step::field(map), Step::field(key)]));
    }
    if !filled.is_empty() {
        // `kubectl apply` does not count as ours here, since a person may well have put in the real value with it.
        let entries = entries_of(live).unwrap_or_default();
        let ours = fields_of(&entries, |entry| entry.manager == APPLIER);
        filled.retain(|path| !ours.contains(path));
    }
    filled
}

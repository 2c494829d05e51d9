//! Two states of an object as a unified diff, with the values of Secrets masked.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::channel::{RECORD_PREFIX, Record};
use crate::identity::ObjectRef;
use crate::json::pointer_to;
use crate::manifest::{LAST_APPLIED, to_yaml};
use crate::ownership::content;

/// A unified diff of an object's YAML, which is empty if the content is the same. `None` stands for an object that does
/// not exist.
pub(crate) fn unified(id: &ObjectRef, before: Option<&Value>, after: Option<&Value>) -> String {
    unified_as(id, before, after, ["live", "applied"])
}

/// The same, with other names for the two sides.
pub(crate) fn unified_as(id: &ObjectRef, before: Option<&Value>, after: Option<&Value>, sides: [&str; 2]) -> String {
    let (mut before, mut after) = (before.map(content), after.map(content));
    if before == after {
        return String::new();
    }
    // A Secret with a misspelt kind, apiVersion or field name must not reveal its values either.
    let is_secret = id.kind.to_lowercase().trim_end_matches('s') == "secret";
    // Only a live object is known to be of the kind that it claims.
    let is_live = before.is_some() && sides[0] == "live";
    let may_be_secret = is_secret || !is_live && id.kind != "ConfigMap";
    // kubectl keeps a copy of the whole object in an annotation. Other tools do too, so all of a Secret's annotations
    // are masked.
    mask(&mut before, &mut after, "/metadata/annotations", |key| is_secret || key == LAST_APPLIED);
    before.iter_mut().chain(&mut after).for_each(clean_records);
    let fields = before.iter().chain(&after).filter_map(Value::as_object).flat_map(|object| object.keys());
    let is_private = |name: &&String| match name.as_str() {
        "apiVersion" | "kind" | "metadata" | "type" | "immutable" => false,
        name => is_secret || may_be_secret && name.to_lowercase().ends_with("data"),
    };
    for name in fields.filter(is_private).cloned().collect::<BTreeSet<_>>() {
        mask(&mut before, &mut after, &pointer_to(&name), |_| true);
        for value in [&mut before, &mut after].into_iter().flatten().filter_map(|object| object.get_mut(&name)) {
            if !value.is_object() {
                *value = "***".into();
            }
        }
    }
    let [old, new] = [before, after].map(|object| object.as_ref().map(to_yaml).unwrap_or_default());
    unified_text(&old, &new, [&format!("{id} ({})", sides[0]), &format!("{id} ({})", sides[1])])
}

pub(crate) fn unified_text(old: &str, new: &str, [old_name, new_name]: [&str; 2]) -> String {
    let diff = similar::TextDiff::configure().timeout(std::time::Duration::from_secs(5)).diff_lines(old, new);
    diff.unified_diff().header(old_name, new_name).to_string()
}

/// Rewrites the records on a Namespace, in which kOps may have left a URL's password.
fn clean_records(object: &mut Value) {
    let annotations = object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
    for (_, value) in annotations.into_iter().flatten().filter(|(key, _)| key.starts_with(RECORD_PREFIX)) {
        if let Some(record) = value.as_str().and_then(Record::parse) {
            *value = record.to_annotation().into();
        }
    }
}

/// Hides the chosen values of the map at `pointer`, but not whether they change.
fn mask(before: &mut Option<Value>, after: &mut Option<Value>, pointer: &str, chosen: impl Fn(&str) -> bool) {
    let original = |object: &Option<Value>| {
        object.as_ref().and_then(|object| object.pointer(pointer)).cloned().unwrap_or_default()
    };
    let (old, new) = (original(before), original(after));
    for (object, other, side) in [(before, new, "*** (before)"), (after, old, "*** (after)")] {
        let map = object.as_mut().and_then(|object| object.pointer_mut(pointer)?.as_object_mut());
        for (key, value) in map.into_iter().flatten().filter(|(key, _)| chosen(key)) {
            *value = if other.get(key).is_some_and(|other| other != value) { side } else { "***" }.into();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secrets_changed_key_shows_and_its_values_do_not() {
        let secret = |value| json!({"metadata": {"annotations": {LAST_APPLIED: value}}, "data": {"changed": value, "same": "hunter0"}});
        let diff = unified(
            &ObjectRef::new("v1", "Secret", Some("a"), "b"),
            Some(&secret("hunter1")),
            Some(&secret("hunter2")),
        );
        let marked = |sign, key| diff.lines().any(|line| line.starts_with(sign) && line.contains(key));
        assert!(
            marked('-', "changed") && marked('+', "changed") && !marked('+', "same") && !diff.contains("hunter"),
            "{diff}"
        );
    }
}

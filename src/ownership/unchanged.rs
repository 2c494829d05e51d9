//! Telling, without asking the server, that an apply would change nothing.

use serde_json::{Value, json};

use super::field_set::FieldSet;
use super::indexed::Indexed;
use super::managed_fields::{FieldsEntry, Role};
use super::path::{Segment, child};
use crate::manifest::TEMPLATE_GENERATION;

/// An object without its status and the metadata that the server maintains, for comparing and showing.
pub(crate) fn content(object: &Value) -> Value {
    let mut content: Value = own_fields(object).map(|(name, value)| (name.clone(), value.clone())).collect();
    content["metadata"] = own_metadata(object);
    content
}

/// Whether the two have the same [`content`], without a copy of either.
pub(crate) fn has_same_content(one: &Value, other: &Value) -> bool {
    own_fields(one).count() == own_fields(other).count()
        && own_fields(one).all(|(name, value)| other.get(name) == Some(value))
        && own_metadata(one) == own_metadata(other)
}

fn own_fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten().filter(|(name, _)| !["status", "metadata"].contains(&name.as_str()))
}

fn own_metadata(object: &Value) -> Value {
    let mut metadata = json!({});
    for name in ["name", "namespace", "labels", "annotations", "finalizers", "ownerReferences"] {
        let mut value = object["metadata"][name].clone();
        if let Some(annotations) = value.as_object_mut() {
            // The server counts a DaemonSet's changes here.
            annotations.remove(TEMPLATE_GENERATION);
        }
        if !value.is_null() && value != json!({}) {
            metadata[name] = value;
        }
    }
    metadata
}

/// Whether our entry holds exactly what `manifest` declares, and `live` has those very values.
///
/// In doubt it returns `false`, which only costs a dry run. A defaulted field inside an atomic part is enough for that.
pub(crate) fn is_unchanged_by(live: &Value, manifest: &Value, entries: &[FieldsEntry]) -> bool {
    let ours = entries.iter().find(|entry| entry.role() == Role::Ours && manifest["apiVersion"] == *entry.api_version);
    ours.is_some_and(|ours| {
        let (declared, stored) = (Indexed::new(manifest), Indexed::new(live));
        let nothing_dropped = ours.fields.iter().all(|path| declared.has(path) || !stored.has(path));
        nothing_dropped && holds(&ours.fields, &[], manifest, live)
    })
}

/// Whether `ours` owns everything that is `declared` at `path`, and `live` has the same values.
fn holds(ours: &FieldSet, path: &[Segment], declared: &Value, live: &Value) -> bool {
    let inner = ours.under(path).find_map(|member| member.get(path.len()));
    match (declared, live, inner) {
        (Value::Null, ..) => live.is_null(),
        (Value::Object(fields), ..) if inner.is_some() || path == [Segment::field("metadata")] => {
            fields.iter().all(|(name, value)| holds(ours, &child(path, Segment::field(name)), value, &live[name]))
        }
        (Value::Array(items), Value::Array(live), Some(sample @ Segment::Key(_))) => {
            let names: Vec<_> = sample.key_fields().into_keys().collect();
            let same = |(item, live)| {
                let key = Segment::key(live, &names);
                key == Segment::key(item, &names) && holds(ours, &child(path, key), item, live)
            };
            items.len() == live.len() && items.iter().zip(live).all(same)
        }
        (Value::Array(items), _, Some(Segment::Value(_))) => {
            declared == live && items.iter().all(|item| ours.contains(&child(path, Segment::value(item))))
        }
        _ => declared == live && (ours.contains(path) || is_identity(path)),
    }
}

/// Whether `path` is the apiVersion, kind, name or namespace, which never appear in managedFields.
pub(super) fn is_identity(path: &[Segment]) -> bool {
    match path {
        [Segment::Field(name)] => name == "apiVersion" || name == "kind",
        [Segment::Field(parent), Segment::Field(name)] => {
            parent == "metadata" && (name == "name" || name == "namespace")
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unchanged(owned: Value, live: Value, declared: Value) -> bool {
        let object = |spec| json!({"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "a"}, "spec": spec});
        let entry = FieldsEntry::new("kops", "Apply", "v1", FieldSet::from_json(&json!({"f:spec": owned})).unwrap());
        is_unchanged_by(&object(live), &object(declared), &[entry])
    }

    #[test]
    fn content_is_all_but_the_status_and_the_servers_metadata() {
        let object = json!({"metadata": {"name": "a"}, "spec": {"a": 1}});
        for (other, is_same) in [
            (json!({"metadata": {"name": "a", "uid": "1", "labels": {}}, "spec": {"a": 1}, "status": {}}), true),
            (json!({"metadata": {"name": "a", "labels": {"a": "b"}}, "spec": {"a": 1}}), false),
            (json!({"metadata": {"name": "a"}, "spec": {"a": 2}}), false),
            (json!({"metadata": {"name": "a"}, "data": {"a": 1}}), false),
            (json!({"metadata": {"name": "a"}, "spec": {"a": 1}, "data": null}), false),
        ] {
            assert_eq!(content(&object) == content(&other), is_same, "{other}");
            assert_eq!([has_same_content(&object, &other), has_same_content(&other, &object)], [is_same; 2], "{other}");
        }
    }

    #[test]
    fn defaults_and_additions_need_no_apply() {
        assert!(unchanged(json!({"f:a": {}}), json!({"a": 1, "b": 2}), json!({"a": 1, "c": null})));
    }

    #[test]
    fn a_changed_dropped_or_newly_declared_field_does() {
        assert!(!unchanged(json!({"f:a": {}}), json!({"a": 1}), json!({"a": 2})));
        assert!(!unchanged(json!({"f:a": {}, "f:b": {}}), json!({"a": 1, "b": 2}), json!({"a": 1})));
        assert!(!unchanged(json!({"f:a": {}}), json!({"a": 1, "b": 2}), json!({"a": 1, "b": 2})));
        assert!(!unchanged(json!({"f:a": {}}), json!({"a": {"x": 1, "y": 2}}), json!({"a": {"x": 1}})));
    }

    #[test]
    fn so_does_another_order() {
        let owned = json!({"f:env": {r#"k:{"name":"a"}"#: {"f:name": {}}, r#"k:{"name":"b"}"#: {"f:name": {}}}});
        let env = |first, second| json!({"env": [{"name": first}, {"name": second}]});
        assert!(unchanged(owned.clone(), env("a", "b"), env("a", "b")));
        assert!(!unchanged(owned, env("a", "b"), env("b", "a")));
    }
}

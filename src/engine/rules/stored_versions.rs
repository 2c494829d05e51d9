//! May a CRD drop a version at which its resources were once stored?

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::json::{items, text};

/// The versions of the `live` CRD that are in its `storedVersions` and not in `manifest`. There are none if the present
/// storage version is among them, since the resources can be moved only before the CRD changes.
pub(crate) fn dropped<'a>(live: &'a Value, manifest: &Value) -> Vec<&'a Value> {
    let is_declared = |version: &Value| items(&manifest["spec"]["versions"]).any(|it| it["name"] == version["name"]);
    let can_move = storage_version(live).is_some_and(is_declared);
    once_stored(live).filter(|version| can_move && !is_declared(version)).collect()
}

/// The versions other than the storage version, at which a resource may still be stored.
pub(crate) fn once_stored(crd: &Value) -> impl Iterator<Item = &Value> {
    let is_stored = |version: &&Value| items(&crd["status"]["storedVersions"]).any(|name| *name == version["name"]);
    items(&crd["spec"]["versions"]).filter(is_stored).filter(|version| version["storage"] != true)
}

/// Whether all that is in the resource was written at the version at which it has been read. It then has no field that
/// only another version can show.
pub(crate) fn is_of_one_version(resource: &Value) -> bool {
    let mut entries = items(&resource["metadata"]["managedFields"]).peekable();
    entries.peek().is_some() && entries.all(|entry| entry["apiVersion"] == resource["apiVersion"])
}

pub(crate) fn schema(version: &Value) -> &Value {
    &version["schema"]["openAPIV3Schema"]
}

pub(crate) fn storage_version(crd: &Value) -> Option<&Value> {
    items(&crd["spec"]["versions"]).find(|version| version["storage"] == true)
}

/// The fields that the schema `old` allows, and that the server would take out of a resource under the schema `new`.
pub(crate) fn fields_without_place(old: &Value, new: &Value) -> Vec<String> {
    let mut found = Vec::new();
    find_pruned(old, new, "", &mut found);
    found
}

fn find_pruned(old: &Value, new: &Value, path: &str, found: &mut Vec<String>) {
    if matches!(text(&new["type"]), "string" | "integer" | "number" | "boolean") {
        return;
    }
    if new["items"].is_object() {
        return find_pruned(old.get("items").unwrap_or(old), &new["items"], &format!("{path}[]"), found);
    }
    let is_open = |schema: &Value| schema["x-kubernetes-preserve-unknown-fields"] == true;
    let open = json!({"x-kubernetes-preserve-unknown-fields": true});
    // The schema for a field that `properties` does not name. Even below `x-kubernetes-preserve-unknown-fields`, the
    // server prunes every part that has a schema of its own.
    let [old_rest, new_rest] = [old, new].map(|it| it.get("additionalProperties").or(is_open(it).then_some(&open)));
    let properties = [old, new].into_iter().filter_map(|it| it["properties"].as_object());
    let mut names: BTreeSet<_> = properties.flat_map(|it| it.keys()).map(String::as_str).collect();
    // A resource, whole or embedded, keeps these whatever its schema says.
    if path.is_empty() || new["x-kubernetes-embedded-resource"] == true {
        names.retain(|name| !["apiVersion", "kind", "metadata"].contains(name));
    }
    for name in names.into_iter().chain(["*"]) {
        match (old["properties"].get(name).or(old_rest), new["properties"].get(name).or(new_rest)) {
            (Some(old), Some(new)) if *new != open => find_pruned(old, new, &format!("{path}.{name}"), found),
            (Some(_), None) => found.push(format!("{path}.{name}")),
            _ => {}
        }
    }
}

/// A field of `after` that `before` lacks, and that is no default in `schema`.
pub(crate) fn added_field(before: &Value, after: &Value, schema: &Value) -> Option<String> {
    match after {
        Value::Object(fields) => fields.iter().find_map(|(name, value)| {
            let schema = schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
            let rest = match before.get(name) {
                Some(before) => added_field(before, value, schema),
                None => schema.get("default").is_none().then(String::new),
            };
            Some(format!(".{name}{}", rest?))
        }),
        Value::Array(new) => items(before)
            .zip(new)
            .find_map(|(old, new)| Some(format!("[]{}", added_field(old, new, &schema["items"])?))),
        _ => None,
    }
}

/// A field of `before` that `after` lacks, or has with another value.
pub(crate) fn changed_field(before: &Value, after: &Value) -> Option<String> {
    match (before, after) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().find_map(|(name, value)| Some(format!(".{name}{}", changed_field(value, &after[name])?)))
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter().zip(new).find_map(|(old, new)| Some(format!("[]{}", changed_field(old, new)?)))
        }
        _ => (before != after).then(String::new),
    }
}

pub(crate) fn name(version: &Value) -> &str {
    text(&version["name"])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field_without_place(old: &Value, new: &Value) -> Option<String> {
        fields_without_place(old, new).into_iter().next()
    }

    #[test]
    fn resources_move_only_to_a_version_that_stays() {
        let crd = |names: &[&str]| {
            let versions: Vec<_> =
                names.iter().map(|it| json!({"name": it, "storage": Some(it) == names.last()})).collect();
            json!({"spec": {"versions": versions}, "status": {"storedVersions": ["v1", "v3"]}})
        };
        let live = crd(&["v1", "v2", "v3"]);
        for (manifest, expected) in [(&["v3"][..], "v1"), (&["v1", "v3"], ""), (&["v3", "v4"], "v1"), (&["v4"], "")] {
            assert_eq!(dropped(&live, &crd(manifest)).into_iter().map(name).collect::<String>(), expected);
        }
    }

    #[test]
    fn a_schema_has_a_place_for_a_field_that_it_names_or_leaves_open() {
        let with = |field: Value| json!({"properties": {"list": {"items": {"properties": field}}}});
        let (old, open) = (with(json!({"a": {}})), json!({"x-kubernetes-preserve-unknown-fields": true}));
        assert_eq!(field_without_place(&old, &with(json!({"a": {}, "b": {}}))), None);
        assert_eq!(field_without_place(&old, &open), None);
        assert_eq!(field_without_place(&old, &with(json!({"b": {}}))).unwrap(), ".list[].a");
        assert_eq!(field_without_place(&open, &old).unwrap(), ".list[].a.*");
        let typed_inside = json!({"x-kubernetes-preserve-unknown-fields": true, "properties": {"a": {"type": "string"}, "b": {"type": "object"}}});
        assert_eq!(field_without_place(&open, &typed_inside).unwrap(), ".b.*");
        assert_eq!(field_without_place(&typed_inside, &typed_inside), None);
    }

    #[test]
    fn only_a_resource_keeps_a_kind_that_its_schema_does_not_name() {
        let (named, bare) = (json!({"properties": {"kind": {"type": "string"}}}), json!({"type": "object"}));
        let in_spec = |spec: &Value| json!({"properties": {"spec": spec}});
        assert_eq!(field_without_place(&named, &bare), None);
        assert_eq!(field_without_place(&in_spec(&named), &in_spec(&bare)).unwrap(), ".spec.kind");
        let embedded = json!({"type": "object", "x-kubernetes-embedded-resource": true});
        assert_eq!(field_without_place(&in_spec(&named), &in_spec(&embedded)), None);
    }
}

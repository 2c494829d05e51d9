//! May a CRD drop a version at which its resources were once stored?

use serde_json::Value;

use crate::json::{items, text};

/// The versions of the `live` CRD that are in its `storedVersions` and not in `manifest`. There are none unless the
/// storage version stays, since only then can the resources be moved before the CRD changes.
pub(crate) fn dropped<'a>(live: &'a Value, manifest: &Value) -> Vec<&'a Value> {
    let is_stored = |version: &&Value| items(&live["status"]["storedVersions"]).any(|name| *name == version["name"]);
    let is_declared = |version: &Value| items(&manifest["spec"]["versions"]).any(|it| it["name"] == version["name"]);
    if storage_version(live).map(|it| &it["name"]) != storage_version(manifest).map(|it| &it["name"]) {
        return Vec::new();
    }
    items(&live["spec"]["versions"]).filter(is_stored).filter(|version| !is_declared(version)).collect()
}

pub(crate) fn storage_version(crd: &Value) -> Option<&Value> {
    items(&crd["spec"]["versions"]).find(|version| version["storage"] == true)
}

/// A field that the schema `old` allows, and that the server would take out of a resource under the schema `new`.
pub(crate) fn field_without_place(old: &Value, new: &Value) -> Option<String> {
    let is_open = |schema: &Value| schema["x-kubernetes-preserve-unknown-fields"] == true;
    if is_open(old) && !is_open(new) {
        return Some(".*".into());
    }
    for (name, old) in old["properties"].as_object().into_iter().flatten().filter(|(name, _)| *name != "metadata") {
        let lost = match new["properties"].get(name).or(new.get("additionalProperties")) {
            Some(new) => field_without_place(old, new),
            None => (!is_open(new)).then(String::new),
        };
        if let Some(rest) = lost {
            return Some(format!(".{name}{rest}"));
        }
    }
    let inner = ["items", "additionalProperties"].into_iter().filter(|part| old[part].is_object() && !is_open(new));
    inner.filter_map(|part| field_without_place(&old[part], &new[part])).next().map(|rest| format!("[]{rest}"))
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
    use serde_json::json;

    use super::*;

    #[test]
    fn resources_move_only_while_the_storage_version_stays() {
        let crd = |names: &[&str]| {
            let versions: Vec<_> =
                names.iter().map(|it| json!({"name": it, "storage": Some(it) == names.last()})).collect();
            json!({"spec": {"versions": versions}, "status": {"storedVersions": ["v1", "v3"]}})
        };
        let live = crd(&["v1", "v2", "v3"]);
        for (manifest, expected) in [(&["v3"][..], "v1"), (&["v1", "v3"], ""), (&["v3", "v4"], ""), (&["v4"], "")] {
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
        assert_eq!(field_without_place(&open, &old).unwrap(), ".*");
    }
}

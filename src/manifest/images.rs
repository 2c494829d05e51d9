//! The container images that an object names.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::Object;
use crate::identity::ObjectRef;

const CONTAINER_LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];

/// The images in `object`, keyed by where each is named, such as `spec.template.spec.containers.main`.
pub(crate) fn images_in(id: &ObjectRef, object: &Value) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    // An image in a CRD is only a default or an example in its schema, and never runs.
    if id.group_kind() != ("apiextensions.k8s.io", "CustomResourceDefinition") {
        for field in ["spec", "template"] {
            collect(&object[field], field, field, &mut found);
        }
    }
    found
}

pub(crate) fn images_of(object: &Object) -> impl Iterator<Item = String> + use<> {
    let value = if object.mentions("\"image\":") { object.value() } else { Value::Null };
    images_in(&object.id, &value).into_values()
}

/// Adds the images in `value` to `found`. `path` is the dotted path of `value`, and `field` is the name of the field
/// or list that holds it.
fn collect(value: &Value, field: &str, path: &str, found: &mut BTreeMap<String, String>) {
    let mut names = HashSet::new();
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        // List items in a custom resource may share a name, so a repeated name falls back to the index.
        let name = item["name"].as_str().filter(|name| names.insert(*name));
        collect(item, field, &format!("{path}.{}", name.unwrap_or(&format!("#{index}"))), found);
    }
    if ["metadata", "nodeSelector", "matchLabels"].contains(&field) {
        return;
    }
    let Some(fields) = value.as_object() else { return };
    let image = match (field, &value["image"]) {
        ("volumes", volume) => volume["reference"].as_str(),
        (_, image) => image.as_str().filter(|image| CONTAINER_LISTS.contains(&field) || has_tag_or_digest(image)),
    };
    if let Some(image) = image.map(str::trim).filter(|image| !image.is_empty()) {
        found.insert(path.into(), image.into());
    }
    for (name, inner) in fields.iter().filter(|(_, inner)| inner.is_object() || inner.is_array()) {
        collect(inner, name, &format!("{path}.{name}"), found);
    }
}

/// Whether `text` looks like a container image. Custom resources often name one in a field called `image`, but such a
/// field may also name a disk or a picture.
fn has_tag_or_digest(text: &str) -> bool {
    let last = text.rsplit('/').next().unwrap_or_default();
    last.contains(':') && !text.contains("://") && !text.contains(char::is_whitespace)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn finds_the_images_of_any_kind() {
        let pod = json!({
            "initContainers": [{"name": "a", "image": "setup"}],
            "containers": [{"name": "a", "image": "main:1", "env": [{"name": "image", "value": "no:1"}]}, {"name": "b"}],
            "volumes": [{"name": "a", "image": {"reference": "data:1"}}, {"name": "b", "rbd": {"image": "disk"}}],
            "nodeSelector": {"image": "no:2"},
        });
        let of_pod = ["data:1", "main:1", "setup"];
        let template = json!({"metadata": {"annotations": {"image": "no:3"}}, "spec": pod});
        let steps = json!([{"name": "a", "image": "one:1"}, {"name": "a", "image": "two:1"}]);
        for (version, kind, body, expected) in [
            ("v1", "Pod", json!({"spec": pod}), &of_pod[..]),
            ("v1", "PodTemplate", json!({"template": template}), &of_pod),
            ("batch/v1", "CronJob", json!({"spec": {"jobTemplate": {"spec": {"template": template}}}}), &of_pod),
            ("a.org/v1", "Rollout", json!({"spec": {"template": template}}), &of_pod),
            (
                "a.org/v1",
                "Database",
                json!({"spec": {"image": "a.org:5000/db@sha256:0f"}}),
                &["a.org:5000/db@sha256:0f"],
            ),
            ("a.org/v1", "Task", json!({"spec": {"steps": steps}}), &["one:1", "two:1"]),
            ("a.org/v1", "Machine", json!({"spec": {"image": "ubuntu", "logo": {"image": "https://a.org:1"}}}), &[]),
            ("v1", "Secret", json!({"stringData": {"image": "secret:1"}}), &[]),
            ("apiextensions.k8s.io/v1", "CustomResourceDefinition", json!({"spec": {"default": pod}}), &[]),
        ] {
            let mut found: Vec<_> = images_in(&ObjectRef::new(version, kind, None, "a"), &body).into_values().collect();
            found.sort();
            assert_eq!(found, expected, "{kind}");
        }
    }
}

//! What an OpenAPI v3 schema says about merging: which lists have keys, and which are sets.

use serde_json::Value;

use crate::identity::ObjectRef;
use crate::json::items;

/// The schema of one part of an object. The default knows nothing, so that every list is replaced whole.
#[derive(Clone, Copy)]
pub(crate) struct Schema<'a> {
    /// What `$ref` refers into.
    document: &'a Value,
    node: &'a Value,
}

pub(super) enum List<'a> {
    Atomic,
    Set,
    Keyed(Vec<&'a str>),
}

impl Default for Schema<'_> {
    fn default() -> Self {
        Self { document: &Value::Null, node: &Value::Null }
    }
}

impl<'a> Schema<'a> {
    /// The schema of the object's kind, from the API server's OpenAPI `document` for its group and version.
    pub fn served(document: &'a Value, id: &ObjectRef) -> Option<Self> {
        let is_kind = |kind: &Value| kind["kind"] == *id.kind && kind["group"] == id.group();
        let mut schemas = document["components"]["schemas"].as_object()?.values();
        let node = schemas.find(|schema| items(&schema["x-kubernetes-group-version-kind"]).any(is_kind))?;
        Some(Self { document, node })
    }

    /// The schema of the object's kind, if `crd` defines that kind at the object's version.
    pub fn defined_by(crd: &'a Value, id: &ObjectRef) -> Option<Self> {
        let spec = &crd["spec"];
        if spec["group"] != id.group() || spec["names"]["kind"] != *id.kind {
            return None;
        }
        let version = items(&spec["versions"]).find(|it| it["name"].as_str() == id.api_version.rsplit('/').next())?;
        Some(Self { document: crd, node: &version["schema"]["openAPIV3Schema"] })
    }

    pub(super) fn field(self, name: &str) -> Self {
        let node = self.referred();
        Self { node: node["properties"].get(name).unwrap_or(&node["additionalProperties"]), ..self }
    }

    pub(super) fn item(self) -> Self {
        Self { node: &self.referred()["items"], ..self }
    }

    pub(super) fn default_value(self) -> &'a Value {
        &self.node["default"]
    }

    pub(super) fn list(self) -> List<'a> {
        let node = self.node;
        let merges = node["x-kubernetes-patch-strategy"].as_str().is_some_and(|it| it.contains("merge"));
        let mut keys: Vec<_> = items(&node["x-kubernetes-list-map-keys"]).filter_map(Value::as_str).collect();
        if keys.is_empty() && merges {
            keys.extend(node["x-kubernetes-patch-merge-key"].as_str());
        }
        if !keys.is_empty() {
            List::Keyed(keys)
        } else if merges || node["x-kubernetes-list-type"] == "set" {
            List::Set
        } else {
            List::Atomic
        }
    }

    /// Follows the node's `$ref`, if it has one. The server wraps it in `allOf` when the field has a description of its
    /// own.
    fn referred(self) -> &'a Value {
        let reference = self.node["$ref"].as_str().or(self.node["allOf"][0]["$ref"].as_str());
        reference.and_then(|it| self.document.pointer(it.strip_prefix('#')?)).unwrap_or(self.node)
    }
}

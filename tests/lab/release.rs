//! A set of addons, as objects and as files.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Addon;

/// Each addon's name and objects.
pub struct Release(pub Vec<(String, Vec<Value>)>);

impl Release {
    pub fn objects(&self) -> impl Iterator<Item = &Value> {
        self.0.iter().flat_map(|(_, objects)| objects)
    }

    /// Every addon prunes each kind that it has, except CRDs.
    pub fn entries(&self) -> Vec<Addon> {
        let entry = |(name, objects): &(String, Vec<Value>)| {
            let manifest: String = objects.iter().map(|object| format!("---{}\n", yaml(object, 0))).collect();
            let kinds: BTreeSet<_> = objects.iter().map(group_and_kind).collect();
            let pruned: Vec<_> =
                kinds.iter().map(String::as_str).filter(|kind| !kind.starts_with("apiextensions")).collect();
            Addon::new(name, &manifest).pruning(&pruned)
        };
        self.0.iter().map(entry).collect()
    }
}

fn group_and_kind(object: &Value) -> String {
    let [version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap());
    version.split_once('/').map_or(kind.into(), |(group, _)| format!("{group}/{kind}"))
}

/// Block style, as real manifests are: JSON would let a reader take a faster way.
fn yaml(value: &Value, indent: usize) -> String {
    let line = |lead: &str, value| format!("\n{:indent$}{lead}{}", "", yaml(value, indent + 2));
    match value {
        Value::Object(map) if !map.is_empty() => {
            map.iter().map(|(key, value)| line(&format!("{key}:"), value)).collect()
        }
        Value::Array(items) if !items.is_empty() => items.iter().map(|item| line("-", item)).collect(),
        scalar => format!(" {scalar}"),
    }
}

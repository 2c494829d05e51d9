//! What an apply would make of an object, worked out locally.
//!
//! Dry runs do not chain and an apply cannot carry managedFields, so this is the only way to see a repair without
//! making it. The server checks the result before anything relies on it.

use serde_json::Value;

use super::path::{Path, Step, child, remove};
use super::shape::{Form, Shape};

/// `live` with everything that `manifest` declares, and nothing removed.
pub(crate) fn merged(live: &Value, manifest: &Value, shape: &Shape) -> Value {
    merge(live, manifest, &[], shape)
}

fn merge(live: &Value, declared: &Value, path: &[Step], shape: &Shape) -> Value {
    match (shape.form(path, live), live, declared) {
        (Form::Atomic, ..) => declared.clone(),
        (_, _, Value::Null) => live.clone(),
        (_, Value::Object(fields), Value::Object(declared)) => {
            let mut fields = fields.clone();
            for (name, value) in declared {
                let at = child(path, Step::field(name));
                fields.insert(name.clone(), merge(&live[name], value, &at, shape));
            }
            fields.into()
        }
        (_, Value::Array(_), Value::Array(declared)) => merge_items(live, declared, path, shape).into(),
        _ => declared.clone(),
    }
}

/// Declared items come in the manifest's order, and every other stays behind the item that it followed.
fn merge_items(live: &Value, declared: &[Value], path: &[Step], shape: &Shape) -> Vec<Value> {
    let mut groups: Vec<Vec<Value>> =
        std::iter::once(Vec::new()).chain(declared.iter().map(|item| vec![item.clone()])).collect();
    let mut group = 0;
    for (at, item) in shape.parts(path, live) {
        match at.last().and_then(|step| step.position(declared)) {
            Some(index) => {
                group = index + 1;
                groups[group][0] = merge(item, &declared[index], &at, shape);
            }
            None => groups[group].push(item.clone()),
        }
    }
    groups.concat()
}

/// `object` without the parts at `paths`.
pub(crate) fn without(object: &Value, paths: &[Path]) -> Value {
    let mut object = object.clone();
    for path in paths {
        // A list that breaks its schema can have two items with one key:
        // <https://github.com/kubernetes/kubernetes/issues/113482>.
        while remove(&mut object, path).is_some() && !matches!(path.last(), Some(Step::Index(_))) {}
    }
    object
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::{Entry, FieldSet};
    use super::*;

    #[test]
    fn keyed_lists_merge_and_atomic_parts_are_replaced() {
        let fields = json!({"f:selector": {}, "f:boxes": {r#"k:{"name":"a"}"#: {"f:args": {}}}});
        let shape = Shape::of(&[Entry::new("kops", "Apply", "v1", FieldSet::from_json(&fields).unwrap())]);
        let live =
            json!({"selector": {"old": 1}, "boxes": [{"name": "a", "args": [1], "pull": true}, {"name": "theirs"}]});
        let manifest = json!({"selector": {"new": 1}, "boxes": [{"name": "b"}, {"name": "a", "args": [2]}]});
        assert_eq!(
            merged(&live, &manifest, &shape),
            json!({"selector": {"new": 1}, "boxes": [{"name": "b"}, {"name": "a", "args": [2], "pull": true}, {"name": "theirs"}]})
        );
    }
}

//! What an apply would make of an object, worked out locally.
//!
//! One dry run cannot build on another, and an apply cannot set managedFields. So this is the only way to preview a
//! repair without making it. The server checks the result before anything relies on it.

use std::collections::HashSet;

use serde_json::Value;

use super::indexed::Lists;
use super::path::{Path, Segment, child};
use super::shape::{Form, Shape};

/// `live` with everything that `manifest` declares, and nothing removed.
pub(crate) fn merged(live: &Value, manifest: &Value, shape: &Shape) -> Value {
    merge(live, manifest, &[], shape)
}

fn merge(live: &Value, declared: &Value, path: &[Segment], shape: &Shape) -> Value {
    match (shape.form(path, live), live, declared) {
        (Form::Atomic, ..) => declared.clone(),
        (_, Value::Object(fields), Value::Object(declared)) => {
            let mut fields = fields.clone();
            for (name, value) in declared {
                let at = child(path, Segment::field(name));
                fields.insert(name.clone(), merge(&live[name], value, &at, shape));
            }
            fields.into()
        }
        (_, Value::Array(_), Value::Array(declared)) => merge_items(live, declared, path, shape).into(),
        _ => declared.clone(),
    }
}

/// Merges two lists. Declared items come in the manifest's order, and each other item stays after the one that it
/// followed in `live`.
fn merge_items(live: &Value, declared: &[Value], path: &[Segment], shape: &Shape) -> Vec<Value> {
    let mut groups: Vec<Vec<Value>> =
        std::iter::once(Vec::new()).chain(declared.iter().map(|item| vec![item.clone()])).collect();
    let mut group = 0;
    let lists = Lists::default();
    for (at, item) in shape.parts(path, live) {
        match at.last().and_then(|segment| lists.positions(declared, segment).pop()) {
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
    let mut paths: Vec<&[Segment]> = paths.iter().map(Vec::as_slice).filter(|path| !path.is_empty()).collect();
    paths.sort();
    let mut object = object.clone();
    remove(&mut object, &paths);
    object
}

/// `paths` are sorted, and none is empty.
fn remove(value: &mut Value, paths: &[&[Segment]]) {
    let groups: Vec<_> = paths.chunk_by(|one, other| one[0] == other[0]).collect();
    // If a part is itself to be removed, its path sorts first in its group. Otherwise only things inside it are.
    let is_only_inside = |group: &[&[Segment]]| group[0].len() > 1;
    let remove_below = |part: &mut Value, group: &[&[Segment]]| {
        remove(part, &group.iter().map(|path| &path[1..]).collect::<Vec<_>>());
    };
    match value {
        Value::Object(fields) => {
            for group in groups {
                let Segment::Field(name) = &group[0][0] else { continue };
                match fields.get_mut(name.as_str()) {
                    Some(part) if is_only_inside(group) => remove_below(part, group),
                    _ => _ = fields.remove(name.as_str()),
                }
            }
        }
        Value::Array(items) => {
            let lists = Lists::default();
            let positions: Vec<_> = groups.iter().map(|group| lists.positions(items, &group[0][0])).collect();
            let mut removed = HashSet::new();
            for (group, positions) in groups.into_iter().zip(positions) {
                if is_only_inside(group) {
                    positions.into_iter().for_each(|position| remove_below(&mut items[position], group));
                } else {
                    removed.extend(positions);
                }
            }
            let mut positions = 0..;
            items.retain(|_| positions.next().is_some_and(|position| !removed.contains(&position)));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::{FieldSet, FieldsEntry};
    use super::*;

    #[test]
    fn keyed_lists_merge_and_atomic_parts_are_replaced() {
        let fields = json!({"f:selector": {}, "f:boxes": {r#"k:{"name":"a"}"#: {"f:args": {}}}});
        let shape = Shape::of(&[FieldsEntry::new("kops", "Apply", "v1", FieldSet::from_json(&fields).unwrap())]);
        let live =
            json!({"selector": {"old": 1}, "boxes": [{"name": "a", "args": [1], "pull": true}, {"name": "theirs"}]});
        let manifest = json!({"selector": {"new": 1}, "boxes": [{"name": "b"}, {"name": "a", "args": [2]}]});
        assert_eq!(
            merged(&live, &manifest, &shape),
            json!({"selector": {"new": 1}, "boxes": [{"name": "b"}, {"name": "a", "args": [2], "pull": true}, {"name": "theirs"}]})
        );
    }
}

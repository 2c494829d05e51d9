//! The parts that one object has and another lacks.

use serde_json::Value;

use super::entry::entries_of;
use super::field_set::FieldSet;
use super::merge::without;
use super::path::{Path, Step, lookup};
use super::settled::{content, is_identity};
use super::shape::Shape;

/// The largest parts of `object` that `manifest` does not declare.
pub(crate) fn undeclared(object: &Value, manifest: &Value, shape: &Shape) -> Vec<Path> {
    let mut found = Vec::new();
    collect(&content(object), &[], shape, &mut found, &|path, _| lookup(manifest, path).is_none());
    // These tie the object to others, and no repair may cut that.
    found.retain(|path| !matches!(&path[..], [_, Step::Field(name), ..] if path[0] == Step::field("metadata") && name != "labels" && name != "annotations"));
    found
}

/// The undeclared parts of `object` that a `fresh` install lacks, or has with another value.
pub(crate) fn beyond(object: &Value, manifest: &Value, fresh: &Value, shape: &Shape) -> Vec<Path> {
    let differs = |path: &[Step], value: &Value| {
        // A map or list is never named as such: its entries have owners of their own.
        let parts = shape.parts(path, value);
        let is_container = parts.iter().any(|(part, _)| part.last().is_some_and(Step::is_item)) || is_string_map(path);
        match lookup(fresh, path) {
            None => !is_container,
            Some(usual) => parts.is_empty() && usual != value,
        }
    };
    let mut found = Vec::new();
    collect(&content(object), &[], shape, &mut found, &|path, value| {
        lookup(manifest, path).is_none() && differs(path, value)
    });
    found
}

/// `object` with nothing but its name and the parts that `fields` has something in.
pub(super) fn only(object: &Value, fields: &FieldSet, shape: &Shape) -> Value {
    let whole = content(object);
    let mut rest = Vec::new();
    collect(&whole, &[], shape, &mut rest, &|path, _| {
        !fields.has_under(path) && !is_identity(path) && path != [Step::field("metadata")]
    });
    without(&whole, &rest)
}

/// The smallest parts of `object` under `path`.
pub(crate) fn leaves(object: &Value, path: &[Step], shape: &Shape) -> Vec<Path> {
    let is_leaf = |path: &[Step], value: &Value| shape.parts(path, value).is_empty();
    let mut found = Vec::new();
    match lookup(object, path) {
        Some(part) if is_leaf(path, part) => found.push(path.to_vec()),
        Some(part) => collect(part, path, shape, &mut found, &is_leaf),
        None => {}
    }
    found
}

/// Where `manifest` has a null for a part of `live` that has parts. Such a null removes nothing: the server takes it
/// for a claim to the part's name, and keeps whatever defaults are inside. Leaving it out does what it means.
pub(crate) fn obstructive_nulls(live: &Value, manifest: &Value) -> Vec<Path> {
    let mut found = Vec::new();
    if has_null(manifest) {
        let shape = Shape::of(&entries_of(live).unwrap_or_default());
        let is_null = |path: &[Step]| matches!(path, [parent @ .., Step::Field(name)] if lookup(manifest, parent).and_then(|parent| parent.get(name)).is_some_and(Value::is_null));
        collect(&content(live), &[], &shape, &mut found, &|path, part| {
            is_null(path) && !shape.parts(path, part).is_empty()
        });
    }
    found
}

fn has_null(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(has_null),
        Value::Array(items) => items.iter().any(has_null),
        other => other.is_null(),
    }
}

fn is_string_map(path: &[Step]) -> bool {
    matches!(path, [.., parent, Step::Field(name)] if *parent == Step::field("metadata") && (name == "labels" || name == "annotations"))
}

fn collect(
    value: &Value,
    path: &[Step],
    shape: &Shape,
    found: &mut Vec<Path>,
    wanted: &impl Fn(&[Step], &Value) -> bool,
) {
    for (at, part) in shape.parts(path, value) {
        if wanted(&at, part) { found.push(at) } else { collect(part, &at, shape, found, wanted) }
    }
}

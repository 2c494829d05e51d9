//! Compares objects part by part, mostly a live object with its manifest.

use serde_json::Value;

use super::defaults::{with_keys, with_visible_nulls};
use super::evidence::is_stored_as;
use super::field_set::FieldSet;
use super::indexed::Indexed;
use super::managed_fields::{FieldsEntry, Role, entries_of, fields_of};
use super::merge::{merged, without};
use super::path::{Path, Segment, is_list_key, is_string_map, lookup};
use super::shape::Shape;
use super::unchanged::{content, is_identity};

/// Whether a field was applied under our manager's name that none of `manifests` has. All addons share that name, so
/// the field may be another addon's.
pub(crate) fn has_unexplained_fields(live: &Value, manifests: &[Value]) -> bool {
    let applied = fields_of(&entries_of(live).unwrap_or_default(), |entry| entry.role() == Role::Ours);
    let manifests: Vec<_> = manifests.iter().map(Indexed::new).collect();
    applied.iter().any(|path| !is_list_key(path) && !manifests.iter().any(|manifest| manifest.mentions(path)))
}

/// The largest parts of `object` that `manifest` does not declare.
pub(crate) fn undeclared(object: &Value, manifest: &Value, shape: &Shape) -> Vec<Path> {
    let mut found = Vec::new();
    let manifest = Indexed::new(manifest);
    collect(&content(object), &[], shape, &mut found, &|path, _| !manifest.has(path));
    // Of the metadata, only labels and annotations count. Finalizers and ownerReferences tie the object to others, so
    // no repair may remove them.
    found.retain(|path| match &path[..] {
        [Segment::Field(parent), Segment::Field(name), ..] if parent == "metadata" => {
            name == "labels" || name == "annotations"
        }
        _ => true,
    });
    found
}

/// The undeclared parts of `object` that a `fresh` install lacks, or has with another value.
pub(crate) fn beyond(object: &Value, manifest: &Value, fresh: &Value, shape: &Shape) -> Vec<Path> {
    let (manifest, fresh) = (Indexed::new(manifest), Indexed::new(fresh));
    let differs = |path: &[Segment], value: &Value| {
        // A list of items, or a map of labels or annotations, is never reported whole: its members have owners of their
        // own.
        let parts = shape.parts(path, value);
        let is_container =
            parts.iter().any(|(part, _)| part.last().is_some_and(Segment::is_item)) || is_string_map(path);
        match fresh.get(path) {
            None => !is_container,
            Some(usual) => parts.is_empty() && usual != value,
        }
    };
    let mut found = Vec::new();
    collect(&content(object), &[], shape, &mut found, &|path, value| !manifest.has(path) && differs(path, value));
    found
}

/// A copy of `object` with only its apiVersion, kind, name and namespace, and the parts in or leading to `fields`.
pub(crate) fn only(object: &Value, fields: &FieldSet, shape: &Shape) -> Value {
    let whole = content(object);
    let mut rest = Vec::new();
    collect(&whole, &[], shape, &mut rest, &|path, _| {
        !fields.has_under(path) && !is_identity(path) && path != [Segment::field("metadata")]
    });
    without(&whole, &rest)
}

/// The smallest parts of `object` under `path`.
pub(crate) fn leaves(object: &Value, path: &[Segment], shape: &Shape) -> Vec<Path> {
    lookup(object, path).map(|part| leaves_of(part, path, shape)).unwrap_or_default()
}

/// Like [`leaves`], when the `part` at `path` has been looked up already.
pub(crate) fn leaves_of(part: &Value, path: &[Segment], shape: &Shape) -> Vec<Path> {
    let is_leaf = |path: &[Segment], value: &Value| shape.parts(path, value).is_empty();
    let mut found = Vec::new();
    if is_leaf(path, part) {
        found.push(path.to_vec())
    } else {
        collect(part, path, shape, &mut found, &is_leaf)
    }
    found
}

/// The smallest parts of `manifest` for which `object` has another value.
pub(crate) fn differing(object: &Value, manifest: &Value, shape: &Shape) -> Vec<Path> {
    let object = Indexed::new(object);
    let declared = Indexed::new(manifest);
    let mut found = leaves(manifest, &[], shape);
    found.retain(|path| {
        let values = declared.get(path).zip(object.get(path));
        values.is_some_and(|(declared, stored)| !is_empty(declared) && !is_stored_as(declared, stored))
    });
    found
}

/// Where `manifest` declares an empty map or list, and `object` has something in it.
pub(crate) fn filled(object: &Value, manifest: &Value, shape: &Shape) -> Vec<Path> {
    let object = Indexed::new(object);
    let mut found = Vec::new();
    collect(manifest, &[], shape, &mut found, &|path, part| {
        is_empty(part) && object.get(path).is_some_and(|part| !is_empty(part))
    });
    found
}

/// The parts that `manifest` declares, and whose values in `live` have not changed since. A value also counts as
/// unchanged if it equals that in `fresh`, the dry run of creating the object from `manifest`.
pub(crate) fn still_as_installed(
    live: &Value,
    manifest: &Value,
    fresh: Option<&Value>,
    entries: &[FieldsEntry],
) -> FieldSet {
    let shape = Shape::of(entries.iter().chain(&fresh.and_then(entries_of).unwrap_or_default()));
    let manifest = with_visible_nulls(&with_keys(&content(manifest), fresh.unwrap_or(live), &shape).0);
    let mut fields = leaves(&manifest, &[], &shape).into_iter().collect::<FieldSet>();
    let live = Indexed::owning(with_visible_nulls(live));
    let declared = Indexed::new(&manifest);
    let fresh = fresh.map(Indexed::new);
    let is_same = |path: &Path| {
        let Some((declared, stored)) = declared.get(path).zip(live.get(path)) else { return false };
        // If the server replaced a declared null with a default, the manifest did not set that value.
        let is_defaulted = declared == "null" && stored != "";
        let is_as_fresh = || fresh.as_ref().is_some_and(|fresh| fresh.get(path) == Some(stored));
        !is_identity(path) && (is_stored_as(declared, stored) || !is_defaulted && is_as_fresh())
    };
    let items = fields.with_ancestors().take(|path| path.last().is_some_and(Segment::is_item) && live.has(path));
    fields.take(is_same).union(&items)
}

/// The empty lists of `object` that `manifest` does not declare, and that neither we nor a [`Role::Peer`] own.
pub(crate) fn unowned_empty_lists(object: &Value, manifest: &Value, entries: &[FieldsEntry]) -> Vec<Path> {
    let shape = Shape::of(entries);
    let mut found = Vec::new();
    collect(&content(object), &[], &shape, &mut found, &|_, part| part.as_array().is_some_and(Vec::is_empty));
    if !found.is_empty() {
        let held = fields_of(entries, |it| matches!(it.role(), Role::Ours | Role::Peer));
        let manifest = Indexed::owning(with_keys(manifest, object, &shape).0);
        found.retain(|path| !held.has_under(path) && !manifest.mentions(path));
    }
    found
}

/// Like [`merged`], for when no dry run has shown whether a `{}` in the manifest clears the live value.
///
/// managedFields record an empty struct exactly as they record an atomic one, so `resources: {}` would seem to replace
/// what a webhook put there. Here a `{}` keeps the live value unless it is a selector, which is known to be atomic.
pub(crate) fn cautiously_merged(live: &Value, manifest: &Value, shape: &Shape) -> Value {
    let is_selector =
        |path: &Path| matches!(path.last(), Some(Segment::Field(name)) if name.to_lowercase().ends_with("selector"));
    let declared = Indexed::new(manifest);
    let mut staying = filled(live, manifest, shape);
    staying.retain(|path| declared.get(path).is_some_and(Value::is_object) && !is_selector(path));
    merged(live, &without(manifest, &staying), shape)
}

fn is_empty(value: &Value) -> bool {
    value.as_object().is_some_and(|fields| fields.is_empty()) || value.as_array().is_some_and(Vec::is_empty)
}

/// Adds to `found` the outermost parts inside `value` that are `wanted`. `path` is where `value` is in its object.
fn collect(
    value: &Value,
    path: &[Segment],
    shape: &Shape,
    found: &mut Vec<Path>,
    wanted: &impl Fn(&[Segment], &Value) -> bool,
) {
    for (at, part) in shape.parts(path, value) {
        if wanted(&at, part) { found.push(at) } else { collect(part, &at, shape, found, wanted) }
    }
}

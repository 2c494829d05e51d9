//! Adjusts a manifest so that the fields which a policy ignores keep their live values.

use json_patch::jsonptr::Pointer;
use serde_json::Value;

use super::field_set::FieldSet;
use super::managed_fields::{entries_of, fields_of};
use super::merge::{merged, without};
use super::parts::{leaves, only};
use super::path::{Path, Segment, lookup};
use super::shape::{Form, Shape};

/// Changes `manifest` so that applying it leaves `live` as it is at each of `pointers`. Returns the ignored parts that
/// no installer owns, which the manifest now leaves out.
pub(crate) fn ignore(manifest: &mut Value, live: &Value, pointers: &[String]) -> Vec<Path> {
    let entries = entries_of(live).unwrap_or_default();
    let shape = Shape::of(&entries);
    let installed = fields_of(&entries, |entry| entry.role().is_installer());
    // Resolve every pointer before changing anything, since list indexes refer to the manifest as it was written.
    let pointers = pointers.iter().filter_map(|pointer| Pointer::parse(pointer).ok());
    let places: Vec<_> =
        pointers.filter_map(|pointer| Some((pointer, split_pointer(pointer, manifest, live, &shape)?))).collect();
    let mut kept = Vec::new();
    for (pointer, (path, rest)) in places {
        if !rest.is_root() {
            // The pointer leads into an atomic part. That is applied whole, so the live value is copied into it.
            match lookup(live, &path).and_then(|whole| rest.resolve(whole).ok()) {
                Some(value) => _ = pointer.assign(manifest, value.clone()),
                None => _ = pointer.delete(manifest),
            }
            continue;
        }
        // Fields that we own are applied with their live values, so that no ownership has to change.
        let held: FieldSet = installed.under(&path).cloned().collect();
        *manifest = without(manifest, std::slice::from_ref(&path));
        if lookup(live, &path).is_some() && !held.is_empty() {
            *manifest = merged(manifest, &only(live, &held, &shape), &shape);
        }
        kept.extend(leaves(live, &path, &shape).into_iter().filter(|leaf| !held.has_under(leaf)));
    }
    kept
}

/// Splits `pointer` into the path of the innermost part that can have an owner, and the rest, which lies inside that
/// atomic part. Returns `None` if it leads into a list item or an atomic part that the release adds or drops, since
/// there is then no live value to keep.
fn split_pointer<'p>(
    pointer: &'p Pointer,
    manifest: &Value,
    live: &Value,
    shape: &Shape,
) -> Option<(Path, &'p Pointer)> {
    let mut path = Path::new();
    let mut rest = pointer;
    while let Some((token, further)) = rest.split_front() {
        let (declared, stored) = (lookup(manifest, &path), lookup(live, &path));
        let item = || declared?.get(token.decoded().parse::<usize>().ok()?);
        let segment = match shape.form(&path, stored.or(declared)?) {
            Form::Atomic if declared.is_some() && stored.is_some() => return Some((path, rest)),
            Form::Atomic => return None,
            Form::Fields => Segment::field(&token.decoded()),
            Form::Keyed(names) => Segment::key(item()?, names),
            Form::Set => Segment::value(item()?),
        };
        path.push(segment);
        rest = further;
        if path.last()?.is_item() && !rest.is_root() && lookup(live, &path).is_none() {
            return None;
        }
    }
    Some((path, rest))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::ownership::spelt;

    #[test]
    fn an_ignored_field_is_left_out_or_given_its_live_value() {
        let ours =
            json!({"f:spec": {"f:a": {}, "f:args": {}, "f:boxes": {r#"k:{"name":"x"}"#: {".": {}, "f:name": {}}}}});
        let theirs = json!({"f:spec": {"f:b": {}, "f:boxes": {r#"k:{"name":"x"}"#: {"f:image": {}}}}});
        let entry =
            |manager, operation, fields| json!({"manager": manager, "operation": operation, "fieldsV1": fields});
        let live = json!({
            "metadata": {"managedFields": [entry("kops", "Apply", ours), entry("kubectl-edit", "Update", theirs)]},
            "spec": {"a": 1, "b": 1, "args": [1, 1], "boxes": [{"name": "x", "image": 1}]},
        });
        let boxes = json!([{"name": "new", "image": 2}, {"name": "x", "image": 2}]);
        let declared = json!({"metadata": {}, "spec": {"a": 2, "b": 2, "c": 2, "args": [2, 2], "boxes": boxes}});
        for (pointer, value, left) in [
            ("/spec/a", Some(json!(1)), ""),
            ("/spec/b", None, "spec.b"),
            ("/spec/c", None, ""),
            ("/spec/args/1", Some(json!(1)), ""),
            ("/spec/boxes/0/image", Some(json!(2)), ""),
            ("/spec/boxes/1/image", None, "spec.boxes[name=x].image"),
            ("/spec/boxes/7/image", None, ""),
        ] {
            let mut manifest = declared.clone();
            let kept = ignore(&mut manifest, &live, &[pointer.into()]);
            let kept: String = kept.iter().map(|path| spelt(path)).collect();
            assert_eq!((manifest.pointer(pointer), kept.as_str()), (value.as_ref(), left), "{pointer}");
            assert_eq!(manifest["spec"]["args"][0], 2);
        }
    }
}

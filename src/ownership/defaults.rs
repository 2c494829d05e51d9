//! What a manifest leaves to the server's defaults: its nulls, and the key fields that its list items omit.

use serde_json::Value;

use super::path::{Segment, child};
use super::shape::{Form, Shape};

pub(crate) fn has_null(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(|field| field.is_null() || has_null(field)),
        Value::Array(items) => items.iter().any(has_null),
        _ => false,
    }
}

/// `value` with each null replaced by the string `"null"`. Path lookups treat a null as absent, but a custom resource
/// may store a null in place of a default, and comparisons have to see that.
pub(crate) fn with_visible_nulls(value: &Value) -> Value {
    match value {
        Value::Null => "null".into(),
        Value::Object(fields) => fields.iter().map(|(name, part)| (name.clone(), with_visible_nulls(part))).collect(),
        Value::Array(items) => items.iter().map(with_visible_nulls).collect(),
        scalar => scalar.clone(),
    }
}

/// Replaces or removes each null in `manifest`, according to `stored`, the object that the server made from it.
///
/// This gives a null the meaning that it has on a fresh install: the field is absent, or it is the empty string in a
/// map of strings, zero in a map of quantities, or null where the schema allows that. Server-side apply would instead
/// take ownership of the field, remove nothing, and perhaps be refused:
/// <https://github.com/kubernetes/kubernetes/issues/101036>.
pub(crate) fn resolve_nulls(manifest: &mut Value, stored: &Value) {
    match manifest {
        Value::Object(fields) => fields.retain(|name, value| match (value.is_null(), stored.get(name)) {
            (false, stored) => {
                resolve_nulls(value, stored.unwrap_or(&Value::Null));
                true
            }
            (true, Some(stored)) if stored.is_null() || stored == "" || stored == "0" => {
                *value = stored.clone();
                true
            }
            (true, _) => false,
        }),
        Value::Array(items) => {
            let stored = stored.as_array().map(Vec::as_slice).unwrap_or_default();
            // A webhook may have put items of its own first.
            let first = items.first().and_then(|first| stored.iter().position(|it| it["name"] == first["name"]));
            let mut stored = stored.iter().skip(first.unwrap_or(0));
            items.iter_mut().for_each(|item| resolve_nulls(item, stored.next().unwrap_or(&Value::Null)));
        }
        _ => {}
    }
}

/// How many stored items are searched for each item of the manifest. Without a bound, a list whose items are all
/// missing would take quadratic time.
const MOST_SKIPPED: usize = 100;

/// Returns `manifest` with its omitted key fields copied from `stored`, and whether it omitted any. A list item may
/// leave out a key field that has a default, and only the server knows that default.
pub(crate) fn with_keys(manifest: &Value, stored: &Value, shape: &Shape) -> (Value, bool) {
    let mut complete = manifest.clone();
    let lacks_any = fill_keys(&mut complete, stored, &[], shape);
    (complete, lacks_any)
}

fn fill_keys(value: &mut Value, stored: &Value, path: &[Segment], shape: &Shape) -> bool {
    let mut lacks_any = false;
    match (shape.form(path, value), value) {
        (Form::Fields, Value::Object(fields)) => {
            for (name, field) in fields {
                lacks_any |= fill_keys(field, &stored[name], &child(path, Segment::field(name)), shape);
            }
        }
        (Form::Keyed(names), Value::Array(items)) => {
            // The stored items are in the same order, with perhaps a webhook's between them.
            let mut stored = stored.as_array().into_iter().flatten();
            for item in items.iter_mut().filter(|item| item.is_object()) {
                let fits = |it: &&Value| names.iter().all(|name| item[name].is_null() || item[name] == it[name]);
                let position = stored.clone().take(MOST_SKIPPED).position(|it| fits(&it));
                let same = position.and_then(|position| stored.nth(position)).unwrap_or(&Value::Null);
                for name in names.iter().filter(|name| item[*name].is_null()).collect::<Vec<_>>() {
                    lacks_any = true;
                    if !same[name].is_null() {
                        item[name] = same[name].clone();
                    }
                }
                lacks_any |= fill_keys(item, same, &child(path, Segment::Index(0)), shape);
            }
        }
        _ => {}
    }
    lacks_any
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_null_means_what_the_server_made_of_it() {
        let mut manifest = json!({
            "absent": null, "defaulted": null, "nullable": null, "texts": {"blank": null},
            "items": [{"name": "a", "nullable": null, "absent": null}],
        });
        let stored = json!({
            "defaulted": 1, "nullable": null, "texts": {"blank": ""},
            "items": [{"name": "injected", "absent": null}, {"name": "a", "nullable": null}],
        });
        assert!(has_null(&manifest) && !has_null(&json!({"items": [null]})));
        resolve_nulls(&mut manifest, &stored);
        assert_eq!(
            manifest,
            json!({"nullable": null, "texts": {"blank": ""}, "items": [{"name": "a", "nullable": null}]})
        );
    }
}

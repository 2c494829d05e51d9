//! A manifest may leave out a list item's key field that has a default. Only the server knows which default.

use serde_json::Value;

use super::path::{Segment, child};
use super::shape::{Form, Shape};

/// How many stored items are searched for each item of the manifest. Without a bound, a list whose items are all
/// missing would take quadratic time.
const MOST_SKIPPED: usize = 100;

/// Returns `manifest` with its omitted key fields copied from `stored`, and whether it omitted any.
pub(crate) fn with_keys(manifest: &Value, stored: &Value, shape: &Shape) -> (Value, bool) {
    let mut complete = manifest.clone();
    let lacks_any = fill(&mut complete, stored, &[], shape);
    (complete, lacks_any)
}

fn fill(value: &mut Value, stored: &Value, path: &[Segment], shape: &Shape) -> bool {
    let mut lacks_any = false;
    match (shape.form(path, value), value) {
        (Form::Fields, Value::Object(fields)) => {
            for (name, field) in fields {
                lacks_any |= fill(field, &stored[name], &child(path, Segment::field(name)), shape);
            }
        }
        (Form::Keyed(names), Value::Array(items)) => {
            // The stored items are in the same order, with perhaps a webhook's between them.
            let mut stored = stored.as_array().into_iter().flatten();
            for item in items.iter_mut().filter(|item| item.is_object()) {
                let fits = |it: &&Value| names.iter().all(|name| item[name].is_null() || item[name] == it[name]);
                let place = stored.clone().take(MOST_SKIPPED).position(|it| fits(&it));
                let same = place.and_then(|place| stored.nth(place)).unwrap_or(&Value::Null);
                for name in names.iter().filter(|name| item[*name].is_null()).collect::<Vec<_>>() {
                    lacks_any = true;
                    if !same[name].is_null() {
                        item[name] = same[name].clone();
                    }
                }
                lacks_any |= fill(item, same, &child(path, Segment::Index(0)), shape);
            }
        }
        _ => {}
    }
    lacks_any
}

//! Where an object changes, coarsely enough for one line.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::ownership::{Path, Segment, content, spelt};
use crate::text::printable;

/// Such as `data.Corefile` and `spec.template.spec.containers`.
pub(crate) fn changed_fields(live: &Value, foreseen: &Value) -> Vec<String> {
    let mut fields = Vec::new();
    compare(&content(live), &content(foreseen), &mut Vec::new(), &mut fields);
    fields
}

fn compare(old: &Value, new: &Value, path: &mut Path, fields: &mut Vec<String>) {
    if old == new {
        return;
    }
    if let Some((key, old, new)) = only_changed_container(path, old, new) {
        path.push(key);
        compare(old, new, path, fields);
        path.pop();
        return;
    }
    let is_wrapper = |segment: &Segment| ["spec", "template", "jobTemplate"].map(Segment::field).contains(segment);
    let descends = path.len() < 2 || path.iter().all(is_wrapper) || path.last().is_some_and(Segment::is_item);
    if !descends || !old.is_object() || !new.is_object() {
        return fields.push(printable(&spelt(path)).into_owned());
    }
    let names: BTreeSet<_> = [old, new].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys()).collect();
    for name in names {
        path.push(Segment::field(name));
        compare(&old[name], &new[name], path, fields);
        path.pop();
    }
}

/// If exactly one container in the list has changed, returns its key and its two versions. With more, naming each one's
/// fields would make the line too long.
fn only_changed_container<'a>(
    path: &[Segment],
    old: &'a Value,
    new: &'a Value,
) -> Option<(Segment, &'a Value, &'a Value)> {
    if !["containers", "initContainers"].map(Segment::field).contains(path.last()?) {
        return None;
    }
    let (old, new) = old.as_array().zip(new.as_array()).filter(|(old, new)| old.len() == new.len())?;
    let mut changed = old.iter().zip(new).filter(|(old, new)| old != new);
    let (old, new) = changed.next().filter(|(old, new)| old["name"].is_string() && old["name"] == new["name"])?;
    changed.next().is_none().then(|| (Segment::key(old, &["name".into()]), old, new))
}

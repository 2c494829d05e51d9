//! Rule 6: defaults that belong to the old release, such as `rollingUpdate` after a change to `OnDelete`.
//!
//! They are valid, so nothing complains, and nobody ever asked for them.
//! See <https://github.com/kubernetes/kubernetes/issues/24198> for the same with kubectl's apply.

use serde_json::Value;

use crate::cluster::Failure;
use crate::engine::object::dry_run::Validator;
use crate::ownership::{Path, RepairReason, Shape, Takeover, content, leaves, lookup, undeclared, without};

/// Adds the stale defaults in `result`, the outcome of an apply to `live`, to `takeover`. Returns the outcome then.
pub(crate) async fn take_stale(
    server: &impl Validator,
    live: &Value,
    result: Value,
    takeover: &mut Takeover<'_>,
    shape: &Shape,
) -> Result<Value, Failure> {
    let mut suspects = undeclared(&result, takeover.manifest(), shape);
    // Asking costs a dry run, so only where something that a default may follow from has changed.
    suspects.retain(|part| {
        takeover.is_unclaimed(part) && (takeover.was_ours(part) || has_changed_surroundings(part, live, &result))
    });
    if suspects.is_empty() {
        return Ok(result);
    }
    let Ok(refilled) = server.validate(live, &without(&result, &suspects)).await? else { return Ok(result) };
    let mut stale = Vec::new();
    for part in suspects.into_iter().filter(|part| lookup(&refilled, part) != lookup(&result, part)) {
        // What the server puts back when it is taken from the live object is the server's own.
        let mut carried_over = leaves(&result, &part, shape);
        carried_over.retain(|leaf| lookup(&result, leaf) == lookup(live, leaf));
        let emptied = without(live, &carried_over);
        if server.validate(live, &emptied).await?.is_ok_and(|again| content(&again) == content(live)) {
            stale.push(part);
        }
    }
    if stale.is_empty() {
        return Ok(result);
    }
    let Ok(renewed) = server.validate(live, &without(&result, &stale)).await? else { return Ok(result) };
    stale.iter().for_each(|part| takeover.take_whole(part, RepairReason::StaleDefault));
    Ok(renewed)
}

/// Whether a field beside the part has come or gone, or a scalar beside or above it has changed.
fn has_changed_surroundings(part: &Path, live: &Value, result: &Value) -> bool {
    (1..part.len()).any(|depth| {
        let parent = |object| lookup(object, &part[..depth]).and_then(Value::as_object);
        let Some((old, new)) = parent(live).zip(parent(result)) else { return false };
        old.iter().chain(new).any(|(name, value)| match value {
            Value::Object(_) | Value::Array(_) => {
                depth + 1 == part.len() && old.contains_key(name) != new.contains_key(name)
            }
            _ => old.get(name) != new.get(name),
        })
    })
}

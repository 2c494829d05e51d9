//! Rule 6: defaults that belong to the old release, such as `rollingUpdate` after a change to `OnDelete`.
//!
//! They are valid, so nothing complains, and nobody ever asked for them.

use serde_json::Value;

use super::leftovers::judge;
use super::trial::Trial;
use crate::cluster::Failure;
use crate::ownership::{Path, RepairReason, Shape, Takeover, content, leaves, lookup, undeclared, without};

/// Adds the stale defaults in `result`, the outcome of an apply to `live`, to `takeover`. Returns the outcome then.
pub(super) async fn take_stale(
    trial: &Trial<'_>,
    live: &Value,
    result: Value,
    takeover: &mut Takeover<'_>,
    shape: &Shape,
) -> Result<Value, Failure> {
    let mut suspects = undeclared(&result, trial.manifest, shape);
    // Asking costs a dry run, so only where something that a default may follow from has changed.
    suspects.retain(|part| {
        takeover.is_unclaimed(part) && (takeover.was_ours(part) || has_changed_sibling(part, live, &result))
    });
    if suspects.is_empty() {
        return Ok(result);
    }
    let Ok(refilled) = judge(trial, live, &without(&result, &suspects)).await? else { return Ok(result) };
    let mut stale = Vec::new();
    for part in suspects.into_iter().filter(|part| lookup(&refilled, part) != lookup(&result, part)) {
        // What the server puts back when it is taken from the live object is the server's own.
        let mut carried_over = leaves(&result, &part, shape);
        carried_over.retain(|leaf| lookup(&result, leaf) == lookup(live, leaf));
        let emptied = without(live, &carried_over);
        if judge(trial, live, &emptied).await?.is_ok_and(|again| content(&again) == content(live)) {
            stale.push(part);
        }
    }
    if stale.is_empty() {
        return Ok(result);
    }
    let Ok(renewed) = judge(trial, live, &without(&result, &stale)).await? else { return Ok(result) };
    stale.iter().for_each(|part| takeover.take_whole(part, RepairReason::StaleDefault));
    Ok(renewed)
}

fn has_changed_sibling(part: &Path, live: &Value, result: &Value) -> bool {
    let parent = |object| lookup(object, &part[..part.len() - 1]).and_then(Value::as_object);
    let Some((old, new)) = parent(live).zip(parent(result)) else { return false };
    let is_scalar = |value: &Value| !value.is_object() && !value.is_array();
    let mut fields = old.iter().chain(new).filter(|(_, value)| is_scalar(value));
    fields.any(|(name, _)| old.get(name) != new.get(name))
}

//! Rule 6 of docs/repair.md: defaults left from the old release, such as `rollingUpdate` after a change to `OnDelete`.
//!
//! They are valid, so nothing complains, and nobody ever asked for them.
//! See <https://github.com/kubernetes/kubernetes/issues/24198> for the same with kubectl's apply.

use std::collections::HashMap;

use serde_json::Value;

use crate::cluster::Failure;
use crate::engine::object::dry_run::{Bisection, Validator};
use crate::ownership::{Indexed, Path, RepairReason, Segment, Shape, Takeover, leaves_of, undeclared, without};

/// Finds the stale defaults in `result`, the outcome of an apply to `live`, and adds them to `takeover` for removal.
/// Returns what the outcome would be without them.
pub(crate) async fn take_stale(
    server: &impl Validator,
    live: &Value,
    result: Value,
    takeover: &mut Takeover<'_>,
    shape: &Shape,
) -> Result<Value, Failure> {
    let (before, after) = (Indexed::new(live), Indexed::new(&result));
    let mut suspects = undeclared(&result, takeover.manifest(), shape);
    // Defaulting never adds a list item. So a part that holds one is not a default, even if the item has only its key
    // and defaults.
    let has_item = |part: &Path| {
        let leaves = after.get(part).map(|value| leaves_of(value, part, shape)).unwrap_or_default();
        leaves.iter().any(|leaf| leaf[part.len() - 1..].iter().any(Segment::is_item))
    };
    suspects.retain(|part| takeover.is_unclaimed(part) && !has_item(part));
    let mut stale: Vec<_> = suspects.extract_if(.., |part| is_old_host_port(part, &before, &after)).collect();
    // Checking costs a dry run, so check only where a field that the default may depend on has changed.
    let mut changes = HashMap::new();
    suspects.retain(|part| takeover.was_ours(part) || has_changed_surroundings(part, &before, &after, &mut changes));
    if !suspects.is_empty()
        && let Ok(refilled) = server.validate(live, &without(&result, &suspects)).await?
    {
        let refilled = Indexed::owning(refilled);
        suspects.retain(|part| refilled.get(part) != after.get(part));
        let suspects = server.unusual(&result, suspects).await?;
        stale.extend(own_defaults(server, &before, &after, suspects, shape).await?);
    }
    if stale.is_empty() {
        return Ok(result);
    }
    let Ok(renewed) = server.validate(live, &without(&result, &stale)).await? else { return Ok(result) };
    stale.iter().for_each(|part| takeover.take_whole(part, RepairReason::StaleDefault));
    Ok(renewed)
}

/// The `parts` that really are defaults: when they are removed from the live object, the server puts the same values
/// back.
async fn own_defaults(
    server: &impl Validator,
    live: &Indexed<'_>,
    result: &Indexed<'_>,
    parts: Vec<Path>,
    shape: &Shape,
) -> Result<Vec<Path>, Failure> {
    let mut search = Bisection::new(parts);
    let mut own = Vec::new();
    while server.has_budget()
        && let Some(mut group) = search.next()
    {
        let carried_over = |part: &Path| {
            let mut leaves = result.get(part).map(|value| leaves_of(value, part, shape)).unwrap_or_default();
            leaves.retain(|leaf| result.get(leaf) == live.get(leaf));
            leaves
        };
        let taken: Vec<_> = group.iter().flat_map(carried_over).collect();
        match server.validate(live.root(), &without(live.root(), &taken)).await?.map(Indexed::owning) {
            Ok(again) if taken.iter().all(|leaf| again.get(leaf) == live.get(leaf)) => own.extend(group),
            _ if group.len() == 1 => {}
            Ok(again) => {
                // A part that does not come back at all is not a default. That usually rules out nearly all of them.
                group.retain(|part| carried_over(part).iter().all(|leaf| again.has(leaf)));
                search.resume(group);
            }
            Err(_) => search.narrow(group),
        }
    }
    Ok(own)
}

/// Before Kubernetes 1.28, a template on the host's network got a `hostPort` for each port. Later servers neither give
/// it nor take it away: <https://github.com/kubernetes/kubernetes/issues/117689>.
fn is_old_host_port(part: &[Segment], live: &Indexed<'_>, result: &Indexed<'_>) -> bool {
    let [pod @ .., _, _, _, _, Segment::Field(name)] = part else { return false };
    let is_on_host = |object: &Indexed<'_>| object.get(pod).is_some_and(|pod| pod["hostNetwork"] == true);
    let port = live.get(&part[..part.len() - 1]);
    name == "hostPort"
        && is_on_host(live)
        && !is_on_host(result)
        && port.is_some_and(|port| port["hostPort"] == port["containerPort"])
}

/// Whether a field beside the part has come or gone, or a scalar beside or above it has changed. `known` remembers the
/// answers for each struct or map, since one may have thousands of parts.
fn has_changed_surroundings(
    part: &Path,
    live: &Indexed<'_>,
    result: &Indexed<'_>,
    known: &mut HashMap<(Path, bool), bool>,
) -> bool {
    (1..part.len()).any(|depth| {
        let (parent, is_beside) = (&part[..depth], depth + 1 == part.len());
        *known.entry((parent.to_vec(), is_beside)).or_insert_with(|| {
            let old = live.get(parent).and_then(Value::as_object);
            let new = result.get(parent).and_then(Value::as_object);
            let Some((old, new)) = old.zip(new) else { return false };
            old.iter().chain(new).any(|(name, value)| match value {
                Value::Object(_) | Value::Array(_) => is_beside && old.contains_key(name) != new.contains_key(name),
                _ => old.get(name) != new.get(name),
            })
        })
    })
}

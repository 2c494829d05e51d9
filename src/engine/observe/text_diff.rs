//! An object's change as a unified diff.

use super::additions;
use crate::cluster::Resource;
use crate::engine::model::{Context, Plan, Preview};
use crate::engine::object::plan::Planned;
use crate::manifest::Object;
use crate::ownership::{Shape, entries_of, merged};
use crate::report::unified;

/// The change that a plan foresees, and what the object would then have beyond a fresh install.
pub(crate) async fn preview(
    cx: &Context,
    resource: &Resource,
    object: &Object,
    planned: &Planned,
    is_upgrade: bool,
) -> Preview {
    let manifest = &planned.goal.manifest;
    let live = planned.live.as_ref();
    let foreseen = match (&planned.outcome, live) {
        (Ok((_, Some(result))), _) => result.clone(),
        (Ok((Plan::Leave, None)), Some(live)) => live.clone(),
        // The server would not say, so this is what the manifest asks for.
        (Err(_), Some(live)) => merged(live, manifest, &Shape::of(&entries_of(live).unwrap_or_default())),
        _ => manifest.clone(),
    };
    // What an upgrade that cannot be planned would drop is not to be told from what others added.
    let is_updated_in_place = matches!(planned.outcome, Ok((Plan::Leave | Plan::Update { .. }, _)))
        || !is_upgrade && planned.outcome.is_err() && live.is_some();
    let additions =
        if is_updated_in_place { additions::of(cx, resource, &planned.goal, &foreseen).await } else { Vec::new() };
    Preview { diff: unified(&object.id, live, Some(&foreseen)), additions }
}

//! An object's change as people see it: a unified diff, and what is risky about it.

use serde_json::Value;

use super::additions;
use crate::cluster::Resource;
use crate::engine::model::{Context, Plan, Preview, migration_note};
use crate::engine::object::plan::Planned;
use crate::engine::rules::risks;
use crate::identity::ObjectRef;
use crate::manifest::Object;
use crate::ownership::{Shape, entries_of, merged};
use crate::report::{Risk, RiskKind, unified};

/// The change that a plan foresees, and what the object would then have beyond a fresh install.
pub(crate) async fn of(
    cx: &Context,
    resource: &Resource,
    object: &Object,
    planned: &Planned,
    is_upgrade: bool,
) -> Preview {
    let manifest = &planned.desired.manifest;
    let live = planned.live.as_ref();
    let foreseen = match (&planned.outcome, live) {
        (Ok((_, Some(result))), _) => result.clone(),
        (Ok((Plan::Leave, None)), Some(live)) => live.clone(),
        // The dry run failed, so merge the manifest locally.
        (Err(_), Some(live)) => merged_locally(live, manifest),
        _ => manifest.clone(),
    };
    // If an upgrade cannot be planned, the fields that it would drop look the same as those that others added. So no
    // additions are shown for it.
    let is_updated_in_place = matches!(planned.outcome, Ok((Plan::Leave | Plan::Update { .. }, _)))
        || !is_upgrade && planned.outcome.is_err() && live.is_some();
    let additions =
        if is_updated_in_place { additions::of(cx, resource, &planned.desired, &foreseen).await } else { Vec::new() };
    let is_recreated = matches!(planned.outcome, Ok((Plan::Recreate(_), _)));
    let missing = live.map(|live| risks::missing_parts(live, manifest, &foreseen)).unwrap_or_default();
    let mut preview = Preview { additions, missing, ..between(&object.id, live, &foreseen, is_recreated) };
    if let Ok((Plan::Migrate(count, _), _)) = &planned.outcome {
        preview.risks.push(Risk::new(RiskKind::CrdVersion, migration_note(*count)));
    }
    preview
}

/// The preview of an object whose kind or API version is not served yet, so that no dry run is possible.
pub(crate) fn unserved(object: &Object, live: Option<&Value>) -> Preview {
    let manifest = object.value();
    let foreseen = live.map(|live| merged_locally(live, &manifest));
    between(&object.id, live, &foreseen.unwrap_or(manifest), false)
}

fn merged_locally(live: &Value, manifest: &Value) -> Value {
    merged(live, manifest, &Shape::of(&entries_of(live).unwrap_or_default()))
}

fn between(id: &ObjectRef, live: Option<&Value>, foreseen: &Value, is_recreated: bool) -> Preview {
    let diff = unified(id, live, Some(foreseen));
    if diff.is_empty() && !is_recreated {
        return Preview::default();
    }
    Preview {
        diff,
        fields: live.map(|live| risks::changed_fields(live, foreseen)).unwrap_or_default(),
        risks: risks::of_change(id, live, foreseen, is_recreated),
        ..Preview::default()
    }
}

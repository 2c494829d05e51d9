//! Rolling back the rest of an object, when the server will not let one of its fields go back.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::cluster::Resource;
use crate::engine::model::{Change, Context, ObjectChange, PlanInputs, Refusal};
use crate::engine::object::plan::plan;
use crate::engine::rules::backends::services_called_by;
use crate::engine::rules::kinds::CRD;
use crate::engine::rules::refusal::is_of_the_change;
use crate::json::pointer_to;

/// Each field costs a dry run.
const MOST_FIELDS: usize = 50;
const VERSIONS: &str = "/spec/versions";
const CONVERSION: &str = "/spec/conversion";

/// Plans the object so that only the fields which cause the `refusal` keep their live values. Returns `false` if that
/// leaves nothing to restore.
pub(super) async fn replan(cx: &Context, one: &mut ObjectChange, refusal: &Refusal) -> bool {
    let id = &one.object.id;
    let Some(resource) = &one.resource else { return false };
    if !is_of_the_change(refusal) {
        return false;
    }
    let Ok(Some(live)) = cx.read(id).await else { return false };
    let keeping = |fields: &[String]| {
        let mut inputs = one.inputs.clone();
        inputs.ignored.extend_from_slice(fields);
        inputs
    };
    // `None` if the server refuses the object.
    let changes_content = async |inputs: &PlanInputs| {
        let planned = Box::pin(plan(cx, resource, &one.object, inputs, false)).await;
        planned.outcome.ok().map(|(plan, _)| plan.changes_content())
    };
    let mut stuck = differing_fields(&live, &one.object.value());
    for field in stuck.clone().iter().take(MOST_FIELDS) {
        let fewer: Vec<_> = stuck.iter().filter(|other| *other != field).cloned().collect();
        if changes_content(&keeping(&fewer)).await.is_some() {
            stuck = fewer;
        }
    }
    // Resources that are read without their conversion lose fields. But without its Service they cannot be read at all.
    if id.group_kind() == CRD && stuck.iter().any(|field| field == VERSIONS) {
        let mut has_lost_service = false;
        for service in services_called_by(id, &live) {
            has_lost_service |= matches!(cx.read(&service).await, Ok(None));
        }
        if !has_lost_service && live["spec"]["conversion"]["strategy"] == "Webhook" {
            stuck.push(CONVERSION.into());
        }
    }
    let mut inputs = keeping(&stuck);
    if stuck.is_empty() || changes_content(&inputs).await != Some(true) {
        return false;
    }
    let names: BTreeSet<_> = stuck.iter().map(|field| field[1..].replace('/', ".")).collect();
    let (names, error) = (Vec::from_iter(names).join(" and "), refusal.to_error(id));
    inputs.note = Some(format!("{names} cannot go back, and stays: {}", error.message()));
    (one.inputs, one.change) = (inputs, Change::Deferred(None));
    true
}

/// A resource cannot go back to a version which its CRD no longer serves, unless the CRD's `versions` go back too.
pub(super) fn leave_unserved(changes: &mut [ObjectChange]) {
    let keeps_versions = |one: &&ObjectChange| {
        let stays = matches!(one.change, Change::Stays(_)) || one.inputs.ignored.iter().any(|field| field == VERSIONS);
        one.object.id.group_kind() == CRD && stays
    };
    let kinds: Vec<_> =
        changes.iter().filter(keeps_versions).flat_map(|crd| Resource::defined_by(&crd.object.json())).collect();
    for one in changes.iter_mut().filter(|one| one.resource.is_none()) {
        let id = &one.object.id;
        if kinds.iter().any(|kind| kind.group_kind() == id.group_kind()) {
            one.change =
                Change::Stays(format!("it cannot go back, and stays: its CRD no longer serves {}", id.api_version));
        }
    }
}

/// JSON pointers to the second-level fields that differ, such as `spec.template`. Rolling back a smaller part on its
/// own would give a mixture that no release has had.
fn differing_fields(live: &Value, manifest: &Value) -> Vec<String> {
    let keys = |one: &Value, other: &Value| -> BTreeSet<String> {
        [one, other].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys().cloned()).collect()
    };
    let mut fields = Vec::new();
    for part in keys(live, manifest).iter().filter(|part| !["apiVersion", "status"].contains(&part.as_str())) {
        let (old, new) = (&manifest[part], &live[part]);
        let mut inner = keys(old, new);
        inner.retain(|key| part != "metadata" || key == "labels" || key == "annotations");
        if inner.is_empty() && part != "metadata" && old != new {
            fields.push(pointer_to(part));
        }
        fields.extend(inner.iter().filter(|key| old[key] != new[key]).map(|key| pointer_to(part) + &pointer_to(key)));
    }
    fields
}

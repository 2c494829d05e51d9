//! May this object be deleted, to be created again at once?

use serde_json::Value;

use super::backends::is_binding;
use super::deletion::opt_out;
use super::kinds::data_lost_with;
use crate::cluster::Metadata;
use crate::engine::model::RecreateConsent;
use crate::identity::ObjectRef;
use crate::json::items;
use crate::manifest::Hook;
use crate::ownership::was_written_by_us;

const RECREATE_ANNOTATION: &str = "channels/recreate";

/// What to tell the user if `live` may not be deleted to make way for `manifest`.
pub(crate) fn forbids_recreating(
    id: &ObjectRef,
    live: &Value,
    manifest: &Value,
    consent: RecreateConsent,
) -> Option<String> {
    let never =
        |why| format!("It is never recreated, as {why}: keep the field as it is, or replace the object yourself");
    if data_lost_with(id, live).is_some() {
        return Some(never("data would go with it"));
    }
    if !live["metadata"]["finalizers"][0].is_null() {
        return Some(never("it has a finalizer"));
    }
    let opts_in = |object: &Value| object["metadata"]["annotations"][RECREATE_ANNOTATION] == "true";
    let is_kept = Metadata::of(live).is_ok_and(|metadata| opt_out(&metadata).is_some());
    // A binding is nothing but its manifest, and cannot be pointed at another role in place.
    let is_allowed = is_binding(id)
        || opts_in(manifest)
        || id.group_kind() == ("batch", "Job") && is_spent_hook(live, manifest) && !is_kept
        || consent == RecreateConsent::Caller && !is_kept
        || consent == RecreateConsent::LiveObject && opts_in(live);
    if is_allowed {
        None
    } else if is_kept {
        Some(format!(
            "It is annotated to be kept: keep the field as it is, or annotate it {RECREATE_ANNOTATION}: \"true\" in the \
             manifest"
        ))
    } else {
        Some(format!(
            "If the object is the addon's and may be deleted and made anew, \
             annotate it {RECREATE_ANNOTATION}: \"true\" in the manifest, pass --recreate, or set recreate in the policy"
        ))
    }
}

/// Whether Helm would delete the `live` Job, or have done so already. One that somebody else has started may finish.
fn is_spent_hook(live: &Value, manifest: &Value) -> bool {
    let has = |kind: &str| items(&live["status"]["conditions"]).any(|it| it["type"] == kind && it["status"] == "True");
    let is_strangers_work = !was_written_by_us(&live["metadata"]) && live["status"]["active"].as_i64() > Some(0);
    has("Complete") && Hook::is_deleted_at(live, &["hook-succeeded"])
        || has("Failed") && Hook::is_deleted_at(live, &["hook-failed"])
        || Hook::is_deleted_at(manifest, &["before-hook-creation"])
            && Hook::in_value(live).is_some()
            && !is_strangers_work
}

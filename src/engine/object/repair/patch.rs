//! Writing a repair.
//!
//! One patch gives the object its new content and its new owners together, so its pods roll once, and a process that
//! dies afterwards leaves nothing half done. The apply that follows only claims the declared fields.

use serde_json::{Value, json};

use crate::cluster::{Class, Failure, Metadata, Write, Writer};
use crate::engine::model::RepairPatch;
use crate::engine::object::dry_run::DryRun;
use crate::manifest::read_json;
use crate::ownership::{APPLIER, BOOKKEEPER, Indexed, Shape, Takeover, repair_patch, strict_repair_patch, undeclared};

const ATTEMPTS: usize = 5;

/// Builds the JSON patch from `live` to `wanted`, which was merged locally.
///
/// `result` is the server's dry-run result for the same change, and is used only to check the patch. It cannot be sent
/// itself: it has ports and addresses that the dry run made up, and injected sidecars that we would then own.
pub(crate) async fn of(
    dry_run: &DryRun<'_>,
    live: &Value,
    wanted: &Value,
    result: &Value,
    takeover: &Takeover<'_>,
    shape: &Shape,
) -> Result<RepairPatch, Failure> {
    let entries = takeover.after_removals();
    let loses_nothing = |patched: &Value| {
        let (live, patched) = (Indexed::new(live), Indexed::new(patched));
        undeclared(result, takeover.manifest(), shape).iter().all(|path| patched.has(path) || !live.has(path))
    };
    let mut steps = repair_patch(live, wanted, &entries);
    let mut patched = dry_run.patch(&steps).await;
    // Fall back to a patch that is conditional on `resourceVersion` instead of on `test` operations. Those double its
    // size, and may fail merely because servers differ in how they escape rare characters.
    if patched.as_ref().is_err_and(|failure| has_failed_a_test(failure) || failure.class == Class::Malformed) {
        steps = strict_repair_patch(live, wanted, &entries);
        patched = dry_run.patch(&steps).await;
    }
    match patched {
        Ok(patched) if loses_nothing(&patched) => {}
        // The object has changed. The real write will get the same conflict, and plan again.
        Err(failure) if failure.class == Class::Conflict => {}
        Err(failure) if failure.is_transient() || matches!(failure.class, Class::Cancelled | Class::LockLost) => {
            return Err(failure);
        }
        // The local merge is wrong. Repair only managedFields, and leave the content to the apply.
        _ => steps = repair_patch(live, live, &takeover.after()),
    }
    Ok(RepairPatch { steps: steps.to_string(), repairs: takeover.repairs() })
}

/// Whether a JSON patch's `test` operation failed, which the server reports as a 422 without causes.
fn has_failed_a_test(failure: &Failure) -> bool {
    failure.class == Class::Invalid && failure.causes.is_empty()
}

/// Fails with a conflict if what the repair depends on has changed since it was worked out.
pub(crate) async fn write(writer: &Writer, path: &str, repair: &RepairPatch) -> Result<(), Failure> {
    let steps = read_json(repair.steps.as_bytes()).unwrap_or_default();
    match writer.send(Write::json_patch(path, &steps, APPLIER)).await {
        Err(failure) if has_failed_a_test(&failure) => {
            Err(Failure::new(Class::Conflict, "somebody else keeps changing it"))
        }
        result => result,
    }
}

/// Removes our Update entry, which the repair patch added to managedFields. It also owns defaulted fields, and would
/// keep the next release from dropping fields.
pub(crate) async fn remove_update_entry(writer: &Writer, path: &str, mut seen: Metadata) -> Result<(), Failure> {
    for attempt in 1.. {
        let mut steps = Vec::new();
        for (index, entry) in seen.managed_fields.iter().enumerate().rev() {
            if entry.manager == APPLIER && entry.operation == "Update" && entry.subresource.is_empty() {
                let entry = format!("/metadata/managedFields/{index}");
                steps.push(json!({"op": "test", "path": format!("{entry}/manager"), "value": APPLIER}));
                steps.push(json!({"op": "test", "path": format!("{entry}/operation"), "value": "Update"}));
                steps.push(json!({"op": "remove", "path": entry}));
            }
        }
        if steps.is_empty() {
            break;
        }
        // The server takes an empty list for "no change", and one empty entry for "none".
        if seen.managed_fields.len() == 1 {
            steps.push(json!({"op": "add", "path": "/metadata/managedFields/-", "value": {}}));
        }
        match writer.send(Write::json_patch(path, &steps.into(), BOOKKEEPER)).await {
            Err(failure) if has_failed_a_test(&failure) && attempt < ATTEMPTS => {
                seen = writer.api().metadata(path).await?.unwrap_or_default();
            }
            outcome => return outcome,
        }
    }
    Ok(())
}

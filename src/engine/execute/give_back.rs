//! Returning restored fields to the field managers that owned them.

use std::collections::HashSet;

use crate::cluster::{Call, Class, Failure, Write, each};
use crate::engine::model::{Change, ObjectStep, Plan, PlanInputs, Progress};
use crate::engine::object::plan::{locate, plan};
use crate::engine::survey::Locked;
use crate::identity::ObjectRef;
use crate::ownership::{BOOKKEEPER, Snapshot, entries_of, owners_patch};
use crate::state::Work;

/// Returns restored fields to their original field managers, in the objects that were rolled back. The apply that
/// restored the values made us their owner.
pub(super) async fn give_back(locked: &Locked, addon: &Progress) {
    let steps = addon.set.changes.iter().zip(&addon.steps);
    let back =
        steps.filter(|(one, step)| matches!(step, ObjectStep::Applied(_)) && !matches!(one.change, Change::Stays(_)));
    give_back_in(locked, &addon.set.intent.work, back.map(|(one, _)| &one.object.id).collect()).await;
}

/// As [`give_back`], after a crash. Only a dry run can tell which objects had already been rolled back.
pub(super) async fn give_back_after_crash(locked: &Locked, work: &Work) {
    let cx = &locked.cx;
    let restored: HashSet<_> = work.restored.iter().map(|snapshot| snapshot.object.id.key()).collect();
    let mut back = Vec::new();
    for object in work.release.objects.iter().filter(|object| restored.contains(&object.id.key())) {
        if let Ok(resource) = locate(cx, object, "").await
            && let Ok((Plan::Leave, _)) = plan(cx, &resource, object, &PlanInputs::default(), true).await.outcome
        {
            back.push(&object.id);
        }
    }
    give_back_in(locked, work, back).await;
}

/// A failure only causes a warning, since the values are already restored and only their owners are wrong.
async fn give_back_in(locked: &Locked, work: &Work, objects: Vec<&ObjectRef>) {
    let objects: HashSet<_> = objects.into_iter().map(ObjectRef::key).collect();
    let snapshots: Vec<_> = work.restored.iter().filter(|it| objects.contains(&it.object.id.key())).collect();
    let given = each(locked.cx.api.concurrency(), &snapshots, |snapshot| give_back_one(locked, snapshot)).await;
    for (snapshot, outcome) in snapshots.iter().zip(given) {
        if let Err(Failure { message, .. }) = outcome {
            let id = &snapshot.object.id;
            locked.cx.warn(format!("{id}: others' fields are back, but the next upgrade may remove them: {message}"));
        }
    }
}

async fn give_back_one(Locked { cx, writer, .. }: &Locked, snapshot: &Snapshot) -> Result<(), Failure> {
    let id = &snapshot.object.id;
    let Some(resource) = cx.discovery.resource(&cx.api, &id.api_version, &id.kind).await? else { return Ok(()) };
    let path = resource.path(id);
    let mut outcome = Ok(());
    for _ in 0..5 {
        let now = cx.api.object(Call::get(&path).metadata_only()).await?;
        let Some(entries) = entries_of(&now) else { break };
        outcome =
            writer.send(Write::merge_patch(&path, &owners_patch(&now, &snapshot.owners(entries)), BOOKKEEPER)).await;
        if !outcome.as_ref().is_err_and(|failure| failure.class == Class::Conflict) {
            break;
        }
    }
    outcome
}

//! Restoring objects as the journal says they were, and the owners of their fields.

use std::collections::HashSet;

use super::{Pass, apply};
use crate::cluster::{Call, Failure, Write, each, retry_conflicts};
use crate::engine::model::{AddonState, Change, Intent, Milestone, ObjectStep, Plan, PlanInputs, Progress, PruneScope};
use crate::engine::object::plan::{locate, plan};
use crate::engine::plan::{Purpose, change_sets};
use crate::engine::prune::{OtherAddons, Pruner};
use crate::engine::survey::Locked;
use crate::engine::target::undo;
use crate::error::Error;
use crate::identity::ObjectRef;
use crate::ownership::{BOOKKEEPER, Snapshot, entries_of, owners_patch};
use crate::state::{JournalEntry, Undo, Verb, Work};

/// Restores the objects that `undo` describes, in the middle of other work and without a journal entry of their own.
/// It fails only on errors that are worth retrying, and warns about others.
pub(super) async fn restore_objects(pass: Pass<'_>, addon: &AddonState, undo: &Undo) -> Result<(), Error> {
    let cx = &pass.locked.cx;
    if undo.is_empty() {
        return Ok(());
    }
    let work = undo::work(cx, undo, None).await?;
    let entry = JournalEntry { verb: Verb::Rollback, ..JournalEntry::default() };
    let intents = vec![Intent { addon: addon.clone(), entry, work }];
    let sets = change_sets(cx, intents, pass.survey, pass.options, Purpose::Apply).await;
    let mut addons: Vec<_> = sets.into_iter().map(Progress::new).collect();
    let others = OtherAddons::around(pass.survey, vec![addons[0].set.clone()], pass.options.verify_hashes);
    let pruner = Pruner { cx, writer: Some(&pass.locked.writer), others };
    addons[0].reached = Milestone::Begun;
    apply::run(pass.locked, &pruner, &mut addons, &[]).await;
    let progress = &mut addons[0];
    let pruned = pruner.prune(progress, PruneScope::NoData).await;
    restore_owners(pass.locked, progress).await;
    match progress.error.clone().or(pruned.err()) {
        Some(error) if error.is_retryable() => return Err(error),
        Some(error) => cx.warn(format!("addon {}: some objects could not be restored: {error}", addon.id)),
        None => {}
    }
    Ok(())
}

/// Returns restored fields to their original field managers, in the objects that were rolled back. The apply that
/// restored the values made us their owner.
pub(super) async fn restore_owners(locked: &Locked, addon: &Progress) {
    let mut rolled_back = Vec::new();
    for (one, step) in addon.set.changes.iter().zip(&addon.steps) {
        if matches!(step, ObjectStep::Applied(_)) && !matches!(one.change, Change::Stays(_)) {
            rolled_back.push(&one.object.id);
        }
    }
    restore_owners_in(locked, &addon.set.intent.work, rolled_back).await;
}

/// As [`restore_owners`], after a crash. Only a dry run can tell which objects had already been rolled back.
pub(super) async fn restore_owners_after_crash(locked: &Locked, work: &Work) {
    let cx = &locked.cx;
    let restored: HashSet<_> = work.restored.iter().map(|snapshot| snapshot.object.id.key()).collect();
    let mut rolled_back = Vec::new();
    for object in work.release.objects.iter().filter(|object| restored.contains(&object.id.key())) {
        if let Ok(resource) = locate(cx, object, "").await
            && let Ok((Plan::Leave, _)) = plan(cx, &resource, object, &PlanInputs::default(), true).await.outcome
        {
            rolled_back.push(&object.id);
        }
    }
    restore_owners_in(locked, work, rolled_back).await;
}

/// A failure only causes a warning, since the values are already restored and only their owners are wrong.
async fn restore_owners_in(locked: &Locked, work: &Work, objects: Vec<&ObjectRef>) {
    let objects: HashSet<_> = objects.into_iter().map(ObjectRef::key).collect();
    let snapshots: Vec<_> = work.restored.iter().filter(|it| objects.contains(&it.object.id.key())).collect();
    let outcomes = each(locked.cx.api.concurrency(), &snapshots, |snapshot| restore_owners_of(locked, snapshot)).await;
    for (snapshot, outcome) in snapshots.iter().zip(outcomes) {
        if let Err(Failure { message, .. }) = outcome {
            let id = &snapshot.object.id;
            locked.cx.warn(format!("{id}: others' fields are back, but the next upgrade may remove them: {message}"));
        }
    }
}

async fn restore_owners_of(Locked { cx, writer, .. }: &Locked, snapshot: &Snapshot) -> Result<(), Failure> {
    let id = &snapshot.object.id;
    let Some(resource) = cx.discovery.resource(&cx.api, &id.api_version, &id.kind).await? else { return Ok(()) };
    let path = resource.path(id);
    let attempt = || async {
        let live = cx.api.object(Call::get(&path).metadata_only()).await?;
        let Some(entries) = entries_of(&live) else { return Ok(()) };
        writer.send(Write::merge_patch(&path, &owners_patch(&live, &snapshot.owners(entries)), BOOKKEEPER)).await
    };
    retry_conflicts(attempt).await
}

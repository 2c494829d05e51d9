//! Putting objects back as the journal says they were.

use std::collections::{HashMap, HashSet};

use crate::cluster::{Call, Class, Failure, Write, each};
use crate::engine::model::{Change, Circumstances, Context, Plan, Progress, Release, Step};
use crate::engine::object::plan::{locate, plan};
use crate::engine::resolve::Locked;
use crate::error::Error;
use crate::identity::ObjectRef;
use crate::ownership::{BOOKKEEPER, Snapshot, entries_of, owners_patch};
use crate::state::{Undo, Work};

/// The work that takes back what `undo` describes. `recorded` is the revision of the recorded release, if there is one.
pub(super) async fn work(cx: &Context, undo: &Undo, recorded: Option<Release>) -> Result<Work, Error> {
    let mut work = Work { release: recorded.unwrap_or_default(), ..Work::default() };
    // If another program began the upgrade, the snapshots show a half-upgraded state, and must not be restored.
    if !undo.is_incomplete {
        let taken_over = restore(cx, &mut work, undo).await?;
        work.release.objects.extend(taken_over.iter().map(|snapshot| snapshot.object.clone()));
        work.restored.extend(taken_over.into_iter().filter(|it| it.has_others() || !it.was_installed));
    }
    work.strays = strays(undo.created.iter(), &work.release);
    work.data_limit = Some(undo.created.iter().cloned().collect());
    Ok(work)
}

/// Adds to the release's objects the fields that others had set before the upgrade which `undo` describes. Returns the
/// snapshots of objects that the release does not declare.
pub(super) async fn restore(cx: &Context, work: &mut Work, undo: &Undo) -> Result<Vec<Snapshot>, Error> {
    let applied = work.release.objects.iter().enumerate().filter(|(_, object)| !object.is_left_out());
    let places: HashMap<_, _> = applied.map(|(place, object)| (object.id.key(), place)).collect();
    let place = |snapshot: &Snapshot| places.get(&snapshot.object.id.key()).copied();
    let changed = undo.changed.iter().map(|snapshot| (snapshot, place(snapshot), false));
    let snapshots: Vec<_> = changed.chain(undo.deleted.iter().map(|it| (it, place(it), true))).collect();
    let looks = each(cx.api.concurrency(), &snapshots, async |(snapshot, place, was_to_go)| {
        let is_worth_reading = *was_to_go || snapshot.has_others() && place.is_some();
        if is_worth_reading { cx.read(&snapshot.object.id).await } else { Ok(None) }
    });
    let mut undeclared = Vec::new();
    for (&(snapshot, place, was_to_go), live) in snapshots.iter().zip(looks.await) {
        let live = live?.filter(|live| live["metadata"]["deletionTimestamp"].is_null());
        match place {
            // The upgrade was to delete it but has not, so there is nothing to restore.
            _ if was_to_go && live.is_some() => {}
            Some(place) if snapshot.has_others() => {
                work.release.objects[place] = snapshot.over(&work.release.objects[place], live.as_ref());
                work.restored.push(snapshot.clone());
            }
            Some(_) => {}
            None => undeclared.push(snapshot.clone()),
        }
    }
    Ok(undeclared)
}

/// Those of `created` that `release` does not declare.
pub(super) fn strays<'a, C: FromIterator<ObjectRef>>(
    created: impl Iterator<Item = &'a ObjectRef>,
    release: &Release,
) -> C {
    let declared: HashSet<_> = release.ids().map(ObjectRef::key).collect();
    created.filter(|id| !declared.contains(&id.key())).cloned().collect()
}

/// Returns restored fields to their original field managers, in the objects that were rolled back. The apply that
/// restored the values made us their owner.
pub(super) async fn give_back(locked: &Locked, addon: &Progress) {
    let steps = addon.set.changes.iter().zip(&addon.steps);
    let back = steps.filter(|(one, step)| matches!(step, Step::Applied(_)) && !matches!(one.change, Change::Stays(_)));
    give_back_in(locked, &addon.set.intent.work, back.map(|(one, _)| &one.object.id).collect()).await;
}

/// As [`give_back`], after a crash. Only a dry run can tell which objects had already been rolled back.
pub(super) async fn give_back_after_crash(locked: &Locked, work: &Work) {
    let cx = &locked.cx;
    let restored: HashSet<_> = work.restored.iter().map(|snapshot| snapshot.object.id.key()).collect();
    let mut back = Vec::new();
    for object in work.release.objects.iter().filter(|object| restored.contains(&object.id.key())) {
        if let Ok(resource) = locate(cx, object, "").await
            && let Ok((Plan::Leave, _)) = plan(cx, &resource, object, &Circumstances::default(), true).await.outcome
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

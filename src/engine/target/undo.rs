//! The work that restores objects as the journal says they were.

use std::collections::{HashMap, HashSet};

use crate::cluster::each;
use crate::engine::model::{Context, Release};
use crate::error::Error;
use crate::identity::ObjectRef;
use crate::ownership::Snapshot;
use crate::state::{Undo, Work};

/// The work that restores what `undo` describes. `recorded` is the revision of the recorded release, if there is one.
pub(crate) async fn work(cx: &Context, undo: &Undo, recorded: Option<Release>) -> Result<Work, Error> {
    let mut work = Work { release: recorded.unwrap_or_default(), ..Work::default() };
    // If another program began the upgrade, the snapshots show a half-upgraded state, and must not be restored.
    if !undo.is_incomplete {
        let undeclared = restore_fields(cx, &mut work, undo).await?;
        restore_undeclared(&mut work, undeclared);
    }
    work.strays = strays(undo.created.iter(), &work.release);
    work.data_limit = Some(undo.created.iter().cloned().collect());
    Ok(work)
}

/// Adds to the release's objects the fields that others had set before the upgrade which `undo` describes. Returns the
/// snapshots of objects that the release does not declare.
pub(super) async fn restore_fields(cx: &Context, work: &mut Work, undo: &Undo) -> Result<Vec<Snapshot>, Error> {
    let applied = work.release.objects.iter().enumerate().filter(|(_, object)| !object.is_left_out());
    let indexes: HashMap<_, _> = applied.map(|(index, object)| (object.id.key(), index)).collect();
    let index_of = |snapshot: &Snapshot| indexes.get(&snapshot.object.id.key()).copied();
    let changed = undo.changed.iter().map(|snapshot| (snapshot, index_of(snapshot), false));
    let snapshots: Vec<_> = changed.chain(undo.deleted.iter().map(|it| (it, index_of(it), true))).collect();
    let reads = each(cx.api.concurrency(), &snapshots, async |(snapshot, index, was_to_be_deleted)| {
        let is_worth_reading = *was_to_be_deleted || snapshot.has_others() && index.is_some();
        if is_worth_reading { cx.read(&snapshot.object.id).await } else { Ok(None) }
    });
    let mut undeclared = Vec::new();
    for (&(snapshot, index, was_to_be_deleted), live) in snapshots.iter().zip(reads.await) {
        let live = live?.filter(|live| live["metadata"]["deletionTimestamp"].is_null());
        match index {
            // The upgrade was to delete it but has not, so there is nothing to restore.
            _ if was_to_be_deleted && live.is_some() => {}
            Some(index) if snapshot.has_others() => {
                work.release.objects[index] = snapshot.over(&work.release.objects[index], live.as_ref());
                work.restored.push(snapshot.clone());
            }
            Some(_) => {}
            None => undeclared.push(snapshot.clone()),
        }
    }
    Ok(undeclared)
}

/// Adds objects that the release does not declare, so that they are applied as their `snapshots` show them.
pub(super) fn restore_undeclared(work: &mut Work, snapshots: Vec<Snapshot>) {
    work.release.objects.extend(snapshots.iter().map(|snapshot| snapshot.object.clone()));
    work.restored.extend(snapshots.into_iter().filter(|it| it.has_others() || !it.was_installed));
}

/// Those of `created` that `release` does not declare.
pub(super) fn strays<'a, C: FromIterator<ObjectRef>>(
    created: impl Iterator<Item = &'a ObjectRef>,
    release: &Release,
) -> C {
    let declared: HashSet<_> = release.ids().map(ObjectRef::key).collect();
    created.filter(|id| !declared.contains(&id.key())).cloned().collect()
}

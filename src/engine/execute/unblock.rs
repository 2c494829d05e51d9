//! The one exception to pruning last: an object that is due for pruning, and is itself what blocks the apply.

use serde_json::Value;

use crate::cluster::{Call, Class};
use crate::engine::model::{Candidate, Context, DeleteResult, ObjectChange, Progress, Refusal};
use crate::engine::object::dry_run::DryRun;
use crate::engine::object::recreate::restore_deleted;
use crate::engine::prune::Pruner;
use crate::engine::rules::kinds::SERVICE;
use crate::engine::rules::refusal::{Evidence, can_block, cure, is_blocked_by};
use crate::engine::survey::Locked;
use crate::identity::ObjectRef;
use crate::manifest::addresses;

/// An object that is due for pruning, and may be in the way.
pub(super) struct Blocker {
    addon_index: usize,
    /// Among that addon's deletions.
    deletion_index: usize,
    candidate: Candidate,
    live: Value,
    blocked: Vec<ObjectRef>,
}

impl Blocker {
    fn blocks(&self, change: &ObjectChange, refusal: &Refusal) -> bool {
        is_blocked_by(&change.object, refusal, &self.candidate.id, &self.live)
    }
}

/// Deletes the blockers, under every guard of a prune, and returns them.
pub(super) async fn delete_blockers(pruner: &Pruner<'_>, addons: &mut [Progress]) -> Vec<Blocker> {
    let cx = pruner.cx;
    let mut blockers = suspects(cx, addons).await;
    for addon in addons.iter().filter(|addon| is_viable(addon)) {
        // Delete a Service only if the rest of the release has been applied. Otherwise its traffic would have nowhere
        // to go.
        let is_in_place = addon.refused().all(|(change, refusal)| {
            blockers
                .iter()
                .any(|blocker| blocker.candidate.id.group_kind() == SERVICE && blocker.blocks(change, refusal))
        });
        for (change, refusal) in addon.refused() {
            if refusal.class() == Some(&Class::AddressTaken)
                && !(is_in_place && can_take_over(cx, change, &blockers).await)
            {
                continue;
            }
            for blocker in blockers.iter_mut().filter(|blocker| blocker.blocks(change, refusal)) {
                blocker.blocked.push(change.object.id.clone());
            }
        }
    }
    blockers.retain(|blocker| !blocker.blocked.is_empty());
    let mut deleted = Vec::new();
    for blocker in blockers {
        let Progress { set, deletions: Some(deletions), .. } = &mut addons[blocker.addon_index] else { continue };
        let deletion = &mut deletions[blocker.deletion_index];
        pruner.delete_early(&set.intent.addon.id, deletion).await;
        if deletion.is_deleted() {
            deleted.push(blocker);
        } else if let Some(DeleteResult::Failed(error)) = &deletion.result {
            cx.warn(format!("{} is in the way of its successor, and stays: {error}", blocker.candidate.id));
            deletion.result = None;
        }
    }
    deleted
}

/// Recreates each deleted blocker whose successors were all refused anyway. That can happen because the dry run cannot
/// check everything, such as whether a port is in range.
pub(super) async fn restore_blockers(locked: &Locked, addons: &mut [Progress], deleted: Vec<Blocker>) {
    for Blocker { addon_index, deletion_index, candidate, live, blocked } in deleted {
        let is_refused =
            |id: &ObjectRef| addons.iter().flat_map(Progress::refused).any(|(one, _)| one.object.id == *id);
        if !blocked.iter().all(is_refused) {
            continue;
        }
        let what = "deleted to make way for an object that then failed";
        match (restore_deleted(&locked.writer, &candidate.resource, &live).await, &mut addons[addon_index].deletions) {
            (Ok(()), Some(deletions)) => {
                deletions[deletion_index].result = Some(DeleteResult::Spared(format!("{what}, and put back")))
            }
            (Ok(()), None) => {}
            (Err(failure), _) => {
                locked.cx.warn(format!("{} was {what}, and is gone: {}", candidate.id, failure.message))
            }
        }
    }
}

/// Whether the release can still succeed. Nothing is deleted for one that is going to fail anyway.
fn is_viable(addon: &Progress) -> bool {
    let evidence = Evidence { has_written: true, ..Evidence::default() };
    !addon.is_failed() && addon.refused().all(|(change, refusal)| cure(&change.object.id, refusal, evidence).is_some())
}

/// The candidates of kinds that can be in another object's way.
async fn suspects(cx: &Context, addons: &[Progress]) -> Vec<Blocker> {
    let mut suspects = Vec::new();
    for (addon_index, addon) in addons.iter().enumerate().filter(|(_, addon)| is_viable(addon)) {
        for (deletion_index, deletion) in addon.deletions.iter().flatten().enumerate() {
            let candidate = &deletion.candidate;
            if can_block(&candidate.id)
                && deletion.result.is_none()
                && let Ok(live) = cx.api.object(Call::get(&candidate.resource.path(&candidate.id))).await
            {
                let candidate = candidate.clone();
                suspects.push(Blocker { addon_index, deletion_index, candidate, live, blocked: Vec::new() });
            }
        }
    }
    suspects
}

/// Whether a Service would be accepted once the blockers have let go of their addresses.
async fn can_take_over(cx: &Context, change: &ObjectChange, blockers: &[Blocker]) -> bool {
    let Some(resource) = &change.resource else { return false };
    let manifest = change.object.value();
    let dry_run = DryRun::new(&cx.api, resource, &manifest);
    let own = dry_run.live().await.ok().flatten().unwrap_or_default();
    let freed: Vec<_> = blockers.iter().map(|blocker| &blocker.live).chain([&own]).flat_map(addresses).collect();
    dry_run.valid_alone(&freed).await.is_ok()
}

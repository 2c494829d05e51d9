//! The one exception to pruning last: an object that is due for pruning, and is itself what blocks the apply.

use serde_json::Value;

use crate::cluster::{Call, Class};
use crate::engine::model::{Candidate, Context, DeleteResult, ObjectChange, Progress, Refusal};
use crate::engine::object::dry_run::DryRun;
use crate::engine::object::recreate::restore_object;
use crate::engine::prune::Pruner;
use crate::engine::rules::kinds::SERVICE;
use crate::engine::rules::refusal::{Evidence, can_block, cure, is_blocked_by};
use crate::engine::survey::Locked;
use crate::identity::ObjectRef;
use crate::manifest::addresses;

/// An object that is due for pruning, and may be in the way.
pub(super) struct Blocker {
    /// The index of its addon, and its index among that addon's deletions.
    place: (usize, usize),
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
    for addon in addons.iter() {
        // Delete a Service only if the rest of the release has been applied. Otherwise its traffic would have nowhere
        // to go.
        let is_in_place = addon.refused().all(|(change, refusal)| {
            blockers
                .iter()
                .any(|blocker| blocker.candidate.id.group_kind() == SERVICE && blocker.blocks(change, refusal))
        });
        for (change, refusal) in addon.refused().filter(|_| is_viable(addon)).collect::<Vec<_>>() {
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
        let Progress { set, deletions: Some(deletions), .. } = &mut addons[blocker.place.0] else { continue };
        let deletion = &mut deletions[blocker.place.1];
        pruner.delete_early(&set.intent.addon.id, deletion).await;
        match &deletion.result {
            _ if deletion.is_deleted() => deleted.push(blocker),
            Some(DeleteResult::Failed(error)) => {
                cx.warn(format!("{} is in the way of its successor, and stays: {error}", blocker.candidate.id));
                deletion.result = None;
            }
            _ => {}
        }
    }
    deleted
}

/// Recreates each deleted blocker whose successors were all refused anyway. That can happen because the dry run cannot
/// check everything, such as whether a port is in range.
pub(super) async fn restore_useless(locked: &Locked, addons: &mut [Progress], deleted: Vec<Blocker>) {
    for Blocker { place, candidate, live, blocked } in deleted {
        let is_refused =
            |id: &ObjectRef| addons.iter().flat_map(Progress::refused).any(|(one, _)| one.object.id == *id);
        if !blocked.iter().all(is_refused) {
            continue;
        }
        let what = "deleted to make way for an object that then failed";
        match (restore_object(&locked.writer, &candidate.resource, &live).await, &mut addons[place.0].deletions) {
            (Ok(()), Some(deletions)) => {
                deletions[place.1].result = Some(DeleteResult::Spared(format!("{what}, and put back")))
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
    for (index, addon) in addons.iter().enumerate() {
        let Some(deletions) = addon.deletions.as_ref().filter(|_| is_viable(addon)) else { continue };
        for (place, deletion) in deletions.iter().enumerate() {
            let candidate = &deletion.candidate;
            if can_block(&candidate.id)
                && deletion.result.is_none()
                && let Ok(live) = cx.api.object(Call::get(&candidate.resource.path(&candidate.id))).await
            {
                suspects.push(Blocker {
                    place: (index, place),
                    candidate: candidate.clone(),
                    live,
                    blocked: Vec::new(),
                });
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

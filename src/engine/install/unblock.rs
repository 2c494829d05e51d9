//! The one exception to pruning last: an object that is due for pruning, and is itself what blocks the apply.

use std::sync::Arc;

use serde_json::Value;

use crate::cluster::{Call, Class, Resource};
use crate::engine::model::context::Context;
use crate::engine::model::refusal::Refusal;
use crate::engine::model::release::{Item, Release, State};
use crate::engine::object::dry_run::{DryRun, addresses};
use crate::engine::object::recreate::put_back;
use crate::engine::prune::delete as prune;
use crate::engine::prune::other_addons::OtherAddons;
use crate::engine::rules::kinds::{ADMISSION, SERVICE};
use crate::identity::ObjectRef;
use crate::report::{Action, ObjectReport};

/// Kinds that the server names when it forbids an object for their sake.
const NAMED_IN_REFUSALS: [(&str, &str); 2] = [("", "ResourceQuota"), ("scheduling.k8s.io", "PriorityClass")];

/// An object that is due for pruning, and may be in the way.
pub(crate) struct Blocker {
    /// Its release, and its place among that release's candidates.
    place: (usize, usize),
    id: ObjectRef,
    resource: Arc<Resource>,
    live: Value,
    blocked: Vec<ObjectRef>,
}

impl Blocker {
    fn blocks(&self, item: &Item) -> bool {
        let State::Stalled(Refusal::Refused(failure)) = &item.state else { return false };
        match (&failure.class, self.id.group_kind()) {
            (Class::AddressTaken, SERVICE) => {
                addresses(&item.object.value()).iter().any(|wanted| addresses(&self.live).contains(wanted))
            }
            (Class::WebhookDown(name) | Class::Denied(name), (ADMISSION, _)) => {
                interceptors(&self.live).contains(&name.as_str())
            }
            (Class::Forbidden, kind) if NAMED_IN_REFUSALS.contains(&kind) => {
                self.id.namespace == item.object.id.namespace
                    && failure.message.split([' ', ',']).any(|word| word == self.id.name)
            }
            _ => false,
        }
    }
}

/// The names under which the server tells of an admission object's webhooks or policy.
pub(crate) fn interceptors(object: &Value) -> Vec<&str> {
    let webhooks = object["webhooks"].as_array().into_iter().flatten().map(|webhook| &webhook["name"]);
    webhooks.chain([&object["spec"]["policyName"], &object["metadata"]["name"]]).filter_map(Value::as_str).collect()
}

/// Deletes the blockers, under every guard of a prune, and returns them.
pub(crate) async fn clear(cx: &Context<'_>, releases: &mut [Release], others: &OtherAddons<'_>) -> Vec<Blocker> {
    let mut blockers = suspects(cx, releases).await;
    for release in releases.iter().filter(|release| is_viable(release)) {
        // A Service is replaced only by a release that is otherwise in place, or its traffic would have nowhere to go.
        let is_ready = release
            .stalled()
            .all(|item| blockers.iter().any(|blocker| blocker.id.group_kind() == SERVICE && blocker.blocks(item)));
        for item in release.stalled().collect::<Vec<_>>() {
            if item.object.id.group_kind() == SERVICE
                && is_address_taken(item)
                && !(is_ready && can_take_over(cx, item, &blockers).await)
            {
                continue;
            }
            blockers
                .iter_mut()
                .filter(|blocker| blocker.blocks(item))
                .for_each(|blocker| blocker.blocked.push(item.object.id.clone()));
        }
    }
    blockers.retain(|blocker| !blocker.blocked.is_empty());
    let mut deleted = Vec::new();
    for blocker in blockers {
        let Release { standing, candidates: Some(candidates), .. } = &mut releases[blocker.place.0] else { continue };
        let candidate = &mut candidates[blocker.place.1];
        if let Err(error) = prune::settle(cx, standing, candidate, others, &[], false).await {
            cx.warn(format!("{} is in the way of its successor, and stays: {error}", candidate.id));
            candidate.report = None;
        }
        deleted
            .extend(candidate.report.as_ref().is_some_and(|report| report.action == Action::Pruned).then_some(blocker));
    }
    deleted
}

/// Puts back each blocker whose deletion helped nothing. A dry run cannot show everything, such as a port's range.
pub(crate) async fn restore_useless(cx: &Context<'_>, releases: &mut [Release], deleted: Vec<Blocker>) {
    for blocker in deleted {
        let is_stalled = |id: &ObjectRef| releases.iter().flat_map(Release::stalled).any(|item| item.object.id == *id);
        if !blocker.blocked.iter().all(is_stalled) {
            continue;
        }
        match put_back(&cx.api, &blocker.resource, &blocker.live).await {
            Ok(()) => {
                let report = ObjectReport::skipped(
                    &blocker.id,
                    "deleted to make way for an object that then failed, and put back",
                );
                releases[blocker.place.0]
                    .candidates
                    .iter_mut()
                    .for_each(|all| all[blocker.place.1].report = Some(report.clone()));
            }
            Err(failure) => cx.warn(format!(
                "{} was deleted to make way for an object that then failed, and is gone: {}",
                blocker.id, failure.message
            )),
        }
    }
}

/// A release that is going to fail anyway must not lose what it has.
fn is_viable(release: &Release) -> bool {
    let may_pass = |item: &Item| matches!(&item.state, State::Stalled(refusal) if refusal.may_pass() || matches!(refusal.class(), Some(Class::Denied(_))));
    !release.is_failed() && release.stalled().all(may_pass)
}

fn is_address_taken(item: &Item) -> bool {
    matches!(&item.state, State::Stalled(refusal) if refusal.class() == Some(&Class::AddressTaken))
}

/// The candidates of kinds that can be in another object's way.
async fn suspects(cx: &Context<'_>, releases: &[Release]) -> Vec<Blocker> {
    let mut suspects = Vec::new();
    for (release, candidates) in releases.iter().enumerate() {
        let Some(candidates) = candidates.candidates.as_ref().filter(|_| is_viable(candidates)) else { continue };
        for (place, candidate) in candidates.iter().enumerate() {
            let (id, resource) = (&candidate.id, &candidate.resource);
            let can_block =
                id.group_kind() == SERVICE || id.group() == ADMISSION || NAMED_IN_REFUSALS.contains(&id.group_kind());
            if can_block
                && candidate.report.is_none()
                && let Ok(live) = cx.api.object(Call::get(&resource.path(id))).await
            {
                suspects.push(Blocker {
                    place: (release, place),
                    id: id.clone(),
                    resource: resource.clone(),
                    live,
                    blocked: Vec::new(),
                });
            }
        }
    }
    suspects
}

/// Whether a Service would be accepted once the blockers have let go of their addresses.
async fn can_take_over(cx: &Context<'_>, item: &Item, blockers: &[Blocker]) -> bool {
    let (Some(resource), manifest) = (&item.resource, item.object.value()) else { return false };
    let mut freed: Vec<_> = blockers.iter().flat_map(|blocker| addresses(&blocker.live)).collect();
    let dry_run = DryRun::new(&cx.api, resource, &manifest);
    let own = dry_run.live().await.ok().flatten().unwrap_or_default();
    freed.extend(addresses(&own));
    dry_run.valid_alone(&freed).await.is_ok()
}

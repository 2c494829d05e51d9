//! Refusals in a dry run that the pass itself may cure. Such objects are planned again when their turn comes.

use std::collections::HashSet;

use crate::cluster::{Call, Class, Failure, Resource};
use crate::engine::install::unblock::interceptors;
use crate::engine::model::context::Context;
use crate::engine::model::refusal::Refusal;
use crate::engine::model::release::{Item, Release, State};
use crate::engine::rules::kinds::{ADMISSION, API_SERVICE, DEFINITION};
use crate::identity::ObjectRef;

pub(crate) async fn reopen(cx: &Context<'_>, releases: &mut [Release]) {
    for release in releases.iter_mut() {
        reopen_own_denials(cx, release).await;
    }
    reopen_curable(releases);
}

/// A release may cure a denial by its addon's own webhook or policy, with new rules or new pods, but no other.
async fn reopen_own_denials(cx: &Context<'_>, release: &mut Release) {
    let denier = |item: &Item| match &item.state {
        State::Stalled(Refusal::Refused(Failure { class: Class::Denied(name), .. })) => Some(name.clone()),
        _ => None,
    };
    if release.items.iter().all(|item| denier(item).is_none()) {
        return;
    }
    let declared = release.items.iter().filter_map(|item| Some((&item.object.id, item.resource.as_ref()?)));
    let dropped = release.candidates.iter().flatten().map(|candidate| (&candidate.id, &candidate.resource));
    let paths: Vec<_> = declared
        .chain(dropped)
        .filter(|(id, _)| id.group() == ADMISSION)
        .map(|(id, resource)| resource.path(id))
        .collect();
    for path in paths {
        let live = cx.api.object(Call::get(&path)).await.unwrap_or_default();
        let denied = release
            .items
            .iter_mut()
            .filter(|item| denier(item).is_some_and(|name| interceptors(&live).contains(&name.as_str())));
        denied.for_each(|item| item.state = State::Open);
    }
}

fn reopen_curable(releases: &mut [Release]) {
    for release in releases.iter_mut() {
        let candidates = release.candidates.iter().flatten().map(|candidate| &candidate.id);
        let own: Vec<&ObjectRef> = release.items.iter().map(|item| &item.object.id).chain(candidates).collect();
        let own_apis: Vec<_> =
            own.iter().filter(|id| id.group_kind() == API_SERVICE).map(|id| id.name.clone()).collect();
        for item in &mut release.items {
            let State::Stalled(refusal) = &item.state else { continue };
            let is_own_api = || {
                item.object
                    .id
                    .api_version
                    .split_once('/')
                    .is_some_and(|(group, version)| own_apis.contains(&format!("{version}.{group}")))
            };
            let is_inconclusive = match refusal.class() {
                Some(Class::Overloaded) => is_own_api(),
                _ => refusal.may_pass(),
            };
            if is_inconclusive {
                item.state = State::Open;
            }
        }
    }
    let redefined = redefined_kinds(releases);
    for item in releases.iter_mut().flat_map(|release| &mut release.items) {
        let is_judged = item.resource.is_some() && !matches!(item.state, State::New);
        if is_judged && redefined.iter().any(|resource| resource.group_kind() == item.object.id.group_kind()) {
            item.state = State::Open;
        }
    }
}

/// The kinds whose CRDs are about to change.
fn redefined_kinds(releases: &[Release]) -> Vec<Resource> {
    let custom: HashSet<_> =
        releases.iter().flat_map(|release| &release.items).map(|item| item.object.id.group()).collect();
    let mut kinds = Vec::new();
    for release in releases {
        let changing = release.items.iter().filter(|item| {
            let id = &item.object.id;
            let is_used = id.name.split_once('.').is_some_and(|(_, group)| custom.contains(group));
            id.group_kind() == DEFINITION
                && is_used
                && !matches!(&item.state, State::Planned(plan) if !plan.changes_content())
        });
        let own: Vec<_> = changing.flat_map(|item| Resource::defined_by(&item.object.json())).collect();
        let is_own = |item: &Item| own.iter().any(|resource| resource.group_kind() == item.object.id.group_kind());
        // A release that is rejected for another reason will change no CRD.
        if release.items.iter().all(|item| !matches!(item.state, State::Stalled(_)) || is_own(item)) {
            kinds.extend(own);
        }
    }
    kinds
}

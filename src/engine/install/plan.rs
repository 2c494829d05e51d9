//! The dry run of whole releases. A definite rejection stops a release here, and leaves the installed one whole.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use crate::cluster::each;
use crate::engine::model::context::Context;
use crate::engine::model::options::ApplyOptions;
use crate::engine::model::plan::Plan;
use crate::engine::model::refusal::Refusal;
use crate::engine::model::release::{Item, Release, State};
use crate::engine::object::plan::rehearse;
use crate::engine::object::recreate::Consent;
use crate::engine::observe::text_diff as view;
use crate::engine::prune::candidates;
use crate::engine::rules::refusal as inconclusive;
use crate::error::ErrorKind;

/// From this many objects in one collection, a listing is cheaper than asking for each.
const WORTH_A_LISTING: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Apply,
    /// Also renders each change.
    Show,
}

/// Plans every object, lists what a prune would look at, and fails the releases that must not begin.
pub(crate) async fn run(cx: &Context<'_>, releases: &mut [Release], options: &ApplyOptions, purpose: Purpose) {
    resolve(cx, releases).await;
    let wanted = releases.iter().map(Release::wanted).collect();
    let rehearsals = async {
        if purpose == Purpose::Apply {
            find_new(cx, releases).await;
        }
        rehearse_all(cx, releases, options, purpose, |_, item| matches!(item.state, State::Open)).await;
    };
    let (listed, ()) = tokio::join!(candidates::list(cx, wanted), rehearsals);
    for (release, candidates) in releases.iter_mut().zip(listed) {
        // A failed listing is tried again after the apply, which may be its cure.
        release.candidates = candidates.ok();
    }

    let guarded: Vec<_> = releases.iter().map(has_something_to_lose).collect();
    rehearse_all(cx, releases, options, purpose, |index, item| guarded[index] && matches!(item.state, State::New))
        .await;

    inconclusive::reopen(cx, releases).await;
    for (release, guarded) in releases.iter_mut().zip(guarded) {
        let is_bad_file = |item: &Item| matches!(&item.state, State::Stalled(Refusal::Final(error)) if error.kind() == ErrorKind::InvalidFile);
        // If the server could not be asked, there is no telling what there is to lose.
        let is_unknown =
            |item: &Item| matches!(&item.state, State::Stalled(Refusal::Refused(failure)) if failure.is_transient());
        if guarded || release.items.iter().any(|item| is_bad_file(item) || is_unknown(item)) {
            release.fail_stalled();
        }
    }
}

/// Of a first install, whatever can be applied is. Objects that would change or go make it an upgrade, record or not.
fn has_something_to_lose(release: &Release) -> bool {
    let would_change =
        |item: &Item| item.exists && matches!(&item.state, State::Planned(plan) if plan.changes_content());
    release.standing.record.is_some()
        || release.items.iter().any(would_change)
        || release.candidates.as_ref().is_some_and(|candidates| !candidates.is_empty())
}

async fn resolve(cx: &Context<'_>, releases: &mut [Release]) {
    let versions: BTreeSet<_> =
        releases.iter().flat_map(|release| &release.items).map(|item| item.object.id.api_version.clone()).collect();
    // Only to fetch the documents side by side; the loop below meets any failure again.
    each(cx.api.concurrency(), &versions, |version| cx.discovery.resource(&cx.api, version, "")).await;
    for release in releases {
        for item in &mut release.items {
            if let Err(refusal) = item.resolve(cx, &release.origin).await {
                item.state = State::Stalled(refusal);
            }
        }
        // Dropping a stray namespace can make two documents one object. The last wins, as it does in a file.
        let last: HashMap<_, _> =
            release.items.iter().enumerate().map(|(index, item)| (item.object.id.key(), index)).collect();
        let mut indexes = 0..;
        release.items.retain(|item| last.get(&item.object.id.key()).copied() == indexes.next());
    }
}

/// Marks the objects of unrecorded addons that a listing shows not to exist.
async fn find_new(cx: &Context<'_>, releases: &mut [Release]) {
    let mut collections: HashMap<String, Vec<&mut Item>> = HashMap::new();
    for release in releases.iter_mut().filter(|release| release.standing.record.is_none()) {
        for item in &mut release.items {
            if let Some(resource) = &item.resource {
                collections.entry(resource.collection(item.object.id.namespace.as_deref())).or_default().push(item);
            }
        }
    }
    collections.retain(|_, items| items.len() >= WORTH_A_LISTING);
    let mark = |(collection, items): (String, _)| mark_new(cx, collection, items);
    each(cx.api.concurrency(), collections, mark).await;
}

async fn mark_new(cx: &Context<'_>, collection: String, items: Vec<&mut Item>) {
    // Without the listing, each object is asked for by name.
    let Ok(Some(names)) = cx.api.names_if_few(&collection).await else { return };
    let names: HashSet<_> = names.into_iter().collect();
    items.into_iter().filter(|item| !names.contains(&item.object.id.name)).for_each(|item| item.state = State::New);
}

async fn rehearse_all(
    cx: &Context<'_>,
    releases: &mut [Release],
    options: &ApplyOptions,
    purpose: Purpose,
    chosen: impl Fn(usize, &Item) -> bool,
) {
    let mut work = Vec::new();
    for (index, release) in releases.iter_mut().enumerate() {
        let (consent, is_unrecorded) = (release.consent(options), release.standing.record.is_none());
        for item in release.items.iter_mut().filter(|item| chosen(index, item)) {
            let trust_new = is_unrecorded && purpose == Purpose::Apply && matches!(item.state, State::Open);
            work.push((item, consent, trust_new));
        }
    }
    // The server takes longest over the largest, which would otherwise be the last to end.
    work.sort_by_key(|(item, ..)| Reverse(item.object.json().len()));
    each(cx.api.concurrency(), work, |(item, consent, trust_new)| rehearse_one(cx, item, consent, trust_new, purpose))
        .await;
}

async fn rehearse_one(cx: &Context<'_>, item: &mut Item, consent: Consent, trust_new: bool, purpose: Purpose) {
    let Some(resource) = item.resource.clone() else { return };
    let rehearsal = rehearse(cx, &resource, &item.object, consent, trust_new).await;
    if purpose == Purpose::Show {
        item.view = Some(Box::new(Box::pin(view::of(cx, &resource, &item.object, &rehearsal)).await));
    }
    item.exists = rehearsal.live.is_some();
    item.state = match rehearsal.outcome {
        Ok((Plan::Create, None)) => State::New,
        Ok((plan, _)) => State::Planned(plan),
        Err(refusal) => State::Stalled(refusal),
    };
}

//! Applying the objects of several releases: stage by stage, and side by side within a stage.

use std::cmp::Reverse;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::cluster::{Class, Resource, each};
use crate::engine::install::pki;
use crate::engine::install::unblock as blockers;
use crate::engine::model::context::Context;
use crate::engine::model::options::ApplyOptions;
use crate::engine::model::plan::Plan;
use crate::engine::model::refusal::Refusal;
use crate::engine::model::release::{Item, Release, State};
use crate::engine::object::recreate::Consent;
use crate::engine::object::write::write;
use crate::engine::prune::other_addons::OtherAddons;
use crate::engine::rules::kinds::{DEFINITION, Stage};
use crate::report::Event;

/// For what nothing in the pass is known to cure. It covers the lag of the server's own caches.
pub(crate) const BRIEFLY: Duration = Duration::from_secs(2);
/// For what the pass has just cured. With several API servers, a new CRD alone takes five seconds to be served.
pub(crate) const PATIENTLY: Duration = Duration::from_secs(15);
pub(crate) const FIRST_PAUSE: Duration = Duration::from_millis(20);
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Applies the releases that have begun, and makes the PKI of `pki_due`. Returns how each of those went.
pub(crate) async fn run(
    cx: &Context<'_>,
    releases: &mut [Release],
    others: &OtherAddons<'_>,
    options: &ApplyOptions,
    pki_due: &[String],
) -> Vec<pki::Made> {
    // A failed object does not hold back its addon's later stages, which may be the fix.
    for stage in [Stage::Namespaces, Stage::Foundations, Stage::Workloads] {
        attempt(cx, releases, options, |item| is_waiting(item) && Stage::of(&item.object, item.exists) == stage).await;
    }
    retry(cx, releases, others, options).await;
    let made = each(cx.api.concurrency(), pki_due, |name| pki::ensure(cx, name)).await;

    for release in releases.iter_mut().filter(|release| release.has_begun) {
        let lacks_pki = made.iter().find(|made| made.addon == release.name()).and_then(pki::Made::error);
        let holds_back = lacks_pki.filter(|_| release.items.iter().any(is_waiting));
        settle(cx, release);
        holds_back.into_iter().for_each(|error| release.report.fail(error.clone()));
    }
    attempt(cx, releases, options, is_waiting).await;
    retry(cx, releases, others, options).await;
    releases.iter_mut().filter(|release| release.has_begun).for_each(|release| settle(cx, release));
    made
}

fn is_waiting(item: &Item) -> bool {
    matches!(item.state, State::Open | State::New | State::Planned(_))
}

fn settle(cx: &Context<'_>, release: &mut Release) {
    for item in release.stalled() {
        cx.emit(Event::ObjectFinished { addon: release.name(), report: &item.report(true) });
    }
    release.fail_stalled();
}

/// Tries stalled objects again for as long as there is reason to hope, deleting what is due for pruning and in the way.
async fn retry(cx: &Context<'_>, releases: &mut [Release], others: &OtherAddons<'_>, options: &ApplyOptions) {
    let (began, mut pause, mut deleted) = (Instant::now(), FIRST_PAUSE, Vec::new());
    loop {
        let waited = began.elapsed();
        let is_hopeful = |item: &Item, unblocked| waited < patience(cx, item, unblocked);
        let items = || releases.iter().filter(|release| !release.is_failed()).flat_map(|release| &release.items);
        if !items().any(|item| is_hopeful(item, !deleted.is_empty())) {
            break;
        }
        for item in items().filter(|item| matches!(item.state, State::Stalled(_)) && item.resource.is_none()) {
            cx.discovery.forget(&item.object.id.api_version);
        }
        // A webhook that has gone can bring the next blocker to light.
        if pause == FIRST_PAUSE || !deleted.is_empty() {
            deleted.extend(Box::pin(blockers::clear(cx, releases, others)).await);
        }
        if cx.api.unless_cancelled(sleep(pause)).await.is_err() {
            break;
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
        attempt(cx, releases, options, |item| is_hopeful(item, !deleted.is_empty())).await;
    }
    blockers::restore_useless(cx, releases, deleted).await;
}

fn patience(cx: &Context<'_>, item: &Item, unblocked: bool) -> Duration {
    let State::Stalled(refusal) = &item.state else { return Duration::ZERO };
    let is_redefined = cx.discovery.is_redefined(item.object.id.group_kind());
    match refusal.class() {
        Some(Class::NotFound) if is_redefined => PATIENTLY,
        // The server may still hold the old schema.
        Some(Class::Malformed | Class::Invalid | Class::Unmergeable) if is_redefined => 2 * BRIEFLY,
        Some(Class::AddressTaken | Class::Forbidden | Class::WebhookDown(_) | Class::Denied(_)) if unblocked => {
            PATIENTLY
        }
        Some(Class::Denied(_)) => BRIEFLY,
        _ if refusal.may_pass() => BRIEFLY,
        _ => Duration::ZERO,
    }
}

async fn attempt(cx: &Context<'_>, releases: &mut [Release], options: &ApplyOptions, chosen: impl Fn(&Item) -> bool) {
    let mut work = Vec::new();
    for release in releases.iter_mut().filter(|release| !release.is_failed()) {
        let (consent, names) = (release.consent(options), (release.standing.name.as_str(), release.origin.as_str()));
        work.extend(release.items.iter_mut().filter(|item| chosen(item)).map(|item| (item, names, consent)));
    }
    // The server takes longest over the largest, which would otherwise be the last to end.
    work.sort_by_key(|(item, ..)| Reverse(item.object.json().len()));
    each(cx.api.concurrency(), work, |(item, (addon, origin), consent)| attempt_one(cx, item, addon, origin, consent))
        .await;
}

async fn attempt_one(cx: &Context<'_>, item: &mut Item, addon: &str, origin: &str, consent: Consent) {
    let plan = match std::mem::replace(&mut item.state, State::Open) {
        State::Planned(plan) => Some(plan),
        State::New => Some(Plan::Create),
        _ => None,
    };
    let is_idle = matches!(plan, Some(Plan::Leave));
    let written: Result<_, Refusal> = async {
        let resource = item.resolve(cx, origin).await?;
        write(cx, &resource, &item.object, plan, consent).await
    }
    .await;
    item.state = match written {
        Ok(report) => {
            if item.object.id.group_kind() == DEFINITION && !is_idle {
                cx.discovery.redefine(Resource::defined_by(&item.object.json()));
            }
            cx.emit(Event::ObjectFinished { addon, report: &report });
            State::Done(Box::new(report))
        }
        Err(refusal) => State::Stalled(refusal),
    };
}

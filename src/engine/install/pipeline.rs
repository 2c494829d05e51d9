//! Taking releases from their dry run to their record. The caller holds the lock.

use std::collections::BTreeMap;

use crate::cluster::{Class, Failure, each};
use crate::engine::install::apply as stages;
use crate::engine::install::nodes;
use crate::engine::install::pki;
use crate::engine::install::plan::{self as preflight, Purpose};
use crate::engine::model::context::Context;
use crate::engine::model::options::ApplyOptions;
use crate::engine::model::plan::Plan;
use crate::engine::model::release::{Release, State};
use crate::engine::observe::wait::until_healthy;
use crate::engine::prune::candidates;
use crate::engine::prune::delete as prune;
use crate::engine::prune::other_addons::OtherAddons;
use crate::engine::resolve::survey::Survey;
use crate::engine::rules::kinds::{API_SERVICE, holds_data};
use crate::error::Error;
use crate::identity::ObjectRef;
use crate::report::{Event, Outcome};
use crate::state::records::{Changes, Note};

/// Installs `releases` together, and makes the PKI of the addons in `pki_due` on the way.
pub(crate) async fn run(
    cx: &Context<'_>,
    releases: &mut [Release],
    survey: &Survey,
    options: &ApplyOptions,
    pki_due: &[String],
) -> Vec<pki::Made> {
    releases.iter().for_each(|release| cx.emit(Event::AddonStarted { addon: release.name() }));
    let wants_revisions = !releases.is_empty();
    tokio::join!(preflight::run(cx, releases, options, Purpose::Apply), async {
        // Fetched early, beside other requests; whoever needs the list meets any failure again.
        if wants_revisions {
            _ = cx.revisions().await;
        }
    });
    announce(cx, releases).await;
    let others = OtherAddons::new(survey, releases, options.verify_hashes);
    let made = stages::run(cx, releases, &others, options, pki_due).await;

    let whole: Vec<_> = releases.iter_mut().filter(|release| !release.is_failed()).collect();
    // Each wait has its own timeout, so none may queue behind another.
    let limit = if options.wait.is_some() { whole.len() } else { cx.api.concurrency() };
    each(limit, whole, |release| conclude(cx, release, &others, options)).await;
    record(cx, releases.iter_mut().collect()).await;
    made
}

/// Rehearses `releases` and their prunes, and writes nothing.
pub(crate) async fn show(cx: &Context<'_>, releases: &mut [Release], survey: &Survey, options: &ApplyOptions) {
    preflight::run(cx, releases, options, Purpose::Show).await;
    releases.iter_mut().for_each(Release::fail_stalled);
    let others = OtherAddons::new(survey, releases, options.verify_hashes);
    for release in releases {
        if !release.is_failed()
            && let Err(error) = prune_dropped(cx, release, &others, true).await
        {
            release.report.fail(error);
        }
    }
}

/// Notes each upgrade before its first write. If it never ends and the channel goes back to the recorded release,
/// that note is all that tells that the objects are not the recorded release's.
async fn announce(cx: &Context<'_>, releases: &mut [Release]) {
    let writes = |release: &Release| {
        let prunes = release.candidates.as_ref().is_none_or(|candidates| !candidates.is_empty());
        prunes || release.items.iter().any(|item| !matches!(item.state, State::Planned(Plan::Leave)))
    };
    releases.iter_mut().for_each(|release| release.has_begun = !release.is_failed());
    let mut upgrades: Vec<_> =
        releases.iter_mut().filter(|release| release.has_begun && release.is_upgrade() && writes(release)).collect();
    upgrades.retain(|release| !release.standing.pending.as_ref().is_some_and(|note| note.names(&release.record)));
    let note = |changes: &mut Changes, release: &Release| {
        let name = release.name();
        match release.leaving {
            Some(_) => changes.pending(name, Some(&Note::of_rollback(&release.record))),
            None => changes.pending(name, Some(&Note::new(&release.record, None))).skip(name, None),
        };
    };
    for (release, failure) in annotate(cx, upgrades, note).await {
        // The release may be what mends a webhook.
        if let Some(failure) =
            failure.filter(|failure| !matches!(failure.class, Class::WebhookDown(_) | Class::Denied(_)))
        {
            release.has_begun = false;
            release.report.fail(failure.while_("noting that the upgrade begins"));
        }
    }
}

async fn conclude(cx: &Context<'_>, release: &mut Release, others: &OtherAddons<'_>, options: &ApplyOptions) {
    let steps = async {
        if let Some(timeout) = options.wait {
            // No rollback brings data back, so what may hold some waits until the release is healthy.
            let may_hold_data = |id: &ObjectRef| holds_data(id) || id.kind == "StatefulSet";
            let all = release.candidates.iter_mut().flatten();
            for candidate in all.filter(|candidate| !may_hold_data(&candidate.id) && candidate.report.is_none()) {
                prune::settle(cx, &release.standing, candidate, others, &[], false).await?;
            }
            let objects = release.object_ids();
            Box::pin(until_healthy(cx, release.name(), &objects, timeout)).await?;
        }
        prune_dropped(cx, release, others, false).await?;
        if let Some(scope) = release.rolling_update.filter(|_| release.is_upgrade()) {
            nodes::mark_for_update(&cx.api, scope).await?;
        }
        store_revision(cx, release).await
    };
    match steps.await {
        Err(error) => release.report.fail(error),
        // One slow rollout must not keep the others' records back.
        Ok(()) if options.wait.is_some() => record(cx, vec![release]).await,
        Ok(()) => {}
    }
}

async fn prune_dropped(
    cx: &Context<'_>,
    release: &mut Release,
    others: &OtherAddons<'_>,
    dry_run: bool,
) -> Result<(), Error> {
    let mut earlier = Vec::new();
    if release.candidates.is_none() {
        // A dead aggregated API that is itself due for pruning can be why the listing failed.
        let mut apis = release.wanted();
        apis.rules.retain(|rule| (rule.group.as_str(), rule.kind.as_str()) == API_SERVICE);
        earlier = candidates::of(cx, apis).await?;
        prune::run(cx, &release.standing, &mut earlier, others, dry_run).await?;
        for (version, group) in earlier.iter().filter_map(|api| api.id.name.split_once('.')) {
            cx.discovery.forget(&format!("{group}/{version}"));
        }
        release.candidates = Some(candidates::of(cx, release.wanted()).await?);
    }
    let candidates = release.candidates.get_or_insert_default();
    candidates.splice(..0, earlier);
    candidates::order(candidates);
    prune::run(cx, &release.standing, candidates, others, dry_run).await
}

async fn store_revision(cx: &Context<'_>, release: &Release) -> Result<(), Error> {
    if release.leaving.is_some() {
        return Ok(());
    }
    let store =
        async { cx.revisions().await?.store(&cx.api, &release.standing, &release.record, &release.revision()).await };
    match store.await {
        // A quota, a missing permission or a webhook on Secrets must not keep the addon due for ever.
        Err(failure) if matches!(failure.class, Class::Forbidden | Class::WebhookDown(_) | Class::Denied(_)) => {
            cx.warn(format!(
                "addon {}: no revision was stored, so there will be no rolling back to this release: {}",
                release.name(),
                failure.message
            ));
            Ok(())
        }
        other => other.map_err(|failure| failure.while_("storing the revision")),
    }
}

async fn record(cx: &Context<'_>, mut releases: Vec<&mut Release>) {
    releases.retain(|release| release.report.outcome == Outcome::Due);
    let change = |changes: &mut Changes, release: &Release| {
        changes.record(release.name(), Some(&release.record)).skip(release.name(), release.leaving.as_ref());
    };
    for (release, failure) in annotate(cx, releases, change).await {
        match failure {
            Some(failure) => {
                release.report.fail(failure.while_(&format!("writing the record in {}", release.standing.namespace)))
            }
            None if release.leaving.is_some() => release.report.outcome = Outcome::RolledBack,
            None => release.report.outcome = Outcome::Updated,
        }
    }
}

/// Makes `change` for each release, in one write to each Namespace.
async fn annotate<'r>(
    cx: &Context<'_>,
    releases: Vec<&'r mut Release>,
    change: impl Fn(&mut Changes, &Release),
) -> Vec<(&'r mut Release, Option<Failure>)> {
    let mut by_namespace: BTreeMap<String, Changes> = BTreeMap::new();
    for release in &releases {
        change(by_namespace.entry(release.standing.namespace.clone()).or_default(), release);
    }
    let mut failures = BTreeMap::new();
    for (namespace, changes) in by_namespace {
        if let Err(failure) = changes.write(&cx.api, &namespace).await {
            failures.insert(namespace, failure);
        }
    }
    let outcome = |release: &'r mut Release| {
        let failure = failures.get(&release.standing.namespace).cloned();
        (release, failure)
    };
    releases.into_iter().map(outcome).collect()
}

//! Finding addons that are up to date by their records, but not by their objects.

use crate::engine::install::plan::{self as preflight, Purpose};
use crate::engine::model::context::Context;
use crate::engine::model::options::{ApplyOptions, Drift};
use crate::engine::model::refusal::Refusal;
use crate::engine::model::release::{Item, Release, State};
use crate::engine::resolve::load;
use crate::engine::resolve::survey::Survey;
use crate::report::{AddonReport, Outcome};

/// A report, of the changed objects alone, for each current addon that has drifted.
pub(crate) async fn find(
    cx: &Context<'_>,
    survey: &Survey,
    reports: &[AddonReport],
    options: &ApplyOptions,
) -> Vec<AddonReport> {
    let is_current =
        |name: &str| reports.iter().any(|report| report.name == name && report.outcome == Outcome::Current);
    let current: Vec<_> = survey.offers.iter().filter(|offer| is_current(&offer.addon.name)).collect();
    let loaded = load::releases(cx, &current, options.verify_hashes).await.unwrap_or_else(|error| vec![Err(error)]);
    let unchecked = |error| cx.warn(format!("cannot look for drift: {error}"));
    let mut releases: Vec<Release> = loaded.into_iter().filter_map(|release| release.map_err(unchecked).ok()).collect();
    releases.iter_mut().for_each(|release| release.prune.clear());
    preflight::run(cx, &mut releases, options, Purpose::Apply).await;

    let mut drifted = Vec::new();
    for release in releases {
        if let Some(error) = release.report.error.as_ref().filter(|error| error.is_retryable()) {
            unchecked(error.clone());
            continue;
        }
        let objects: Vec<_> =
            release.items.iter().filter(|item| has_drifted(item)).map(|item| item.report(false)).collect();
        if !objects.is_empty() {
            drifted.push(AddonReport { outcome: Outcome::Drifted, error: None, objects, ..release.report });
        }
    }
    drifted
}

fn has_drifted(item: &Item) -> bool {
    match &item.state {
        State::Planned(plan) => plan.changes_content(),
        State::Open => !item.exists,
        // The manifest was accepted once, so it is the object that has changed.
        State::New | State::Stalled(Refusal::Final(_)) | State::Done(_) => true,
        State::Stalled(_) => false,
    }
}

/// Turns the reports of drifted addons that are still current into drifted ones, or due ones if drift is to be undone.
pub(crate) fn mark(reports: &mut [AddonReport], drifted: &[AddonReport], options: &ApplyOptions) {
    for report in reports.iter_mut().filter(|report| report.outcome == Outcome::Current) {
        let Some(found) = drifted.iter().find(|found| (&found.name, &found.offered) == (&report.name, &report.offered))
        else {
            continue;
        };
        let backing_off =
            options.backing_off.get(&report.name).filter(|(release, _)| report.offered.as_ref() == Some(release));
        match (options.drift, backing_off) {
            (Drift::Correct, None) => report.outcome = Outcome::Due,
            (Drift::Correct, Some((_, error))) => report.fail(error.clone()),
            _ => (report.outcome, report.objects) = (Outcome::Drifted, found.objects.clone()),
        }
    }
}

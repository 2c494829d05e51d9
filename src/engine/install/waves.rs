//! The due addons in the order of their dependencies. Without `dependsOn`, all are one wave.

use std::collections::HashMap;

use crate::engine::install::pipeline as install;
use crate::engine::install::pki;
use crate::engine::model::context::Context;
use crate::engine::model::options::ApplyOptions;
use crate::engine::model::release::Release;
use crate::engine::observe::wait::until_healthy;
use crate::engine::resolve::load;
use crate::engine::resolve::survey::{Offer, Survey};
use crate::engine::verbs::rollback;
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectKey;
use crate::report::{AddonReport, Event, Outcome};

/// Does the work that `reports` call for, and brings them up to date.
pub(crate) async fn run(
    cx: &Context<'_>,
    survey: &Survey,
    reports: &mut [AddonReport],
    options: &ApplyOptions,
) -> Result<(), Error> {
    let offers = survey.offers.iter().map(|offer| (offer.addon.name.as_str(), offer)).collect();
    let places = reports.iter().enumerate().map(|(place, report)| (report.name.clone(), place)).collect();
    let mut waves = Waves { cx, survey, options, offers, places, reports };
    let mut waiting = waves.load().await?;
    let mut pki_due: Vec<_> =
        waves.reports.iter().filter(|report| report.pki_due).map(|report| report.name.clone()).collect();

    while !waiting.is_empty() || !pki_due.is_empty() {
        let is_ready: Vec<_> =
            waiting.iter().map(|release| waves.dependencies(release).iter().all(|name| !waves.is_due(name))).collect();
        // Only a cycle, which goes unchecked while a channel is unreadable, leaves none ready. Those then fail below.
        let (is_stuck, mut is_ready) = (!is_ready.contains(&true), is_ready.into_iter());
        let ready: Vec<_> = waiting.extract_if(.., |_| is_ready.next() == Some(true) || is_stuck).collect();
        let mut wave = Vec::new();
        for release in ready {
            match waves.check_dependencies(&release).await {
                Ok(()) => wave.push(release),
                Err(error) => waves.finish(AddonReport {
                    outcome: Outcome::Skipped,
                    error: Some(error.in_addon(release.name())),
                    ..release.report
                }),
            }
        }
        // PKI is made even for an addon that failed; after the last wave, as that may bring cert-manager.
        let pki_now: Vec<_> = pki_due
            .extract_if(.., |name| waiting.is_empty() || wave.iter().any(|release| release.name() == name))
            .collect();
        waves.install(wave, &pki_now).await;
    }
    Ok(())
}

struct Waves<'a> {
    cx: &'a Context<'a>,
    survey: &'a Survey,
    options: &'a ApplyOptions,
    offers: HashMap<&'a str, &'a Offer>,
    places: HashMap<String, usize>,
    reports: &'a mut [AddonReport],
}

impl<'a> Waves<'a> {
    async fn load(&mut self) -> Result<Vec<Release>, Error> {
        let due: Vec<_> = self.survey.offers.iter().filter(|offer| self.is_due(&offer.addon.name)).collect();
        let mut releases = Vec::new();
        for (offer, loaded) in due.iter().zip(load::releases(self.cx, &due, self.options.verify_hashes).await?) {
            match loaded {
                Ok(release) => releases.push(release),
                Err(error) => {
                    let mut report = offer.report(self.options);
                    report.fail(error);
                    self.finish(report);
                }
            }
        }
        warn_of_rivals(self.cx, &releases);
        Ok(releases)
    }

    async fn install(&mut self, mut wave: Vec<Release>, pki_due: &[String]) {
        let mut made = install::run(self.cx, &mut wave, self.survey, self.options, pki_due).await;
        for release in wave {
            let pki = made.iter().position(|made| made.addon == release.name()).map(|place| made.swap_remove(place));
            let mut report = if self.options.rollback_on_failure && rollback::is_called_for(&release) {
                Box::pin(rollback::after_failure(self.cx, release, self.survey, self.options)).await
            } else {
                release.into_report()
            };
            pki.into_iter().for_each(|pki| pki.add_to(&mut report));
            self.finish(report);
        }
        made.into_iter().for_each(|pki| self.add_pki(pki));
    }

    fn add_pki(&mut self, pki: pki::Made) {
        let mut report = self.reports[self.places[&pki.addon]].clone();
        pki.add_to(&mut report);
        if report.error.is_none() && matches!(report.outcome, Outcome::Current | Outcome::Drifted) {
            report.outcome = Outcome::Updated;
        }
        self.finish(report);
    }

    fn finish(&mut self, report: AddonReport) {
        self.cx.emit(Event::AddonFinished { report: &report });
        let place = self.places[&report.name];
        self.reports[place] = report;
    }

    fn report(&self, name: &str) -> Option<&AddonReport> {
        self.places.get(name).map(|place| &self.reports[*place])
    }

    fn is_due(&self, name: &str) -> bool {
        self.report(name).is_some_and(|report| report.outcome == Outcome::Due)
    }

    fn dependencies(&self, release: &Release) -> &'a [String] {
        &self.offers[release.name()].addon.depends_on
    }

    async fn check_dependencies(&self, release: &Release) -> Result<(), Error> {
        for name in self.dependencies(release) {
            let unmet = |why: &str| {
                Error::new(ErrorKind::Dependency, format!("it was skipped, as it depends on {name}, which {why}"))
                    .retryable(true)
                    .with_hint(format!("See to {name} first"))
            };
            let offer = self.offers.get(name.as_str()).ok_or_else(|| unmet("no channel that could be read offers"))?;
            match self.report(name) {
                Some(report) if report.error.is_some() => return Err(unmet("failed")),
                Some(report) if report.outcome == Outcome::Due => return Err(unmet("in turn waits for it")),
                Some(report) if report.outcome == Outcome::Updated => {}
                _ if offer.standing.record.is_none() => return Err(unmet("is not installed")),
                _ => self
                    .wait_for(offer)
                    .await
                    .map_err(|error| unmet(&format!("is not healthy: {}", error.message())))?,
            }
        }
        Ok(())
    }

    /// With a wait, a dependency has to be healthy even if this pass did not touch it.
    async fn wait_for(&self, dependency: &Offer) -> Result<(), Error> {
        let Some(timeout) = self.options.wait else { return Ok(()) };
        let objects = crate::engine::resolve::inventory::of(self.cx, &dependency.standing).await?.objects;
        Box::pin(until_healthy(self.cx, &dependency.addon.name, &objects, timeout)).await
    }
}

/// All addons apply as one field manager, so the server cannot tell that two of them disagree.
fn warn_of_rivals(cx: &Context<'_>, releases: &[Release]) {
    let mut first: HashMap<ObjectKey, _> = HashMap::new();
    for (addon, object) in
        releases.iter().flat_map(|release| release.items.iter().map(|item| (release.name(), &item.object)))
    {
        let (other, json) = first.entry(object.id.key()).or_insert((addon, object.json()));
        if *other != addon && *json != object.json() {
            cx.warn(format!(
                "{} is declared differently by the addons {other} and {addon}; whichever is applied last wins",
                object.id
            ));
        }
    }
}

//! The due addons in the order of their dependencies. Without `dependsOn`, all are one wave.

use std::collections::HashMap;

use super::pipeline::{self, Pass};
use super::{pki, revert};
use crate::engine::model::{Context, Decision, Intent, Offer, Phase, Progress};
use crate::engine::observe::wait::until_healthy;
use crate::engine::resolve::inventory::{self, Depth};
use crate::engine::resolve::{Locked, load};
use crate::error::{Error, ErrorKind};
use crate::report::{AddonReport, Event, Outcome};
use crate::state::relocate;

/// Acts on `decisions`. `reports` has one for each, and is brought up to date as addons finish.
pub(crate) async fn run(
    pass: Pass<'_>,
    decisions: &[(&Offer, Decision)],
    reports: &mut [AddonReport],
) -> Result<(), Error> {
    let mut waves = Waves { pass, addons: HashMap::new() };
    for ((offer, decision), report) in decisions.iter().zip(reports) {
        let turn = match decision {
            _ if decision.applies() => Turn::Waiting,
            _ if decision.error().is_some() => Turn::Failed,
            _ => Turn::NotDue,
        };
        waves.addons.insert(&offer.addon.name, Addon { offer, turn, report });
    }
    let due: Vec<_> = decisions.iter().filter(|(_, decision)| decision.applies()).map(|(offer, _)| *offer).collect();
    let mut waiting = waves.load(&due).await?;
    let lacking_pki = decisions.iter().filter(|(offer, _)| !offer.missing_pki.is_empty());
    let mut pki_due: Vec<_> = lacking_pki.map(|(offer, _)| offer.addon.name.clone()).collect();

    while !waiting.is_empty() || !pki_due.is_empty() {
        // Only a cycle, which goes unchecked while a channel is unreadable, leaves none ready. Those then fail below.
        let is_stuck = !waiting.iter().any(|intent| waves.is_ready(intent));
        let ready: Vec<_> = waiting.extract_if(.., |intent| is_stuck || waves.is_ready(intent)).collect();
        let mut wave = Vec::new();
        for intent in ready {
            match waves.check_dependencies(&intent).await {
                Ok(()) => wave.push(intent),
                Err(error) => waves.finish(intent.name(), Turn::Failed, |report| {
                    report.fail(error);
                    report.outcome = Outcome::Skipped;
                }),
            }
        }
        // PKI is made even for an addon that failed, but then after the last wave, as that may bring cert-manager.
        let is_now = |name: &mut String| waiting.is_empty() || wave.iter().any(|intent| intent.name() == name);
        let pki_now: Vec<_> = pki_due.extract_if(.., is_now).collect();
        Box::pin(waves.install(wave, &pki_now)).await;
    }
    Ok(())
}

struct Waves<'a> {
    pass: Pass<'a>,
    /// Those that the caller chose, by name.
    addons: HashMap<&'a str, Addon<'a>>,
}

struct Addon<'a> {
    offer: &'a Offer,
    turn: Turn,
    report: &'a mut AddonReport,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    NotDue,
    Waiting,
    Installed,
    Failed,
}

impl Waves<'_> {
    async fn load(&mut self, due: &[&Offer]) -> Result<Vec<Intent>, Error> {
        let cx = &self.pass.locked.cx;
        let mut intents = Vec::new();
        for (offer, loaded) in due.iter().zip(load::intents(cx, due, self.pass.options.verify_hashes).await?) {
            match loaded {
                Ok(intent) => intents.push(intent),
                Err(error) => self.finish(&offer.addon.name, Turn::Failed, |report| report.fail(error)),
            }
        }
        warn_of_rivals(cx, &intents);
        Ok(intents)
    }

    async fn install(&mut self, wave: Vec<Intent>, pki_due: &[String]) {
        let (addons, mut made) = pipeline::run(self.pass, wave, pki_due).await;
        for addon in addons {
            let name = addon.set.intent.name();
            let pki = made.remove(name).unwrap_or_default();
            let (report, is_installed) = self.conclude(&addon).await;
            let turn = if is_installed && pki.error.is_none() { Turn::Installed } else { Turn::Failed };
            self.finish(name, turn, |old| {
                *old = AddonReport { pki_due: old.pki_due, ..report };
                add_pki(old, pki);
            });
        }
        for (name, pki) in pki_due.iter().filter_map(|name| made.remove_entry(name)) {
            let is_all_there_was = self.turn(&name) == Turn::NotDue;
            self.finish(&name, self.turn(&name), |report| {
                if is_all_there_was && matches!(report.outcome, Outcome::Due | Outcome::Drifted) {
                    report.outcome = Outcome::Updated;
                }
                add_pki(report, pki);
            });
        }
    }

    /// Rolls back a failed addon if that was asked for, and moves the record of one whose entry has moved.
    async fn conclude(&self, addon: &Progress) -> (AddonReport, bool) {
        if addon.is_failed() && self.pass.options.rollback_on_failure {
            return (Box::pin(revert::after_failure(self.pass, addon)).await, false);
        }
        let mut report = addon.report();
        let offer = self.addons[addon.set.intent.name()].offer;
        if addon.phase == Phase::Recorded && offer.has_moved() {
            let Locked { cx, writer, .. } = self.pass.locked;
            match Box::pin(relocate(writer, &offer.state.id, &offer.addon.namespace)).await {
                Ok(None) => {}
                Ok(Some(lost)) => {
                    cx.warn(format!("addon {}: its revisions could not move with its record: {lost}", report.name))
                }
                Err(error) => {
                    report.fail(error);
                    return (report, false);
                }
            }
            report.namespace.clone_from(&offer.addon.namespace);
        }
        (report, !addon.is_failed())
    }

    fn finish(&mut self, name: &str, turn: Turn, tell: impl FnOnce(&mut AddonReport)) {
        let Some(addon) = self.addons.get_mut(name) else { return };
        addon.turn = turn;
        tell(addon.report);
        self.pass.locked.cx.emit(Event::AddonFinished { report: addon.report });
    }

    fn turn(&self, name: &str) -> Turn {
        self.addons.get(name).map_or(Turn::NotDue, |addon| addon.turn)
    }

    fn is_ready(&self, intent: &Intent) -> bool {
        self.addons[intent.name()].offer.addon.depends_on.iter().all(|name| self.turn(name) != Turn::Waiting)
    }

    async fn check_dependencies(&self, intent: &Intent) -> Result<(), Error> {
        for name in &self.addons[intent.name()].offer.addon.depends_on {
            let offer = self.pass.survey.offers.iter().find(|offer| offer.addon.name == *name);
            let why = match (offer, self.turn(name)) {
                (None, _) => "no channel that could be read offers".into(),
                (_, Turn::Failed) => "failed".into(),
                (_, Turn::Waiting) => "in turn waits for it".into(),
                (_, Turn::Installed) => continue,
                (Some(offer), _) if offer.state.record.is_none() => "is not installed".into(),
                (Some(offer), _) => match self.wait_for(offer).await {
                    Ok(()) => continue,
                    Err(error) => format!("is not healthy: {}", error.message()),
                },
            };
            let error =
                Error::new(ErrorKind::Dependency, format!("it was skipped, as it depends on {name}, which {why}"));
            return Err(error.retryable(true).with_hint(format!("See to {name} first")));
        }
        Ok(())
    }

    /// With a wait, a dependency has to be healthy even if this pass did not touch it.
    async fn wait_for(&self, dependency: &Offer) -> Result<(), Error> {
        let cx = &self.pass.locked.cx;
        let Some(timeout) = self.pass.options.wait else { return Ok(()) };
        let inventory = Box::pin(inventory::of(cx, &dependency.state, Some(dependency), Depth::Labels)).await?;
        Box::pin(until_healthy(cx, &dependency.addon.name, &inventory.current, timeout)).await
    }
}

fn add_pki(report: &mut AddonReport, pki: pki::Made) {
    if let Some(error) = pki.error {
        report.fail(error);
    }
    report.objects.extend(pki.objects);
}

/// All addons apply as one field manager, so the server cannot tell that two of them disagree.
fn warn_of_rivals(cx: &Context, intents: &[Intent]) {
    let mut first = HashMap::new();
    for intent in intents {
        for object in &intent.release.objects {
            let (addon, id) = (intent.name(), &object.id);
            let (other, json) = first.entry(id.key()).or_insert((addon, object.json()));
            if *other != addon && *json != object.json() {
                cx.warn(format!(
                    "{id} is declared differently by the addons {other} and {addon}; whichever is applied last wins"
                ));
            }
        }
    }
}

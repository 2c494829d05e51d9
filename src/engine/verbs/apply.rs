//! One pass over the channels.

use std::collections::{BTreeMap, HashMap};

use crate::channel::Record;
use crate::cluster::Lock;
use crate::engine::Engine;
use crate::engine::install::pipeline::Pass;
use crate::engine::install::plan::{Purpose, change_sets};
use crate::engine::install::{nodes, waves};
use crate::engine::model::{ApplyOptions, Context, Decision, Drift, Offer, Survey};
use crate::engine::resolve::{Locked, load, survey};
use crate::engine::rules::drift::has_drifted;
use crate::engine::rules::due;
use crate::error::Error;
use crate::report::{ObjectReport, Report};
use crate::source::Channel;
use crate::state::records::Changes;

/// By addon, the release that was found to have drifted, and the objects that have.
type Drifted = HashMap<String, (Record, Vec<ObjectReport>)>;

impl Engine {
    /// Installs or upgrades every addon that is due. An addon or channel that fails does not stop the others.
    ///
    /// If nothing is due, it takes no lock, reads no manifest and writes nothing.
    ///
    /// ```no_run
    /// use addon_channels::{ApplyOptions, Channel};
    ///
    /// # async fn example(engine: addon_channels::Engine) -> Result<(), addon_channels::Error> {
    /// let namespace = Channel::manifest("tools", "{apiVersion: v1, kind: Namespace, metadata: {name: tools}}");
    /// engine.apply(&[namespace], &ApplyOptions::new()).await.into_result()?;
    /// # Ok(()) }
    /// ```
    pub async fn apply(&self, channels: &[Channel], options: &ApplyOptions) -> Report {
        let cx = self.context(options.concurrency);
        let mut report = Report::default();
        let label = async {
            let Some((name, labels)) = &options.node else { return Ok(()) };
            nodes::label(&Lock::waive(&cx.api), name, labels).await
        };
        let (labelled, passed) = tokio::join!(label, Box::pin(pass(&cx, channels, options, &mut report)));
        report.errors.extend(passed.err().into_iter().chain(labelled.err()));
        Report { warnings: cx.warnings(), ..report }
    }

    /// Tells which addons are due, from the records alone. [`Engine::diff`] tells what that would do to objects.
    ///
    /// ```no_run
    /// use addon_channels::{ApplyOptions, Channel, Outcome};
    ///
    /// # async fn example(engine: addon_channels::Engine) {
    /// let plan = engine.plan(&[Channel::url("addons/channel.yaml")], &ApplyOptions::new()).await;
    /// let due = plan.addons.iter().filter(|addon| addon.outcome == Outcome::Due).count();
    /// # }
    /// ```
    pub async fn plan(&self, channels: &[Channel], options: &ApplyOptions) -> Report {
        let cx = self.context(options.concurrency);
        let mut report = Report::default();
        let survey = Box::pin(survey::take(&cx, channels)).await;
        if let Err(error) = survey.and_then(|survey| decide(&survey, &Drifted::new(), options, &mut report).map(drop)) {
            report.errors.push(error);
        }
        Report { warnings: cx.warnings(), ..report }
    }
}

async fn pass(cx: &Context, channels: &[Channel], options: &ApplyOptions, report: &mut Report) -> Result<(), Error> {
    let survey = survey::take(cx, channels).await?;
    let mut drifted = Drifted::new();
    let mut decisions = decide(&survey, &drifted, options, report)?;
    if options.drift != Drift::Ignore {
        drifted = Box::pin(find_drift(cx, &decisions, options)).await;
        decisions = decide(&survey, &drifted, options, report)?;
    }
    let has_work = |(offer, decision): &(&Offer, Decision)| {
        decision.applies() || !offer.missing_pki.is_empty() || due::skip_has_ended(offer)
    };
    if !decisions.iter().any(has_work) {
        return Ok(());
    }

    let (locked, survey) = Locked::with_survey(cx, channels).await?;
    let work = async {
        let decisions = decide(&survey, &drifted, options, report)?;
        end_skips(&locked, &decisions).await;
        Box::pin(waves::run(Pass { locked: &locked, survey: &survey, options }, &decisions, &mut report.addons)).await
    };
    let outcome = work.await;
    locked.release().await;
    outcome
}

/// Decides about each chosen addon, and makes `report` tell that.
fn decide<'s>(
    survey: &'s Survey,
    drifted: &Drifted,
    options: &ApplyOptions,
    report: &mut Report,
) -> Result<Vec<(&'s Offer, Decision)>, Error> {
    report.errors.clone_from(&survey.unread);
    let chosen = due::chosen(survey, options)?;
    report.addons.clear();
    let decide = |offer: &'s Offer| {
        let drift = drifted.get(&offer.addon.name).filter(|(release, _)| *release == offer.addon.record());
        let decision = due::decide(offer, drift.is_some(), options);
        let mut addon = decision.report(offer);
        if let (Decision::Drifted, Some((_, objects))) = (&decision, drift) {
            addon.objects.clone_from(objects);
        }
        report.addons.push(addon);
        (offer, decision)
    };
    Ok(chosen.into_iter().map(decide).collect())
}

/// Looks at the objects of the addons that are up to date by their records.
async fn find_drift(cx: &Context, decisions: &[(&Offer, Decision)], options: &ApplyOptions) -> Drifted {
    let current: Vec<_> =
        decisions.iter().filter(|(_, decision)| decision.is_up_to_date()).map(|(offer, _)| *offer).collect();
    let unchecked = |error: Error| cx.warn(format!("cannot look for drift: {error}"));
    let loaded = load::intents(cx, &current, options.verify_hashes).await.unwrap_or_else(|error| vec![Err(error)]);
    let intents = loaded.into_iter().filter_map(|intent| intent.map_err(unchecked).ok()).collect();
    let mut drifted = Drifted::new();
    for set in change_sets(cx, intents, options, Purpose::FindDrift).await {
        let name = set.intent.name();
        let objects: Vec<_> = set.changes.iter().filter(|one| has_drifted(one)).map(|one| one.report()).collect();
        if let Some(error) = set.error.clone().filter(Error::is_retryable) {
            unchecked(error.in_addon(name));
        } else if !objects.is_empty() {
            drifted.insert(name.into(), (set.intent.release.record.clone(), objects));
        }
    }
    drifted
}

async fn end_skips(locked: &Locked, decisions: &[(&Offer, Decision)]) {
    let mut by_namespace: BTreeMap<_, Changes> = BTreeMap::new();
    for (offer, _) in decisions.iter().filter(|(offer, _)| due::skip_has_ended(offer)) {
        by_namespace.entry(&offer.state.id.namespace).or_default().skip(&offer.addon.name, None);
    }
    for (namespace, changes) in by_namespace {
        if let Err(failure) = changes.write(&locked.writer, namespace).await {
            locked.cx.warn(failure.while_(&format!("clearing the notes of rollbacks in {namespace}")).to_string());
        }
    }
}

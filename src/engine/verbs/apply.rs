//! One pass over the channels.

use std::collections::BTreeSet;

use crate::engine::Engine;
use crate::engine::install::nodes;
use crate::engine::install::waves;
use crate::engine::model::context::Context;
use crate::engine::model::options::{ApplyOptions, Drift};
use crate::engine::resolve::survey::{self as survey, Offer, Survey};
use crate::engine::rules::drift;
use crate::error::Error;
use crate::report::{Outcome, Report};
use crate::source::Channel;
use crate::state::records::Changes;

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
        let (mut cx, mut report) = (self.context(options.concurrency), Report::default());
        let api = cx.api.clone();
        let label = async {
            let Some((name, labels)) = &options.node else { return Ok(()) };
            nodes::label(&api, name, labels).await
        };
        let (labelled, passed) = tokio::join!(label, Box::pin(pass(&mut cx, channels, options, &mut report)));
        report.errors.extend(passed.err().into_iter().chain(labelled.err()));
        Report { warnings: cx.into_warnings(), ..report }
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
        let (cx, mut report) = (self.context(options.concurrency), Report::default());
        if let Err(error) = Box::pin(look(&cx, channels, options, &mut report)).await {
            report.errors.push(error);
        }
        for addon in report.addons.iter_mut().filter(|addon| addon.pki_due && addon.outcome == Outcome::Current) {
            addon.outcome = Outcome::Due;
        }
        Report { warnings: cx.into_warnings(), ..report }
    }
}

/// Fills `report` with where each chosen addon stands.
async fn look(
    cx: &Context<'_>,
    channels: &[Channel],
    options: &ApplyOptions,
    report: &mut Report,
) -> Result<Survey, Error> {
    let survey = survey::take(cx, channels).await?;
    report.errors.clone_from(&survey.unread);
    report.addons = survey.chosen(options)?.iter().map(|offer| offer.report(options)).collect();
    Ok(survey)
}

async fn pass(
    cx: &mut Context<'_>,
    channels: &[Channel],
    options: &ApplyOptions,
    report: &mut Report,
) -> Result<(), Error> {
    let survey = look(cx, channels, options, report).await?;
    end_skips(cx, &survey.chosen(options)?).await;
    let drifted = match options.drift {
        Drift::Ignore => Vec::new(),
        Drift::Report | Drift::Correct => Box::pin(drift::find(cx, &survey, &report.addons, options)).await,
    };
    drift::mark(&mut report.addons, &drifted, options);
    let is_idle = |report: &Report| report.addons.iter().all(|addon| addon.outcome != Outcome::Due && !addon.pki_due);
    if is_idle(report) {
        return Ok(());
    }

    let lock = cx.lock().await?;
    let work = async {
        // While we waited, the last holder may have done the work, or the channel may have moved on.
        let survey = look(cx, channels, options, report).await?;
        drift::mark(&mut report.addons, &drifted, options);
        Box::pin(waves::run(cx, &survey, &mut report.addons, options)).await
    };
    let outcome = work.await;
    lock.release().await;
    outcome
}

/// A release is skipped only until the channel offers another, be that the installed one.
async fn end_skips(cx: &Context<'_>, offers: &[&Offer]) {
    let has_ended = |offer: &Offer| offer.standing.skip.is_some() && !offer.differs();
    let namespaces: BTreeSet<_> =
        offers.iter().filter(|offer| has_ended(offer)).map(|offer| &offer.addon.namespace).collect();
    for namespace in namespaces {
        let mut changes = Changes::default();
        for offer in offers.iter().filter(|offer| has_ended(offer) && offer.addon.namespace == *namespace) {
            changes.skip(&offer.addon.name, None);
        }
        if let Err(failure) = changes.write(&cx.api, namespace).await {
            cx.warn(failure.while_(&format!("clearing the notes of rollbacks in {namespace}")).to_string());
        }
    }
}

//! One pass over the channels.

use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::cluster::Lock;
use crate::engine::Engine;
use crate::engine::driver::{self, Request};
use crate::engine::execute::nodes;
use crate::engine::machine::due;
use crate::engine::model::{ApplyOptions, Context, Offer};
use crate::engine::survey::{self, inventory, load, origin, orphans};
use crate::error::Error;
use crate::report::Report;
use crate::source::Channel;

const LABEL_PAUSE: Duration = Duration::from_secs(2);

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
        let has_ended = CancellationToken::new();
        let pass = async {
            let report = driver::run(&cx, Request::Channels(channels), options).await;
            has_ended.cancel();
            report
        };
        let (labelled, mut report) = tokio::join!(label_node(&cx, options, &has_ended), pass);
        report.errors.extend(labelled.err());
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
        if let Err(error) = Box::pin(plan(&cx, channels, options, &mut report)).await {
            report.errors.push(error);
        }
        Report { warnings: cx.warnings(), ..report }
    }
}

/// The Node may register only during the pass, while that waits for pods which need the labels.
async fn label_node(cx: &Context, options: &ApplyOptions, has_ended: &CancellationToken) -> Result<(), Error> {
    let Some((name, labels)) = &options.node else { return Ok(()) };
    loop {
        let outcome = nodes::label(&Lock::waive(&cx.api), name, labels).await;
        let may_work_later = outcome.as_ref().is_err_and(Error::is_retryable);
        if !may_work_later || has_ended.run_until_cancelled(sleep(LABEL_PAUSE)).await.is_none() {
            return outcome;
        }
    }
}

async fn plan(cx: &Context, channels: &[Channel], options: &ApplyOptions, report: &mut Report) -> Result<(), Error> {
    let survey = survey::take(cx, channels).await?;
    report.errors = survey.errors();
    let offers = due::chosen(&survey, options)?;
    let is_due = |offer: &&Offer| due::decide(offer, false, options).applies();
    origin::warn(cx, &offers.iter().copied().filter(is_due).collect::<Vec<_>>());
    for offer in offers {
        let mut addon = due::decide(offer, false, options).report(offer);
        if is_due(&offer) {
            if let Err(error) = Box::pin(origin::check(cx, &survey, offer, options)).await {
                addon.fail(error);
            }
            let is_upgrade = offer.state.record.as_ref().is_some_and(|it| !it.same_release(&offer.record()));
            if let Some(scope) = offer.addon.rolling_update
                && is_upgrade
                && !Box::pin(changes_no_object(cx, offer, options)).await
            {
                nodes::warn_beforehand(cx, &offer.addon.name, scope).await;
            }
        }
        report.addons.push(addon);
    }
    for (addon, verdict) in orphans::to_be_removed(cx, &survey, options).await {
        orphans::warn(cx, &addon, &verdict);
    }
    let unoffered = survey.unoffered.iter().filter(|addon| options.chooses(&addon.id.name));
    report.addons.extend(unoffered.filter_map(|addon| driver::unoffered_report(addon, &survey, cx.api.now())));
    Ok(())
}

async fn changes_no_object(cx: &Context, offer: &Offer, options: &ApplyOptions) -> bool {
    match load::releases(cx, &[offer], options.verify_hashes).await.as_deref() {
        Ok([Ok(release)]) => inventory::has_same_objects(cx, &offer.state, release).await,
        _ => false,
    }
}

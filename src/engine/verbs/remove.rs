//! `remove`.

use crate::engine::Engine;
use crate::engine::install::canary::end::end_canary;
use crate::engine::install::pass::Pass;
use crate::engine::install::{recover, removal};
use crate::engine::model::{AddonState, ApplyOptions, DEFAULT_CONCURRENCY, RemoveOptions, Survey};
use crate::engine::resolve::{Locked, journal, survey};
use crate::engine::rules::journal::{Action, Observed, Request, next};
use crate::error::Error;
use crate::report::{AddonReport, Event, Report};
use crate::source::Channel;

impl Engine {
    /// Deletes an addon's objects, then its revisions and its record. It spares all that a prune would: what another
    /// addon declares, what others wrote, and what holds data of a kind that no prune block names.
    ///
    /// ```no_run
    /// # async fn example(engine: addon_channels::Engine) -> Result<(), addon_channels::Error> {
    /// engine.remove("metrics-server.addons.k8s.io", &addon_channels::RemoveOptions::new()).await.into_result()?;
    /// # Ok(()) }
    /// ```
    pub async fn remove(&self, addon: &str, options: &RemoveOptions) -> Report {
        let cx = self.context(DEFAULT_CONCURRENCY);
        let outcome = async {
            if options.dry_run {
                let addon = journal::find_addon(&cx, addon).await?;
                return Box::pin(removal::run(&cx, None, &addon)).await.map_err(|error| error.in_addon(&addon.id.name));
            }
            let (locked, mut addon) = Locked::with_addon(&cx, addon).await?;
            let outcome = Box::pin(remove(&locked, &mut addon)).await;
            locked.release().await;
            outcome.map_err(|error| error.in_addon(&addon.id.name))
        };
        Report::of_one(outcome.await, cx.warnings())
    }
}

async fn remove(locked: &Locked, addon: &mut AddonState) -> Result<AddonReport, Error> {
    let pass = Pass { locked, survey: &Survey::default(), options: &ApplyOptions::new() };
    recover::run(pass, addon, None).await?;
    survey::mark_unsigned(&locked.cx, &[Channel::url(&addon.journal.channel)], addon, None);
    // End any canary first, so that a DaemonSet which the guards spare is not left `OnDelete`.
    if next(Observed { addon, request: Request::Remove, is_healthy: None, now: locked.cx.api.now() })
        == Action::EndCanary
    {
        Box::pin(end_canary(pass, addon)).await?;
    }
    let report = removal::run(&locked.cx, Some(locked), addon).await?;
    locked.cx.emit(Event::AddonFinished { report: &report });
    Ok(report)
}

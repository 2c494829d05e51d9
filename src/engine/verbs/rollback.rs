//! `rollback`.

use crate::engine::Engine;
use crate::engine::install::canary::end::end_canary_by;
use crate::engine::install::pass::Pass;
use crate::engine::install::{intents, nodes, pipeline, recover};
use crate::engine::model::{AddonState, Context, Milestone, Progress, RollbackOptions, Survey};
use crate::engine::observe::settle::Terms;
use crate::engine::observe::wait::{Ending, until_healthy};
use crate::engine::resolve::{Locked, journal};
use crate::engine::rules::journal::{Action, Observed, Request, next, release_to_leave};
use crate::error::Error;
use crate::report::{AddonReport, Event, Outcome, Report};
use crate::state::{Entry, Verb, delete_orphans};
use crate::text::listed;

impl Engine {
    /// Applies the addon's previous revision, which is stored in the cluster. The release that was rolled back is
    /// skipped until its channel offers another. kOps' own binary ignores that.
    ///
    /// ```no_run
    /// # async fn example(engine: addon_channels::Engine) -> Result<(), addon_channels::Error> {
    /// engine.rollback("networking.flannel", &addon_channels::RollbackOptions::new()).await.into_result()?;
    /// # Ok(()) }
    /// ```
    pub async fn rollback(&self, addon: &str, options: &RollbackOptions) -> Report {
        let cx = self.context(options.apply.concurrency);
        let outcome = async {
            let seen = journal::find_addon(&cx, addon).await?;
            let done = if options.dry_run {
                Box::pin(preview(&cx, &seen, options)).await
            } else {
                Box::pin(roll_back(&cx, &seen, options)).await
            };
            let report = done.map_err(|error| error.in_addon(&seen.id.name))?;
            let is_recorded = |release: &_| seen.record.as_ref().is_some_and(|record| record.same_release(release));
            let report =
                AddonReport { unfinished: release_to_leave(&seen).filter(|release| !is_recorded(release)), ..report };
            if !options.dry_run {
                cx.emit(Event::AddonFinished { report: &report });
            }
            Ok(report)
        };
        Report::of_one(outcome.await, cx.warnings())
    }
}

async fn preview(cx: &Context, addon: &AddonState, options: &RollbackOptions) -> Result<AddonReport, Error> {
    let is_resumed = addon.journal.open.as_ref().is_some_and(|entry| entry.verb == Verb::Rollback);
    let intent = intents::rollback(cx, addon, options, is_resumed).await?;
    let progress = &pipeline::preview(cx, vec![intent], &Survey::default(), &options.apply).await[0];
    if let Some(scope) = progress.set.nodes {
        nodes::warn_beforehand(cx, &addon.id.name, scope).await;
    }
    let mut report = progress.report();
    for (object, one) in report.objects.iter_mut().zip(&progress.set.changes) {
        if let Some(preview) = one.preview.as_ref().filter(|preview| !preview.fields.is_empty()) {
            object.note.get_or_insert_with(|| format!("in {}", listed(&preview.fields, 5)));
        }
    }
    Ok(report)
}

async fn roll_back(cx: &Context, seen: &AddonState, options: &RollbackOptions) -> Result<AddonReport, Error> {
    let began = cx.api.now();
    let (locked, addon) = Locked::with_addon(cx, &format!("{}/{}", seen.id.namespace, seen.id.name)).await?;
    let outcome = Box::pin(under_lock(&locked, seen, addon, options)).await;
    locked.release().await;
    let Some(mut progress) = outcome? else {
        cx.warn(format!(
            "addon {}: another process changed its release meanwhile, so nothing was rolled back",
            seen.id
        ));
        return Ok(AddonReport::new(&seen.id.name, &seen.id.namespace, Outcome::Current));
    };
    // The record is written before the wait: even if the old release is unhealthy, the new one should not come back.
    if let Some(timeout) = options.apply.wait.filter(|_| progress.reached == Milestone::Recorded) {
        let objects: Vec<_> = progress.set.intent.work.release.ids().cloned().collect();
        let terms = Terms { left: timeout, timeout, settle: options.apply.settle, began };
        progress.error = until_healthy(cx, &seen.id.name, &objects, terms).await.and_then(Ending::into_result).err();
    }
    Ok(progress.report())
}

/// Returns `None` if another process has already replaced the release that the person asked to roll back.
async fn under_lock(
    locked: &Locked,
    seen: &AddonState,
    mut addon: AddonState,
    options: &RollbackOptions,
) -> Result<Option<Progress>, Error> {
    let cx = &locked.cx;
    let pass = Pass { locked, survey: &Survey::default(), options: &options.apply };
    // Clean up what is left of old journals. A failure is harmless, and the next pass that has work tries again.
    _ = delete_orphans(&locked.writer, &journal::unfinished(cx).await?.orphans).await;
    recover::run(pass, &mut addon, None).await?;
    let is_same =
        release_to_leave(seen).zip(release_to_leave(&addon)).is_none_or(|(then, now)| then.same_release(&now));
    if !is_same && options.to.is_none() {
        return Ok(None);
    }
    let action = next(Observed { addon: &addon, request: Request::Rollback, is_healthy: None, now: cx.api.now() });
    let mut intent = intents::rollback(cx, &addon, options, action == Action::Resume).await?;
    // An older revision may lack the canary's DaemonSets, which would then stay `OnDelete`. So end the canary first, by
    // going back to the recorded release.
    if addon.journal.open.as_ref().is_some_and(Entry::is_in_canary) && intent.entry.canary.is_none() {
        let to_recorded = RollbackOptions { to: None, ..options.clone() };
        let first_step = intents::rollback(cx, &addon, &to_recorded, action == Action::Resume).await?;
        Box::pin(end_canary_by(pass, &mut addon, first_step)).await?;
        intent = intents::rollback(cx, &addon, options, false).await?;
    }
    cx.emit(Event::AddonStarted { addon: intent.name() });
    Ok(Box::pin(pipeline::run(pass, vec![intent], &[])).await.0.pop())
}

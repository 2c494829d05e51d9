//! `rollback`.

use crate::channel::Record;
use crate::engine::Engine;
use crate::engine::driver::{self, Request};
use crate::engine::execute::{nodes, pipeline};
use crate::engine::machine::{Goal, release_to_leave, rollback_target};
use crate::engine::model::{AddonState, Context, RollbackOptions, Survey};
use crate::engine::survey::journal;
use crate::engine::target::{self, revision};
use crate::error::Error;
use crate::report::{AddonReport, Event, Outcome, Report};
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
            let done = async {
                revision::check_is_live(&cx, &seen).await?;
                let to = match options.to {
                    Some(number) => {
                        Some(revision::named_release(&journal::load_whole(&cx, &seen).await?, number)?.clone())
                    }
                    None => None,
                };
                if options.dry_run {
                    Box::pin(preview(&cx, &seen, to, options)).await
                } else {
                    Box::pin(roll_back(&cx, &seen, to, options)).await
                }
            };
            let report = Box::pin(done).await.map_err(|error| error.in_addon(&seen.id.name))?;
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

async fn preview(
    cx: &Context,
    addon: &AddonState,
    to: Option<Record>,
    options: &RollbackOptions,
) -> Result<AddonReport, Error> {
    let intent = target::intent(cx, addon, None, &rollback_target(addon, to.as_ref()), &options.apply).await?;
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

async fn roll_back(
    cx: &Context,
    seen: &AddonState,
    to: Option<Record>,
    options: &RollbackOptions,
) -> Result<AddonReport, Error> {
    let began = cx.api.now();
    let name = format!("{}/{}", seen.id.namespace, seen.id.name);
    let leaving = if to.is_none() { release_to_leave(seen) } else { None };
    let request = Request::Addon { name: &name, goal: &Goal::RollBack { to, leaving } };
    let mut done = driver::run(cx, request, &options.apply).await;
    if let Some(error) = done.errors.pop() {
        return Err(error);
    }
    let Some(mut report) = done.addons.pop() else {
        let id = &seen.id;
        cx.warn(format!("addon {id}: another process changed its release meanwhile, so nothing was rolled back"));
        return Ok(AddonReport::new(&id.name, &id.namespace, Outcome::Current));
    };
    // The record is written before the wait: even if the old release is unhealthy, the new one should not come back.
    if let Some(timeout) = options.apply.timeout()
        && report.error.is_none()
    {
        let cx = cx.renewed(cx.api.clone());
        let health = async {
            let addon = journal::find_addon(&cx, &name).await?;
            driver::installed_health(&cx, &addon, timeout, options.apply.settle, began).await
        };
        if let Err(error) = Box::pin(health).await {
            report.fail(error);
        }
    }
    Ok(report)
}

//! `rollback`.

use crate::engine::Engine;
use crate::engine::install::pipeline::{self, Pass};
use crate::engine::install::revert;
use crate::engine::model::{AddonState, Context, Phase, RollbackOptions, Survey};
use crate::engine::observe::wait::until_healthy;
use crate::engine::resolve::Locked;
use crate::error::Error;
use crate::report::{AddonReport, Event, Report};
use crate::state::records;

impl Engine {
    /// Applies the addon's previous revision, which is stored in the cluster. The release that is left is skipped
    /// until its channel offers another. kOps' own binary ignores that.
    ///
    /// ```no_run
    /// # async fn example(engine: addon_channels::Engine) -> Result<(), addon_channels::Error> {
    /// engine.rollback("networking.flannel", &addon_channels::RollbackOptions::new()).await.into_result()?;
    /// # Ok(()) }
    /// ```
    pub async fn rollback(&self, addon: &str, options: &RollbackOptions) -> Report {
        let cx = self.context(options.apply.concurrency);
        let outcome = async {
            if options.dry_run {
                return Box::pin(preview(&cx, addon, options)).await;
            }
            let (locked, addon) = Locked::with_addon(&cx, addon).await?;
            let outcome = Box::pin(roll_back(&locked, addon, options)).await;
            locked.release().await;
            outcome
        };
        Report::of_one(outcome.await, cx.warnings())
    }
}

async fn preview(cx: &Context, addon: &str, options: &RollbackOptions) -> Result<AddonReport, Error> {
    let intent = revert::to_previous(cx, records::find(&cx.api, addon).await?).await?;
    Ok(pipeline::preview(cx, vec![intent], &Survey::default(), &options.apply).await[0].report())
}

async fn roll_back(locked: &Locked, addon: AddonState, options: &RollbackOptions) -> Result<AddonReport, Error> {
    let cx = &locked.cx;
    let intent = revert::to_previous(cx, addon).await?;
    let mut progress = revert::run(Pass { locked, survey: &Survey::default(), options: &options.apply }, intent).await;
    if let Some(timeout) = options.apply.wait.filter(|_| progress.phase == Phase::Recorded) {
        let objects: Vec<_> = progress.set.intent.release.ids().cloned().collect();
        progress.error = until_healthy(cx, progress.set.intent.name(), &objects, timeout).await.err();
    }
    let report = progress.report();
    cx.emit(Event::AddonFinished { report: &report });
    Ok(report)
}

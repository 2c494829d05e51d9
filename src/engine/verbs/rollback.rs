//! Putting a stored revision back, on request or after a failed upgrade.

use crate::channel::{PruneRule, Record};
use crate::engine::Engine;
use crate::engine::install::pipeline as install;
use crate::engine::model::context::Context;
use crate::engine::model::options::{ApplyOptions, RollbackOptions};
use crate::engine::model::release::Release;
use crate::engine::observe::wait::until_healthy;
use crate::engine::resolve::survey::Survey;
use crate::error::{Error, ErrorKind};
use crate::report::{AddonReport, Event, Outcome, Report};
use crate::state::records::{self, AddonState, Note};
use crate::state::revisions::{Revisions, Stored};
use crate::text::shortened;

/// The note is an annotation, and all of a Namespace's share 256 KiB.
const FAILURE_LIMIT: usize = 1000;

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
        let mut cx = self.context(options.apply.concurrency);
        let outcome = async {
            let lock = cx.lock_unless(options.dry_run).await?;
            let outcome = Box::pin(on_request(&cx, addon, options)).await;
            lock.release().await;
            outcome
        };
        let outcome = outcome.await;
        cx.into_report(outcome)
    }
}

async fn on_request(cx: &Context<'_>, addon: &str, options: &RollbackOptions) -> Result<AddonReport, Error> {
    let standing = records::find(&cx.api, addon).await?;
    let revisions = cx.revisions().await.map_err(|failure| failure.while_("listing revisions"))?;
    let (target, left) = choose(&revisions, &standing).ok_or_else(|| no_revision(&revisions, &standing))?;
    let left_rules = match revisions.holding(&standing, &left) {
        Some(stored) => stored.load(&cx.api).await.map(|revision| revision.prune).unwrap_or_default(),
        None => Vec::new(),
    };
    // On a second step back, what the channel offers is still the release that the first step left.
    let still_skipped = |skip: &Note| revisions.current(&standing).is_some() && !skip.names(&target.header.record);
    let skip = standing.skip.clone().filter(still_skipped).unwrap_or_else(|| Note::new(&left, None));
    let mut releases = [restore(cx, &standing, target, skip, left_rules).await?];
    // The record comes before the wait: an unhealthy old release is no reason to bring the new one back.
    let at_once = ApplyOptions { wait: None, ..options.apply.clone() };
    if options.dry_run {
        install::show(cx, &mut releases, &Survey::default(), &at_once).await;
    } else {
        install::run(cx, &mut releases, &Survey::default(), &at_once, &[]).await;
    }
    let [mut release] = releases;
    if let Some(timeout) = options.apply.wait.filter(|_| release.report.outcome == Outcome::RolledBack) {
        let objects = release.object_ids();
        if let Err(error) = until_healthy(cx, release.name(), &objects, timeout).await {
            release.report.fail(error);
        }
    }
    let report = release.into_report();
    if !options.dry_run {
        cx.emit(Event::AddonFinished { report: &report });
    }
    Ok(report)
}

/// The revision to go back to, and the release that is left by it.
fn choose<'r>(revisions: &'r Revisions, standing: &AddonState) -> Option<(&'r Stored, Record)> {
    let (recorded, current) = (standing.record.clone()?, revisions.current(standing));
    // After an upgrade that never got its record, the release to go back to is the recorded one. A rollback that
    // never did is taken up again.
    if let Some(pending) = standing.pending.as_ref().filter(|pending| !pending.rollback) {
        return Some((current?, pending.release()));
    }
    let all = revisions.of(&standing.namespace, &standing.name);
    let target = match current {
        Some(current) => current.header.replaces.as_ref().and_then(|replaced| revisions.holding(standing, replaced)),
        // kOps has upgraded the addon since, so our newest revision is the previous release.
        None => {
            all.into_iter().find(|stored| !standing.skip.as_ref().is_some_and(|skip| skip.names(&stored.header.record)))
        }
    };
    Some((target?, recorded))
}

fn no_revision(revisions: &Revisions, standing: &AddonState) -> Error {
    let (message, hint) = match revisions.current(standing) {
        Some(current) if current.header.replaces.is_none() => {
            ("there is no earlier revision: this is its first release", "`channels remove` deletes it")
        }
        Some(_) => (
            "no revision of the release before this one is stored: kOps installed that, or it is too old",
            "Publish that release in the channel again",
        ),
        None => (
            "there is no revision to go back to, as kOps installed it",
            "Publish the earlier release again. `channels apply channel --reapply` adopts an addon, so that its next upgrade can be rolled back",
        ),
    };
    Error::new(ErrorKind::NotFound, message).with_hint(hint).in_addon(&standing.name)
}

/// What the release that is left added is pruned by its rules as well as by the target's.
async fn restore(
    cx: &Context<'_>,
    standing: &AddonState,
    target: &Stored,
    left: Note,
    left_rules: Vec<PruneRule>,
) -> Result<Release, Error> {
    let mut revision = target.load(&cx.api).await.map_err(|error| error.in_addon(&standing.name))?;
    revision.prune.extend(left_rules);
    let origin = format!("revision {}", target.header.sequence);
    Ok(Release { leaving: Some(left), ..Release::new(standing, target.header.record.clone(), origin, revision) })
}

/// Whether an upgrade changed objects and then failed by its own fault.
pub(crate) fn is_called_for(release: &Release) -> bool {
    let is_own_fault =
        |error: &Error| matches!(error.kind(), ErrorKind::Unhealthy | ErrorKind::Rejected | ErrorKind::Immutable);
    release.has_begun && release.is_upgrade() && release.report.error.as_ref().is_some_and(is_own_fault)
}

/// Puts the recorded release back in place of `failed`. The report keeps the failure.
pub(crate) async fn after_failure(
    cx: &Context<'_>,
    failed: Release,
    survey: &Survey,
    options: &ApplyOptions,
) -> AddonReport {
    let (standing, rules, left) = (failed.standing.clone(), failed.prune.clone(), failed.record.clone());
    let mut report = failed.into_report();
    let Some(failure) = report.error.clone() else { return report };
    let restored = async {
        let revisions = cx.revisions().await?;
        let current = revisions.current(&standing).ok_or_else(|| no_revision(&revisions, &standing))?;
        let cause = failure.object().map(|object| format!("{object}: ")).unwrap_or_default() + failure.message();
        let note = Note::new(&left, Some(shortened(&cause, FAILURE_LIMIT).into_owned()));
        let mut releases = [restore(cx, &standing, current, note, rules).await?];
        install::run(cx, &mut releases, survey, &ApplyOptions { wait: None, ..options.clone() }, &[]).await;
        let [release] = releases;
        release.report.error.clone().map_or_else(|| Ok(release.into_report()), Err)
    };
    match restored.await {
        Ok(restored) => {
            let hint = "The previous release is back. Publish a fixed one, or try this one again with --reapply";
            (report.outcome, report.objects, report.error) =
                (Outcome::RolledBack, restored.objects, Some(failure.with_hint(hint).retryable(false)));
        }
        Err(error) => report.error = Some(failure.with_hint(format!("It could not be rolled back: {error}"))),
    }
    report
}

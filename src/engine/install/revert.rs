//! Putting a stored revision back, on request or after a failed upgrade.

use super::pipeline;
use crate::channel::{PruneRule, Record};
use crate::engine::model::{AddonState, ApplyOptions, Context, Intent, Phase, Progress, Rollback, Survey};
use crate::engine::resolve::Locked;
use crate::error::{Error, ErrorKind};
use crate::report::{AddonReport, Outcome};
use crate::state::{Note, Revisions, Stored};
use crate::text::shortened;

/// The note is an annotation, and all of a Namespace's share 256 KiB.
const FAILURE_LIMIT: usize = 1000;

/// The intent to go back one release.
pub(crate) async fn to_previous(cx: &Context, addon: AddonState) -> Result<Intent, Error> {
    let revisions = cx.revisions().await.map_err(|failure| failure.while_("listing revisions"))?;
    let (target, left) = choose(&revisions, &addon).ok_or_else(|| no_revision(&revisions, &addon))?;
    let left_rules = match revisions.holding(&addon.id, &left) {
        Some(stored) => stored.load(&cx.api).await.map(|release| release.prune).unwrap_or_default(),
        None => Vec::new(),
    };
    // On a second step back, what the channel offers is still the release that the first step left.
    let still_skipped = |skip: &Note| revisions.current(&addon).is_some() && !skip.names(&target.header.record);
    let skip = addon.skip.clone().filter(still_skipped).unwrap_or_else(|| Note::new(&left, None));
    intent(cx, addon, target, Rollback { skip, created: None }, left_rules).await
}

/// Carries out a rollback. It is recorded without a wait: an unhealthy old release is no reason to bring back the new.
pub(crate) async fn run(locked: &Locked, intent: Intent, survey: &Survey, options: &ApplyOptions) -> Progress {
    let options = ApplyOptions { wait: None, ..options.clone() };
    let (mut addons, _) = Box::pin(pipeline::run(locked, vec![intent], survey, &options, &[])).await;
    addons.remove(0)
}

/// The revision to go back to, and the release that is left by it.
fn choose<'r>(revisions: &'r Revisions, addon: &AddonState) -> Option<(&'r Stored, Record)> {
    let recorded = addon.record.clone()?;
    let current = revisions.current(addon);
    // After an upgrade that never got its record, the release to go back to is the recorded one. A rollback that
    // never did is taken up again.
    if let Some(pending) = addon.pending.as_ref().filter(|pending| !pending.rollback) {
        return Some((current?, pending.release()));
    }
    let is_skipped = |stored: &Stored| addon.skip.as_ref().is_some_and(|skip| skip.names(&stored.header.record));
    let target = match current {
        Some(current) => revisions.holding(&addon.id, current.header.replaces.as_ref()?),
        // kOps has upgraded the addon since, so our newest revision is the previous release.
        None => revisions.of(&addon.id).into_iter().find(|stored| !is_skipped(stored)),
    };
    Some((target?, recorded))
}

fn no_revision(revisions: &Revisions, addon: &AddonState) -> Error {
    let (message, hint) = match revisions.current(addon) {
        Some(current) if current.header.replaces.is_none() => {
            ("there is no earlier revision: this is its first release", "`channels remove` deletes it")
        }
        Some(_) => (
            "no revision of the release before this one is stored: kOps installed that, or it is too old",
            "Publish that release in the channel again",
        ),
        None => (
            "there is no revision to go back to, as kOps installed it",
            "Publish the earlier release again. `channels apply channel --reapply` adopts an addon, \
             so that its next upgrade can be rolled back",
        ),
    };
    Error::new(ErrorKind::NotFound, message).with_hint(hint).in_addon(&addon.id.name)
}

/// Prunes with both releases' rules, so that what the newer one added is deleted.
async fn intent(
    cx: &Context,
    addon: AddonState,
    target: &Stored,
    rollback: Rollback,
    left_rules: Vec<PruneRule>,
) -> Result<Intent, Error> {
    let mut release = target.load(&cx.api).await.map_err(|error| error.in_addon(&addon.id.name))?;
    release.prune.extend(left_rules);
    Ok(Intent { addon, release, rollback: Some(rollback) })
}

/// If the upgrade changed objects and then failed by its own fault, this puts the recorded release back.
pub(super) async fn after_failure(
    locked: &Locked,
    failed: &Progress,
    survey: &Survey,
    options: &ApplyOptions,
) -> AddonReport {
    let mut report = failed.report();
    let is_own_fault =
        |error: &&Error| matches!(error.kind(), ErrorKind::Unhealthy | ErrorKind::Rejected | ErrorKind::Immutable);
    let is_half_done = failed.phase == Phase::Begun && failed.set.intent.is_upgrade();
    let Some(failure) = failed.error.as_ref().filter(is_own_fault).filter(|_| is_half_done) else { return report };

    let Intent { addon, release, .. } = &failed.set.intent;
    let cause = failure.object().map(|object| format!("{object}: ")).unwrap_or_default() + failure.message();
    let skip = Note::new(&release.record, Some(shortened(&cause, FAILURE_LIMIT).into_owned()));
    let created = failed.set.changes.iter().filter(|change| change.exists == Some(false));
    let rollback = Rollback { skip, created: Some(created.map(|change| change.object.id.key()).collect()) };
    let restored = async {
        let revisions = locked.cx.revisions().await?;
        let current = revisions.current(addon).ok_or_else(|| no_revision(&revisions, addon))?;
        let intent = intent(&locked.cx, addon.clone(), current, rollback, release.prune.clone()).await?;
        let restored = run(locked, intent, survey, options).await;
        restored.error.clone().map_or(Ok(restored), |error| Err(error.in_addon(&addon.id.name)))
    };
    let failure = failure.clone().in_addon(&addon.id.name);
    match restored.await {
        Ok(restored) => {
            let hint = "The previous release is back. Publish a fixed one, or try this one again with --reapply";
            report.outcome = Outcome::RolledBack;
            report.objects = restored.report().objects;
            report.error = Some(failure.with_hint(hint).retryable(false));
        }
        Err(error) => report.error = Some(failure.with_hint(format!("It could not be rolled back: {error}"))),
    }
    report
}

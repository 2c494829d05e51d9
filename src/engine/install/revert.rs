//! Putting a stored revision back, on request or after a failed upgrade.

use super::pipeline::{self, Pass};
use crate::channel::PruneRule;
use crate::engine::model::{AddonState, ApplyOptions, Context, Intent, Phase, Progress, Rollback, Survey};
use crate::engine::resolve::survey;
use crate::engine::rules::inventory::moved_to;
use crate::error::{Error, ErrorKind};
use crate::report::{AddonReport, Outcome};
use crate::source::Channel;
use crate::state::{Note, Stored, records};
use crate::text::shortened;

/// The note is an annotation, and all of a Namespace's share 256 KiB.
const FAILURE_LIMIT: usize = 1000;

/// The intent to go back one release.
pub(crate) async fn to_previous(cx: &Context, addon: AddonState) -> Result<Intent, Error> {
    check_is_live(cx, &addon).await?;
    let revisions = cx.revisions().await.map_err(|failure| failure.while_("listing revisions"))?;
    let (target, left) = revisions.previous(&addon).ok_or_else(|| revisions.no_previous(&addon))?;
    let left_rules = match revisions.holding(&addon.id, &left) {
        Some(stored) => stored.load(&cx.api).await.map(|release| release.prune).unwrap_or_default(),
        None => Vec::new(),
    };
    // On a second step back, what the channel offers is still the release that the first step left.
    let still_skipped = |skip: &Note| revisions.current(&addon).is_some() && !skip.names(&target.header.record);
    let skip = addon.skip.clone().filter(still_skipped).unwrap_or_else(|| Note::new(&left, None));
    intent(cx, addon, target, Rollback { skip, created: None }, left_rules).await
}

/// A record that a move left behind knows only old releases, and going back to one would prune the live addon.
async fn check_is_live(cx: &Context, addon: &AddonState) -> Result<(), Error> {
    let recorded = records::all(&cx.api).await?;
    let Some(record) = addon.record.as_ref().filter(|_| moved_to(addon, &recorded, &Survey::default()).is_some())
    else {
        return Ok(());
    };
    let survey = survey::take(cx, &[Channel::url(&record.channel)]).await?;
    let Some(heir) = moved_to(addon, &recorded, &survey) else { return Ok(()) };
    let error =
        Error::new(ErrorKind::Config, format!("it is also recorded in {heir}, and this record may be the old one"));
    Err(error
        .with_hint("Remove the old record with `channels remove NAMESPACE/NAME`, which deletes no object")
        .in_addon(&addon.id.name))
}

/// Carries out a rollback. It is recorded without a wait: an unhealthy old release is no reason to bring back the new.
pub(crate) async fn run(pass: Pass<'_>, intent: Intent) -> Progress {
    let options = ApplyOptions { wait: None, ..pass.options.clone() };
    let (mut addons, _) = Box::pin(pipeline::run(Pass { options: &options, ..pass }, vec![intent], &[])).await;
    addons.remove(0)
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
pub(super) async fn after_failure(pass: Pass<'_>, failed: &Progress) -> AddonReport {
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
        let revisions = pass.locked.cx.revisions().await?;
        let current = revisions.current(addon).ok_or_else(|| revisions.no_previous(addon))?;
        let intent = intent(&pass.locked.cx, addon.clone(), current, rollback, release.prune.clone()).await?;
        let restored = run(pass, intent).await;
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

//! The intent for each target: what a channel offers, or what the addon's journal and revisions hold.

use super::revision;
use super::undo::{self, strays};
use crate::channel::PruneRule;
use crate::cluster::each;
use crate::engine::machine::{Reason, Target, entries};
use crate::engine::model::{AddonState, ApplyOptions, Context, Intent, Offer, Release, Survey};
use crate::engine::survey::inventory::{self, Depth};
use crate::engine::survey::{journal, load, origin};
use crate::error::{Error, ErrorKind};
use crate::state::{CanaryState, Undo, Verb, Work};

/// The intent to install each offer, or why there is none. The whole call fails only if the limit on objects is
/// exceeded.
pub(crate) async fn of_offers(
    cx: &Context,
    survey: &Survey,
    offers: &[&Offer],
    options: &ApplyOptions,
) -> Result<Vec<Result<Intent, Error>>, Error> {
    // The listing of revisions is remembered. The server can make it while the manifests are parsed.
    let revisions = async {
        if offers.iter().any(|it| it.state.record.is_some()) {
            _ = cx.revisions().await
        }
    };
    let (releases, ()) = tokio::join!(load::releases(cx, offers, options.verify_hashes), revisions);
    origin::warn(cx, offers);
    let offers = offers.iter().copied().zip(releases?);
    Ok(each(cx.api.concurrency(), offers, |(offer, release)| of_offer(cx, survey, offer, release, options)).await)
}

async fn of_offer(
    cx: &Context,
    survey: &Survey,
    offer: &Offer,
    release: Result<Release, Error>,
    options: &ApplyOptions,
) -> Result<Intent, Error> {
    let mut intent = Intent::new(&offer.state, release?);
    Box::pin(origin::check(cx, survey, offer, options)).await?;
    intent.entry = entries::install(offer, &intent.work.release.record, options);
    intent.work.signer = offer.signer();
    if intent.is_upgrade() && intent.work.rules.iter().any(|rule| !rule.namespaces.is_empty()) {
        widen(&mut intent.work.rules, &inventory::recorded_prune_rules(cx, &offer.state).await?);
    }
    // If the channel offers the recorded release again, delete what the unfinished upgrade created.
    if offer.state.record.is_some() && !intent.is_upgrade() && offer.state.journal.open.is_some() {
        let body = journal::load(cx, &offer.state.id).await?.body;
        intent.work.strays = strays(body.undo.created.iter(), &intent.work.release);
        intent.work.data_limit = Some(body.undo.created.into_iter().collect());
    }
    Ok(intent)
}

/// Adds the namespaces of the `previous` release's prune rules. kOps lists only the namespaces of the new manifest, so
/// an object would never be pruned if it was the last of its kind in its namespace.
fn widen(rules: &mut [PruneRule], previous: &[PruneRule]) {
    for rule in rules.iter_mut().filter(|rule| !rule.namespaces.is_empty()) {
        let same = previous.iter().filter(|old| (&old.group, &old.kind) == (&rule.group, &rule.kind));
        let mut namespaces: Vec<_> = same.flat_map(|old| &old.namespaces).chain(&rule.namespaces).cloned().collect();
        namespaces.sort();
        namespaces.dedup();
        rule.namespaces = namespaces;
    }
}

/// The intent for any other target. Offers are loaded together by [`of_offers`], and a removal needs no intent.
pub(crate) async fn intent(
    cx: &Context,
    addon: &AddonState,
    offer: Option<&Offer>,
    target: &Target,
    options: &ApplyOptions,
) -> Result<Intent, Error> {
    let mut intent = match target {
        Target::Undo(_) if addon.journal.open.is_none() => withdraw_without_journal(cx, addon).await?,
        Target::Undo(reason) => Box::pin(undo(cx, addon, *reason)).await?,
        Target::Recheck | Target::CorrectDrift => Box::pin(recheck(cx, addon, offer)).await?,
        Target::Revision(named) => Box::pin(revision::intent(cx, addon, named.as_ref())).await?,
        Target::Resume | Target::Offer | Target::Remove => resume(cx, addon).await?,
    };
    if let (Target::CorrectDrift, Some(offer)) = (target, offer) {
        intent.entry = entries::drift_correction(offer, options);
    }
    intent.entry.recreate |= options.recreate;
    Ok(intent)
}

fn changed_meanwhile() -> Error {
    Error::new(ErrorKind::Unavailable, "its journal has changed meanwhile").retryable(true)
}

async fn resume(cx: &Context, addon: &AddonState) -> Result<Intent, Error> {
    let journal = journal::load(cx, &addon.id).await?;
    let mut entry = journal.head.open.ok_or_else(changed_meanwhile)?;
    // Removing the canary from the policy normally ends it at its next verdict. One that failed to start never gets a
    // verdict, so it is promoted here.
    if entry.active_canary().is_some()
        && entry.failure.is_some()
        && cx.policy(None).await.is_ok_and(|policy| policy.of(&addon.id.name).canary.is_none())
        && let Some(canary) = &mut entry.canary
    {
        canary.stage = CanaryState::Promoted;
    }
    Ok(Intent { addon: addon.clone(), entry, work: journal.body.work })
}

/// It also deletes what a late write may have recreated. A late write is one that reached the server after its sender
/// lost the lock.
async fn recheck(cx: &Context, addon: &AddonState, offer: Option<&Offer>) -> Result<Intent, Error> {
    let mut work = Work::default();
    if let Some(release) = inventory::of(cx, addon, offer, Depth::Releases).await?.release {
        work.strays = strays(journal::load(cx, &addon.id).await?.body.strays.iter(), &release);
        work.release = release;
    }
    Ok(Intent { addon: addon.clone(), entry: entries::recheck(addon), work })
}

async fn undo(cx: &Context, addon: &AddonState, reason: Reason) -> Result<Intent, Error> {
    let journal = journal::load(cx, &addon.id).await?;
    let open = journal.head.open.as_ref().ok_or_else(changed_meanwhile)?;
    let mut work = match open.verb {
        Verb::Rollback => journal.body.work,
        _ => work_to_undo(cx, addon, &journal.body.undo, &journal.body.work).await?,
    };
    if reason == Reason::Withdrawn {
        // Nobody has asked for a rollback, so even the data that the release brought stays.
        work.data_limit = Some(Vec::new());
        // Leave alone the objects that the canary did not change. A person may have held the addon in order to edit one
        // urgently.
        if !journal.body.undo.is_incomplete {
            let changed = journal.body.undo.changed_keys();
            work.untouched = work.release.ids().filter(|id| !changed.contains(&id.key())).cloned().collect();
        }
    }
    Ok(Intent { addon: addon.clone(), entry: entries::undo(addon, open, reason), work })
}

/// The work that goes back from the `unfinished` one to the recorded release.
async fn work_to_undo(cx: &Context, addon: &AddonState, undo: &Undo, unfinished: &Work) -> Result<Work, Error> {
    let revisions = journal::revisions(cx).await?;
    let recorded = match revisions.current(addon) {
        Some(stored) if undo.is_incomplete => Some(stored.load(&cx.api).await?),
        None if undo.is_incomplete => return Err(revisions.no_previous(addon)),
        // If the revision is damaged or missing, the journal alone has all that the upgrade changed.
        Some(stored) => inventory::load(cx, stored).await?,
        None => None,
    };
    let mut work = undo::work(cx, undo, recorded).await?;
    work.release.ignored.clone_from(&unfinished.release.ignored);
    work.naming_rules = [&work.release.prune[..], &unfinished.rules].concat();
    if undo.is_incomplete {
        work.rules.clone_from(&work.naming_rules);
    }
    Ok(work)
}

/// The recorded release's revision is all that is left to go back to.
async fn withdraw_without_journal(cx: &Context, addon: &AddonState) -> Result<Intent, Error> {
    let mut intent = Box::pin(revision::intent(cx, addon, None)).await?;
    intent.entry.is_withdrawal = true;
    intent.work.data_limit = Some(Vec::new());
    Ok(intent)
}

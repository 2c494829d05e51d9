//! The intents that come from an addon's journal and revisions.

use super::revision;
use super::undo::{self, strays};
use crate::engine::machine::{Reason, Target, entries};
use crate::engine::model::{AddonState, ApplyOptions, Context, Intent, Offer};
use crate::engine::survey::inventory::{self, Depth};
use crate::engine::survey::journal;
use crate::error::{Error, ErrorKind};
use crate::state::{CanaryState, Undo, Verb, Work};

/// Offers are loaded together by [`of_offers`](super::of_offers), and a removal needs no intent.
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
        Target::Recheck | Target::Restore => Box::pin(recheck(cx, addon, offer)).await?,
        Target::Revision(named) => Box::pin(revision::intent(cx, addon, named.as_ref())).await?,
        Target::Resume | Target::Offer | Target::Remove => resume(cx, addon).await?,
    };
    if let (Target::Restore, Some(offer)) = (target, offer) {
        intent.entry = entries::restore(offer, options);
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

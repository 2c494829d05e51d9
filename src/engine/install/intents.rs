//! Building the [`Intent`] for each action on an addon: which release it goes to, and under which journal entry.

use super::undo::{self, strays};
use crate::channel::{PruneRule, Record, sha256};
use crate::cluster::each;
use crate::engine::model::{AddonState, ApplyOptions, Context, Intent, Offer, Release, RollbackOptions, Survey};
use crate::engine::resolve::inventory::{self, Depth};
use crate::engine::resolve::patches::{self, Misfit};
use crate::engine::resolve::{journal, load, origin, survey};
use crate::engine::rules::inventory::moved_to;
use crate::engine::rules::journal::release_to_leave;
use crate::error::{Error, ErrorKind};
use crate::state::{Canary, Entry, Journal, Note, Phase, Stage, Stored, Verb, Wait, Work, records};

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
    Ok(each(cx.api.concurrency(), offers.iter().copied().zip(releases?), |(offer, release)| {
        of_offer(cx, survey, offer, release, options)
    })
    .await)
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
    intent.entry.signed_by = offer.addon.signed_by.as_ref().map(|key| sha256(key));
    intent.work.signer = offer.signer();
    let policy = offer.policy.clone().unwrap_or_default();
    let asked = options.wait.map(|timeout| Wait { timeout, settle: options.settle, ..Wait::default() });
    // If this release has already timed out, a retry checks its health once. It does not get another full timeout,
    // during which it would be reported as rolling out.
    let has_timed_out = |open: &Entry| {
        open.phase == Phase::Failed
            && open.to.same_release(&intent.entry.to)
            && open.wait.is_some_and(|it| it.deadline > 0)
    };
    let is_overdue =
        asked.is_none() && !options.reapply && offer.state.journal.open.as_ref().is_some_and(has_timed_out);
    let health = policy.health.map(|it| Wait {
        timeout: it.timeout,
        settle: it.settle,
        deadline: 0,
        is_from_policy: true,
        is_overdue,
    });
    intent.entry.wait = health.or(asked);
    let rolls_back = options.rollback_on_failure || policy.health.is_some_and(|health| health.rolls_back);
    intent.entry.rolls_back = rolls_back && !options.allow_partial;
    // Only an upgrade has a release to go back to.
    intent.entry.canary =
        policy.canary.filter(|_| intent.is_upgrade()).map(|terms| Canary { terms, ..Canary::default() });
    intent.entry.recreate = options.recreate;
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

/// The intent to continue the journal's open entry.
pub(crate) async fn resume(cx: &Context, addon: &AddonState) -> Result<Intent, Error> {
    let journal = journal::load(cx, &addon.id).await?;
    let mut entry = open_entry(&journal)?.clone();
    // Removing the canary from the policy normally ends it at its next verdict. One that failed to start never gets a
    // verdict, so it is promoted here.
    if entry.trying().is_some()
        && entry.failure.is_some()
        && cx.policy(None).await.is_ok_and(|policy| policy.of(&addon.id.name).canary.is_none())
        && let Some(canary) = &mut entry.canary
    {
        canary.stage = Stage::Promoted;
    }
    Ok(Intent { addon: addon.clone(), entry, work: journal.body.work, is_recheck: false })
}

fn open_entry(journal: &Journal) -> Result<&Entry, Error> {
    journal
        .head
        .open
        .as_ref()
        .ok_or_else(|| Error::new(ErrorKind::Unavailable, "its journal has changed meanwhile").retryable(true))
}

/// The intent to apply the recorded release again, and to delete what a late write may have recreated. A late write is
/// one that reached the server after its sender lost the lock.
pub(super) async fn recheck(cx: &Context, addon: &AddonState, offer: Option<&Offer>) -> Result<Intent, Error> {
    let release = inventory::of(cx, addon, offer, Depth::Releases).await?.release;
    let mut work = Work::default();
    if let Some(release) = release {
        let journal = journal::load(cx, &addon.id).await?;
        work.strays = strays(journal.body.strays.iter(), &release);
        work.release = release;
    }
    let entry = Entry {
        from: addon.record.clone(),
        to: addon.record.clone().unwrap_or_default(),
        skip: addon.skip.clone(),
        ..Entry::default()
    };
    Ok(Intent { addon: addon.clone(), entry, work, is_recheck: true })
}

/// The intent to undo the journal's unfinished upgrade, back to the recorded release. `failure` is `None` unless the
/// upgrade is undone because it failed.
pub(super) async fn undo(cx: &Context, addon: &AddonState, failure: Option<String>) -> Result<Intent, Error> {
    let journal = journal::load(cx, &addon.id).await?;
    let unfinished = open_entry(&journal)?;
    let body = &journal.body;
    let revisions = journal::revisions(cx).await?;
    let recorded = match revisions.current(addon) {
        Some(stored) if body.undo.is_incomplete => Some(stored.load(&cx.api).await?),
        None if body.undo.is_incomplete => return Err(revisions.no_previous(addon)),
        // The journal alone has all that the upgrade changed.
        Some(stored) => inventory::load(cx, stored).await?,
        None => None,
    };
    let mut work = undo::work(cx, &body.undo, recorded).await?;
    work.release.ignored.clone_from(&body.work.release.ignored);
    work.naming_rules = [&work.release.prune[..], &body.work.rules].concat();
    if body.undo.is_incomplete {
        work.rules.clone_from(&work.naming_rules);
    }
    let entry = rollback_entry(addon, addon.record.clone().unwrap_or_default(), Note::new(&unfinished.to, failure));
    Ok(Intent {
        addon: addon.clone(),
        entry: Entry { recreate: unfinished.recreate, canary: unfinished.canary.clone(), ..entry },
        work,
        is_recheck: false,
    })
}

/// The intent to undo a canary that is in the way of other work. Unlike after a rollback, its release is not skipped.
pub(super) async fn withdrawal(cx: &Context, addon: &AddonState) -> Result<Intent, Error> {
    let mut intent = undo(cx, addon, None).await?;
    intent.entry.is_withdrawal = true;
    // Nobody has asked for a rollback, so even the data that the release brought stays.
    intent.work.data_limit = Some(Vec::new());
    // Leave alone the objects that the canary did not change. A person may have held the addon in order to edit one
    // urgently.
    let undo = journal::load(cx, &addon.id).await?.body.undo;
    if !undo.is_incomplete {
        let changed = undo.changed_keys();
        let untouched = intent.work.release.ids().filter(|id| !changed.contains(&id.key()));
        intent.work.untouched = untouched.cloned().collect();
    }
    Ok(intent)
}

fn rollback_entry(addon: &AddonState, to: Record, skip: Note) -> Entry {
    Entry { verb: Verb::Rollback, from: addon.record.clone(), to, skip: Some(skip), ..Entry::default() }
}

/// What a person's `rollback` means: back to the previous release, or to the revision that was named.
pub(crate) async fn rollback(
    cx: &Context,
    addon: &AddonState,
    options: &RollbackOptions,
    is_resumed: bool,
) -> Result<Intent, Error> {
    check_is_live(cx, addon).await?;
    let journal = journal::load_whole(cx, addon).await?;
    let named = options.to.map(|revision| named_release(&journal, revision)).transpose()?;
    let leads_to =
        |release: Option<&Record>| named.is_none_or(|named| release.is_some_and(|it| it.same_manifest(named)));
    let mut intent = match &addon.journal.open {
        Some(open) if is_resumed && leads_to(Some(&open.to)) => resume(cx, addon).await?,
        Some(open) if open.verb == Verb::Install && open.is_upgrade() && leads_to(open.from.as_ref()) => {
            undo(cx, addon, None).await?
        }
        _ => to_revision(cx, addon, &journal, named).await?,
    };
    intent.entry.is_withdrawal = false;
    intent.entry.recreate |= options.apply.recreate;
    Ok(intent)
}

fn named_release(journal: &Journal, revision: u64) -> Result<&Record, Error> {
    let error = |what: &str| {
        Error::new(ErrorKind::NotFound, format!("revision {revision} {what}"))
            .with_hint(format!("`channels history {}` lists them", journal.id))
    };
    match journal.entries().find(|entry| entry.revision == revision) {
        Some(entry) if entry.phase == Phase::Landed && entry.verb != Verb::Remove => Ok(&entry.to),
        Some(_) => Err(error("never landed, so it cannot be the target of a rollback")),
        None => Err(error("is not in its history")),
    }
}

async fn to_revision(
    cx: &Context,
    addon: &AddonState,
    journal: &Journal,
    named: Option<&Record>,
) -> Result<Intent, Error> {
    let revisions = cx.revisions().await.map_err(|failure| failure.while_("listing revisions"))?;
    let too_old = || {
        Error::new(
            ErrorKind::NotFound,
            "the objects of that revision are no longer stored: only the last three releases keep theirs",
        )
        .with_hint("Publish that release in the channel again")
    };
    let (target, left): (&Stored, _) = match named.zip(release_to_leave(addon)).filter(|_| addon.record.is_some()) {
        Some((named, left)) => (revisions.holding(&addon.id, named).ok_or_else(too_old)?, left),
        None => revisions.previous(addon).ok_or_else(|| revisions.no_previous(addon))?,
    };
    let mut work = Work::of(with_todays_patches(cx, addon, target.load(&cx.api).await?).await?);
    work.revision = (!work.release.record.same_release(&target.header.record)).then(|| work.release.clone());
    if let Some((_, displaced)) =
        journal.body.displaced.as_ref().filter(|(release, _)| release.same_manifest(&target.header.record))
    {
        let mut taken_over = undo::restore(cx, &mut work, displaced).await?;
        taken_over.retain(|snapshot| !snapshot.was_installed);
        work.release.objects.extend(taken_over.iter().map(|snapshot| snapshot.object.clone()));
        work.restored.extend(taken_over);
    }
    // Prune with both releases' rules, so that what the newer one added is deleted.
    if let Some(stored) = revisions.holding(&addon.id, &left) {
        let newer = inventory::load(cx, stored).await?.unwrap_or_default();
        work.rules.extend(newer.prune);
        work.release.ignored.extend(newer.ignored);
    }
    // If another program made the upgrade, nothing tells which data it brought, and all of it stays.
    let upgrades = journal.entries().rev().filter(|entry| entry.verb == Verb::Install && entry.changes_manifest());
    let brought = upgrades.filter(|entry| entry.to.same_manifest(&left)).find_map(|entry| entry.brought.clone());
    work.data_limit = Some(brought.unwrap_or_default());
    work.strays = strays(journal.body.undo.created.iter(), &work.release);
    // On a second rollback in a row, the channel still offers the release that the first one undid. Keep skipping that.
    let still_skipped =
        |skip: &Note| revisions.current(addon).is_some() && !skip.release().same_manifest(&target.header.record);
    let skip = addon.skip.clone().filter(still_skipped).unwrap_or_else(|| Note::new(&left, None));
    Ok(Intent {
        addon: addon.clone(),
        entry: rollback_entry(addon, work.release.record.clone(), skip),
        work,
        is_recheck: false,
    })
}

/// The revision with the policy's current patches in place of its own. A patch that does not fit it only causes a
/// warning.
async fn with_todays_patches(cx: &Context, addon: &AddonState, revision: Release) -> Result<Release, Error> {
    match cx.policy(None).await.map(|policy| policy.of(&addon.id.name)) {
        Ok(policy) if policy.patches_digest() == revision.record.patches_digest => Ok(revision),
        Ok(policy) => patches::apply(cx, revision.without_patches(), &policy, Misfit::Warns(&addon.id.name)).await,
        Err(error) if error.is_retryable() => Err(error),
        Err(error) => {
            let what =
                "it gets the patches that it had, and a field that was ignored only after its last upgrade is reset";
            cx.warn(format!("addon {}: {what}: {error}", addon.id));
            Ok(revision)
        }
    }
}

/// Fails if the addon may have moved to another Namespace. The record that it left behind knows only old releases, and
/// rolling back to one of them would prune the live addon's objects.
async fn check_is_live(cx: &Context, addon: &AddonState) -> Result<(), Error> {
    let recorded = records::all(&cx.api).await?;
    if moved_to(addon, &recorded, &Survey::default()).is_none() {
        return Ok(());
    }
    let survey = survey::take(cx, addon.source().as_slice()).await?;
    let Some(heir) = moved_to(addon, &recorded, &survey) else { return Ok(()) };
    let error =
        Error::new(ErrorKind::Config, format!("it is also recorded in {heir}, and this record may be the old one"));
    Err(error
        .with_hint("Remove the old record with `channels remove NAMESPACE/NAME`, which deletes no object")
        .in_addon(&addon.id.name))
}

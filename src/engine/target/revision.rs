//! The intent to go back to a stored revision.

use std::collections::HashSet;

use super::undo::{self, strays};
use crate::channel::Record;
use crate::engine::machine::{entries, release_to_leave};
use crate::engine::model::{AddonState, Context, Intent, Release, Survey};
use crate::engine::rules::inventory::moved_to;
use crate::engine::survey::patches::{self, Misfit};
use crate::engine::survey::{self, inventory, journal};
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::state::{Journal, JournalEntry, Note, Phase, StoredRevision, Undo, Verb, Work, records};

/// The release that landed under this number in the addon's history.
pub(crate) fn named_release(journal: &Journal, revision: u64) -> Result<&Record, Error> {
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

/// Back to the `named` release, or else to the previous one.
pub(super) async fn intent(cx: &Context, addon: &AddonState, named: Option<&Record>) -> Result<Intent, Error> {
    let journal = journal::load_whole(cx, addon).await?;
    let revisions = cx.revisions().await.map_err(|failure| failure.while_("listing revisions"))?;
    if let (None, Some(recorded), Some((before, undo))) = (named, &addon.record, journal.body.ways_back.last())
        && *before == Record::default()
        && journal.head.open.is_none()
        && revisions.previous(addon).is_none()
    {
        return undo_takeover(cx, addon, recorded, undo).await;
    }
    let too_old = || {
        let message = "the objects of that revision are no longer stored: only the last three releases keep theirs";
        Error::new(ErrorKind::NotFound, message).with_hint("Publish that release in the channel again")
    };
    let (target, left): (&StoredRevision, _) = match named.zip(release_to_leave(addon)) {
        Some((named, left)) if addon.record.is_some() => {
            (revisions.holding(&addon.id, named).ok_or_else(too_old)?, left)
        }
        _ => revisions.previous(addon).ok_or_else(|| revisions.no_previous(addon))?,
    };
    let mut work = Work::of(with_todays_patches(cx, addon, target.load(&cx.api).await?).await?);
    work.revision = (!work.release.record.same_release(&target.header.record)).then(|| work.release.clone());
    let mut taken_over = undo::restore_fields(cx, &mut work, &journal.displaced_since(&target.header.record)).await?;
    taken_over.retain(|snapshot| !snapshot.was_installed);
    undo::restore_undeclared(&mut work, taken_over);
    // Prune with both releases' rules, so that what the newer one added is deleted.
    if let Some(stored) = revisions.holding(&addon.id, &left) {
        let newer = inventory::load(cx, stored).await?.unwrap_or_default();
        work.rules.extend(newer.prune);
        work.release.ignored.extend(newer.ignored);
    }
    work.data_limit = Some(data_brought_by(&left, &journal));
    work.strays = strays(created_since(&target.header.record, &journal), &work.release);
    // On a second rollback in a row, the channel still offers the release that the first one undid. Keep skipping that.
    let still_skipped =
        |skip: &Note| revisions.current(addon).is_some() && !skip.release().same_manifest(&target.header.record);
    let skip = addon.skip.clone().filter(still_skipped).unwrap_or_else(|| Note::new(&left, None));
    Ok(Intent { addon: addon.clone(), entry: entries::rollback(addon, work.release.record.clone(), skip), work })
}

/// Back to the objects as the addon's first install found them, and to no record.
async fn undo_takeover(cx: &Context, addon: &AddonState, recorded: &Record, undo: &Undo) -> Result<Intent, Error> {
    let mut work = undo::work(cx, undo, None).await?;
    work.naming_rules = inventory::recorded_prune_rules(cx, addon).await?;
    let entry = entries::rollback(addon, Record::default(), Note::new(recorded, None));
    Ok(Intent { addon: addon.clone(), entry, work })
}

/// What the upgrades after `release` created, and has not been deleted since.
fn created_since<'a>(release: &Record, journal: &'a Journal) -> impl Iterator<Item = &'a ObjectRef> {
    let history = &journal.body.history;
    let last = history.iter().rposition(|entry| entry.phase == Phase::Landed && entry.to.same_manifest(release));
    let later = history.iter().skip(last.map_or(history.len(), |last| last + 1));
    let present: HashSet<_> = journal.body.inventory.iter().map(ObjectRef::key).collect();
    let brought = later.filter(|it| it.verb == Verb::Install).flat_map(|entry| entry.brought.iter().flatten());
    brought.filter(move |id| present.contains(&id.key())).chain(&journal.body.undo.created)
}

/// What the upgrade to `release` created. If another program made the upgrade, nothing tells that, and all data stays.
fn data_brought_by(release: &Record, journal: &Journal) -> Vec<ObjectRef> {
    let is_the_upgrade = |entry: &&JournalEntry| {
        entry.verb == Verb::Install && entry.changes_manifest() && entry.to.same_manifest(release)
    };
    if journal.head.open.iter().any(|entry| is_the_upgrade(&entry)) {
        return journal.body.undo.created.iter().cloned().collect();
    }
    let mut upgrades = journal.body.history.iter().rev().filter(is_the_upgrade);
    upgrades.find_map(|entry| entry.brought.clone()).unwrap_or_default()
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
pub(crate) async fn check_is_live(cx: &Context, addon: &AddonState) -> Result<(), Error> {
    let recorded = records::all(&cx.api).await?;
    if moved_to(addon, &recorded, &Survey::default()).is_none() {
        return Ok(());
    }
    let survey = survey::take(cx, addon.source().as_slice()).await?;
    let Some(heir) = moved_to(addon, &recorded, &survey) else { return Ok(()) };
    let message = format!("it is also recorded in {heir}, and this record may be the old one");
    let hint = "Remove the old record with `channels remove NAMESPACE/NAME`, which deletes no object";
    Err(Error::new(ErrorKind::Config, message).with_hint(hint).in_addon(&addon.id.name))
}

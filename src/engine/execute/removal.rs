//! Removing an addon: its objects, under the guards of a prune, and then its record, revisions and journal.

use std::collections::{BTreeMap, BTreeSet};

use super::Pass;
use super::bookkeeping::{recheck_if_lock_lost, result_of, save, shuts_out_secrets, who};
use super::restore::restore_objects;
use crate::channel::{RECORD_PREFIX, canonical};
use crate::cluster::optional;
use crate::engine::machine::{entries, rollout};
use crate::engine::model::{
    AddonId, AddonState, ApplyOptions, Context, DeleteResult, Deletion, PruneScope, Release, Survey, Unread,
};
use crate::engine::prune::candidates::{self, Query};
use crate::engine::prune::{OtherAddons, Pruner};
use crate::engine::rules::inventory::moved_to;
use crate::engine::survey::inventory::{self, Depth};
use crate::engine::survey::{self, Locked, journal};
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::report::{AddonReport, Outcome};
use crate::state::records::{self, Changes};
use crate::state::{Journal, JournalEntry, Note, Phase, Verb, Work};

/// Removes the addon, finishes its removal, or checks again that its objects are gone. Without `locked`, it is a dry
/// run.
pub(crate) async fn run(cx: &Context, locked: Option<&Locked>, addon: &AddonState) -> Result<AddonReport, Error> {
    let recorded = journal::all_addons(cx).await?;
    let survey = survey_channels_of(cx, addon, &recorded).await?;
    let mut journal = journal::load_whole(cx, addon).await?;
    let mut query = Query { addon: addon.clone(), ..query(cx, addon, &journal, &recorded, &survey).await? };
    // Objects that existed before an unfinished release took them over are restored, not deleted.
    let taken_over = journal.body.undo.taken_over(&Release::default());
    query.kept = taken_over.changed_keys();
    query.declared.retain(|id| !query.kept.contains(&id.key()));
    let to_delete: BTreeSet<_> = query.declared.iter().chain(&query.strays).cloned().collect();
    let began = cx.api.now();
    let candidates = candidates::of(cx, query).await?;

    // A dry run comes first in any case, so that a removal which cannot be finished deletes nothing.
    let mut pruner = Pruner { cx, writer: None, others: OtherAddons::without(&survey, addon) };
    let mut deletions = Deletion::of_all(candidates.clone());
    pruner.delete_all(&addon.id, &mut deletions, PruneScope::Everything).await?;
    check_no_backend(&deletions)?;
    let outcome = match locked {
        None => Ok(()),
        Some(locked) => {
            pruner.writer = Some(&locked.writer);
            deletions = Deletion::of_all(candidates);
            // Store the list in the journal. If this process is cut off, the next may find neither the revisions nor
            // the channel.
            journal.add_to_inventory(to_delete.iter());
            journal.body.strays = to_delete;
            begin(locked, addon, &mut journal).await?;
            let steps = async {
                let pass = Pass { locked, survey: &survey, options: &ApplyOptions::new() };
                Box::pin(restore_objects(pass, addon, &taken_over)).await?;
                pruner.delete_all(&addon.id, &mut deletions, PruneScope::Everything).await?;
                check_no_backend(&deletions)?;
                forget(locked, &mut journal, began).await
            };
            let outcome = steps.await;
            if let Err(error) = &outcome {
                note_failure(locked, &mut journal, error).await;
            }
            outcome
        }
    };
    // A removal has no follow-up, so what somebody else's pods use is spared for good.
    for deletion in &mut deletions {
        if let Some(DeleteResult::InUse(pod, _)) = &deletion.result {
            deletion.result = Some(DeleteResult::Spared(format!("not deleted: {pod} uses it")));
        }
    }
    let done = if locked.is_some() { Outcome::Removed } else { Outcome::Due };
    let mut report = AddonReport {
        installed: addon.record.clone(),
        objects: deletions.iter().filter_map(Deletion::report).collect(),
        ..AddonReport::new(&addon.id.name, &addon.id.namespace, done)
    };
    if let Err(error) = outcome {
        report.fail(error);
    }
    Ok(report)
}

/// Fails if the prune spares something that the API server calls, such as a webhook's pods. Those would not work
/// without the rest of the addon, and no record would be left of them.
fn check_no_backend(deletions: &[Deletion]) -> Result<(), Error> {
    for Deletion { candidate, result } in deletions {
        if let Some(DeleteResult::SparedBackend(reason)) = result {
            let hint = "Delete that webhook, APIService or CRD first. If a controller registers it again, scale the \
                        controller down before";
            let error = Error::new(ErrorKind::Dependency, format!("it cannot be removed: {reason}"));
            return Err(error.on_object(&candidate.id).with_hint(hint));
        }
    }
    Ok(())
}

/// Reads the channels of all `addons`. A channel that is gone for good is a common reason to remove an addon. So one
/// that cannot be read delays the removal only if another addon came from it, and the failure is likely to pass.
pub(crate) async fn survey_channels_of(
    cx: &Context,
    removed: &AddonState,
    addons: &[AddonState],
) -> Result<Survey, Error> {
    let channels: BTreeMap<_, _> = addons.iter().filter_map(|it| Some((it.channel(), it.source()?))).collect();
    let mut survey = survey::take(cx, &Vec::from_iter(channels.into_values())).await?;
    let others: BTreeSet<_> =
        addons.iter().filter(|it| it.id != removed.id).filter_map(|it| canonical(it.channel())).collect();
    survey.unread.retain(|Unread { url, error }| {
        let delays_removal = others.contains(url) && inventory::may_be_mended(error);
        if !delays_removal {
            cx.warn(format!("other addons' objects are known only by their revisions and labels: {}", error.message()));
        }
        delays_removal
    });
    Ok(survey)
}

/// What any of the addon's releases declared, and what its prune block selects.
async fn query(
    cx: &Context,
    addon: &AddonState,
    journal: &Journal,
    recorded: &[AddonState],
    survey: &Survey,
) -> Result<Query, Error> {
    let AddonId { name, namespace } = &addon.id;
    let has_lost_its_record = |entry: &JournalEntry| entry.verb == Verb::Remove && entry.from.is_some();
    if addon.record.is_none() && journal.head.open.as_ref().is_none_or(has_lost_its_record) {
        // The objects went before the record did, so only a late write can have brought some back.
        return Ok(Query { strays: journal.body.strays.iter().cloned().collect(), ..Query::default() });
    }
    if let Some(heir) = moved_to(addon, recorded, survey) {
        if !recorded.iter().any(|other| other.id == AddonId::new(heir, name)) {
            let message = format!("its channel has moved it to {heir}, and its record has yet to follow");
            return Err(
                Error::new(ErrorKind::Config, message).with_hint("Apply the channel, or take the addon out of it")
            );
        }
        cx.warn(format!("{name} is also recorded in {heir}, which keeps its objects, so no object is deleted"));
        return Ok(Query::default());
    }
    if survey.offers.iter().any(|offer| offer.addon.name == *name) {
        cx.warn(format!("a channel still offers {name}, so the next pass over that channel installs it again"));
    }
    for dependent in survey.offers.iter().filter(|offer| offer.addon.depends_on.contains(name)) {
        let dependent = &dependent.addon.name;
        cx.warn(format!(
            "the addon {dependent} depends on {name}: it may stop working, and gets no upgrade without it"
        ));
    }
    let offer = survey.offers.iter().find(|offer| offer.state.id == addon.id);
    let by_hand =
        format!("Delete them by hand, then the record: kubectl annotate namespace {namespace} {RECORD_PREFIX}{name}-");
    let inventory = inventory::of(cx, addon, offer, Depth::History).await;
    let inventory = inventory
        .map_err(|error| if error.kind() == ErrorKind::NotFound { error.with_hint(by_hand) } else { error })?;
    let declared = inventory.in_use().chain(&inventory.dropped).cloned().collect();
    Ok(Query {
        declared,
        dropped: inventory.dropped.iter().map(ObjectRef::key).collect(),
        rules: inventory.release.map(|release| release.prune).unwrap_or_default(),
        ..Query::default()
    })
}

async fn begin(locked: &Locked, addon: &AddonState, journal: &mut Journal) -> Result<(), Error> {
    let cx = &locked.cx;
    let mut entry = entries::removal(addon);
    if entry.by.is_empty() {
        (entry.time, entry.by) = (cx.api.now(), who(cx).await);
    }
    // A first install that failed has no revision, so its release stays in the journal to the end.
    let work = Work { release: std::mem::take(&mut journal.body.work.release), ..Work::default() };
    journal.begin(entry, work);
    save(locked, journal).await?;
    if addon.record.is_some() && cx.unsaved().contains_key(&addon.id) {
        // Without a journal, only this note tells that the addon is incomplete. Its failure must not stop a removal.
        let note = |_: &_| Changes::default().pending(&addon.id.name, Some(&Note::removal())).clone();
        _ = records::update(&locked.writer, &addon.id.namespace, note).await;
    }
    Ok(())
}

/// Deletes the record, the revisions and the journal. The journal goes last, so that a later pass can still find an
/// interrupted removal.
async fn forget(locked: &Locked, journal: &mut Journal, began: i64) -> Result<(), Error> {
    let Locked { cx, writer, .. } = locked;
    let id = journal.id.clone();
    delete_record(locked, &id).await?;
    delete_revisions(locked, &id).await?;
    journal.head.checked(began);
    journal.close(Phase::Landed, cx.api.now());
    journal.head.follow_up = None;
    journal.body.inventory.clear();
    cx.unsaved().remove(&id);
    if journal.head.is_unfinished() {
        return save(locked, journal).await;
    }
    journal.delete(writer).await.map_err(|failure| failure.while_("deleting the journal"))
}

/// Forgets the addon, and leaves its objects. The journal goes first, so that no later pass takes up what is unfinished
/// in it, and the record last, so that the command can be repeated.
pub(crate) async fn hand_over(locked: &Locked, addon: &AddonState) -> Result<(), Error> {
    let mut journal = journal::load(&locked.cx, &addon.id).await?;
    journal.delete(&locked.writer).await.map_err(|failure| failure.while_("deleting the journal"))?;
    delete_revisions(locked, &addon.id).await?;
    delete_record(locked, &addon.id).await
}

async fn delete_record(locked: &Locked, id: &AddonId) -> Result<(), Error> {
    let blank = |_: &_| Changes::default().state(&id.name, &AddonState::default()).clone();
    let written = optional(records::update(&locked.writer, &id.namespace, blank).await);
    written.map(drop).map_err(|failure| failure.while_("removing the record"))
}

async fn delete_revisions(Locked { cx, writer, .. }: &Locked, id: &AddonId) -> Result<(), Error> {
    match async { cx.revisions().await?.delete_all(writer, id).await }.await {
        Err(failure) if shuts_out_secrets(&failure) => {
            cx.warn(format!("any revisions of {id} stay: {}", failure.message));
            Ok(())
        }
        other => other.map_err(|failure| failure.while_("deleting the revisions")),
    }
}

async fn note_failure(locked: &Locked, journal: &mut Journal, error: &Error) {
    rollout::update(&mut journal.head, result_of(error, false), locked.cx.api.now());
    journal.head.is_writing = false;
    // If this fails too, the journal still says that the removal has begun.
    _ = save(locked, journal).await;
    recheck_if_lock_lost(locked, &journal.id, error).await;
}

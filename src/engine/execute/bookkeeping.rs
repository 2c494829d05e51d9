//! The writes that keep an addon's journal, revisions and notes up to date, and that need no release.

use std::collections::BTreeMap;

use super::Pass;
use super::restore::{restore_objects, restore_owners_after_crash};
use crate::channel::Record;
use crate::cluster::{Class, Failure, retry_conflicts};
use crate::engine::machine::{Step, StepResult, due};
use crate::engine::model::{AddonId, AddonState, Context, Offer};
use crate::engine::rules::kinds::data_kind;
use crate::engine::survey::{Locked, journal};
use crate::error::{Error, ErrorKind};
use crate::state::records::{self, Changes};
use crate::state::{Head, Journal, Note, Phase, Refused, Revisions, failure_text};

/// How many created objects a closed entry lists. A rollback deletes any others only if a prune block selects them.
const MOST_BROUGHT: usize = 1000;

/// Takes a step that writes only to the journal, and returns the journal's new head.
pub(crate) async fn run(pass: Pass<'_>, addon: &AddonState, step: &Step) -> Result<Head, Error> {
    let cx = &pass.locked.cx;
    let mut journal = journal::load(cx, &addon.id).await?;
    match step {
        Step::Recover => {
            Box::pin(restore_owners_after_crash(pass.locked, &journal.body.work)).await;
            let experiment = std::mem::take(&mut journal.body.experiment);
            // If another program has recorded a release since, the objects are that release's.
            if journal.body.experiment_from == addon.record {
                Box::pin(restore_objects(pass, addon, &experiment)).await?;
            }
            journal.head.recover(cx.api.now());
        }
        Step::Save(rollout) => journal.head.open = rollout.clone().into_entry(),
        Step::Close(phase) => {
            trim_revisions(pass.locked, addon).await?;
            if *phase == Phase::Landed {
                journal.body.strays.extend(std::mem::take(&mut journal.body.work.strays));
            }
            close(&mut journal, *phase, cx.api.now());
        }
        Step::SaveFollowUp(follow_up) => journal.head.follow_up.clone_from(follow_up),
        _ => {}
    }
    save(pass.locked, &mut journal).await?;
    Ok(journal.head)
}

/// Loads the whole journal, and returns its head. The survey has read only the head, which can be intact while the rest
/// is damaged. Such a journal loads as empty, and is stored so.
pub(crate) async fn mend(locked: &Locked, addon: &AddonState) -> Result<Head, Error> {
    let mut journal = journal::load(&locked.cx, &addon.id).await?;
    if journal.head != addon.journal {
        save(locked, &mut journal).await?;
    }
    Ok(journal.head)
}

/// Keeps in the journal why `release` could not begin, for `status`. The same refusal is written only once.
pub(crate) async fn note_refusal(locked: &Locked, addon: &AddonState, release: &Record, error: &Error) {
    let cx = &locked.cx;
    let note = Note::new(release, Some(failure_text(error)));
    let is_unrelated_to_release =
        matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::Lock | ErrorKind::Unavailable);
    let is_known = addon.journal.refused.as_ref().is_some_and(|refused| refused.release == note);
    if is_unrelated_to_release || is_known || cx.unsaved().contains_key(&addon.id) {
        return;
    }
    let Ok(mut journal) = journal::load(cx, &addon.id).await else { return };
    if journal.head.channel.is_empty() {
        journal.head.channel.clone_from(&release.channel);
    }
    journal.head.refused = Some(Refused { release: note, time: cx.api.now() });
    if let Err(failure) = journal.save(&locked.writer).await
        && !shuts_out_secrets(&failure)
    {
        cx.warn(format!("addon {}: {}", addon.id, failure.while_("noting its failure in the journal")));
    }
}

/// Updates the notes for which [`due::has_outdated_notes`] is true.
pub(crate) async fn update_notes(locked: &Locked, offers: &[&Offer]) {
    let mut by_namespace: BTreeMap<_, Changes> = BTreeMap::new();
    for offer in offers {
        let AddonId { namespace, name } = &offer.state.id;
        let changes = by_namespace.entry(namespace).or_default().listing(name, &due::listing(offer));
        if due::skip_has_ended(offer) {
            changes.skip(name, None);
        }
        if due::approval_has_ended(offer) {
            changes.approval(name, None);
        }
        if due::signer_has_changed(offer) {
            changes.signer(name, offer.signer().as_ref());
        }
    }
    for (namespace, changes) in by_namespace {
        if let Err(failure) = records::update(&locked.writer, namespace, |_| changes.clone()).await {
            let doing = format!("updating the notes of rollbacks, approvals and keys in {namespace}");
            locked.cx.warn(failure.while_(&doing).to_string());
        }
    }
}

/// Whether the cluster will not take Secrets from us. The addon is applied all the same, because its release
/// may be what mends the quota, the permission or the webhook.
pub(super) fn shuts_out_secrets(failure: &Failure) -> bool {
    failure.is_unreadable() || matches!(failure.class, Class::WebhookDown(_) | Class::Denied(_))
}

/// If the journal cannot be stored, this call goes on with it in memory.
pub(crate) async fn save(Locked { cx, writer, .. }: &Locked, journal: &mut Journal) -> Result<(), Error> {
    cx.unsaved().remove(&journal.id);
    match journal.save(writer).await {
        Err(failure) if shuts_out_secrets(&failure) => {
            cx.warn(format!(
                "going on without the journal, so no other process can undo what this one leaves unfinished: {}",
                failure.message
            ));
            cx.unsaved().insert(journal.id.clone(), journal.clone());
            Ok(())
        }
        other => other.map_err(|failure| failure.while_("writing the journal")),
    }
}

/// Closes the open entry. It gets the list of what it created only now, since an open entry has to fit in an
/// annotation.
pub(super) fn close(journal: &mut Journal, phase: Phase, now: i64) {
    if let Some(entry) = journal.head.open.as_mut().filter(|entry| entry.is_upgrade()) {
        let (data, rest): (Vec<_>, Vec<_>) = journal.body.undo.created.iter().partition(|id| data_kind(id).is_some());
        entry.brought = Some(data.into_iter().chain(rest).take(MOST_BROUGHT).cloned().collect());
    }
    journal.close(phase, now);
}

/// What `error` means for the open entry. `is_in_apply` is false if it came from the last prune or the record.
pub(super) fn result_of(error: &Error, is_in_apply: bool) -> StepResult {
    let why = failure_text(error);
    if error.is_retryable() {
        StepResult::Interrupted(why)
    } else if is_in_apply && matches!(error.kind(), ErrorKind::Rejected | ErrorKind::Immutable) {
        StepResult::Rejected(why)
    } else {
        StepResult::Stopped(why)
    }
}

/// Deletes the addon's revisions beyond the last three, and those whose writer died half-way.
pub(super) async fn trim_revisions(locked: &Locked, addon: &AddonState) -> Result<(), Error> {
    // An addon with few revisions has none to delete, so the listing can be saved.
    if let (Ok(known), Some(record)) = (locked.cx.revisions().await, &addon.record)
        && known.has_room_for(&addon.id, record)
    {
        return Ok(());
    }
    let trim = async {
        let revisions = Revisions::list_of(&locked.cx.api, &addon.id).await?;
        match (&addon.record, &addon.skip) {
            // A takeover has been rolled back.
            (None, Some(_)) => revisions.delete_all(&locked.writer, &addon.id).await,
            _ => revisions.trim(&locked.writer, addon).await,
        }
    };
    match trim.await {
        Err(failure) if !shuts_out_secrets(&failure) => Err(failure.while_("deleting old revisions")),
        _ => Ok(()),
    }
}

/// If `error` is the loss of the lock, one of our writes may have landed after a write of the next holder's. So this
/// asks for the addon's objects to be checked again. That holder may be at work now, so nothing else is changed.
pub(super) async fn recheck_if_lock_lost(locked: &Locked, id: &AddonId, error: &Error) {
    if error.kind() != ErrorKind::Lock {
        return;
    }
    let writer = &locked.unfenced;
    let attempt = || async {
        let Ok((mut journal, _)) = Journal::load(writer.api(), id).await else { return Ok(()) };
        journal.head.rechecks.insert(writer.api().now());
        journal.head.schedule_recheck(writer.api().now());
        journal.save(writer).await
    };
    _ = retry_conflicts(attempt).await;
}

/// Who makes a change, for the history: our user, if the API server can tell it, and this host.
pub(super) async fn who(cx: &Context) -> String {
    let host = crate::settings::host_name();
    match cx.user().await {
        Some(user) => format!("{user} on {host}"),
        None => host,
    }
}

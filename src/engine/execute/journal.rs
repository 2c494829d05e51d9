//! Writing an addon's journal, and trimming its revisions.

use crate::cluster::{Class, Failure};
use crate::engine::machine::StepResult;
use crate::engine::model::{AddonId, AddonState, Context};
use crate::engine::rules::kinds::data_kind;
use crate::engine::survey::Locked;
use crate::error::{Error, ErrorKind};
use crate::state::{Journal, Phase, Revisions, failure_text};

/// Of what an upgrade has created, a rollback knows no more objects than this. The rest need a prune block.
const MOST_BROUGHT: usize = 1000;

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

/// Closes the open entry. It gets the list of what it created only now, since an open entry has to fit in an annotation.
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
    match error.kind() {
        _ if error.is_retryable() => StepResult::Interrupted(why),
        ErrorKind::Rejected | ErrorKind::Immutable if is_in_apply => StepResult::Rejected(why),
        _ => StepResult::Stopped(why),
    }
}

/// Deletes the addon's revisions beyond the last three, and those whose writer died half-way.
pub(super) async fn trim_revisions(locked: &Locked, addon: &AddonState) -> Result<(), Error> {
    // This saves a listing for each addon of a young cluster.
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
    for _ in 0..3 {
        let Ok((mut journal, _)) = Journal::load(writer.api(), id).await else { return };
        journal.head.rechecks.insert(writer.api().now());
        journal.head.schedule_recheck(writer.api().now());
        if !journal.save(writer).await.is_err_and(|failure| failure.class == Class::Conflict) {
            return;
        }
    }
}

/// The name by which the API server knows us, if it can tell it, and this machine's.
pub(super) async fn who(cx: &Context) -> String {
    let host = crate::settings::host_name();
    match cx.user().await {
        Some(user) => format!("{user} on {host}"),
        None => host,
    }
}

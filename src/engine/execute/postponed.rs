//! The deletions that follow an upgrade later: what its old pods used, and pods that hold up its rollout.

use super::bookkeeping::{recheck_if_lock_lost, save};
use super::{Pass, pods};
use crate::engine::model::{AddonState, Deletion, PruneScope};
use crate::engine::prune::{OtherAddons, Pruner, UserSearch, candidates};
use crate::engine::survey::journal;
use crate::error::{Error, ErrorKind};
use crate::report::ObjectReport;
use crate::state::{Head, PATIENCE};

/// Checks each deletion again before making it. Returns the journal's new head, and a report for each object that is no
/// longer postponed.
pub(crate) async fn prune(pass: Pass<'_>, addon: &AddonState) -> Result<(Head, Vec<ObjectReport>), Error> {
    let Pass { locked, survey, options } = pass;
    let cx = &locked.cx;
    let mut journal = journal::load(cx, &addon.id).await?;
    let unused = UserSearch::default().unused(cx, &journal.body.postponed).await?;
    let mut deletions = Deletion::of_all(candidates::again(cx, addon, &unused).await?);
    // A deletion may land late, after a rollback has come to need the object again.
    journal.head.is_writing = true;
    save(locked, &mut journal).await?;

    let others = OtherAddons::after(survey, addon, options.verify_hashes);
    let pruner = Pruner { cx, writer: Some(&locked.writer), others };
    let is_watched = journal.head.follow_up.as_ref().is_some_and(|it| it.watch.is_some());
    let outcome = async {
        let mut is_refused = false;
        if is_watched {
            for id in &journal.body.watched {
                is_refused |= !pods::delete_stuck_of(locked, id, false).await?;
            }
        }
        pruner.delete_all(&addon.id, &mut deletions, PruneScope::Everything).await?;
        Ok::<_, Error>(is_refused)
    };
    let outcome = outcome.await;
    match &outcome {
        Ok(_) => {
            journal.body.postponed.retain(|it| !unused.contains(it));
            journal.body.postponed.extend(deletions.iter().filter_map(Deletion::postponed));
        }
        Err(error) => {
            recheck_if_lock_lost(locked, &addon.id, error).await;
            if error.kind() == ErrorKind::Unavailable {
                journal.head.schedule_recheck(cx.api.now());
            }
        }
    }
    journal.take_from_inventory(deletions.iter().filter(|it| it.is_deleted()).map(|it| &it.candidate.id));
    let has_postponed = !journal.body.postponed.is_empty();
    journal.head.follow_up = journal.head.follow_up.take().and_then(|it| it.with_postponed(has_postponed));
    let backs_off = match &outcome {
        Ok(is_refused) => *is_refused,
        Err(error) => error.kind() != ErrorKind::Unavailable,
    };
    if backs_off && let Some(follow_up) = &mut journal.head.follow_up {
        follow_up.retry_at = cx.api.now().saturating_add(PATIENCE);
    }
    journal.head.is_writing = false;
    save(locked, &mut journal).await?;
    outcome?;
    Ok((journal.head, deletions.iter().filter(|it| it.postponed().is_none()).filter_map(Deletion::report).collect()))
}

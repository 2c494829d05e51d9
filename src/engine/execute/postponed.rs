//! Deleting what an upgrade had to leave, because running pods used it.

use super::journal::{recheck_if_lock_lost, save};
use super::pass::Pass;
use crate::engine::model::{AddonState, Deletion, PruneScope};
use crate::engine::prune::{OtherAddons, Pruner, candidates};
use crate::engine::survey::journal;
use crate::error::{Error, ErrorKind};
use crate::report::ObjectReport;
use crate::state::Head;

/// Proves each deletion afresh. Returns the journal's new head, and what has become of the objects that no longer wait.
pub(crate) async fn prune(pass: Pass<'_>, addon: &AddonState) -> Result<(Head, Vec<ObjectReport>), Error> {
    let Pass { locked, survey, options } = pass;
    let cx = &locked.cx;
    let mut journal = journal::load(cx, &addon.id).await?;
    let mut deletions = Deletion::of_all(candidates::again(cx, addon, &journal.body.postponed).await?);
    // A deletion may land late, after a rollback has come to need the object again.
    journal.head.is_writing = true;
    save(locked, &mut journal).await?;

    let others = OtherAddons::around(survey, Vec::new(), options.verify_hashes);
    let pruner = Pruner { cx, writer: Some(&locked.writer), others };
    let outcome = pruner.delete_all(&addon.id, &mut deletions, PruneScope::Everything).await;
    match &outcome {
        Ok(()) => journal.body.postponed = deletions.iter().filter_map(Deletion::postponed).collect(),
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
    journal.head.is_writing = false;
    save(locked, &mut journal).await?;
    outcome?;
    Ok((journal.head, deletions.iter().filter(|it| it.postponed().is_none()).filter_map(Deletion::report).collect()))
}

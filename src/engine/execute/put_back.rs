//! Restoring a few objects in the middle of other work, without a journal entry of their own.

use super::apply;
use super::give_back::give_back;
use super::pass::Pass;
use crate::engine::model::{AddonState, Intent, Milestone, Progress, PruneScope};
use crate::engine::plan::{Purpose, change_sets};
use crate::engine::prune::{OtherAddons, Pruner};
use crate::engine::target::undo;
use crate::error::Error;
use crate::state::{JournalEntry, Undo, Verb};

/// Restores the objects as `undo` describes. It fails only on errors that are worth retrying, and warns about others.
pub(super) async fn run(pass: Pass<'_>, addon: &AddonState, undo: &Undo) -> Result<(), Error> {
    let cx = &pass.locked.cx;
    if undo.is_empty() {
        return Ok(());
    }
    let work = undo::work(cx, undo, None).await?;
    let entry = JournalEntry { verb: Verb::Rollback, ..JournalEntry::default() };
    let intents = vec![Intent { addon: addon.clone(), entry, work }];
    let sets = change_sets(cx, intents, pass.survey, pass.options, Purpose::Apply).await;
    let mut addons: Vec<_> = sets.into_iter().map(Progress::new).collect();
    let others = OtherAddons::around(pass.survey, vec![addons[0].set.clone()], pass.options.verify_hashes);
    let pruner = Pruner { cx, writer: Some(&pass.locked.writer), others };
    addons[0].reached = Milestone::Begun;
    apply::run(pass.locked, &pruner, &mut addons, &[]).await;
    let back = &mut addons[0];
    let pruned = pruner.prune(back, PruneScope::NoData).await;
    give_back(pass.locked, back).await;
    match back.error.clone().or(pruned.err()) {
        Some(error) if error.is_retryable() => return Err(error),
        Some(error) => cx.warn(format!("addon {}: some objects could not be restored: {error}", addon.id)),
        None => {}
    }
    Ok(())
}

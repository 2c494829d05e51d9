//! Bringing an addon's journal up to date with what has happened, before anything new is decided.

use super::journal::{save, trim_revisions};
use super::pass::Pass;
use super::{put_back, undo};
use crate::engine::model::AddonState;
use crate::engine::resolve::journal;
use crate::engine::rules::journal::{Action, Observed, Request, next};
use crate::error::{Error, ErrorKind};
use crate::state::{Entry, Phase, PodMarks, Stage};

/// How a wait ended.
#[derive(Clone)]
pub(crate) struct Verdict {
    /// The entry as it was when the wait began. The verdict holds only if that is still the same.
    pub entry: Entry,
    pub health: Result<(), Error>,
    /// The canary pods, for the soak that may now begin.
    pub pods: PodMarks,
}

/// Takes the steps that need no new release: clearing up after a crash, applying a wait's `verdict`, and closing an
/// entry that is over. `addon.journal` is updated to the result.
pub(crate) async fn run(pass: Pass<'_>, addon: &mut AddonState, verdict: Option<&Verdict>) -> Result<(), Error> {
    let cx = &pass.locked.cx;
    if !addon.journal.is_writing && addon.journal.open.is_none() {
        return Ok(());
    }
    let mut journal = journal::load(cx, &addon.id).await?;
    // The two differ only if the journal is damaged.
    let mut has_changed = journal.head != addon.journal;
    loop {
        // Each step changes the entry, so a verdict ends one phase at most.
        let verdict = verdict.filter(|verdict| journal.head.open.as_ref() == Some(&verdict.entry));
        let health = verdict.map(|verdict| &verdict.health);
        addon.journal = journal.head.clone();
        let now = cx.api.now();
        match next(Observed { addon, request: Request::Pause, is_healthy: health.map(Result::is_ok), now }) {
            Action::Recover => {
                Box::pin(undo::give_back_after_crash(pass.locked, &journal.body.work)).await;
                let experiment = std::mem::take(&mut journal.body.experiment);
                // If another program has recorded a release since, the objects are that release's.
                if journal.body.experiment_from == addon.record {
                    Box::pin(put_back::run(pass, addon, &experiment)).await?;
                }
                journal.head.doubt(now);
                journal.head.is_writing = false;
            }
            Action::Advance(phase) => {
                journal.head.advance(phase, now);
                if let (Some(entry), Some(Err(error))) = (&mut journal.head.open, health) {
                    let has_lost_node = entry.trying().is_some() && error.kind() == ErrorKind::Unavailable;
                    entry.fail(error, !has_lost_node);
                    if let Some(canary) = &mut entry.canary {
                        canary.has_lost_node = has_lost_node;
                    }
                }
                let canary = journal.head.open.as_mut().and_then(|entry| entry.canary.as_mut());
                if let (Some(canary), Some(verdict)) = (canary, verdict) {
                    canary.pods.clone_from(&verdict.pods);
                }
            }
            Action::Promote => {
                journal.head.move_canary(Stage::Promoted);
                journal.head.advance(Phase::Applying, now);
            }
            Action::Close(phase) => {
                trim_revisions(pass.locked, addon).await?;
                if phase == Phase::Landed {
                    journal.body.strays.extend(std::mem::take(&mut journal.body.work.strays));
                }
                journal.close(phase);
            }
            _ if has_changed => return save(pass.locked, &mut journal).await,
            _ => return Ok(()),
        }
        has_changed = true;
    }
}

//! The steps for a release that has landed. What goes wrong here is a warning, and fails no addon.

use super::log::Line;
use super::state::{Driver, Task, Tracked};
use crate::engine::execute::{bookkeeping, postponed};
use crate::engine::machine::follow_up::Findings;
use crate::engine::machine::{LookState, Step};
use crate::engine::model::{AddonId, ApplyOptions, Context};
use crate::engine::observe::{recorded, stuck_pods};
use crate::engine::prune::UserSearch;
use crate::engine::survey::{Locked, journal};
use crate::error::Error;
use crate::state::{FollowUp, JournalBody};

/// What a look has found, and why the addon does not work, if that is so.
pub(super) struct LookResult {
    findings: Option<Findings>,
    failure: Option<String>,
}

/// Carries out [`Step::Look`].
pub(super) async fn look(cx: &Context, addon: &AddonId, follow_up: FollowUp, options: &ApplyOptions) -> LookResult {
    let known_failure = follow_up.watch.as_ref().and_then(|watch| watch.failure.clone());
    let look = async {
        let journal = journal::load(cx, addon).await?;
        if journal.head.open.is_some() {
            return Ok(LookResult { findings: None, failure: None });
        }
        let (watch, failure) = match &follow_up.watch {
            Some(watch) => recorded::look(cx, &journal.body, watch, options.settle).await?,
            None => (None, None),
        };
        let may_prune = cx.api.now() >= follow_up.retry_at && has_deletions(cx, &follow_up, &journal.body).await?;
        let findings = Findings::new(&journal.head, follow_up.clone(), watch, may_prune);
        Ok::<_, Error>(LookResult { findings: Some(findings), failure })
    };
    Box::pin(look).await.unwrap_or_else(|error| {
        cx.warn(format!("addon {addon}: cannot tell what became of its last upgrade: {error}"));
        LookResult { findings: None, failure: known_failure }
    })
}

/// Whether there is anything for [`Step::Prune`] to do.
async fn has_deletions(cx: &Context, follow_up: &FollowUp, body: &JournalBody) -> Result<bool, Error> {
    if follow_up.watch.is_some() && stuck_pods::exist(cx, &body.watched).await? {
        return Ok(true);
    }
    Ok(follow_up.has_postponed
        && (body.postponed.is_empty() || !UserSearch::default().unused(cx, &body.postponed).await?.is_empty()))
}

pub(super) fn end_look(tracked: &mut Tracked, LookResult { findings, failure }: LookResult) {
    tracked.memory.look = findings.map_or(LookState::Over, |findings| LookState::Found(Box::new(findings)));
    tracked.does_not_work = failure;
}

/// Carries out [`Step::SaveFollowUp`] or [`Step::Prune`].
pub(super) async fn write(driver: &mut Driver<'_>, locked: &Locked, task: &Task) {
    let (pass, addon) = (driver.pass(locked), driver.addon(task));
    let outcome = match task.step {
        Step::Prune => Box::pin(postponed::prune(pass, addon)).await,
        _ => Box::pin(bookkeeping::run(pass, addon, &task.step)).await.map(|head| (head, Vec::new())),
    };
    let tracked = &mut driver.addons[task.index.tracked];
    if outcome.is_err() || task.step == Step::Prune {
        tracked.memory.look = LookState::Over;
    }
    match outcome {
        Ok((head, objects)) => {
            if !objects.is_empty() {
                tracked.log.push(Line::Pruned(objects));
            }
            driver.set_head(task.index, Ok(head));
        }
        Err(error) => locked.cx.warn(format!("addon {}: a later pass tries this again: {error}", tracked.id)),
    }
}

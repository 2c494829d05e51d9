//! Finding out whether a release itself cures a denial by somebody else's webhook or policy.
//!
//! Such a webhook may require a Role that the release adds, or refuse a host that another Ingress of the release gives
//! up. A dry run does not see the effects of earlier dry runs. So the only way to know is to write those objects, and
//! to undo that if it does not help. No step touches a workload or an object that holds data.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::begin::undo_of;
use super::journal::save;
use super::pass::Pass;
use super::plan::{Purpose, change_sets};
use super::put_back;
use crate::engine::model::{AddonState, Change, ChangeSet, Context, Deletion, ObjectChange, Progress, PruneScope};
use crate::engine::object::plan::plan;
use crate::engine::object::write::write;
use crate::engine::prune::{OtherAddons, Pruner};
use crate::engine::rules::experiment::{Steps, is_due_again};
use crate::engine::rules::refusal::pause;
use crate::error::Error;
use crate::identity::ObjectRef;
use crate::report::ObjectReport;
use crate::state::{Journal, Undo};

/// A webhook answers from its own cache of the cluster.
const CACHE_LAG: Duration = Duration::from_secs(2);

/// Runs the experiment if such denials are all that stops `addon`. If it succeeds, `addon` gets a new change set that
/// can go ahead.
pub(super) async fn run(pass: Pass<'_>, addon: &mut Progress) {
    let cx = &pass.locked.cx;
    let set = addon.set.clone();
    let intent = &set.intent;
    let Some(steps) = Steps::of(&set).filter(|_| addon.error == set.error) else { return };
    if !is_due_again(addon.journal.body.denied.as_ref(), &intent.entry.to, cx.api.now()) && !pass.options.reapply {
        return;
    }
    let journal = &mut addon.journal;
    let mut written = Vec::new();
    let attempt = async {
        journal.body.experiment = only(undo_of(cx, &set).await?, &steps);
        journal.body.experiment_from.clone_from(&intent.addon.record);
        journal.head.is_writing = true;
        journal.head.channel.clone_from(&intent.entry.to.channel);
        save(pass.locked, journal).await?;
        if !try_steps(pass, &set, &steps, &mut written).await? {
            return Ok(None);
        }
        Ok::<_, Error>(
            change_sets(cx, vec![intent.clone()], pass.survey, pass.options, Purpose::Apply)
                .await
                .pop()
                .filter(|set| set.error.is_none()),
        )
    };
    match attempt.await {
        Ok(Some(cured)) => {
            *addon = Progress { journal: std::mem::take(journal), earlier: written, ..Progress::new(cured) }
        }
        outcome => {
            journal.body.denied = outcome.is_ok().then(|| (intent.entry.to.clone(), cx.api.now()));
            let tried: Vec<_> = written.iter().map(|report| format!("{} {}", report.object, report.action)).collect();
            let tried = tried.join(", ");
            let name = intent.name();
            match outcome.and(abandon(pass, &intent.addon, journal).await) {
                Ok(()) => {
                    cx.warn(format!("addon {name}: these changes did not end the denial, and were undone: {tried}"))
                }
                Err(error) => {
                    cx.warn(format!("addon {name}: could not test whether the release ends the denial: {error}"))
                }
            }
        }
    }
}

/// Takes back the experiment, if there is one, for an addon that does not go ahead.
pub(super) async fn abandon(pass: Pass<'_>, addon: &AddonState, journal: &mut Journal) -> Result<(), Error> {
    take_back(pass, addon, journal).await?;
    journal.head.is_writing = false;
    save(pass.locked, journal).await
}

/// The part of `undo` that concerns the objects which `steps` touch.
fn only(mut undo: Undo, steps: &Steps<'_>) -> Undo {
    let is_touched = |id: &ObjectRef| steps.objects().any(|touched| touched == id);
    undo.created.retain(is_touched);
    undo.changed.retain(|snapshot| is_touched(&snapshot.object.id));
    undo.deleted.retain(|snapshot| is_touched(&snapshot.object.id));
    undo
}

/// Carries out the steps in order until the denials end, and returns whether they did.
async fn try_steps(
    pass: Pass<'_>,
    set: &Arc<ChangeSet>,
    steps: &Steps<'_>,
    written: &mut Vec<ObjectReport>,
) -> Result<bool, Error> {
    let locked = pass.locked;
    for step in [&steps.create, &steps.change].into_iter().filter(|step| !step.is_empty()).collect::<Vec<_>>() {
        for one in step {
            let (Some(resource), Change::Planned(plan)) = (&one.resource, &one.change) else { continue };
            written.push(write(locked, resource, one, Some(plan)).await.map_err(|it| it.to_error(&one.object.id))?);
        }
        if is_accepted(&locked.cx, set).await? {
            return Ok(true);
        }
    }
    if steps.delete.is_empty() {
        return Ok(false);
    }
    let others = OtherAddons::around(pass.survey, vec![set.clone()], pass.options.verify_hashes);
    let pruner = Pruner { cx: &locked.cx, writer: Some(&locked.writer), others };
    let mut deletions = Deletion::of_all(steps.delete.iter().copied().cloned().collect());
    pruner.delete_all(&set.intent.addon.id, &mut deletions, PruneScope::NoData).await?;
    written.extend(deletions.iter().filter_map(Deletion::report));
    is_accepted(&locked.cx, set).await
}

async fn is_accepted(cx: &Context, set: &ChangeSet) -> Result<bool, Error> {
    let give_up = Instant::now() + CACHE_LAG;
    let mut denied: Vec<&ObjectChange> =
        set.changes.iter().filter(|one| matches!(one.change, Change::Refused(_))).collect();
    let mut attempts = 0;
    while let Some(ObjectChange { resource: Some(resource), object, circumstances, .. }) = denied.last() {
        if Box::pin(plan(cx, resource, object, circumstances, false)).await.outcome.is_ok() {
            denied.pop();
        } else if Instant::now() > give_up {
            return Ok(false);
        } else {
            cx.api.unless_cancelled(sleep(pause(attempts))).await?;
            attempts += 1;
        }
    }
    Ok(true)
}

/// Undoes the experiment that the journal records. It fails only on errors that are worth retrying.
pub(super) async fn take_back(pass: Pass<'_>, addon: &AddonState, journal: &mut Journal) -> Result<(), Error> {
    // If another program has recorded a release since, the objects are that release's.
    if journal.body.experiment_from == addon.record {
        Box::pin(put_back::run(pass, addon, &journal.body.experiment)).await?;
    }
    journal.body.experiment = Undo::default();
    Ok(())
}

//! Applying the objects of several change sets: stage by stage, and side by side within a stage.

use backon::BackoffBuilder;
use tokio::time::{Instant, sleep};

use super::{pki, unblock};
use crate::cluster::{Resource, each};
use crate::engine::model::{Change, ChangeSet, Context, Milestone, ObjectChange, ObjectStep, Plan, Progress, Refusal};
use crate::engine::object::plan::locate;
use crate::engine::object::write::write;
use crate::engine::prune::Pruner;
use crate::engine::rules::kinds::CRD;
use crate::engine::rules::order::{Stage, slowest_first};
use crate::engine::rules::refusal::{self, Evidence};
use crate::engine::survey::Locked;
use crate::report::{Event, ObjectReport};
use crate::state::Phase;

/// Applies the change sets that have begun, and makes the PKI of the addons in `pki` on the way.
pub(super) async fn run(locked: &Locked, pruner: &Pruner<'_>, addons: &mut [Progress], pki: &[String]) -> pki::ByAddon {
    // A failed object does not hold back its addon's later stages, which may contain the fix.
    for stage in [Stage::Namespaces, Stage::Foundations, Stage::Workloads] {
        attempt(locked, addons, |change, step| matches!(step, ObjectStep::Waiting) && Stage::of(change) == stage).await;
    }
    retry(locked, pruner, addons).await;
    let made = each(locked.cx.api.concurrency(), pki, |name| pki::ensure(locked, name)).await;
    let made: pki::ByAddon = pki.iter().cloned().zip(made).collect();

    // A new webhook would have no certificate without its addon's PKI.
    for addon in addons.iter_mut().filter(|addon| addon.steps.iter().any(|step| matches!(step, ObjectStep::Waiting))) {
        if let Some(error) = made.get(addon.set.intent.name()).and_then(|made| made.error.clone()) {
            addon.fail(error);
        }
    }
    attempt(locked, addons, |_, step| matches!(step, ObjectStep::Waiting)).await;
    retry(locked, pruner, addons).await;
    made
}

/// Tries refused objects again while something that this pass wrote, such as a CRD, may still end the refusal. Then it
/// fails their addons.
async fn retry(locked: &Locked, pruner: &Pruner<'_>, addons: &mut [Progress]) {
    let cx = &locked.cx;
    let began = Instant::now();
    let mut deleted = Vec::new();
    for (attempts, pause) in refusal::PAUSES.build().enumerate() {
        let waited = began.elapsed();
        let may_be_cured = |change: &ObjectChange, refusal: &Refusal, has_unblocked| {
            let is_redefined = cx.discovery.is_redefined(change.object.id.group_kind());
            let evidence = Evidence { has_written: true, is_redefined, has_unblocked, ..Evidence::default() };
            refusal::cure(&change.object.id, refusal, evidence).is_some_and(|cure| waited < cure.patience())
        };
        let refused = || addons.iter().filter(|addon| !addon.is_failed()).flat_map(Progress::refused);
        if !refused().any(|(change, refusal)| may_be_cured(change, refusal, !deleted.is_empty())) {
            break;
        }
        for (change, _) in refused().filter(|(change, _)| change.resource.is_none()) {
            cx.discovery.forget(&change.object.id.api_version);
        }
        // Once one blocking webhook is deleted, the next refusal may name another.
        if attempts == 0 || !deleted.is_empty() {
            deleted.extend(Box::pin(unblock::delete_blockers(pruner, addons)).await);
        }
        if cx.api.unless_cancelled(sleep(pause)).await.is_err() {
            break;
        }
        let is_worth_retrying = |change: &ObjectChange, step: &ObjectStep| match step {
            ObjectStep::Refused(refusal) => may_be_cured(change, refusal, !deleted.is_empty()),
            _ => false,
        };
        attempt(locked, addons, is_worth_retrying).await;
    }
    unblock::restore_blockers(locked, addons, deleted).await;
    addons.iter_mut().filter(|addon| !addon.is_failed()).for_each(|addon| give_up(cx, addon));
}

/// Fails the addon if any of its objects is refused.
pub(super) fn give_up(cx: &Context, addon: &mut Progress) {
    if addon.reached == Milestone::Begun {
        for (change, refusal) in addon.refused() {
            let report = ObjectReport::failed(&change.object.id, refusal.to_error(&change.object.id));
            cx.emit(Event::ObjectFinished { addon: addon.set.intent.name(), report: &report });
        }
    }
    if let Some(error) = refusal::most_telling(addon.refused().map(|(change, refusal)| (&change.object.id, refusal))) {
        addon.fail(error);
    }
}

async fn attempt(locked: &Locked, addons: &mut [Progress], chosen: impl Fn(&ObjectChange, &ObjectStep) -> bool) {
    let mut work = Vec::new();
    for Progress { set, steps, .. } in addons.iter_mut().filter(|addon| !addon.is_failed()) {
        let set = &**set;
        let objects = set.changes.iter().zip(steps).filter(|(change, step)| chosen(change, step));
        work.extend(objects.map(|(change, step)| (set, change, step)));
    }
    work.sort_by_key(|(_, change, _)| slowest_first(&change.object));
    each(locked.cx.api.concurrency(), work, |(set, change, step)| attempt_one(locked, set, change, step)).await;
}

async fn attempt_one(locked: &Locked, set: &ChangeSet, change: &ObjectChange, step: &mut ObjectStep) {
    let cx = &locked.cx;
    let object = &change.object;
    let plan = match (&*step, &change.change) {
        (ObjectStep::Waiting, Change::Planned(plan)) => Some(plan),
        (ObjectStep::Waiting, Change::New) => Some(&Plan::Create),
        _ => None,
    };
    let written = async {
        let resource = match &change.resource {
            Some(resource) => resource.clone(),
            None => locate(cx, object, &set.intent.work.release.origin).await?,
        };
        write(locked, &resource, change, plan).await
    };
    *step = match written.await {
        Ok(report) => {
            if object.id.group_kind() == CRD && !change.is_idle() {
                cx.discovery.redefine(Resource::defined_by(&object.json()));
            }
            for edit in &change.lost_edits {
                cx.warn(format!("{}: an edit was overwritten: {}", object.id, edit.message));
            }
            // After a wait for health, an unchanged object was already reported when it was applied.
            if !(change.is_idle() && set.intent.entry.phase == Phase::Healthy) {
                cx.emit(Event::ObjectFinished { addon: set.intent.name(), report: &report });
            }
            ObjectStep::Applied(Box::new(report))
        }
        Err(refusal) => ObjectStep::Refused(refusal),
    };
}

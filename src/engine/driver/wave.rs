//! Executing the targets of several addons together, and taking note of what came of each.

use super::log::Line;
use super::state::{Driver, Index, Task, stored_failure};
use crate::engine::execute::{bookkeeping, pipeline, removal};
use crate::engine::machine::{Execution, Goal, Reason, Rollout, Step, Target, delay, due, release_to_leave};
use crate::engine::model::{AddonState, Context, Intent, Milestone, Progress};
use crate::engine::survey::Locked;
use crate::engine::target;
use crate::error::Error;
use crate::report::{Action, AddonReport, Event, Outcome};
use crate::state::{Verb, relocate};

/// Executes `tasks`, and makes the PKI of the addons at `pki`. The whole wave fails only if the limit on objects is
/// exceeded. Any other failure goes to its addon's log.
pub(super) async fn run(driver: &mut Driver<'_>, locked: &Locked, tasks: &[&Task], pki: &[Index]) -> Result<(), Error> {
    let cx = &locked.cx;
    let is_offer = |task: &&&Task| task.step.target() == Some(&Target::Offer);
    let offers: Vec<_> = tasks.iter().filter(is_offer).filter_map(|task| driver.offer(task.index)).collect();
    let mut offered = target::of_offers(cx, &driver.survey, &offers, driver.options).await?.into_iter();

    let (mut going_ahead, mut intents) = (Vec::new(), Vec::new());
    for task in tasks {
        let intent = match task.step.target() {
            Some(Target::Offer) => offered.next(),
            Some(Target::Remove) | None => None,
            Some(other) => {
                Some(target::intent(cx, driver.addon(task), driver.offer(task.index), other, driver.options).await)
            }
        };
        match intent {
            None => Box::pin(remove(driver, locked, task)).await,
            Some(Err(error)) => Box::pin(refuse(driver, locked, task, error, None)).await,
            Some(Ok(intent)) => {
                announce_start(driver, task, &intent);
                going_ahead.push(task);
                intents.push(intent);
            }
        }
    }

    let names: Vec<_> = pki.iter().map(|index| driver.survey.addon(index.in_survey).id.name.clone()).collect();
    let (results, mut made) = Box::pin(pipeline::run(driver.pass(locked), intents, &names)).await;
    for (task, progress) in going_ahead.into_iter().zip(results) {
        match progress.error.clone() {
            Some(error) if progress.reached == Milestone::Planned => {
                Box::pin(refuse(driver, locked, task, error, Some(progress.report()))).await;
            }
            _ => Box::pin(conclude(driver, locked, task, progress)).await,
        }
    }
    for (index, name) in pki.iter().zip(&names) {
        let is_installed = driver.offer(*index).is_some_and(|offer| due::difference(offer).is_none());
        let is_held = driver.survey.addon(index.in_survey).held().is_some();
        let (tracked, made) = (&mut driver.addons[index.tracked], made.remove(name).unwrap_or_default());
        tracked.has_tried_pki = true;
        if is_installed && !is_held && tracked.log.is_empty() {
            tracked.log.push(Line::Landed);
        }
        if made.error.is_some() && tracked.memory.is_over() {
            tracked.memory.give_up();
        }
        tracked.log.push(Line::Pki(made));
    }

    // A later wave has to know the releases of this one, with their patches, to keep their fields in shared objects.
    cx.forget_revisions();
    delay::assign(&mut driver.survey, cx.api.now());
    Ok(())
}

fn announce_start(driver: &Driver<'_>, task: &Task, intent: &Intent) {
    let is_first_step = driver.addons[task.index.tracked].memory.is_fresh() && matches!(task.step, Step::Execute(_));
    if is_first_step && !intent.entry.is_recheck {
        driver.cx.emit(Event::AddonStarted { addon: intent.name() });
    }
}

async fn remove(driver: &mut Driver<'_>, locked: &Locked, task: &Task) {
    let addon = driver.addon(task);
    let is_recheck = task.goal != Goal::Remove && addon.journal.open.is_none();
    let outcome = removal::run(&locked.cx, Some(locked), addon).await;
    let tracked = &mut driver.addons[task.index.tracked];
    match outcome {
        Err(error) => tracked.give_up(error),
        Ok(report) if report.error.is_some() => {
            tracked.memory.give_up();
            tracked.log.push(Line::Executed(report));
        }
        Ok(report) => {
            tracked.memory.leave();
            if !is_recheck || !report.objects.is_empty() {
                tracked.log.push(Line::Executed(report));
            }
        }
    }
}

/// For a target that has failed before its first write. `planned` is its report, if it got as far as a plan.
async fn refuse(driver: &mut Driver<'_>, locked: &Locked, task: &Task, error: Error, planned: Option<AddonReport>) {
    let addon = driver.addon(task);
    let line = match (&task.step, &task.goal) {
        (Step::Execute(Target::Offer), Goal::Follow { release, .. }) => {
            bookkeeping::note_refusal(locked, addon, release, &error).await;
            Line::Refused(error, planned)
        }
        (Step::MakeWay(_), _) => Line::Failed(in_the_way(error)),
        _ if is_automatic_undo(task, addon) => {
            let mut report =
                planned.unwrap_or_else(|| AddonReport::new(&addon.id.name, &addon.id.namespace, Outcome::Due));
            report.fail(error);
            undone(report, addon)
        }
        _ => planned.map_or(Line::Failed(error), Line::Executed),
    };
    finish(driver, task, Execution::Refused, Some(line));
}

/// For a target that has begun.
async fn conclude(driver: &mut Driver<'_>, locked: &Locked, task: &Task, mut progress: Progress) {
    let before = driver.addon(task).clone();
    *driver.survey.addon_mut(task.index.in_survey) = progress.addon_now();
    let intent = &progress.set.intent;
    if progress.reached == Milestone::Recorded
        && intent.entry.verb == Verb::Install
        && !intent.entry.is_recheck
        && let Err(error) = Box::pin(move_record(driver, locked, task.index)).await
    {
        progress.fail(error);
    }

    let line = match (&task.step, &progress.error) {
        (Step::MakeWay(_), Some(error)) => Some(Line::Failed(in_the_way(error.clone()))),
        (Step::MakeWay(_), None) => {
            warn_of_ended_canary(&locked.cx, &progress);
            let tracked = &mut driver.addons[task.index.tracked];
            if !tracked.memory.has_failed() {
                tracked.log.clear();
            }
            None
        }
        (Step::Execute(Target::Recheck), None) if !progress.set.writes() => None,
        _ if is_automatic_undo(task, &before) => Some(undone(progress.report(), &before)),
        _ => Some(Line::Executed(progress.report())),
    };
    finish(driver, task, if progress.is_failed() { Execution::Failed } else { Execution::Succeeded }, line);
}

fn finish(driver: &mut Driver<'_>, task: &Task, execution: Execution, line: Option<Line>) {
    let tracked = &mut driver.addons[task.index.tracked];
    tracked.memory.executed(&task.goal, &task.step, execution, driver.survey.addon(task.index.in_survey));
    tracked.log.extend(line);
}

/// Whether the task rolls back a release because it has failed, and not because a person asks.
fn is_automatic_undo(task: &Task, addon: &AddonState) -> bool {
    match task.step.target() {
        Some(Target::Undo(reason)) => *reason == Reason::Failed,
        Some(Target::Resume) => matches!(Rollout::of(&addon.journal), Rollout::Reverting(_, Reason::Failed)),
        _ => false,
    }
}

/// The report of an automatic rollback is about the release that failed. `addon` is as it was before.
fn undone(report: AddonReport, addon: &AddonState) -> Line {
    let failed = release_to_leave(addon);
    Line::Undone(AddonReport { installed: addon.record.clone(), offered: failed, ..report }, stored_failure(addon))
}

fn in_the_way(error: Error) -> Error {
    let hint = format!("This kept its canary from ending. {}", error.hint().unwrap_or_default());
    error.with_hint(hint.trim_end_matches([' ', '.']))
}

fn warn_of_ended_canary(cx: &Context, progress: &Progress) {
    let id = &progress.set.intent.addon.id;
    for object in progress.report().objects.into_iter().filter(|object| object.action == Action::Skipped) {
        cx.warn(format!("addon {id}: spared {}: {}", object.object, object.note.unwrap_or_default()));
    }
    if progress.set.intent.is_rollback() {
        cx.warn(format!("addon {id}: its canary was interrupted, and has been taken back"));
    }
}

/// Moves the record of an addon that has landed, if its entry names another Namespace.
async fn move_record(driver: &mut Driver<'_>, locked: &Locked, index: Index) -> Result<(), Error> {
    let Some(offer) = driver.survey.offers.get_mut(index.in_survey).filter(|it| it.has_moved()) else { return Ok(()) };
    if let Some(lost) = relocate(&locked.writer, &offer.state.id, &offer.addon.namespace).await? {
        locked.cx.warn(format!("addon {}: its revisions could not move with its record: {lost}", offer.addon.name));
    }
    offer.state.id.namespace.clone_from(&offer.addon.namespace);
    driver.addons[index.tracked].id = offer.state.id.clone();
    Ok(())
}

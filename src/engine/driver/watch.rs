//! The waits for health. They hold no lock, and only read.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::follow_up::{self, LookResult};
use super::log::Line;
use super::state::{Driver, Task, Tracked};
use crate::cluster::HOME;
use crate::engine::execute::pods::unobserved;
use crate::engine::machine::canary::{self, Judgement};
use crate::engine::machine::{LookState, Readiness, Step, StepResult};
use crate::engine::model::{AddonId, AddonState, ApplyOptions, Context};
use crate::engine::observe::pods::look_at_canary;
use crate::engine::observe::settle::{AtEnd, Terms};
use crate::engine::observe::wait::{WaitResult, look_once, until_healthy};
use crate::engine::survey::inventory::{self, Depth};
use crate::engine::survey::journal;
use crate::error::{Error, ErrorKind};
use crate::policy::CanaryTerms;
use crate::report::{CanaryStatus, Event};
use crate::state::{Canary, FollowUp, Journal, JournalEntry, PodMarks, Wait, failure_text, policy, records};
use crate::text::printable;

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// How the watch of a canary's phase or of a release's health has ended.
pub(super) enum WatchResult {
    /// With the canary pods' restart counts and ready times, for the soak to compare with.
    Healthy(PodMarks),
    Unhealthy(Error),
    NodeGone(String),
    NeedsMoreTime,
    /// There is no verdict yet: the pass has no more time for it, or the canary waits for `channels approve`.
    Later(Option<CanaryStatus>),
    /// Another process has changed or closed the journal entry.
    Overtaken,
}

pub(super) enum Awaited {
    /// An addon's open entry. `is_own` is true if this call has just applied it.
    Rollout {
        tracked: usize,
        addon: AddonId,
        entry: Box<JournalEntry>,
        is_own: bool,
    },
    Dependency(Box<AddonState>),
    FollowUp(usize, AddonId, Box<FollowUp>),
}

pub(super) enum Ended {
    Rollout(usize, Result<WatchResult, Error>),
    Dependency(String, Result<(), Error>),
    FollowUp(usize, Box<LookResult>),
}

/// The watches that `tasks` call for, and that are not running yet.
pub(super) fn begin(driver: &mut Driver<'_>, tasks: &[Task]) -> Vec<Awaited> {
    let mut watches = Vec::new();
    for Task { index, step, .. } in tasks {
        let addon = driver.survey.addon(index.in_survey);
        let Tracked { memory, log, .. } = &mut driver.addons[index.tracked];
        match (step, &addon.journal.open) {
            (Step::Watch, Some(entry)) if !memory.is_watching() => {
                let (tracked, addon, is_own) = (index.tracked, addon.id.clone(), memory.has_just_applied());
                watches.push(Awaited::Rollout { tracked, addon, entry: Box::new(entry.clone()), is_own });
                memory.begin_watch(entry);
                log.push(Line::Watching(entry.to.clone()));
            }
            (Step::Look, _) if memory.look == LookState::Due => {
                memory.look = LookState::Running;
                let follow_up = addon.journal.follow_up.clone();
                watches.extend(follow_up.map(|it| Awaited::FollowUp(index.tracked, addon.id.clone(), Box::new(it))));
            }
            (Step::WatchDependency(name), _) if !driver.dependency_health.contains_key(name) => {
                let dependency = driver.survey.possible_dependencies().find(|addon| addon.id.name == *name);
                watches.extend(dependency.map(|addon| Awaited::Dependency(Box::new(addon.clone()))));
                driver.dependency_health.insert(name.clone(), Readiness::Watched);
            }
            _ => {}
        }
    }
    watches
}

pub(super) async fn run(cx: &Context, awaited: Awaited, options: &ApplyOptions) -> Ended {
    match awaited {
        Awaited::Rollout { tracked, addon, entry, is_own } => {
            let result = match (entry.active_canary(), entry.wait) {
                (Some(canary), _) => Box::pin(canary_phase(cx, &addon, &entry, canary, options)).await,
                (None, Some(wait)) => Box::pin(health(cx, &addon, &entry, wait, is_own, options)).await,
                (None, None) => Ok(WatchResult::Later(None)),
            };
            Ended::Rollout(tracked, result)
        }
        Awaited::FollowUp(tracked, addon, follow_up) => {
            Ended::FollowUp(tracked, Box::new(follow_up::look(cx, &addon, *follow_up, options).await))
        }
        Awaited::Dependency(addon) => {
            let timeout = options.timeout().unwrap_or_default();
            let health = installed_health(cx, &addon, timeout, Duration::ZERO, cx.api.now());
            Ended::Dependency(addon.id.name.clone(), Box::pin(health).await)
        }
    }
}

pub(super) fn end(driver: &mut Driver<'_>, ended: Ended) {
    let (tracked, result) = match ended {
        Ended::Rollout(tracked, result) => (&mut driver.addons[tracked], result),
        Ended::FollowUp(tracked, result) => return follow_up::end_look(&mut driver.addons[tracked], *result),
        Ended::Dependency(name, health) => {
            let readiness = match health {
                Ok(()) => Readiness::Healthy,
                Err(error) => Readiness::Unhealthy(error.message().into()),
            };
            driver.dependency_health.insert(name, readiness);
            return;
        }
    };
    match result {
        Ok(WatchResult::Healthy(pods)) => tracked.memory.end_watch(Some(StepResult::Healthy(pods))),
        Ok(WatchResult::Unhealthy(error)) => {
            tracked.memory.end_watch(Some(StepResult::Unhealthy(failure_text(&error))));
            tracked.unhealthy = Some(error);
        }
        Ok(WatchResult::NodeGone(why)) => tracked.memory.end_watch(Some(StepResult::NodeGone(why))),
        Ok(WatchResult::NeedsMoreTime) => tracked.memory.end_watch(Some(StepResult::NeedsMoreTime)),
        // Only a survey under the lock is sure to show the whole of what the other process did.
        Ok(WatchResult::Overtaken) => {
            tracked.memory.end_watch(None);
            driver.is_outdated = true;
        }
        Ok(WatchResult::Later(canary)) => {
            tracked.memory.leave();
            tracked.log.push(Line::RollingOut(canary));
        }
        Err(error) => tracked.give_up(error),
    }
}

/// How long this pass waits for a canary or health check that the policy asks for. With `--wait` it waits to the end,
/// or up to `longest_wait`. Otherwise it does not wait at all.
fn patience_with_policy(options: &ApplyOptions) -> Duration {
    if options.timeout().is_some() { options.longest_wait.unwrap_or(Duration::MAX) } else { Duration::ZERO }
}

/// Whether the caller expects the outcome from this very pass.
fn needs_outcome(options: &ApplyOptions) -> bool {
    options.timeout().is_some() && options.longest_wait.is_none()
}

async fn canary_phase(
    cx: &Context,
    addon: &AddonId,
    entry: &JournalEntry,
    canary: &Canary,
    options: &ApplyOptions,
) -> Result<WatchResult, Error> {
    if entry.is_rolling_out() {
        return poll_canary(cx, addon, entry, canary, patience_with_policy(options)).await;
    }
    if needs_outcome(options) {
        return Err(unobserved());
    }
    cx.warn(format!("addon {addon}: {}", unobserved()));
    Ok(WatchResult::Later(canary::status(entry, None, cx.api.now())))
}

async fn poll_canary(
    cx: &Context,
    addon: &AddonId,
    entry: &JournalEntry,
    canary: &Canary,
    patience: Duration,
) -> Result<WatchResult, Error> {
    let start = Instant::now();
    let mut last_detail = String::new();
    loop {
        let terms = terms_in_force(cx, addon, canary).await;
        let mut looks = Vec::new();
        for set in &canary.daemon_sets {
            looks.push(
                look_at_canary(cx, set).await.map_err(|it| it.while_("reading its canary pods").on_object(&set.id))?,
            );
        }
        // Check the journal after reading the pods. If another process has rolled them back meanwhile, that must not
        // count as a failure of the release.
        let head = Journal::load_head(&cx.api, addon).await.map_err(|it| it.while_("reading the journal"))?;
        if head.and_then(|head| head.open).as_ref() != Some(entry) {
            return Ok(WatchResult::Overtaken);
        }
        let now = cx.api.now();
        let detail = match canary::judge(entry, terms.as_ref(), &looks, now) {
            Judgement::Passed => return Ok(WatchResult::Healthy(canary::marks(&looks, entry.time))),
            Judgement::Failed(id, why) => {
                let error = Error::new(ErrorKind::Unhealthy, format!("its canary failed: {why}")).on_object(&id);
                return Ok(WatchResult::Unhealthy(error.with_hint("Correct the release and publish it again")));
            }
            Judgement::NodeGone(name) => {
                let message = format!("its canary Node {name} is gone, or is being shut down");
                cx.warn(format!("addon {addon}: {message}"));
                return Ok(WatchResult::NodeGone(message));
            }
            Judgement::Pending(detail) if start.elapsed() < patience => printable(&detail).into_owned(),
            Judgement::Pending(_) | Judgement::AwaitsPromotion => {
                return Ok(WatchResult::Later(canary::status(entry, terms.as_ref(), now)));
            }
        };
        if last_detail != detail {
            let pods = || looks.iter().flat_map(|look| &look.pods);
            let (healthy, total) = (pods().filter(|pod| pod.ready).count(), pods().count());
            cx.emit(Event::WaitingForHealth { addon: &addon.name, healthy, total, detail: &detail });
            last_detail = detail;
        }
        cx.api.unless_cancelled(sleep((start.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))).await?;
    }
}

/// The policy's current canary settings. A soak can be long, so they are read again each time. While the policy cannot
/// be read, the settings that are stored in the journal apply.
async fn terms_in_force(cx: &Context, addon: &AddonId, canary: &Canary) -> Option<CanaryTerms> {
    let stored = async { policy::load(&cx.api, &records::annotations(&cx.api, HOME).await?).await };
    stored.await.map_or_else(|_| Some(canary.terms.clone()), |policy| policy.of(&addon.name).canary)
}

async fn health(
    cx: &Context,
    addon: &AddonId,
    entry: &JournalEntry,
    wait: Wait,
    is_own: bool,
    options: &ApplyOptions,
) -> Result<WatchResult, Error> {
    let journal = journal::load(cx, addon).await?;
    if journal.head.open.as_ref() != Some(entry) {
        return Ok(WatchResult::Overtaken);
    }
    let objects: Vec<_> = journal.body.work.release.ids().cloned().collect();
    drop(journal);
    let to_deadline = Duration::from_secs(wait.deadline.saturating_sub(cx.api.now()).try_into().unwrap_or(0));
    let to_deadline = if is_own { wait.allowance() } else { to_deadline };
    let patience = if wait.is_from_policy {
        patience_with_policy(options)
    } else {
        options.timeout().unwrap_or_default().min(options.longest_wait.unwrap_or(Duration::MAX))
    };
    let left = to_deadline.min(patience);
    let is_early = left < to_deadline;
    let at_end = if is_early && !needs_outcome(options) {
        AtEnd::Leave
    } else if !is_early && !wait.is_extended {
        AtEnd::JudgeOrExtend
    } else {
        AtEnd::Judge
    };
    let terms = Terms { left, timeout: wait.timeout, settle: wait.settle, began: entry.time, at_end };
    let result = if wait.is_from_policy && patience.is_zero() {
        look_once(cx, &addon.name, &objects, terms, wait.deadline).await?
    } else {
        until_healthy(cx, &addon.name, &objects, terms).await?
    };
    match result {
        WaitResult::Healthy => Ok(WatchResult::Healthy(PodMarks::new())),
        WaitResult::Pending => Ok(WatchResult::Later(None)),
        WaitResult::NeedsMoreTime => Ok(WatchResult::NeedsMoreTime),
        // The caller's timeout ran out before the release's own deadline. The call fails, but the release has not.
        WaitResult::TimedOut(error) if is_early => Err(error),
        WaitResult::TimedOut(error) | WaitResult::Failed(error) => Ok(WatchResult::Unhealthy(error)),
    }
}

/// Waits for the health of the addon's recorded release. Pods from before `began` need not settle.
pub(crate) async fn installed_health(
    cx: &Context,
    addon: &AddonState,
    timeout: Duration,
    settle: Duration,
    began: i64,
) -> Result<(), Error> {
    let objects = inventory::of(cx, addon, None, Depth::Labels).await?.current;
    let terms = Terms { left: timeout, timeout, settle, began, at_end: AtEnd::Judge };
    match until_healthy(cx, &addon.id.name, &objects, terms).await? {
        WaitResult::TimedOut(error) | WaitResult::Failed(error) => Err(error),
        _ => Ok(()),
    }
}

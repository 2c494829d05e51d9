//! The waits of a pass. They hold no lock, so they delay no other addon and no other node.

use std::time::Duration;

use super::agenda::{Agenda, Awaited, Status};
use super::canary::{self, watch};
use super::recover::Verdict;
use crate::engine::model::{AddonId, AddonState, ApplyOptions, Context};
use crate::engine::observe::settle::Terms;
use crate::engine::observe::wait::{Ending, look_once, until_healthy};
use crate::engine::resolve::inventory::{self, Depth};
use crate::engine::resolve::journal;
use crate::error::Error;
use crate::report::{CanaryStatus, Event, Outcome};
use crate::state::{Canary, Entry, PodMarks, Wait};

pub(crate) enum Ended {
    Rollout(AddonId, Result<Wake, Error>),
    Dependency(String, Result<(), Error>),
}

/// How the wait for a rollout has ended.
pub(crate) enum Wake {
    Verdict(Box<Verdict>),
    /// The pass has no more time for it, and leaves it to a later one.
    Later(Option<CanaryStatus>),
}

impl Wake {
    fn verdict(entry: &Entry, health: Result<(), Error>) -> Self {
        Self::Verdict(Box::new(Verdict { entry: entry.clone(), health, pods: PodMarks::new() }))
    }

    /// For an entry that another process has changed. The verdict is ignored because the entry no longer matches, but
    /// it makes the pass take the lock and find out what happened.
    fn overtaken(entry: &Entry) -> Self {
        Self::verdict(entry, Ok(()))
    }
}

pub(crate) async fn run(cx: &Context, awaited: Awaited, options: &ApplyOptions) -> Ended {
    match awaited {
        Awaited::Rollout { addon, is_own } => {
            let entry = addon.journal.open.unwrap_or_default();
            let wake = match (entry.trying(), entry.wait) {
                (Some(canary), _) => Box::pin(canary_phase(cx, &addon.id, &entry, canary, options)).await,
                (None, Some(wait)) => Box::pin(health(cx, &addon.id, &entry, wait, is_own, options)).await,
                (None, None) => Ok(Wake::Later(None)),
            };
            Ended::Rollout(addon.id, wake)
        }
        Awaited::Dependency(addon) => {
            Ended::Dependency(addon.id.name.clone(), Box::pin(dependency(cx, addon, options)).await)
        }
    }
}

/// How long this pass waits for a canary or health check that the policy asks for. With `--wait` it waits to the end,
/// or up to `longest_wait`. Otherwise it does not wait at all.
fn patience_with_policy(options: &ApplyOptions) -> Duration {
    options.wait.map_or(Duration::ZERO, |_| options.longest_wait.unwrap_or(Duration::MAX))
}

/// Whether the caller expects the outcome from this very pass.
fn needs_outcome(options: &ApplyOptions) -> bool {
    options.wait.is_some() && options.longest_wait.is_none()
}

async fn canary_phase(
    cx: &Context,
    addon: &AddonId,
    entry: &Entry,
    canary: &Canary,
    options: &ApplyOptions,
) -> Result<Wake, Error> {
    if !entry.is_rolling_out() {
        let error = canary::pods::unobserved();
        if needs_outcome(options) {
            return Err(error);
        }
        cx.warn(format!("addon {addon}: {error}"));
        return Ok(Wake::Later(crate::engine::rules::canary::status(entry, None, cx.api.now())));
    }
    Ok(match watch::run(cx, addon, entry, canary, patience_with_policy(options)).await? {
        watch::Ending::Passed(pods) => Wake::Verdict(Box::new(Verdict { entry: entry.clone(), health: Ok(()), pods })),
        watch::Ending::Failed(error) => Wake::verdict(entry, Err(error)),
        watch::Ending::Pending(status) => Wake::Later(status),
        watch::Ending::Overtaken => Wake::overtaken(entry),
    })
}

async fn health(
    cx: &Context,
    addon: &AddonId,
    entry: &Entry,
    wait: Wait,
    is_own: bool,
    options: &ApplyOptions,
) -> Result<Wake, Error> {
    let journal = journal::load(cx, addon).await?;
    if journal.head.open.as_ref() != Some(entry) {
        return Ok(Wake::overtaken(entry));
    }
    let objects: Vec<_> = journal.body.work.release.ids().cloned().collect();
    drop(journal);
    let to_deadline = Duration::from_secs(wait.deadline.saturating_sub(cx.api.now()).try_into().unwrap_or(0));
    let to_deadline = if is_own { wait.allowance() } else { to_deadline };
    let patience = match wait.is_from_policy {
        true => patience_with_policy(options),
        false => options.wait.unwrap_or_default().min(options.longest_wait.unwrap_or(Duration::MAX)),
    };
    let left = to_deadline.min(patience);
    let terms = Terms { left, timeout: wait.timeout, settle: wait.settle, began: entry.time };
    let ending = match wait.is_from_policy && patience.is_zero() {
        true => look_once(cx, &addon.name, &objects, terms, wait.deadline).await?,
        false => Some(until_healthy(cx, &addon.name, &objects, terms).await?),
    };
    match ending {
        // The caller's timeout ran out before the release's own deadline. The call fails, but the release has not.
        Some(Ending::TimedOut(error)) if left < to_deadline && needs_outcome(options) => Err(error),
        Some(Ending::TimedOut(_)) if left < to_deadline => Ok(Wake::Later(None)),
        Some(ending) => Ok(Wake::verdict(entry, ending.into_result())),
        None => Ok(Wake::Later(None)),
    }
}

async fn dependency(cx: &Context, addon: AddonState, options: &ApplyOptions) -> Result<(), Error> {
    let timeout = options.wait.unwrap_or_default();
    let objects = inventory::of(cx, &addon, None, Depth::Labels).await?.current;
    let terms = Terms { left: timeout, timeout, settle: Duration::ZERO, began: cx.api.now() };
    until_healthy(cx, &addon.id.name, &objects, terms).await?.into_result()
}

impl Ended {
    /// Records the result in the agenda, and returns whether there is now work that needs the lock.
    pub fn note(self, cx: &Context, agenda: &mut Agenda) -> bool {
        let (id, outcome) = match self {
            Self::Dependency(name, health) => return agenda.dependencies.insert(name, Some(health)).is_some(),
            Self::Rollout(id, outcome) => (id, outcome),
        };
        let Some(item) = agenda.place(&id).map(|place| &mut agenda.items[place]) else { return false };
        match outcome {
            Ok(Wake::Later(canary)) => {
                item.report.outcome = Outcome::RollingOut;
                item.report.canary = canary;
            }
            Ok(Wake::Verdict(verdict)) => item.verdict = Some(*verdict),
            Err(error) => {
                item.report.fail(error);
                item.status = Status::Failed;
                cx.emit(Event::AddonFinished { report: &item.report });
            }
        }
        item.verdict.is_some() || item.status == Status::Failed && agenda.is_blocked
    }
}

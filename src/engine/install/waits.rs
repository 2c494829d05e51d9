//! The waits of a pass. They hold no lock, so they delay no other addon and no other node.

use std::time::Duration;

use super::agenda::{Agenda, Awaited, Status};
use super::recover::Verdict;
use crate::engine::model::{AddonId, AddonState, ApplyOptions, Context};
use crate::engine::observe::settle::Terms;
use crate::engine::observe::wait::{Ending, until_healthy};
use crate::engine::resolve::inventory::{self, Depth};
use crate::engine::resolve::journal;
use crate::error::Error;
use crate::report::{Event, Outcome};

pub(crate) enum Ended {
    /// `None` if the pass has no more time for it, and leaves it to a later one.
    Rollout(AddonId, Result<Option<Box<Verdict>>, Error>),
    Dependency(String, Result<(), Error>),
}

pub(crate) async fn run(cx: &Context, awaited: Awaited, options: &ApplyOptions) -> Ended {
    match awaited {
        Awaited::Rollout { addon, is_own } => {
            let id = addon.id.clone();
            Ended::Rollout(id, Box::pin(rollout(cx, addon, is_own, options)).await.map(|it| it.map(Box::new)))
        }
        Awaited::Dependency(addon) => {
            Ended::Dependency(addon.id.name.clone(), Box::pin(dependency(cx, addon, options)).await)
        }
    }
}

async fn rollout(
    cx: &Context,
    addon: AddonState,
    is_own: bool,
    options: &ApplyOptions,
) -> Result<Option<Verdict>, Error> {
    let Some((wait, entry)) = addon.journal.open.and_then(|entry| Some((entry.wait?, entry))) else { return Ok(None) };
    let journal = journal::load(cx, &addon.id).await?;
    if journal.head.open.as_ref() != Some(&entry) {
        // It has moved on already, so this verdict will be set aside, and the next look under the lock tells the rest.
        return Ok(Some(Verdict { entry, health: Ok(()) }));
    }
    let objects: Vec<_> = journal.body.work.release.ids().cloned().collect();
    drop(journal);
    let to_deadline = Duration::from_secs(wait.deadline.saturating_sub(cx.api.now()).try_into().unwrap_or(0));
    let to_deadline = if is_own { wait.timeout } else { to_deadline };
    let patience = options.wait.unwrap_or_default();
    let left = to_deadline.min(options.longest_wait.map_or(patience, |longest| longest.min(patience)));
    let terms = Terms { left, timeout: wait.timeout, settle: wait.settle, began: entry.time };
    match until_healthy(cx, &addon.id.name, &objects, terms).await? {
        // A caller who asked to wait has failed, although the release still has time by its own terms.
        Ending::TimedOut(error) if left < to_deadline => {
            if options.wait.is_some() && options.longest_wait.is_none() {
                Err(error)
            } else {
                Ok(None)
            }
        }
        ending => Ok(Some(Verdict { entry, health: ending.into_result() })),
    }
}

async fn dependency(cx: &Context, addon: AddonState, options: &ApplyOptions) -> Result<(), Error> {
    let timeout = options.wait.unwrap_or_default();
    let objects = inventory::of(cx, &addon, None, Depth::Labels).await?.current;
    let terms = Terms { left: timeout, timeout, settle: Duration::ZERO, began: cx.api.now() };
    until_healthy(cx, &addon.id.name, &objects, terms).await?.into_result()
}

impl Ended {
    /// Notes it in the agenda, and gives whether there is now something to do under the lock.
    pub fn note(self, cx: &Context, agenda: &mut Agenda) -> bool {
        let (id, outcome) = match self {
            Self::Dependency(name, health) => return agenda.dependencies.insert(name, Some(health)).is_some(),
            Self::Rollout(id, outcome) => (id, outcome),
        };
        let Some(item) = agenda.place(&id).map(|place| &mut agenda.items[place]) else { return false };
        match outcome {
            Ok(None) => item.report.outcome = Outcome::RollingOut,
            Ok(verdict) => item.verdict = verdict.map(|it| *it),
            Err(error) => {
                item.report.fail(error);
                item.status = Status::Failed;
                cx.emit(Event::AddonFinished { report: &item.report });
            }
        }
        item.verdict.is_some() || item.status == Status::Failed && agenda.is_blocked
    }
}

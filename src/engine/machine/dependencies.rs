//! The next steps of several addons, of which some depend on others.

use std::collections::HashMap;

use super::due;
use super::goal::Goal;
use super::memory::Memory;
use super::next::next;
use super::step::{Step, Target};
use crate::engine::model::{AddonState, Offer};
use crate::state::JournalEntry;

/// An addon that the call works on.
pub(crate) struct PlannedAddon<'a> {
    pub addon: &'a AddonState,
    pub offer: Option<&'a Offer>,
    /// Whether its offered release cannot be applied, or was rolled back after a failure.
    pub has_error: bool,
    pub goal: Goal,
    pub memory: &'a Memory,
}

/// What is known of the addons that others depend on, by name.
pub(crate) struct Dependencies<'a> {
    /// Also those that the call leaves out, and those of other channels.
    pub states: HashMap<&'a str, &'a AddonState>,
    /// `None` if the call does not wait for health.
    pub health: Option<&'a HashMap<String, Readiness>>,
}

/// The health of a dependency that the call has not touched.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Readiness {
    Watched,
    Healthy,
    Unhealthy(String),
}

/// One step for each addon. Only the start of a new release waits for dependencies.
pub(crate) fn steps(addons: &[PlannedAddon<'_>], dependencies: &Dependencies<'_>, now: i64) -> Vec<Step> {
    let alone: Vec<_> = addons.iter().map(|it| next(it.addon, &it.goal, it.memory, now)).collect();
    let offered = addons.iter().zip(&alone).filter(|(planned, _)| planned.offer.is_some());
    let by_name: HashMap<_, _> = offered.map(|(planned, step)| (&planned.addon.id.name, (planned, step))).collect();
    let with_dependencies = |(planned, step): (&PlannedAddon<'_>, &Step)| {
        if *step != Step::Execute(Target::Offer) {
            return step.clone();
        }
        let mut names = planned.offer.iter().flat_map(|offer| &offer.addon.depends_on);
        names.find_map(|name| obstacle(name, by_name.get(name).copied(), dependencies)).unwrap_or(step.clone())
    };
    let mut steps: Vec<_> = addons.iter().zip(&alone).map(with_dependencies).collect();

    // If addons only wait for each other, their dependencies are left to a later pass, and so are their new releases.
    // Meanwhile they can finish any older release.
    if steps.iter().all(|step| matches!(step, Step::Done | Step::After(_))) {
        for (step, planned) in steps.iter_mut().zip(addons).filter(|(step, _)| **step != Step::Done) {
            match next(planned.addon, &Goal::Finish, planned.memory, now) {
                Step::Done => {}
                unfinished => *step = unfinished,
            }
        }
    }
    steps
}

/// The step to take in place of a new release, unless the dependency `name` is met. `own` is that addon and its next
/// step, if the call works on it.
fn obstacle(name: &str, own: Option<(&PlannedAddon<'_>, &Step)>, dependencies: &Dependencies<'_>) -> Option<Step> {
    let skip = |why: &str| Some(Step::Skip { dependency: name.into(), why: why.into() });
    let is_rolling_out = |addon: &AddonState| addon.journal.open.as_ref().is_some_and(JournalEntry::is_rolling_out);
    if let Some((planned, step)) = own {
        if planned.memory.has_failed() {
            return skip("failed");
        }
        // The channel may also have moved on while this call waited for the dependency's last release.
        let has_work_left = planned.addon.journal.open.is_some() || planned.offer.is_some_and(due::has_new_release);
        if *step != Step::Done && !step.is_follow_up() || planned.memory.is_over() && has_work_left {
            return Some(Step::After(name.into()));
        }
        if planned.has_error {
            return skip("failed");
        }
        if planned.memory.is_over() {
            return None;
        }
    }
    let Some(addon) = dependencies.states.get(name) else { return skip("no channel that could be read offers") };
    if addon.journal.is_rolling_out_under_policy() && addon.held().is_none() {
        return Some(Step::After(name.into()));
    }
    if addon.record.is_none() {
        return skip("is not installed");
    }
    if is_rolling_out(addon) {
        return skip("is still rolling out");
    }
    match dependencies.health?.get(name) {
        None | Some(Readiness::Watched) => Some(Step::WatchDependency(name.into())),
        Some(Readiness::Unhealthy(why)) => skip(&format!("is not healthy: {why}")),
        Some(Readiness::Healthy) => None,
    }
}

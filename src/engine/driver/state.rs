//! What one call knows: its last survey, and for each addon the machine's memory and a log.

use std::collections::HashMap;

use super::log::{self, Line};
use crate::channel::canonical;
use crate::cluster::Freshness;
use crate::engine::execute::Pass;
use crate::engine::machine::{self, Dependencies, Ending, Goal, Memory, PlannedAddon, Readiness, Rollout, Step, due};
use crate::engine::model::{AddonId, AddonState, ApplyOptions, Context, Decision, Offer, Survey};
use crate::engine::plan::drift::{self, Drifted};
use crate::engine::survey::{self, Locked, journal};
use crate::error::{Error, ErrorKind};
use crate::policy::Drift;
use crate::report::{AddonReport, Event, Outcome, Report};
use crate::source::Channel;
use crate::state::{Head, JournalEntry, Verb};
use crate::text::printable;

#[derive(Clone, Copy)]
pub(crate) enum Request<'a> {
    /// A pass over these channels.
    Channels(&'a [Channel]),
    /// A person's goal for the addon that they call `name`.
    Addon { name: &'a str, goal: &'a Goal },
}

pub(super) struct Driver<'a> {
    pub cx: &'a Context,
    pub options: &'a ApplyOptions,
    request: Request<'a>,
    /// The driver brings it up to date with its own writes.
    pub survey: Survey,
    /// Whether another process is known to have changed what the survey says.
    pub is_outdated: bool,
    pub has_updated_notes: bool,
    /// The addons of the survey that the call works on, in the order of their channels.
    pub indexes: Vec<Index>,
    pub addons: Vec<Tracked>,
    pub dependency_health: HashMap<String, Readiness>,
    drifted: Drifted,
    /// The last survey's errors that belong to no addon.
    errors: Vec<Error>,
}

/// Where to find an addon.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Index {
    /// For [`Survey::addon`]. It changes with each survey.
    pub in_survey: usize,
    /// In [`Driver::addons`]. It stays the same throughout the call.
    pub tracked: usize,
}

#[derive(Default)]
pub(super) struct Tracked {
    pub id: AddonId,
    pub memory: Memory,
    pub has_tried_pki: bool,
    /// The whole error behind a watch's verdict, of which the journal keeps only the text.
    pub unhealthy: Option<Error>,
    /// Why the recorded release does not work, as the look for its follow-up has found.
    pub does_not_work: Option<String>,
    /// Its report from before the call did anything. `None` if there was nothing to report.
    found: Option<AddonReport>,
    pub log: Vec<Line>,
    /// How many lines of the log the observer has been told of, and the last step that was logged.
    announced: usize,
    last_step: Option<Step>,
}

pub(super) struct Task {
    pub index: Index,
    pub goal: Goal,
    pub step: Step,
}

impl<'a> Driver<'a> {
    pub fn new(cx: &'a Context, request: Request<'a>, options: &'a ApplyOptions) -> Self {
        Self {
            cx,
            options,
            request,
            survey: Survey::default(),
            is_outdated: true,
            has_updated_notes: false,
            indexes: Vec::new(),
            addons: Vec::new(),
            dependency_health: HashMap::new(),
            drifted: Drifted::default(),
            errors: Vec::new(),
        }
    }

    /// The first survey of a pass, without the lock. A person's request always needs the lock, so it has none. No write
    /// relies on this survey, so it may read from the API server's cache.
    pub async fn first_survey(&mut self) -> Result<(), Error> {
        if let Request::Channels(_) = self.request {
            self.survey(self.cx, Freshness::Cached).await?;
        }
        let mut offers: Vec<_> = self.indexes.iter().filter_map(|index| self.offer(*index)).collect();
        offers.retain(|offer| offer.drift(self.options) != Drift::Ignore);
        if !offers.is_empty() {
            self.drifted = Box::pin(drift::find(self.cx, &offers, &self.survey, self.options)).await;
        }
        Ok(())
    }

    pub async fn survey(&mut self, cx: &Context, freshness: Freshness) -> Result<(), Error> {
        self.survey = match &self.request {
            Request::Channels(channels) => Box::pin(survey::take_with(cx, channels, freshness)).await?,
            Request::Addon { name, .. } => {
                let (addon, unfinished) =
                    tokio::join!(journal::find_addon(cx, name), journal::unfinished(cx, freshness));
                let mut addon = addon?;
                survey::mark_unsigned(cx, &[Channel::url(&addon.journal.channel)], &mut addon, None).await;
                Survey { unoffered: vec![addon], stale_secrets: unfinished?.stale_secrets, ..Survey::default() }
            }
        };
        self.is_outdated = false;
        self.errors = self.survey.errors();
        // A name that no channel offers stops all new work. What has begun is still finished.
        if let Err(error) = due::chosen(&self.survey, self.options) {
            self.errors.push(error);
            let begun = self.survey.offers.drain(..).map(|offer| offer.state).filter(|it| it.journal.needs_passes());
            self.survey.unoffered.extend(begun);
        }
        // An addon may leave its channel during a wait, and the call still has to tell how that wait ended.
        for Tracked { id, .. } in self.addons.iter().filter(|tracked| tracked.memory.awaited().is_some()) {
            let mut surveyed = self.survey.offers.iter().map(|offer| &offer.state).chain(&self.survey.unoffered);
            if surveyed.all(|addon| addon.id != *id) {
                let addon = journal::all_addons(cx).await?.into_iter().find(|addon| addon.id == *id);
                let addon = addon.unwrap_or_else(|| AddonState { id: id.clone(), ..AddonState::default() });
                self.survey.unoffered.push(addon);
            }
        }

        let mut known: HashMap<_, _> = self.addons.iter().enumerate().map(|(at, it)| (it.id.clone(), at)).collect();
        self.indexes.clear();
        for in_survey in 0..self.survey.offers.len() + self.survey.unoffered.len() {
            let id = &self.survey.addon(in_survey).id;
            if self.options.chooses(&id.name) {
                let tracked = known.remove(id).unwrap_or_else(|| {
                    self.addons.push(Tracked { id: id.clone(), ..Tracked::default() });
                    self.addons.len() - 1
                });
                self.indexes.push(Index { in_survey, tracked });
            }
        }
        for gone in known.into_values() {
            if self.addons[gone].log.is_empty() {
                self.addons[gone].found = None;
            }
        }
        Ok(())
    }

    /// Each addon's next step. Those that only take note of something are carried out here.
    pub fn decide(&mut self) -> Vec<Task> {
        loop {
            let tasks = self.ask_the_machine();
            let mut is_final = true;
            for Task { index, goal, step } in &tasks {
                let (addon, tracked) = (self.survey.addon(index.in_survey), &mut self.addons[index.tracked]);
                if tracked.last_step.replace(step.clone()).as_ref() != Some(step) {
                    let line = format!("addon {} is {}, and {goal}: {step}", addon.id, Rollout::of(&addon.journal));
                    tracing::debug!("{}", printable(&line));
                }
                is_final &= !tracked.take_note(addon, step);
            }
            if is_final {
                tasks.iter().filter(|task| task.step == Step::Done).for_each(|task| self.announce(task.index));
                return tasks;
            }
        }
    }

    fn ask_the_machine(&mut self) -> Vec<Task> {
        let now = self.cx.api.now();
        let (mut planned, mut reports) = (Vec::new(), Vec::new());
        for index in &self.indexes {
            let (addon, offer) = (self.survey.addon(index.in_survey), self.offer(*index));
            let memory = &self.addons[index.tracked].memory;
            let drift = self.drifted.objects_of(addon);
            let decision = offer.map(|offer| due::decide(offer, drift.is_some(), self.options));
            let goal = match (&self.request, offer.zip(decision.as_ref())) {
                (Request::Addon { goal, .. }, _) => (*goal).clone(),
                (_, Some((offer, decision))) => Goal::of_pass(offer, decision, drift.is_some(), self.options, now),
                (_, None) => goal_without_offer(addon, &self.survey),
            };
            reports.push(match offer.zip(decision.as_ref()) {
                Some((offer, decision)) => Some(decision.report_with_drift(offer, drift)),
                None => unoffered_report(addon, &self.survey, now),
            });
            let has_error = decision.as_ref().and_then(Decision::error).is_some();
            planned.push(PlannedAddon { addon, offer, has_error, goal: memory.narrow(goal), memory });
        }
        let dependencies = Dependencies {
            states: self.survey.possible_dependencies().map(|addon| (addon.id.name.as_str(), addon)).collect(),
            health: self.options.timeout().is_some().then_some(&self.dependency_health),
        };
        let steps = machine::steps(&planned, &dependencies, now);
        let tasks = self.indexes.iter().zip(planned).zip(steps);
        let tasks: Vec<_> =
            tasks.map(|((index, addon), step)| Task { index: *index, goal: addon.goal, step }).collect();
        for (Task { index, goal, step }, mut report) in tasks.iter().zip(reports) {
            let (addon, tracked) = (self.survey.addon(index.in_survey), &mut self.addons[index.tracked]);
            // A release that has failed and stays in place is a failure of every pass, whatever is on offer.
            let stays_failed = *step == Step::Done && matches!(Rollout::of(&addon.journal), Rollout::Failed(..));
            if let Some(report) = &mut report
                && stays_failed
                && *goal != Goal::Hold
            {
                report.error.get_or_insert_with(|| stored_failure(addon).in_addon(&addon.id.name));
            }
            if tracked.memory.is_fresh() && tracked.log.is_empty() {
                tracked.found = report;
            }
        }
        tasks
    }

    /// Tells the observer that work on the addon has ended. A rollback's caller does that, after its own wait.
    fn announce(&mut self, index: Index) {
        let is_rollback = matches!(self.request, Request::Addon { goal: Goal::RollBack { .. }, .. });
        let tracked = &mut self.addons[index.tracked];
        if is_rollback || tracked.announced >= tracked.log.len() {
            return;
        }
        tracked.announced = tracked.log.len();
        if let Some(report) = tracked.report().filter(|report| report.outcome != Outcome::RollingOut) {
            self.cx.emit(Event::AddonFinished { report: &report });
        }
    }

    pub fn needs_lock(&self, tasks: &[Task]) -> bool {
        self.is_outdated
            || tasks.iter().any(|task| task.step.writes())
            || !self.outdated_notes().is_empty()
            || !self.due_pki(tasks).is_empty()
    }

    pub fn outdated_notes(&self) -> Vec<&Offer> {
        if self.has_updated_notes {
            return Vec::new();
        }
        self.indexes.iter().filter_map(|index| self.offer(*index)).filter(|it| due::has_outdated_notes(it)).collect()
    }

    /// The addons whose PKI is to be made in the next wave. An addon that is not being applied waits for the last wave,
    /// since any wave may bring cert-manager.
    pub fn due_pki(&self, tasks: &[Task]) -> Vec<Index> {
        let is_last = !tasks.iter().any(|task| matches!(task.step, Step::After(_) | Step::WatchDependency(_)));
        let is_due = |task: &&Task| {
            self.offer(task.index).is_some_and(|offer| !offer.missing_pki.is_empty())
                && !self.addons[task.index.tracked].has_tried_pki
                && (is_last || matches!(task.step, Step::Execute(_)))
        };
        tasks.iter().filter(is_due).map(|task| task.index).collect()
    }

    /// Notes the outcome of a write to the addon's journal.
    pub fn set_head(&mut self, index: Index, head: Result<Head, Error>) {
        match head {
            Ok(head) => self.survey.addon_mut(index.in_survey).journal = head,
            Err(error) => self.addons[index.tracked].give_up(error),
        }
    }

    pub fn addon(&self, task: &Task) -> &AddonState {
        self.survey.addon(task.index.in_survey)
    }

    pub fn offer(&self, index: Index) -> Option<&Offer> {
        self.survey.offers.get(index.in_survey)
    }

    pub fn pass<'s>(&'s self, locked: &'s Locked) -> Pass<'s> {
        Pass { locked, survey: &self.survey, options: self.options }
    }

    pub fn into_report(mut self, error: Option<Error>) -> Report {
        self.errors.extend(error);
        if let Request::Addon { .. } = self.request {
            // If a call on one addon did not get as far as its objects, the failure is that of the whole call.
            for tracked in self.addons.extract_if(.., |tracked| !tracked.log.iter().any(Line::has_objects)) {
                self.errors.extend(tracked.report().and_then(|report| report.error));
            }
        }
        let addons = self.addons.iter().filter_map(Tracked::report).collect();
        Report { addons, errors: self.errors, warnings: Vec::new() }
    }
}

impl Tracked {
    pub fn give_up(&mut self, error: Error) {
        self.memory.give_up();
        self.log.push(Line::Failed(error));
    }

    /// Carries out `step` if it needs no request, and returns whether it did.
    fn take_note(&mut self, addon: &AddonState, step: &Step) -> bool {
        match step {
            Step::Skip { dependency, why } => {
                let message = format!("it was skipped, as it depends on {dependency}, which {why}");
                let error = Error::new(ErrorKind::Dependency, message).retryable(true);
                self.log.push(Line::Skipped(error.with_hint(format!("See to {dependency} first"))));
                self.memory.skip();
            }
            Step::End(ending) => {
                self.log.push(match ending {
                    Ending::Landed => Line::Landed,
                    Ending::Failed => Line::Failed(self.unhealthy.take().unwrap_or_else(|| stored_failure(addon))),
                    Ending::Replaced => Line::Failed(replaced(addon, self.memory.awaited())),
                });
                self.memory.end(*ending);
            }
            _ => return false,
        }
        true
    }

    fn report(&self) -> Option<AddonReport> {
        if self.found.is_none() && self.log.is_empty() && self.does_not_work.is_none() {
            return None;
        }
        let blank = || AddonReport::new(&self.id.name, &self.id.namespace, Outcome::Current);
        let report = log::report(self.found.clone().unwrap_or_else(blank), &self.log);
        // If this call has applied a release since the look, what the look found is out of date.
        let unhealthy = if self.log.iter().any(Line::has_objects) { None } else { self.does_not_work.as_deref() };
        let unhealthy = unhealthy.map(|why| printable(why).into_owned());
        Some(AddonReport { namespace: self.id.namespace.clone(), unhealthy, ..report })
    }
}

fn goal_without_offer(addon: &AddonState, survey: &Survey) -> Goal {
    Goal::without_offer(addon, canonical(&addon.journal.channel).is_some_and(|url| survey.is_unread(&url)))
}

/// The report of an addon that is no longer offered, if a pass has work to finish for it.
pub(crate) fn unoffered_report(addon: &AddonState, survey: &Survey, now: i64) -> Option<AddonReport> {
    let entry = addon.journal.open.as_ref()?;
    let step = machine::next(addon, &goal_without_offer(addon, survey), &Memory::default(), now);
    (step == Step::Watch || step.target().is_some()).then(|| AddonReport {
        installed: addon.record.clone(),
        offered: Some(entry.to.clone()),
        ..AddonReport::new(&addon.id.name, &addon.id.namespace, Outcome::Due)
    })
}

/// Why the open entry has failed or is rolled back, as the journal tells it.
pub(super) fn stored_failure(addon: &AddonState) -> Error {
    let of = |entry: &JournalEntry| match entry.verb {
        Verb::Rollback => entry.skip.as_ref()?.failure.clone(),
        _ => entry.failure.clone(),
    };
    Error::new(ErrorKind::Unhealthy, addon.journal.open.as_ref().and_then(of).unwrap_or("its release failed".into()))
}

fn replaced(addon: &AddonState, awaited: Option<&JournalEntry>) -> Error {
    let skip = addon.skip.as_ref().or(addon.journal.open.as_ref().and_then(JournalEntry::skip_to_record));
    let message = match skip.filter(|skip| awaited.is_some_and(|entry| skip.names(&entry.to))) {
        Some(skip) => {
            let why = skip.failure.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            format!("another process rolled it back during the wait{why}")
        }
        None => "another process replaced or removed it during the wait".into(),
    };
    Error::new(ErrorKind::Unhealthy, message).with_hint(format!("`channels history {}` tells who", addon.id))
}

//! One hold of the lock: all that can be done without waiting for health, in the order of the addons' dependencies.

use std::collections::{BTreeMap, HashMap};

use super::agenda::{Agenda, Status, Task};
use super::canary::end::end_canary;
use super::clearance::{self, Clearance, unmet};
use super::pass::Pass;
use super::{intents, pipeline, pki, recover, removal};
use crate::engine::model::{AddonId, AddonState, ApplyOptions, Context, Milestone, Progress, Survey};
use crate::engine::resolve::Locked;
use crate::engine::rules::due;
use crate::engine::rules::journal::{Action, Observed, Request, next};
use crate::error::{Error, ErrorKind};
use crate::report::{AddonReport, Event, Outcome};
use crate::state::records::{self, Changes};
use crate::state::{Entry, Verb, delete_orphans, relocate};

pub(crate) async fn run(
    locked: &Locked,
    mut survey: Survey,
    agenda: &mut Agenda,
    options: &ApplyOptions,
) -> Result<(), Error> {
    let mut unrecovered = recover_all(locked, &mut survey, agenda, options).await;
    Box::pin(end_canaries(locked, &mut survey, agenda, options, &mut unrecovered)).await?;
    let mut tasks = agenda.tasks(&survey, options, locked.cx.api.now())?;
    (agenda.is_blocked, agenda.has_undo) = (false, false);
    end_notes(locked, &tasks).await;
    let mut turn = Turn { pass: Pass { locked, survey: &survey, options }, agenda, queued: Vec::new() };
    for task in &mut tasks {
        if let Some(error) = unrecovered.get(&task.addon.id) {
            task.action = Action::Rest;
            turn.fail(task.place, error.clone());
        }
        turn.take_stock(task);
    }
    Box::pin(turn.waves(&tasks)).await
}

/// Brings the chosen addons' journals up to date. It gives those with which that failed.
async fn recover_all(
    locked: &Locked,
    survey: &mut Survey,
    agenda: &Agenda,
    options: &ApplyOptions,
) -> HashMap<AddonId, Error> {
    if let Err(failure) = delete_orphans(&locked.writer, &survey.orphans).await {
        locked.cx.warn(failure.while_("deleting what is left of old journals").to_string());
    }
    let mut failures = HashMap::new();
    for index in 0..survey.offers.len() + survey.unfinished.len() {
        let mut addon = survey.addon_mut(index).clone();
        let verdict = agenda.place(&addon.id).and_then(|place| agenda.items[place].verdict.as_ref());
        if !options.chooses(&addon.id.name) || !addon.journal.is_unfinished() {
            continue;
        }
        match Box::pin(recover::run(Pass { locked, survey, options }, &mut addon, verdict)).await {
            Ok(()) => *survey.addon_mut(index) = addon,
            Err(error) => _ = failures.insert(addon.id, error),
        }
    }
    failures
}

/// Ends the canaries that are in the way, so that the rest of the turn need not know of them.
async fn end_canaries(
    locked: &Locked,
    survey: &mut Survey,
    agenda: &mut Agenda,
    options: &ApplyOptions,
    failures: &mut HashMap<AddonId, Error>,
) -> Result<(), Error> {
    let tasks = agenda.tasks(survey, options, locked.cx.api.now())?;
    let places: HashMap<_, _> =
        tasks.iter().filter(|it| it.action == Action::EndCanary).map(|it| (it.addon.id.clone(), it.place)).collect();
    for index in (0..survey.offers.len() + survey.unfinished.len()).filter(|_| !places.is_empty()) {
        let mut addon = survey.addon_mut(index).clone();
        let Some(item) = places.get(&addon.id).map(|place| &mut agenda.items[*place]) else { continue };
        if item.status == Status::Failed || failures.contains_key(&addon.id) {
            continue;
        }
        (item.status, item.verdict) = (Status::Untouched, None);
        match end_canary(Pass { locked, survey, options }, &mut addon).await {
            Ok(()) => *survey.addon_mut(index) = addon,
            Err(error) => _ = failures.insert(addon.id, error),
        }
    }
    Ok(())
}

async fn end_notes(locked: &Locked, tasks: &[Task<'_>]) {
    let mut by_namespace: BTreeMap<_, Changes> = BTreeMap::new();
    for offer in tasks.iter().filter_map(|task| task.offer) {
        let AddonId { namespace, name } = &offer.state.id;
        if due::skip_has_ended(offer) {
            by_namespace.entry(namespace).or_default().skip(name, None);
        }
        if due::approval_has_ended(offer) {
            by_namespace.entry(namespace).or_default().approval(name, None);
        }
        if due::signer_has_changed(offer) {
            by_namespace.entry(namespace).or_default().signer(name, offer.signer().as_ref());
        }
    }
    for (namespace, changes) in by_namespace {
        if let Err(failure) = records::update(&locked.writer, namespace, |_| changes.clone()).await {
            locked.cx.warn(
                failure
                    .while_(&format!("updating the notes of rollbacks, approvals and keys in {namespace}"))
                    .to_string(),
            );
        }
    }
}

struct Turn<'a> {
    pass: Pass<'a>,
    agenda: &'a mut Agenda,
    /// The places of the addons whose work is still to come.
    queued: Vec<usize>,
}

impl Turn<'_> {
    fn cx(&self) -> &Context {
        &self.pass.locked.cx
    }

    /// Queues the task's work or its wait. If another process has ended what this pass began, it reports the outcome.
    fn take_stock(&mut self, task: &Task<'_>) {
        let item = &mut self.agenda.items[task.place];
        let open = task.addon.journal.open.as_ref();
        let (status, verdict) = (item.status.clone(), item.verdict.take());
        match (status, task.action) {
            (Status::Untouched, Action::Wait) => self.agenda.await_rollout(task.place, task.addon.clone(), false),
            (Status::Untouched, Action::Begin | Action::Resume | Action::Undo | Action::Recheck) => {
                self.queued.push(task.place)
            }
            (Status::Undoing(_), Action::Undo | Action::Resume) => self.queued.push(task.place),
            (Status::Undoing(error), _) => self.fail(task.place, error),
            // Its wait goes on, or has ended without a verdict.
            (Status::RollingOut(_), _) if verdict.is_none() => {}
            (Status::RollingOut(waited), action) => {
                let is_same = open.is_some_and(|open| open.revision == waited.revision);
                let error = verdict.and_then(|verdict| verdict.health.err());
                match action {
                    Action::Resume if is_same => self.queued.push(task.place),
                    // The next phase of its canary.
                    Action::Wait if is_same => self.agenda.await_rollout(task.place, task.addon.clone(), false),
                    Action::Undo if is_same => {
                        item.status = Status::Undoing(error.unwrap_or_else(|| failure_of(open)));
                        self.queued.push(task.place);
                    }
                    _ if !is_same && task.addon.record.as_ref().is_some_and(|it| it.same_release(&waited.to)) => {
                        item.report.outcome = Outcome::Updated;
                        self.finish(task.place, Status::Landed);
                    }
                    // Another process has found the same, and was cut off while it rolled back.
                    Action::Resume if open.is_some_and(|open| open.is_undo() && open.is_in_canary()) => {
                        self.queued.push(task.place)
                    }
                    _ if is_same => self.fail(task.place, error.unwrap_or_else(|| failure_of(open))),
                    _ => self.fail(task.place, overtaken(task.addon, &waited)),
                }
            }
            _ => {}
        }
    }

    async fn waves(&mut self, tasks: &[Task<'_>]) -> Result<(), Error> {
        let by_name: HashMap<_, _> =
            tasks.iter().filter_map(|task| Some((task.offer?.addon.name.as_str(), task.place))).collect();
        let mut waiting: Vec<_> = tasks.iter().filter(|task| self.queued.contains(&task.place)).collect();
        loop {
            let mut wave = Vec::new();
            let mut later = Vec::new();
            let count = waiting.len();
            for task in std::mem::take(&mut waiting) {
                match clearance::of(self.pass, self.agenda, task, &by_name, &self.queued) {
                    Clearance::Given => wave.push(task),
                    Clearance::AfterOthers => later.push(task),
                    Clearance::AfterWait => {
                        self.agenda.is_blocked = true;
                        later.push(task);
                    }
                    Clearance::Refused(error) => self.skip(task, error),
                }
            }
            let is_last = later.is_empty();
            let is_stuck = later.len() == count;
            // PKI is made even for an addon that failed, but then with the last wave, as that may bring cert-manager.
            let lacks_pki = |task: &&Task<'_>| {
                task.offer.is_some_and(|offer| !offer.missing_pki.is_empty()) && !self.agenda.items[task.place].has_pki
            };
            let pki: Vec<_> = tasks
                .iter()
                .filter(lacks_pki)
                .filter(|task| is_last || wave.iter().any(|it| it.place == task.place))
                .collect();
            Box::pin(self.wave(wave, pki)).await?;
            if is_last || is_stuck && self.agenda.is_blocked {
                return Ok(());
            }
            if is_stuck {
                // The addons wait for each other. That is found earlier, except while a channel cannot be read.
                later.drain(..).for_each(|task| self.skip(task, unmet("an addon", "in turn waits for it")));
            }
            self.agenda.is_blocked = false;
            waiting = later;
        }
    }

    async fn wave(&mut self, wave: Vec<&Task<'_>>, lacking_pki: Vec<&Task<'_>>) -> Result<(), Error> {
        let Pass { locked: locked @ Locked { cx, .. }, options, .. } = self.pass;
        self.queued.retain(|place| wave.iter().all(|task| task.place != *place));
        let offers: Vec<_> =
            wave.iter().filter(|task| task.action == Action::Begin).filter_map(|task| task.offer).collect();
        let mut offered = intents::of_offers(cx, self.pass.survey, &offers, options).await?.into_iter();
        let mut going = Vec::new();
        let mut intents = Vec::new();
        for task in wave {
            let addon = task.addon;
            let open = addon.journal.open.as_ref();
            let is_removal = open.map_or(addon.record.is_none(), |entry| entry.verb == Verb::Remove);
            let intent = match task.action {
                Action::Begin => offered.next().unwrap_or_else(|| Err(failure_of(None))),
                _ if is_removal => {
                    self.conclude_removal(task, Box::pin(removal::run(cx, Some(locked), addon)).await);
                    continue;
                }
                Action::Undo => Box::pin(intents::undo(cx, addon, open.and_then(|entry| entry.failure.clone()))).await,
                Action::Recheck => Box::pin(intents::recheck(cx, addon, task.offer)).await,
                _ => Box::pin(intents::resume(cx, addon)).await,
            };
            match intent {
                Ok(intent) => {
                    if self.agenda.items[task.place].status == Status::Untouched && !intent.is_recheck {
                        cx.emit(Event::AddonStarted { addon: intent.name() });
                    }
                    going.push(task);
                    intents.push(intent);
                }
                Err(error) if task.action == Action::Undo => {
                    self.fail(task.place, not_undone(self.cause(task), &error))
                }
                Err(error) => {
                    self.fail(task.place, error);
                    self.fall_back(task);
                }
            }
        }

        let names: Vec<_> = lacking_pki.iter().map(|task| task.addon.id.name.clone()).collect();
        let (addons, mut made) = Box::pin(pipeline::run(self.pass, intents, &names)).await;
        for (task, progress) in going.into_iter().zip(addons) {
            let status = Box::pin(self.conclude(task, &progress)).await;
            let lacks_pki = made.remove(&task.addon.id.name).is_some_and(|pki| !self.add_pki(task.place, pki));
            match status {
                Status::Landed if lacks_pki => self.finish(task.place, Status::Failed),
                Status::Landed | Status::Failed => self.finish(task.place, status),
                _ => self.agenda.items[task.place].status = status,
            }
            if progress.reached == Milestone::Planned {
                self.fall_back(task);
            }
        }
        for (task, pki) in lacking_pki.into_iter().filter_map(|task| Some((task, made.remove(&task.addon.id.name)?))) {
            let item = &mut self.agenda.items[task.place];
            if item.status == Status::Untouched
                && task.decision.as_ref().is_some_and(|it| it.is_up_to_date() || it.is_drifted())
            {
                item.report.outcome = Outcome::Updated;
            }
            self.add_pki(task.place, pki);
            self.cx().emit(Event::AddonFinished { report: &self.agenda.items[task.place].report });
        }
        Ok(())
    }

    /// Makes the addon's report tell what the pipeline did, and gives its status.
    async fn conclude(&mut self, task: &Task<'_>, progress: &Progress) -> Status {
        let intent = &progress.set.intent;
        let cause = self.cause(task);
        let mut report = progress.report();
        let item = &mut self.agenda.items[task.place];
        let earlier = std::mem::take(&mut item.report.objects);
        report.pki_due = item.report.pki_due;
        if intent.is_recheck && !progress.set.writes() && !progress.is_failed() {
            return Status::Untouched;
        }
        if let Some(skip) = intent.entry.skip.as_ref().filter(|skip| intent.is_rollback() && skip.failure.is_some()) {
            report.offered = item.report.offered.take().or(Some(skip.release()));
            item.report = report.after_failure(earlier, cause);
            return Status::Failed;
        }
        item.report = report.following(earlier);

        let addon = AddonState { journal: progress.journal.head.clone(), ..intent.addon.clone() };
        let action = next(Observed {
            addon: &AddonState { skip: None, ..addon.clone() },
            request: Request::Nothing,
            is_healthy: None,
            now: 0,
        });
        match (&progress.error, progress.reached) {
            (Some(error), Milestone::Begun) if action == Action::Undo => {
                self.agenda.has_undo = true;
                Status::Undoing(error.clone())
            }
            (Some(_), _) => Status::Failed,
            (None, Milestone::Recorded) => self.follow_entry(task).await,
            (None, _) => {
                self.agenda.await_rollout(task.place, addon, true);
                self.agenda.items[task.place].status.clone()
            }
        }
    }

    /// If the offered release cannot begin, the unfinished one before it is still waited for or rolled back.
    fn fall_back(&mut self, task: &Task<'_>) {
        let observed = Observed { addon: task.addon, request: Request::Nothing, is_healthy: None, now: 0 };
        let item = &mut self.agenda.items[task.place];
        if task.action == Action::Begin
            && item.status == Status::Failed
            && matches!(next(observed), Action::Wait | Action::Undo)
        {
            (item.refusal, item.status) = (item.report.error.clone(), Status::Untouched);
            self.agenda.has_undo = true;
        }
    }

    /// Moves the record of an addon that has landed, if its entry names another Namespace.
    async fn follow_entry(&mut self, task: &Task<'_>) -> Status {
        let Locked { cx, writer, .. } = self.pass.locked;
        let Some(offer) = task.offer.filter(|offer| offer.has_moved()) else { return Status::Landed };
        match Box::pin(relocate(writer, &task.addon.id, &offer.addon.namespace)).await {
            Ok(lost) => {
                lost.inspect(|lost| {
                    cx.warn(format!("addon {}: its revisions could not move with its record: {lost}", offer.addon.name))
                });
                self.agenda.rename(task.place, AddonId::new(&offer.addon.namespace, &offer.addon.name));
                Status::Landed
            }
            Err(error) => {
                self.agenda.items[task.place].report.fail(error);
                Status::Failed
            }
        }
    }

    fn conclude_removal(&mut self, task: &Task<'_>, outcome: Result<AddonReport, Error>) {
        match outcome {
            Ok(report) if task.action == Action::Recheck && report.objects.is_empty() && report.error.is_none() => {}
            Ok(report) => {
                let status = if report.error.is_none() { Status::Landed } else { Status::Failed };
                self.agenda.items[task.place].report = report;
                self.finish(task.place, status);
            }
            Err(error) => self.fail(task.place, error),
        }
    }

    /// Why the addon is being rolled back: as this pass saw it, or else as the journal tells it.
    fn cause(&self, task: &Task<'_>) -> Error {
        match &self.agenda.items[task.place].status {
            Status::Undoing(error) => error.clone(),
            _ => failure_of(task.addon.journal.open.as_ref()),
        }
    }

    /// Whether the PKI was made.
    fn add_pki(&mut self, place: usize, pki: pki::Made) -> bool {
        let item = &mut self.agenda.items[place];
        item.has_pki = true;
        item.report.objects.extend(pki.objects);
        pki.error.map(|error| item.report.fail(error)).is_none()
    }

    fn skip(&mut self, task: &Task<'_>, error: Error) {
        self.queued.retain(|place| *place != task.place);
        let report = &mut self.agenda.items[task.place].report;
        report.fail(error);
        report.outcome = Outcome::Skipped;
        self.finish(task.place, Status::Failed);
    }

    fn fail(&mut self, place: usize, error: Error) {
        let report = &mut self.agenda.items[place].report;
        report.error = None;
        report.fail(error);
        self.finish(place, Status::Failed);
    }

    fn finish(&mut self, place: usize, status: Status) {
        self.agenda.items[place].status = status;
        self.cx().emit(Event::AddonFinished { report: &self.agenda.items[place].report });
    }
}

fn failure_of(entry: Option<&Entry>) -> Error {
    let told = entry.and_then(|entry| entry.failure.as_ref().or_else(|| entry.skip.as_ref()?.failure.as_ref()));
    Error::new(ErrorKind::Unhealthy, told.map_or("another process has taken it up again", String::as_str))
}

fn not_undone(cause: Error, error: &Error) -> Error {
    cause.with_hint(format!("It could not be rolled back: {error}"))
}

/// For an entry that somebody else has closed while this pass waited for it.
fn overtaken(addon: &AddonState, waited: &Entry) -> Error {
    let message = match addon.skip.as_ref().filter(|skip| skip.names(&waited.to)) {
        Some(skip) => format!(
            "another process rolled it back during the wait{}",
            skip.failure.iter().map(|it| format!(": {it}")).collect::<String>()
        ),
        None => "another process replaced or removed it during the wait".into(),
    };
    Error::new(ErrorKind::Unhealthy, message).with_hint(format!("`channels history {}` tells who", addon.id))
}

//! The machine, checked in every order of events: two nodes, an operator, and crashes or lost Leases, each of which
//! may leave a write that lands late.
//!
//! Release 1 of `dns` is installed, after release 0, and the channel offers release 2, which prunes something that
//! holds data. In some worlds a second addon depends on it. The operator may roll back, remove, hold, clear the policy,
//! or publish release 3 with or without a mistake in its entry. A node may back off, or run with `--reapply`. In other
//! worlds release 2 has no wait, and later passes watch it and delete the ConfigMap of release 1 once the old pods are
//! gone.
//!
//! Every decision is made by the real code. Only the cluster is modelled: which writes carry out a journal entry, and
//! what a watch finds.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use stateright::{Checker, HasDiscoveries, Model, Property};

use super::follow_up::{self, Findings, Sighting};
use super::*;
use crate::channel::{Addon, Manifest, Record};
use crate::engine::model::{AddonId, AddonState, ApplyOptions, Offer};
use crate::error::{Error, ErrorKind};
use crate::policy::{AddonPolicy, CanaryTerms};
use crate::state::{Head, Hold, JournalEntry, Note, Phase, PodMarks, Verb};

/// No run takes more steps that write than this after its last fault, so none goes on for ever.
const MOST_STEPS: u8 = 16;
const NAMES: [&str; 2] = ["dns", "user"];
const DNS: usize = 0;
const OPERATOR: usize = 2;

fn offered(addon: usize, release: u8) -> Addon {
    let manifest = Manifest::Inline { file: String::new(), contents: "".into() };
    let depends_on = NAMES[..addon].iter().map(ToString::to_string).collect();
    Addon { hash: release.to_string(), depends_on, ..Addon::new(NAMES[addon], "", manifest) }
}

fn is_action(step: &Step) -> bool {
    !matches!(step, Step::Done | Step::After(_) | Step::WatchDependency(_))
}

fn number(record: &Record) -> u8 {
    record.manifest_hash.parse().unwrap()
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::large_enum_variant, reason = "a state holds only a few")]
enum Write {
    Journal(Box<Head>),
    /// The record and the skip note.
    Annotations(Option<Record>, Option<Note>),
    /// The addon's one ordinary object, a DaemonSet, at this release or deleted, and whether it is `OnDelete`.
    Object(Option<u8>, bool),
    DeleteData,
    /// The ConfigMap that releases 0 and 1 have, and their pods mount.
    Config(bool),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Setting {
    /// `--rollback-on-failure`, in a service whose pass ends before a wait that it began does.
    waits: bool,
    has_canary: bool,
    /// Whether release 2 of `dns` is unhealthy. No other is.
    is_bad: bool,
    has_dependent: bool,
    follows_up: bool,
}

/// A node, or the operator's command.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Process {
    memories: [Memory; 2],
    /// The addons that `--reapply` is still to apply.
    reapplies: [bool; 2],
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct World {
    setting: Setting,
    /// The release of `dns`.
    offered: Option<u8>,
    has_mistake: bool,
    is_backing_off: bool,
    addons: Vec<AddonState>,
    objects: [Option<u8>; 2],
    is_on_delete: bool,
    has_lost_data: bool,
    has_config: bool,
    has_old_pods: bool,
    /// Whether a pass has said that the recorded release does not work.
    has_warned: bool,
    processes: [Process; 3],
    wish: Option<Goal>,
    /// Who holds the lock, and the writes that it has yet to make, last first.
    holder: Option<usize>,
    program: Vec<(usize, Write)>,
    late: Vec<(usize, Write)>,
    asked_to_leave: Option<u8>,
    has_asked: bool,
    was_seen_healthy: bool,
    record_was_ahead: bool,
    dependent_went_first: bool,
    faults: u8,
    steps: u8,
    now: i64,
}

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "a state holds only a few")]
enum Event {
    /// A process takes its next step for an addon.
    Step(usize, usize),
    PassEnds(usize),
    Write,
    /// With `true`, the next write is on its way and lands later.
    LoseLock(bool),
    Land(usize),
    Restart(usize),
    Ask(Goal),
    Hold,
    Unhold,
    ClearPolicy,
    /// With `true`, the entry has a mistake.
    Publish(bool),
    BackOff(bool),
    MinutePasses,
    OldPodsGo,
}

#[derive(Clone, Copy)]
struct Upgrade {
    /// A deep check allows one more fault. That multiplies the states, so it leaves out the mistake, the back-off and
    /// the count of steps.
    is_deep: bool,
    most_faults: u8,
    /// Plants a fault in the step for `dns`.
    tamper: fn(&World, &Goal, Step) -> Step,
    /// Plants a fault in the service: `--reapply` goes on for all addons while any is due.
    reapplies_all: bool,
}

const REAL: Upgrade = Upgrade { is_deep: false, most_faults: 1, tamper: |_, _, step| step, reapplies_all: false };

impl World {
    fn offer(&self, addon: usize) -> Option<Offer> {
        let mut offer =
            Offer::new(offered(addon, if addon == DNS { self.offered? } else { 2 }), self.addons[addon].clone());
        if addon == DNS {
            offer.addon.fault = self.has_mistake.then(|| Error::new(ErrorKind::InvalidFile, ""));
            offer.policy = Ok(AddonPolicy {
                canary: self.setting.has_canary.then(CanaryTerms::default),
                ..AddonPolicy::default()
            });
        }
        Some(offer)
    }

    fn options(&self, process: usize, addon: usize) -> ApplyOptions {
        let mut options = ApplyOptions::new().reapply(self.processes[process].reapplies[addon]);
        options.rollback_on_failure = self.setting.waits && addon == DNS;
        if self.is_backing_off {
            options.backing_off.insert("dns".into(), (offered(DNS, 2).record(), Error::new(ErrorKind::Rejected, "")));
        }
        options
    }

    /// The journal and the annotations change only by resourceVersion, so a late write to them fails after any other.
    fn land(&mut self, (addon, write): (usize, Write)) {
        if matches!(write, Write::Journal(_) | Write::Annotations(..)) {
            self.late
                .retain(|late| late.0 != addon || std::mem::discriminant(&late.1) != std::mem::discriminant(&write));
        }
        let state = &mut self.addons[addon];
        match write {
            Write::Journal(head) => state.journal = *head,
            Write::Annotations(record, skip) => {
                let is_ahead = record != state.record && record.as_ref().map(number) != self.objects[addon];
                self.record_was_ahead |= is_ahead && state.journal.rechecks.is_empty();
                (state.record, state.skip) = (record, skip);
            }
            Write::Object(release, is_on_delete) => {
                self.objects[addon] = release;
                if addon == DNS {
                    self.is_on_delete = is_on_delete;
                }
            }
            Write::Config(exists) => self.has_config = exists,
            Write::DeleteData => self.has_lost_data |= addon == DNS,
        }
    }

    /// The entry for `target`. `None` if there is no such revision.
    fn entry(&self, process: usize, addon: usize, target: &Target) -> Option<JournalEntry> {
        let state = &self.addons[addon];
        let open = state.journal.open.as_ref();
        Some(match target {
            Target::Offer => {
                let offer = self.offer(addon)?;
                entries::install(&offer, &offer.record(), &self.options(process, addon))
            }
            Target::Resume => open?.clone(),
            Target::Undo(reason) => entries::undo(state, open?, *reason),
            Target::Recheck | Target::CorrectDrift => entries::recheck(state),
            Target::Remove => entries::removal(state),
            Target::Revision(_) => {
                let recorded = state.record.as_ref()?;
                let previous = offered(addon, number(recorded).checked_sub(1)?).record();
                entries::rollback(state, previous, state.skip.clone().unwrap_or(Note::new(recorded, None)))
            }
        })
    }

    /// The writes that carry out `entry`, as `execute` makes them.
    fn writes_for(&self, addon: usize, entry: JournalEntry) -> Vec<Write> {
        let state = &self.addons[addon];
        let mut head = state.journal.clone();
        // A number that differs from those of the other entries, and that does not multiply the states.
        let revision = entry.to.manifest_hash.parse::<u64>().unwrap_or(0) * 3 + entry.verb as u64;
        head.begin(JournalEntry { revision, ..entry });
        let entry = head.open.clone().unwrap();
        let to = (entry.verb != Verb::Remove).then_some(entry.to.clone());
        let is_upgrade = entry.verb == Verb::Install && entry.is_upgrade();
        let mut writes = vec![Write::Journal(Box::new(head.clone()))];
        if is_upgrade && state.skip.is_some() {
            writes.push(Write::Annotations(state.record.clone(), None));
        }
        let has_config = to.as_ref().is_some_and(|to| number(to) < 2);
        let postpones = !has_config && self.has_config && self.has_old_pods && to.is_some();
        if self.setting.follows_up && !postpones {
            writes.push(Write::Config(has_config));
        }
        writes.push(Write::Object(to.as_ref().map(number), entry.active_canary().is_some()));
        head.is_writing = false;
        if entry.active_canary().is_some() {
            rollout::update(&mut head, StepResult::CanaryStarted, 0);
        } else if entry.may_finish() {
            writes.extend(is_upgrade.then_some(Write::DeleteData));
            writes.push(Write::Annotations(to, entry.skip_to_record().cloned()));
            head.checked(self.now);
            self.close(&mut head, Phase::Landed, postpones);
        } else {
            rollout::update(&mut head, StepResult::CanaryEnded, 0);
            rollout::update(&mut head, StepResult::Applied, 0);
        }
        writes.push(Write::Journal(Box::new(head)));
        writes
    }

    fn close(&self, head: &mut Head, phase: Phase, has_postponed: bool) {
        if let Some(landed) = head.close(phase)
            && phase == Phase::Landed
            && self.setting.follows_up
        {
            head.follow(&landed, has_postponed, 0);
        }
    }

    fn is_broken(&self) -> bool {
        self.setting.is_bad && self.objects[DNS] == Some(2)
    }

    fn restart(&mut self, process: usize) {
        self.processes[process].memories = Default::default();
        if process == OPERATOR {
            self.wish = None;
        }
        (self.faults, self.steps) = (self.faults + 1, 0);
    }
}

impl Upgrade {
    /// What the machine tells a process to do about each addon.
    fn ask(&self, world: &World, process: usize) -> Vec<(Goal, Step)> {
        if process == OPERATOR && world.wish.is_none() {
            return Vec::new();
        }
        let offers: Vec<_> = (0..world.addons.len()).map(|addon| world.offer(addon)).collect();
        let mut planned = Vec::new();
        for (index, (addon, offer)) in world.addons.iter().zip(&offers).enumerate() {
            let (options, memory) = (world.options(process, index), &world.processes[process].memories[index]);
            let decision = offer.as_ref().map(|offer| due::decide(offer, false, &options));
            let goal = match (offer.as_ref().zip(decision.as_ref()), &world.wish) {
                (_, Some(wish)) if process == OPERATOR && index == DNS => wish.clone(),
                _ if process == OPERATOR => break,
                (Some((offer, decision)), _) => Goal::of_pass(offer, decision, false, &options, world.now),
                (None, _) => Goal::without_offer(addon, false),
            };
            let has_error = decision.is_some_and(|decision| decision.error().is_some());
            planned.push(PlannedAddon { addon, offer: offer.as_ref(), has_error, goal: memory.narrow(goal), memory });
        }
        let states = HashMap::from([("dns", &world.addons[DNS])]);
        let steps = steps(&planned, &Dependencies { states, health: None }, world.now);
        let mut tasks: Vec<_> = planned.into_iter().map(|addon| addon.goal).zip(steps).collect();
        if let Some((goal, step)) = tasks.first_mut() {
            *step = (self.tamper)(world, goal, step.clone());
        }
        tasks
    }

    fn take_step(&self, mut world: World, process: usize, addon: usize) -> Option<World> {
        let (goal, step) = self.ask(&world, process).get(addon)?.clone();
        let mut head = world.addons[addon].journal.clone();
        let mut memory = world.processes[process].memories[addon].clone();
        let mut writes = Vec::new();
        match &step {
            Step::Done | Step::After(_) | Step::WatchDependency(_) => return None,
            Step::Skip { .. } => memory.skip(),
            Step::End(ending) => memory.end(*ending),
            Step::Watch if !head.open.as_ref()?.is_rolling_out() => memory.leave(),
            Step::Watch if world.setting.waits && memory.has_just_applied() => memory.leave(),
            Step::Watch => {
                let entry = head.open.as_ref()?;
                let release = number(&entry.to);
                let is_healthy = !(world.setting.is_bad && release == 2) && world.objects[addon] == Some(release);
                world.was_seen_healthy |= is_healthy;
                let verdict = if is_healthy {
                    StepResult::Healthy(PodMarks::new())
                } else {
                    StepResult::Unhealthy(String::new())
                };
                memory.begin_watch(entry);
                memory.end_watch(Some(verdict));
            }
            Step::Recover => head.recover(world.now),
            Step::Save(rollout) => head.open = rollout.clone().into_entry(),
            Step::Close(phase) => {
                let drops_config = world.addons[addon].record.as_ref().is_some_and(|record| number(record) >= 2);
                world.close(&mut head, *phase, drops_config);
            }
            Step::Look => {
                let of = head.follow_up.clone()?;
                let sighting = if world.is_broken() { Sighting::Failing(String::new()) } else { Sighting::Healthy };
                let watch = of.watch.as_ref().and_then(|watch| follow_up::judge(watch, &sighting, 0));
                world.has_warned |= watch.as_ref().is_some_and(|watch| watch.failure.is_some());
                let may_prune = of.has_postponed && !world.has_old_pods;
                memory.look = LookState::Found(Box::new(Findings::new(&head, of, watch, may_prune)));
            }
            Step::SaveFollowUp(follow_up) => {
                head.follow_up.clone_from(follow_up);
                writes.push(Write::Journal(Box::new(head.clone())));
            }
            Step::Prune => {
                memory.look = LookState::Over;
                writes.push(Write::Journal(Box::new(Head { is_writing: true, ..head.clone() })));
                writes.extend((!world.has_old_pods).then_some(Write::Config(false)));
                head.follow_up = head.follow_up?.with_postponed(world.has_old_pods);
                writes.push(Write::Journal(Box::new(head.clone())));
            }
            Step::MakeWay(target) | Step::Execute(target) => {
                let entry = world.entry(process, addon, target);
                let execution = if entry.is_some() { Execution::Succeeded } else { Execution::Refused };
                writes = entry.map(|entry| world.writes_for(addon, entry)).unwrap_or_default();
                let mut after = world.clone();
                writes.iter().for_each(|write| after.land((addon, write.clone())));
                memory.executed(&goal, &step, execution, &after.addons[addon]);
                let is_rolling_out = world.addons[DNS].journal.open.as_ref().is_some_and(JournalEntry::is_rolling_out);
                world.dependent_went_first |=
                    addon != DNS && *target == Target::Offer && is_rolling_out && !world.has_asked && world.faults == 0;
            }
        }
        if step.is_bookkeeping() {
            writes.push(Write::Journal(Box::new(head)));
        }
        world.processes[process].memories[addon] = memory;
        world.holder = (!writes.is_empty()).then_some(process);
        world.program = writes.into_iter().rev().map(|write| (addon, write)).collect();
        world.steps += u8::from(step.writes() && !self.is_deep);
        Some(self.end_pass(world, process))
    }

    /// Ends the pass of a process that has nothing left to do, as the driver does at once.
    fn end_pass(&self, mut world: World, process: usize) -> World {
        let tasks = self.ask(&world, process);
        if world.holder.is_some() || tasks.iter().any(|(_, step)| is_action(step)) {
            return world;
        }
        let is_due = |addon: usize| matches!(tasks.get(addon), Some((_, Step::After(_))));
        let Process { memories, reapplies } = &mut world.processes[process];
        for (addon, reapplies) in reapplies.iter_mut().enumerate() {
            *reapplies &= is_due(addon) || self.reapplies_all && is_due(1);
        }
        *memories = Default::default();
        if process == OPERATOR {
            world.wish = None;
        }
        // It makes no difference which node is which, so one order stands for both.
        world.processes[..OPERATOR].sort_by_key(|node| BuildHasherDefault::<DefaultHasher>::new().hash_one(node));
        world
    }

    /// The next step for `dns` of a node that has just started.
    fn fresh_step(&self, world: &World) -> Step {
        self.ask(&World { processes: Default::default(), ..world.clone() }, 0).remove(DNS).1
    }
}

impl Model for Upgrade {
    type State = World;
    type Action = Event;

    fn init_states(&self) -> Vec<World> {
        let world = |(waits, has_canary, is_bad, has_dependent), follows_up| {
            let state = |addon| AddonState {
                id: AddonId::new("kube-system", NAMES[addon]),
                record: Some(offered(addon, 1).record()),
                ..AddonState::default()
            };
            let mut world = World {
                setting: Setting { waits, has_canary, is_bad, has_dependent, follows_up },
                has_config: true,
                has_old_pods: follows_up,
                offered: Some(2),
                addons: (0..=usize::from(has_dependent)).map(state).collect(),
                objects: [Some(1); 2],
                ..World::default()
            };
            world.processes[0].reapplies = [has_dependent; 2];
            world
        };
        let plain = [(false, false, false, false), (true, false, false, false), (true, false, true, false)];
        let with_canary = [(false, true, false, false), (false, true, true, false), (true, true, false, false)];
        let with_dependent = [(true, false, false, true), (true, false, true, true)];
        let followed = [(false, false, false, false), (false, false, true, false)].map(|it| world(it, true));
        plain.into_iter().chain(with_canary).chain(with_dependent).map(|it| world(it, false)).chain(followed).collect()
    }

    fn actions(&self, world: &World, events: &mut Vec<Event>) {
        // A second addon multiplies the states, so its worlds have no faults.
        let may_fail = world.faults < self.most_faults && !world.setting.has_dependent;
        if world.holder.is_none() {
            for process in 0..world.processes.len() {
                let (before, tasks) = (events.len(), self.ask(world, process));
                events
                    .extend((0..tasks.len()).filter(|it| is_action(&tasks[*it].1)).map(|it| Event::Step(process, it)));
                let is_running = world.processes[process].memories != Process::default().memories;
                if events.len() == before && (is_running || process == OPERATOR && world.wish.is_some()) {
                    events.push(Event::PassEnds(process));
                }
            }
        } else {
            events.push(Event::Write);
            if may_fail {
                events.extend([true, false].map(Event::LoseLock));
            }
        }
        events.extend((0..world.late.len()).map(Event::Land));
        let is_waiting = |node: &usize| world.processes[*node].memories[DNS].awaited().is_some();
        if may_fail && world.holder.is_none() {
            events.extend((0..OPERATOR).filter(is_waiting).map(Event::Restart));
        }
        if !world.has_asked && !self.is_deep {
            events.extend([Event::Publish(true), Event::BackOff(true)]);
        }
        if !world.has_asked {
            let back = Goal::RollBack { to: None, leaving: release_to_leave(&world.addons[DNS]) };
            events.extend([Event::Ask(Goal::Remove), Event::Ask(back)]);
            if world.setting.has_canary {
                events.extend([Event::Hold, Event::ClearPolicy, Event::Publish(false)]);
            }
        }
        events.extend(world.addons[DNS].hold.as_ref().map(|_| Event::Unhold));
        events.extend(world.is_backing_off.then_some(Event::BackOff(false)));
        events.extend((world.has_old_pods && world.objects[DNS] == Some(2)).then_some(Event::OldPodsGo));
        // The server ends every request within the minute.
        let awaits_recheck = |addon: &AddonState| addon.journal.rechecks.last().is_some_and(|due| *due > world.now);
        if world.late.is_empty() && world.addons.iter().any(awaits_recheck) {
            events.push(Event::MinutePasses);
        }
    }

    fn next_state(&self, world: &World, event: Event) -> Option<World> {
        let mut world = world.clone();
        if matches!(
            event,
            Event::Ask(_) | Event::Hold | Event::Unhold | Event::ClearPolicy | Event::Publish(_) | Event::BackOff(_)
        ) {
            (world.has_asked, world.steps) = (true, 0);
        }
        match event {
            Event::Step(..) if world.steps > MOST_STEPS => return None,
            Event::Step(process, addon) => return self.take_step(world, process, addon),
            Event::PassEnds(process) => return Some(self.end_pass(world, process)),
            Event::Write => {
                let write = world.program.pop()?;
                world.land(write);
                if let Some(holder) = world.holder.take_if(|_| world.program.is_empty()) {
                    return Some(self.end_pass(world, holder));
                }
            }
            Event::LoseLock(is_on_its_way) => {
                let unfinished = std::mem::take(&mut world.program).pop();
                if is_on_its_way {
                    world.late.extend(unfinished);
                }
                let holder = world.holder.take()?;
                world.restart(holder);
            }
            Event::Land(index) => {
                let write = world.late.remove(index);
                // The holder has read the journal before this write, so its own next one conflicts and ends its work.
                if matches!(write.1, Write::Journal(_))
                    && let Some(holder) = world.holder.take()
                {
                    world.program.clear();
                    world.processes[holder].memories.iter_mut().for_each(Memory::give_up);
                }
                world.land(write);
                world.steps = 0;
            }
            Event::Restart(node) => world.restart(node),
            Event::Ask(wish) => {
                match &wish {
                    Goal::RollBack { leaving, .. } => world.asked_to_leave = leaving.as_ref().map(number),
                    _ => world.offered = None,
                }
                world.wish = Some(wish);
            }
            Event::Hold => world.addons[DNS].hold = Some(Hold::default()),
            Event::Unhold => world.addons[DNS].hold = None,
            Event::ClearPolicy => world.setting.has_canary = false,
            Event::Publish(has_mistake) => (world.offered, world.has_mistake) = (Some(3), has_mistake),
            Event::BackOff(is_backing_off) => world.is_backing_off = is_backing_off,
            Event::MinutePasses => world.now += 61,
            Event::OldPodsGo => (world.has_old_pods, world.steps) = (false, 0),
        }
        Some(world)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always("no record is ahead of its objects", |_, world| {
                let is_true = |(addon, object): (&AddonState, Option<u8>)| {
                    object == addon.record.as_ref().map(number) || addon.journal.is_unfinished()
                };
                !world.record_was_ahead && world.addons.iter().zip(world.objects).all(is_true)
            }),
            Property::<Self>::always("data outlives an unhealthy release", |_, world| {
                !world.has_lost_data || !world.setting.waits && !world.setting.has_canary || world.was_seen_healthy
            }),
            Property::<Self>::always("a bad release stops at its canaries", |_, world| {
                !world.setting.has_canary
                    || !world.setting.is_bad
                    || world.objects[DNS] != Some(2)
                    || world.is_on_delete
            }),
            Property::<Self>::always("no DaemonSet is left on OnDelete", |model, world| {
                let Head { open, is_writing, rechecks, .. } = &world.addons[DNS].journal;
                let goes_on =
                    || open.as_ref().is_some_and(JournalEntry::is_in_canary) && model.fresh_step(world) != Step::Done;
                !world.is_on_delete || *is_writing || !rechecks.is_empty() || goes_on()
            }),
            Property::<Self>::always("only a hold delays a verdict or a rollback", |model, world| {
                let rollout = Rollout::of(&world.addons[DNS].journal);
                let is_urgent =
                    rollout.calls_for_undo() || matches!(rollout, Rollout::Waiting(_) | Rollout::Reverting(..));
                !is_urgent || world.addons[DNS].hold.is_some() || model.fresh_step(world) != Step::Done
            }),
            Property::<Self>::always("a dependent waits for its dependency", |_, world| !world.dependent_went_first),
            Property::<Self>::always("a rollback goes no further than was meant", |_, world| {
                world.objects[DNS] != Some(0) || world.asked_to_leave == Some(1)
            }),
            Property::<Self>::always("a ConfigMap outlives the pods that mount it", |_, world| {
                let is_needed = world.has_old_pods && world.objects[DNS].is_some() || world.objects[DNS] < Some(2);
                let is_removed = world.offered.is_none();
                world.has_config || !is_needed || is_removed || world.addons[DNS].journal.is_unfinished()
            }),
            Property::<Self>::always("a follow-up is never forgotten", |model, world| {
                let (addon, is_upgraded) = (&world.addons[DNS], world.objects[DNS] == Some(2));
                // With two late writes, the record may land after the journal has given the upgrade up. It then passes
                // for another program's, whose releases are not watched.
                let is_left = is_upgraded && (world.has_config || world.is_broken() && world.faults < 2);
                !world.setting.follows_up
                    || !is_left
                    || addon.journal.is_unfinished()
                    || matches!(model.fresh_step(world), Step::Look | Step::Execute(_))
            }),
            Property::<Self>::sometimes("a later pass warns, and prunes", |_, world| {
                world.has_warned && !world.has_config && world.objects[DNS] == Some(2)
            }),
            Property::<Self>::always("no run goes on for ever", |_, world| world.steps <= MOST_STEPS),
            // Every run ends in a state without a step, since none goes on for ever.
            Property::<Self>::always("every run comes to rest", |model, world| {
                let is_at_rest =
                    world.addons.iter().all(|addon| !addon.journal.is_unfinished()) && world.wish.is_none();
                let mut events = Vec::new();
                if !is_at_rest {
                    model.actions(world, &mut events);
                }
                is_at_rest || !events.is_empty()
            }),
            Property::<Self>::sometimes("a late write is put right", |_, world| {
                world.now > 0 && world.addons[DNS].record.is_some() && !world.addons[DNS].journal.is_unfinished()
            }),
            Property::<Self>::sometimes("a dependent lands", |_, world| world.objects == [Some(2); 2]),
        ]
    }
}

fn check(model: Upgrade) {
    let checker = model.checker().threads(2).spawn_dfs().join();
    println!("{} states", checker.unique_state_count());
    checker.assert_properties();
}

#[test]
fn the_machine_keeps_its_promises_with_one_fault() {
    check(REAL);
}

/// `make check` leaves this one out.
#[test]
fn slowly_the_machine_keeps_its_promises_with_two_faults() {
    check(Upgrade { is_deep: true, most_faults: 2, ..REAL });
}

#[test]
fn the_check_finds_planted_faults() {
    let forgets_late_writes = |_: &World, _: &Goal, step| match step {
        Step::Recover => Step::Close(Phase::Superseded),
        step => step,
    };
    let does_not_wait = |world: &World, _: &Goal, step| match (step, Rollout::of(&world.addons[DNS].journal)) {
        (Step::Watch, Rollout::Waiting(entry)) => Step::Save(Box::new(Rollout::Finishing(entry))),
        (step, _) => step,
    };
    let pauses_canaries = |_: &World, goal: &Goal, step| match (goal, step) {
        (Goal::Hold, Step::MakeWay(_)) => Step::Done,
        (_, step) => step,
    };
    let stops_watching = |_: &World, _: &Goal, step| match step {
        Step::SaveFollowUp(_) => Step::SaveFollowUp(None),
        step => step,
    };
    // Release 0.1.1 had these two.
    let reapplies_during_a_wait = |_: &World, goal: &Goal, step| match (goal, step) {
        (Goal::Follow { is_forced: true, .. }, Step::Watch) => Step::Execute(Target::Offer),
        (_, step) => step,
    };
    let pauses_for_a_mistake = |world: &World, _: &Goal, step: Step| {
        if world.has_mistake && !world.setting.has_canary && !step.is_bookkeeping() { Step::Done } else { step }
    };
    let without_faults = Upgrade { most_faults: 0, ..REAL };
    for (model, broken) in [
        (Upgrade { tamper: forgets_late_writes, ..REAL }, "no record is ahead of its objects"),
        (Upgrade { tamper: does_not_wait, ..without_faults }, "data outlives an unhealthy release"),
        (Upgrade { tamper: pauses_canaries, ..without_faults }, "no DaemonSet is left on OnDelete"),
        (Upgrade { tamper: stops_watching, ..without_faults }, "a follow-up is never forgotten"),
        (Upgrade { tamper: reapplies_during_a_wait, reapplies_all: true, ..without_faults }, "no run goes on for ever"),
        (Upgrade { tamper: pauses_for_a_mistake, ..without_faults }, "only a hold delays a verdict or a rollback"),
    ] {
        let checker = model.checker().finish_when(HasDiscoveries::AnyOf([broken].into())).spawn_dfs().join();
        assert!(checker.discovery(broken).is_some(), "{broken}");
    }
}

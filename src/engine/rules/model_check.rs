//! [`next`] and the journal's head, checked in every order of events: two nodes, an operator who may roll back or
//! remove, and up to two crashes or lost Leases, each of which may leave a write that lands late.
//!
//! Release 1 is installed, after release 0, and the channel offers release 2, which prunes something that holds data.
//! Where that has a canary, the operator may also hold the addon, clear the policy or publish release 3.
//! The decisions are the real ones. The writes that follow from each are modelled on `install`.

use stateright::{Checker, Model, Property};

use super::due;
use super::journal::{Action, Observed, Request, next, release_to_leave};
use crate::channel::{Addon, Manifest, Record};
use crate::engine::model::{AddonId, AddonState, ApplyOptions, Offer};
use crate::state::{Canary, Entry, Head, Hold, Note, Phase, Stage, Verb, Wait};

const FAULTS: u8 = 2;
/// No run takes the lock more often than this after its last fault, so none goes on for ever.
const MOST_TURNS: u8 = 16;
const OPERATOR: usize = 2;

fn offered(release: u8) -> Addon {
    let manifest = Manifest::Inline { file: String::new(), contents: "".into() };
    Addon { hash: release.to_string(), ..Addon::new("dns", "", manifest) }
}

fn number(record: &Record) -> u8 {
    record.manifest_hash.parse().unwrap()
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Write {
    Journal(Box<Head>),
    /// The record and the skip note.
    Annotations(Option<Record>, Option<Note>),
    /// The addon's one ordinary object, a DaemonSet, at this release or deleted, and whether it is `OnDelete`.
    Object(Option<u8>, bool),
    DeleteData,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Wish {
    /// With the release that was there when it was typed.
    Rollback(u8),
    Remove,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct World {
    waits: bool,
    wants_canary: bool,
    /// Whether release 2 is. All others are.
    is_release_good: bool,
    offered: Option<u8>,
    addon: AddonState,
    object: Option<u8>,
    is_on_delete: bool,
    has_data: bool,
    /// The writes that the holder of the lock has yet to make, last first.
    program: Vec<Write>,
    /// What each node has seen of an entry's health.
    verdicts: [Option<(Entry, bool)>; 2],
    late: Vec<Write>,
    wish: Option<Wish>,
    asked_to_leave: Option<u8>,
    has_asked: bool,
    was_seen_healthy: bool,
    record_was_ahead: bool,
    faults: u8,
    turns: u8,
    now: i64,
}

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Turn(usize),
    Write,
    /// With `true`, the next write is on its way and lands later.
    LoseLock(bool),
    Land(usize),
    NodeRestarts(usize),
    Ask(Wish),
    Hold,
    Unhold,
    ClearPolicy,
    Publish,
    MinutePasses,
}

struct Upgrade {
    next: fn(Observed<'_>) -> Action,
}

impl World {
    /// The journal and the annotations change only by resourceVersion, so a late write to them fails after any other.
    fn land(&mut self, write: Write) {
        let is_conditional = matches!(write, Write::Journal(_) | Write::Annotations(..));
        self.late.retain(|late| !is_conditional || std::mem::discriminant(late) != std::mem::discriminant(&write));
        match write {
            Write::Journal(head) => self.addon.journal = *head,
            Write::Annotations(record, skip) => {
                let is_new = record != self.addon.record;
                self.record_was_ahead |=
                    is_new && record.as_ref().map(number) != self.object && self.addon.journal.rechecks.is_empty();
                (self.addon.record, self.addon.skip) = (record, skip);
            }
            Write::Object(release, is_on_delete) => (self.object, self.is_on_delete) = (release, is_on_delete),
            Write::DeleteData => self.has_data = false,
        }
    }

    /// The writes that carry out `entry`.
    fn carry_out(&self, entry: Entry) -> Vec<Write> {
        let mut head = self.addon.journal.clone();
        head.begin(Entry { found_skip: self.addon.skip.clone(), ..entry });
        let entry = head.open.clone().unwrap();
        let to = (entry.verb != Verb::Remove).then_some(entry.to.clone());
        let mut writes = vec![Write::Journal(Box::new(head.clone()))];
        if entry.verb == Verb::Install && entry.is_upgrade() && self.addon.skip.is_some() {
            writes.push(Write::Annotations(self.addon.record.clone(), None));
        }
        writes.push(Write::Object(to.as_ref().map(number), entry.trying().is_some()));
        if entry.trying().is_some() {
            head.advance(Phase::Canary, self.now);
        } else if entry.may_finish() {
            writes.extend((entry.verb == Verb::Install && entry.is_upgrade()).then_some(Write::DeleteData));
            writes.push(Write::Annotations(to, entry.skip_to_record().cloned()));
            head.checked(self.now);
            head.close(Phase::Landed);
        } else {
            head.move_canary(Stage::Over);
            head.advance(Phase::Waiting, self.now);
        }
        writes.push(Write::Journal(Box::new(head)));
        writes
    }

    fn entry(&self, verb: Verb, to: u8, skip: Option<Note>) -> Entry {
        Entry { verb, from: self.addon.record.clone(), to: offered(to).record(), skip, ..Entry::default() }
    }

    fn entry_for(&self, action: Action, request: Request<'_>) -> Option<Entry> {
        let open = self.addon.journal.open.clone();
        let recorded = self.addon.record.as_ref().map(number);
        let skip = |release| Some(Note::new(&offered(release).record(), None));
        let is_unfinished = open.as_ref().is_some_and(|open| open.verb == Verb::Install && open.is_upgrade());
        let canary = open.as_ref().and_then(|open| open.canary.clone());
        let back_to = |release, skip| Entry { canary: canary.clone(), ..self.entry(Verb::Rollback, release, skip) };
        let undo = || Some(back_to(recorded?, skip(number(&open.as_ref()?.to))));
        Some(match (action, request) {
            (Action::Resume, Request::Rollback) => Entry { is_withdrawal: false, ..open? },
            (Action::Resume, _) => open?,
            (Action::EndCanary, _) if open.as_ref()?.trying().is_none() => open?,
            (Action::EndCanary, _) => Entry { is_withdrawal: true, ..undo()? },
            (Action::Recheck, _) => recorded
                .map_or(self.entry(Verb::Remove, 0, None), |it| self.entry(Verb::Install, it, self.addon.skip.clone())),
            (Action::Undo, _) => undo()?,
            (_, Request::Rollback) if is_unfinished => undo()?,
            (_, Request::Rollback) => back_to(recorded?.checked_sub(1)?, self.addon.skip.clone().or(skip(recorded?))),
            (_, Request::Remove) => self.entry(Verb::Remove, recorded.unwrap_or(2), None),
            _ => Entry {
                wait: self.waits.then(Wait::default),
                rolls_back: self.waits,
                canary: (self.wants_canary && recorded != self.offered).then(Canary::default),
                ..self.entry(Verb::Install, self.offered?, None)
            },
        })
    }
}

impl Upgrade {
    /// One step of a node or the operator, on freshly read state. `None` if there is nothing to do.
    fn turn(&self, mut world: World, actor: usize) -> Option<World> {
        let addon = world.addon.clone();
        let offer = Offer::new(offered(world.offered.unwrap_or_default()), addon.clone());
        let release = offer.record();
        let is_due = world.offered.is_some() && due::decide(&offer, false, &ApplyOptions::new()).applies();
        let request = match (actor, &world.wish) {
            (OPERATOR, Some(Wish::Rollback(_))) => Request::Rollback,
            (OPERATOR, Some(Wish::Remove)) => Request::Remove,
            (OPERATOR, None) => return None,
            _ if addon.held().is_some() => Request::Pause,
            _ if is_due => Request::Install { release: &release, is_forced: false },
            _ => Request::Nothing,
        };
        let verdict = world.verdicts.get_mut(actor).and_then(Option::take);
        let is_healthy =
            verdict.as_ref().filter(|(entry, _)| addon.journal.open.as_ref() == Some(entry)).map(|(_, it)| *it);
        let mut head = addon.journal.clone();
        let action = (self.next)(Observed { addon: &addon, request, is_healthy, now: world.now });
        match action {
            Action::Rest => return verdict.map(|_| world),
            Action::Wait => {
                let awaited = number(&head.open.as_ref()?.to);
                let is_healthy = (world.is_release_good || awaited != 2) && world.object == Some(awaited);
                world.was_seen_healthy |= is_healthy;
                world.verdicts[actor] = Some((head.open?, is_healthy));
                return Some(world);
            }
            Action::Recover => {
                head.doubt(world.now);
                head.is_writing = false;
            }
            Action::Advance(phase) => {
                head.advance(phase, world.now);
                head.open.as_mut()?.is_own_fault = phase == Phase::Failed;
            }
            Action::Close(phase) => _ = head.close(phase),
            Action::Promote => {
                head.move_canary(Stage::Promoted);
                head.advance(Phase::Applying, world.now);
            }
            Action::EndCanary => world.program = world.carry_out(world.entry_for(action, request)?),
            Action::Begin | Action::Resume | Action::Undo | Action::Recheck => {
                let wish = world.wish.take_if(|_| actor == OPERATOR);
                let is_met = matches!(wish, Some(Wish::Rollback(left)) if release_to_leave(&addon).as_ref().map(number) != Some(left));
                let entry = world.entry_for(action, request).filter(|_| !is_met);
                world.program = entry.map(|entry| world.carry_out(entry)).unwrap_or_default();
            }
        }
        if matches!(action, Action::Recover | Action::Advance(_) | Action::Promote | Action::Close(_)) {
            world.program = vec![Write::Journal(Box::new(head))];
        }
        world.program.reverse();
        world.turns += 1;
        Some(world)
    }
}

impl Model for Upgrade {
    type State = World;
    type Action = Step;

    fn init_states(&self) -> Vec<World> {
        let world = |(waits, wants_canary, is_release_good)| World {
            waits,
            wants_canary,
            is_release_good,
            offered: Some(2),
            is_on_delete: false,
            addon: AddonState {
                id: AddonId::new("kube-system", "dns"),
                record: Some(offered(1).record()),
                ..AddonState::default()
            },
            object: Some(1),
            has_data: true,
            program: Vec::new(),
            verdicts: [None, None],
            late: Vec::new(),
            wish: None,
            asked_to_leave: None,
            has_asked: false,
            was_seen_healthy: false,
            record_was_ahead: false,
            faults: 0,
            turns: 0,
            now: 0,
        };
        let plain = [(false, false, true), (true, false, true), (true, false, false)];
        let with_canary = [(false, true, true), (false, true, false), (true, true, true)];
        plain.into_iter().chain(with_canary).map(world).collect()
    }

    fn actions(&self, world: &World, steps: &mut Vec<Step>) {
        if world.program.is_empty() {
            steps.extend([0, 1, OPERATOR].map(Step::Turn));
        } else {
            steps.push(Step::Write);
            steps.extend([true, false].map(Step::LoseLock).into_iter().filter(|_| world.faults < FAULTS));
        }
        steps.extend((0..world.late.len()).map(Step::Land));
        steps.extend(
            (0..2).filter(|node| world.verdicts[*node].is_some() && world.faults < FAULTS).map(Step::NodeRestarts),
        );
        if !world.has_asked {
            steps.push(Step::Ask(Wish::Remove));
            steps.extend(release_to_leave(&world.addon).map(|release| Step::Ask(Wish::Rollback(number(&release)))));
            steps.extend([Step::Hold, Step::ClearPolicy, Step::Publish].into_iter().filter(|_| world.wants_canary));
        }
        steps.extend(world.addon.hold.as_ref().map(|_| Step::Unhold));
        // The server ends every request within the minute.
        if world.late.is_empty() && world.addon.journal.rechecks.last().is_some_and(|due| *due > world.now) {
            steps.push(Step::MinutePasses);
        }
    }

    fn next_state(&self, world: &World, step: Step) -> Option<World> {
        let mut world = world.clone();
        match step {
            Step::Turn(_) if world.turns > MOST_TURNS => return None,
            Step::Turn(actor) => return self.turn(world, actor),
            Step::Write => {
                let write = world.program.pop()?;
                world.land(write);
            }
            Step::LoseLock(is_on_its_way) => {
                world.late.extend(world.program.pop().filter(|_| is_on_its_way));
                world.program.clear();
                (world.faults, world.turns) = (world.faults + 1, 0);
            }
            Step::Land(index) => {
                let write = world.late.remove(index);
                // The holder has read the journal before this write, so its own next one conflicts and ends its turn.
                if matches!(write, Write::Journal(_)) {
                    world.program.clear();
                }
                world.land(write);
                world.turns = 0;
            }
            Step::NodeRestarts(node) => (world.verdicts[node], world.faults) = (None, world.faults + 1),
            Step::Ask(wish) => {
                match wish {
                    Wish::Rollback(left) => world.asked_to_leave = Some(left),
                    Wish::Remove => world.offered = None,
                }
                (world.wish, world.has_asked, world.turns) = (Some(wish), true, 0);
            }
            Step::Hold => (world.addon.hold, world.has_asked, world.turns) = (Some(Hold::default()), true, 0),
            Step::Unhold => (world.addon.hold, world.turns) = (None, 0),
            Step::ClearPolicy => (world.wants_canary, world.has_asked) = (false, true),
            Step::Publish => (world.offered, world.has_asked, world.turns) = (Some(3), true, 0),
            Step::MinutePasses => world.now += 61,
        }
        Some(world)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always("no record is ahead of its objects", |_, world| {
                let agrees = world.object == world.addon.record.as_ref().map(number);
                !world.record_was_ahead && (agrees || world.addon.journal.is_unfinished())
            }),
            Property::<Self>::always("data outlives an unhealthy release", |_, world| {
                world.has_data || !world.waits && !world.wants_canary || world.was_seen_healthy
            }),
            Property::<Self>::always("a bad release stops at its canaries", |_, world| {
                !world.wants_canary || world.is_release_good || world.object != Some(2) || world.is_on_delete
            }),
            Property::<Self>::always("no DaemonSet is left on OnDelete", |model, world| {
                let Head { open, is_writing, rechecks, .. } = &world.addon.journal;
                let has_canary = open.as_ref().is_some_and(Entry::is_in_canary);
                let goes_on = || model.turn(World { verdicts: [None, None], ..world.clone() }, 0).is_some();
                !world.is_on_delete || *is_writing || !rechecks.is_empty() || has_canary && goes_on()
            }),
            Property::<Self>::always("a rollback goes no further than was meant", |_, world| {
                world.object != Some(0) || world.asked_to_leave == Some(1)
            }),
            Property::<Self>::always("no run goes on for ever", |_, world| world.turns <= MOST_TURNS),
            // Every run ends in a state without a step, since none goes on for ever.
            Property::<Self>::always("every run comes to rest", |model, world| {
                let is_at_rest = !world.addon.journal.is_unfinished() && world.wish.is_none();
                is_at_rest || !model.next_states(world).is_empty()
            }),
            Property::<Self>::sometimes("a late write is put right", |_, world| {
                world.now > 0 && world.addon.record.is_some() && !world.addon.journal.is_unfinished()
            }),
        ]
    }
}

#[test]
fn the_journal_keeps_its_promises_in_every_order_of_events() {
    let checker = Upgrade { next }.checker().spawn_bfs().join();
    checker.assert_properties();
    println!("{} states", checker.unique_state_count());
}

#[test]
fn the_check_finds_planted_faults() {
    let forgets_late_writes: fn(Observed<'_>) -> Action = |observed| match next(observed) {
        Action::Recover => Action::Close(Phase::Superseded),
        action => action,
    };
    let does_not_wait: fn(Observed<'_>) -> Action = |observed| match next(observed) {
        Action::Wait => Action::Advance(Phase::Healthy),
        action => action,
    };
    let never_undoes: fn(Observed<'_>) -> Action = |observed| match next(observed) {
        Action::Undo => Action::Begin,
        action => action,
    };
    let pauses_canaries: fn(Observed<'_>) -> Action = |observed| match (observed.request, next(observed)) {
        (Request::Pause, Action::EndCanary) => Action::Rest,
        (_, action) => action,
    };
    for (next, broken) in [
        (pauses_canaries, "no DaemonSet is left on OnDelete"),
        (forgets_late_writes, "no record is ahead of its objects"),
        (does_not_wait, "data outlives an unhealthy release"),
        (never_undoes, "no run goes on for ever"),
    ] {
        let finish = stateright::HasDiscoveries::AnyOf([broken].into());
        assert!(
            Upgrade { next }.checker().finish_when(finish).spawn_dfs().join().discovery(broken).is_some(),
            "{broken}"
        );
    }
}

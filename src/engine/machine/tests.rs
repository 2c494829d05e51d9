//! A table for each question.

use super::rollout::{CanaryPhase, Fault, record};
use super::*;
use crate::channel::{Addon, Manifest};
use crate::engine::model::{AddonId, AddonState, ApplyOptions, Cause, Decision, Delay, Offer, Survey};
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::policy::{AddonPolicy, Drift, Policy};
use crate::state::{Canary, CanaryState, Head, Hold, JournalEntry, Note, Phase, PodMarks, Verb, Wait};

fn entry(hash: &str) -> Addon {
    let manifest = Manifest::Inline { file: "dns.yaml".into(), contents: "".into() };
    Addon { hash: hash.into(), ..Addon::new("dns", "s3://state/channel.yaml", manifest) }
}

/// Release 1 is recorded, and offered.
fn offer() -> Offer {
    let state = AddonState {
        id: AddonId::new("kube-system", "dns"),
        record: Some(entry("1").record()),
        ..AddonState::default()
    };
    Offer::new(entry("1"), state)
}

fn note(hash: &str) -> Option<Note> {
    Some(Note::new(&entry(hash).record(), None))
}

fn fault() -> Error {
    Error::new(ErrorKind::InvalidFile, "a mistake")
}

fn policy(fields: &str) -> Result<AddonPolicy, Error> {
    Ok(Policy::parse("p", format!("{{kind: AddonPolicy, addons: [{{name: dns, {fields}}}]}}")).unwrap().of("dns"))
}

#[test]
fn is_the_addon_due() {
    use Cause::{MissingPki, Moved, NewRelease, Reapply, Unfinished};
    use Decision::*;
    type Setup = fn(&mut Offer, &mut ApplyOptions);
    let table: [(Setup, bool, Decision); 24] = [
        (|_, _| (), false, Current),
        (|it, _| it.state.record = None, false, Due(NewRelease)),
        (|it, _| it.addon = entry("2"), false, Due(NewRelease)),
        (|it, _| it.addon.id = "k8s-1.30".into(), false, Due(NewRelease)),
        (|it, _| it.addon.channel = "s3://moved/channel.yaml".into(), false, Current),
        (|it, _| it.state.pending = note("2"), false, Due(Unfinished)),
        (|it, _| it.addon.namespace = "team".into(), false, Due(Moved)),
        (|it, _| it.missing_pki = vec![ObjectRef::new("v1", "Secret", None, "dns-ca")], false, Due(MissingPki)),
        (|_, options| options.reapply = true, false, Due(Reapply)),
        (|_, _| (), true, Drifted),
        (|_, options| options.drift = Drift::Correct, true, Due(Cause::Drift)),
        (|it, options| (it.state.hold, options.reapply) = (Some(Hold::default()), true), true, Held),
        (|it, _| (it.addon, it.state.skip) = (entry("2"), note("2")), false, Skipped(None)),
        (|it, _| (it.addon, it.state.skip) = (entry("3"), note("2")), false, Due(NewRelease)),
        (
            |it, options| (it.addon, it.state.skip, options.reapply) = (entry("2"), note("2"), true),
            false,
            Due(NewRelease),
        ),
        (|it, _| it.addon.fault = Some(fault()), false, Current),
        (|it, _| it.addon = Addon { fault: Some(fault()), ..entry("2") }, false, Invalid(fault())),
        (|it, _| (it.addon, it.state.hold_all) = (entry("2"), Some(Hold::default())), false, Held),
        (|it, _| it.policy = policy("patches: [{target: {kind: A}, patch: {a: 1}}]"), false, Due(NewRelease)),
        (|it, _| (it.addon, it.delay) = (entry("2"), Some(Delay::Approval)), false, Waiting(Delay::Approval)),
        (|it, options| (it.delay, options.reapply) = (Some(Delay::Approval), true), false, Due(Reapply)),
        (|it, _| it.policy = Err(fault()), false, Current),
        (|it, _| (it.addon, it.policy) = (entry("2"), Err(fault())), false, Invalid(fault())),
        (|it, _| (it.state.record, it.policy) = (None, Err(fault())), false, Due(NewRelease)),
    ];
    for (row, (setup, has_drifted, expected)) in table.into_iter().enumerate() {
        let (mut offer, mut options) = (offer(), ApplyOptions::new());
        setup(&mut offer, &mut options);
        assert_eq!(due::decide(&offer, has_drifted, &options), expected, "row {row}");
    }
}

#[test]
fn does_its_work_have_to_wait() {
    const AT_ONE: &str = "window: {schedule: '0 1 * * *', duration: 1h}";
    type Row = (fn(&mut Offer), i64, Option<Delay>);
    let table: [Row; 8] = [
        (|_| (), 0, Some(Delay::Window(3600))),
        (|_| (), 3600, None),
        (|it| it.policy = policy(&format!("approval: manual, {AT_ONE}")), 3600, Some(Delay::Approval)),
        (|it| it.state.record = None, 0, None),
        (|it| it.state.approval = note("2"), 0, None),
        (|it| it.state.approval = note("3"), 0, Some(Delay::Window(3600))),
        (
            |it| it.state.journal.open = Some(JournalEntry { to: entry("2").record(), ..JournalEntry::default() }),
            0,
            None,
        ),
        (|it| it.state.pending = note("2"), 0, None),
    ];
    for (row, (setup, now, expected)) in table.into_iter().enumerate() {
        let dependent = Addon { name: "user".into(), depends_on: vec!["dns".into()], ..entry("2") };
        let mut offers =
            [Offer { addon: entry("2"), policy: policy(AT_ONE), ..offer() }, Offer { addon: dependent, ..offer() }];
        setup(&mut offers[0]);
        let mut survey = Survey { offers: offers.into(), ..Survey::default() };
        delay::assign(&mut survey, now);
        let passed_on = expected.as_ref().map(|_| Delay::Dependency("dns".into()));
        assert_eq!(
            Vec::from_iter(survey.offers.into_iter().map(|offer| offer.delay)),
            [expected, passed_on],
            "row {row}"
        );
    }
}

#[test]
fn a_release_that_backs_off_is_not_due_and_another_is() {
    let mut options = ApplyOptions::new();
    options.backing_off.insert("dns".into(), (entry("2").record(), fault()));
    let decide = |hash| due::decide(&Offer { addon: entry(hash), ..offer() }, false, &options);
    assert_eq!([decide("2"), decide("3")], [Decision::BackingOff(fault()), Decision::Due(Cause::NewRelease)]);
}

/// Every state, by a short name. Each is about an upgrade from release 1 to release 2, which is revision 7.
fn rollout(name: &str) -> Rollout {
    let (from, to) = (Some(entry("1").record()), entry("2").record());
    let plain = JournalEntry {
        revision: 7,
        from,
        to,
        wait: Some(Wait::default()),
        rolls_back: true,
        ..JournalEntry::default()
    };
    let with = |stage| JournalEntry { canary: Some(Canary { stage, ..Canary::default() }), ..plain.clone() };
    let undo = |entry: JournalEntry, reason| {
        let failed = JournalEntry { failure: Some("no".into()), ..entry };
        Rollout::Reverting(JournalEntry { revision: 7, ..entries::undo(&offer().state, &failed, reason) }, reason)
    };
    match name {
        "idle" => Rollout::Idle,
        "applying" => Rollout::Applying(plain),
        "starting" => Rollout::Canary(with(CanaryState::Trying), CanaryPhase::Starting),
        "proving" => Rollout::Canary(with(CanaryState::Trying), CanaryPhase::Proving),
        "soaking" => Rollout::Canary(with(CanaryState::Trying), CanaryPhase::Soaking),
        "promoted" => Rollout::Canary(with(CanaryState::Promoted), CanaryPhase::Promoted),
        "waiting" => Rollout::Waiting(plain),
        "finishing" => Rollout::Finishing(plain),
        "unhealthy" => Rollout::Failed(plain, Fault::Release),
        "stopped" => Rollout::Failed(plain, Fault::Other),
        "bad-canary" => Rollout::Failed(with(CanaryState::Trying), Fault::Release),
        "lost-node" => Rollout::Failed(with(CanaryState::Trying), Fault::LostNode),
        "reverting" => undo(plain, Reason::Failed),
        "withdrawing" => undo(with(CanaryState::Trying), Reason::Withdrawn),
        "removing" => Rollout::Removing(JournalEntry { verb: Verb::Remove, ..plain }),
        _ => panic!("{name}"),
    }
}

fn addon_in(name: &str) -> AddonState {
    AddonState { journal: Head { open: rollout(name).into_entry(), ..Head::default() }, ..offer().state }
}

fn step(name: &str) -> Step {
    match name {
        "-" => Step::Done,
        "watch" => Step::Watch,
        "offer" => Step::Execute(Target::Offer),
        "resume" => Step::Execute(Target::Resume),
        "remove" => Step::Execute(Target::Remove),
        "undo" => Step::Execute(Target::Undo(Reason::Failed)),
        "back" => Step::Execute(Target::Undo(Reason::Asked)),
        "older" => Step::Execute(Target::Revision(None)),
        "withdraw" => Step::MakeWay(Target::Undo(Reason::Withdrawn)),
        "end" => Step::MakeWay(Target::Resume),
        _ => panic!("{name}"),
    }
}

fn follow(hash: &str, is_forced: bool) -> Goal {
    Goal::Follow { release: entry(hash).record(), is_forced }
}

/// Checks a table with a row for each state, and a column for each goal.
fn assert_steps(table: &str, setup: fn(&mut AddonState)) {
    let back = Goal::RollBack { to: None, leaving: None };
    let (same, forced, other) = (follow("2", false), follow("2", true), follow("3", false));
    let goals = [same, forced, other, Goal::Finish, Goal::Retreat, Goal::Hold, back, Goal::Remove];
    for row in table.trim().lines().skip(1) {
        let words: Vec<_> = row.split_whitespace().collect();
        assert_eq!(words.len(), goals.len() + 1);
        for (goal, expected) in goals.iter().zip(&words[1..]) {
            let mut addon = addon_in(words[0]);
            addon.hold = (*goal == Goal::Hold).then(Hold::default);
            setup(&mut addon);
            assert_eq!(next(&addon, goal, &Memory::default(), 0), step(expected), "{}, and {goal:?}", words[0]);
        }
    }
}

#[test]
fn what_comes_next() {
    let table = "
        state        same      forced    other     finish    retreat   hold      rollback  remove
        idle         offer     offer     offer     -         -         -         older     remove
        applying     offer     offer     offer     resume    -         -         back      remove
        waiting      watch     watch     offer     watch     watch     -         back      remove
        finishing    resume    resume    offer     resume    -         -         back      remove
        unhealthy    undo      undo      offer     undo      undo      -         back      remove
        stopped      offer     offer     offer     -         -         -         back      remove
        reverting    resume    offer     offer     resume    resume    -         back      remove
        removing     offer     offer     offer     remove    -         -         older     remove
        starting     resume    resume    withdraw  resume    -         withdraw  back      withdraw
        proving      watch     watch     withdraw  watch     watch     withdraw  back      withdraw
        soaking      watch     watch     withdraw  watch     watch     withdraw  back      withdraw
        promoted     resume    resume    end       resume    -         resume    back      end
        bad-canary   undo      undo      withdraw  undo      undo      undo      back      withdraw
        lost-node    withdraw  withdraw  withdraw  withdraw  withdraw  withdraw  back      withdraw
        withdrawing  end       end       end       end       end       end       back      end";
    assert_steps(table, |_| ());
}

#[test]
fn an_unsigned_release_is_only_replaced_rolled_back_or_removed() {
    // Ending a promoted canary would give the release to every Node.
    let table = "
        state        same      forced    other     finish    retreat   hold      rollback  remove
        applying     offer     offer     offer     -         -         -         back      remove
        waiting      offer     offer     offer     -         -         -         back      remove
        finishing    offer     offer     offer     -         -         -         back      remove
        unhealthy    offer     offer     offer     undo      undo      -         back      remove
        soaking      withdraw  withdraw  withdraw  withdraw  withdraw  withdraw  back      withdraw
        promoted     offer     offer     offer     -         -         -         back      remove";
    assert_steps(table, |addon| addon.unsigned = Some(7));
    // The mark is for one revision, and does not hold up the entry that replaces it.
    let addon = AddonState { unsigned: Some(6), ..addon_in("waiting") };
    assert_eq!(next(&addon, &Goal::Finish, &Memory::default(), 0), Step::Watch);
}

#[test]
fn the_journal_catches_up_even_under_a_hold() {
    type Row = (fn(&mut AddonState), Step);
    let table: [Row; 5] = [
        (|it| it.skip = note("2"), Step::Close(Phase::Superseded)),
        (|it| it.journal.is_writing = true, Step::Recover),
        (|it| it.record = Some(entry("2").record()), Step::Close(Phase::Landed)),
        (|it| it.record = Some(entry("3").record()), Step::Close(Phase::Superseded)),
        (
            |it| {
                (it.journal.open, it.pending) = (None, note("2"));
                it.pending.iter_mut().for_each(|note| note.canary = true);
            },
            step("withdraw"),
        ),
    ];
    for (setup, expected) in table {
        let mut addon = addon_in("finishing");
        setup(&mut addon);
        assert_eq!(next(&addon, &Goal::Hold, &Memory::default(), 0), expected);
    }
}

#[test]
fn where_a_result_leads() {
    use StepResult::*;
    let (good, why) = (|| Healthy(PodMarks::new()), || String::from("why"));
    for (before, result, after) in [
        ("starting", Applied, "starting"),
        ("starting", CanaryStarted, "proving"),
        ("proving", good(), "soaking"),
        ("soaking", good(), "promoted"),
        ("promoted", CanaryEnded, "applying"),
        ("applying", Applied, "waiting"),
        ("waiting", good(), "finishing"),
        ("waiting", Unhealthy(why()), "unhealthy"),
        ("soaking", Unhealthy(why()), "bad-canary"),
        ("proving", NodeGone(why()), "lost-node"),
        ("applying", Rejected(why()), "unhealthy"),
        ("applying", Stopped(why()), "stopped"),
        ("applying", Interrupted(why()), "applying"),
        ("finishing", Rejected(why()), "finishing"),
        ("reverting", Rejected(why()), "reverting"),
        ("withdrawing", CanaryEnded, "withdrawing"),
        ("removing", Stopped(why()), "removing"),
    ] {
        let has_failed = format!("{result:?}").contains("why");
        let recorded = record(rollout(before), result, 100);
        assert_eq!(recorded.to_string(), rollout(after).to_string(), "from {before}");
        let stored = Head { open: recorded.clone().into_entry(), ..Head::default() };
        assert_eq!(Rollout::of(&stored).to_string(), recorded.to_string(), "from {before}, as it is stored");
        assert_eq!(stored.open.unwrap().failure.is_some(), has_failed, "from {before}");
    }
}

#[test]
fn a_verdict_counts_only_for_the_entry_that_was_watched() {
    let mut memory = Memory::default();
    memory.begin_watch(addon_in("waiting").journal.open.as_ref().unwrap());
    memory.end_watch(Some(StepResult::Unhealthy("why".into())));
    let after = |addon: AddonState| next(&addon, &memory.narrow(follow("3", false)), &memory, 0);
    assert!(matches!(after(addon_in("waiting")), Step::Save(saved) if saved.calls_for_undo()));
    assert_eq!(after(addon_in("finishing")), step("resume"));
    assert_eq!(after(addon_in("unhealthy")), Step::End(Ending::Failed));
    assert_eq!(after(addon_in("idle")), Step::End(Ending::Replaced));
    assert_eq!(after(AddonState { record: Some(entry("2").record()), ..addon_in("idle") }), Step::End(Ending::Landed));
}

#[test]
fn a_call_goes_on_with_older_work_and_tries_nothing_twice() {
    use Execution::{Failed, Refused};
    for (offered, taken, execution, state, expected) in [
        ("3", "offer", Refused, "waiting", "watch"),
        ("3", "offer", Refused, "applying", "resume"),
        ("2", "offer", Refused, "applying", "-"),
        ("2", "offer", Failed, "applying", "-"),
        ("2", "offer", Failed, "unhealthy", "undo"),
        ("2", "resume", Failed, "bad-canary", "undo"),
        ("2", "undo", Failed, "reverting", "-"),
        ("3", "withdraw", Failed, "withdrawing", "-"),
    ] {
        let (goal, addon, mut memory) = (follow(offered, false), addon_in(state), Memory::default());
        memory.executed(&goal, &step(taken), execution, &addon);
        assert_eq!(next(&addon, &memory.narrow(goal), &memory, 0), step(expected), "{taken} left it {state}");
    }
}

#[test]
fn what_a_pass_wants() {
    let goal = |decision, has_drifted| {
        let offer = Offer { addon: entry("2"), ..offer() };
        Goal::of_pass(&offer, &decision, has_drifted, &ApplyOptions::new().drift(Drift::Correct), 0)
    };
    assert_eq!(goal(Decision::Due(Cause::NewRelease), false), follow("2", false));
    assert_eq!(goal(Decision::Invalid(fault()), false), Goal::Finish);
    assert_eq!(goal(Decision::BackingOff(fault()), false), Goal::Retreat);
    assert_eq!(goal(Decision::Skipped(None), false), Goal::Finish);
    assert_eq!(goal(Decision::Skipped(None), true), Goal::CorrectDrift);
    assert_eq!(goal(Decision::Waiting(Delay::Approval), true), Goal::CorrectDrift);
    assert_eq!(goal(Decision::Held, true), Goal::Hold);
}

//! The little that one call remembers about an addon. All else is in the journal, where any node can take it up.

use super::follow_up::Findings;
use super::goal::Goal;
use super::rollout::StepResult;
use super::step::{Ending, Step, Target};
use crate::engine::model::AddonState;
use crate::state::{JournalEntry, Verb};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Memory {
    limit: Limit,
    has_failed: bool,
    /// The entry whose outcome this call waits for.
    awaited: Option<(JournalEntry, WatchState)>,
    pub look: LookState,
}

/// The one look that a call takes for the addon's follow-up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum LookState {
    #[default]
    Due,
    Running,
    Found(Box<Findings>),
    /// It failed, or the writes that it called for have been tried.
    Over,
}

/// How far the call may still go. Every attempt lowers it, so that a call tries nothing twice and comes to an end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Limit {
    #[default]
    None,
    Finish,
    Retreat,
    Over,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum WatchState {
    /// This call has just applied the entry.
    Due,
    Running,
    /// Without a verdict, if another process changed the entry first.
    Ended(Option<StepResult>),
}

/// How the execution of a target went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Execution {
    Succeeded,
    /// It failed before its first write.
    Refused,
    Failed,
}

impl Memory {
    /// Limits `goal` by what this call has already tried. Neither a hold nor a new release stops what it has begun.
    pub fn narrow(&self, goal: Goal) -> Goal {
        match self.limit {
            Limit::None => goal,
            Limit::Finish => Goal::Finish,
            Limit::Retreat | Limit::Over => Goal::Retreat,
        }
    }

    pub fn is_fresh(&self) -> bool {
        self.limit == Limit::None
    }

    pub fn is_over(&self) -> bool {
        self.limit == Limit::Over
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    pub fn awaited(&self) -> Option<&JournalEntry> {
        self.awaited.as_ref().map(|(entry, _)| entry)
    }

    pub fn has_just_applied(&self) -> bool {
        matches!(self.awaited, Some((_, WatchState::Due)))
    }

    pub fn is_watching(&self) -> bool {
        matches!(self.awaited, Some((_, WatchState::Running)))
    }

    /// A verdict holds only while the entry is as it was when the watch began.
    pub fn verdict_on(&self, open: &JournalEntry) -> Option<&StepResult> {
        match &self.awaited {
            Some((entry, WatchState::Ended(verdict))) if entry == open => verdict.as_ref(),
            _ => None,
        }
    }

    pub fn begin_watch(&mut self, entry: &JournalEntry) {
        self.awaited = Some((entry.clone(), WatchState::Running));
        if self.limit == Limit::None {
            self.limit = Limit::Finish;
        }
    }

    pub fn end_watch(&mut self, verdict: Option<StepResult>) {
        if let Some((_, watch)) = &mut self.awaited {
            *watch = WatchState::Ended(verdict);
        }
    }

    /// Leaves the addon to a later call.
    pub fn leave(&mut self) {
        (self.limit, self.awaited) = (Limit::Over, None);
    }

    pub fn give_up(&mut self) {
        self.fail(Limit::Over);
    }

    /// After [`Step::Skip`].
    pub fn skip(&mut self) {
        self.fail(Limit::Finish);
    }

    /// After [`Step::End`].
    pub fn end(&mut self, ending: Ending) {
        match ending {
            Ending::Landed => self.leave(),
            Ending::Failed | Ending::Replaced => self.fail(Limit::Retreat),
        }
    }

    /// After a step with a target, which has left the addon as it is now.
    pub fn executed(&mut self, goal: &Goal, step: &Step, execution: Execution, addon: &AddonState) {
        let open = addon.journal.open.as_ref();
        let is_offered =
            |entry: &JournalEntry| matches!(goal, Goal::Follow { release, .. } if release.same_release(&entry.to));
        match (step, execution) {
            (Step::MakeWay(_), Execution::Succeeded) if self.has_failed => self.awaited = None,
            (Step::MakeWay(_), Execution::Succeeded) => *self = Self::default(),
            (_, Execution::Succeeded) => match open {
                Some(entry) => (self.limit, self.awaited) = (Limit::Finish, Some((entry.clone(), WatchState::Due))),
                None => self.leave(),
            },
            // The release before the refused one still has to come to its end.
            (Step::Execute(Target::Offer), Execution::Refused) if !open.is_some_and(is_offered) => {
                self.fail(Limit::Finish)
            }
            (Step::Execute(Target::Offer), _) => self.fail(Limit::Retreat),
            (Step::Execute(Target::Resume), _) if open.is_some_and(|entry| entry.verb == Verb::Install) => {
                self.fail(Limit::Retreat)
            }
            _ => self.give_up(),
        }
    }

    fn fail(&mut self, limit: Limit) {
        *self = Self { limit, has_failed: true, awaited: None, look: std::mem::take(&mut self.look) };
    }
}

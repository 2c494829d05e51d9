//! What one pass remembers about each addon. A pass may take the lock several times, and each time is called a turn.

use std::collections::HashMap;

use super::recover::Verdict;
use crate::channel::Record;
use crate::engine::model::{AddonId, AddonState, ApplyOptions, Decision, Offer, Survey};
use crate::engine::rules::due;
use crate::engine::rules::journal::{Action, Observed, Request, next};
use crate::error::Error;
use crate::report::{AddonReport, ObjectReport, Outcome};
use crate::state::Entry;

/// By addon, the release that was found to have drifted, and the objects that have.
pub(crate) type Drifted = HashMap<String, (Record, Vec<ObjectReport>)>;

#[derive(Default)]
pub(crate) struct Agenda {
    pub items: Vec<Item>,
    places: HashMap<AddonId, usize>,
    pub drifted: Drifted,
    /// By name, the addons that others depend on and that this pass did not touch, with their health once it is known.
    pub dependencies: HashMap<String, Option<Result<(), Error>>>,
    /// The waits that are yet to be started.
    pub waits: Vec<Awaited>,
    /// Whether an addon is left for a later turn, because it depends on one that is being waited for.
    pub is_blocked: bool,
    /// Whether the lock has to be taken again at once, to undo a failure or to conclude a wait.
    pub has_undo: bool,
    /// An error in the channels as a whole, such as a dependency cycle, if the pass went on in spite of it.
    pub mistake: Option<Error>,
}

pub(crate) struct Item {
    pub report: AddonReport,
    pub status: Status,
    pub verdict: Option<Verdict>,
    pub has_pki: bool,
    /// Why the offered release could not begin, while the pass goes on with the unfinished one before it.
    pub refusal: Option<Error>,
    /// Whether it belongs in the report according to the last survey: it is offered, or has work to finish.
    is_listed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Status {
    /// This pass has done nothing about it.
    Untouched,
    /// This pass waits for the health of this entry, or has done so.
    RollingOut(Box<Entry>),
    /// It has failed in this way, and that is yet to be undone.
    Undoing(Error),
    Landed,
    Failed,
}

pub(crate) enum Awaited {
    /// An addon's open journal entry. `is_own` is true if this pass has just begun the wait.
    Rollout {
        addon: AddonState,
        is_own: bool,
    },
    Dependency(AddonState),
}

/// An addon, and what is to be done about it now.
pub(crate) struct Task<'a> {
    /// Its index in [`Agenda::items`].
    pub place: usize,
    pub addon: &'a AddonState,
    /// `None` if no channel offers it any longer, but its journal is unfinished.
    pub offer: Option<&'a Offer>,
    pub decision: Option<Decision>,
    pub action: Action,
}

impl Agenda {
    pub fn place(&self, id: &AddonId) -> Option<usize> {
        self.places.get(id).copied()
    }

    pub fn rename(&mut self, place: usize, id: AddonId) {
        self.items[place].report.namespace.clone_from(&id.namespace);
        self.places.insert(id, place);
    }

    /// Decides what to do about each addon that `options` select. For those that the pass has not touched yet, the
    /// decision also becomes their report.
    pub fn tasks<'s>(&mut self, survey: &'s Survey, options: &ApplyOptions, now: i64) -> Result<Vec<Task<'s>>, Error> {
        let others = survey.unfinished.iter().filter(|addon| options.chooses(&addon.id.name));
        let chosen = due::chosen(survey, options);
        self.mistake = None;
        let addons: Vec<_> = match &chosen {
            Ok(offers) => offers.iter().map(|it| (&it.state, Some(*it))).chain(others.map(|it| (it, None))).collect(),
            // An error in the channels stops all new work. Canaries and rollouts under the policy must still be
            // finished.
            Err(error) => {
                let offered = survey.offers.iter().map(|it| &it.state).filter(|it| options.chooses(&it.id.name));
                let begun = offered.chain(others).filter(|addon| addon.journal.is_left_to_passes());
                let begun: Vec<_> = begun.map(|addon| (addon, None)).collect();
                if begun.is_empty() {
                    return Err(error.clone());
                }
                begun
            }
        };
        self.mistake = chosen.err();
        self.items.iter_mut().for_each(|item| item.is_listed = false);
        Ok(addons.into_iter().map(|(addon, offer)| self.task(addon, offer, options, now)).collect())
    }

    fn task<'s>(
        &mut self,
        addon: &'s AddonState,
        offer: Option<&'s Offer>,
        options: &ApplyOptions,
        now: i64,
    ) -> Task<'s> {
        let offered = offer.map(Offer::record);
        let drift = self.drifted.get(&addon.id.name).filter(|(release, _)| Some(release) == offered.as_ref());
        let decision = offer.map(|offer| due::decide(offer, drift.is_some(), options));
        let mut report = match offer.zip(decision.as_ref()) {
            Some((offer, decision)) => decision.report(offer),
            None => AddonReport {
                installed: addon.record.clone(),
                offered: addon.journal.open.as_ref().map(|entry| entry.to.clone()),
                ..AddonReport::new(&addon.id.name, &addon.id.namespace, Outcome::Due)
            },
        };
        if let (Some(Decision::Drifted | Decision::Waiting(_)), Some((_, objects))) = (&decision, drift) {
            report.objects.clone_from(objects);
        }
        let place = *self.places.entry(addon.id.clone()).or_insert(self.items.len());
        match self.items.get_mut(place) {
            Some(item) if item.status == Status::Untouched && !item.has_pki => item.report = report,
            Some(_) => {}
            None => self.items.push(Item {
                report,
                status: Status::Untouched,
                verdict: None,
                has_pki: false,
                refusal: None,
                is_listed: false,
            }),
        }

        let item = &mut self.items[place];
        let request = match (&item.status, &decision, &offered) {
            (Status::Landed | Status::Failed, ..) => Request::Pause,
            // Neither a hold nor a new release stops what this very pass has begun.
            (Status::RollingOut(_) | Status::Undoing(_), ..) => Request::Nothing,
            _ if item.refusal.is_some() => Request::Nothing,
            // The journal has all that it takes to finish without the policy.
            (_, Some(Decision::Invalid(_)), _) if offer.is_some_and(|offer| offer.policy.is_err()) => Request::Nothing,
            (_, Some(Decision::Held | Decision::Invalid(_)), _) => Request::Pause,
            (_, Some(decision), Some(release)) if decision.applies() => {
                Request::Install { release, is_forced: options.reapply }
            }
            _ if addon.held().is_some() => Request::Pause,
            _ => Request::Nothing,
        };
        let action = next(Observed { addon, request, is_healthy: None, now });
        item.is_listed =
            offer.is_some() || matches!(action, Action::Resume | Action::Wait | Action::Undo | Action::EndCanary);
        Task { place, addon, offer, decision, action }
    }

    /// Queues a wait for the addon's open journal entry.
    pub fn await_rollout(&mut self, place: usize, addon: AddonState, is_own: bool) {
        self.items[place].status = Status::RollingOut(Box::new(addon.journal.open.clone().unwrap_or_default()));
        self.waits.push(Awaited::Rollout { addon, is_own });
    }

    pub fn into_reports(self) -> Vec<AddonReport> {
        let told = self.items.into_iter().filter(|item| item.is_listed || item.status != Status::Untouched);
        let report = |Item { mut report, refusal, .. }| {
            if let Some(error) = refusal {
                report.fail(error);
            }
            report
        };
        told.map(report).collect()
    }
}

impl Task<'_> {
    pub fn needs_lock(&self) -> bool {
        let has_chores = self.offer.is_some_and(|offer| {
            !offer.missing_pki.is_empty()
                || due::skip_has_ended(offer)
                || due::approval_has_ended(offer)
                || due::signer_has_changed(offer)
        });
        has_chores || !matches!(self.action, Action::Rest | Action::Wait)
    }
}

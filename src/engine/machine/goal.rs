//! What a call wants for an addon.

use std::fmt;

use super::delay;
use crate::channel::Record;
use crate::engine::model::{AddonState, ApplyOptions, Decision, Offer};
use crate::policy::Drift;
use crate::state::JournalEntry;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Goal {
    /// Install the offered release. With `is_forced`, do so even if it is being rolled back.
    Follow {
        release: Record,
        is_forced: bool,
    },
    /// Correct the drift from the installed release, while the offered one is kept out.
    CorrectDrift,
    /// Start nothing new, but finish what was begun.
    Finish,
    /// Apply nothing more of an unfinished release, but judge its health and roll it back if that is due.
    Retreat,
    /// Leave the objects alone.
    Hold,
    /// `to` is the release that a person named. Without one, `leaving` is the release that they wanted to be rid of.
    RollBack {
        to: Option<Record>,
        leaving: Option<Record>,
    },
    Remove,
}

impl Goal {
    /// The goal of a pass for an offered addon. Only a hold stops unfinished work, whatever is wrong with the offer.
    pub fn of_pass(offer: &Offer, decision: &Decision, has_drifted: bool, options: &ApplyOptions, now: i64) -> Self {
        let open = offer.state.journal.open.as_ref();
        let is_installed = offer.state.record.as_ref().is_some_and(|record| record.same_release(&offer.record()));
        let corrects_drift =
            has_drifted && offer.drift(options) == Drift::Correct && !delay::is_window_closed(offer, now);
        // Without the policy, nothing tells which edits are to stay.
        let reapplies_installed =
            offer.policy.is_ok() && (corrects_drift && !is_installed || open.is_some_and(JournalEntry::is_reapply));
        match decision {
            Decision::Held => Self::Hold,
            _ if decision.applies() => {
                Self::Follow { release: offer.record(), is_forced: options.reapplies(&offer.addon.name) }
            }
            Decision::BackingOff(_) if !open.is_some_and(JournalEntry::is_in_canary) => Self::Retreat,
            Decision::Skipped(_) | Decision::Waiting(_) if reapplies_installed => Self::CorrectDrift,
            _ => Self::Finish,
        }
    }

    /// The goal of a pass for an addon that has unfinished work and no offer.
    pub fn without_offer(addon: &AddonState, is_channel_unread: bool) -> Self {
        if addon.held().is_some() {
            return Self::Hold;
        }
        // A channel that cannot be read may offer something else by now. But the release may also be why it cannot.
        if is_channel_unread && !addon.journal.is_left_to_passes() { Self::Retreat } else { Self::Finish }
    }
}

/// For the log.
impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Follow { is_forced: true, .. } => "it is to be applied again",
            Self::Follow { .. } => "it is due",
            Self::CorrectDrift => "it has drifted",
            Self::Finish => "nothing new is to begin",
            Self::Retreat => "its release is not to be tried now",
            Self::Hold => "it is held",
            Self::RollBack { .. } => "it is to be rolled back",
            Self::Remove => "it is to be removed",
        })
    }
}

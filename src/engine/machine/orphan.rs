//! Is an addon that has left its channel to be removed?

use super::{delay, due};
use crate::engine::model::{AddonState, Survey};
use crate::policy::AddonPolicy;
use crate::report::Waiting;
use crate::state::Note;
use crate::text::timestamp;

#[derive(Debug, PartialEq)]
pub(crate) enum OrphanStep {
    /// Only a person removes it.
    Stays,
    /// Its time starts now.
    Note,
    /// Its time is up then.
    Until(i64),
    Waits(Waiting),
    Remove,
}

pub(crate) fn judge(addon: &AddonState, policy: &AddonPolicy, now: i64) -> OrphanStep {
    // Channels that differ only in their query cannot be told apart, so it may be in another one.
    let has_query = addon.has_lost_query() || addon.location.as_ref().is_some_and(|location| location.has_query());
    let Some(time) = policy.remove_orphan_after.filter(|_| !has_query) else { return OrphanStep::Stays };
    let Some(since) = addon.listing.missed_since else { return OrphanStep::Note };
    let end = since.saturating_add_unsigned(time.as_secs());
    if now <= end {
        return OrphanStep::Until(end);
    }
    if let Some(hold) = addon.held() {
        return OrphanStep::Waits(hold.into());
    }
    if addon.approval == Some(Note::removal()) {
        return OrphanStep::Remove;
    }
    delay::of_policy(policy, now).as_ref().map(Waiting::from).map_or(OrphanStep::Remove, OrphanStep::Waits)
}

/// Why the addon may still be needed. Its successor may not be in yet, and what is installed may use it although the
/// next release does not. `survey` is of the channels of all addons.
pub(crate) fn obstacle(addon: &AddonState, others: &[AddonState], survey: &Survey) -> Option<String> {
    for offer in &survey.offers {
        let name = &offer.addon.name;
        if *name == addon.id.name {
            return Some(format!("{} offers it", offer.addon.channel));
        }
        if offer.addon.depends_on.contains(&addon.id.name) {
            return Some(format!("the addon {name} depends on it"));
        }
        let is_watched = offer.state.journal.follow_up.as_ref().is_some_and(|it| it.watch.is_some());
        if due::difference(offer).is_some() || is_watched {
            return Some(format!("the addon {name} is not yet known to work at its channel's release"));
        }
    }
    let held = others.iter().find(|other| other.held().is_some() && survey.has_dropped(other))?;
    Some(format!("the addon {}, which has left too, is held", held.id))
}

impl OrphanStep {
    /// What becomes of the addon, in words that follow "it has left its channel, and".
    pub fn outlook(&self, addon: &AddonState) -> String {
        match self {
            Self::Stays => format!("stays until `channels remove {}`", addon.id),
            Self::Note => "the policy will remove it once its removeOrphanAfter has passed".into(),
            Self::Until(time) => format!("the policy removes it after {}", timestamp(*time)),
            Self::Waits(waiting) => format!("its removal {waiting}"),
            Self::Remove => "the policy removes it at the next pass".into(),
        }
    }
}

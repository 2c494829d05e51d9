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
    /// Note that it has left, which starts the grace period of `removeOrphanAfter`.
    Note,
    /// Its grace period ends at this time.
    Until(i64),
    Waits(Waiting),
    Remove,
}

pub(crate) fn judge(addon: &AddonState, policy: &AddonPolicy, now: i64) -> OrphanStep {
    // Channels that differ only in their query cannot be told apart, so it may be in another one.
    let has_query = addon.has_lost_query() || addon.location.as_ref().is_some_and(|location| location.has_query());
    if has_query {
        return OrphanStep::Stays;
    }
    let Some(grace_period) = policy.remove_orphan_after else { return OrphanStep::Stays };
    let Some(since) = addon.listing.missed_since else { return OrphanStep::Note };
    let end = since.saturating_add_unsigned(grace_period.as_secs());
    if now <= end {
        return OrphanStep::Until(end);
    }
    if let Some(hold) = addon.held() {
        return OrphanStep::Waits(hold.into());
    }
    if addon.approval == Some(Note::removal()) {
        return OrphanStep::Remove;
    }
    match delay::of_policy(policy, now) {
        Some(delay) => OrphanStep::Waits(Waiting::from(&delay)),
        None => OrphanStep::Remove,
    }
}

/// Why the addon may still be needed. Any unfinished upgrade is a reason: it may bring the addon's successor, or its
/// old release may still use the addon. `survey` covers the channels of all addons.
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

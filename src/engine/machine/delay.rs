//! Does an addon's work have to wait for its window, an approval or a dependency?

use std::collections::HashMap;

use super::due;
use crate::engine::model::{Cause, Delay, Offer, Survey};
use crate::policy::AddonPolicy;
use crate::state::Verb;

/// Sets each offer's `delay`, which applies if the addon turns out to be due. Sets `behind` if a dependency is still
/// rolling out under the policy.
pub(crate) fn assign(survey: &mut Survey, now: i64) {
    let rolling_out = survey.possible_dependencies().filter(|addon| addon.journal.is_rolling_out_under_policy());
    let rolling_out: Vec<_> = rolling_out.map(|addon| addon.id.name.clone()).collect();
    let offers = &mut survey.offers;
    let mut dependents: HashMap<String, Vec<usize>> = HashMap::new();
    for (index, offer) in offers.iter_mut().enumerate() {
        offer.delay = match &offer.policy {
            Ok(policy) if may_wait(offer) => of_policy(policy, now),
            _ => None,
        };
        offer.behind = None;
        for name in &offer.addon.depends_on {
            dependents.entry(name.clone()).or_default().push(index);
        }
    }
    for name in rolling_out {
        for index in dependents.get(&name).into_iter().flatten() {
            offers[*index].behind = Some(name.clone());
        }
    }
    // A new release may need its dependency's new release, so a delay is passed on to the dependents.
    let mut waiting: Vec<_> =
        (0..offers.len()).filter(|it| offers[*it].delay.is_some() && due::has_new_release(&offers[*it])).collect();
    while let Some(index) = waiting.pop() {
        let name = offers[index].addon.name.clone();
        for dependent in dependents.remove(&name).unwrap_or_default() {
            let offer = &mut offers[dependent];
            if offer.delay.is_none() && may_wait(offer) && due::has_new_release(offer) {
                offer.delay = Some(Delay::Dependency(name.clone()));
                waiting.push(dependent);
            }
        }
    }
}

/// Whether the addon can be delayed at all. A first install cannot, nor can a release that has begun or been approved.
fn may_wait(offer: &Offer) -> bool {
    let state = &offer.state;
    let offered = offer.record();
    let open = state.journal.open.as_ref().filter(|entry| entry.verb == Verb::Install);
    let has_begun = open.is_some_and(|entry| entry.to.same_release(&offered))
        || state.pending.as_ref().is_some_and(|note| note.names(&offered))
        || due::difference(offer) == Some(Cause::Unfinished);
    state.record.is_some() && !has_begun && !state.approval.as_ref().is_some_and(|note| note.names(&offered))
}

pub(super) fn of_policy(policy: &AddonPolicy, now: i64) -> Option<Delay> {
    if policy.needs_approval {
        return Some(Delay::Approval);
    }
    policy.window.as_ref()?.closed_until(now).map(Delay::Window)
}

pub(crate) fn is_window_closed(offer: &Offer, now: i64) -> bool {
    let window = offer.policy.as_ref().ok().and_then(|policy| policy.window.as_ref());
    window.is_some_and(|window| window.closed_until(now).is_some())
}

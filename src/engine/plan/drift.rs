//! Looking for drift from the installed releases, by the plan that would correct it.

use std::collections::HashMap;

use super::change_sets::{Purpose, change_sets};
use crate::channel::Record;
use crate::cluster::each;
use crate::engine::machine::due;
use crate::engine::model::{AddonState, ApplyOptions, Context, Decision, Intent, Offer, Release, Survey};
use crate::engine::rules::drift::has_drifted;
use crate::engine::survey::inventory::{self, Depth};
use crate::engine::survey::load;
use crate::error::Error;
use crate::report::ObjectReport;

/// By addon, the release from which it has drifted, and the objects that have.
#[derive(Default)]
pub(crate) struct Drifted(HashMap<String, (Record, Vec<ObjectReport>)>);

impl Drifted {
    /// `None` if the addon has not drifted, or has had another release since the look.
    pub fn objects_of(&self, addon: &AddonState) -> Option<&Vec<ObjectReport>> {
        let (release, objects) = self.0.get(&addon.id.name)?;
        addon.record.as_ref()?.same_release(release).then_some(objects)
    }
}

/// Looks at those of `offers` that a pass would otherwise leave at their installed release.
pub(crate) async fn find(cx: &Context, offers: &[&Offer], survey: &Survey, options: &ApplyOptions) -> Drifted {
    let (mut current, mut kept_back) = (Vec::new(), Vec::new());
    for offer in offers.iter().copied() {
        let is_at_rest = offer.state.journal.open.is_none() && offer.state.pending.is_none();
        match due::decide(offer, false, options) {
            decision if decision.is_up_to_date() => current.push(offer),
            Decision::Skipped(_) | Decision::Waiting(_) if is_at_rest && offer.policy.is_ok() => kept_back.push(offer),
            _ => {}
        }
    }
    let unchecked = |error: Error| cx.warn(format!("cannot look for drift: {error}"));
    let offered = load::releases(cx, &current, options.verify_hashes).await.unwrap_or_else(|error| vec![Err(error)]);
    let stored = each(cx.api.concurrency(), kept_back.clone(), |offer| stored_release(cx, offer)).await;
    let releases = current.into_iter().zip(offered.into_iter().map(|release| release.map(Some)));
    let mut intents = Vec::new();
    for (offer, release) in releases.chain(kept_back.into_iter().zip(stored)) {
        match release {
            Ok(release) => intents.extend(release.map(|release| Intent::new(&offer.state, release))),
            Err(error) => unchecked(error),
        }
    }
    // Of two addons that declare one field, the later wins.
    let indexes: HashMap<_, _> = offers.iter().enumerate().map(|(index, offer)| (&offer.state.id, index)).collect();
    intents.sort_by_key(|intent| indexes.get(&intent.addon.id));

    let mut drifted = Drifted::default();
    for set in change_sets(cx, intents, survey, options, Purpose::FindDrift).await {
        let name = set.intent.name();
        let objects: Vec<_> = set.changes.iter().filter(|one| has_drifted(one)).map(|one| one.report()).collect();
        if let Some(error) = set.error.clone().filter(|error| error.is_retryable() || objects.is_empty()) {
            unchecked(error.in_addon(name));
        } else if !objects.is_empty() {
            drifted.0.insert(name.into(), (set.intent.work.release.record.clone(), objects));
        }
    }
    drifted
}

/// `None` if the installed release is unknown, as it is when kOps installed it.
async fn stored_release(cx: &Context, offer: &Offer) -> Result<Option<Release>, Error> {
    Ok(Box::pin(inventory::of(cx, &offer.state, Some(offer), Depth::Releases)).await?.release)
}

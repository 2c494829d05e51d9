//! Looking for drift, by the plan that would correct it.

use super::agenda::Drifted;
use super::plan::{Purpose, change_sets};
use crate::engine::model::{ApplyOptions, Context, Intent, Offer, Survey};
use crate::engine::resolve::load;
use crate::engine::rules::drift::has_drifted;
use crate::error::Error;

/// Looks at the objects of addons that are up to date by their records.
pub(crate) async fn find(cx: &Context, current: &[&Offer], survey: &Survey, options: &ApplyOptions) -> Drifted {
    let unchecked = |error: Error| cx.warn(format!("cannot look for drift: {error}"));
    let loaded = load::releases(cx, current, options.verify_hashes).await.unwrap_or_else(|error| vec![Err(error)]);
    let intents = current
        .iter()
        .zip(loaded)
        .filter_map(|(offer, release)| Some(Intent::new(&offer.state, release.map_err(unchecked).ok()?)))
        .collect();
    let mut drifted = Drifted::new();
    for set in change_sets(cx, intents, survey, options, Purpose::FindDrift).await {
        let name = set.intent.name();
        let objects: Vec<_> = set.changes.iter().filter(|one| has_drifted(one)).map(|one| one.report()).collect();
        if let Some(error) = set.error.clone().filter(|error| error.is_retryable() || objects.is_empty()) {
            unchecked(error.in_addon(name));
        } else if !objects.is_empty() {
            drifted.insert(name.into(), (set.intent.work.release.record.clone(), objects));
        }
    }
    drifted
}

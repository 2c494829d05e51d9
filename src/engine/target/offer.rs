//! The intent to install what a channel offers.

use super::undo::strays;
use crate::channel::PruneRule;
use crate::cluster::each;
use crate::engine::machine::entries;
use crate::engine::model::{ApplyOptions, Context, Intent, Offer, Release, Survey};
use crate::engine::survey::{inventory, journal, load, origin};
use crate::error::Error;

/// The intent to install each offer, or why there is none. The whole call fails only if the limit on objects is
/// exceeded.
pub(crate) async fn of_offers(
    cx: &Context,
    survey: &Survey,
    offers: &[&Offer],
    options: &ApplyOptions,
) -> Result<Vec<Result<Intent, Error>>, Error> {
    // The listing of revisions is remembered. The server can make it while the manifests are parsed.
    let revisions = async {
        if offers.iter().any(|it| it.state.record.is_some()) {
            _ = cx.revisions().await
        }
    };
    let (releases, ()) = tokio::join!(load::releases(cx, offers, options.verify_hashes), revisions);
    origin::warn(cx, offers);
    Ok(each(cx.api.concurrency(), offers.iter().copied().zip(releases?), |(offer, release)| {
        of_offer(cx, survey, offer, release, options)
    })
    .await)
}

async fn of_offer(
    cx: &Context,
    survey: &Survey,
    offer: &Offer,
    release: Result<Release, Error>,
    options: &ApplyOptions,
) -> Result<Intent, Error> {
    let mut intent = Intent::new(&offer.state, release?);
    Box::pin(origin::check(cx, survey, offer, options)).await?;
    intent.entry = entries::install(offer, &intent.work.release.record, options);
    intent.work.signer = offer.signer();
    if intent.is_upgrade() && intent.work.rules.iter().any(|rule| !rule.namespaces.is_empty()) {
        widen(&mut intent.work.rules, &inventory::recorded_prune_rules(cx, &offer.state).await?);
    }
    // If the channel offers the recorded release again, delete what the unfinished upgrade created.
    if offer.state.record.is_some() && !intent.is_upgrade() && offer.state.journal.open.is_some() {
        let body = journal::load(cx, &offer.state.id).await?.body;
        intent.work.strays = strays(body.undo.created.iter(), &intent.work.release);
        intent.work.data_limit = Some(body.undo.created.into_iter().collect());
    }
    Ok(intent)
}

/// Adds the namespaces of the `previous` release's prune rules. kOps lists only the namespaces of the new manifest, so
/// an object would never be pruned if it was the last of its kind in its namespace.
fn widen(rules: &mut [PruneRule], previous: &[PruneRule]) {
    for rule in rules.iter_mut().filter(|rule| !rule.namespaces.is_empty()) {
        let same = previous.iter().filter(|old| (&old.group, &old.kind) == (&rule.group, &rule.kind));
        let mut namespaces: Vec<_> = same.flat_map(|old| &old.namespaces).chain(&rule.namespaces).cloned().collect();
        namespaces.sort();
        namespaces.dedup();
        rule.namespaces = namespaces;
    }
}

//! Checking the addons that are offered by another channel than the one that they came from.

use std::collections::BTreeMap;

use super::{declared, inventory};
use crate::channel::canonical;
use crate::engine::model::{AddonState, ApplyOptions, Context, Offer, Survey};
use crate::engine::rules::channel_conflict::{Claim, conflict, other_cluster};
use crate::error::{Error, ErrorKind};
use crate::text::listed;

/// Says which of `offers` would change their channel.
pub(crate) fn warn(cx: &Context, offers: &[&Offer]) {
    let mut moves = BTreeMap::<_, Vec<_>>::new();
    for offer in offers.iter().filter(|offer| offer.changes_channel()) {
        moves.entry((offer.state.channel(), &offer.addon.channel)).or_default().push(&offer.addon.name);
    }
    for ((old, new), names) in moves {
        cx.warn(format!("{new} offers what was installed from another channel, {old}: {}", listed(names, 5)));
    }
}

/// Fails if applying the offer would most likely replace an addon, or a cluster's addons, by mistake.
pub(crate) async fn check(cx: &Context, survey: &Survey, offer: &Offer, options: &ApplyOptions) -> Result<(), Error> {
    if options.take_over {
        return Ok(());
    }
    let Some((rival, reason)) = rival(cx, survey, offer, options).await? else { return Ok(()) };
    let refusal = |reason: &str| {
        let hint = "Check the channel's URL and the cluster, or rename the addon. To replace it, pass --take-over";
        Error::new(ErrorKind::Config, format!("it is not taken over: {reason}")).with_hint(hint)
    };
    match inventory::entry_in_own_channel(cx, rival).await {
        Ok(None) => Ok(()),
        Ok(Some(_)) => Err(refusal(&reason)),
        Err(cause) => Err(refusal(&format!("{reason}, and {}", cause.message())).retryable(true)),
    }
}

/// An installed addon that conflicts with the offer, and why. The conflict counts only while its own channel lists it.
async fn rival<'a>(
    cx: &Context,
    survey: &'a Survey,
    offer: &'a Offer,
    options: &ApplyOptions,
) -> Result<Option<(&'a AddonState, String)>, Error> {
    let (old, new) = (offer.state.channel(), offer.addon.channel.as_str());
    if old.is_empty() {
        // The other cluster may have addons that this one lacks, such as a second network.
        let siblings = || survey.offers.iter().filter(|it| it.addon.channel == new).map(|it| &it.state);
        if siblings().any(|sibling| canonical(sibling.channel()) == canonical(new)) {
            return Ok(None);
        }
        return Ok(siblings().find_map(|sibling| Some((sibling, other_cluster(sibling.channel(), new)?))));
    }
    if !offer.changes_channel() {
        return Ok(None);
    }
    let installed = declared::installed(cx, &offer.state, None).await?;
    let offered = declared::offered(cx, &offer.addon, options.verify_hashes).await?;
    let installed = Claim { channel: old, objects: installed.in_use.iter().collect() };
    let offered = Claim { channel: new, objects: offered.in_use.iter().collect() };
    Ok(conflict(&installed, &offered).map(|reason| (&offer.state, reason)))
}

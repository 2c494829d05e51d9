//! Is the addon due?

use crate::engine::model::{ApplyOptions, Cause, Decision, Offer, Survey};
use crate::error::{Error, ErrorKind};
use crate::policy::Drift;
use crate::state::{Listing, Note};

/// What a pass with these `options` does about the addon. `has_drifted` is false if nobody has looked.
pub(crate) fn decide(offer: &Offer, has_drifted: bool, options: &ApplyOptions) -> Decision {
    if offer.state.held().is_some() {
        return Decision::Held;
    }
    decide_without_hold(offer, has_drifted, options)
}

/// What a pass does about the addon once no hold is in its way.
pub(crate) fn decide_without_hold(offer: &Offer, has_drifted: bool, options: &ApplyOptions) -> Decision {
    let offered = offer.record();
    if let Some(error) = offer.unverified() {
        return Decision::Invalid(error.clone());
    }
    let reapplies = options.reapplies(&offer.addon.name);
    if let Some(skip) = skip_of(offer)
        && !reapplies
    {
        return Decision::Skipped(skip.failure.as_ref().map(|failure| {
            Error::new(ErrorKind::Unhealthy, format!("this release failed and was rolled back: {failure}"))
                .with_hint("Publish a fixed release, or try this one again with --reapply")
        }));
    }
    let cause = match difference(offer) {
        Some(cause) => cause,
        None if offer.has_moved() || options.take_over && offer.changes_channel() => Cause::Moved,
        None if reapplies => Cause::Reapply,
        None if has_drifted && offer.drift(options) == Drift::Correct => Cause::Drift,
        None if has_drifted => return Decision::Drifted,
        None if !offer.missing_pki.is_empty() => return Decision::Due(Cause::MissingPki),
        None => return Decision::Current,
    };
    let backing_off = options.backing_off.get(&offer.addon.name).filter(|(release, _)| release.same_release(&offered));
    // `--reapply` of the installed release is an explicit request, so it does not wait for a window or an approval.
    let delay = if cause == Cause::Reapply { None } else { offer.delay.clone() };
    match (offer.blocking_error(), delay, backing_off) {
        (Some(error), ..) => Decision::Invalid(error.clone()),
        (None, Some(delay), _) => Decision::Waiting(delay),
        (None, None, Some((_, error))) => Decision::BackingOff(error.clone()),
        (None, None, None) => Decision::Due(cause),
    }
}

/// The note of the rollback that keeps the offered release out.
pub(crate) fn skip_of(offer: &Offer) -> Option<&Note> {
    offer.state.skip.as_ref().filter(|skip| skip.skips(&offer.record(), offer.state.record.as_ref()))
}

/// Whether a hold or a rollback keeps the offered release out.
pub(crate) fn is_set_aside(offer: &Offer) -> bool {
    offer.state.held().is_some() || skip_of(offer).is_some()
}

/// Whether the offered release is still to come, now or later.
pub(crate) fn has_new_release(offer: &Offer) -> bool {
    difference(offer) == Some(Cause::NewRelease) && !is_set_aside(offer)
}

/// Why the offered release has to be applied: it differs from the record, or an earlier attempt is unfinished.
pub(crate) fn difference(offer: &Offer) -> Option<Cause> {
    let recorded = offer.state.record.as_ref();
    if offer.addon.is_due(recorded) || recorded.is_some_and(|record| !record.same_release(&offer.record())) {
        Some(Cause::NewRelease)
    } else if offer.state.pending.is_some() || offer.state.journal.open.is_some() {
        Some(Cause::Unfinished)
    } else {
        None
    }
}

/// Whether the note to skip a rolled-back release can be cleared, because the channel offers the installed release
/// again.
pub(crate) fn skip_has_ended(offer: &Offer) -> bool {
    offer.state.skip.is_some() && offer.blocking_error().is_none() && difference(offer).is_none()
}

/// Whether an approval can be cleared, because the channel offers another release. If it were kept, it would let the
/// approved release in unasked should that be offered again much later.
pub(crate) fn approval_has_ended(offer: &Offer) -> bool {
    offer.blocking_error().is_none()
        && offer.state.approval.as_ref().is_some_and(|approval| !approval.names(&offer.record()))
}

/// Whether the stored key is not the one that verifies the addon's channel now. That is so after a key was first given
/// or replaced, and with `--allow-unsigned`.
pub(crate) fn signer_has_changed(offer: &Offer) -> bool {
    let is_own_channel = offer.state.record.is_some() && !offer.changes_channel();
    is_own_channel && offer.addon.fault.is_none() && offer.state.signer != offer.signer()
}

/// What the addon's listing note should say, now that a channel offers it. If the addon has moved to another channel,
/// its record still names the old one. The note keeps a pass over the old channel from removing it as an orphan.
pub(crate) fn listing(offer: &Offer) -> Listing {
    let may_be_removed = offer.policy.as_ref().is_ok_and(|policy| policy.remove_orphan_after.is_some());
    // The question mark keeps anybody from reading the URL without its query.
    let own = format!("{}{}", offer.addon.channel, if offer.addon.has_query { "?" } else { "" });
    let mut also_in = offer.state.listing.also_in.clone();
    if may_be_removed && offer.state.record.is_some() && offer.changes_channel() {
        also_in.get_or_insert(own);
    }
    Listing { missed_since: None, also_in }
}

/// Whether one of the addon's notes is out of date.
pub(crate) fn has_outdated_notes(offer: &Offer) -> bool {
    skip_has_ended(offer)
        || approval_has_ended(offer)
        || signer_has_changed(offer)
        || offer.state.listing != listing(offer)
}

/// The offers that `options` ask for, or why the call must not go on.
pub(crate) fn chosen<'a>(survey: &'a Survey, options: &ApplyOptions) -> Result<Vec<&'a Offer>, Error> {
    let Survey { offers, unread, .. } = survey;
    // If a channel could not be read, an unknown name may be in that channel, and must not stop the others.
    let is_unknown = |name: &&String| unread.is_empty() && offers.iter().all(|offer| offer.addon.name != **name);
    if let Some(name) = options.only.iter().find(is_unknown) {
        let message = format!("no channel offers an addon named {name} to this cluster");
        let hint = "`channels status CHANNEL` lists those that are offered";
        return Err(Error::new(ErrorKind::NotFound, message).with_hint(hint));
    }
    Ok(offers.iter().filter(|offer| options.chooses(&offer.addon.name)).collect())
}

//! Keeping unsigned releases away from addons whose channels are signed.

use std::collections::HashMap;

use crate::channel::{Addon, canonical, sha256};
use crate::engine::model::{AddonState, Context, Offer};
use crate::error::{Error, ErrorKind};
use crate::source::{Channel, VerifyKey};
use crate::state::{Signer, Verb};

pub(crate) const SIGNED_HINT: &str =
    "Sign the channel, and give the key with --verify-key. To stop verifying this addon, pass --allow-unsigned";

const POLICY_HINT: &str = "Sign the channel with that key, or change verifyKey in the policy";

/// Verifies each offer with the key that the cluster has for it, by reading its channel again. `recorded` has
/// the installed addons, if some offer is new.
pub(super) async fn verify_with_stored_keys(
    cx: &Context,
    channels: &[Channel],
    recorded: &[AddonState],
    offers: &mut [Offer],
) {
    let installed = recorded.iter().chain(offers.iter().map(|offer| &offer.state));
    let signers: HashMap<_, _> =
        installed.filter_map(|it| Some((canonical(it.channel())?, it.signer.clone()?))).collect();
    let mut verified = HashMap::new();
    for offer in offers {
        let Some(RequiredKey { key, why, hint }) = required_key(offer, &signers, cx.sources.allows_unsigned) else {
            continue;
        };
        let addon = &mut offer.addon;
        let is_origin =
            |it: &&Channel| !it.is_in_memory() && canonical(&it.to_string()).as_ref() == Some(&addon.channel);
        let Some(channel) = channels.iter().rfind(is_origin) else { continue };
        let signed = channel.clone().verify_key(key.clone());
        let key = (addon.channel.clone(), key);
        if !verified.contains_key(&key) {
            let read = async {
                let fetched = cx.api.unless_cancelled(cx.sources.fetch(&signed)).await??;
                Ok::<_, Error>(fetched.select(cx.server_version().await?).addons)
            };
            verified.insert(key.clone(), read.await);
        }
        let cause = match &verified[&key] {
            Ok(signed) => match signed.iter().find(|it| it.name == addon.name && it.record() == addon.record()) {
                // The file may have changed between the two reads, so only the entry that was verified counts.
                Some(signed) if signed.namespace == addon.namespace => {
                    *addon = Addon { fault: addon.fault.take(), ..signed.clone() };
                    continue;
                }
                _ => Error::new(ErrorKind::Signature, "the channel changed while it was read").retryable(true),
            },
            Err(cause) => cause.clone(),
        };
        let error = Error::new(ErrorKind::Signature, format!("{why}, and {}", cause.message()));
        addon.fault.get_or_insert(error.retryable(cause.is_retryable()).with_hint(hint));
        offer.missing_pki.clear();
    }
}

/// A key that has yet to verify an offer.
struct RequiredKey {
    key: VerifyKey,
    why: &'static str,
    hint: &'static str,
}

/// The policy's key counts whatever the caller gives. Without one, a key that is forgotten on one node must not let an
/// unsigned release replace a signed one, so the key that verified the installed release counts. A new addon can
/// overwrite any object, so it needs the key of the others from its channel. `signers` has those, by channel.
fn required_key(offer: &Offer, signers: &HashMap<String, Signer>, allows_unsigned: bool) -> Option<RequiredKey> {
    let Offer { addon, state, policy, .. } = offer;
    if let Some(key) = policy.as_ref().ok().and_then(|policy| policy.verify_key.clone()) {
        let is_met = addon.signed_by.as_ref().is_some_and(|signer| key.includes(&sha256(signer)));
        return (!is_met).then_some(RequiredKey { key, why: "the policy has a key for it", hint: POLICY_HINT });
    }
    if addon.signed_by.is_some() || allows_unsigned {
        return None;
    }
    let (signer, why) = match state.record {
        Some(_) => (state.signer.as_ref(), "its installed release was signed"),
        None => (signers.get(&addon.channel), "its channel's other addons were signed"),
    };
    Some(RequiredKey { key: signer?.key(), why, hint: SIGNED_HINT })
}

/// Marks an unfinished upgrade that the present keys have not signed, so that it is not carried on. It may have begun
/// before a key was set, or under a key that has been retired since.
pub(crate) async fn mark_unsigned(cx: &Context, channels: &[Channel], state: &mut AddonState, offered: Option<&Addon>) {
    let Some(entry) = state.journal.open.as_ref().filter(|entry| entry.verb == Verb::Install && !entry.is_recheck)
    else {
        return;
    };
    // The addon may have moved to another channel since the upgrade began.
    let origins = [canonical(&state.journal.channel), offered.and_then(|addon| canonical(&addon.channel))];
    let is_origin =
        |channel: &&Channel| canonical(&channel.to_string()).is_some_and(|url| origins.contains(&Some(url)));
    if !channels.iter().any(|channel| is_origin(&channel)) {
        return;
    }
    let policy = cx.policy(None).await;
    let has_unknown_keys = policy.as_ref().is_err_and(|error| error.kind() == ErrorKind::Signature);
    let of_policy = policy.unwrap_or_default().of(&state.id.name).verify_key;
    let given = channels.iter().filter(is_origin).find_map(|channel| cx.sources.key_for(channel));
    let keys: Vec<_> = given.into_iter().chain(&of_policy).collect();
    let is_trusted = |signer: Option<String>| {
        !has_unknown_keys && keys.iter().all(|key| signer.as_ref().is_some_and(|it| key.includes(it)))
    };
    let offered = offered.filter(|addon| addon.record().same_manifest(&entry.to));
    if is_trusted(entry.signed_by.clone()) || is_trusted(offered.and_then(|it| it.signed_by.as_deref()).map(sha256)) {
        return;
    }
    state.unsigned = Some(entry.revision);
    cx.warn(format!(
        "addon {0}: its unfinished release is not carried on, as the key has not signed it. Publish a signed release, \
         or run `channels rollback {0}`",
        state.id
    ));
}

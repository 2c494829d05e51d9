//! Keeping unsigned releases away from addons whose channels are signed.

use std::collections::{BTreeMap, HashMap};

use crate::channel::{Addon, canonical};
use crate::engine::model::{AddonState, Context, Offer};
use crate::error::{Error, ErrorKind};
use crate::source::Channel;
use crate::state::{Verb, records};

pub(crate) const SIGNED_HINT: &str =
    "Sign the channel, and give the key with --verify-key. To stop verifying this addon, pass --allow-unsigned";

/// A key that is forgotten on one node must not let an unsigned release replace a signed one. So where no key is given,
/// an addon's channel is read again with the key that verified its installed release. A new addon can overwrite
/// any object, so it needs the key of the others from its channel. `home` has the annotations of `kube-system`.
pub(super) async fn verify_with_stored_keys(
    cx: &Context,
    channels: &[Channel],
    home: &BTreeMap<String, String>,
    offers: &mut [Offer],
) {
    let installed = records::in_home(home, cx.api.now());
    let installed = installed.iter().chain(offers.iter().map(|offer| &offer.state));
    let keys: HashMap<_, _> = installed
        .filter_map(|it| Some((it.signer.clone()?, canonical(it.channel())?)))
        .map(|(key, url)| (url, key))
        .collect();
    let mut verified = HashMap::new();
    for Offer { addon, state, .. } in offers {
        let is_origin =
            |it: &&Channel| !it.is_in_memory() && canonical(&it.to_string()).as_ref() == Some(&addon.channel);
        let signer = if state.record.is_some() { state.signer.as_ref() } else { keys.get(&addon.channel) };
        let (Some(signer), Some(channel)) = (signer, channels.iter().rfind(is_origin)) else { continue };
        if addon.signed_by.is_some() || cx.sources.allows_unsigned {
            continue;
        }
        let key = (addon.channel.clone(), signer.clone());
        if !verified.contains_key(&key) {
            let read = async {
                let signed = channel.clone().verify_key(signer.key());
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
        let why = match state.record {
            Some(_) => "its installed release was signed",
            None => "its channel's other addons were signed",
        };
        let error = Error::new(ErrorKind::Signature, format!("{why}, and {}", cause.message()));
        addon.fault.get_or_insert(error.retryable(cause.is_retryable()).with_hint(SIGNED_HINT));
    }
}

/// An upgrade may have begun before the key was set, or under a key that has been retired since.
pub(crate) fn mark_unsigned(cx: &Context, channels: &[Channel], state: &mut AddonState, offered: Option<&Addon>) {
    let Some(entry) = state.journal.open.as_ref().filter(|entry| entry.verb == Verb::Install && !entry.is_recheck)
    else {
        return;
    };
    // The addon may have moved to another channel since the upgrade began.
    let origins = [canonical(&state.journal.channel), offered.and_then(|addon| canonical(&addon.channel))];
    let is_origin =
        |channel: &&Channel| canonical(&channel.to_string()).is_some_and(|url| origins.contains(&Some(url)));
    let Some(key) = channels.iter().filter(is_origin).find_map(|channel| cx.sources.key_for(channel)) else { return };
    let was_signed = entry.signed_by.as_deref().is_some_and(|fingerprint| key.includes(fingerprint));
    if was_signed || offered.is_some_and(|addon| addon.record().same_manifest(&entry.to)) {
        return;
    }
    state.unsigned = Some(entry.revision);
    cx.warn(format!(
        "addon {0}: its unfinished release is not carried on, as the key has not signed it. Publish a signed release, \
         or run `channels rollback {0}`",
        state.id
    ));
}

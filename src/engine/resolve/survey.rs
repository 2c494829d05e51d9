//! Reading what the channels offer, and what the cluster has recorded of each offer.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::journal;
use crate::channel::{Addon, Record, canonical, dependency_errors};
use crate::cluster::{Api, HOME, Resource, each};
use crate::engine::model::{AddonId, AddonState, Context, Offer, Survey, Unread};
use crate::engine::rules::delay;
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::source::Channel;
use crate::state::{Unfinished, Verb, records};

/// Reads the channels, the server's version and the records. It fails only if the cluster does not answer.
pub(crate) async fn take(cx: &Context, channels: &[Channel]) -> Result<Survey, Error> {
    let fetches = cx.api.unless_cancelled(each(cx.api.concurrency(), channels, |channel| cx.sources.fetch(channel)));
    let (fetched, version, home, unfinished) =
        tokio::join!(fetches, cx.server_version(), records::annotations(&cx.api, HOME), journal::unfinished(cx));
    let (fetched, version, home) = (fetched?, version?, home?);
    let Unfinished { mut heads, orphans } = unfinished?;

    let mut addons = Vec::<Addon>::new();
    let mut places = BTreeMap::new();
    let mut unread = Vec::new();
    let mut out_of_range = HashSet::new();
    for (channel, file) in channels.iter().zip(fetched) {
        let file = match file {
            Ok(file) => file,
            Err(error) => {
                unread.push(Unread { url: canonical(&channel.to_string()).unwrap_or_default(), error });
                continue;
            }
        };
        let selected = file.select(version);
        selected.warnings.iter().for_each(|warning| cx.warn(warning));
        out_of_range.extend(selected.out_of_range);
        // As within one channel: of two addons with one name, the later wins if it differs.
        for addon in selected.addons {
            match *places.entry(addon.name.clone()).or_insert(addons.len()) {
                place if place == addons.len() => addons.push(addon),
                place if !addons[place].record().same_release(&addon.record()) => addons[place] = addon,
                _ => {}
            }
        }
    }

    out_of_range.retain(|name| !places.contains_key(name));
    for addon in &mut addons {
        for name in addon.depends_on.extract_if(.., |name| out_of_range.contains(name)) {
            let message = format!("it depends on {name}, which no channel offers for Kubernetes {version}");
            addon.fault.get_or_insert(
                Error::new(ErrorKind::Dependency, message).with_hint("Check the kubernetesVersion of both"),
            );
        }
    }

    // A name that is unknown may be in a channel that could not be read.
    if unread.is_empty() {
        for error in dependency_errors(&addons) {
            if let Some(&place) = error.addon().and_then(|name| places.get(name)) {
                addons[place].fault.get_or_insert(error);
            }
        }
    }

    let elsewhere: BTreeSet<_> =
        addons.iter().map(|addon| addon.namespace.clone()).filter(|namespace| namespace != HOME).collect();
    let (policy, read, missing_pki) = tokio::join!(
        cx.policy(Some(&home)),
        each(cx.api.concurrency(), &elsewhere, |namespace| records::annotations(&cx.api, namespace)),
        each(cx.api.concurrency(), &addons, |addon| missing_pki(&cx.api, addon)),
    );
    let mut annotations: BTreeMap<_, _> = elsewhere.into_iter().zip(read).collect();
    annotations.insert(HOME.into(), Ok(home.clone()));
    if let Err(error) = &policy {
        cx.warn(format!("no addon is upgraded or corrected, and a first install gets no patches: {error}"));
    }
    let now = cx.api.now();
    let offer = |(mut addon, missing_pki): (Addon, _)| {
        let known = annotations[&addon.namespace].as_ref();
        addon.fault = addon.fault.or(known.err().cloned());
        let id = AddonId::new(&addon.namespace, &addon.name);
        let state = AddonState::from_annotations(id, known.unwrap_or(&BTreeMap::new()), &home, now);
        let policy = policy.as_ref().map(|policy| policy.of(&addon.name)).map_err(Error::clone);
        Offer { missing_pki, policy, ..Offer::new(addon, state) }
    };
    let mut offers: Vec<_> = addons.into_iter().zip(missing_pki).map(offer).collect();
    find_moved(&cx.api, &mut offers).await?;
    Box::pin(verify_with_stored_keys(cx, channels, &mut offers)).await;
    let mut survey = Survey { unread, orphans, ..Survey::default() };
    // An addon that came from a channel which cannot be read is left alone. Another channel may offer an older release.
    for Offer { addon, state, .. } in &mut offers {
        state.journal = heads.remove(&state.id).unwrap_or_default();
        mark_unsigned(cx, channels, state, Some(addon));
        if let Some(url) = state.record.as_ref().and_then(Record::origin).filter(|url| survey.is_unread(url)) {
            let error = Error::new(
                ErrorKind::Dependency,
                format!("it is left alone, as it came from {url}, which cannot be read"),
            );
            addon.fault.get_or_insert(error.retryable(true).with_hint("Mend that channel, or stop giving it"));
        }
    }
    delay::assign(&mut offers, now);
    survey.offers = offers;
    let urls: HashSet<_> = channels.iter().filter_map(|channel| canonical(&channel.to_string())).collect();
    // A channel that cannot be read may still offer the addon, so its unfinished work is left alone too.
    // A canary or a wait for health under the policy goes on all the same, since it needs only the journal.
    heads.retain(|_, head| {
        let goes_on = |url: String| urls.contains(&url) && (!survey.is_unread(&url) || head.is_left_to_passes());
        canonical(&head.channel).is_some_and(goes_on)
    });
    for (id, journal) in heads {
        let annotations = records::annotations(&cx.api, &id.namespace).await?;
        let mut state = AddonState { journal, ..AddonState::from_annotations(id, &annotations, &home, now) };
        mark_unsigned(cx, channels, &mut state, None);
        survey.unfinished.push(state);
    }
    survey.unfinished.sort_by(|one, other| one.id.cmp(&other.id));
    Ok(survey)
}

pub(crate) const SIGNED_HINT: &str =
    "Sign the channel, and give the key with --verify-key. To stop verifying this addon, pass --allow-unsigned";

/// A key that is forgotten on one node must not let an unsigned release replace a signed one. So where no key is given,
/// an addon's channel is read again with the key that verified its installed release.
async fn verify_with_stored_keys(cx: &Context, channels: &[Channel], offers: &mut [Offer]) {
    let mut verified = HashMap::new();
    for Offer { addon, state, .. } in offers {
        let is_origin =
            |it: &&Channel| !it.is_in_memory() && canonical(&it.to_string()).as_ref() == Some(&addon.channel);
        let (Some(signer), Some(channel)) = (&state.signer, channels.iter().rfind(is_origin)) else { continue };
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
        let error =
            Error::new(ErrorKind::Signature, format!("its installed release was signed, and {}", cause.message()));
        addon.fault.get_or_insert(error.retryable(cause.is_retryable()).with_hint(SIGNED_HINT));
    }
}

/// An upgrade may have begun before the key was set, or under a key that has been retired since.
pub(crate) fn mark_unsigned(cx: &Context, channels: &[Channel], state: &mut AddonState, offered: Option<&Addon>) {
    let Some(entry) = state.journal.open.as_ref().filter(|entry| entry.verb == Verb::Install) else { return };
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

/// An addon without a record may have one in the Namespace that its entry used to name.
async fn find_moved(api: &Api, offers: &mut [Offer]) -> Result<(), Error> {
    let is_unrecorded = |offer: &Offer| {
        offer.state.record.is_none()
            && offer.state.hold.is_none()
            && offer.addon.fault.is_none()
            && !offer.addon.channel.is_empty()
    };
    if !offers.iter().any(is_unrecorded) {
        return Ok(());
    }
    let recorded = match records::all(api).await {
        Err(error) if error.kind() == ErrorKind::Forbidden => return Ok(()),
        other => other?,
    };
    for offer in offers.iter_mut().filter(|offer| is_unrecorded(offer)) {
        let offered = offer.addon.record();
        let earlier: Vec<_> = recorded.iter().filter(|other| other.is_of(&offer.addon.name, &offered)).collect();
        // Of several, there is no telling which was the last.
        if let [only] = earlier[..] {
            offer.state = only.clone();
        }
    }
    Ok(())
}

/// The Secret and the Issuer that `needsPKI` asks for.
pub(crate) fn pki_objects(addon: &str) -> [(Resource, ObjectRef); 2] {
    let object = |api_version: &str, kind: &str, plural: &str, name: &str| {
        let resource =
            Resource { api_version: api_version.into(), kind: kind.into(), plural: plural.into(), namespaced: true };
        (resource, ObjectRef::new(api_version, kind, Some(HOME), name))
    };
    [
        object("v1", "Secret", "secrets", &format!("{addon}-ca")),
        object("cert-manager.io/v1", "Issuer", "issuers", addon),
    ]
}

/// An object that cannot be read counts as missing. The attempt to create it then reports the real error.
async fn missing_pki(api: &Api, addon: &Addon) -> Vec<ObjectRef> {
    if !addon.needs_pki || addon.fault.is_some() {
        return Vec::new();
    }
    let look = async |(resource, id): (Resource, ObjectRef)| {
        let exists = matches!(api.metadata(&resource.path(&id)).await, Ok(Some(_)));
        (!exists).then_some(id)
    };
    each(2, pki_objects(&addon.name), look).await.into_iter().flatten().collect()
}

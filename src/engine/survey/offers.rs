//! Reading what the channels offer, and what the cluster has recorded of each offer.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::journal;
use super::signatures::{mark_unsigned, verify_with_stored_keys};
use crate::channel::{Addon, Record, canonical, dependency_errors};
use crate::cluster::{Api, Freshness, HOME, Resource, each};
use crate::engine::machine::delay;
use crate::engine::model::{AddonId, AddonState, Context, Offer, Survey, Unread};
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::source::Channel;
use crate::state::records;

/// Reads the channels, the server's version and the records. It fails only if the cluster does not answer.
pub(crate) async fn take(cx: &Context, channels: &[Channel]) -> Result<Survey, Error> {
    take_with(cx, channels, Freshness::Latest).await
}

/// As [`take`]. `freshness` says whether the journals may come from the API server's cache.
pub(crate) async fn take_with(cx: &Context, channels: &[Channel], freshness: Freshness) -> Result<Survey, Error> {
    let fetches = cx.api.unless_cancelled(each(cx.api.concurrency(), channels, |channel| cx.sources.fetch(channel)));
    let (fetched, version, home, unfinished) = tokio::join!(
        fetches,
        cx.server_version(),
        records::annotations(&cx.api, HOME),
        journal::unfinished(cx, freshness)
    );
    let (fetched, version, home) = (fetched?, version?, home?);
    let mut unfinished = unfinished?;

    let mut addons = Vec::<Addon>::new();
    let mut indexes = BTreeMap::new();
    let mut unread = Vec::new();
    let (mut sound, mut out_of_range) = (HashSet::new(), HashSet::new());
    for (channel, file) in channels.iter().zip(fetched) {
        let file = match file {
            Ok(file) => file,
            Err(error) => {
                unread.push(Unread { url: canonical(&channel.to_string()).unwrap_or_default(), error });
                continue;
            }
        };
        if file.is_sound() {
            sound.extend(canonical(&channel.to_string()));
        }
        let selected = file.select(version);
        selected.warnings.iter().for_each(|warning| cx.warn(warning));
        out_of_range.extend(selected.out_of_range);
        // As within one channel: of two addons with one name, the later wins if it differs.
        for addon in selected.addons {
            let index = *indexes.entry(addon.name.clone()).or_insert(addons.len());
            if index == addons.len() {
                addons.push(addon);
            } else if !addons[index].record().same_release(&addon.record()) {
                addons[index] = addon;
            }
        }
    }

    let stale_secrets = std::mem::take(&mut unfinished.stale_secrets);
    let mut survey = Survey { unread, stale_secrets, sound, out_of_range, ..Survey::default() };
    survey.dependencies = installed_dependencies(cx, &addons, &home, &survey).await?;
    mark_unmet_dependencies(&mut addons, &survey, version);

    let elsewhere: BTreeSet<_> =
        addons.iter().map(|addon| addon.namespace.clone()).filter(|namespace| namespace != HOME).collect();
    let (policy, read, missing_pki) = tokio::join!(
        cx.policy(Some(&home)),
        each(cx.api.concurrency(), &elsewhere, |namespace| records::annotations(&cx.api, namespace)),
        each(cx.api.concurrency(), &addons, |addon| missing_pki(&cx.api, addon)),
    );
    let mut annotations: BTreeMap<_, _> = elsewhere.into_iter().zip(read).collect();
    annotations.insert(HOME.into(), Ok(home.clone()));
    match &policy {
        // Going on would give up the unfinished releases, whose signatures cannot be checked.
        Err(error) if error.kind() == ErrorKind::Signature && error.is_retryable() => return Err(error.clone()),
        Err(error) if error.kind() == ErrorKind::Signature => cx.warn(format!("no addon is applied: {error}")),
        Err(error) => {
            cx.warn(format!("no addon is upgraded or corrected, and a first install gets no patches: {error}"))
        }
        Ok(_) => {}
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
    let recorded = if offers.iter().any(is_new) { all_recorded(cx, &home).await? } else { Vec::new() };
    find_moved(&recorded, &mut offers);
    Box::pin(verify_with_stored_keys(cx, channels, &recorded, &mut offers)).await;
    let states = offers.iter_mut().map(|offer| &mut offer.state).chain(&mut survey.dependencies);
    journal::assign_heads(cx, &mut unfinished, states.collect()).await?;
    // An addon that came from a channel which cannot be read is left alone. Another channel may offer an older release.
    for Offer { addon, state, .. } in &mut offers {
        mark_unsigned(cx, channels, state, Some(addon)).await;
        // A record has no password, so its channel is read with one that is given for the same server.
        if let Some(recorded) = &state.location
            && let Some(location) = channels.iter().find_map(|given| recorded.with_login_of(given.location()?))
        {
            state.location = Some(location);
        }
        if let Some(url) = state.record.as_ref().and_then(Record::origin).filter(|url| survey.is_unread(url)) {
            let error = Error::new(
                ErrorKind::Dependency,
                format!("it is left alone, as it came from {url}, which cannot be read"),
            );
            addon.fault.get_or_insert(error.retryable(true).with_hint("Mend that channel, or stop giving it"));
        }
    }
    survey.offers = offers;
    delay::assign(&mut survey, now);
    let urls: HashSet<_> = channels.iter().filter_map(|channel| canonical(&channel.to_string())).collect();
    // A dependency may have left one of these channels, too.
    let mut heads = unfinished.heads;
    heads.extend(survey.dependencies.iter().map(|addon| (addon.id.clone(), addon.journal.clone())));
    heads.retain(|_, head| head.needs_passes() && canonical(&head.channel).is_some_and(|url| urls.contains(&url)));
    for (id, journal) in heads {
        let annotations = records::annotations(&cx.api, &id.namespace).await?;
        let mut state = AddonState { journal, ..AddonState::from_annotations(id, &annotations, &home, now) };
        mark_unsigned(cx, channels, &mut state, None).await;
        survey.unoffered.push(state);
    }
    survey.unoffered.sort_by(|one, other| one.id.cmp(&other.id));
    Ok(survey)
}

/// The installed addons that `offered` ones depend on, and that are not offered themselves. protokube runs one command
/// for each channel, so a call does not see all of them. `home` has the annotations of `kube-system`.
async fn installed_dependencies(
    cx: &Context,
    offered: &[Addon],
    home: &BTreeMap<String, String>,
    survey: &Survey,
) -> Result<Vec<AddonState>, Error> {
    let mut names: BTreeSet<_> = offered.iter().flat_map(|addon| &addon.depends_on).collect();
    for addon in offered {
        names.remove(&addon.name);
    }
    let mut found = records::in_home(home, cx.api.now());
    if !names.iter().all(|name| found.iter().any(|addon| addon.id.name == **name)) {
        match records::all(&cx.api).await {
            Err(error) if error.kind() == ErrorKind::Forbidden => {}
            all => found = all?,
        }
    }
    // If its channel was given and cannot be read, it may offer a newer release, which has to come first.
    let is_unread = |addon: &AddonState| canonical(addon.channel()).is_some_and(|url| survey.is_unread(&url));
    found.retain(|addon| addon.record.is_some() && names.contains(&addon.id.name) && !is_unread(addon));
    Ok(found)
}

/// Gives a fault to each addon whose dependencies cannot be met.
fn mark_unmet_dependencies(addons: &mut [Addon], survey: &Survey, version: &semver::Version) {
    let indexes: HashMap<_, _> = addons.iter().enumerate().map(|(index, addon)| (addon.name.clone(), index)).collect();
    let is_installed = |name: &str| survey.dependencies.iter().any(|addon| addon.id.name == name);
    let is_out_of_range =
        |name: &str| survey.out_of_range.contains(name) && !indexes.contains_key(name) && !is_installed(name);
    for addon in addons.iter_mut() {
        for name in addon.depends_on.extract_if(.., |name| is_out_of_range(name)) {
            let message = format!("it depends on {name}, which no channel offers for Kubernetes {version}");
            let error = Error::new(ErrorKind::Dependency, message).with_hint("Check the kubernetesVersion of both");
            addon.fault.get_or_insert(error);
        }
    }
    // A name that is unknown may be in a channel that could not be read.
    for error in dependency_errors(addons.iter(), |name| is_installed(name) || !survey.unread.is_empty()) {
        if let Some(&index) = error.addon().and_then(|name| indexes.get(name)) {
            addons[index].fault.get_or_insert(error);
        }
    }
}

fn is_new(offer: &Offer) -> bool {
    offer.state.record.is_none()
        && offer.state.hold.is_none()
        && offer.addon.fault.is_none()
        && !offer.addon.channel.is_empty()
}

async fn all_recorded(cx: &Context, home: &BTreeMap<String, String>) -> Result<Vec<AddonState>, Error> {
    match records::all(&cx.api).await {
        Err(error) if error.kind() == ErrorKind::Forbidden => Ok(records::in_home(home, cx.api.now())),
        other => other,
    }
}

/// An addon without a record may have one in the Namespace that its entry used to name.
fn find_moved(recorded: &[AddonState], offers: &mut [Offer]) {
    for offer in offers.iter_mut().filter(|offer| is_new(offer)) {
        let offered = offer.addon.record();
        let earlier: Vec<_> = recorded.iter().filter(|other| other.is_of(&offer.addon.name, &offered)).collect();
        // Of several, there is no telling which was the last.
        if let [only] = earlier[..] {
            offer.state = only.clone();
        }
    }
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

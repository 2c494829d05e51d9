//! `status`: how each addon compares with its channel, how healthy it is, and how it last failed.

use std::collections::{BTreeMap, HashSet};

use crate::channel::{ADDON_LABEL, canonical};
use crate::cluster::{Class, each};
use crate::engine::Engine;
use crate::engine::execute::pipeline;
use crate::engine::machine::orphan::OrphanStep;
use crate::engine::machine::{canary, due};
use crate::engine::model::{
    AddonId, AddonState, ApplyOptions, Context, DEFAULT_CONCURRENCY, Decision, Deletion, Intent, Offer, StatusOptions,
    Survey,
};
use crate::engine::observe::health::{self, Checkup};
use crate::engine::observe::hosts::{self, Traces};
use crate::engine::observe::{pods, versions, webhooks};
use crate::engine::rules::configuration;
use crate::engine::survey::inventory::{self, Depth};
use crate::engine::survey::{self, declared, journal, orphans};
use crate::error::{Error, ErrorKind};
use crate::identity::{ObjectKey, ObjectRef};
use crate::report::{AddonStatus, Health, LastFailure, ObjectAdditions, State, Status};
use crate::source::Channel;
use crate::state::{Journal, UnreadChange};
use crate::text::{listed, printable, timestamp};

/// This limits memory, since each addon's revision is loaded while it is examined.
const ADDONS_AT_ONCE: usize = 4;

/// How many addons' names go into one label selector.
const NAMES_AT_ONCE: usize = 100;

/// An addon that is installed, on offer, or both.
struct KnownAddon {
    addon: AddonState,
    offer: Option<Offer>,
    state: State,
}

impl Engine {
    /// Tells where each addon stands, how healthy it is, and how it last failed. It writes nothing.
    ///
    /// An installed addon that is not offered in `channels` is compared with the channel that its record names. So
    /// `channels` may be empty.
    ///
    /// ```no_run
    /// # async fn example(engine: addon_channels::Engine) {
    /// let status = engine.status(&[]).await;
    /// let orphans = status.addons.iter().filter(|addon| addon.state == addon_channels::State::Orphaned);
    /// # }
    /// ```
    pub async fn status(&self, channels: &[Channel]) -> Status {
        self.status_with(channels, &StatusOptions::new()).await
    }

    /// As [`Engine::status`], for some addons only.
    pub async fn status_with(&self, channels: &[Channel], options: &StatusOptions) -> Status {
        let cx = self.context(DEFAULT_CONCURRENCY);
        let mut status = Status::default();
        match Box::pin(subjects(&cx, channels, options, &mut status.errors)).await {
            Ok(subjects) => Box::pin(describe_all(&cx, &subjects, options, &mut status)).await,
            Err(error) => status.errors.push(error),
        }
        Status { warnings: cx.warnings(), ..status }
    }
}

fn is_named(addon: &AddonId, name: &str) -> bool {
    name == addon.name || name.split_once('/') == Some((&addon.namespace, &addon.name))
}

fn is_chosen(addon: &AddonId, options: &StatusOptions) -> bool {
    options.only.is_empty() || options.only.iter().any(|name| is_named(addon, name))
}

async fn subjects(
    cx: &Context,
    channels: &[Channel],
    options: &StatusOptions,
    errors: &mut Vec<Error>,
) -> Result<Vec<KnownAddon>, Error> {
    let (given, recorded) = tokio::join!(survey::take(cx, channels), journal::all_addons(cx));
    let (given, mut strays) = (given?, recorded?);
    let mut offers: BTreeMap<_, _> = given.offers.into_iter().map(|offer| (offer.state.id.clone(), offer)).collect();
    strays.retain(|addon| {
        !offers.contains_key(&addon.id)
            && (addon.record.is_some() || addon.hold.is_some() || addon.journal.open.is_some())
    });
    let origin = |addon: &AddonState| canonical(addon.channel());

    let given_urls: HashSet<_> = channels.iter().filter_map(|channel| canonical(&channel.to_string())).collect();
    let mut read = given_urls.clone();
    // A requested name that is not known yet may be offered by any installed addon's channel, so all are read then.
    let is_known = |name: &String| strays.iter().map(|it| &it.id).chain(offers.keys()).any(|id| is_named(id, name));
    let are_known = options.only.iter().all(is_known);
    let mut others: BTreeMap<_, _> = strays
        .iter()
        .filter(|it| !are_known || is_chosen(&it.id, options))
        .filter_map(|it| Some((origin(it)?, [it.source()?])))
        .collect();
    others.retain(|url, _| !read.contains(url));
    let surveys = each(cx.api.concurrency(), others.values(), |channel| survey::take(cx, channel)).await;
    for (url, survey) in others.keys().zip(surveys) {
        let survey = survey?;
        match survey.errors().pop() {
            None => _ = read.insert(url.clone()),
            Some(error) if channels.is_empty() => errors.push(error),
            Some(error) => cx.warn(format!("some addons came from a channel that was not given: {}", error.message())),
        }
        for offer in survey.offers {
            let id = offer.state.id.clone();
            let is_asked_for =
                !offer.state.has_lost_query() && (channels.is_empty() || strays.iter().any(|addon| addon.id == id));
            // If several channels offer the addon, the one that it was installed from counts.
            if is_asked_for && (origin(&offer.state).as_ref() == Some(url) || !offers.contains_key(&id)) {
                offers.insert(id, offer);
            }
        }
    }

    strays.retain(|addon| is_chosen(&addon.id, options));
    offers.retain(|id, _| is_chosen(id, options));
    let mut subjects = BTreeMap::new();
    for addon in strays {
        // While a given channel cannot be read, the addon may be in that one.
        let is_read =
            |origin: String| given_urls.contains(&origin) || !addon.has_lost_query() && read.contains(&origin);
        let has_left = given.unread.is_empty() && origin(&addon).is_some_and(is_read);
        let state = match (has_left, addon.held().is_some()) {
            (true, _) => State::Orphaned,
            (false, true) => State::Held,
            (false, false) => State::Unknown,
        };
        subjects.insert(addon.id.clone(), KnownAddon { addon, offer: None, state });
    }
    for (id, offer) in offers {
        errors.extend(offer.addon.fault.clone().map(|fault| fault.in_addon(&id.name)));
        let decision = due::decide(&offer, false, &ApplyOptions::new());
        let open = offer.state.journal.open.as_ref().filter(|entry| entry.to.same_release(&offer.record()));
        let state = match decision {
            Decision::Current | Decision::Drifted => State::Current,
            Decision::Due(_) if open.is_some_and(|entry| entry.is_rolling_out()) => State::RollingOut,
            Decision::Due(_) if decision.delay(&offer).is_some() => State::Waiting,
            Decision::Due(_) | Decision::Invalid(_) | Decision::BackingOff(_) => State::Due,
            Decision::Waiting(_) => State::Waiting,
            Decision::Held => State::Held,
            Decision::Skipped(_) => State::Skipped,
        };
        subjects.insert(id, KnownAddon { addon: offer.state.clone(), offer: Some(offer), state });
    }
    errors.extend(given.unread.into_iter().map(|unread| unread.error));
    for name in options.only.iter().filter(|name| !subjects.keys().any(|id| is_named(id, name))) {
        let error = Error::new(ErrorKind::NotFound, format!("no addon named {name} is installed or on offer"));
        errors.push(error.with_hint("`channels status` lists those that are"));
    }
    Ok(subjects.into_values().collect())
}

async fn describe_all(cx: &Context, subjects: &[KnownAddon], options: &StatusOptions, all: &mut Status) {
    let labelled = Box::pin(labelled(cx, subjects)).await;
    let examine = async |subject: &KnownAddon| {
        let journal = journal::load(cx, &subject.addon.id).await.unwrap_or_default();
        (Box::pin(describe(cx, subject, &journal, &labelled)).await, Traces::of(&subject.addon, &journal, cx.api.now()))
    };
    let (described, traces): (Vec<_>, Vec<_>) = each(ADDONS_AT_ONCE, subjects, examine).await.into_iter().unzip();
    all.hosts = Box::pin(hosts::find(cx, &traces)).await;
    let mut declared: HashSet<_> = described.iter().flat_map(|(_, declared, _)| declared.iter().cloned()).collect();
    Box::pin(webhooks::warn_of_others(cx, &declared)).await;
    // What has moved to another addon is no leftover.
    if !options.only.is_empty() && described.iter().any(|(status, ..)| !status.leftovers.is_empty()) {
        for other in
            declared::addons(cx, &Survey::default()).await.iter().flatten().filter(|it| !is_chosen(&it.id, options))
        {
            let theirs = declared::installed(cx, other, None).await.unwrap_or_default();
            declared.extend(theirs.in_use.iter().map(ObjectRef::key));
        }
    }
    for (mut status, _, error) in described {
        all.errors.extend(error.map(|error| error.in_addon(&status.name)));
        status.leftovers.retain(|object| !declared.contains(&object.key()));
        all.addons.push(status);
    }
}

/// What bears the label of an installed addon, and that addon's name. When a release of kOps moves an addon to another
/// Namespace, nothing else tells of what it leaves running in the old one.
async fn labelled(cx: &Context, subjects: &[KnownAddon]) -> Vec<(ObjectRef, String)> {
    let installed = subjects.iter().filter(|it| it.addon.record.is_some()).map(|it| it.addon.id.name.as_str());
    let mut found = Vec::new();
    for names in installed.collect::<Vec<_>>().chunks(NAMES_AT_ONCE) {
        match cx.discovery.labelled(&cx.api, ADDON_LABEL, names).await {
            Ok((objects, _)) => found.extend(objects),
            // Few who may look at addons may list every kind.
            Err(failure) if failure.class == Class::Forbidden => break,
            Err(failure) => {
                cx.warn(format!("objects that only bear an addon's label are not shown: {}", failure.message))
            }
        }
    }
    // A controller makes these for a Service, with its labels and without naming an owner.
    found.retain(|(id, _)| !matches!(id.group_kind(), ("", "Endpoints")));
    found
}

/// The addon's current failure, if any.
fn failure(KnownAddon { addon, offer, state }: &KnownAddon) -> Option<String> {
    let unfinished = addon.journal.open.as_ref().and_then(|entry| entry.failure.as_deref());
    let of_offer = match (state, offer) {
        (State::Skipped, _) => addon.skip.as_ref().and_then(|skip| skip.failure.as_deref()),
        (State::Due, Some(offer)) => {
            let refused = addon.journal.refused.as_ref().filter(|refused| refused.release.names(&offer.record()));
            offer.blocking_error().map(Error::message).or(refused.and_then(|it| it.release.failure.as_deref()))
        }
        _ => None,
    };
    Some(printable(unfinished.or(of_offer)?).into_owned())
}

/// The newest failure in the addon's journal.
fn last_failure(addon: &AddonState, journal: &Journal) -> Option<LastFailure> {
    let told =
        |time: i64, message: &str| LastFailure { time: timestamp(time), message: printable(message).into_owned() };
    if let Some(refused) = &addon.journal.refused {
        return Some(told(refused.time, refused.release.failure.as_ref()?));
    }
    journal.entries().rev().find_map(|entry| Some(told(entry.time, entry.failure.as_ref()?)))
}

async fn note_of_state(cx: &Context, KnownAddon { addon, state, .. }: &KnownAddon) -> Option<String> {
    match state {
        State::Unknown if addon.has_lost_query() => {
            Some("its channel's URL has a query, which is not recorded: give that URL to `channels status`".into())
        }
        State::Orphaned if addon.listing.missed_since.is_some() => {
            let verdict = orphans::next_step(cx, addon).await;
            (verdict != OrphanStep::Stays).then(|| verdict.outlook(addon))
        }
        _ => None,
    }
}

/// What earlier upgrades have left for later.
async fn notes_of_journal(cx: &Context, addon: &AddonState, journal: &Journal) -> Vec<String> {
    let mut notes = Vec::new();
    for UnreadChange { workload, configuration, time } in &journal.body.unread {
        if matches!(pods::has_pod_from(cx, workload, *time).await, Ok(true)) {
            notes.push(format!("{workload}: {}", configuration::advice(&addon.id.name, configuration)));
        }
    }
    if journal.head.follow_up_of(addon.record.as_ref()).is_some_and(|it| it.has_postponed) {
        let waiting = listed(journal.body.postponed.iter().map(|it| &it.id), 5);
        notes.push(format!("{waiting}: due to be deleted by a later pass, once no running pod has a use for it"));
    }
    notes
}

/// Returns the addon's status, the objects that it declares, and any error that left the status incomplete.
async fn describe(
    cx: &Context,
    subject: &KnownAddon,
    journal: &Journal,
    labelled: &[(ObjectRef, String)],
) -> (AddonStatus, Vec<ObjectKey>, Option<Error>) {
    let KnownAddon { addon, offer, state } = subject;
    let delay = offer.as_ref().and_then(|offer| due::decide(offer, false, &ApplyOptions::new()).delay(offer));
    let terms = offer.as_ref().and_then(|offer| offer.policy.as_ref().ok()?.canary.as_ref());
    let mut status = AddonStatus {
        name: addon.id.name.clone(),
        namespace: addon.id.namespace.clone(),
        state: *state,
        installed: addon.record.clone(),
        offered: offer.as_ref().map(Offer::record),
        installed_version: None,
        offered_version: None,
        waiting: addon.held().map(Into::into).or(delay.as_ref().map(Into::into)),
        canary: addon.journal.open.as_ref().and_then(|entry| canary::status(entry, terms, cx.api.now())),
        health: Health::Unknown,
        reason: Some("it is not installed".into()),
        unhealthy: Vec::new(),
        notes: Vec::new(),
        failure: failure(subject),
        unfinished: addon.journal.open.as_ref().map(super::history::told),
        last_failure: last_failure(addon, journal),
        leftovers: Vec::new(),
        additions: Vec::new(),
    };
    let mut inventory = None;
    if addon.record.is_some() || addon.journal.open.is_some() {
        inventory = Some(Box::pin(inventory::of(cx, addon, offer.as_ref(), Depth::History)).await);
    }
    let releases = Box::pin(inventory::releases(cx, addon, offer.as_ref())).await.unwrap_or_default();
    [status.installed_version, status.offered_version] =
        Box::pin(versions::of(cx, addon, offer.as_ref(), journal, releases.first().map(|it| &*it.objects))).await;
    status.notes.extend(Box::pin(note_of_state(cx, subject)).await);
    let inventory = match inventory {
        None => return (status, Vec::new(), None),
        Some(Ok(inventory)) => inventory,
        Some(Err(error)) => {
            status.reason = Some(error.message().into());
            // An unknown inventory is reported, but is not an error.
            return (status, Vec::new(), Some(error).filter(|error| error.kind() != ErrorKind::NotFound));
        }
    };
    let Checkup { unhealthy, notes, error } = Box::pin(health::of(cx, &inventory)).await;
    let more = if unhealthy.len() > 1 { format!(" (and {} more)", unhealthy.len() - 1) } else { String::new() };
    status.health = unhealthy.first().map_or(Health::Healthy, |worst| worst.health);
    status.reason = unhealthy.first().map(|worst| format!("{}: {}{more}", worst.object, worst.reason));
    status.unhealthy = unhealthy;
    status.notes.extend(notes);
    status.notes.extend(Box::pin(notes_of_journal(cx, addon, journal)).await);

    let mut dropped: Vec<_> = inventory.outgoing.into_iter().chain(inventory.dropped).collect();
    if let Some(release) = inventory.release {
        // Helm's hooks are in the release, although they are not applied.
        let known: HashSet<_> = release.objects.iter().map(|object| object.id.key()).collect();
        let own = labelled.iter().filter(|(id, name)| *name == addon.id.name && !known.contains(&id.key()));
        dropped.extend(own.map(|(id, _)| id.clone()));
        let intents = vec![Intent::new(addon, release)];
        for planned in Box::pin(pipeline::preview(cx, intents, &Survey::default(), &ApplyOptions::new())).await {
            let previews = planned.set.changes.iter().filter_map(|one| Some((&one.object.id, one.preview.as_ref()?)));
            let added = previews.filter(|(_, preview)| !preview.additions.is_empty());
            status.additions =
                added.map(|(id, it)| ObjectAdditions { object: id.clone(), additions: it.additions.clone() }).collect();
            let deletions = planned.deletions.unwrap_or_default();
            let selected: HashSet<_> = deletions.iter().map(|deletion| deletion.candidate.id.key()).collect();
            dropped.retain(|id| !selected.contains(&id.key()));
            dropped.extend(deletions.into_iter().filter(Deletion::is_spared).map(|deletion| deletion.candidate.id));
        }
    }
    status.leftovers = existing(cx, &addon.id.name, dropped).await;
    (status, inventory.current.iter().map(ObjectRef::key).collect(), error)
}

async fn existing(cx: &Context, addon: &str, mut objects: Vec<ObjectRef>) -> Vec<ObjectRef> {
    objects.sort_by_key(ObjectRef::key);
    objects.dedup_by_key(|id| id.key());
    let mut found = each(cx.api.concurrency(), &objects, |id| cx.read(id)).await.into_iter();
    objects.retain(|_| match found.next() {
        Some(Ok(Some(live))) => live["metadata"]["deletionTimestamp"].is_null(),
        Some(Err(failure)) => {
            cx.warn(format!("what earlier revisions of {addon} left is not shown: {}", failure.message));
            false
        }
        _ => false,
    });
    objects
}

//! `status`: how each addon stands to its channel, and what the cluster tells of it.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use crate::channel::Location;
use crate::cluster::{Call, each};
use crate::engine::Engine;
use crate::engine::model::context::Context;
use crate::engine::model::options::{ApplyOptions, DEFAULT_CONCURRENCY};
use crate::engine::observe::health as checkup;
use crate::engine::resolve::survey::{self as survey, Offer};
use crate::error::Error;
use crate::report::{AddonStatus, LastFailure, Outcome, State, Status};
use crate::source::Channel;
use crate::state::records::{self, AddonState};
use crate::text::printable;

/// Each addon that is looked at has its revision in memory.
const ADDONS_AT_ONCE: usize = 4;

/// An addon that is installed, on offer, or both.
struct Subject {
    standing: AddonState,
    offer: Option<Offer>,
    state: State,
}

impl Engine {
    /// Tells where each addon stands, how healthy it is, and how it last failed. It writes nothing.
    ///
    /// An installed addon that `channels` do not offer is held against the channel that its record names, so they
    /// may be empty.
    ///
    /// ```no_run
    /// # async fn example(engine: addon_channels::Engine) {
    /// let status = engine.status(&[]).await;
    /// let orphans = status.addons.iter().filter(|addon| addon.state == addon_channels::State::Orphaned);
    /// # }
    /// ```
    pub async fn status(&self, channels: &[Channel]) -> Status {
        let (cx, mut status) = (self.context(DEFAULT_CONCURRENCY), Status::default());
        match Box::pin(subjects(&cx, channels, &mut status.errors)).await {
            Ok(subjects) => status.addons = Box::pin(describe(&cx, &subjects, &mut status.errors)).await,
            Err(error) => status.errors.push(error),
        }
        Status { warnings: cx.into_warnings(), ..status }
    }
}

async fn subjects(cx: &Context<'_>, channels: &[Channel], errors: &mut Vec<Error>) -> Result<Vec<Subject>, Error> {
    let (given, recorded) = tokio::join!(survey::take(cx, channels), records::all(&cx.api));
    let (given, recorded) = (given?, recorded?);
    let key = |standing: &AddonState| (standing.name.clone(), standing.namespace.clone());
    let mut offers: BTreeMap<_, _> = given.offers.into_iter().map(|offer| (key(&offer.standing), offer)).collect();
    let strays: BTreeMap<_, _> =
        recorded.into_iter().map(|one| (key(&one), one)).filter(|(key, _)| !offers.contains_key(key)).collect();

    let mut read: HashSet<_> = channels.iter().filter_map(|channel| identity(&channel.to_string())).collect();
    let urls = strays.values().filter_map(|standing| Some(&standing.record.as_ref()?.channel));
    let mut others: BTreeMap<_, _> = urls.filter_map(|url| Some((identity(url)?, [Channel::url(url)]))).collect();
    others.retain(|identity, _| !read.contains(identity));
    let surveys = each(cx.api.concurrency(), others.values(), |channel| survey::take(cx, channel)).await;
    for (identity, survey) in others.keys().zip(surveys) {
        let survey = survey?;
        match survey.unread.into_iter().next() {
            None => _ = read.insert(identity.clone()),
            Some(error) if channels.is_empty() => errors.push(error),
            Some(error) => cx.warn(format!("some addons came from a channel that was not given: {}", error.message())),
        }
        for offer in
            survey.offers.into_iter().filter(|offer| channels.is_empty() || strays.contains_key(&key(&offer.standing)))
        {
            // Of several offers, that of the channel which the addon came from counts.
            if origin(&offer.standing).as_ref() == Some(identity) || !offers.contains_key(&key(&offer.standing)) {
                offers.insert(key(&offer.standing), offer);
            }
        }
    }

    let mut subjects = BTreeMap::new();
    for (key, standing) in strays {
        // While a given channel cannot be read, the addon may be in that one.
        let has_left = given.unread.is_empty() && origin(&standing).is_some_and(|origin| read.contains(&origin));
        let state = match (has_left, standing.held) {
            (true, _) => State::Orphaned,
            (false, true) => State::Held,
            (false, false) => State::Unknown,
        };
        subjects.insert(key, Subject { standing, offer: None, state });
    }
    for (key, offer) in offers {
        errors.extend(offer.addon.fault.clone().map(|fault| fault.in_addon(&offer.addon.name)));
        subjects.insert(key, Subject { standing: offer.standing.clone(), state: state_of(&offer), offer: Some(offer) });
    }
    errors.extend(given.unread);
    Ok(subjects.into_values().collect())
}

/// The same for a channel however it is spelt: as a relative path, or with the password that a record leaves out.
fn identity(url: &str) -> Option<String> {
    Some(Location::parse(url).ok()?.absolute().to_string())
}

fn origin(standing: &AddonState) -> Option<String> {
    identity(&standing.record.as_ref()?.channel)
}

fn state_of(offer: &Offer) -> State {
    match offer.report(&ApplyOptions::new()).outcome {
        Outcome::Held => State::Held,
        Outcome::Skipped => State::Skipped,
        Outcome::Current if !offer.pki_due => State::Current,
        _ => State::Due,
    }
}

async fn describe(cx: &Context<'_>, subjects: &[Subject], errors: &mut Vec<Error>) -> Vec<AddonStatus> {
    let checkups = each(ADDONS_AT_ONCE, subjects, |subject| checkup::of(cx, &subject.standing, subject.offer.as_ref()));
    let (checkups, failures) = tokio::join!(checkups, last_failures(cx));
    // What has moved to another addon is no leftover.
    let declared: HashSet<_> = checkups.iter().flat_map(|checkup| checkup.declared.iter().cloned()).collect();
    let mut addons = Vec::new();
    for (Subject { standing, offer, state }, mut checkup) in subjects.iter().zip(checkups) {
        errors.extend(checkup.error.map(|error| error.in_addon(&standing.name)));
        checkup.leftovers.retain(|object| !declared.contains(&object.key()));
        addons.push(AddonStatus {
            name: standing.name.clone(),
            namespace: standing.namespace.clone(),
            state: *state,
            installed: standing.record.clone(),
            offered: offer.as_ref().map(|offer| offer.addon.record()),
            health: checkup.health,
            reason: checkup.reason,
            last_failure: failures.get(&standing.name).cloned(),
            leftovers: checkup.leftovers,
            additions: checkup.additions,
        });
    }
    addons
}

/// By addon. Events are a courtesy, so that they cannot be read only warns.
async fn last_failures(cx: &Context<'_>) -> HashMap<String, LastFailure> {
    let failure = |event: &Value| {
        let addon = event["metadata"]["annotations"]["channels/addon"].as_str()?;
        let time = event["lastTimestamp"].as_str().or(event["metadata"]["creationTimestamp"].as_str())?;
        let message = printable(event["message"].as_str()?).into_owned();
        Some((addon.to_owned(), LastFailure { time: time.into(), message }))
    };
    let listing = Call::get("/api/v1/events").query("fieldSelector", "source=channels,type=Warning,reason!=Drifted");
    let (mut failures, _) = cx.api.list_objects(listing, failure).await.unwrap_or_else(|failure| {
        cx.warn(format!("past failures are not shown, as Events cannot be listed: {}", failure.message));
        Default::default()
    });
    // The server gives all times in UTC, to the second, so they sort as text. Of one addon's, the last stays.
    failures.sort_by(|(_, one), (_, other)| one.time.cmp(&other.time));
    failures.into_iter().collect()
}

//! `remove`: deleting an addon's objects, under the guards of a prune, and then its record.

use std::collections::{BTreeSet, HashSet};

use crate::channel::RECORD_PREFIX;
use crate::cluster::{each, optional};
use crate::engine::Engine;
use crate::engine::model::context::Context;
use crate::engine::model::options::{DEFAULT_CONCURRENCY, RemoveOptions};
use crate::engine::prune::candidates::{self as candidates, Candidate, Wanted};
use crate::engine::prune::delete as prune;
use crate::engine::prune::other_addons::OtherAddons;
use crate::engine::resolve::inventory as contents;
use crate::engine::resolve::survey::{self as survey, Survey};
use crate::engine::rules::guards::Grounds;
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::report::{AddonReport, Event, Outcome, Report};
use crate::source::Channel;
use crate::state::records::{self, AddonState, Changes};

impl Engine {
    /// Deletes an addon's objects, then its revisions and its record. It spares all that a prune would: what another
    /// addon declares, what others wrote, and Namespaces, CRDs and volumes that no prune block names.
    ///
    /// ```no_run
    /// # async fn example(engine: addon_channels::Engine) -> Result<(), addon_channels::Error> {
    /// engine.remove("metrics-server.addons.k8s.io", &addon_channels::RemoveOptions::new()).await.into_result()?;
    /// # Ok(()) }
    /// ```
    pub async fn remove(&self, addon: &str, options: &RemoveOptions) -> Report {
        let mut cx = self.context(DEFAULT_CONCURRENCY);
        let outcome = async {
            let lock = cx.lock_unless(options.dry_run).await?;
            let outcome = Box::pin(remove(&cx, addon, options.dry_run)).await;
            lock.release().await;
            outcome
        };
        let outcome = outcome.await;
        cx.into_report(outcome)
    }
}

async fn remove(cx: &Context<'_>, addon: &str, dry_run: bool) -> Result<AddonReport, Error> {
    let standing = records::find(&cx.api, addon).await?;
    let survey = survey_recorded_channels(cx).await?;
    if survey.offers.iter().any(|offer| offer.addon.name == standing.name) {
        cx.warn(format!(
            "a channel still offers {}, so the next pass over that channel installs it again",
            standing.name
        ));
    }
    let moved = survey
        .offers
        .iter()
        .find(|offer| offer.addon.name == standing.name && offer.addon.namespace != standing.namespace);
    let mut candidates = match moved {
        Some(offer) => {
            cx.warn(format!("{} has moved to {}, so no object is deleted", standing.name, offer.addon.namespace));
            Vec::new()
        }
        None => candidates(cx, &standing).await.map_err(|error| error.in_addon(&standing.name))?,
    };

    let mut report =
        AddonReport::new(&standing.name, &standing.namespace, if dry_run { Outcome::Due } else { Outcome::Removed });
    report.installed.clone_from(&standing.record);
    let steps = async {
        prune::run(cx, &standing, &mut candidates, &OtherAddons::without(&survey, &standing), dry_run).await?;
        if dry_run { Ok(()) } else { forget(cx, &standing).await }
    };
    if let Err(error) = steps.await {
        report.fail(error);
    }
    report.objects = candidates.into_iter().filter_map(|candidate| candidate.report).collect();
    if !dry_run {
        cx.emit(Event::AddonFinished { report: &report });
    }
    Ok(report)
}

/// A channel that is gone for good is a common reason to remove an addon, so one that cannot be read only warns.
async fn survey_recorded_channels(cx: &Context<'_>) -> Result<Survey, Error> {
    let recorded = records::all(&cx.api).await?.into_iter().filter_map(|standing| standing.record);
    let urls: BTreeSet<_> = recorded.map(|record| record.channel).filter(|url| !url.is_empty()).collect();
    let mut survey = survey::take(cx, &urls.into_iter().map(Channel::url).collect::<Vec<_>>()).await?;
    for error in survey.unread.drain(..) {
        cx.warn(format!("other addons' objects are known only by their revisions and labels: {}", error.message()));
    }
    Ok(survey)
}

/// What any of the addon's revisions declared and still exists, and what its prune block selects.
async fn candidates(cx: &Context<'_>, standing: &AddonState) -> Result<Vec<Candidate>, Error> {
    let contents = contents::of(cx, standing).await.map_err(|error| match error.kind() {
        ErrorKind::NotFound => error.with_hint(format!(
            "Delete them by hand, then the record: kubectl annotate namespace {} {RECORD_PREFIX}{}-",
            standing.namespace, standing.name
        )),
        _ => error,
    })?;
    let mut objects = contents::of_all_revisions(cx, standing).await?;
    objects.extend(contents.objects);
    let wanted = Wanted { rules: contents.prune, kept: HashSet::new() };
    let mut candidates = candidates::of(cx, wanted).await?;
    for found in each(cx.api.concurrency(), objects, |id| candidate(cx, id)).await {
        candidates.extend(found?);
    }
    candidates::order(&mut candidates);
    Ok(candidates)
}

async fn candidate(cx: &Context<'_>, id: ObjectRef) -> Result<Option<Candidate>, Error> {
    let Some(resource) = cx.discovery.any_version(&cx.api, id.group(), &id.kind).await? else { return Ok(None) };
    let live = cx.api.metadata(&resource.path(&id)).await.map_err(|failure| Error::from(failure).on_object(&id))?;
    let grounds = Grounds { kind_is_named: false, claims_are_named: false, label_is_vouched_for: true };
    Ok(live.map(|_| Candidate { id, resource, grounds, selector: None, report: None }))
}

/// The record goes first: with it gone the addon is not installed, whatever becomes of its revisions.
async fn forget(cx: &Context<'_>, standing: &AddonState) -> Result<(), Error> {
    let name = &standing.name;
    let written = Changes::default()
        .record(name, None)
        .hold(name, false)
        .skip(name, None)
        .write(&cx.api, &standing.namespace)
        .await;
    optional(written).map_err(|failure| failure.while_("removing the record"))?;
    cx.revisions()
        .await?
        .delete_all(&cx.api, standing)
        .await
        .map_err(|failure| failure.while_("deleting the revisions"))
}

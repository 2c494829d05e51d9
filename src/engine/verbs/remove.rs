//! `remove`: deleting an addon's objects, under the guards of a prune, and then its record.

use std::collections::{BTreeSet, HashSet};

use crate::channel::RECORD_PREFIX;
use crate::cluster::{Writer, each, optional};
use crate::engine::Engine;
use crate::engine::model::{
    AddonId, AddonState, Candidate, Context, DEFAULT_CONCURRENCY, DataConsent, Deletion, RemoveOptions, Survey,
};
use crate::engine::prune::candidates::{self, Query};
use crate::engine::prune::{Data, OtherAddons, Pruner, known_only_by_labels};
use crate::engine::resolve::inventory::{self, Depth};
use crate::engine::resolve::{Locked, survey};
use crate::engine::rules::inventory::moved_to;
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::report::{AddonReport, Event, Outcome, Report};
use crate::source::Channel;
use crate::state::records::{self, Changes};

impl Engine {
    /// Deletes an addon's objects, then its revisions and its record. It spares all that a prune would: what another
    /// addon declares, what others wrote, and what holds data of a kind that no prune block names.
    ///
    /// ```no_run
    /// # async fn example(engine: addon_channels::Engine) -> Result<(), addon_channels::Error> {
    /// engine.remove("metrics-server.addons.k8s.io", &addon_channels::RemoveOptions::new()).await.into_result()?;
    /// # Ok(()) }
    /// ```
    pub async fn remove(&self, addon: &str, options: &RemoveOptions) -> Report {
        let cx = self.context(DEFAULT_CONCURRENCY);
        let outcome = async {
            if options.dry_run {
                return Box::pin(remove(&cx, None, &records::find(&cx.api, addon).await?)).await;
            }
            let (locked, addon) = Locked::with_addon(&cx, addon).await?;
            let outcome = Box::pin(remove(&locked.cx, Some(&locked.writer), &addon)).await;
            locked.release().await;
            outcome
        };
        Report::of_one(outcome.await, cx.warnings())
    }
}

/// Without a `writer`, it only tells what would be done.
async fn remove(cx: &Context, writer: Option<&Writer>, addon: &AddonState) -> Result<AddonReport, Error> {
    let AddonId { name, namespace } = &addon.id;
    let recorded = records::all(&cx.api).await?;
    let survey = survey_channels_of(cx, &recorded).await?;
    let mut deletions = Vec::new();
    if let Some(heir) = moved_to(addon, &recorded, &survey) {
        if !recorded.iter().any(|other| other.id == AddonId::new(heir, name)) {
            let error = Error::new(
                ErrorKind::Config,
                format!("its channel has moved it to {heir}, and its record has yet to follow"),
            );
            return Err(error.with_hint("Apply the channel, or take the addon out of it").in_addon(name));
        }
        cx.warn(format!("{name} is also recorded in {heir}, which keeps its objects, so no object is deleted"));
    } else {
        if survey.offers.iter().any(|offer| offer.addon.name == *name) {
            cx.warn(format!("a channel still offers {name}, so the next pass over that channel installs it again"));
        }
        deletions = Deletion::of_all(candidates(cx, addon, &survey).await.map_err(|error| error.in_addon(name))?);
    }

    let pruner = Pruner { cx, writer, others: OtherAddons::without(&survey, addon) };
    let mut outcome = pruner.delete_all(&addon.id, &mut deletions, Data::Delete).await;
    if let (Some(writer), Ok(())) = (writer, &outcome) {
        outcome = forget(cx, writer, &addon.id).await;
    }
    let mut report = AddonReport {
        installed: addon.record.clone(),
        objects: deletions.iter().filter_map(Deletion::report).collect(),
        ..AddonReport::new(name, namespace, if writer.is_some() { Outcome::Removed } else { Outcome::Due })
    };
    if let Err(error) = outcome {
        report.fail(error);
    }
    if writer.is_some() {
        cx.emit(Event::AddonFinished { report: &report });
    }
    Ok(report)
}

/// A channel that is gone for good is a common reason to remove an addon, so one that cannot be read only warns.
async fn survey_channels_of(cx: &Context, addons: &[AddonState]) -> Result<Survey, Error> {
    let urls: BTreeSet<_> = addons.iter().filter_map(|addon| Some(&addon.record.as_ref()?.channel)).collect();
    let channels: Vec<_> = urls.into_iter().filter(|url| !url.is_empty()).map(Channel::url).collect();
    let mut survey = survey::take(cx, &channels).await?;
    for error in survey.unread.drain(..) {
        cx.warn(known_only_by_labels(&error));
    }
    Ok(survey)
}

/// What any of the addon's releases declared and still exists, and what its prune block selects.
async fn candidates(cx: &Context, addon: &AddonState, survey: &Survey) -> Result<Vec<Candidate>, Error> {
    let AddonId { name, namespace } = &addon.id;
    let offer = survey.offers.iter().find(|offer| offer.state.id == addon.id);
    let by_hand =
        format!("Delete them by hand, then the record: kubectl annotate namespace {namespace} {RECORD_PREFIX}{name}-");
    let inventory = inventory::of(cx, addon, offer, Depth::History).await;
    let inventory = inventory
        .map_err(|error| if error.kind() == ErrorKind::NotFound { error.with_hint(by_hand) } else { error })?;
    let rules = inventory.release.as_ref().map(|release| release.prune.clone()).unwrap_or_default();
    let mut candidates = candidates::of(cx, Query { rules, kept: HashSet::new(), created: None }).await?;
    let declared: Vec<_> = inventory.in_use().chain(&inventory.dropped).collect();
    for found in each(cx.api.concurrency(), declared, |id| candidate(cx, id)).await {
        candidates.extend(found?);
    }
    candidates::order(&mut candidates);
    Ok(candidates)
}

async fn candidate(cx: &Context, id: &ObjectRef) -> Result<Option<Candidate>, Error> {
    let Some(resource) = cx.discovery.any_version(&cx.api, id.group(), &id.kind).await? else { return Ok(None) };
    let live = cx.api.metadata(&resource.path(id)).await.map_err(|failure| Error::from(failure).on_object(id))?;
    Ok(live.map(|_| Candidate { id: id.clone(), resource, selector: None, data: DataConsent::KindNotNamed }))
}

/// The record goes first: with it gone the addon is not installed, whatever becomes of its revisions.
async fn forget(cx: &Context, writer: &Writer, addon: &AddonId) -> Result<(), Error> {
    let written = Changes::default().state(&addon.name, &AddonState::default()).write(writer, &addon.namespace).await;
    optional(written).map_err(|failure| failure.while_("removing the record"))?;
    cx.revisions().await?.delete_all(writer, addon).await.map_err(|failure| failure.while_("deleting the revisions"))
}

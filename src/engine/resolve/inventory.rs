//! Which objects an installed addon has: by its revision, else by its channel, else by kOps' label.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::channel::ADDON_LABEL;
use crate::channel::PruneRule;
use crate::cluster::{Call, Class, Failure, Metadata, Resource, each};
use crate::engine::model::context::Context;
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::manifest::Object;
use crate::source::Channel;
use crate::state::records::AddonState;
use crate::state::revision::{Header, Revision};
use crate::state::revisions::{Revisions, Stored};

pub(crate) struct Contents {
    pub objects: Vec<ObjectRef>,
    /// The objects as declared; none if they were found by their label.
    pub manifests: Vec<Object>,
    pub prune: Vec<PruneRule>,
}

impl Contents {
    pub async fn declared(cx: &Context<'_>, objects: Vec<Object>, prune: Vec<PruneRule>) -> Self {
        let mut manifests = Vec::new();
        for object in objects {
            let resource = cx.discovery.any_version(&cx.api, object.id.group(), &object.id.kind).await;
            let is_cluster_scoped = resource.is_ok_and(|found| found.is_some_and(|found| !found.namespaced));
            manifests.push(if is_cluster_scoped { object.without_namespace() } else { object });
        }
        Self { objects: manifests.iter().map(|object| object.id.clone()).collect(), manifests, prune }
    }
}

pub(crate) async fn of(cx: &Context<'_>, standing: &AddonState) -> Result<Contents, Error> {
    let mut declared = None;
    if let Some(stored) = revisions(cx).await?.current(standing) {
        declared = load(cx, stored).await?;
    }
    if declared.is_none() {
        declared = from_channel(cx, standing).await;
    }
    Ok(match declared {
        Some(Revision { objects, prune, .. }) => Contents::declared(cx, objects, prune).await,
        None => Contents { objects: labelled(cx, &standing.name).await?, manifests: Vec::new(), prune: Vec::new() },
    })
}

/// Whatever any of the addon's stored revisions declares.
pub(crate) async fn of_all_revisions(cx: &Context<'_>, standing: &AddonState) -> Result<BTreeSet<ObjectRef>, Error> {
    let mut objects = BTreeSet::new();
    for stored in revisions(cx).await?.of(&standing.namespace, &standing.name) {
        if let Some(revision) = load(cx, stored).await? {
            objects.extend(Contents::declared(cx, revision.objects, Vec::new()).await.objects);
        }
    }
    Ok(objects)
}

/// Many who may look at a cluster may not read its Secrets.
async fn revisions(cx: &Context<'_>) -> Result<Arc<Revisions>, Error> {
    match cx.revisions().await {
        Err(failure) if failure.class == Class::Forbidden => {
            cx.warn(format!("going on without the stored revisions: {}", failure.message));
            Ok(Arc::default())
        }
        other => other.map_err(|failure| failure.while_("listing revisions")),
    }
}

/// A damaged revision must not make an addon impossible to look at or to remove.
async fn load(cx: &Context<'_>, stored: &Stored) -> Result<Option<Revision>, Error> {
    match stored.load(&cx.api).await {
        Err(error) if !error.is_retryable() => {
            let Header { addon, sequence, .. } = &stored.header;
            cx.warn(format!("addon {addon}: going on without revision {sequence}: {}", error.message()));
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// The recorded release, if the channel that the record names still offers it.
async fn from_channel(cx: &Context<'_>, standing: &AddonState) -> Option<Revision> {
    let record = standing.record.as_ref().filter(|record| !record.channel.is_empty())?;
    let fetched = cx.api.unless_cancelled(cx.engine.sources.fetch(&Channel::url(&record.channel))).await.ok()?.ok()?;
    let mut offered = fetched.select(cx.server_version().await.ok()?).addons.into_iter();
    let addon = offered
        .find(|addon| addon.name == standing.name && addon.fault.is_none() && addon.record().same_release(record))?;
    Some(Revision {
        objects: cx.manifest(&addon, true).await.ok()?,
        prune: addon.prune,
        rolling_update: addon.rolling_update,
    })
}

/// What carries the addon's label, but for what controllers made and labelled alike.
async fn labelled(cx: &Context<'_>, addon: &str) -> Result<Vec<ObjectRef>, Error> {
    let (resources, silent) =
        cx.discovery.deletable(&cx.api).await.map_err(|failure| failure.while_("listing kinds"))?;
    for version in silent {
        cx.warn(format!("{version} does not answer, so objects of its kinds were not looked for"));
    }
    let selector = format!("{ADDON_LABEL}={addon}");
    let mut objects = Vec::new();
    for listed in each(cx.api.concurrency(), &resources, |resource| list(cx, resource, &selector)).await {
        objects.extend(listed.map_err(|failure| failure.while_(&format!("listing what is labelled {selector}")))?);
    }
    if objects.is_empty() {
        let message = format!(
            "its objects are unknown: it has no revision, its channel no longer has the installed release, and nothing is labelled {selector}"
        );
        let hint = "`channels apply channel --reapply` adopts an addon that a channel offers";
        return Err(Error::new(ErrorKind::NotFound, message).with_hint(hint).in_addon(addon));
    }
    Ok(objects)
}

async fn list(cx: &Context<'_>, resource: &Resource, selector: &str) -> Result<Vec<ObjectRef>, Failure> {
    let own = |live: Metadata| {
        let is_made = live.owner_references.iter().any(|owner| owner.controller);
        (!is_made).then(|| ObjectRef::new(&resource.api_version, &resource.kind, live.namespace.as_deref(), &live.name))
    };
    match cx.api.list_metadata(Call::get(&resource.collection(None)).query("labelSelector", selector), own).await {
        Err(failure) if failure.class == Class::NotFound => Ok(Vec::new()),
        other => other,
    }
}

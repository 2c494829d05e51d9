//! What addons declare, for the sake of other addons: objects move between them, and two may declare the same one.

use std::collections::HashMap;
use std::sync::Arc;

use super::inventory::{self, Depth};
use super::journal;
use crate::channel::{Record, canonical};
use crate::cluster::each;
use crate::engine::model::{AddonState, Context, Declared, Offer, Place, Release, Share, Survey};
use crate::engine::rules::due;
use crate::engine::rules::kinds::NAMESPACE;
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;

fn declared(in_use: Vec<ObjectRef>, release: Option<Release>) -> Arc<Declared> {
    let by_key = |release: Release| release.applied().map(|object| (object.id.key(), object.clone())).collect();
    Arc::new(Declared { in_use, manifests: release.map(by_key) })
}

/// What the addon has in the cluster.
pub(crate) async fn installed(cx: &Context, addon: &AddonState, offer: Option<&Offer>) -> Result<Arc<Declared>, Error> {
    let read = async {
        let inventory = Box::pin(inventory::of(cx, addon, offer, Depth::Releases)).await?;
        Ok(declared(inventory.in_use().cloned().collect(), inventory.release))
    };
    cx.installed.get(addon.clone(), read).await
}

/// What its channel offers.
pub(crate) async fn offered(cx: &Context, offer: &Offer, verify_hash: bool) -> Result<Arc<Declared>, Error> {
    let read = async {
        let release = Box::pin(cx.release(&offer.addon, verify_hash)).await?;
        Ok(declared(release.ids().cloned().collect(), Some(release)))
    };
    cx.offered.get((offer.addon.name.clone(), offer.addon.record()), read).await
}

/// Every addon that has objects in the cluster. Without the right to list Namespaces, those that are offered.
pub(crate) async fn addons(cx: &Context, survey: &Survey) -> Result<Vec<AddonState>, Error> {
    let mut addons = match journal::all_addons(cx).await {
        Err(error) if error.kind() == ErrorKind::Forbidden => survey.offers.iter().map(|it| it.state.clone()).collect(),
        other => other?,
    };
    addons.retain(|addon| addon.record.is_some() || addon.journal.open.is_some());
    Ok(addons)
}

/// An installed addon that may declare the same objects as one that is being applied.
pub(crate) struct Neighbour {
    name: String,
    origin: Option<String>,
    /// Its place among the offers.
    position: Option<usize>,
    installed: Arc<Declared>,
    /// The release that it is to go to, and whether a hold or the policy keeps that out for now.
    next: Option<Arc<Declared>>,
    is_kept_back: bool,
}

/// The installed addons, apart from `own` and those that have left their channel.
pub(crate) async fn neighbours(
    cx: &Context,
    survey: &Survey,
    own: &[&AddonState],
    has_namespace: bool,
) -> Result<Vec<Neighbour>, Error> {
    let positions: HashMap<_, _> = survey.offers.iter().enumerate().map(|(at, it)| (&it.addon.name, at)).collect();
    let origin = |addon: &AddonState| addon.record.as_ref().and_then(Record::origin);
    let is_read = |url: &String| survey.offers.iter().any(|it| canonical(&it.addon.channel).as_ref() == Some(url));
    let mut others = addons(cx, survey).await?;
    others.retain(|other| {
        let is_near = has_namespace || own.iter().any(|addon| origin(addon) == origin(other));
        // A renamed addon leaves a record behind, and what that declares is no longer wanted.
        let is_wanted =
            positions.contains_key(&other.id.name) || is_near && !origin(other).is_some_and(|it| is_read(&it));
        is_wanted && own.iter().all(|addon| addon.id.name != other.id.name)
    });
    let read = async |other: &AddonState| {
        let position = positions.get(&other.id.name).copied();
        let offer = position.map(|position| &survey.offers[position]);
        let installed = match installed(cx, other, offer).await {
            Err(error) if error.is_retryable() => return Err(error),
            known => known.unwrap_or_default(),
        };
        let next = match offer.filter(|offer| due::difference(offer).is_some()) {
            Some(offer) => offered(cx, offer, true).await.ok(),
            None => None,
        };
        let is_kept_back = offer.is_some_and(|offer| offer.delay.is_some() || due::is_set_aside(offer));
        Ok(Neighbour { name: other.id.name.clone(), origin: origin(other), position, installed, next, is_kept_back })
    };
    each(cx.api.concurrency(), &others, read).await.into_iter().collect()
}

impl Neighbour {
    /// Its manifest of the object `id`, which `addon` declares and which is at `position` among the offers.
    pub fn share(&self, id: &ObjectRef, addon: &AddonState, position: Option<usize>) -> Option<Share> {
        let next = self.next.as_ref().and_then(|next| next.manifests.as_ref());
        let Some(installed) = &self.installed.manifests else {
            let object = next?.get(&id.key())?.clone();
            return Some(Share { addon: self.name.clone(), object, place: Place::NotYet });
        };
        let object = installed.get(&id.key())?.clone();
        // It is handing the object over.
        if !self.is_kept_back && next.is_some_and(|next| !next.contains_key(&id.key())) {
            return None;
        }
        let place = match self.position.zip(position) {
            Some((theirs, ours)) if theirs < ours => Place::Earlier,
            Some(_) => Place::Later,
            // Any other object has more likely moved from that channel to this one.
            None if id.group_kind() == NAMESPACE => Place::Unknown,
            None if self.origin == addon.record.as_ref().and_then(Record::origin) => Place::Unknown,
            None => return None,
        };
        Some(Share { addon: self.name.clone(), object, place })
    }
}

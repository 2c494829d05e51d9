//! What addons declare, for the sake of other addons: objects move between them, and two may declare the same one.

use std::collections::HashMap;
use std::sync::Arc;

use super::inventory::{self, Depth};
use super::journal;
use crate::channel::{Addon, RECORD_PREFIX};
use crate::cluster::{HOME, each};
use crate::engine::machine::due;
use crate::engine::model::{AddonId, AddonState, Context, Declared, Offer, Precedence, Release, Share, Survey};
use crate::error::{Error, ErrorKind};
use crate::identity::{ObjectKey, ObjectRef};
use crate::manifest::Object;
use crate::state::records;

fn declared(in_use: Vec<ObjectRef>, release: Option<Release>, unread: Option<Error>) -> Arc<Declared> {
    let by_key = |release: Release| release.applied().map(|object| (object.id.key(), object.clone())).collect();
    Arc::new(Declared { in_use, manifests: release.map(by_key), unread })
}

/// What the addon has in the cluster.
pub(crate) async fn installed(cx: &Context, addon: &AddonState, offer: Option<&Offer>) -> Result<Arc<Declared>, Error> {
    let read = async {
        let inventory = Box::pin(inventory::of(cx, addon, offer, Depth::Releases)).await?;
        Ok(declared(inventory.in_use().cloned().collect(), inventory.release, inventory.unread))
    };
    cx.installed.get(addon.clone(), read).await
}

/// What a channel's entry offers.
pub(crate) async fn offered(cx: &Context, entry: &Addon, verify_hash: bool) -> Result<Arc<Declared>, Error> {
    let read = async {
        let release = Box::pin(cx.release(entry, verify_hash)).await?;
        Ok(declared(release.ids().cloned().collect(), Some(release), None))
    };
    cx.offered.get((entry.name.clone(), entry.record()), read).await
}

/// What the addon's own channel offers. For an addon whose installed release is unknown, nothing comes closer to that.
pub(crate) async fn in_own_channel(cx: &Context, addon: &AddonState, verify_hash: bool) -> Option<Arc<Declared>> {
    let entry = inventory::entry_in_own_channel(cx, addon).await.ok()??;
    offered(cx, &entry, verify_hash).await.ok()
}

/// Every addon that has objects in the cluster. Without the right to list Namespaces, those that are offered or are
/// recorded in `kube-system`.
pub(crate) async fn addons(cx: &Context, survey: &Survey) -> Result<Vec<AddonState>, Error> {
    let mut addons = match journal::all_addons(cx).await {
        Err(error) if error.kind() == ErrorKind::Forbidden => {
            let mut addons = records::in_home(&records::annotations(&cx.api, HOME).await?, cx.api.now());
            addons.retain(|addon| survey.offers.iter().all(|offer| offer.state.id != addon.id));
            addons.into_iter().chain(survey.offers.iter().map(|offer| offer.state.clone())).collect()
        }
        other => other?,
    };
    addons.retain(|addon| addon.record.is_some() || addon.journal.open.is_some());
    Ok(addons)
}

/// The error for a deletion that has to wait, because `what` cannot be read.
pub(crate) fn put_off(what: &str, cause: &Error) -> Error {
    let message =
        format!("deleting is put off, as the object may have moved to {what} that cannot be read: {}", cause.message());
    Error::new(ErrorKind::Dependency, message)
        .retryable(true)
        .with_hint("Mend that, and the next run finishes this addon too")
}

/// The same, if it is the channel in the record of `other` that cannot be read.
pub(crate) fn put_off_for(other: &AddonId, cause: &Error) -> Error {
    let forget = format!("kubectl annotate namespace {} {RECORD_PREFIX}{}-", other.namespace, other.name);
    let hint = format!("Mend that channel. If it is no longer used, drop the record with `{forget}`");
    put_off(&format!("the addon {other}"), cause).with_hint(hint)
}

/// An installed addon that may declare the same objects as one that is being applied.
pub(crate) struct Neighbour {
    pub id: AddonId,
    pub installed: Arc<Declared>,
    /// Its place among the offers.
    position: Option<usize>,
    /// The release that it is due to get.
    next: Option<Arc<Declared>>,
    /// Whether a hold or the policy delays that release.
    is_kept_back: bool,
}

/// The installed addons of all channels, apart from `own`. Only the objects in `changing` matter.
pub(crate) async fn neighbours(
    cx: &Context,
    survey: &Survey,
    own: &[&AddonState],
    changing: &[ObjectKey],
    verify_hashes: bool,
) -> Result<Vec<Neighbour>, Error> {
    let mut others = addons(cx, survey).await?;
    let is_own = |other: &AddonState| own.iter().any(|addon| addon.is_same_addon(other));
    others.retain(|other| !is_own(other));
    let read = async |other: &AddonState| {
        let position = survey.offers.iter().position(|offer| offer.state.id == other.id);
        let offer = position.map(|position| &survey.offers[position]);
        let installed = match installed(cx, other, offer).await {
            Err(error) if error.is_retryable() => return Err(error),
            known => known.unwrap_or_default(),
        };
        let shares = installed.manifests.as_ref().is_some_and(|all| changing.iter().any(|key| all.contains_key(key)));
        if offer.is_none() && shares && has_left_its_channel(cx, other).await {
            return Ok(None);
        }
        let next = match offer {
            Some(offer) if due::difference(offer).is_some() => offered(cx, &offer.addon, verify_hashes).await.ok(),
            None if installed.manifests.is_none() => Box::pin(in_own_channel(cx, other, verify_hashes)).await,
            _ => None,
        };
        let is_kept_back = offer.is_some_and(|offer| offer.delay.is_some() || due::is_set_aside(offer));
        Ok(Some(Neighbour { id: other.id.clone(), position, installed, next, is_kept_back }))
    };
    each(cx.api.concurrency(), &others, read).await.into_iter().filter_map(Result::transpose).collect()
}

/// A renamed addon leaves a record behind. Its fields must not keep its successor from dropping them.
async fn has_left_its_channel(cx: &Context, addon: &AddonState) -> bool {
    matches!(inventory::own_channel(cx, addon).await, Ok(Some(all)) if all.iter().all(|entry| entry.name != addon.id.name))
}

impl Neighbour {
    /// Its manifest of the object `id`, which the addon at `position` among the offers declares too.
    pub fn share(&self, id: &ObjectRef, position: Option<usize>) -> Option<Share> {
        let addon = self.id.name.clone();
        let next = self.next.as_ref().and_then(|next| next.manifests.as_ref());
        let Some(installed) = &self.installed.manifests else {
            return Some(Share { addon, object: next?.get(&id.key())?.clone(), precedence: Precedence::NotYet });
        };
        let object = installed.get(&id.key())?.clone();
        // Its next release drops the object, so it is handing the object over.
        if !self.is_kept_back && next.is_some_and(|next| !next.contains_key(&id.key())) {
            return None;
        }
        let precedence = match self.position.zip(position) {
            Some((theirs, ours)) if theirs < ours => Precedence::Earlier,
            Some(_) => Precedence::Later,
            None => Precedence::Unknown,
        };
        Some(Share { addon, object, precedence })
    }

    /// The objects of its installed release and of its next.
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.next.iter().chain([&self.installed]).flat_map(|release| &release.manifests).flat_map(HashMap::values)
    }
}

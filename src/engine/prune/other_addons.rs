//! Finding out what the other addons declare, before anything is deleted. Objects move between addons, and
//! managedFields cannot tell whose they are, since all addons use the field manager `kops`.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::sync::OnceCell;

use crate::cluster::each;
use crate::engine::machine::due;
use crate::engine::model::{AddonId, AddonState, ChangeSet, Context, Offer, Release, Survey};
use crate::engine::rules::deletion::Declarations;
use crate::engine::survey::declared::{self, put_off};
use crate::error::{Error, ErrorKind};

/// The addons that may need an object which is about to be deleted. Nothing is read until there is something to delete.
pub(crate) struct OtherAddons<'a> {
    survey: &'a Survey,
    /// The releases being installed. They count instead of their addons' installed releases.
    arriving: Vec<Arc<ChangeSet>>,
    removed: Option<&'a AddonState>,
    /// The addon whose release has landed, and that deletes what it had put off.
    landed: Option<&'a AddonState>,
    verify_hashes: bool,
    declarations: OnceCell<Result<Declarations, Error>>,
}

impl<'a> OtherAddons<'a> {
    pub fn around(survey: &'a Survey, arriving: Vec<Arc<ChangeSet>>, verify_hashes: bool) -> Self {
        Self { survey, arriving, removed: None, landed: None, verify_hashes, declarations: OnceCell::new() }
    }

    /// For the deletions that `addon` has put off.
    pub fn after(survey: &'a Survey, addon: &'a AddonState, verify_hashes: bool) -> Self {
        Self { landed: Some(addon), ..Self::around(survey, Vec::new(), verify_hashes) }
    }

    /// For the removal of `addon`.
    pub fn without(survey: &'a Survey, addon: &'a AddonState) -> Self {
        Self { removed: Some(addon), ..Self::around(survey, Vec::new(), true) }
    }

    pub(super) fn release_of(&self, addon: &AddonId) -> Option<&Release> {
        self.arriving.iter().find(|set| set.intent.addon.id == *addon).map(|set| &set.intent.work.release)
    }

    pub(super) async fn declarations(&self, cx: &Context) -> Result<&Declarations, Error> {
        self.declarations.get_or_init(|| Box::pin(self.gather(cx))).await.as_ref().map_err(Error::clone)
    }

    /// Whether `other` is an addon that is being changed or removed, or an old record of one in another Namespace. Its
    /// installed release then protects nothing.
    fn is_changing(&self, other: &AddonState) -> bool {
        self.arriving.iter().map(|set| &set.intent.addon).chain(self.removed).any(|addon| addon.is_same_addon(other))
    }

    async fn gather(&self, cx: &Context) -> Result<Declarations, Error> {
        if let Some(unread) = self.survey.unread.first() {
            return Err(put_off("a channel", &unread.error));
        }
        let mut declarations = Declarations::default();
        for ChangeSet { intent, changes, .. } in self.arriving.iter().map(Arc::as_ref) {
            declarations.add(&intent.addon.id, intent.work.release.ids());
            let applied = changes.iter().filter_map(|change| Some((change.uid.clone()?, change.object.id.clone())));
            declarations.applied.extend(applied);
        }
        if let Some(addon) = self.removed {
            declarations.add(&addon.id, []);
        }

        let offers = &self.survey.offers;
        for offer in offers.iter().filter(|offer| offer.has_moved()) {
            declarations.add(&AddonId::new(&offer.addon.namespace, &offer.addon.name), []);
        }
        let mut recorded = declared::addons(cx, self.survey).await?;
        recorded.retain(|addon| !self.is_changing(addon));
        let inventories = each(cx.api.concurrency(), &recorded, |addon| {
            declared::installed(cx, addon, offers.iter().find(|offer| offer.state.id == addon.id))
        });
        let mut known = HashSet::new();
        for (addon, inventory) in recorded.iter().zip(inventories.await) {
            let inventory = inventory?;
            declarations.add(&addon.id, &inventory.in_use);
            if inventory.manifests.is_some() {
                known.insert(&addon.id);
                continue;
            }
            if let Some(cause) = &inventory.unread {
                return Err(declared::put_off_for(&addon.id, cause));
            }
            declarations.add_unknown(&addon.id);
            if let Some(next) = Box::pin(declared::in_own_channel(cx, addon, self.verify_hashes)).await {
                declarations.add(&addon.id, &next.in_use);
            }
        }

        // An object may be moving to an addon whose new release has not been applied yet, so offered releases count
        // too.
        let is_unread = |offer: &&Offer| due::difference(offer).is_some() || !known.contains(&offer.state.id);
        let is_rolled_back =
            |offer: &Offer| self.landed.is_some_and(|it| it.id == offer.state.id) && due::skip_of(offer).is_some();
        let offers = offers.iter().filter(|offer| !self.is_changing(&offer.state) && !is_rolled_back(offer));
        let offers: Vec<_> = offers.filter(is_unread).collect();
        let releases =
            each(cx.api.concurrency(), offers.clone(), |offer| declared::offered(cx, &offer.addon, self.verify_hashes));
        for (offer, release) in offers.into_iter().zip(releases.await) {
            let is_store_down = |error: &Error| error.is_retryable() && error.kind() != ErrorKind::HashMismatch;
            match release {
                Ok(release) => declarations.add(&offer.state.id, &release.in_use),
                // An up-to-date addon's objects already carry its label, which protects them.
                Err(error) if due::difference(offer).is_none() && !is_store_down(&error) => {}
                Err(error) => return Err(put_off(&format!("the addon {}", offer.addon.name), &error)),
            }
        }
        Ok(declarations)
    }
}

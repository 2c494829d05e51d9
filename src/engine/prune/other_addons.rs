//! Consulting the other addons before a deletion. Objects move between addons, and all of them write as `kops`.

use std::collections::BTreeSet;

use tokio::sync::OnceCell;

use crate::cluster::{Class, each};
use crate::engine::model::context::Context;
use crate::engine::model::release::Release;
use crate::engine::resolve::survey::{Offer, Survey};
use crate::engine::rules::guards::Declarations;
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::state::records::{self, AddonState};

/// The addons around those that are being changed. Nothing is read until there is something to delete.
pub(crate) struct OtherAddons<'a> {
    survey: &'a Survey,
    /// The addons whose installed releases no longer count, with what takes their place.
    changing: Vec<(AddonState, Vec<ObjectRef>)>,
    verify_hashes: bool,
    claims: OnceCell<Result<Declarations, Error>>,
}

impl<'a> OtherAddons<'a> {
    pub fn new(survey: &'a Survey, releases: &[Release], verify_hashes: bool) -> Self {
        let may_delete =
            releases.iter().any(|release| release.candidates.as_ref().is_none_or(|candidates| !candidates.is_empty()));
        let going_ahead = releases.iter().filter(|release| may_delete && !release.is_failed());
        let changing = going_ahead.map(|release| (release.standing.clone(), release.object_ids())).collect();
        Self { survey, changing, verify_hashes, claims: OnceCell::new() }
    }

    /// For the removal of `addon`.
    pub fn without(survey: &'a Survey, addon: &AddonState) -> Self {
        Self { survey, changing: vec![(addon.clone(), Vec::new())], verify_hashes: true, claims: OnceCell::new() }
    }

    pub async fn claims(&self, cx: &Context<'_>) -> Result<&Declarations, Error> {
        self.claims.get_or_init(|| Box::pin(self.gather(cx))).await.as_ref().map_err(Error::clone)
    }

    async fn gather(&self, cx: &Context<'_>) -> Result<Declarations, Error> {
        if let Some(error) = self.survey.unread.first() {
            return Err(put_off("a channel", error));
        }
        let is_changing = |other: &AddonState| self.changing.iter().any(|(own, _)| own.name == other.name);
        let mut claims = Declarations::default();
        for (standing, objects) in &self.changing {
            claims.add_addon(&standing.name, &standing.namespace);
            objects.iter().for_each(|object| claims.add_object(&standing.name, object));
        }

        let mut recorded = match records::all(&cx.api).await {
            Err(error) if error.kind() == ErrorKind::Forbidden => {
                self.survey.offers.iter().map(|offer| offer.standing.clone()).collect()
            }
            other => other?,
        };
        recorded.retain(|standing| !is_changing(standing));
        let installed = each(cx.api.concurrency(), &recorded, |standing| installed_objects(cx, standing)).await;
        let mut known = BTreeSet::new();
        for (standing, objects) in recorded.iter().zip(installed) {
            claims.add_addon(&standing.name, &standing.namespace);
            if let Some(objects) = objects? {
                objects.iter().for_each(|object| claims.add_object(&standing.name, object));
                known.insert(&standing.name);
            }
        }

        let mut offers: Vec<&Offer> = self.survey.offers.iter().collect();
        offers.retain(|offer| !is_changing(&offer.standing) && (offer.differs() || !known.contains(&offer.addon.name)));
        let offered = each(cx.api.concurrency(), offers.clone(), |offer| self.offered_objects(cx, offer)).await;
        for (offer, objects) in offers.into_iter().zip(offered) {
            claims.add_addon(&offer.addon.name, &offer.addon.namespace);
            match objects {
                Ok(objects) => objects.iter().for_each(|object| claims.add_object(&offer.addon.name, object)),
                // An addon that is up to date has put its labels on what it has, unless the store is merely down.
                Err(error)
                    if !offer.differs() && (!error.is_retryable() || error.kind() == ErrorKind::HashMismatch) => {}
                Err(error) => return Err(put_off(&format!("the addon {}", offer.addon.name), &error)),
            }
        }
        Ok(claims)
    }

    async fn offered_objects(&self, cx: &Context<'_>, offer: &Offer) -> Result<Vec<ObjectRef>, Error> {
        let objects = cx.manifest(&offer.addon, self.verify_hashes).await?;
        Ok(objects.into_iter().map(|object| object.id).collect())
    }
}

/// The objects of the addon's current revision, if it has one that can be read.
async fn installed_objects(cx: &Context<'_>, standing: &AddonState) -> Result<Option<Vec<ObjectRef>>, Error> {
    let revisions = match cx.revisions().await {
        Err(failure) if failure.class == Class::Forbidden => return Ok(None),
        other => other.map_err(|failure| failure.while_("listing revisions"))?,
    };
    let Some(stored) = revisions.current(standing) else { return Ok(None) };
    match stored.load(&cx.api).await {
        Ok(revision) => Ok(Some(revision.objects.into_iter().map(|object| object.id).collect())),
        Err(error) if error.is_retryable() => Err(error),
        Err(_) => Ok(None),
    }
}

fn put_off(what: &str, cause: &Error) -> Error {
    let message =
        format!("deleting is put off, as the object may have moved to {what} that cannot be read: {}", cause.message());
    Error::new(ErrorKind::Dependency, message)
        .retryable(true)
        .with_hint("Mend that, and the next run finishes this addon too")
}

//! From offers to releases: fetching, verifying and parsing their manifests.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::cluster::each;
use crate::engine::model::context::Context;
use crate::engine::model::release::Release;
use crate::engine::resolve::survey::Offer;
use crate::error::{Error, ErrorKind};
use crate::manifest::MAX_OBJECTS;
use crate::state::revision::Revision;

/// Each may be as large as the limit on a file.
const FILES_AT_ONCE: usize = 6;

/// A release for each offer, or why its file is bad. It fails as a whole only past the limit on objects.
pub(crate) async fn releases(
    cx: &Context<'_>,
    offers: &[&Offer],
    verify_hashes: bool,
) -> Result<Vec<Result<Release, Error>>, Error> {
    let count = AtomicUsize::new(0);
    let loaded = each(FILES_AT_ONCE, offers.to_vec(), |offer| release(cx, offer, verify_hashes, &count)).await;
    if count.into_inner() > MAX_OBJECTS { Err(too_many()) } else { Ok(loaded) }
}

async fn release(cx: &Context<'_>, offer: &Offer, verify_hashes: bool, count: &AtomicUsize) -> Result<Release, Error> {
    let addon = &offer.addon;
    addon.fault.clone().map_or(Ok(()), Err)?;
    if count.load(Ordering::Relaxed) > MAX_OBJECTS {
        return Err(too_many());
    }
    let objects = cx.manifest(addon, verify_hashes).await?;
    count.fetch_add(objects.len(), Ordering::Relaxed);
    let revision = Revision { objects, prune: addon.prune.clone(), rolling_update: addon.rolling_update };
    let mut release = Release::new(&offer.standing, addon.record(), addon.manifest.to_string(), revision);
    release.report.pki_due = offer.pki_due;
    Ok(release)
}

fn too_many() -> Error {
    Error::new(
        ErrorKind::InvalidFile,
        format!("the addons have more than {MAX_OBJECTS} objects, the limit for one pass"),
    )
    .with_hint("Take a few at a time, with --addon")
}

//! From offers to releases: fetching their manifests and patching them.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::patches::{self, Misfit};
use super::restarts;
use super::scope::{drop_stray_namespaces, served_kinds};
use crate::cluster::each;
use crate::engine::model::{Context, Offer, Release};
use crate::error::{Error, ErrorKind};
use crate::manifest::{MAX_OBJECTS, unserved};
use crate::policy::AddonPolicy;

/// Few, because each file may take 64 MiB.
const FILES_AT_ONCE: usize = 6;

/// The release of each offer, or why its file is bad. It fails as a whole only past the limit on objects.
pub(crate) async fn releases(
    cx: &Context,
    offers: &[&Offer],
    verify: bool,
) -> Result<Vec<Result<Release, Error>>, Error> {
    let count = AtomicUsize::new(0);
    let loaded = each(FILES_AT_ONCE, offers.to_vec(), |offer| release(cx, offer, verify, &count)).await;
    if count.into_inner() > MAX_OBJECTS { Err(too_many()) } else { Ok(loaded) }
}

async fn release(cx: &Context, offer: &Offer, verify: bool, count: &AtomicUsize) -> Result<Release, Error> {
    if let Some(error) = offer.blocking_error() {
        return Err(error.clone());
    }
    if count.load(Ordering::Relaxed) > MAX_OBJECTS {
        return Err(too_many());
    }
    let mut release = cx.release(&offer.addon, verify).await?;
    count.fetch_add(release.objects.len(), Ordering::Relaxed);
    // The answers are remembered. Asking now lets the server work while larger manifests are still being parsed.
    served_kinds(cx, &release.objects).await;
    for object in &release.objects {
        if let Some(caveat) = object.hook().and_then(|hook| hook.caveat()) {
            cx.warn(format!("{}: {caveat}", object.id));
        }
    }
    let no_policy = AddonPolicy::default();
    let policy = offer.policy.as_ref().unwrap_or(&no_policy);
    if !policy.patches.is_empty() {
        drop_stray_namespaces(cx, vec![&mut release]).await;
        release = Box::pin(patches::apply(cx, release, policy, Misfit::Fails)).await?;
    }
    if let Some((id, flaw)) = unserved(release.applied()).into_iter().next() {
        return Err(flaw.into_error(&release.origin).on_object(id));
    }
    if policy.restarts_on_config_change {
        Box::pin(restarts::mark(cx, &offer.state, &mut release)).await?;
    }
    let unhooked: BTreeSet<_> = release.unpatched.iter().filter(|it| it.is_left_out()).map(|it| it.id.key()).collect();
    for id in release.ids().filter(|id| unhooked.contains(&id.key())) {
        cx.warn(format!("{id}: it is a Helm hook that would be left out, but a patch of the policy has it applied"));
    }
    for rule in &policy.ignore {
        for path in rule.unset_in(&release.objects) {
            let (name, target) = (&offer.addon.name, &rule.target);
            cx.warn(format!("addon {name}: the policy ignores {path} in {target}, which this release does not have"));
        }
    }
    Ok(release)
}

fn too_many() -> Error {
    let message = format!("the addons have more than {MAX_OBJECTS} objects, the limit for one pass");
    Error::new(ErrorKind::InvalidFile, message).with_hint("Take a few at a time, with --addon")
}

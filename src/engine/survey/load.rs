//! From offers to releases: fetching their manifests and patching them.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

use super::patches::{self, Misfit};
use super::scope::{drop_stray_namespaces, served_kinds};
use super::{inventory, journal};
use crate::channel::sha256;
use crate::cluster::each;
use crate::engine::model::{AddonState, Context, Offer, Release};
use crate::engine::rules::configuration::{contents, is_configuration, read_by, restart_mark, set_restart_mark};
use crate::error::{Error, ErrorKind};
use crate::identity::{ObjectKey, ObjectRef};
use crate::manifest::{MAX_OBJECTS, Object, unserved};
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
        Box::pin(mark_restarts(cx, &offer.state, &mut release)).await?;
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

/// Marks the workloads whose configuration differs from the installed release's. The others keep the mark they had.
///
/// This is the policy's `restartOnConfigChange`. The mark is on the pod template, so a new one restarts the pods. It
/// becomes part of the release, so the revision stores it and a rollback restores the old one.
async fn mark_restarts(cx: &Context, addon: &AddonState, release: &mut Release) -> Result<(), Error> {
    let Some(recorded) = &addon.record else { return Ok(()) };
    let installed = match journal::revisions(cx).await?.current(addon) {
        Some(stored) => inventory::load(cx, stored).await?,
        None => None,
    };
    let installed: Option<HashMap<_, _>> =
        installed.as_ref().map(|it| it.applied().map(|it| (it.id.key(), it)).collect());
    let before = async |id: &ObjectRef| match &installed {
        Some(installed) => Ok(installed.get(&id.key()).map(|object| object.value()).unwrap_or_default()),
        None => Ok::<Value, Error>(cx.read(id).await?.unwrap_or_default()),
    };
    let mut changed: Vec<ObjectKey> = Vec::new();
    let is_upgrade = !recorded.same_release(&release.record);
    for object in release.applied().filter(|object| is_upgrade && is_configuration(&object.id)) {
        let mut started_with = vec![before(&object.id).await?];
        // Pods may also have started with the configuration of an upgrade that has not landed.
        if addon.journal.open.is_some() {
            started_with.extend(cx.read(&object.id).await?);
        }
        if started_with.iter().any(|earlier| contents(earlier) != contents(&object.value())) {
            changed.push(object.id.key());
        }
    }
    // A digest of the contents would let anybody who may read pods test guesses at a Secret.
    let record = &release.record;
    let new_mark = sha256(format!("{} {} {}", record.id, record.manifest_hash, record.patches_digest).as_bytes());
    for object in &mut release.objects {
        let read = read_by(object);
        if read.is_empty() {
            continue;
        }
        let earlier = before(&object.id).await?;
        let is_changed = read.iter().any(|id| changed.contains(&id.key()));
        if let Some(mark) = if is_changed { Some(&new_mark[..16]) } else { restart_mark(&earlier) } {
            let mut manifest = object.value();
            set_restart_mark(&mut manifest, mark);
            *object = Object::from_value(manifest)?;
        }
    }
    Ok(())
}

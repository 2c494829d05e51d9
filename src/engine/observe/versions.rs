//! The versions by which people know an addon's releases.

use serde_json::Value;

use crate::engine::model::{AddonState, Context, Offer};
use crate::identity::ObjectRef;
use crate::manifest::Object;
use crate::state::Journal;
use crate::text::{printable, shortened};

/// The installed and the offered version: what the channel's entry says, or else the tag of the main image.
/// `installed` has the objects of the installed release, if they are known.
pub(crate) async fn of(
    cx: &Context,
    addon: &AddonState,
    offer: Option<&Offer>,
    journal: &Journal,
    installed: Option<&[Object]>,
) -> [Option<String>; 2] {
    let is_installed = offer.zip(addon.record.as_ref()).is_some_and(|(it, record)| it.record().same_manifest(record));
    let named = offer.and_then(|offer| offer.addon.version.clone());
    let mut entries =
        journal.entries().filter(|it| addon.record.as_ref().is_some_and(|record| it.to.same_manifest(record)));
    let mut old = if is_installed { named.clone() } else { None };
    old = old.or_else(|| entries.find_map(|entry| entry.version.clone()));
    old = old.or_else(|| tag(&main_workload(installed?)?.value()));
    let Some(offer) = offer.filter(|offer| offer.addon.fault.is_none()) else { return [old, None].map(shown) };
    if is_installed {
        return [old.clone(), old].map(shown);
    }
    let offered = Box::pin(cx.release(&offer.addon, false)).await.unwrap_or_default().objects;
    let workload = main_workload(&offered);
    // A release that kOps has installed is stored nowhere, so its version is read from the live workload.
    if addon.record.is_some()
        && journal.head.open.is_none()
        && installed.is_none()
        && let Some(workload) = workload
    {
        old = old.or(cx.read(&workload.id).await.ok().flatten().as_ref().and_then(tag));
    }
    [old, named.or_else(|| tag(&workload?.value()))].map(shown)
}

fn shown(version: Option<String>) -> Option<String> {
    Some(printable(&shortened(&version?, 80)).into_owned())
}

/// An agent on every Node comes before its controllers, and `coredns` before `coredns-autoscaler`.
fn main_workload(objects: &[Object]) -> Option<&Object> {
    let rank = |id: &ObjectRef| match id.group_kind() {
        ("apps", "DaemonSet") => Some((0, id.name.len())),
        ("apps", "Deployment" | "StatefulSet") => Some((1, id.name.len())),
        _ => None,
    };
    objects.iter().filter(|object| rank(&object.id).is_some()).min_by_key(|object| rank(&object.id))
}

fn tag(workload: &Value) -> Option<String> {
    let image = workload["spec"]["template"]["spec"]["containers"][0]["image"].as_str()?;
    let name = image.split('@').next()?.rsplit('/').next()?;
    Some(name.split_once(':')?.1.into())
}

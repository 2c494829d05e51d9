//! What an object has beyond a fresh install.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::channel::RECORD_PREFIX;
use crate::cluster::Resource;
use crate::engine::model::Context;
use crate::engine::object::desired::Desired;
use crate::engine::object::dry_run::DryRun;
use crate::engine::rules::kinds::is_allocated;
use crate::manifest::{LAST_APPLIED, read_json};
use crate::ownership::{
    BOOKKEEPER, FieldsEntry, Indexed, Path, Segment, Shape, beyond, entries_of, filled, lookup, spelt, undeclared,
    with_keys, with_visible_nulls, without,
};
use crate::report::Addition;
use crate::text::printable;

/// Compares `live` with a dry run of a fresh install, which tells defaults from additions.
pub(crate) async fn of(cx: &Context, resource: &Resource, desired: &Desired, live: &Value) -> Vec<Addition> {
    let entries = entries_of(live).unwrap_or_default();
    let mut shape = Shape::of(&entries);
    // Where the manifest has `{}` or `[]` and something is still in it, that part is not atomic, and its content is not
    // the manifest's.
    let is_struct = |path: &Path| lookup(&desired.manifest, path).is_some_and(Value::is_object);
    let (structs, lists): (Vec<_>, Vec<_>) = filled(live, &desired.manifest, &shape).into_iter().partition(is_struct);
    structs.iter().for_each(|path| shape.open(path));
    let manifest = &without(&desired.manifest, &lists);
    let shown = with_visible_nulls(live);
    let undeclared = undeclared(&shown, manifest, &shape);
    if undeclared.is_empty() {
        return Vec::new();
    }
    let dry_run = DryRun::new(&cx.api, resource, &desired.manifest);
    let usual = match dry_run.fresh_install().await.unwrap_or_default() {
        Some(fresh) => with_uid_of(live, &fresh),
        // Without a fresh install, remove the undeclared parts in a dry run: whatever the server puts back is a
        // default.
        None => dry_run.update(live, &without(live, &undeclared)).await.ok(),
    };
    let mut parts = match &usual {
        Some(usual) => beyond(&shown, &with_keys(manifest, usual, &shape).0, &with_visible_nulls(usual), &shape),
        // No dry run worked, so count a part as an addition only if another field manager owns it.
        None => undeclared.into_iter().filter(|path| !owners(&entries, path).is_empty()).collect(),
    };
    let stored = Indexed::new(live);
    parts.retain(|path| {
        let is_servers_own = stored.get(path).is_some_and(|value| is_allocated(&dry_run.id, path, value));
        !is_servers_own && !is_host_networks_port(path, &stored) && !is_bookkeeping(path, &entries)
    });
    let addition =
        |path: &Path| Addition { path: printable(&spelt(path)).into_owned(), owners: owners(&entries, path) };
    parts.iter().map(addition).collect()
}

fn owners(entries: &[FieldsEntry], path: &Path) -> Vec<String> {
    let holders = entries.iter().filter(|entry| entry.fields.has_under(path) && !entry.role().is_installer());
    Vec::from_iter(holders.map(|entry| printable(&entry.manager).into_owned()).collect::<BTreeSet<_>>())
}

/// Returns `fresh` with the UID of `live` throughout, since the server copies a Job's UID into its labels and selector.
fn with_uid_of(live: &Value, fresh: &Value) -> Option<Value> {
    let Some((theirs, ours)) = fresh["metadata"]["uid"].as_str().zip(live["metadata"]["uid"].as_str()) else {
        return Some(fresh.clone());
    };
    read_json(fresh.to_string().replace(theirs, ours).as_bytes()).ok()
}

/// Whether this is a `hostPort` in a pod spec with `hostNetwork`. Servers before 1.28 default it in the template, and
/// later ones in each pod.
fn is_host_networks_port(path: &[Segment], live: &Indexed<'_>) -> bool {
    let [pod @ .., _, _, _, _, Segment::Field(name)] = path else { return false };
    name == "hostPort" && live.get(pod).is_some_and(|pod| pod["hostNetwork"] == true)
}

/// Whether this is an annotation in which kubectl, kOps or we keep state. Those are not worth reporting.
fn is_bookkeeping(path: &Path, entries: &[FieldsEntry]) -> bool {
    let [_, map, Segment::Field(key)] = &path[..] else { return false };
    *map == Segment::field("annotations")
        && (key == LAST_APPLIED || key.starts_with(RECORD_PREFIX) || owners(entries, path) == [BOOKKEEPER])
}

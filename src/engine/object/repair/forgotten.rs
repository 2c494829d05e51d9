//! Finding the fields that an earlier release declared but managedFields do not record, by reading its manifest.
//!
//! There are four ways for that to happen. An edit that is undone with kubectl leaves the field with kubectl. A restore
//! from a backup may lose all managedFields entries. Any write drops the entries whose API version is no longer served.
//! And an apply never records an empty list whose items have keys.

use serde_json::Value;

use crate::cluster::Failure;
use crate::engine::object::dry_run::DryRun;
use crate::manifest::{Object, addresses, without_addresses};
use crate::ownership::{
    APPLIER, FieldSet, FieldsEntry, Indexed, Path, Role, Segment, Shape, entries_of, fields_of, has_ours, last_applied,
    still_as_installed, unowned_empty_lists, with_keys,
};

/// Whether [`entry`] could learn anything from the manifests of earlier releases.
pub(crate) fn needs_previous(live: &Value, manifest: &Value) -> bool {
    entries_of(live).is_some_and(|entries| {
        !has_ours(&entries)
            || !unowned_empty_lists(live, manifest, &entries).is_empty()
            || !undeclared_edits(manifest, &entries).is_empty()
    })
}

/// What people have set with kubectl, and neither we own nor `manifest` declares.
fn undeclared_edits(manifest: &Value, entries: &[FieldsEntry]) -> FieldSet {
    let mut edited = fields_of(entries, |entry| entry.role() == Role::Editor && entry.manager.starts_with("kubectl"));
    if edited.is_empty() {
        return edited;
    }
    let (declared, installed) = (Indexed::new(manifest), fields_of(entries, |entry| entry.role().is_installer()));
    // A release may drop the count of pods for the sake of an autoscaler, and the count then has to stay.
    let replicas = ["spec", "replicas"].map(Segment::field);
    edited.take(|path| !declared.mentions(path) && !installed.contains(path) && *path != replicas)
}

/// Those of the edits that have left a whole part just as one of the `previous` releases has it, defaults included, and
/// that the release changes.
async fn undone_edits(
    dry_run: &DryRun<'_>,
    live: &Value,
    previous: &[Object],
    entries: &[FieldsEntry],
) -> Result<FieldSet, Failure> {
    let mut edits = undeclared_edits(dry_run.manifest, entries);
    // After an unfinished upgrade, somebody may have restored a dropped field to keep the addon running. Such an edit
    // stays, unless the server refuses the apply.
    if edits.is_empty() || previous.len() > 1 && dry_run.apply().await.is_ok() {
        return Ok(FieldSet::default());
    }
    // Each install gets node ports of its own.
    let comparable = |object: &Value| Indexed::owning(without_addresses(object, &addresses(object)));
    let stored = comparable(live);
    let is_in = |fresh: &Indexed<'_>, path: &Path| {
        fresh.mentions(path) && stored.mentions(path) && fresh.get(path) == stored.get(path)
    };
    let mut undone = Vec::new();
    for earlier in previous.iter().filter_map(|earlier| at_this_version(dry_run, earlier.value())) {
        if let Some(fresh) = dry_run.with(&earlier).fresh_install().await?.as_ref().map(comparable) {
            undone.extend(edits.roots().into_iter().filter(|path| is_in(&fresh, path)));
        }
    }
    if !undone.is_empty()
        && let Some(fresh) = dry_run.fresh_install().await?.as_ref().map(comparable)
    {
        undone.retain(|path| !is_in(&fresh, path));
    }
    let undone = FieldSet::from_iter(undone);
    Ok(edits.take(|path| undone.covers(path)))
}

/// An earlier `manifest` with the present `apiVersion`, or `None` if that makes it the present manifest. A field that
/// another version spells differently is not found in the live object, and so proves nothing.
pub(crate) fn at_this_version(dry_run: &DryRun<'_>, mut manifest: Value) -> Option<Value> {
    manifest.as_object_mut()?.insert("apiVersion".into(), dry_run.id.api_version.as_str().into());
    (manifest != *dry_run.manifest && manifest["metadata"].is_object()).then_some(manifest)
}

/// Builds a managedFields entry in our name for the forgotten fields that still have their declared values.
pub(super) async fn entry(
    dry_run: &DryRun<'_>,
    live: &Value,
    previous: &[Object],
    entries: &[FieldsEntry],
) -> Result<FieldsEntry, Failure> {
    let mut fields = undone_edits(dry_run, live, previous, entries).await?;
    for manifest in previous.iter().map(Object::value) {
        let declared = Indexed::owning(with_keys(&manifest, live, &Shape::of(entries)).0);
        let mut lists: FieldSet = unowned_empty_lists(live, dry_run.manifest, entries).into_iter().collect();
        fields = fields.union(&lists.take(|path| declared.has(path)));
        if !has_ours(entries) {
            fields = fields.union(&installed_by(dry_run, live, manifest, entries).await?);
        }
    }
    if fields.is_empty()
        && let Some(applied) = last_applied(live)
    {
        fields = applied_by_kubectl(dry_run, live, applied, entries).await?;
    }
    Ok(FieldsEntry::new(APPLIER, "Update", &dry_run.id.api_version, fields))
}

/// The fields that the last-applied annotation shows to be the addon's, beyond those that rule 3 finds. Other tools
/// write that annotation too, so it proves nothing about a field that one of them owns.
async fn applied_by_kubectl(
    dry_run: &DryRun<'_>,
    live: &Value,
    applied: Value,
    entries: &[FieldsEntry],
) -> Result<FieldSet, Failure> {
    if !entries.iter().any(|entry| entry.role().may_be_installer()) {
        let held = fields_of(entries, |_| true);
        return Ok(installed_by(dry_run, live, applied, entries).await?.take(|path| !held.has_under(path)));
    }
    // A stored atomic struct may have more fields than were declared. Only a dry run can tell whether those are
    // defaults.
    let ambiguous = fields_of(entries, |entry| entry.role() == Role::Ambiguous);
    let (then, now, stored) = (Indexed::new(&applied), Indexed::new(dry_run.manifest), Indexed::new(live));
    let mut doubtful = ambiguous.clone().take(|path| {
        let differs = then.get(path).is_some_and(|declared| declared.is_object() && stored.get(path) != Some(declared));
        differs && !ambiguous.has_below(path) && !now.mentions(path)
    });
    if doubtful.is_empty() {
        return Ok(FieldSet::default());
    }
    let installed = installed_by(dry_run, live, applied.clone(), entries).await?;
    Ok(doubtful.take(|path| installed.contains(path)))
}

/// The fields that `manifest` declares, and whose values in `live` are those that a fresh install would have.
async fn installed_by(
    dry_run: &DryRun<'_>,
    live: &Value,
    manifest: Value,
    entries: &[FieldsEntry],
) -> Result<FieldSet, Failure> {
    let Some(manifest) = at_this_version(dry_run, manifest) else { return Ok(FieldSet::default()) };
    let fresh = dry_run.with(&manifest).fresh_install().await?;
    Ok(still_as_installed(live, &manifest, fresh.as_ref(), entries))
}

//! Asking the server who owns an object's fields, and at which API versions.

use serde_json::Value;

use super::forgotten;
use crate::cluster::{Call, Class, Discovery, Failure};
use crate::engine::model::PlanInputs;
use crate::engine::object::dry_run::{Bisection, DryRun, Validator};
use crate::identity::group_of;
use crate::manifest::Object;
use crate::ownership::{
    APPLIER, BOOKKEEPER, FieldSet, FieldsEntry, Indexed, Ownership, Path, Role, Shape, as_found, difference,
    entries_of, fields_of, is_stored_as, is_string_map, last_applied, leaves, owners_step, undeclared, without,
};

/// Works out who owns the fields of `live`.
pub(crate) async fn read(
    dry_run: &DryRun<'_>,
    discovery: &Discovery,
    live: &Value,
    inputs: &PlanInputs,
) -> Result<Ownership, Failure> {
    let Some(mut entries) = entries_of(live) else { return Ok(Ownership::default()) };
    if entries.is_empty() {
        entries = entries_of(&dry_run.apply_nothing().await?).unwrap_or_default();
    }
    if inputs.keeps_keys_of(live) {
        return Ok(Ownership { entries: as_found(entries), ..Ownership::default() });
    }
    let previous = inputs.declared_before();
    let has_installer = entries.iter().any(|entry| entry.role().is_installer());
    let lost_releases = if has_installer { Vec::new() } else { previous.iter().map(Object::value).collect() };
    let has_lost_owners = !entries.iter().any(|entry| entry.role().may_be_installer());
    Box::pin(forgotten::entry(dry_run, live, previous, &entries)).await?.add_to(&mut entries);
    let mut dead_versions = Vec::new();
    for version in entries.iter().map(|entry| entry.api_version.clone()).collect::<Vec<_>>() {
        let is_served = version == dry_run.id.api_version
            || group_of(&version) == dry_run.id.group()
                && discovery.resource(dry_run.api, &version, &dry_run.id.kind).await?.is_some();
        if !is_served {
            dead_versions.push(version);
        }
    }
    let mut ownership = Ownership { entries, dead_versions, has_lost_owners, lost_releases, ..Ownership::default() };
    ownership.respelt = Box::pin(respelt(dry_run, discovery, live, &ownership)).await?;
    Ok(ownership)
}

/// Finds the parts of `live` that an installer owns under another API version's field names.
///
/// Only the server knows how the fields of two versions correspond. So this removes undeclared parts in dry runs, and
/// checks whether the installer's entry at the other version loses a field as a result.
async fn respelt(
    dry_run: &DryRun<'_>,
    discovery: &Discovery,
    live: &Value,
    ownership: &Ownership,
) -> Result<Vec<Path>, Failure> {
    let shape = Shape::of(&ownership.entries);
    let mut entries = ownership.entries.clone();
    entries.retain(|entry| !ownership.dead_versions.contains(&entry.api_version));
    let evidence = last_applied_elsewhere(dry_run, discovery, live, &entries, &shape).await?;
    let has_evidence = evidence.is_some();
    if let Some(entry) = evidence {
        entry.add_to(&mut entries);
    }
    let mut foreign = fields_of(&entries, |it| it.role().is_installer() && it.api_version != dry_run.id.api_version);
    let stored = Indexed::new(live);
    foreign.take(|path| stored.has(path));
    if foreign.is_empty() {
        return Ok(Vec::new());
    }
    let is_other = |entry: &FieldsEntry| {
        !entry.role().is_installer()
            && entry.manager != BOOKKEEPER
            && !(has_evidence && entry.role() == Role::Ambiguous)
    };
    let others_alone = fields_of(&entries, is_other).difference(&foreign);
    let mut search = Bisection::new(undeclared(live, dry_run.manifest, &shape));
    while dry_run.has_budget()
        && let Some(group) = search.next()
    {
        let mut steps = difference(live, &without(live, &group));
        steps.push(owners_step(&entries));
        let after = match dry_run.patch(&steps.into()).await {
            Ok(after) => entries_of(&after).unwrap_or_default(),
            Err(failure) if failure.class == Class::Invalid => Vec::new(),
            Err(failure) => return Err(failure),
        };
        let installer_loses = !foreign.difference(&fields_of(&after, |entry| entry.role().is_installer())).is_empty();
        if !installer_loses {
            continue;
        }
        let others_lose = !others_alone.difference(&fields_of(&after, is_other)).is_empty();
        // `after` is empty if the server refused the patch or dropped all managedFields. That says nothing about the
        // part, so its contents are searched instead.
        match &group[..] {
            [part] if after.is_empty() || others_lose || is_string_map(part) => {
                let inside = stored.get(part).map(|value| shape.parts(part, value)).unwrap_or_default();
                search.resume(inside.into_iter().map(|(path, _)| path).collect());
            }
            _ => search.narrow(group),
        }
    }
    Ok(search.found)
}

/// If kubectl last applied the object at another API version, builds an entry in our name at that version. It holds the
/// fields that still have the values which kubectl applied.
async fn last_applied_elsewhere(
    dry_run: &DryRun<'_>,
    discovery: &Discovery,
    live: &Value,
    entries: &[FieldsEntry],
    shape: &Shape,
) -> Result<Option<FieldsEntry>, Failure> {
    let DryRun { api, id, .. } = dry_run;
    if !entries.iter().any(|entry| entry.role() == Role::Ambiguous) {
        return Ok(None);
    }
    let Some(applied) = last_applied(live) else { return Ok(None) };
    let version = applied["apiVersion"].as_str().unwrap_or_default();
    if version == id.api_version || group_of(version) != id.group() {
        return Ok(None);
    }
    let Some(resource) = discovery.resource(api, version, &id.kind).await? else { return Ok(None) };
    let then = Indexed::owning(api.object(Call::get(&resource.path(id))).await?);
    let declared = Indexed::new(&applied);
    let is_proven = |path: &Path| declared.get(path).zip(then.get(path)).is_some_and(|(a, b)| is_stored_as(a, b));
    let fields: FieldSet = leaves(&applied, &[], shape).into_iter().filter(is_proven).collect();
    Ok(Some(FieldsEntry::new(APPLIER, "Update", version, fields)))
}

//! Asking the server who owns an object's fields, and at which API versions.

use serde_json::Value;

use crate::cluster::{Class, Discovery, Failure};
use crate::engine::object::dry_run::DryRun;
use crate::identity::group_of;
use crate::ownership::{BOOKKEEPER, Entry, History, Path, Shape, entries_of, fields_of, lookup, undeclared, without};

pub(crate) async fn read(dry_run: &DryRun<'_>, discovery: &Discovery, live: &Value) -> Result<History, Failure> {
    let Some(mut entries) = entries_of(live) else { return Ok(History::default()) };
    if entries.is_empty() {
        entries = entries_of(&dry_run.apply_nothing().await?).unwrap_or_default();
    }
    let mut dead_versions = Vec::new();
    for version in entries.iter().map(|entry| entry.api_version.clone()).collect::<Vec<_>>() {
        let is_served = version == dry_run.id.api_version
            || group_of(&version) == dry_run.id.group()
                && discovery.resource(dry_run.api, &version, &dry_run.id.kind).await?.is_some();
        if !is_served {
            dead_versions.push(version);
        }
    }
    let mut history = History { entries, dead_versions, ..History::default() };
    history.respelt = respelt(dry_run, live, &history).await?;
    Ok(history)
}

/// Only the server knows how two versions' fields correspond. So each undeclared part is removed in a dry run, to
/// see whether an installer's entry at the other version loses a field by it.
async fn respelt(dry_run: &DryRun<'_>, live: &Value, history: &History) -> Result<Vec<Path>, Failure> {
    let is_elsewhere = |entry: &Entry| {
        entry.api_version != dry_run.id.api_version && !history.dead_versions.contains(&entry.api_version)
    };
    let mut foreign = fields_of(&history.entries, |entry| entry.role().is_installer() && is_elsewhere(entry));
    foreign.take(|path| lookup(live, path).is_some());
    if foreign.is_empty() {
        return Ok(Vec::new());
    }
    let is_other = |entry: &Entry| !entry.role().is_installer() && entry.manager != BOOKKEEPER;
    let others_alone = fields_of(&history.entries, is_other).difference(&foreign);
    let mut found = Vec::new();
    for part in undeclared(live, dry_run.manifest, &Shape::of(&history.entries)) {
        let after = match dry_run.update(live, &without(live, std::slice::from_ref(&part))).await {
            Ok(after) => entries_of(&after).unwrap_or_default(),
            Err(failure) if failure.class == Class::Invalid => continue,
            Err(failure) => return Err(failure),
        };
        let installer_loses = !foreign.difference(&fields_of(&after, |entry| entry.role().is_installer())).is_empty();
        // No entries at all means that the server gave up on them, which tells nothing.
        if !after.is_empty() && installer_loses && others_alone.difference(&fields_of(&after, is_other)).is_empty() {
            found.push(part);
        }
    }
    Ok(found)
}

//! Checks channels and their manifests without a cluster.

use futures::{FutureExt, StreamExt, stream};
use semver::Version;

use super::inventory::take_inventory;
use super::overlaps::{Checked, check_together};
use super::{Problem, Severity, ValidateOptions, Validation, api_versions};
use crate::channel::{ChannelEntry, Fetched, Manifest, Notes, check_empty_is_meant, check_hash};
use crate::manifest::{Flaw, Position};
use crate::policy;
use crate::source::{Channel, Sources};

pub(super) const CONCURRENT_READS: usize = 4;

/// Reads `channels` and every manifest that they name, for any version of Kubernetes, and reports every problem.
///
/// A [`Policy`](crate::Policy) may be given in place of a channel. Validation uses no cluster, and so cannot check
/// objects against their schemas.
///
/// ```
/// use addon_channels::{Channel, validate};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let channel = Channel::manifest("dns", "apiVersion: v1\nkind: Service\nmetadata: {name: dns}");
/// let validation = validate(&[channel]).await;
/// assert_eq!(validation.problems[0].message, "Service dns: metadata.namespace is missing");
/// # }
/// ```
pub async fn validate(channels: &[Channel]) -> Validation {
    validate_with(channels, &ValidateOptions::new()).await
}

/// As [`validate`], for one version of Kubernetes, or strictly.
pub async fn validate_with(channels: &[Channel], options: &ValidateOptions) -> Validation {
    let sources = Sources::default();
    let mut files = Vec::new();
    let mut problems = Vec::new();
    let mut policy_entries = 0;
    for channel in channels {
        match sources.fetch_or_flaw(channel).await {
            Ok(Ok(file)) => match as_policy(&file).map(policy::check) {
                Some(Ok(policy)) => {
                    policy_entries += policy.entry_count();
                    problems.extend(policy.warnings().iter().map(|flaw| Problem::warning(&file.file, flaw.clone())));
                }
                Some(Err(flaws)) => problems.extend(flaws.into_iter().map(|flaw| Problem::error(&file.file, flaw))),
                None => files.push(file),
            },
            Ok(Err(flaw)) => problems.push(Problem::error(&channel.to_string(), flaw)),
            Err(error) => problems.push(Problem::unreadable(&channel.to_string(), &error)),
        }
    }
    let mut checks = Vec::new();
    for file in &files {
        problems.extend(check_file(file));
        for entry in &file.entries {
            checks.push(check_manifest(&sources, &file.file, entry).boxed());
        }
    }
    let (addons, found): (Vec<_>, Vec<_>) = stream::iter(checks).buffered(CONCURRENT_READS).unzip().boxed().await;
    problems.extend(found.into_iter().flatten().chain(check_together(&addons)));
    if let Some(version) = &options.kubernetes_version {
        problems.extend(addons.iter().flat_map(|addon| check_api_versions(addon, version)));
    }
    if options.strict {
        for problem in &mut problems {
            problem.severity = Severity::Error;
        }
    }
    problems.sort();
    problems.dedup();
    let objects = addons.iter().map(|addon| addon.objects.len()).sum();
    Validation { addons: addons.len() + policy_entries, objects, problems }
}

fn check_api_versions(Checked { entry, objects, .. }: &Checked<'_>, version: &Version) -> Vec<Problem> {
    let is_offered = entry.range.as_ref().is_none_or(|range| range.as_ref().is_ok_and(|range| range.contains(version)));
    let file = entry.addon.manifest.to_string();
    let applied = objects.iter().filter(|object| is_offered && object.is_applied);
    applied.filter_map(|object| api_versions::check(version, &object.id, &file, object.at)).collect()
}

/// The file's contents, if it is a policy. A policy is not a channel, so it has been read as a plain manifest.
fn as_policy(file: &Fetched) -> Option<&[u8]> {
    match &file.entries.first()?.addon.manifest {
        Manifest::Inline { contents, .. } if policy::is_policy(contents) => Some(contents),
        _ => None,
    }
}

fn check_file(Fetched { file, entries, notes, .. }: &Fetched) -> Vec<Problem> {
    let mut problems = noted(file, notes);
    if entries.is_empty() {
        problems.push(Problem::warning(file, Flaw::new(Position::START, "the channel has no addons")));
    }
    for ChannelEntry { addon, range, notes, at } in entries {
        problems.extend(noted(file, notes));
        if let Some(Err(flaw)) = range {
            problems.push(Problem::error(file, flaw.clone()));
        }
        if addon.hash.is_empty() && addon.id.is_empty() {
            let message = format!("{} has no manifestHash and no id, so a change to it is never applied", addon.name);
            problems
                .push(Problem::warning(file, Flaw::new(at.entry, message).with_hint("`channels build` adds hashes")));
        }
    }
    problems
}

fn noted(file: &str, notes: &Notes) -> Vec<Problem> {
    let errors = notes.errors.iter().chain(&notes.mistakes).map(|flaw| Problem::error(file, flaw.clone()));
    errors.chain(notes.remarks.iter().map(|flaw| Problem::warning(file, flaw.clone()))).collect()
}

async fn check_manifest<'a>(
    sources: &Sources,
    channel: &'a str,
    entry: &'a ChannelEntry,
) -> (Checked<'a>, Vec<Problem>) {
    let manifest = &entry.addon.manifest;
    let (objects, problems) = match sources.contents(manifest).await {
        Ok(contents) => {
            let file = manifest.to_string();
            let (objects, mut problems) = take_inventory(&file, &contents);
            let is_empty = objects.is_empty() && problems.is_empty();
            if is_empty && !entry.addon.prune.is_empty() {
                let message = format!("{file} has no objects, so everything that the prune block matches is deleted");
                problems.push(Problem::warning(channel, Flaw::new(entry.at.manifest, message)));
            }
            let check = if is_empty { check_empty_is_meant } else { check_hash };
            if let Err(error) = check(&file, &contents, &entry.addon.hash) {
                problems.push(Problem::error(channel, Flaw::from_error(entry.at.hash, &error)));
            }
            (objects, problems)
        }
        // `check_file` has reported this already.
        Err(_) if matches!(manifest, Manifest::Unusable(_)) => Default::default(),
        Err(error) => (Vec::new(), vec![Problem::error(channel, Flaw::from_error(entry.at.manifest, &error))]),
    };
    (Checked { channel, entry, objects }, problems)
}

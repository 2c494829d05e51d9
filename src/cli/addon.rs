//! The commands that act on one installed addon.

use std::time::Duration;

use clap::Args;
use serde_json::json;

use super::error::CommandResult;
use super::flags::{Format, Global, WaitFlags};
use super::output::{print, print_json, print_line, table};
use super::session::Session;
use super::values;
use crate::engine::{RemoveOptions, RestartOptions, RollbackOptions};
use crate::error::Error;
use crate::report::{Action, Outcome, Report};
use crate::service::{Topic, notices, release};

#[derive(Args)]
pub(super) struct AddonName {
    /// The addon's name, as `get addons` lists it; write NAMESPACE/NAME if several addons have that name
    #[arg(value_name = "ADDON")]
    pub name: String,
}

/// Roll an addon back to its previous revision
///
/// A revision is a stored copy of a release that was installed. The cluster keeps the last three, so no channel is
/// needed. Later passes skip the release that you rolled back from, until the channel offers a different one or you run
/// `apply channel --reapply`. kOps' own channels binary ignores rollbacks, and applies that release again.
#[derive(Args)]
#[command(after_help = "\
Examples:
  channels rollback coredns.addons.k8s.io
  channels rollback coredns.addons.k8s.io --yes --wait
  channels rollback coredns.addons.k8s.io --to=7 --yes")]
pub(super) struct Rollback {
    #[command(flatten)]
    addon: AddonName,
    /// The revision to roll back to, by its number in `history`; by default the previous release
    #[arg(long, value_name = "REVISION")]
    to: Option<u64>,
    /// Roll back; without this, only show what would be done
    #[arg(short, long)]
    yes: bool,
    /// Delete and recreate an object if an immutable field changes; never applies to Namespaces, CRDs,
    /// PersistentVolumes or PersistentVolumeClaims
    #[arg(long)]
    recreate: bool,
    #[command(flatten)]
    wait: WaitFlags,
}

impl Rollback {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let mut options = RollbackOptions::new().dry_run(!self.yes).recreate(self.recreate).settle(self.wait.settle);
        if let Some(revision) = self.to {
            options = options.to(revision);
        }
        if self.wait.wait {
            options = options.wait(self.wait.timeout);
        }
        let session = Session::open(global).await?.naming_cluster(self.yes);
        let report = session.call(async |engine| engine.rollback(&self.addon.name, &options).await).await?;
        if report.addons.iter().any(|addon| addon.outcome == Outcome::RolledBack) {
            session.record_events(&report).await;
        }
        show(&session, global, &report, self.yes, ["roll back", "Rolled back"])
    }
}

/// List an addon's installs, upgrades and rollbacks
///
/// The cluster keeps the last 20 entries, which are listed oldest first. `rollback --to` takes the number in the
/// REVISION column.
#[derive(Args)]
#[command(after_help = "Example:\n  channels history coredns.addons.k8s.io")]
pub(super) struct HistoryCommand {
    #[command(flatten)]
    addon: AddonName,
}

impl HistoryCommand {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let addon = Session::open(global).await?.call(async |engine| engine.history(&self.addon.name).await).await??;
        if global.output == Format::Json {
            print_json(&json!({"addons": [addon]}))?;
            return Ok(0);
        }
        let rows = addon.history.iter().cloned().map(|it| {
            let hash = it.manifest_hash.chars().take(12).collect();
            [it.revision.to_string(), it.time, it.outcome.to_string(), it.id, hash, it.images.join(","), it.by]
        });
        print(&table(["REVISION", "TIME", "OUTCOME", "ID", "HASH", "IMAGES", "BY"], rows))?;
        for entry in &addon.history {
            if let Some(failure) = &entry.failure {
                print_line(&format!("revision {} failed: {failure}", entry.revision))?;
            }
        }
        Ok(0)
    }
}

/// Uninstall an addon: delete its objects, and then the record that it is installed
///
/// Use this for an addon that is no longer in its channel, which `status` shows as orphaned. If it is still in the
/// channel, the next pass installs it again.
///
/// It deletes only what is shown to be the addon's and what nothing else needs. Namespaces, CRDs, PersistentVolumes and
/// claims stay, unless the addon's prune block names their kind and they hold nothing of anybody else's. If a webhook
/// that stays needs the addon's pods, nothing is deleted.
#[derive(Args)]
#[command(after_help = "\
Examples:
  channels remove metrics-server.addons.k8s.io
  channels remove metrics-server.addons.k8s.io --yes")]
pub(super) struct Remove {
    #[command(flatten)]
    addon: AddonName,
    /// Delete no object, and only forget the addon, so that another tool can take it over
    #[arg(long)]
    keep_objects: bool,
    /// Delete; without this, only show what would be deleted
    #[arg(short, long)]
    yes: bool,
}

impl Remove {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let options = RemoveOptions::new().dry_run(!self.yes).keep_objects(self.keep_objects);
        let session = Session::open(global).await?.naming_cluster(self.yes);
        let report = session.call(async |engine| engine.remove(&self.addon.name, &options).await).await?;
        let verb = if self.keep_objects { ["forget it", "Forgot"] } else { ["remove", "Removed"] };
        show(&session, global, &report, self.yes, verb)
    }
}

/// Replace an addon's pods, so that their init containers run again
///
/// Deletes the pods of the addon's DaemonSets, Deployments and StatefulSets one at a time, and waits for each
/// replacement to be ready before going on. If a replacement does not become ready, the restart stops there. This also
/// works for a DaemonSet whose update strategy is OnDelete.
#[derive(Args)]
#[command(after_help = "\
Examples:
  channels restart networking.flannel --yes

  # Bring back the CNI binary that a package upgrade wiped from one node
  channels restart networking.flannel --node worker-3 --yes --wait")]
pub(super) struct Restart {
    #[command(flatten)]
    addon: AddonName,
    /// Delete the pods; without this, only list them
    #[arg(short, long)]
    yes: bool,
    /// Delete only the pods on this Node, and do not wait for their replacements unless --wait is given
    #[arg(long, value_name = "NODE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    node: Option<String>,
    /// With --node, wait until each replacement is ready; if one does not become ready, fail and say why
    #[arg(long)]
    wait: bool,
    /// How long to wait for each replacement, such as 90s or 10m
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = values::positive_duration)]
    timeout: Duration,
}

impl Restart {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let mut options = RestartOptions::new().dry_run(!self.yes).wait(self.wait).timeout(self.timeout);
        if let Some(node) = &self.node {
            options = options.node(node);
        }
        let session = Session::open(global).await?.naming_cluster(self.yes);
        let report = session.call(async |engine| engine.restart(&self.addon.name, &options).await).await?;
        show(&session, global, &report, self.yes, ["restart", "Restarted"])
    }
}

/// Prints the report and its notices. `verb` is the command's verb in two forms, such as `["remove", "Removed"]`.
fn show(session: &Session, global: &Global, report: &Report, yes: bool, verb: [&str; 2]) -> CommandResult {
    match global.output {
        Format::Json => print_json(report)?,
        Format::Text => print_text(report, yes, verb)?,
    }
    session.print_notices(
        notices(report).into_iter().filter(|notice| !matches!(notice.topic, Topic::Deletion | Topic::Write)),
    );
    Ok((!report.is_success()).into())
}

/// Prints a line for each object that is changed, deleted or spared, and then the outcome.
fn print_text(report: &Report, yes: bool, [to_do, done]: [&str; 2]) -> Result<(), Error> {
    for addon in &report.addons {
        if let (Outcome::Due, Some(from), Some(to)) =
            (addon.outcome, addon.unfinished.as_ref().or(addon.installed.as_ref()), &addon.offered)
        {
            print_line(&format!("\"{}\" would go from {} to {}", addon.name, release(Some(from)), release(Some(to))))?;
        }
        let would = if yes { "" } else { "would be " };
        for object in addon.objects.iter().filter(|object| !matches!(object.action, Action::Unchanged | Action::Failed))
        {
            let action = if object.action == Action::Pruned { "deleted".into() } else { object.action.to_string() };
            let note = object.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
            print_line(&format!("{} {would}{action}{note}", object.object))?;
        }
        match addon.outcome {
            Outcome::Due => print(&format!("\nMust specify --yes to {to_do}\n"))?,
            Outcome::Current => print_line(&format!("Nothing to {to_do}"))?,
            Outcome::Failed => {}
            _ => print_line(&format!("{done} \"{}\"", addon.name))?,
        }
    }
    Ok(())
}

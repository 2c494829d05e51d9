//! The commands that act on one installed addon.

use std::time::Duration;

use clap::Args;
use serde_json::json;

use super::error::CommandResult;
use super::flags::{Format, Global, Wait};
use super::output::{print, print_json, print_line, table};
use super::session::Session;
use super::values;
use crate::engine::{RemoveOptions, RestartOptions, RollbackOptions};
use crate::report::{Action, Outcome, Report};
use crate::service::{Topic, notices, release};

#[derive(Args)]
pub(super) struct Addon {
    /// The addon, as `get addons` lists it; NAMESPACE/NAME if several have that name
    #[arg(value_name = "ADDON")]
    pub name: String,
}

/// Put an addon's previous revision back
///
/// The last three revisions are kept in the cluster, so no channel is needed. The release that was left is skipped
/// until its channel offers another, or `apply channel --reapply` is run. kOps' own binary knows nothing of this, and
/// applies it again.
#[derive(Args)]
#[command(after_help = "\
Examples:
  channels rollback coredns.addons.k8s.io
  channels rollback coredns.addons.k8s.io --yes --wait
  channels rollback coredns.addons.k8s.io --to=7 --yes")]
pub(super) struct Rollback {
    #[command(flatten)]
    addon: Addon,
    /// The revision to go to, as `history` lists it; by default the previous release
    #[arg(long, value_name = "REVISION")]
    to: Option<u64>,
    /// Roll back; without this, only show what would be done
    #[arg(short, long)]
    yes: bool,
    /// Delete and recreate an object whose immutable field changes; never a Namespace, CRD, volume or claim
    #[arg(long)]
    recreate: bool,
    #[command(flatten)]
    wait: Wait,
}

impl Rollback {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let options = RollbackOptions::new().dry_run(!self.yes).recreate(self.recreate).settle(self.wait.settle);
        let options = self.to.into_iter().fold(options, RollbackOptions::to);
        let options = if self.wait.wait { options.wait(self.wait.timeout) } else { options };
        let session = Session::open(global).await?;
        let report = session.call(async |engine| engine.rollback(&self.addon.name, &options).await).await?;
        if report.addons.iter().any(|addon| addon.outcome == Outcome::RolledBack) {
            session.record_events(&report).await;
        }
        show(&session, global, &report, ["roll back", "Rolled back"])
    }
}

/// List an addon's installs, upgrades and rollbacks
///
/// The last 20 are kept in the cluster, and come oldest first. `rollback --to` takes their numbers.
#[derive(Args)]
#[command(after_help = "Example:\n  channels history coredns.addons.k8s.io")]
pub(super) struct History {
    #[command(flatten)]
    addon: Addon,
}

impl History {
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
            entry
                .failure
                .iter()
                .try_for_each(|failure| print_line(&format!("revision {} failed: {failure}", entry.revision)))?;
        }
        Ok(0)
    }
}

/// Delete an addon's objects, and then its record
///
/// This is for an addon that has left its channel, which `status` shows as orphaned: one that is still there comes back
/// with the next pass. Namespaces, CRDs, volumes, claims and StatefulSets that delete their claims are spared, and so is
/// what another addon or a controller owns.
#[derive(Args)]
#[command(after_help = "\
Examples:
  channels remove metrics-server.addons.k8s.io
  channels remove metrics-server.addons.k8s.io --yes")]
pub(super) struct Remove {
    #[command(flatten)]
    addon: Addon,
    /// Delete; without this, only show what would be deleted
    #[arg(short, long)]
    yes: bool,
}

impl Remove {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let (session, options) = (Session::open(global).await?, RemoveOptions::new().dry_run(!self.yes));
        let report = session.call(async |engine| engine.remove(&self.addon.name, &options).await).await?;
        show(&session, global, &report, ["remove", "Removed"])
    }
}

/// Replace an addon's pods, so that their init containers run again
///
/// The pods of its DaemonSets, Deployments and StatefulSets go one at a time, each once the last one's replacement is
/// ready; the first that is not ends the restart. This also works for a DaemonSet that updates OnDelete.
#[derive(Args)]
#[command(after_help = "\
Examples:
  channels restart networking.flannel --yes

  # Bring back the CNI binary that a package upgrade wiped from one node
  channels restart networking.flannel --node worker-3 --yes --wait")]
pub(super) struct Restart {
    #[command(flatten)]
    addon: Addon,
    /// Delete the pods; without this, only show which they are
    #[arg(short, long)]
    yes: bool,
    /// Only the pods on this Node, without waiting for their replacements unless --wait is given
    #[arg(long, value_name = "NODE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    node: Option<String>,
    /// With --node, wait until each replacement is ready, and fail with the reason if it does not get there
    #[arg(long)]
    wait: bool,
    /// How long to wait for each replacement, such as 90s or 10m
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = values::positive_duration)]
    timeout: Duration,
}

impl Restart {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let options = RestartOptions::new().dry_run(!self.yes).wait(self.wait).timeout(self.timeout);
        let options = self.node.iter().fold(options, RestartOptions::node);
        let session = Session::open(global).await?;
        let report = session.call(async |engine| engine.restart(&self.addon.name, &options).await).await?;
        show(&session, global, &report, ["restart", "Restarted"])
    }
}

/// A line for each object that is touched or spared, and then the outcome.
fn show(session: &Session, global: &Global, report: &Report, [to_do, done]: [&str; 2]) -> CommandResult {
    if global.output == Format::Json {
        print_json(report)?;
    }
    for addon in report.addons.iter().filter(|_| global.output == Format::Text) {
        if let (Outcome::Due, Some(from), Some(to)) =
            (addon.outcome, addon.unfinished.as_ref().or(addon.installed.as_ref()), &addon.offered)
        {
            print_line(&format!("\"{}\" would go from {} to {}", addon.name, release(Some(from)), release(Some(to))))?;
        }
        let would = if addon.outcome == Outcome::Due { "would be " } else { "" };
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
    session.print_notices(
        notices(report).into_iter().filter(|notice| !matches!(notice.topic, Topic::Deletion | Topic::Write)),
    );
    Ok((!report.is_success()).into())
}

//! `status`.

use clap::Args;

use super::diff::describe;
use super::error::CommandResult;
use super::flags::{Format, Global, channels};
use super::output::{print, print_json, print_line, print_stderr, table};
use super::session::Session;
use crate::channel::Record;
use crate::engine::StatusOptions;
use crate::report::{AddonStatus, Health, HistoryEntry, State};
use crate::service::{notices_of_call, short_hash};

/// Of one addon's unhealthy objects. The JSON has all.
const OBJECTS_SHOWN: usize = 6;

/// Show where each addon stands, and how well it runs
///
/// An addon is current, due, waiting (for its window or an approval), rolling-out, held, skipped (its channel's release
/// was rolled back) or orphaned (it has left its channel; see `remove`). Below the table come the causes of any ill
/// health, the last failure, objects that an earlier revision left behind, and what others have added. Without --check,
/// the exit code is 1 only if something could not be read.
#[derive(Args)]
#[command(after_help = "\
Examples:
  channels status
  channels status --addon coredns.addons.k8s.io --check
  channels status s3://state/cluster/addons/bootstrap-channel.yaml --output=json")]
pub(super) struct Status {
    /// The channels to compare with, as paths or URLs; by default those that the addons were installed from
    #[arg(value_name = "CHANNEL")]
    locations: Vec<String>,
    /// Only this addon; repeat the flag, or use commas, for more
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    addon: Vec<String>,
    /// Exit with 1 if an addon has failed or is unhealthy
    #[arg(long)]
    check: bool,
}

impl Status {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let (session, channels) = (Session::open(global).await?, channels(&self.locations));
        let options = self.addon.iter().fold(StatusOptions::new(), StatusOptions::addon);
        let status = session.call(async |engine| engine.status_with(&channels, &options).await).await?;
        if global.output == Format::Json {
            print_json(&status)?;
        } else if !status.addons.is_empty() {
            print(&table(
                ["NAMESPACE", "NAME", "STATE", "HEALTH", "INSTALLED", "OFFERED"],
                status.addons.iter().map(row),
            ))?;
            status.addons.iter().flat_map(remarks).try_for_each(|line| print_line(&line))?;
        } else if status.errors.is_empty() {
            print_line("No managed addons found")?;
        }
        session.print_notices(notices_of_call(&status.warnings, &status.errors));
        let failing: Vec<_> = status.addons.iter().filter(|addon| self.check && !addon.is_success()).collect();
        for addon in &failing {
            let what = if addon.health == Health::Unhealthy { "is unhealthy" } else { "has failed" };
            print_stderr(&format!("error: addon {} {what}", addon.name));
        }
        Ok((!status.errors.is_empty() || !failing.is_empty()).into())
    }
}

fn row(addon: &AddonStatus) -> [String; 6] {
    let hash = |record: &Option<Record>| record.as_ref().map(short_hash).unwrap_or_default().to_owned();
    let AddonStatus { namespace, name, state, health, installed, offered, .. } = addon;
    [namespace.clone(), name.clone(), state.to_string(), health.to_string(), hash(installed), hash(offered)]
}

/// A paragraph, or nothing.
fn remarks(addon: &AddonStatus) -> Vec<String> {
    let mut lines = Vec::from_iter(addon.reason.as_ref().map(|reason| format!("  {}: {reason}", addon.health)));
    let others = addon.unhealthy.iter().take(OBJECTS_SHOWN).skip(1);
    lines.extend(others.map(|it| format!("  {}: {}: {}", it.health, it.object, it.reason)));
    lines.extend(addon.notes.iter().take(OBJECTS_SHOWN).map(|note| format!("  note: {note}")));
    lines.extend(addon.waiting.iter().map(|waiting| format!("  it {waiting}")));
    lines.extend(addon.canary.iter().map(|canary| format!("  the new release {canary}")));
    if let Some(HistoryEntry { revision, time, by, outcome, failure, .. }) = &addon.unfinished {
        let why = failure.as_ref().map(|failure| format!(": {failure}")).unwrap_or_default();
        lines.push(format!("  revision {revision}, begun at {time} by {by}, has not ended: {outcome}{why}"));
    }
    if let Some(failure) = &addon.last_failure {
        let message = failure.message.trim_start_matches(&format!("addon {}: ", addon.name));
        lines.push(format!("  last failure, at {}: {message}", failure.time));
    }
    if addon.state == State::Skipped && addon.last_failure.is_none() {
        lines.extend(addon.failure.iter().map(|failure| format!("  the offered release was rolled back: {failure}")));
    }
    if addon.health == Health::Unhealthy && addon.state != State::Orphaned {
        let name = &addon.name;
        lines.push(format!("  if a release broke it, see `channels history {name}` and `channels rollback {name}`"));
    }
    if addon.state == State::Orphaned {
        lines.push(format!("  it has left its channel; `channels remove {}` shows what would be deleted", addon.name));
    }
    lines.extend(addon.leftovers.iter().map(|object| format!("  left behind by an earlier revision: {object}")));
    for found in &addon.additions {
        lines.extend(
            found.additions.iter().map(|addition| format!("  {} also has {}", found.object, describe(addition))),
        );
    }
    if !lines.is_empty() {
        lines.splice(..0, [String::new(), format!("{}:", addon.name)]);
    }
    lines
}

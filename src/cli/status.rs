//! `status`.

use clap::Args;

use super::diff::describe;
use super::error::CommandResult;
use super::flags::{Format, Global, channels};
use super::output::{print, print_json, print_line, table};
use super::session::Session;
use crate::channel::Record;
use crate::report::{AddonStatus, HistoryEntry, State};
use crate::service::{notices_of_call, short_hash};

/// Show where each addon stands, and how well it runs
///
/// An addon is current, due, waiting (for its window or an approval), rolling-out, held,
/// skipped (its channel's release was rolled back) or orphaned (it has left its
/// channel; see `remove`). Below the table come the reason for any ill health, the last failure, objects that an
/// earlier revision left behind, and what others have added. The exit code is 1 only if something could not be read.
#[derive(Args)]
#[command(after_help = "\
Examples:
  channels status
  channels status s3://state/cluster/addons/bootstrap-channel.yaml --output=json")]
pub(super) struct Status {
    /// The channels to compare with, as paths or URLs; by default those that the addons were installed from
    #[arg(value_name = "CHANNEL")]
    locations: Vec<String>,
}

impl Status {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let (session, channels) = (Session::open(global).await?, channels(&self.locations));
        let status = session.call(async |engine| engine.status(&channels).await).await?;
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
        Ok((!status.errors.is_empty()).into())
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

//! `status`.

use clap::Args;

use super::diff::describe;
use super::error::CommandResult;
use super::flags::{Format, Global, channels};
use super::output::{print, print_json, print_line, print_stderr, table};
use super::session::Session;
use crate::channel::Record;
use crate::engine::StatusOptions;
use crate::report::{AddonStatus, Health, HistoryEntry, Host, State, Status};
use crate::service::{notices_of_call, short_hash};

/// How many unhealthy objects, and how many notes, are shown for one addon. The JSON output has them all.
const OBJECTS_SHOWN: usize = 6;

/// Show whether each addon is up to date and healthy
///
/// The STATE column is one of: current (up to date), due (the next pass will apply it), waiting (the policy delays it,
/// as for a maintenance window or an approval), rolling-out (applied, but its pods are still awaited), held (see
/// `hold`), skipped (the release in its channel was rolled back), orphaned (no longer in its channel; see `remove`) or
/// unknown (its channel could not be read).
///
/// Below the table it shows why an addon is unhealthy, its last failure, objects that were left behind or spared,
/// and fields that others have added. Last come the hosts that run this program. Without --check, the exit code is 1
/// only if something could not be read.
#[derive(Args)]
#[command(after_help = "\
Examples:
  channels status
  channels status --addon coredns.addons.k8s.io --check
  channels status s3://state/cluster/addons/bootstrap-channel.yaml --output=json")]
pub(super) struct StatusCommand {
    /// The channels to compare with, as paths or URLs; by default those that the addons were installed from
    #[arg(value_name = "CHANNEL")]
    locations: Vec<String>,
    /// Show only this addon; for several, repeat the flag or separate the names with commas
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    addon: Vec<String>,
    /// Exit with 1 if an addon has failed or is unhealthy
    #[arg(long)]
    check: bool,
    /// Also exit with 1 while an addon is not current, or is still rolling out; implies --check
    #[arg(long)]
    up_to_date: bool,
}

impl StatusCommand {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let session = Session::open(global).await?;
        let channels = channels(&self.locations);
        let options = self.addon.iter().fold(StatusOptions::new(), StatusOptions::addon);
        let status = session.call(async |engine| engine.status_with(&channels, &options).await).await?;
        if global.output == Format::Json {
            print_json(&status)?;
        } else if !status.addons.is_empty() {
            print(&table(
                ["NAMESPACE", "NAME", "STATE", "HEALTH", "INSTALLED", "OFFERED", "VERSION"],
                status.addons.iter().map(row),
            ))?;
            status.addons.iter().flat_map(remarks).try_for_each(|line| print_line(&line))?;
            if !status.hosts.is_empty() {
                print("\nHosts:\n")?;
                status.hosts.iter().try_for_each(|host| print_line(&host_line(host)))?;
            }
        } else if status.errors.is_empty() {
            print_line("No managed addons found")?;
        }
        session.print_notices(notices_of_call(&status.warnings, &status.errors));
        let problems = if self.check || self.up_to_date { self.problems(&status) } else { Vec::new() };
        problems.iter().for_each(|problem| print_stderr(&format!("error: {problem}")));
        Ok((!status.errors.is_empty() || !problems.is_empty()).into())
    }

    /// Why the check fails.
    fn problems(&self, status: &Status) -> Vec<String> {
        let mut problems = Vec::new();
        for addon @ AddonStatus { name, state, health, .. } in &status.addons {
            if *health == Health::Unhealthy {
                problems.push(format!("addon {name} is unhealthy"));
            } else if !addon.is_success() {
                problems.push(format!("addon {name} has failed"));
            } else if self.up_to_date && !addon.is_up_to_date() {
                problems.push(format!("addon {name} is not up to date: it is {state} and {health}"));
            }
        }
        if self.up_to_date && status.addons.is_empty() && status.errors.is_empty() {
            problems.push("no addon is installed or on offer".into());
        }
        problems
    }
}

fn row(addon: &AddonStatus) -> [String; 7] {
    let hash = |record: &Option<Record>| record.as_ref().map(short_hash).unwrap_or_default().to_owned();
    let version = match (&addon.installed_version, &addon.offered_version) {
        (old, Some(new)) if old.as_ref() != Some(new) => format!("{}->{new}", old.as_deref().unwrap_or_default()),
        (old, _) => old.clone().unwrap_or_default(),
    };
    let AddonStatus { namespace, name, state, health, installed, offered, .. } = addon;
    [namespace.clone(), name.clone(), state.to_string(), health.to_string(), hash(installed), hash(offered), version]
}

fn host_line(Host { name, set_up, last_change }: &Host) -> String {
    let mut facts = Vec::from_iter(set_up.then(|| "is set up to run this program".to_owned()));
    facts.extend(last_change.iter().map(|time| format!("last changed an addon at {time}")));
    format!("  {name} {}", facts.join(", and "))
}

/// The addon's paragraph below the table, which is empty if there is nothing to say.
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
    if addon.state == State::Skipped {
        lines.push(match (&addon.failure, &addon.last_failure) {
            (Some(failure), None) => format!("  the offered release was rolled back: {failure}"),
            (Some(_), Some(_)) => "  the offered release was rolled back after it failed".into(),
            (None, _) => "  somebody has rolled the offered release back".into(),
        });
        lines.push("  it is skipped until the channel offers another, or until `apply channel --reapply`".into());
    }
    if addon.health == Health::Unhealthy && addon.state != State::Orphaned {
        let name = &addon.name;
        lines.push(format!("  if a release broke it, see `channels history {name}` and `channels rollback {name}`"));
    }
    if addon.state == State::Orphaned {
        lines.push(format!("  it has left its channel; `channels remove {}` shows what would be deleted", addon.name));
    }
    lines.extend(addon.leftovers.iter().map(|object| format!("  left behind, and not deleted: {object}")));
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

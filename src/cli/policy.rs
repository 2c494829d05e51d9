//! `policy` and `approve`.

use clap::{Args, Subcommand};
use serde_json::json;

use super::addon::Addon;
use super::error::CommandResult;
use super::flags::{Format, Global};
use super::output::{paint, print, print_json, print_line, wants_colour};
use super::session::Session;
use crate::channel::Location;
use crate::engine::{ApproveOptions, PolicyOptions};
use crate::error::Error;
use crate::policy::Policy;
use crate::report::ApprovalOutcome;
use crate::service::{notices_of_call, release};
use crate::source::{Channel, Sources};
use crate::text::printable;

pub(super) const EXAMPLES: &str = "\
Examples:
  channels policy get > policy.yaml
  channels policy set policy.yaml
  channels policy set policy.yaml --yes";

#[derive(Subcommand)]
pub(super) enum PolicyCommand {
    Set(Set),
    Get(Get),
}

/// Check a policy, show how it differs from the stored one, and store it
///
/// A policy is a YAML file with your own rules for addons: patches, fields to ignore, maintenance windows, required
/// approvals, health checks, and canaries (trying a release on a few Nodes first). It is stored in the cluster, so
/// channels obeys it wherever it runs, with no flag. kOps' own channels binary ignores it.
///
/// An invalid policy is refused, and the stored one stays. To clear the policy, store one whose `addons` is empty.
/// `diff --policy` shows what a policy would change.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Set {
    /// The policy, as a path or a URL
    file: String,
    /// Store the policy; without this, only show how it differs from the stored one
    #[arg(short, long)]
    yes: bool,
}

impl Set {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let policy = read(&self.file).await?;
        let options = PolicyOptions::new().dry_run(!self.yes);
        let session = Session::open(global).await?;
        let change = session.call(async |engine| engine.set_policy(&policy, &options).await).await??;
        session.print_notices(notices_of_call(&change.warnings, &[]));
        if global.output == Format::Json {
            print_json(&change)?;
            return Ok(0);
        }
        print(&change.diff.lines().map(|line| paint(line, wants_colour())).collect::<String>())?;
        for name in &change.due {
            print_line(&format!("The patches of \"{name}\" change, so it is due"))?;
        }
        print(match (change.changed, self.yes) {
            (false, _) => "The stored policy is the same\n",
            (true, false) => "\nMust specify --yes to store the policy\n",
            (true, true) if policy.is_empty() => "Cleared the policy\n",
            (true, true) => "Stored the policy\n",
        })?;
        Ok(0)
    }
}

pub(super) async fn read(file: &str) -> Result<Policy, Error> {
    let location = Location::parse(file)?;
    Policy::parse(&location.to_string(), Sources::default().read(&location).await?)
}

/// Print the stored policy
///
/// The policy is printed as it was written, including its comments. Patches to Secrets are not masked.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Get;

impl Get {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let policy = Session::open(global).await?.call(async |engine| engine.policy().await).await??;
        if global.output == Format::Json {
            print_json(&policy.to_json())?;
        } else {
            let inert = |line: &str| line.split('\t').map(printable).collect::<Vec<_>>().join("\t") + "\n";
            print(&policy.text().lines().map(inert).collect::<String>())?;
        }
        Ok(0)
    }
}

/// Approve a release that the policy is delaying, or promote its canary to all Nodes
///
/// The next pass applies the release that the addon's channel offers now, even outside its maintenance window. The
/// approval does not cover later releases. If the release is being tried on a few Nodes (a canary), it goes to all
/// Nodes as soon as the canary pods are ready.
#[derive(Args)]
#[command(after_help = "\
Examples:
  channels approve networking.projectcalico.org
  channels approve networking.projectcalico.org --yes")]
pub(super) struct Approve {
    #[command(flatten)]
    addon: Addon,
    /// The channel that offers the release; by default the one that the addon was installed from
    #[arg(long, value_name = "CHANNEL")]
    channel: Option<String>,
    /// Approve; without this, only show which release would be approved
    #[arg(short, long)]
    yes: bool,
}

impl Approve {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let mut options = ApproveOptions::new().dry_run(!self.yes);
        if let Some(location) = &self.channel {
            options = options.channel(Channel::url(location));
        }
        let session = Session::open(global).await?;
        let approval = session.call(async |engine| engine.approve(&self.addon.name, &options).await).await??;
        session.print_notices(notices_of_call(&approval.warnings, &[]));
        if global.output == Format::Json {
            print_json(&json!({"addons": [approval]}))?;
            return Ok(0);
        }
        let what = format!("{} of \"{}\"", release(approval.release.as_ref()), approval.name);
        let (to_do, done) = match approval.outcome {
            ApprovalOutcome::Approved => ("approve", "Approved"),
            ApprovalOutcome::Promoted => ("promote", "Promoted"),
            ApprovalOutcome::Current => {
                print_line("Nothing to approve")?;
                return Ok(0);
            }
        };
        print_line(&if self.yes { format!("{done} {what}") } else { format!("Must specify --yes to {to_do} {what}") })?;
        Ok(0)
    }
}

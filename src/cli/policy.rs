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

/// Check a policy, compare it with the stored one, and store it
///
/// A policy has your own patches, ignored fields, windows, approvals, health checks and canaries. It is kept in the
/// cluster, so every node and laptop obeys it with no flag; kOps' own binary does not. A policy with a mistake is
/// refused, and the stored one stays. One whose `addons` is empty clears it. `diff --policy` shows what it would do.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Set {
    /// The policy, as a path or a URL
    file: String,
    /// Store it; without this, only show how it differs
    #[arg(short, long)]
    yes: bool,
}

impl Set {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let (policy, options) = (read(&self.file).await?, PolicyOptions::new().dry_run(!self.yes));
        let session = Session::open(global).await?;
        let change = session.call(async |engine| engine.set_policy(&policy, &options).await).await??;
        session.print_notices(notices_of_call(&change.warnings, &[]));
        if global.output == Format::Json {
            print_json(&change)?;
            return Ok(0);
        }
        print(&change.diff.lines().map(|line| paint(line, wants_colour())).collect::<String>())?;
        change
            .due
            .iter()
            .try_for_each(|name| print_line(&format!("The patches of \"{name}\" change, so it is due")))?;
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
/// It comes as it was written, with its comments and with any patch of a Secret.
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

/// Let an addon's waiting release land, or promote its canary
///
/// The release that its channel offers now lands at the next pass, whatever its window is; a later release needs an
/// approval of its own. If that release is being tried on canaries, it goes to all Nodes as soon as their pods are ready.
#[derive(Args)]
#[command(after_help = "\
Examples:
  channels approve networking.projectcalico.org
  channels approve networking.projectcalico.org --yes")]
pub(super) struct Approve {
    #[command(flatten)]
    addon: Addon,
    /// The channel that offers it; by default the one that it was installed from
    #[arg(long, value_name = "CHANNEL")]
    channel: Option<String>,
    /// Approve; without this, only show which release that would be
    #[arg(short, long)]
    yes: bool,
}

impl Approve {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let options = ApproveOptions::new().dry_run(!self.yes);
        let options = self.channel.iter().map(Channel::url).fold(options, ApproveOptions::channel);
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
            ApprovalOutcome::Current => return Ok(print_line("Nothing to approve").map(|()| 0)?),
        };
        print_line(&if self.yes { format!("{done} {what}") } else { format!("Must specify --yes to {to_do} {what}") })?;
        Ok(0)
    }
}

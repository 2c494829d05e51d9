//! `policy` and `approve`.

use clap::{Args, Subcommand};
use serde_json::json;

use super::error::{CommandError, CommandResult};
use super::flags::{Format, Global};
use super::output::{paint, print, print_json, print_line, wants_colour};
use super::session::Session;
use crate::channel::Location;
use crate::engine::{ApproveOptions, Engine, PolicyOptions};
use crate::error::Error;
use crate::policy::Policy;
use crate::report::{Approval, ApprovalOutcome};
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
    Get(GetPolicy),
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
        let session = Session::open(global).await?.naming_cluster(self.yes);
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
pub(super) struct GetPolicy;

impl GetPolicy {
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
  channels approve networking.projectcalico.org --release=5b1c9f27d0e4 --yes
  channels approve --all --yes")]
pub(super) struct Approve {
    /// The addon's name, as `get addons` lists it; write NAMESPACE/NAME if several addons have that name
    #[arg(value_name = "ADDON")]
    addon: Option<String>,
    /// Approve every release that waits, and promote every canary that waits for it
    #[arg(long)]
    all: bool,
    /// Approve only if the release on offer has this hash, or a SHA-256 that starts with it
    #[arg(long, value_name = "HASH")]
    release: Option<String>,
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
        if let Some(hash) = &self.release {
            options = options.release(hash);
        }
        if self.addon.is_some() == self.all {
            return Err(CommandError::Usage("give either an addon's name or --all"));
        }
        let approve = async |engine: &Engine| match &self.addon {
            Some(addon) => engine.approve(addon, &options).await.map(|approval| vec![approval]),
            None => engine.approve_all(&options).await,
        };
        let session = Session::open(global).await?.naming_cluster(self.yes);
        let approvals = session.call(approve).await??;
        session.print_notices(approvals.iter().flat_map(|approval| notices_of_call(&approval.warnings, &[])));
        if global.output == Format::Json {
            print_json(&json!({"addons": approvals}))?;
            return Ok(0);
        }
        let lines: Vec<_> = approvals.iter().filter_map(|approval| self.line(approval)).collect();
        if lines.is_empty() {
            print_line("Nothing to approve")?;
        }
        lines.iter().try_for_each(|line| print_line(line))?;
        Ok(0)
    }

    fn line(&self, approval: &Approval) -> Option<String> {
        let (to_do, done, what) = match approval.outcome {
            ApprovalOutcome::Approved => ("approve", "Approved", release(approval.release.as_ref())),
            ApprovalOutcome::Promoted => ("promote", "Promoted", release(approval.release.as_ref())),
            ApprovalOutcome::Removal => ("approve", "Approved", "the removal".into()),
            ApprovalOutcome::Current => return None,
        };
        let what = format!("{what} of \"{}\"", approval.name);
        Some(if self.yes { format!("{done} {what}") } else { format!("Must specify --yes to {to_do} {what}") })
    }
}

//! The list of commands. Each has its flags, its help and its output in a file of its own.

use clap::{CommandFactory, Parser, Subcommand};

use super::error::CommandResult;
use super::flags::Global;
use super::{addon, apply, author, diff, get, hold, manual, parser, policy, serve, setup, status};

/// Installs and upgrades Kubernetes addons from a channel
///
/// A channel is a YAML file that lists addons, each with its manifest. Give one as a path, or as a file://, http://,
/// https://, s3://, gs://, azureblob://, swift:// or oci:// URL. You can also give a plain manifest, which is treated
/// as a channel with one addon.
///
/// A release is one version of an addon, identified by its id and manifestHash in the channel. An addon's record is an
/// annotation on a Namespace that says which release is installed. A revision is a copy of an installed release, kept
/// in the cluster for rollbacks. A pass is one run over the channels that applies whatever needs applying.
///
/// Without --yes, the commands that change or delete objects only show what they would do. The exit code is 0 for
/// success, 1 for a failure and 2 for wrong flags or arguments. `diff` has its own exit codes.
#[derive(Parser)]
#[command(
    name = "channels",
    bin_name = "channels",
    version,
    args_override_self = true,
    max_term_width = 120,
    after_help = "\
Examples:
  channels diff s3://state/cluster/addons/bootstrap-channel.yaml
  channels apply channel s3://state/cluster/addons/bootstrap-channel.yaml --yes
  channels status"
)]
pub(super) struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Subcommand)]
enum Command {
    /// Install and upgrade addons: `apply channel CHANNEL...`
    #[command(subcommand, after_help = apply::EXAMPLES)]
    Apply(Apply),
    /// List what is installed: `get addons`
    #[command(subcommand, after_help = get::EXAMPLES)]
    Get(Get),
    Diff(diff::DiffCommand),
    Status(status::StatusCommand),
    Serve(serve::Serve),
    Rollback(addon::Rollback),
    History(addon::HistoryCommand),
    Hold(hold::HoldCommand),
    Unhold(hold::Unhold),
    /// Set your own patches and upgrade rules for addons: `policy set FILE`, `policy get`
    #[command(subcommand, after_help = policy::EXAMPLES)]
    Policy(policy::PolicyCommand),
    Approve(policy::Approve),
    Remove(addon::Remove),
    Restart(addon::Restart),
    Validate(author::Validate),
    Images(author::Images),
    Build(author::Build),
    Setup(setup::Setup),
    Completion(manual::Completion),
    #[command(hide = true)]
    Man(manual::Man),
    #[command(hide = true)]
    Mirror(serve::MirrorCommand),
}

#[derive(Subcommand)]
enum Apply {
    Channel(apply::ApplyChannel),
}

#[derive(Subcommand)]
enum Get {
    #[command(visible_alias = "addon")]
    Addons(get::GetAddons),
}

impl Cli {
    pub fn global(&self) -> &Global {
        &self.global
    }

    /// The exit code of a command that could not do its work.
    pub fn failure_code(&self) -> u8 {
        if matches!(self.command, Command::Diff(_)) { diff::FAILURE_CODE } else { 1 }
    }

    pub async fn run(&self) -> CommandResult {
        let global = &self.global;
        match &self.command {
            Command::Apply(Apply::Channel(command)) => command.run(global).await,
            Command::Get(Get::Addons(command)) => command.run(global).await,
            Command::Diff(command) => command.run(global).await,
            Command::Status(command) => command.run(global).await,
            Command::Serve(command) => command.run(global).await,
            Command::Rollback(command) => command.run(global).await,
            Command::History(command) => command.run(global).await,
            Command::Hold(command) => command.run(global).await,
            Command::Unhold(command) => command.run(global).await,
            Command::Policy(policy::PolicyCommand::Set(command)) => command.run(global).await,
            Command::Policy(policy::PolicyCommand::Get(command)) => command.run(global).await,
            Command::Approve(command) => command.run(global).await,
            Command::Remove(command) => command.run(global).await,
            Command::Restart(command) => command.run(global).await,
            Command::Validate(command) => command.run(global).await,
            Command::Images(command) => command.run(global).await,
            Command::Build(command) => command.run(global).await,
            Command::Setup(command) => command.run(global).await,
            Command::Mirror(command) => command.run(global),
            Command::Completion(command) => command.run(parser::documented(Self::command())),
            Command::Man(command) => command.run(parser::documented(Self::command())),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::{Arg, Command};

    use super::*;

    #[test]
    fn is_consistent() {
        parser::accepted(Cli::command()).debug_assert();
    }

    #[test]
    fn every_command_has_an_example_that_parses() {
        fn check(command: &Command) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<_> = help.lines().filter(|line| line.starts_with("  channels ")).collect();
            assert!(!examples.is_empty(), "{} has no example", command.get_name());
            for example in examples {
                let words = example.split_whitespace().take_while(|word| !matches!(*word, ">" | "|"));
                parser::accepted(Cli::command())
                    .try_get_matches_from(words)
                    .unwrap_or_else(|error| panic!("{example}: {error}"));
            }
            command.get_subcommands().filter(|command| !command.is_hide_set()).for_each(check);
        }
        check(&parser::documented(Cli::command()));
    }

    #[test]
    fn the_manual_names_every_flag() {
        fn check(command: &Command) {
            for long in command.get_arguments().filter_map(Arg::get_long) {
                assert!(include_str!("../../docs/reference.md").contains(&format!("--{long}")), "--{long} is missing");
            }
            command.get_subcommands().for_each(check);
        }
        check(&parser::documented(Cli::command()));
    }
}

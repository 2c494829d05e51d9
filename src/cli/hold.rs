//! `hold` and `unhold`.

use std::time::SystemTime;

use clap::Args;
use serde_json::json;

use super::error::{CommandError, CommandResult};
use super::flags::{Format, Global};
use super::output::{print_json, print_line, print_stderr};
use super::session::Session;
use super::values;
use crate::engine::{Engine, HoldOptions};

#[derive(Args)]
struct AddonOrAll {
    /// The addon's name, as `get addons` lists it; write NAMESPACE/NAME if several addons have that name
    #[arg(value_name = "ADDON", required_unless_present = "all", conflicts_with = "all")]
    name: Option<String>,
    /// Set or lift the hold on all addons, which also blocks first installs; holds on single addons are not affected
    #[arg(long)]
    all: bool,
}

impl AddonOrAll {
    /// `None` for all addons.
    fn addon(&self) -> Result<Option<&str>, CommandError> {
        match (&self.name, self.all) {
            (None, false) => Err(CommandError::Usage("give an addon, or --all")),
            (name, _) => Ok(name.as_deref()),
        }
    }
}

/// Pause updates to one addon, or to all addons
///
/// The hold is stored in the cluster, so every node obeys it until you run `unhold`. kOps' own channels binary ignores
/// it. A hold does not make /readyz fail. If a new release is being tried on a few Nodes (a canary), that trial is
/// undone, and starts again after the hold.
#[derive(Args)]
#[command(after_help = "\
Examples:
  channels hold networking.projectcalico.org
  channels hold --all --reason=year-end --until=2027-01-04T08:00:00Z")]
pub(super) struct HoldCommand {
    #[command(flatten)]
    subject: AddonOrAll,
    /// The reason for the hold, which `status` shows
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// End the hold automatically at a time such as 2027-01-04T08:00:00Z, or after a duration such as 48h
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    until: Option<SystemTime>,
}

impl HoldCommand {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let mut options = HoldOptions::new();
        if let Some(reason) = &self.reason {
            options = options.reason(reason);
        }
        if let Some(time) = self.until {
            options = options.until(time);
        }
        let addon = self.subject.addon()?;
        let hold = async |engine: &Engine| match addon {
            Some(addon) => engine.hold_with(addon, &options).await,
            None => engine.hold_all(&options).await,
        };
        Session::open(global).await?.naming_cluster(true).call(hold).await??;
        show(global, addon, true)
    }
}

/// Resume updates that `hold` paused, starting with the next pass
#[derive(Args)]
#[command(after_help = "\
Examples:
  channels unhold networking.projectcalico.org
  channels unhold --all")]
pub(super) struct Unhold {
    #[command(flatten)]
    subject: AddonOrAll,
}

impl Unhold {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let addon = self.subject.addon()?;
        let unhold = async |engine: &Engine| match addon {
            Some(addon) => engine.unhold(addon).await.and(Ok(engine.is_held(addon).await.unwrap_or(false))),
            None => engine.unhold_all().await.map(|()| false),
        };
        let is_still_held = Session::open(global).await?.naming_cluster(true).call(unhold).await??;
        if is_still_held {
            print_stderr("warning: all addons are still held, until `channels unhold --all`");
        }
        show(global, addon, is_still_held)
    }
}

fn show(global: &Global, addon: Option<&str>, held: bool) -> CommandResult {
    let subject = addon.map_or("all addons".into(), |name| format!("\"{name}\""));
    match global.output {
        Format::Json => print_json(&json!({"addons": [{"name": addon.unwrap_or("*"), "held": held}]}))?,
        Format::Text => print_line(&format!("{} {subject}", if held { "Held" } else { "No longer holding" }))?,
    }
    Ok(0)
}

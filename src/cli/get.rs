//! `get addons`.

use clap::Args;
use serde_json::json;

use super::error::CommandResult;
use super::flags::{Format, Global};
use super::output::{print, print_json, print_line, table};
use super::session::Session;

pub(super) const EXAMPLES: &str = "\
Examples:
  channels get addons
  channels get addons --context=staging --output=json";

/// List the addons that are recorded as installed in the cluster
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct GetAddons;

impl GetAddons {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let addons = Session::open(global).await?.call(async |engine| engine.installed().await).await??;
        if global.output == Format::Json {
            print_json(&json!({"addons": addons}))?;
        } else if addons.is_empty() {
            print_line("No managed addons found")?;
        } else {
            let rows = addons.into_iter().map(|it| [it.namespace, it.name, it.record.manifest_hash, it.record.channel]);
            print(&table(["NAMESPACE", "NAME", "HASH", "CHANNEL"], rows))?;
        }
        Ok(0)
    }
}

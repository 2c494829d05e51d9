//! `apply channel`, with kOps' standard output.

use std::time::Duration;

use clap::Args;

use super::error::{CommandError, CommandResult};
use super::flags::{Format, Global, PassFlags, channels};
use super::output::{print, print_json, print_line, table};
use super::session::Session;
use super::{logging, values};
use crate::channel::Record;
use crate::engine::Engine;
use crate::error::Error;
use crate::report::{AddonReport, Outcome, Report};
use crate::service::{self, Job, notices, notices_of_addon, notices_of_call};

pub(super) const EXAMPLES: &str = "\
Examples:
  # Show which addons are due, then apply them
  channels apply channel s3://state/cluster/addons/bootstrap-channel.yaml
  channels apply channel s3://state/cluster/addons/bootstrap-channel.yaml --yes

  # Roll back automatically unless the new pods are healthy within ten minutes
  channels apply channel addons/channel.yaml --yes --rollback-on-failure --timeout=10m

  # Undo manual edits to one addon, and recreate its deleted objects
  channels apply channel addons/channel.yaml --yes --reapply --addon coredns.addons.k8s.io";

/// Install and upgrade the addons of channels
///
/// An addon is due, and so gets applied, when its id or manifestHash in the channel differs from what the cluster has
/// recorded. For each such addon, the command repairs any field ownership (managedFields) that is in the way, applies
/// the objects, prunes (deletes) those that the addon no longer has, and records the new release as installed.
///
/// If one channel or addon fails, the others are still applied, and the exit code is 1.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct ApplyChannel {
    /// A channel or plain manifest: a path, or a file, http(s), s3, gs, azureblob, swift or oci URL
    #[arg(value_name = "CHANNEL", required = true)]
    locations: Vec<String>,
    /// Apply the changes; without this, only show which addons are due
    #[arg(short, long)]
    yes: bool,
    /// Repeat at this interval, such as 1m0s, until SIGINT or SIGTERM, as `serve` does
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    interval: Option<Duration>,
    #[command(flatten)]
    pass: PassFlags,
}

impl ApplyChannel {
    pub async fn run(&self, global: &Global) -> CommandResult {
        let channels = channels(&self.locations);
        let format = global.output;
        let write = self.yes;
        let options = self.pass.options(self.pass.node_name().is_some()).map_err(CommandError::Usage)?;
        if let Some(interval) = self.interval.filter(|interval| !interval.is_zero()) {
            logging::start(self.pass.log_format, global.verbosity)?;
            // Keep applying addons even if standard output can no longer be written.
            let show = Box::new(move |report: &Report| drop(show(report, format, write, |_| ())));
            let job = Job {
                kubeconfig: global.kubeconfig(),
                verify_key: global.verify_key.clone(),
                allow_unsigned: global.allow_unsigned,
                channels,
                options,
                write,
                interval,
                show,
            };
            service::run(Some(job), self.pass.listen).await?;
            return Ok(0);
        }

        let session = Session::logging_as(self.pass.log_format, global).await?.naming_cluster(write);
        let pass = async |engine: &Engine| {
            if write { engine.apply(&channels, &options).await } else { engine.plan(&channels, &options).await }
        };
        let report = session.call(pass).await?;
        if format == Format::Json {
            session.print_notices(notices(&report));
            print_json(&report)?;
        } else {
            show(&report, format, write, |addon| session.print_notices(notices_of_addon(addon)))?;
            session.print_notices(notices_of_call(&report.warnings, &report.errors));
        }
        if write {
            session.record_events(&report).await;
        }
        Ok((!report.is_success()).into())
    }
}

/// Prints the report of a pass. `before_each` prints an addon's notices, so that they come before its `Updated` line.
fn show(report: &Report, format: Format, yes: bool, before_each: impl Fn(&AddonReport)) -> Result<(), Error> {
    if format == Format::Json {
        return print_json(report);
    }
    let mut rows: Vec<_> = report.addons.iter().filter_map(row).collect();
    rows.sort();
    if !rows.is_empty() {
        print(&table(["NAME", "CURRENT", "UPDATE", "PKI"], rows))?;
    } else if report.is_success()
        && report.addons.iter().all(|addon| !matches!(addon.outcome, Outcome::Waiting | Outcome::Removed))
    {
        print_line("No update required")?;
    }
    for addon in &report.addons {
        before_each(addon);
        match addon.outcome {
            Outcome::Updated => print_line(&format!("Updated \"{}\"", addon.name))?,
            Outcome::Removed => print_line(&format!("Removed \"{}\"", addon.name))?,
            _ => {}
        }
    }
    if !yes && report.addons.iter().any(|addon| addon.outcome == Outcome::Due) {
        print("\nMust specify --yes to update\n")?;
    }
    Ok(())
}

fn row(addon: &AddonReport) -> Option<[String; 4]> {
    let hash = |record: Option<&Record>| record.map(|record| record.manifest_hash.clone()).unwrap_or_default();
    let only_pki =
        |offered: &&Record| addon.pki_due && addon.installed.as_ref().is_some_and(|it| it.same_release(offered));
    let update = addon.offered.as_ref().filter(|offered| !only_pki(offered));
    let pki = if addon.pki_due { "yes" } else { "no" };
    matches!(
        addon.outcome,
        Outcome::Due | Outcome::Updated | Outcome::RolledBack | Outcome::Failed | Outcome::RollingOut
    )
    .then(|| [addon.name.clone(), hash(addon.installed.as_ref()), hash(update), pki.into()])
}

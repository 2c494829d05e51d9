//! `serve`, with protokube's flags.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::error::{CommandError, CommandResult};
use super::flags::{Format, Global, PassFlags, channels};
use super::output::print_json;
use super::{logging, values};
use crate::report::Report;
use crate::service::{self, Job};

/// Apply channels at an interval, as a service on control-plane nodes
///
/// Run it on every control-plane node. The Lease kube-system/channels ensures that only one of them writes at a time.
/// The service keeps running through outages and certificate rotations, supports systemd's Type=notify, and serves
/// /healthz, /readyz and /metrics. SIGHUP starts a pass (one run over the channels) at once. On SIGTERM it finishes the
/// writes in flight and exits.
///
/// It accepts the flags of kOps' protokube, and ignores those for DNS. Unlike in `apply channel`, --node-name alone
/// does not label the Node: add --bootstrap-master-node-labels or --node-labels.
#[derive(Args)]
#[command(after_help = "\
Examples:
  channels serve --channels=s3://state/cluster/addons/bootstrap-channel.yaml

  # Also undo manual edits, and roll back releases that do not become healthy
  channels serve --channels=/etc/channels/channel.yaml --drift=correct --rollback-on-failure")]
pub(super) struct Serve {
    /// The channels, separated by commas: paths, or file, http(s), s3, gs, azureblob, swift or oci URLs
    #[arg(long, value_name = "CHANNELS", value_delimiter = ',')]
    channels: Vec<String>,
    /// The time between passes, varied at random by up to 10%; at most 5s until a pass has succeeded, and during a
    /// rollout
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = values::positive_duration)]
    interval: Duration,
    /// Whether this is a control-plane node; if false, the service runs but applies nothing
    #[arg(long, default_value = "true")]
    master: bool,
    /// Add kOps' control-plane labels to the Node named by --node-name
    #[arg(long)]
    bootstrap_master_node_labels: bool,
    #[arg(long, hide = true)]
    gossip: bool,
    #[command(flatten)]
    pass: PassFlags,
}

impl Serve {
    pub async fn run(&self, global: &Global) -> CommandResult {
        if self.gossip {
            return Err(CommandError::Usage(
                "--gossip=true asks for gossip DNS, which channels does not provide, and without which this cluster's \
                 nodes cannot find each other. Keep protokube running for DNS, or move the cluster off gossip",
            ));
        }
        let job = self.master.then(|| self.job(global)).transpose().map_err(CommandError::Usage)?;
        logging::start(self.pass.log_format, global.verbosity)?;
        service::run(job, self.pass.listen).await?;
        Ok(0)
    }

    fn job(&self, global: &Global) -> Result<Job, &'static str> {
        let locations: Vec<_> =
            self.channels.iter().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()).collect();
        if locations.is_empty() {
            return Err("there is no channel to apply: give --channels=URL, or set CHANNELS_CHANNELS");
        }
        let options = self.pass.options(self.bootstrap_master_node_labels)?;
        let format = global.output;
        let show = Box::new(move |report: &Report| {
            if format == Format::Json {
                // Keep applying addons even if standard output can no longer be written.
                _ = print_json(report);
            }
        });
        Ok(Job {
            kubeconfig: global.kubeconfig(),
            verify_key: global.verify_key.clone(),
            allow_unsigned: global.allow_unsigned,
            channels: channels(&locations),
            options,
            write: true,
            interval: self.interval,
            show,
        })
    }
}

/// Keep copies of the files that the service may read; channels-files.service runs this
#[derive(Args)]
pub(super) struct MirrorCommand {
    /// The folder that becomes the service's root
    root: PathBuf,
}

impl MirrorCommand {
    pub fn run(&self, global: &Global) -> CommandResult {
        logging::start(None, global.verbosity)?;
        service::mirror::run(&self.root)
    }
}

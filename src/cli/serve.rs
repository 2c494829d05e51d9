//! `serve`, with protokube's flags.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::error::{CommandError, CommandResult};
use super::flags::{Format, Global, Pass, channels};
use super::output::print_json;
use super::{logging, values};
use crate::report::Report;
use crate::service::{self, Job};

/// Apply channels again and again, as a control-plane service
///
/// Run it on every control-plane node: they take turns through the Lease kube-system/channels. It outlasts outages and
/// rotated certificates, speaks systemd's notify protocol, and serves /healthz, /readyz and /metrics. SIGHUP starts a
/// pass now. SIGTERM finishes the writes in flight and exits.
///
/// It takes protokube's command line, and ignores the flags for DNS. Here --node-name labels the Node only together
/// with --bootstrap-master-node-labels or --node-labels.
#[derive(Args)]
#[command(after_help = "\
Examples:
  channels serve --channels=s3://state/cluster/addons/bootstrap-channel.yaml

  # Also undo edits, and go back from releases that do not become healthy
  channels serve --channels=/etc/channels/channel.yaml --drift=correct --rollback-on-failure")]
pub(super) struct Serve {
    /// The channels, with commas between: paths, or file, http(s), s3, gs, azureblob, swift or oci URLs
    #[arg(long, value_name = "CHANNELS", value_delimiter = ',')]
    channels: Vec<String>,
    /// The time between passes, give or take a tenth; until the first good pass, at most 5s
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = values::positive_duration)]
    interval: Duration,
    /// Whether this is a control-plane node; if not, the service idles
    #[arg(long, default_value = "true")]
    master: bool,
    /// Give the Node named by --node-name kOps' control-plane labels
    #[arg(long)]
    bootstrap_master_node_labels: bool,
    #[arg(long, hide = true)]
    gossip: bool,
    #[command(flatten)]
    pass: Pass,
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
        let (options, format) = (self.pass.options(self.bootstrap_master_node_labels)?, global.output);
        let show = Box::new(move |report: &Report| drop((format == Format::Json).then(|| print_json(report))));
        Ok(Job {
            kubeconfig: global.kubeconfig(),
            verify_key: global.verify_key.clone(),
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
pub(super) struct Mirror {
    /// The folder that becomes the service's root
    root: PathBuf,
}

impl Mirror {
    pub fn run(&self, global: &Global) -> CommandResult {
        logging::start(None, global.verbosity)?;
        service::mirror::run(&self.root)
    }
}

//! Flags that several commands share.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};

use super::values;
use crate::cluster::Kubeconfig;
use crate::engine::{ApplyOptions, MAX_CONCURRENCY};
use crate::error::Error;
use crate::policy::Drift;
use crate::source::{Channel, VerifyKey};

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub(super) struct Global {
    /// The kubeconfig file; by default $KUBECONFIG, then ~/.kube/config, then the pod's service account
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use; by default the current context
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// Refuse any channel that this public key has not signed with `cosign sign-blob`
    #[arg(long, global = true, value_name = "FILE")]
    pub verify_key: Option<PathBuf>,
    /// Accept an unsigned release of an addon whose installed release was signed, and forget its key
    #[arg(long, global = true)]
    pub allow_unsigned: bool,
    /// The format of standard output
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
    /// Verbosity: 2 lists each object written, 5 adds retries, idle passes and decisions, 6 adds each API request
    #[arg(short = 'v', long = "v", global = true, value_name = "LEVEL", default_value_t = 0)]
    pub verbosity: u32,
}

impl Global {
    pub fn kubeconfig(&self) -> Kubeconfig {
        let mut kubeconfig = Kubeconfig::new();
        if let Some(path) = &self.kubeconfig {
            kubeconfig = kubeconfig.path(path);
        }
        if let Some(name) = self.context.as_ref().filter(|name| !name.is_empty()) {
            kubeconfig = kubeconfig.context(name);
        }
        kubeconfig
    }

    pub fn read_verify_key(&self) -> Result<Option<VerifyKey>, Error> {
        self.verify_key.as_ref().map(VerifyKey::from_file).transpose()
    }

    /// The channels, each with the `--verify-key`, for the commands that have no `Engine` to give the key to.
    pub fn verified_channels(&self, locations: &[String]) -> Result<Vec<Channel>, Error> {
        let channels = channels(locations);
        let Some(key) = self.read_verify_key()? else { return Ok(channels) };
        Ok(channels.into_iter().map(|channel| channel.verify_key(key.clone())).collect())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    #[value(alias = "table")]
    Text,
    Json,
}

pub(super) fn channels(locations: &[String]) -> Vec<Channel> {
    locations.iter().map(Channel::url).collect()
}

// The flags that `diff` shares with `apply channel` and `serve`.
#[derive(Args)]
pub(super) struct Scope {
    /// Act only on this addon; for several, repeat the flag or separate the names with commas
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    addon: Vec<String>,
    /// Delete and recreate an object if an immutable field changes; never applies to Namespaces, CRDs,
    /// PersistentVolumes or PersistentVolumeClaims
    #[arg(long)]
    recreate: bool,
    /// Refuse a manifest that does not match its manifestHash in the channel, if that is a SHA-256 (64 hex digits)
    #[arg(long, default_value = "true")]
    verify_hashes: bool,
    /// Replace an addon that came from another channel, even if it looks like a different addon or another cluster's
    #[arg(long)]
    take_over: bool,
    /// The maximum number of concurrent API requests
    #[arg(long, value_name = "N", default_value_t = ApplyOptions::new().concurrency as u16)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=MAX_CONCURRENCY as i64))]
    concurrency: u16,
}

impl Scope {
    pub fn options(&self) -> ApplyOptions {
        let options = self.addon.iter().fold(ApplyOptions::new(), ApplyOptions::addon);
        options
            .take_over(self.take_over)
            .recreate(self.recreate)
            .verify_hashes(self.verify_hashes)
            .concurrency(self.concurrency.into())
    }
}

#[derive(Args)]
pub(super) struct WaitFlags {
    /// Wait until the addon's objects are healthy; if they are not by --timeout, fail and say why
    #[arg(long)]
    pub wait: bool,
    /// How long to wait for health, such as 90s or 10m
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = values::positive_duration)]
    pub timeout: Duration,
    /// How long a new pod without a readiness probe must stay ready to count as healthy; doubled if it has restarted
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = values::duration)]
    pub settle: Duration,
}

// What `apply channel` and `serve` have in common.
#[derive(Args)]
pub(super) struct PassFlags {
    #[command(flatten)]
    scope: Scope,
    /// Also apply addons that are up to date or were rolled back. This undoes manual edits and recreates deleted
    /// objects. When running at an interval, this is done once for each addon
    #[arg(long)]
    reapply: bool,
    #[command(flatten)]
    wait: WaitFlags,
    /// If an upgrade fails, roll back to the previous revision and skip the failed release from then on; implies --wait
    #[arg(long)]
    rollback_on_failure: bool,
    /// If the API server rejects some of an addon's objects, apply the others anyway. The addon still fails: nothing is
    /// deleted or rolled back, and the release is not recorded as installed
    #[arg(long)]
    allow_partial: bool,
    /// What to do about drift, which is when the installed release's objects have been edited or deleted in the cluster
    #[arg(long, value_name = "MODE", default_value = "ignore")]
    drift: DriftMode,
    /// Add kOps' control-plane labels to this Node before each pass
    #[arg(long, value_name = "NODE")]
    node_name: Option<String>,
    /// More labels for that Node, as KEY or KEY=VALUE, separated by commas
    #[arg(long, value_name = "LABELS", value_delimiter = ',', value_parser = values::label)]
    node_labels: Vec<(String, String)>,
    /// The address for /healthz, /readyz and /metrics, when running at an interval
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:3986", value_parser = values::address)]
    pub listen: SocketAddr,
    /// The format of the log; by default journald when running at an interval under systemd, and otherwise text on
    /// standard error
    #[arg(long, value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,
}

#[derive(Clone, Copy, ValueEnum)]
enum DriftMode {
    Ignore,
    Report,
    Correct,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
    Journald,
}

impl PassFlags {
    pub fn node_name(&self) -> Option<&str> {
        self.node_name.as_deref().filter(|name| !name.is_empty())
    }

    /// The options, or a usage error. The Node is labelled if `label_node` is true or `--node-labels` is given.
    pub fn options(&self, label_node: bool) -> Result<ApplyOptions, &'static str> {
        let drift = match self.drift {
            DriftMode::Ignore => Drift::Ignore,
            DriftMode::Report => Drift::Report,
            DriftMode::Correct => Drift::Correct,
        };
        let mut options =
            self.scope.options().reapply(self.reapply).rollback_on_failure(self.rollback_on_failure).drift(drift);
        options = options.allow_partial(self.allow_partial).settle(self.wait.settle);
        if self.wait.wait || self.rollback_on_failure {
            options = options.wait(self.wait.timeout);
        }
        let labels: Vec<_> = self.node_labels.iter().filter(|(key, _)| !key.is_empty()).cloned().collect();
        if label_node || !labels.is_empty() {
            options = options
                .label_node(self.node_name().ok_or("labelling the Node needs its name: give --node-name")?, labels);
        }
        Ok(options)
    }
}

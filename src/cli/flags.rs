//! Flags that several commands share.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};

use super::values;
use crate::cluster::Kubeconfig;
use crate::engine::{ApplyOptions, Drift};
use crate::error::Error;
use crate::source::{Channel, VerifyKey};

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub(super) struct Global {
    /// The kubeconfig file; by default $KUBECONFIG, then ~/.kube/config, then the pod's service account
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context, in place of its current one
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// Refuse any channel that this public key has not signed with `cosign sign-blob`
    #[arg(long, global = true, value_name = "FILE")]
    pub verify_key: Option<PathBuf>,
    /// The form of standard output
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
    /// Verbosity: 2 names each object written, 5 adds retries and idle passes, 6 each request
    #[arg(short = 'v', long = "v", global = true, value_name = "LEVEL", default_value_t = 0)]
    pub verbosity: u32,
}

impl Global {
    pub fn kubeconfig(&self) -> Kubeconfig {
        let kubeconfig = self.kubeconfig.iter().fold(Kubeconfig::new(), |it, path| it.path(path));
        self.context.iter().filter(|name| !name.is_empty()).fold(kubeconfig, |it, name| it.context(name))
    }

    pub fn read_verify_key(&self) -> Result<Option<VerifyKey>, Error> {
        self.verify_key.as_ref().map(VerifyKey::from_file).transpose()
    }

    /// For the commands that have no engine to hold the key.
    pub fn verified_channels(&self, locations: &[String]) -> Result<Vec<Channel>, Error> {
        let key = self.read_verify_key()?;
        Ok(channels(locations).into_iter().map(|it| key.iter().cloned().fold(it, Channel::verify_key)).collect())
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

// Which releases are looked at, and how far an apply may go: for `diff` as for a pass.
#[derive(Args)]
pub(super) struct Scope {
    /// Only this addon; repeat the flag, or use commas, for more
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    addon: Vec<String>,
    /// Delete and recreate an object whose immutable field changes; never a Namespace, CRD, volume or claim
    #[arg(long)]
    recreate: bool,
    /// Refuse a manifest that does not match a manifestHash of 64 hex digits
    #[arg(long, default_value = "true")]
    verify_hashes: bool,
    /// The most API requests in flight at once
    #[arg(long, value_name = "N", default_value_t = ApplyOptions::new().concurrency as u16)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1024))]
    concurrency: u16,
}

impl Scope {
    pub fn options(&self) -> ApplyOptions {
        let options = self.addon.iter().fold(ApplyOptions::new(), ApplyOptions::addon);
        options.recreate(self.recreate).verify_hashes(self.verify_hashes).concurrency(self.concurrency.into())
    }
}

#[derive(Args)]
pub(super) struct Wait {
    /// Wait until the addon's objects are healthy, and fail with the reason if they do not get there
    #[arg(long)]
    pub wait: bool,
    /// How long to wait for health, such as 90s or 10m
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = values::positive_duration)]
    pub timeout: Duration,
    /// How long a new pod without a readiness probe must stay ready; twice that if it has restarted
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = values::duration)]
    pub settle: Duration,
}

// What `apply channel` and `serve` have in common.
#[derive(Args)]
pub(super) struct Pass {
    #[command(flatten)]
    scope: Scope,
    /// Also apply addons that are up to date or were rolled back, which undoes edits and brings back deleted objects;
    /// in a loop, on the first pass only
    #[arg(long)]
    reapply: bool,
    #[command(flatten)]
    wait: Wait,
    /// Put the previous revision back if an upgrade fails, and skip that release from then on; implies --wait
    #[arg(long)]
    rollback_on_failure: bool,
    /// Apply whatever the server accepts of a release that it partly refuses; nothing is pruned or recorded then
    #[arg(long)]
    allow_partial: bool,
    /// What to do about an up-to-date addon whose objects were edited or deleted
    #[arg(long, value_name = "MODE", default_value = "ignore")]
    drift: DriftMode,
    /// The Node to give kOps' control-plane labels before each pass
    #[arg(long, value_name = "NODE")]
    node_name: Option<String>,
    /// More labels for that Node, as KEY or KEY=VALUE, with commas between
    #[arg(long, value_name = "LABELS", value_delimiter = ',', value_parser = values::label)]
    node_labels: Vec<(String, String)>,
    /// Where a loop serves /healthz, /readyz and /metrics
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:3986", value_parser = values::address)]
    pub listen: SocketAddr,
    /// The form of the log; a loop's default is journald under systemd, and otherwise text on standard error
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

impl Pass {
    pub fn node_name(&self) -> Option<&str> {
        self.node_name.as_deref().filter(|name| !name.is_empty())
    }

    /// The options, or why the call is wrong. The Node is labelled if `label_node` or `--node-labels` asks for it.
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

//! Makes the command line compatible with kOps: Go-style booleans, environment variables for flags, and flags that are
//! accepted but ignored.

use clap::error::ContextValue;
use clap::{Arg, ArgAction, Command};

use super::values;
use crate::channel::Location;

/// klog's flags and kOps' `--config`, on every command.
const KLOG: Ignored = Ignored {
    switches: &[
        "add_dir_header",
        "alsologtostderr",
        "legacy_stderr_threshold_behavior",
        "logtostderr",
        "one_output",
        "skip_headers",
        "skip_log_headers",
    ],
    settings: &[
        "alsologtostderrthreshold",
        "config",
        "log_backtrace_at",
        "log_dir",
        "log_file",
        "log_file_max_size",
        "log_flush_frequency",
        "stderrthreshold",
        "vmodule",
    ],
};

/// The flags of protokube's other job, gossip DNS.
const PROTOKUBE: Ignored = Ignored {
    switches: &["containerized"],
    settings: &[
        "cloud",
        "cluster-id",
        "dns",
        "dns-internal-suffix",
        "dns-server",
        "dns-update-interval",
        "gossip-listen",
        "gossip-listen-secondary",
        "gossip-protocol",
        "gossip-protocol-secondary",
        "gossip-secret",
        "gossip-secret-secondary",
        "remove-dns-names",
        "zone",
    ],
};

struct Ignored {
    switches: &'static [&'static str],
    settings: &'static [&'static str],
}

impl Ignored {
    fn flags(&self) -> impl Iterator<Item = Arg> {
        let flag = |name: &'static &str| {
            let dashed = name.contains('_').then(|| &*name.replace('_', "-").leak());
            Arg::new(name).long(name).aliases(dashed).hide(true)
        };
        let switches = self.switches.iter().map(move |name| flag(name).action(ArgAction::SetTrue));
        switches.chain(self.settings.iter().map(flag))
    }
}

/// The one definition behind parsing, help, man pages and completions.
pub(super) fn documented(commands: Command) -> Command {
    with_go_booleans(with_variables(commands))
}

/// [`documented`], plus the hidden flags that are accepted and ignored.
pub(super) fn accepted(commands: Command) -> Command {
    let tolerant = with_variables(commands).args(KLOG.flags().map(|flag| flag.global(true)));
    with_go_booleans(tolerant.mut_subcommand("serve", |serve| serve.args(PROTOKUBE.flags())))
}

/// Lets `CHANNELS_*` variables set the global flags and those of `serve` and `apply channel`. kOps hard-codes the
/// command line on its nodes, so the environment is the only way to configure these there.
fn with_variables(commands: Command) -> Command {
    commands.mut_args(with_variable).mut_subcommands(|command| match command.get_name() {
        "serve" => command.mut_args(with_variable),
        "apply" => command.mut_subcommands(|channel| channel.mut_args(with_variable)),
        _ => command,
    })
}

fn with_variable(flag: Arg) -> Arg {
    let Some(long) = flag.get_long() else { return flag };
    let name = format!("CHANNELS_{}", long.to_uppercase().replace('-', "_"));
    // An empty variable counts as unset, since that is how environment files leave a setting out.
    if std::env::var_os(&name).is_some_and(|value| value.is_empty()) {
        return flag;
    }
    // A URL may hold a password, which help would show.
    flag.env(&*name.leak()).hide_env_values(true)
}

/// Makes every switch also take `=true` and `=false`.
fn with_go_booleans(command: Command) -> Command {
    command.mut_subcommands(with_go_booleans).mut_args(|flag| {
        if !matches!(flag.get_action(), ArgAction::SetTrue) {
            return flag;
        }
        let flag = if flag.get_default_values().is_empty() {
            flag.default_value("false").hide_default_value(true)
        } else {
            flag
        };
        let optional_value =
            flag.action(ArgAction::Set).num_args(0..=1).require_equals(true).default_missing_value("true");
        optional_value.value_name("BOOL").value_parser(values::boolean)
    })
}

/// A usage error quotes the argument that is out of place, which is often a channel's URL.
pub(super) fn without_passwords(mut error: clap::Error) -> clap::Error {
    let quoted: Vec<_> = error.context().map(|(kind, value)| (kind, value.clone())).collect();
    for (kind, value) in quoted {
        match value {
            ContextValue::String(text) => {
                error.insert(kind, ContextValue::String(Location::unchecked(&text).to_string()));
            }
            ContextValue::StyledStrs(tips) if tips.iter().any(|tip| tip.to_string().contains("://")) => {
                error.remove(kind);
            }
            _ => {}
        }
    }
    error
}

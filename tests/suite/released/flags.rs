//! Commands, flags and variables. None of this needs a server.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::lab::{Call, Output, scratch};

struct Flag {
    long: &'static str,
    short: Option<char>,
    /// Values that it takes. A switch has none.
    values: &'static [&'static str],
    default: Option<&'static str>,
}

const fn switch(long: &'static str) -> Flag {
    setting(long, &[])
}

const fn setting(long: &'static str, values: &'static [&'static str]) -> Flag {
    Flag { long, short: None, values, default: None }
}

impl Flag {
    const fn short(self, short: char) -> Self {
        Self { short: Some(short), ..self }
    }

    const fn default(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }
}

const DURATIONS: &[&str] = &["90s", "1m0s", "1.5h", "300ms"];
const YES: Flag = switch("yes").short('y');
const RECREATE: Flag = switch("recreate");
const WAIT: Flag = switch("wait");
const TIMEOUT: Flag = setting("timeout", DURATIONS).default("5m");

const GLOBAL: &[Flag] = &[
    setting("kubeconfig", &["file"]),
    setting("context", &["name"]),
    setting("output", &["text", "table", "json"]).short('o').default("text"),
    setting("v", &["0", "10"]).short('v').default("0"),
];
const SCOPE: &[Flag] = &[
    setting("addon", &["a", "a,b"]),
    RECREATE,
    switch("verify-hashes").default("true"),
    setting("concurrency", &["1", "1024"]).default("16"),
];
const PASS: &[Flag] = &[
    switch("reapply"),
    WAIT,
    TIMEOUT,
    switch("rollback-on-failure"),
    setting("drift", &["ignore", "report", "correct"]).default("ignore"),
    setting("node-name", &["node"]),
    setting("node-labels", &["a", "a,b=c"]),
    setting("listen", &["127.0.0.1:1", "localhost:1", ":1", "[::1]:1"]).default("127.0.0.1:3986"),
    setting("log-format", &["text", "json", "journald"]),
];
const APPLY: &[Flag] = &[YES, setting("interval", &["0", "1m0s"])];
const SERVE: &[Flag] = &[
    setting("channels", &["a", "a,b"]),
    setting("interval", DURATIONS).default("1m"),
    switch("master").default("true"),
    switch("bootstrap-master-node-labels"),
];

/// Each command with its arguments, and its flags apart from the global ones.
const COMMANDS: &[(&str, &[&[Flag]])] = &[
    ("apply channel a.yaml b.yaml", &[APPLY, SCOPE, PASS]),
    ("serve", &[SERVE, SCOPE, PASS]),
    ("get addons", &[]),
    ("get addon", &[]),
    ("diff a.yaml b.yaml", &[SCOPE]),
    ("status", &[]),
    ("status a.yaml b.yaml", &[]),
    ("rollback dns", &[&[YES, RECREATE, WAIT, TIMEOUT]]),
    ("hold dns", &[]),
    ("unhold dns", &[]),
    ("remove dns", &[&[YES]]),
    ("restart dns", &[&[YES, setting("node", &["node"]), TIMEOUT]]),
    ("validate a.yaml b.yaml", &[]),
    ("build folder", &[]),
    ("completion bash", &[]),
    ("man folder", &[]),
];

fn call(line: &str) -> Call {
    Call::new(&line.split_whitespace().collect::<Vec<_>>())
}

/// Arguments are checked in order, so help is shown only if all before it are accepted, and the command never runs.
#[track_caller]
fn parse(line: &str) -> Output {
    call(line).args(&["--help"]).run()
}

/// The paragraph of a command's help that describes one flag, on one line.
#[track_caller]
fn paragraph(help: &str, long: &str) -> String {
    let is_heading = |line: &&str| line.starts_with("  -") || line.starts_with("      --");
    let names_it = |line: &&str| line.split([' ', '[']).any(|word| word.strip_prefix("--") == Some(long));
    let mut lines = help.lines().skip_while(|line| !(is_heading(line) && names_it(line)));
    let heading = lines.next().unwrap_or_else(|| panic!("--{long} is not in:\n{help}"));
    let lines = std::iter::once(heading).chain(lines.take_while(|line| !is_heading(line)));
    lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_command_takes_its_flags() {
    for (command, groups) in COMMANDS {
        parse(&format!("{command} --no-such-flag")).exits(2);
        parse(&format!("{command} --output=no-such-value")).exits(2);
        for flag in groups.iter().copied().flatten().chain(GLOBAL) {
            let names = [Some(format!("--{}", flag.long)), flag.short.map(|short| format!("-{short}"))];
            let mut line = command.to_string();
            for name in names.iter().flatten() {
                if flag.values.is_empty() {
                    line += &format!(" {name}=true {name}=false {name}");
                }
                line.extend(flag.values.iter().map(|value| format!(" {name}={value} {name} {value}")));
            }
            parse(&line).succeeds();
        }
    }
}

#[test]
fn every_flag_has_its_default() {
    for (command, groups) in COMMANDS {
        let help = parse(command).succeeds().stdout;
        for flag in groups.iter().copied().flatten().chain(GLOBAL) {
            let paragraph = paragraph(&help, flag.long);
            let default = paragraph.split_once("[default: ").and_then(|(_, rest)| rest.split(']').next());
            assert_eq!(default, flag.default, "{command}: {paragraph}");
        }
    }
}

#[test]
fn the_flags_of_klog_and_protokube_are_tolerated() {
    let flags = |switches: &str, settings: &str| {
        let switches = switches.split_whitespace().map(|name| format!("--{name}=false --{name} "));
        let settings = settings.split_whitespace().map(|name| format!("--{name}= --{name} value "));
        switches.chain(settings).collect::<String>()
    };
    let klog = flags(
        "add_dir_header alsologtostderr legacy_stderr_threshold_behavior logtostderr one_output skip_headers \
         skip_log_headers",
        "alsologtostderrthreshold config log_backtrace_at log_dir log_file log_file_max_size log_flush_frequency \
         stderrthreshold vmodule",
    );
    for (command, _) in COMMANDS {
        parse(&format!("{klog} {command} {}", klog.replace('_', "-"))).succeeds();
    }
    let protokube = flags(
        "containerized gossip",
        "cloud cluster-id dns dns-internal-suffix dns-server dns-update-interval gossip-listen gossip-listen-secondary \
         gossip-protocol gossip-protocol-secondary gossip-secret gossip-secret-secondary remove-dns-names zone",
    );
    parse(&format!("serve {protokube}")).succeeds();
}

#[test]
fn every_variable_is_read() {
    let global = "CHANNELS_CONTEXT CHANNELS_OUTPUT CHANNELS_V";
    let pass = "CHANNELS_ADDON CHANNELS_CONCURRENCY CHANNELS_DRIFT CHANNELS_INTERVAL CHANNELS_LISTEN \
        CHANNELS_LOG_FORMAT CHANNELS_NODE_LABELS CHANNELS_NODE_NAME CHANNELS_REAPPLY CHANNELS_RECREATE \
        CHANNELS_ROLLBACK_ON_FAILURE CHANNELS_TIMEOUT CHANNELS_VERIFY_HASHES CHANNELS_WAIT";
    let serve = "CHANNELS_BOOTSTRAP_MASTER_NODE_LABELS CHANNELS_CHANNELS CHANNELS_GOSSIP CHANNELS_MASTER";
    for (command, variables) in [
        ("get addons", global.to_owned()),
        ("apply channel a.yaml", format!("{global} {pass} CHANNELS_YES")),
        ("serve", format!("{global} {pass} {serve}")),
    ] {
        // Without a kubeconfig or a channel, each of these stops at once.
        call(command).run().never_says("invalid");
        let help = parse(command).stdout;
        for variable in variables.split_whitespace() {
            // No flag but a path accepts a value that is not UTF-8.
            call(command).env(variable, OsStr::from_bytes(b"\xff")).run().exits(2).says("invalid");
            let long = variable["CHANNELS_".len()..].to_lowercase().replace('_', "-");
            let is_hidden = long == "gossip";
            assert!(is_hidden || paragraph(&help, &long).contains(&format!("[env: {variable}]")), "{variable}");
        }
    }
    call("get addons").env("CHANNELS_KUBECONFIG", "from-the-variable").run().fails().says("from-the-variable");
}

#[test]
fn it_describes_itself() {
    for flag in ["--version", "-V"] {
        assert_eq!(call(flag).run().succeeds().rows(), [["channels", env!("CARGO_PKG_VERSION")]]);
    }
    for line in ["--help", "-h", "help", "help apply channel"] {
        call(line).run().succeeds().says("Usage: channels");
    }
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        Call::new(&["completion", shell]).run().succeeds().says("rollback-on-failure");
    }
    let dir = scratch();
    call("man pages").in_dir(dir.path()).run().succeeds();
    assert!(dir.path().join("pages/channels-apply-channel.1").is_file());
}

//! Runs the `channels` binary.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use super::process::{Process, read_text};
use super::wait::PATIENCE;
use super::{Case, scratch, until, within};

/// The binary of this build, unless `TESTED_BINARY` names another. Cargo does not tell an example, which is one folder below it.
pub fn binary() -> PathBuf {
    if let Some(other) = std::env::var_os("TESTED_BINARY") {
        return other.into();
    }
    let beside_examples = || std::env::current_exe().unwrap().parent().unwrap().with_file_name("channels");
    option_env!("CARGO_BIN_EXE_channels").map_or_else(beside_examples, PathBuf::from)
}

/// Writes a shell script, and returns its path.
pub fn script(folder: &Path, name: &str, body: &str) -> PathBuf {
    // Written by a child: a file that this process has open for writing while another thread forks cannot be run.
    let text = format!("#!/bin/sh\n{body}\n");
    Call::of("sh", &["-c", r#"printf %s "$1" > "$0" && chmod +x "$0""#, name, &text]).in_dir(folder).run().succeeds();
    folder.join(name)
}

/// A command in a clean environment, with an empty home, in which no cloud library asks for instance metadata.
pub struct Call {
    command: Command,
    home: TempDir,
}

impl Call {
    /// The binary, with no cluster.
    pub fn new(args: &[&str]) -> Self {
        Self::of(binary(), args)
    }

    pub fn of(program: impl AsRef<OsStr>, args: &[&str]) -> Self {
        let (mut command, home) = (Command::new(program), scratch());
        command.args(args).current_dir(&home).env_clear().env("HOME", home.path());
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default()).env("AWS_EC2_METADATA_DISABLED", "true");
        Self { command, home }
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.envs([(name, value)])
    }

    pub fn envs(mut self, variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>) -> Self {
        self.command.envs(variables);
        self
    }

    pub fn in_dir(mut self, dir: &Path) -> Self {
        self.command.current_dir(dir);
        self
    }

    /// Runs it to its end, whatever that is.
    #[track_caller]
    pub fn run(self) -> Output {
        self.start().wait()
    }

    pub fn start(mut self) -> Running {
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| self.home.path().join(name));
        Running { process: Process::spawn(&mut self.command, &stdout, &stderr), call: self }
    }
}

/// A program in the background, killed when dropped. If the test is failing by then, its output is shown.
pub struct Running {
    process: Process,
    call: Call,
}

impl Running {
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Sends a signal such as `TERM`, `HUP`, `STOP` or `KILL`.
    pub fn signal(&mut self, name: &str) -> &mut Self {
        self.process.signal(name);
        self
    }

    pub fn is_running(&mut self) -> bool {
        self.process.status().is_none()
    }

    /// What it has written so far.
    pub fn output(&mut self) -> Output {
        let code = self.process.status().and_then(|status| status.code());
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| read_text(&self.call.home.path().join(name)));
        let args: Vec<_> = self.call.command.get_args().map(OsStr::to_string_lossy).collect();
        Output { code, stdout, stderr, args: args.join(" ") }
    }

    #[track_caller]
    pub fn wait_for(&mut self, words: &str) {
        until(&format!("the output has {words:?}"), || self.output().text().contains(words));
    }

    #[track_caller]
    pub fn wait(&mut self) -> Output {
        self.wait_at_most(PATIENCE)
    }

    #[track_caller]
    pub fn wait_at_most(&mut self, limit: Duration) -> Output {
        assert!(within(limit, || self.process.status()).is_some(), "still running after {limit:?}");
        self.output()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.output());
        }
    }
}

#[derive(Clone, Debug)]
pub struct Output {
    /// `None` while it runs, or if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    args: String,
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == Some(code), "expected exit code {code} from {self}");
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn fails(self) -> Self {
        self.exits(1)
    }

    /// Either stream must hold `words`.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.text().contains(words), "expected {words:?} from {self}");
        self
    }

    #[track_caller]
    pub fn never_says(self, words: &str) -> Self {
        assert!(!self.text().contains(words), "did not expect {words:?} from {self}");
        self
    }

    /// Both streams.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    /// Standard output, each line split into words.
    pub fn rows(&self) -> Vec<Vec<&str>> {
        self.stdout.lines().map(|line| line.split_whitespace().collect()).collect()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let Ok(value) = serde_json::from_str(&self.stdout) else { panic!("expected JSON from {self}") };
        value
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { code, stdout, stderr, args } = self;
        write!(f, "`{args}` (exit code {code:?})\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

impl Case {
    /// The binary, with this case's cluster and folder.
    pub fn call(&self, args: &[&str]) -> Call {
        Call::new(args).env("KUBECONFIG", self.kubeconfig()).in_dir(self.dir())
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Output {
        self.call(args).run()
    }

    /// `apply channel URL --yes FLAGS`, to give more variables or to start in the background.
    pub fn apply_call(&self, flags: &[&str]) -> Call {
        self.call(&["apply", "channel", &self.url, "--yes"]).args(flags)
    }

    #[track_caller]
    pub fn try_apply(&self, flags: &[&str]) -> Output {
        self.apply_call(flags).run()
    }

    /// Must succeed.
    #[track_caller]
    pub fn apply(&self, flags: &[&str]) -> Output {
        self.try_apply(flags).succeeds()
    }
}

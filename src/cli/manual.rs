//! Shell completions and man pages, generated from the same definition as `--help`.

use std::path::PathBuf;

use clap::{Args, Command};
use clap_complete::Shell;

use super::error::CommandResult;
use super::output;
use crate::error::{Error, ErrorKind};

/// Print a shell's completion script
#[derive(Args)]
#[command(after_help = "\
Examples:
  channels completion bash > ~/.local/share/bash-completion/completions/channels
  channels completion fish > ~/.config/fish/completions/channels.fish")]
pub(super) struct Completion {
    /// The shell
    shell: Shell,
}

impl Completion {
    pub fn run(&self, mut definition: Command) -> CommandResult {
        // Generate into a buffer, because the generator panics if a write fails.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut definition, "channels", &mut script);
        output::print(&String::from_utf8_lossy(&script))?;
        Ok(0)
    }
}

/// Write a man page for each command
#[derive(Args)]
pub(super) struct Man {
    /// The folder, which is made if it is missing
    dir: PathBuf,
}

impl Man {
    pub fn run(&self, definition: Command) -> CommandResult {
        let written = std::fs::create_dir_all(&self.dir).and_then(|()| clap_mangen::generate_to(definition, &self.dir));
        written.map_err(|error| {
            Error::new(ErrorKind::Config, format!("cannot write to {}: {error}", self.dir.display()))
        })?;
        Ok(0)
    }
}

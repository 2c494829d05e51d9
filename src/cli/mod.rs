//! The command line: flags in, a report rendered out.

mod addon;
mod apply;
mod author;
mod commands;
mod diff;
mod error;
mod flags;
mod get;
mod hold;
mod logging;
mod manual;
mod output;
mod pager;
mod parser;
mod policy;
mod progress;
mod serve;
mod session;
mod setup;
mod status;
mod summary;
mod values;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

use self::commands::Cli;
use self::error::{CommandError, CommandResult};
use self::flags::Format;
use crate::error::{Error, ErrorKind};
use crate::report::Report;

const USAGE_ERROR: u8 = 2;

/// The whole of the `channels` binary. It is no part of the library's interface.
pub fn run_command_line() -> ExitCode {
    let matches = parser::accepted(Cli::command()).try_get_matches();
    let matches = matches.unwrap_or_else(|error| parser::without_passwords(error).exit());
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    ExitCode::from(match run(&cli) {
        Ok(code) => code,
        Err(CommandError::Usage(reason)) => {
            output::print_stderr(&format!("error: {reason}"));
            USAGE_ERROR
        }
        Err(CommandError::Failed(error)) => {
            output::print_stderr(&format!("error: {error}"));
            if cli.global().output == Format::Json {
                // The error is already on standard error, and it may be that standard output cannot be written.
                let _ = output::print_json(&Report { errors: vec![error], ..Report::default() });
            }
            cli.failure_code()
        }
    })
}

fn run(cli: &Cli) -> CommandResult {
    // A pass spends its time waiting for the API server, so more threads would only use more memory.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(8).build();
    let runtime = runtime.map_err(|error| Error::new(ErrorKind::Config, format!("cannot start: {error}")))?;
    let result = runtime.block_on(Box::pin(cli.run()));
    // A DNS lookup or a file read that hangs must not keep the process from exiting.
    runtime.shutdown_background();
    result
}

//! Where the log goes, and how much of it.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use tracing::level_filters::LevelFilter;
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Layer, Registry, fmt};

use super::flags::LogFormat;
use super::output::inert_json;
use crate::error::{Error, ErrorKind};
use crate::service::OBJECTS_TARGET;
use crate::text::printable;

/// From this verbosity on, each created or changed object gets a line.
pub(super) const EACH_OBJECT: u32 = 2;

type Sink = Box<dyn Layer<Registry> + Send + Sync>;

/// Starts the log. Without a `format`, it uses journald if standard error is connected to the journal, and text
/// otherwise.
pub(super) fn start(format: Option<LogFormat>, verbosity: u32) -> Result<(), Error> {
    let sink = match format {
        Some(LogFormat::Text) => text(),
        Some(LogFormat::Json) => json(),
        Some(LogFormat::Journald) => journal()?,
        None if stderr_is_the_journal() => journal().unwrap_or_else(|_| text()),
        None => text(),
    };
    let subscriber = Registry::default().with(sink).with(filter(verbosity));
    tracing::subscriber::set_global_default(subscriber)
        .map_err(|error| Error::new(ErrorKind::Config, error.to_string()))
}

/// Lets only this crate's messages through, because the HTTP and cloud libraries log bodies and credentials.
fn filter(verbosity: u32) -> Targets {
    let level = match verbosity {
        // kOps always passes `--v=4`, and a pass with nothing to do should stay quiet there too.
        0..=4 => LevelFilter::INFO,
        5 => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    };
    let objects = if verbosity >= EACH_OBJECT { level } else { LevelFilter::OFF };
    Targets::new().with_target(env!("CARGO_CRATE_NAME"), level).with_target(OBJECTS_TARGET, objects)
}

fn text() -> Sink {
    let fields = fmt::format::debug_fn(|line, field, value| match field.name() {
        "message" => line.write_str(&printable(&format!("{value:?}"))),
        // The message already contains these.
        "addon" | "object" | "passes" => Ok(()),
        name => write!(line, " {name}={}", printable(&format!("{value:?}"))),
    });
    Box::new(fmt::layer().with_writer(io::stderr).log_internal_errors(false).with_target(false).fmt_fields(fields))
}

fn json() -> Sink {
    let layer = fmt::layer().with_writer(|| JsonLines).log_internal_errors(false).with_target(false);
    Box::new(layer.json().flatten_event(true).with_current_span(false).with_span_list(false))
}

/// Standard error, for whole lines of JSON. No field of theirs can act on a terminal.
struct JsonLines;

impl Write for JsonLines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(inert_json(&String::from_utf8_lossy(line)).as_bytes())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

fn journal() -> Result<Sink, Error> {
    let layer = tracing_journald::layer().map_err(|error| {
        Error::new(ErrorKind::Config, format!("cannot reach journald: {error}"))
            .with_hint("Use --log-format=text or json")
    })?;
    let priorities =
        PriorityMappings { info: Priority::Informational, debug: Priority::Debug, ..PriorityMappings::new() };
    Ok(Box::new(layer.with_field_prefix(None).with_priority_mappings(priorities)))
}

/// Compares `JOURNAL_STREAM` with standard error. That it is set proves nothing, since a child process whose output is
/// captured inherits it too.
fn stderr_is_the_journal() -> bool {
    let Ok(stream) = std::env::var("JOURNAL_STREAM") else { return false };
    let stderr = io::stderr().as_fd().try_clone_to_owned().and_then(|fd| std::fs::File::from(fd).metadata());
    stderr.is_ok_and(|stderr| stream == format!("{}:{}", stderr.dev(), stderr.ino()))
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn no_verbosity_lets_a_library_through() {
        for target in ["kube_client::client", "hyper_util", "aws_smithy_runtime"] {
            assert!(!filter(u32::MAX).would_enable(target, &Level::ERROR), "{target}");
        }
        assert!(filter(u32::MAX).would_enable(module_path!(), &Level::TRACE));
    }
}

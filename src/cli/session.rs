//! One command's connection to a cluster: its engine, progress display, signal handling and messages on standard error.

use std::sync::Arc;

use super::flags::{Global, LogFormat};
use super::progress::ProgressDisplay;
use super::{logging, output};
use crate::engine::Engine;
use crate::error::Error;
use crate::report::{Outcome, Report};
use crate::service::{EventRecorder, Notice, Signals, Topic, notices};

pub(super) struct Session {
    engine: Engine,
    verbosity: u32,
    /// Whether `--log-format` was given, so that messages go to the log instead of being printed as plain lines.
    logs: bool,
}

impl Session {
    pub async fn open(global: &Global) -> Result<Self, Error> {
        Self::logging_as(None, global).await
    }

    pub async fn logging_as(format: Option<LogFormat>, global: &Global) -> Result<Self, Error> {
        logging::start(format.or(Some(LogFormat::Text)), global.verbosity)?;
        let key = global.read_verify_key()?;
        let mut engine = Engine::connect(&global.kubeconfig()).await?.allow_unsigned(global.allow_unsigned);
        if let Some(key) = key {
            engine = engine.verify_key(key);
        }
        Ok(Self { engine, verbosity: global.verbosity, logs: format.is_some() })
    }

    /// Says which cluster this is if the command `will_write`, since the current context is easily another than meant.
    pub fn naming_cluster(self, will_write: bool) -> Self {
        match (will_write, self.logs) {
            (true, true) => tracing::info!("using {}", self.engine.cluster),
            (true, false) => output::print_stderr(&format!("using {}", self.engine.cluster)),
            (false, _) => {}
        }
        self
    }

    /// Makes one call on the engine and shows its progress. The first signal cancels the call, and a second aborts it.
    pub async fn call<T>(&self, verb: impl AsyncFnOnce(&Engine) -> T) -> Result<T, Error> {
        let signals = Signals::new()?;
        let progress =
            Arc::new(if self.logs { ProgressDisplay::Log } else { ProgressDisplay::on_stderr(self.verbosity > 4) });
        let observer = progress.clone();
        let engine = self.engine.clone().on_event(move |event| observer.show(event));
        let drain = || {
            progress.say("stopping, once the writes in flight have finished; a second signal aborts".into());
            engine.cancel();
        };
        let ended = signals.guard(verb(&engine), drain).await;
        progress.finish();
        ended
    }

    /// Prints to standard error, or logs, what standard output leaves out.
    pub fn print_notices<'a>(&self, notices: impl IntoIterator<Item = Notice<'a>>) {
        for notice in notices {
            if self.logs {
                notice.log();
                continue;
            }
            match notice.topic {
                Topic::Updated => {}
                Topic::Waiting if notice.addon.is_some_and(|addon| addon.outcome == Outcome::Due) => {}
                Topic::Write if self.verbosity < logging::EACH_OBJECT => {}
                Topic::Failure(_) => output::print_stderr(&format!("error: {notice}")),
                Topic::Warning | Topic::Unhealthy => output::print_stderr(&format!("warning: {notice}")),
                Topic::Repaired => {
                    output::print_stderr(&notice.headline);
                    notice.details.iter().for_each(|detail| output::print_stderr(&format!("  {detail}")));
                }
                Topic::Deletion | Topic::Write => {
                    output::print_stderr(&[&[notice.headline], &*notice.details].concat().join(": "))
                }
                Topic::Waiting | Topic::Drifted | Topic::RolledBack => output::print_stderr(&notice.to_string()),
            }
        }
    }

    /// Sends Kubernetes Events. Successful updates get none, so that the command can exit sooner.
    pub async fn record_events(&self, report: &Report) {
        let mut notices = notices(report);
        notices.retain(|notice| notice.topic != Topic::Updated);
        EventRecorder::default().record(&self.engine, &notices).await;
    }
}

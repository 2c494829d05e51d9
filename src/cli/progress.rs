//! Shows progress: a spinner on a terminal, and elsewhere a line whenever the command starts to wait for something
//! else.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::output;
use crate::report::Event;
use crate::service::waiting;
use crate::text::printable;

pub(super) enum ProgressDisplay {
    Spinner(ProgressBar),
    /// Holds the last line, so as not to repeat it.
    Lines(Mutex<String>),
    Log,
}

impl ProgressDisplay {
    /// Uses a spinner on a terminal, unless the command is `verbose`, as the spinner would garble its log lines.
    pub fn on_stderr(verbose: bool) -> Self {
        if verbose || !output::is_capable(&std::io::stderr()) {
            return Self::Lines(Mutex::default());
        }
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}");
        let spinner = ProgressBar::new_spinner().with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        spinner.enable_steady_tick(Duration::from_millis(120));
        Self::Spinner(spinner)
    }

    pub fn show(&self, event: Event<'_>) {
        if let Some(line) = waiting(event) {
            self.say(line);
        } else if let (Self::Spinner(spinner), Event::ObjectFinished { addon, report }) = (self, event) {
            spinner.set_message(format!("addon {}: {} {}", printable(addon), report.object, report.action));
        }
    }

    pub fn say(&self, line: String) {
        match self {
            Self::Spinner(spinner) => spinner.set_message(line),
            Self::Log => tracing::info!("{line}"),
            Self::Lines(last) => {
                let mut last = last.lock().unwrap_or_else(PoisonError::into_inner);
                if *last != line {
                    output::print_stderr(&line);
                    *last = line;
                }
            }
        }
    }

    pub fn finish(&self) {
        if let Self::Spinner(spinner) = self {
            spinner.finish_and_clear();
        }
    }
}

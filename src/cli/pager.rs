//! Long output on a terminal goes through a pager, as git's does.

use std::io::{self, Write};
use std::process::{Command, Stdio};

use tokio::signal::unix::{SignalKind, signal};

use super::output::{is_capable, print};
use crate::error::{Error, ErrorKind};
use crate::settings::variable;

/// The shell's exit codes for a program that it cannot start.
const NOT_STARTED: [i32; 2] = [126, 127];

/// Shows `text`, and returns when the user has quit the pager.
pub(super) async fn page(text: String) -> Result<(), Error> {
    if text.is_empty() || !is_capable(&io::stdout()) {
        return print(&text);
    }
    let Some(pager) = chosen() else { return print(&text) };
    let showing = tokio::task::spawn_blocking(move || if has_shown(&pager, &text) { Ok(()) } else { print(&text) });
    // Only SIGTERM stops us here. Ctrl-C is left to the pager, which uses it to stop a search.
    let terminated = async { signal(SignalKind::terminate()).ok()?.recv().await };
    let stopped = || Error::new(ErrorKind::Cancelled, "stopped while the pager was open");
    tokio::select! {
        shown = showing => shown.map_err(|_| stopped())?,
        Some(()) = terminated => Err(stopped()),
    }
}

/// The pager's command line, or `None` if it is empty or `cat`, which turns paging off.
fn chosen() -> Option<String> {
    let pager = variable("CHANNELS_PAGER").or_else(|| std::env::var("PAGER").ok()).unwrap_or_else(|| "less".into());
    (!["", "cat"].contains(&pager.trim())).then_some(pager)
}

fn has_shown(pager: &str, text: &str) -> bool {
    let mut command = Command::new("/bin/sh");
    // Check for `less` first, or a machine without it would print "not found" before every diff.
    let script = if pager == "less" { "command -v less > /dev/null || exit 127; exec less" } else { pager };
    command.args(["-c", script]).stdin(Stdio::piped());
    // With these options, less shows colours, leaves the text on the screen, and exits at once if it all fits.
    if std::env::var_os("LESS").is_none() {
        command.env("LESS", "FRX");
    }
    let Ok(mut child) = command.spawn() else { return false };
    if let Some(mut input) = child.stdin.take() {
        // The write fails if the user quits the pager before the end.
        _ = input.write_all(text.as_bytes());
    }
    child.wait().is_ok_and(|status| status.code().is_none_or(|code| !NOT_STARTED.contains(&code)))
}

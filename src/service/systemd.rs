//! Telling systemd. Outside a `Type=notify` unit, none of this does anything.

use std::convert::Infallible;

use sd_notify::NotifyState;

use crate::text::shortened;

/// `systemctl status` shows one line.
const STATUS_LIMIT: usize = 500;

pub(super) fn ready(summary: &str) {
    notify(NotifyState::Ready);
    status(summary);
}

pub(super) fn status(summary: &str) {
    notify(NotifyState::Status(&shortened(summary, STATUS_LIMIT)));
}

pub(super) fn stopping() {
    notify(NotifyState::Stopping);
}

/// Feeds the watchdog three times in each of its periods, as long as `is_alive` says so.
pub(super) async fn feed_watchdog(is_alive: impl Fn() -> bool) -> Infallible {
    let Some(period) = sd_notify::watchdog_enabled().filter(|period| !period.is_zero()) else {
        return std::future::pending().await;
    };
    loop {
        if is_alive() {
            notify(NotifyState::Watchdog);
        }
        tokio::time::sleep(period / 3).await;
    }
}

fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

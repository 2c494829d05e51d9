//! Notifications to systemd. Outside a `Type=notify` unit, none of this does anything.

use std::convert::Infallible;
use std::io;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use sd_notify::NotifyState;

use crate::settings::variable;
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

/// Pings systemd's watchdog three times per watchdog period, as long as `is_alive` returns true.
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
    let Some(socket) = variable("NOTIFY_SOCKET") else { return };
    if let Err(error) = send(&socket, &format!("{state}\n")) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

/// We send this ourselves because `sd-notify` mistakes an abstract socket's name, which starts with `@`, for a path.
fn send(socket: &str, message: &str) -> io::Result<usize> {
    let address = match socket.strip_prefix('@') {
        #[cfg(target_os = "linux")]
        Some(name) => <SocketAddr as std::os::linux::net::SocketAddrExt>::from_abstract_name(name)?,
        _ => SocketAddr::from_pathname(socket)?,
    };
    let sender = UnixDatagram::unbound()?;
    // A listener that has stopped reading must not stop the service.
    sender.set_write_timeout(Some(Duration::from_secs(1)))?;
    sender.send_to_addr(message.as_bytes(), &address)
}

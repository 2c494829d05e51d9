//! Taking the lock.

use tokio::sync::Mutex;

use crate::cluster::{Lock, Writer};
use crate::engine::model::Context;
use crate::error::Error;
use crate::report::Event;

/// The right to change addons. It comes with a context that remembers nothing: while we waited, the last holder may
/// have done the work, or the channel may have moved on.
pub(crate) struct Locked {
    pub cx: Context,
    pub writer: Writer,
    /// For the one write that follows the loss of the lock, which tells the next holder so.
    pub unfenced: Writer,
    /// Held while Nodes are marked for an update.
    pub marking: Mutex<()>,
    lock: Lock,
}

impl Locked {
    pub async fn release(self) {
        self.lock.release().await;
    }

    /// Waits for the lock. Whatever the caller has read before may be outdated by then.
    pub async fn acquire(cx: &Context) -> Result<Self, Error> {
        let lock = Lock::acquire(&cx.api, |holder| cx.emit(Event::WaitingForLock { holder })).await?;
        if let Some(reason) = lock.unavailable() {
            cx.warn(format!("going on without the lock, so other nodes may apply at the same time: {reason}"));
        }
        let writer = lock.writer(&cx.api);
        Ok(Self {
            cx: cx.renewed(writer.api().clone()),
            writer,
            unfenced: Lock::waive(&cx.api),
            marking: Mutex::default(),
            lock,
        })
    }
}

//! Taking the lock, and reading the cluster anew under it.

use tokio::sync::Mutex;

use super::{journal, survey};
use crate::cluster::{Lock, Writer};
use crate::engine::model::{AddonState, Context, Survey};
use crate::error::Error;
use crate::report::Event;
use crate::source::Channel;

/// The right to change addons. It comes with a context that remembers nothing, and for a pass with freshly read state:
/// while we waited, the last holder may have done the work, or the channel may have moved on.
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
    /// Waits for the lock, and surveys `channels`.
    pub async fn with_survey(cx: &Context, channels: &[Channel]) -> Result<(Self, Survey), Error> {
        let locked = Self::acquire(cx).await?;
        let survey = Box::pin(survey::take(&locked.cx, channels)).await;
        locked.paired_with(survey).await
    }

    /// Waits for the lock, and finds the addon that a person calls `name`.
    pub async fn with_addon(cx: &Context, name: &str) -> Result<(Self, AddonState), Error> {
        let locked = Self::acquire(cx).await?;
        let addon = journal::find_addon(&locked.cx, name).await;
        locked.paired_with(addon).await
    }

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

    async fn paired_with<T>(self, state: Result<T, Error>) -> Result<(Self, T), Error> {
        match state {
            Ok(state) => Ok((self, state)),
            Err(error) => {
                self.release().await;
                Err(error)
            }
        }
    }
}

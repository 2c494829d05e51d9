//! Graceful shutdown: the first SIGINT or SIGTERM lets the writes in flight finish, and the second aborts.

use std::future::pending;
use std::pin::pin;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Notify;

use crate::error::{Error, ErrorKind};

pub(crate) struct Signals<'a> {
    interrupt: Signal,
    terminate: Signal,
    hangup: Option<(Signal, &'a Notify)>,
}

impl<'a> Signals<'a> {
    /// From here on, SIGINT and SIGTERM no longer end the process by themselves.
    pub fn new() -> Result<Self, Error> {
        Ok(Self {
            interrupt: catch(SignalKind::interrupt())?,
            terminate: catch(SignalKind::terminate())?,
            hangup: None,
        })
    }

    /// Passes each SIGHUP on to `wake`.
    pub fn with_hangup(self, wake: &'a Notify) -> Result<Self, Error> {
        Ok(Self { hangup: Some((catch(SignalKind::hangup())?, wake)), ..self })
    }

    /// Runs `work`. The first SIGINT or SIGTERM calls `drain`, which should make `work` end soon. The second drops
    /// `work`.
    pub async fn guard<T>(mut self, work: impl Future<Output = T>, drain: impl FnOnce()) -> Result<T, Error> {
        let mut work = pin!(work);
        tokio::select! {
            done = &mut work => return Ok(done),
            () = self.stop_request() => drain(),
        }
        tokio::select! {
            done = work => Ok(done),
            () = self.stop_request() => Err(Error::new(ErrorKind::Cancelled, "aborted by a second signal")
                .with_hint("The lock expires by itself. Run the command again to finish the work")),
        }
    }

    async fn stop_request(&mut self) {
        let pass_hangups_on = async {
            if let Some((hangup, wake)) = &mut self.hangup {
                while hangup.recv().await.is_some() {
                    wake.notify_one();
                }
            }
            pending().await
        };
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
            () = pass_hangups_on => {}
        }
    }
}

fn catch(kind: SignalKind) -> Result<Signal, Error> {
    signal(kind).map_err(|error| Error::new(ErrorKind::Config, format!("cannot handle signals: {error}")))
}

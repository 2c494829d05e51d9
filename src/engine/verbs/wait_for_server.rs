//! Waiting for a new cluster's API server.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use tokio::time::sleep;

use crate::cluster::{Call, Failure, HOME};
use crate::engine::Engine;
use crate::error::{Error, ErrorKind};

const POLLS: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(250)).without_max_times();
const ATTEMPT: Duration = Duration::from_secs(5);

impl Engine {
    /// Waits until the API server is ready and has `kube-system`. It outlasts refused credentials too, since a server that
    /// is starting has no roles yet. After `timeout`, the error has the last failure.
    pub async fn wait_for_server(&self, timeout: Duration) -> Result<(), Error> {
        let api = self.api(1);
        let mut last = "it did not answer".to_owned();
        let calls = [Call::get("/readyz"), Call::get(&format!("/api/v1/namespaces/{HOME}"))];
        let ask = || async {
            for call in &calls {
                api.send_once(call, ATTEMPT).await?;
            }
            Ok(())
        };
        let poll = ask.retry(POLLS).sleep(sleep).notify(|failure: &Failure, _| last.clone_from(&failure.message));
        if let Ok(Ok(())) = api.unless_cancelled(tokio::time::timeout(timeout, poll)).await? {
            return Ok(());
        }
        let error = Error::new(ErrorKind::Unavailable, format!("the API server is not ready after {timeout:?}: {last}"));
        Err(error.retryable(true).with_hint("See the API server's log, and check the kubeconfig"))
    }
}

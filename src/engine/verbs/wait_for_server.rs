//! Waiting for a new cluster's API server.

use std::time::Duration;

use tokio::time::sleep;

use crate::cluster::{Call, HOME};
use crate::engine::Engine;
use crate::error::{Error, ErrorKind};

const PAUSE: Duration = Duration::from_millis(250);
const ATTEMPT: Duration = Duration::from_secs(5);

impl Engine {
    /// Waits until the API server is ready and has `kube-system`. It outlasts refused credentials too, since a server
    /// that is starting has no roles yet. After `timeout`, the error has the last failure.
    pub async fn wait_for_server(&self, timeout: Duration) -> Result<(), Error> {
        let api = self.api(1);
        let mut last = "it did not answer".to_owned();
        let poll = async {
            for path in ["/readyz", &format!("/api/v1/namespaces/{HOME}")] {
                while let Err(failure) = api.send_once(&Call::get(path), ATTEMPT).await {
                    last = failure.message;
                    sleep(PAUSE).await;
                }
            }
        };
        api.unless_cancelled(tokio::time::timeout(timeout, poll)).await?.map_err(|_| {
            Error::new(ErrorKind::Unavailable, format!("the API server is not ready after {timeout:?}: {last}"))
                .retryable(true)
                .with_hint("See the API server's log, and check the kubeconfig")
        })
    }
}

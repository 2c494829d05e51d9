//! Makes the AWS SDK send all its requests, including those for credentials, through our own client.

use std::time::Duration;

use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;

use crate::manifest::MAX_FILE_BYTES;
use crate::source::http::Http;

pub(super) fn client(http: Http) -> SharedHttpClient {
    http_client_fn(move |settings, _| {
        // Keep the SDK's short timeouts for instance metadata, so that a machine outside AWS does not wait for it.
        let deadline = settings.connect_timeout().zip(settings.read_timeout()).map(|(connect, read)| connect + read);
        SharedHttpConnector::new(SdkConnector { http: http.clone(), deadline })
    })
}

#[derive(Clone)]
struct SdkConnector {
    http: Http,
    deadline: Option<Duration>,
}

impl SdkConnector {
    async fn send(self, request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        let request = request.try_into_http1x().map_err(|error| ConnectorError::user(error.into()))?;
        let request = request.map(|body| Bytes::copy_from_slice(body.bytes().unwrap_or_default()));
        let sent =
            tokio::time::timeout(self.deadline.unwrap_or(Duration::MAX), self.http.send(request, MAX_FILE_BYTES));
        let response = sent.await.map_err(|late| ConnectorError::timeout(late.into()))?;
        let response = response.map_err(|failure| ConnectorError::io(failure.into()))?;
        HttpResponse::try_from(response.map(SdkBody::from)).map_err(|error| ConnectorError::other(error.into(), None))
    }
}

impl HttpConnector for SdkConnector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        HttpConnectorFuture::new(self.clone().send(request))
    }
}

impl std::fmt::Debug for SdkConnector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Connector")
    }
}

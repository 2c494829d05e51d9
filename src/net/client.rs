//! Sends requests over a pool of connections.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{PROXY_AUTHORIZATION, USER_AGENT};
use http::{HeaderValue, Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tower::BoxError;

use super::connector::Connector;
use super::{Identity, Proxies, Trust};

/// How a client reaches its servers.
#[derive(Clone)]
pub(crate) struct Settings {
    pub proxies: Proxies,
    pub trust: Trust,
    pub identity: Option<Identity>,
    /// The name that the server's certificate must have, if it is not the host's.
    pub server_name: Option<String>,
    /// Whether every request stays on this machine.
    pub is_loopback: bool,
    /// For a new connection, with its tunnel and handshake.
    pub connect_timeout: Duration,
}

/// An HTTP client that neither retries nor follows redirects. Its only timeout is for opening a connection.
#[derive(Clone)]
pub(crate) struct Client {
    pool: legacy::Client<Connector, Full<Bytes>>,
    proxies: Arc<Proxies>,
}

impl Client {
    pub fn new(settings: Settings) -> Result<Self, String> {
        let unusable = |error| format!("cannot set up TLS: {error}");
        let proxies = Arc::new(settings.proxies);
        let connector = Connector {
            proxies: proxies.clone(),
            proxy_tls: settings.trust.for_proxies().into_config(None, false).map_err(unusable)?,
            server_tls: settings.trust.into_config(settings.identity, settings.is_loopback).map_err(unusable)?,
            server_name: settings.server_name.map(Into::into),
            timeout: settings.connect_timeout,
        };
        let pool = legacy::Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector);
        Ok(Self { pool, proxies })
    }

    pub async fn send(&self, mut request: Request<Bytes>) -> Result<Response<Incoming>, BoxError> {
        let forwarder = self.proxies.choose(request.uri())?.filter(|proxy| proxy.forwards(request.uri()));
        if let Some(authorization) = forwarder.and_then(|proxy| proxy.authorization()) {
            request.headers_mut().insert(PROXY_AUTHORIZATION, authorization);
        }
        let name = HeaderValue::from_static(concat!("channels/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().entry(USER_AGENT).or_insert(name);
        Ok(self.pool.request(request.map(Full::new)).await?)
    }
}

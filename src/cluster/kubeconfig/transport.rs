//! Sends kube's requests with the user's credentials, and renews those when they expire or are refused.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::Incoming;
use jiff::Timestamp;
use kube::client::Body;
use tokio::sync::Mutex;
use tower::{BoxError, service_fn};

use super::connection::Connection;
use super::plugin::Plugin;
use super::user::Credentials;
use crate::net::{Client, Settings, mask_secrets, secrets_in};

/// The shortest time between renewals. Without it, credentials that are rejected again or expire at once would start a
/// plugin for every request.
const RENEWAL_PAUSE: Duration = Duration::from_secs(5);

/// The size limit for an error response. It is generous because some errors quote whole objects, which may be up to 3
/// MiB each.
const MAX_ERROR_BYTES: usize = 64 << 20;

type Reply = Response<Either<Incoming, Full<Bytes>>>;

/// The last answer of a credential plugin. It outlives a client, since the service makes a new one for each pass.
#[derive(Clone, Default)]
pub(super) struct PluginCache(Arc<std::sync::Mutex<Option<(Plugin, Credentials)>>>);

impl PluginCache {
    fn get(&self, plugin: &Plugin) -> Option<Credentials> {
        let (last, credentials) = self.0.lock().ok()?.clone()?;
        (last == *plugin && !has_expired(&credentials)).then_some(credentials)
    }

    fn set(&self, plugin: &Plugin, credentials: &Credentials) {
        if let Ok(mut last) = self.0.lock() {
            *last = Some((plugin.clone(), credentials.clone()));
        }
    }
}

impl std::fmt::Debug for PluginCache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

/// One set of credentials. It has its own connections, because a client certificate is sent only when a connection
/// opens.
struct Session {
    credentials: Credentials,
    client: Client,
    renewed: Option<Instant>,
}

struct Transport {
    connection: Connection,
    cache: PluginCache,
    session: Mutex<Arc<Session>>,
}

pub(super) async fn client(connection: Connection, cache: PluginCache) -> Result<kube::Client, String> {
    let credentials = match connection.user.plugin.as_ref().and_then(|plugin| cache.get(plugin)) {
        Some(cached) => cached,
        None => fresh_credentials(&connection, &cache).await?,
    };
    let session = Mutex::new(Session::new(&connection, credentials, None)?);
    let transport = Arc::new(Transport { connection, cache, session });
    Ok(kube::Client::new(service_fn(move |request| transport.clone().send(request)), "default"))
}

async fn fresh_credentials(connection: &Connection, cache: &PluginCache) -> Result<Credentials, String> {
    let credentials = connection.user.credentials().await?;
    if let Some(plugin) = &connection.user.plugin {
        cache.set(plugin, &credentials);
    }
    Ok(credentials)
}

fn has_expired(credentials: &Credentials) -> bool {
    credentials.expiry.is_some_and(|expiry| expiry <= Timestamp::now())
}

impl Session {
    fn new(connection: &Connection, credentials: Credentials, renewed: Option<Instant>) -> Result<Arc<Self>, String> {
        let client = Client::new(Settings { identity: credentials.identity.clone(), ..connection.settings.clone() })?;
        Ok(Arc::new(Self { credentials, client, renewed }))
    }

    async fn send(&self, mut request: Request<Bytes>) -> Result<Reply, BoxError> {
        if let Some(authorization) = &self.credentials.authorization {
            request.headers_mut().insert(AUTHORIZATION, authorization.clone());
        }
        let secrets = secrets_in(&request);
        let response = self.client.send(request).await?;
        if response.status().is_success() {
            return Ok(response.map(Either::Left));
        }
        let (head, body) = response.into_parts();
        let body = Limited::new(body, MAX_ERROR_BYTES).collect().await?.to_bytes();
        Ok(Response::from_parts(head, Either::Right(Full::new(mask_secrets(&body, &secrets)))))
    }
}

impl Transport {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Reply, BoxError> {
        let (mut head, body) = request.into_parts();
        head.uri = format!("{}{}", self.connection.server, head.uri).parse()?;
        head.headers.extend(self.connection.user.impersonation.clone());
        let request = Request::from_parts(head, body.collect_bytes().await?);

        let mut session = self.session.lock().await.clone();
        if has_expired(&session.credentials) {
            session = self.renew(&session).await?;
        }
        let response = session.send(request.clone()).await?;
        if response.status() != StatusCode::UNAUTHORIZED || !self.connection.user.is_renewable() {
            return Ok(response);
        }
        let next = self.renew(&session).await?;
        if Arc::ptr_eq(&next, &session) { Ok(response) } else { next.send(request).await }
    }

    /// The session to use in place of `stale`. If several requests find it stale, only the first renews it.
    async fn renew(&self, stale: &Arc<Session>) -> Result<Arc<Session>, String> {
        let mut current = self.session.lock().await;
        if Arc::ptr_eq(&current, stale) && stale.renewed.is_none_or(|time| time.elapsed() > RENEWAL_PAUSE) {
            let credentials = match fresh_credentials(&self.connection, &self.cache).await {
                Ok(credentials) => credentials,
                // The files may be in the middle of a rotation, and the old credentials may still work.
                Err(_) if self.connection.user.plugin.is_none() => stale.credentials.clone(),
                Err(why) => return Err(format!("cannot use the kubeconfig: {why}")),
            };
            *current = Session::new(&self.connection, credentials, Some(Instant::now()))?;
        }
        Ok(current.clone())
    }
}

//! Following a collection: a listing, then a watch that resumes whenever it breaks.

use std::time::Duration;

use bytes::BytesMut;
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::codec::{AnyDelimiterCodec, Decoder};

use super::api::{Api, unreadable};
use super::call::Call;
use super::failure::{Class, Failure};
use crate::manifest::read_json;

/// The server ends each watch after this long, so that a connection that died in silence is noticed.
const SESSION: Duration = Duration::from_secs(30);
const SESSION_GRACE: Duration = Duration::from_secs(5);
/// The least time between two attempts.
const PAUSE: Duration = Duration::from_millis(500);
/// A server that has just started refuses for a moment, until it has read its roles and CRDs.
const MAX_REFUSALS: usize = 10;
/// Several times the largest object that etcd takes.
const EVENT_LIMIT: usize = 32 << 20;

pub(crate) enum WatchEvent<T> {
    /// All that there is. It replaces whatever was known.
    Listed(Vec<T>),
    Written(T),
    /// With its last state.
    Deleted(T),
}

/// Retries through any outage, so the caller must bound the wait. `keep` picks what the caller needs from an object.
pub(crate) struct Watch<'a, K> {
    api: &'a Api,
    collection: Call,
    keep: K,
    /// The resourceVersion to resume from. Without one, the collection is listed.
    version: Option<String>,
    session: Option<OpenWatch>,
    not_before: Instant,
}

struct OpenWatch {
    body: kube::client::Body,
    lines: AnyDelimiterCodec,
    unread: BytesMut,
    deadline: Instant,
}

impl<'a, T, K: Fn(&Value) -> Option<T>> Watch<'a, K> {
    pub fn new(api: &'a Api, collection: Call, keep: K) -> Self {
        Self { api, collection, keep, version: None, session: None, not_before: Instant::now() }
    }

    /// The next change; the first is a listing.
    pub async fn next(&mut self) -> Result<WatchEvent<T>, Failure> {
        let (api, mut refusals) = (self.api, 0);
        loop {
            let failure = match api.unless_cancelled(self.step()).await? {
                Ok(Some(change)) => return Ok(change),
                Ok(None) => {
                    refusals = 0;
                    continue;
                }
                Err(failure) => failure,
            };
            if !failure.is_transient() {
                refusals += 1;
            }
            if refusals > MAX_REFUSALS || matches!(failure.class, Class::Cancelled | Class::LockLost) {
                return Err(failure);
            }
            tracing::debug!("watching {} again: {}", self.collection, failure.message);
            self.session = None;
            // Such as 410: the server no longer has, or does not yet have, the version that we know.
            if matches!(failure.class, Class::Conflict | Class::Overloaded) {
                self.version = None;
            }
        }
    }

    async fn step(&mut self) -> Result<Option<WatchEvent<T>>, Failure> {
        if let Some(session) = &mut self.session {
            let Some(event) = session.event().await? else {
                self.session = None;
                return Ok(None);
            };
            return self.handle(&event);
        }
        sleep_until(self.not_before).await;
        self.not_before = Instant::now() + PAUSE;
        let Some(version) = &self.version else { return self.list().await.map(Some) };
        let call = self.collection.clone().query("watch", "true").query("resourceVersion", version);
        let call = call.query("allowWatchBookmarks", "true").query("timeoutSeconds", &SESSION.as_secs().to_string());
        let body = self.api.stream(call).await?;
        self.session = Some(OpenWatch::new(body));
        Ok(None)
    }

    async fn list(&mut self) -> Result<WatchEvent<T>, Failure> {
        let (kept, version) = self.api.list_objects(self.collection.clone(), &self.keep).await?;
        (self.version, self.not_before) = (Some(version), Instant::now());
        Ok(WatchEvent::Listed(kept))
    }

    fn handle(&mut self, event: &Value) -> Result<Option<WatchEvent<T>>, Failure> {
        let object = &event["object"];
        if let Some(version) = object["metadata"]["resourceVersion"].as_str() {
            self.version = Some(version.into());
        }
        match event["type"].as_str() {
            Some("ADDED" | "MODIFIED") => Ok((self.keep)(object).map(WatchEvent::Written)),
            Some("DELETED") => Ok((self.keep)(object).map(WatchEvent::Deleted)),
            Some("BOOKMARK") => Ok(None),
            _ => Err(Failure::new(Class::Overloaded, format!("the server ended the watch with {}", object["code"]))),
        }
    }
}

impl OpenWatch {
    fn new(body: kube::client::Body) -> Self {
        let lines = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), EVENT_LIMIT);
        Self { body, lines, unread: BytesMut::new(), deadline: Instant::now() + SESSION + SESSION_GRACE }
    }

    /// `None` when the stream has ended, in whatever way.
    async fn event(&mut self) -> Result<Option<Value>, Failure> {
        loop {
            match self.lines.decode(&mut self.unread) {
                Ok(Some(line)) => return read_json(&line).map(Some).map_err(unreadable),
                Ok(None) => {}
                Err(_) => return Err(Failure::new(Class::Overloaded, "an event of the watch has no end")),
            }
            let Ok(Some(Ok(frame))) = timeout_at(self.deadline, self.body.frame()).await else { return Ok(None) };
            self.unread.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        }
    }
}

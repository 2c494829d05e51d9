//! The Lease `kube-system/channels`. It is a lock that is held only while there is work, and it elects no leader.
//!
//! No two machines' clocks are compared. A waiter takes the Lease once it has seen no change to it for its whole
//! duration. A holder stops writing well before that much time has passed since it sent its last successful renewal.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::api::{Api, LATER_DEADLINE, RenewDeadline, optional};
use super::call::{Call, Write};
use super::failure::{Class, Failure};
use super::listing::Metadata;
use super::names::PRUNE_ANNOTATION;
use crate::error::{Error, ErrorKind};
use crate::ownership::BOOKKEEPER;
use crate::text::printable;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/channels";
/// The Lease's annotation with the resourceVersion of the last write to a journal.
const LAST_JOURNAL_WRITE: &str = "channels/last-journal-write";

#[derive(Clone, Copy, PartialEq, Eq)]
struct Timing {
    duration: Duration,
    /// How long the holder may write after a renewal. The rest of the duration lets writes in flight arrive.
    trusted_for: Duration,
    request_deadline: Duration,
}

const USUAL: Timing = Timing {
    duration: Duration::from_secs(15),
    trusted_for: Duration::from_secs(11),
    request_deadline: Duration::from_secs(4),
};
/// For when each write to the Lease waits for a webhook to time out, as it does while the network addon is broken. The
/// write lands only after that, so the time counts from the reply.
const SLOW: Timing =
    Timing { duration: LONGEST_DURATION, trusted_for: Duration::from_secs(45), request_deadline: LATER_DEADLINE };
const RENEW_EVERY: Duration = Duration::from_secs(2);
const POLLS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_factor(1.5)
    .with_max_delay(Duration::from_secs(1))
    .without_max_times();
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);
/// Another program may have written a far longer duration into the Lease. No waiter honours more than this.
const LONGEST_DURATION: Duration = Duration::from_secs(60);

#[must_use = "a lock is to be released"]
pub(crate) enum Lock {
    Held(Box<Held>),
    /// Nobody can take the Lease, for this reason. The pass goes on, because the addon that it applies may be the fix.
    Unavailable(String),
}

pub(crate) struct Held {
    contender: Contender,
    renew_deadline: RenewDeadline,
    /// Shared with the writers, and left in the Lease at the end.
    last_journal_write: Arc<AtomicU64>,
    /// Dropping it ends the task.
    renewal: JoinSet<()>,
}

impl Lock {
    /// Waits for the Lease, calling `waiting` with each holder that is in the way.
    pub async fn acquire(api: &Api, waiting: impl Fn(&str)) -> Result<Self, Error> {
        let mut contender = Contender { api: api.clone(), identity: identity(), timing: USUAL };
        match contender.wait_and_take(waiting).await {
            Ok(Ok((sent, before))) => {
                let last_journal_write = Arc::new(last_journal_write(&before).into());
                let renew_deadline = RenewDeadline::new(contender.trusted_until(sent));
                let renewal = JoinSet::from_iter([contender.clone().keep_renewing(renew_deadline.clone())]);
                Ok(Self::Held(Box::new(Held { contender, renew_deadline, last_journal_write, renewal })))
            }
            Ok(Err(holder)) => {
                let message =
                    format!("{holder} still holds the Lease kube-system/channels after {} s", LONGEST_WAIT.as_secs());
                Err(Error::new(ErrorKind::Lock, message)
                    .retryable(true)
                    .with_hint("See that process's log, or stop it"))
            }
            Err(failure) if is_unavailable_to_all(&failure) => Ok(Self::Unavailable(failure.message)),
            Err(failure) => {
                // A server that has only just started has no kube-system yet.
                let is_starting = failure.class == Class::NotFound;
                let error = failure.while_("taking the Lease kube-system/channels");
                Err(if is_starting { error.retryable(true) } else { error })
            }
        }
    }

    /// The resourceVersion of the last write to a journal, or 0 if none is noted. It is not known while the Lease has a
    /// holder, who may have died, or if the Lease cannot be read.
    pub async fn last_journal_write(api: &Api) -> Option<u64> {
        let lease = optional(api.object(Call::get(LEASE)).await).ok()?.unwrap_or_default();
        holder(&lease).is_empty().then(|| last_journal_write(&lease))
    }

    pub fn unavailable(&self) -> Option<&str> {
        if let Self::Unavailable(reason) = self { Some(reason) } else { None }
    }

    pub fn is_slow(&self) -> bool {
        matches!(self, Self::Held(held) if held.contender.timing == SLOW)
    }

    /// The writer for the work under this lock. It sends nothing once the lock is lost.
    pub fn writer(&self, api: &Api) -> Writer {
        let Self::Held(held) = self else { return Self::waive(api) };
        Writer { api: api.fenced(held.renew_deadline.clone()), last_journal_write: held.last_journal_write.clone() }
    }

    /// A writer for what cannot clash with an upgrade, and must not wait for one: holds, Events, a Node's own labels
    /// and the deletion of pods.
    pub fn waive(api: &Api) -> Writer {
        Writer { api: api.clone(), last_journal_write: Arc::default() }
    }

    /// Frees the Lease. If that fails, it expires.
    pub async fn release(self) {
        let Self::Held(held) = self else { return };
        drop(held.renewal);
        held.renew_deadline.set(Instant::now());
        let annotations = annotations(held.last_journal_write.load(Ordering::Relaxed));
        let fields = [("/spec/holderIdentity", json!("")), ("/metadata/annotations", annotations)];
        let clear_holder = || held.contender.set_if_ours(&fields);
        _ = clear_holder.retry(POLLS.with_max_times(2)).sleep(sleep).when(Failure::is_transient).await;
    }
}

/// The only way to change the cluster. It comes from a [`Lock`].
#[derive(Clone)]
pub(crate) struct Writer {
    api: Api,
    last_journal_write: Arc<AtomicU64>,
}

impl Writer {
    /// For reads that belong with the writes, and stop when those do.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// Ignores cancellation, for the second half of a pair of writes.
    pub fn uninterruptible(&self) -> Self {
        Self { api: self.api.uninterruptible(), ..self.clone() }
    }

    /// For [`Lock::last_journal_write`].
    pub fn note_journal_write(&self, journal: &Metadata) {
        self.last_journal_write.fetch_max(journal.resource_version.parse().unwrap_or(0), Ordering::Relaxed);
    }

    /// Sends `write`, and retries transient failures.
    pub async fn send(&self, write: Write) -> Result<(), Failure> {
        self.api.send(write.0.metadata_only()).await.map(drop)
    }

    /// As [`Api::send_once`].
    #[cfg(feature = "cli")]
    pub async fn send_once(&self, write: Write, deadline: Duration) -> Result<(), Failure> {
        self.api.send_once(&write.0, deadline).await.map(drop)
    }

    /// Deletes the object with this UID. It succeeds if the object is already gone or replaced.
    pub async fn delete(&self, path: &str, uid: &str) -> Result<(), Failure> {
        optional(self.api.send(Write::delete(path, uid, None).0).await).map(drop)
    }

    /// Deletes the object, or returns false if it has changed since it was `seen`.
    pub async fn delete_unchanged(&self, path: &str, seen: &Metadata) -> Result<bool, Failure> {
        match optional(self.api.send(Write::delete(path, &seen.uid, Some(&seen.resource_version)).0).await) {
            Err(failure) if failure.class == Class::Conflict => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// As [`Writer::send`], and gives the object's metadata as it is after the write.
    pub async fn send_and_read(&self, write: Write) -> Result<Metadata, Failure> {
        Metadata::of(&self.api.object(write.0.metadata_only()).await?)
    }
}

fn is_unavailable_to_all(failure: &Failure) -> bool {
    matches!(failure.class, Class::Forbidden | Class::WebhookDown(_) | Class::Denied(_))
}

#[derive(Clone)]
struct Contender {
    api: Api,
    identity: String,
    timing: Timing,
}

impl Contender {
    /// Returns when the write that took the Lease was sent, and the Lease before it. If the wait times out, the inner
    /// error names the holder.
    async fn wait_and_take(&mut self, waiting: impl Fn(&str)) -> Result<Result<(Instant, Value), String>, Failure> {
        let began = Instant::now();
        let (mut seen, mut seen_since) = (Value::Null, began);
        for pause in POLLS.build().take_while(|_| began.elapsed() < LONGEST_WAIT) {
            let lease = optional(self.api.object(Call::get(LEASE)).await)?.unwrap_or_default();
            if lease["metadata"]["resourceVersion"] != seen["metadata"]["resourceVersion"] {
                if holder(&lease) != holder(&seen) && self.is_held_by_another(&lease) {
                    waiting(&printable(holder(&lease)));
                }
                (seen, seen_since) = (lease, Instant::now());
            }
            let duration = seen["spec"]["leaseDurationSeconds"].as_u64().map_or(USUAL.duration, Duration::from_secs);
            // It can be ours already, if the reply to the last attempt was lost.
            if !self.is_held_by_another(&seen) || seen_since.elapsed() >= duration.min(LONGEST_DURATION) {
                let sent = Instant::now();
                match self.api.send(self.take(&seen)).await {
                    Ok(_) if self.timing == SLOW || sent.elapsed() < USUAL.request_deadline => {
                        return Ok(Ok((sent, seen)));
                    }
                    // The write was so slow that the Lease may be about to expire. Take it again, for longer.
                    Ok(_) => {
                        self.timing = SLOW;
                        continue;
                    }
                    Err(failure) if matches!(failure.class, Class::Conflict | Class::AlreadyExists) => {}
                    Err(failure) => return Err(failure),
                }
            }
            self.api.unless_cancelled(sleep(pause)).await?;
        }
        Ok(Err(holder(&seen).into()))
    }

    fn is_held_by_another(&self, lease: &Value) -> bool {
        !holder(lease).is_empty() && holder(lease) != self.identity
    }

    /// Until when we may write, now that a renewal that was sent at `sent` has succeeded.
    fn trusted_until(&self, sent: Instant) -> Instant {
        let start = if self.timing == SLOW { Instant::now() } else { sent };
        start + self.timing.trusted_for
    }

    /// A write that succeeds only if the Lease is still as `seen`.
    fn take(&self, seen: &Value) -> Call {
        let mut lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": "channels", "annotations": annotations(last_journal_write(seen))},
            "spec": {"holderIdentity": self.identity, "leaseDurationSeconds": self.timing.duration.as_secs(), "acquireTime": now(), "renewTime": now()},
        });
        if seen.is_null() {
            return Write::create(LEASES, &lease, BOOKKEEPER).0.metadata_only();
        }
        lease["metadata"]["resourceVersion"] = seen["metadata"]["resourceVersion"].clone();
        Write::replace(LEASE, &lease, BOOKKEEPER).0.metadata_only()
    }

    async fn keep_renewing(self, renew_deadline: RenewDeadline) {
        let mut pause = RENEW_EVERY;
        loop {
            sleep(pause).await;
            let sent = Instant::now();
            pause = RENEW_EVERY;
            match self.set_if_ours(&[("/spec/renewTime", now().into())]).await {
                // While a webhook refuses every write to the Lease, nobody else can take it either.
                Ok(()) | Err(Failure { class: Class::WebhookDown(_), .. }) => {
                    renew_deadline.set(self.trusted_until(sent))
                }
                Err(failure) if matches!(failure.class, Class::Invalid | Class::NotFound) => {
                    return renew_deadline.set(sent);
                }
                Err(_) => pause = RENEW_EVERY / 4,
            }
        }
    }

    /// The server tests the holder and sets the fields in one step, so this is safe to repeat after a lost reply.
    async fn set_if_ours(&self, fields: &[(&str, Value)]) -> Result<(), Failure> {
        let test = json!({"op": "test", "path": "/spec/holderIdentity", "value": self.identity});
        let sets = fields.iter().map(|(path, value)| json!({"op": "add", "path": path, "value": value}));
        let patch: Value = [test].into_iter().chain(sets).collect();
        let Write(call) = Write::json_patch(LEASE, &patch, BOOKKEEPER);
        self.api.send_once(&call, self.timing.request_deadline).await.map(drop)
    }
}

fn holder(lease: &Value) -> &str {
    lease["spec"]["holderIdentity"].as_str().unwrap_or_default()
}

fn annotations(last_journal_write: u64) -> Value {
    let note = json!({"version": 1, "resourceVersion": last_journal_write});
    json!({PRUNE_ANNOTATION: "false", LAST_JOURNAL_WRITE: note.to_string()})
}

fn last_journal_write(lease: &Value) -> u64 {
    let note = lease["metadata"]["annotations"][LAST_JOURNAL_WRITE].as_str().unwrap_or_default();
    serde_json::from_str::<Value>(note).unwrap_or_default()["resourceVersion"].as_u64().unwrap_or(0)
}

/// For people reading the Lease; nothing is decided by it.
fn now() -> String {
    format!("{:.6}", Timestamp::now())
}

/// Names the machine and the process, and differs for each acquisition.
fn identity() -> String {
    format!("{}_{}_{:08x}", crate::settings::host_name(), std::process::id(), fastrand::u32(..))
}

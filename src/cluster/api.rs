//! Sending requests: bounded in number and in time, retried, and fenced by the lock.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use backon::{BackoffBuilder, ConstantBuilder, ExponentialBuilder, Retryable};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use k8s_openapi::jiff::Timestamp;
use k8s_openapi::jiff::fmt::rfc2822::DateTimeParser;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::call::Call;
use super::failure::{Class, Failure};
use super::warnings::{self, Warnings};
use crate::error::with_causes;
use crate::manifest::read_json;

/// A first attempt gives up soon, in case its connection is dead, but outlasts a webhook's default of 10 s.
const FIRST_DEADLINE: Duration = Duration::from_secs(12);
/// Later attempts outlast the 30 s that a webhook may take at most.
pub(super) const LATER_DEADLINE: Duration = Duration::from_secs(35);
/// No attempt starts later than this after the first.
const RETRY_BUDGET: Duration = Duration::from_secs(45);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(10);
const REPLY_LIMIT: usize = 256 << 20;
static HTTP_DATE: DateTimeParser = DateTimeParser::new();

/// The one way to the API server. Clones share the bound on requests in flight.
#[derive(Clone)]
pub(crate) struct Api {
    client: kube::Client,
    traffic: Arc<Traffic>,
    cancel: CancellationToken,
    renew_deadline: Option<RenewDeadline>,
}

struct Traffic {
    limit: usize,
    slots: Semaphore,
    /// When the server asks one request to wait, all do.
    quiet_until: Mutex<Instant>,
    /// Once one request has given up on reaching the server, the rest try only once.
    down: AtomicBool,
    /// Once a write has needed more time than a first attempt gets, all writes get the longer deadline.
    has_slow_writes: AtomicBool,
    /// How many seconds the API server's clock is ahead of ours.
    skew: AtomicI64,
    warnings: Mutex<Warnings>,
}

/// Until when the holder of the Lease may send requests. Each renewal moves it.
#[derive(Clone)]
pub(super) struct RenewDeadline(Arc<Mutex<Instant>>);

impl RenewDeadline {
    pub fn new(until: Instant) -> Self {
        Self(Arc::new(Mutex::new(until)))
    }

    pub fn set(&self, until: Instant) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = until;
    }

    fn has_passed(&self) -> bool {
        Instant::now() >= *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Api {
    pub fn new(client: kube::Client, concurrency: usize, cancel: CancellationToken) -> Self {
        let (slots, quiet_until) = (Semaphore::new(concurrency), Mutex::new(Instant::now()));
        let traffic = Arc::new(Traffic {
            limit: concurrency,
            slots,
            quiet_until,
            down: AtomicBool::new(false),
            has_slow_writes: AtomicBool::new(false),
            skew: AtomicI64::new(0),
            warnings: Mutex::default(),
        });
        Self { client, traffic, cancel, renew_deadline: None }
    }

    /// Sends nothing once `renew_deadline` has passed.
    pub(super) fn fenced(&self, renew_deadline: RenewDeadline) -> Self {
        Self { renew_deadline: Some(renew_deadline), ..self.clone() }
    }

    pub(super) fn uninterruptible(&self) -> Self {
        Self { cancel: CancellationToken::new(), ..self.clone() }
    }

    pub fn concurrency(&self) -> usize {
        self.traffic.limit
    }

    /// The API server's time, in seconds since 1970. Deadlines pass from node to node, so no node's own clock counts.
    pub fn now(&self) -> i64 {
        Timestamp::now().as_second().saturating_add(self.traffic.skew.load(Ordering::Relaxed))
    }

    /// What the server has warned of so far, in replies to calls that are [about](Call::about) an object.
    pub fn warnings(&self) -> Vec<String> {
        self.traffic.warnings.lock().unwrap_or_else(PoisonError::into_inner).lines()
    }

    /// Runs `work`, which must be safe to drop, until it ends or the caller cancels.
    pub async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        self.cancel.run_until_cancelled(work).await.ok_or_else(Failure::cancelled)
    }

    /// Sends `call`, and retries transient failures.
    pub async fn send(&self, call: Call) -> Result<Bytes, Failure> {
        let give_up = Instant::now() + RETRY_BUDGET;
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(50)).with_jitter();
        let mut delays = backoff.with_max_delay(Duration::from_secs(2)).with_max_times(6).build();
        let is_slow = !call.is_read() && self.traffic.has_slow_writes.load(Ordering::Relaxed);
        let mut deadline = if is_slow { LATER_DEADLINE } else { FIRST_DEADLINE };
        loop {
            // Without the box, every future that makes a request would take kilobytes of the stack for it.
            let failure = match Box::pin(self.attempt(&call, deadline)).await {
                Err(failure) if call.should_retry(&failure) => failure,
                result => return result,
            };
            let unreachable = failure.class == Class::Unreachable;
            let (now, quiet_until) = (Instant::now(), self.quiet_until());
            // A wait that the server asked for does not use up a retry.
            let next = if quiet_until > now && !unreachable {
                Some(quiet_until)
            } else {
                delays.next().map(|delay| now + delay)
            };
            match next {
                Some(at) if at < give_up && !(unreachable && self.traffic.down.load(Ordering::Relaxed)) => {
                    tracing::debug!("retrying {call}");
                    self.unless_cancelled(sleep_until(at)).await?;
                }
                _ => {
                    self.traffic.down.store(unreachable, Ordering::Relaxed);
                    return Err(failure);
                }
            }
            deadline = LATER_DEADLINE;
        }
    }

    /// Sends `call` and reads the reply as an object of any kind.
    pub async fn object(&self, call: Call) -> Result<Value, Failure> {
        read_json(&self.send(call).await?).map_err(unreadable)
    }

    /// Sends `call` and reads the reply as a `T`.
    pub async fn read<T: DeserializeOwned>(&self, call: Call) -> Result<T, Failure> {
        serde_json::from_slice(&self.send(call).await?).map_err(unreadable)
    }

    /// Sends a GET whose reply is a stream, such as a watch. The caller bounds the time spent reading it.
    pub async fn stream(&self, call: Call) -> Result<kube::client::Body, Failure> {
        self.unless_cancelled(within(FIRST_DEADLINE, Box::pin(self.open(&call)))).await?
    }

    /// Sends `call` once, without waiting for a slot, and even if the lock is lost or the caller has cancelled.
    pub async fn send_once(&self, call: &Call, deadline: Duration) -> Result<Bytes, Failure> {
        within(deadline, Box::pin(async { collect(self.open(call).await?).await })).await
    }

    async fn attempt(&self, call: &Call, deadline: Duration) -> Result<Bytes, Failure> {
        let turn = async {
            let slot = self.traffic.slots.acquire().await;
            if self.quiet_until() > Instant::now() {
                sleep_until(self.quiet_until()).await;
            }
            slot
        };
        let _slot = self.unless_cancelled(turn).await?;
        if self.renew_deadline.as_ref().is_some_and(RenewDeadline::has_passed) {
            return Err(Failure::new(Class::LockLost, "the Lease kube-system/channels could not be renewed in time"));
        }
        // A write in flight is never cancelled, so that the report can say whether it succeeded.
        let (sent, exchange) = (Instant::now(), self.send_once(call, deadline));
        let reply = if call.is_write() { exchange.await } else { self.unless_cancelled(exchange).await? };
        if reply.is_ok() && !call.is_read() && sent.elapsed() > FIRST_DEADLINE {
            self.traffic.has_slow_writes.store(true, Ordering::Relaxed);
        }
        reply
    }

    async fn open(&self, call: &Call) -> Result<kube::client::Body, Failure> {
        let request = call.request().map_err(|error| Failure::new(Class::Malformed, error.to_string()))?;
        let reply = self.client.send(request).await.map_err(|error| unreachable(&error))?;
        self.traffic.down.store(false, Ordering::Relaxed);
        let date =
            reply.headers().get(http::header::DATE).and_then(|date| HTTP_DATE.parse_timestamp(date.as_bytes()).ok());
        if let Some(date) = date {
            self.traffic.skew.store(date.as_second() - Timestamp::now().as_second(), Ordering::Relaxed);
        }
        let status = reply.status();
        tracing::trace!("{call}: {}", status.as_u16());
        if let Some(object) = &call.subject {
            let texts = warnings::texts(reply.headers(), call.concerns_secrets());
            let mut known = self.traffic.warnings.lock().unwrap_or_else(PoisonError::into_inner);
            known.note(object, texts, call.is_write() && status.is_success());
        }
        if status.is_success() {
            return Ok(reply.into_body());
        }
        let retry_after =
            reply.headers().get(http::header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        if let Some(seconds) = retry_after {
            let mut until = self.traffic.quiet_until.lock().unwrap_or_else(PoisonError::into_inner);
            *until = (*until).max(Instant::now() + Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER));
        }
        let failure = Failure::from_reply(status.as_u16(), &collect(reply.into_body()).await?);
        Err(if call.concerns_secrets() { failure.without_values() } else { failure })
    }

    fn quiet_until(&self) -> Instant {
        *self.traffic.quiet_until.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Turns "not found" into `None`.
pub(crate) fn optional<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(failure) if failure.class == Class::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Repeats `attempt` after a conflict, up to nine times. It has to read the object again before each write.
pub(crate) async fn retry_conflicts<T, F>(attempt: impl FnMut() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let at_once = ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(9);
    attempt.retry(at_once).sleep(sleep).when(|failure| failure.class == Class::Conflict).await
}

async fn within<T>(deadline: Duration, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let late =
        || Failure::new(Class::Unreachable, format!("no reply from the API server within {} s", deadline.as_secs()));
    timeout(deadline, work).await.map_err(|_| late())?
}

async fn collect(body: kube::client::Body) -> Result<Bytes, Failure> {
    Ok(Limited::new(body, REPLY_LIMIT).collect().await.map_err(|error| unreachable(&*error))?.to_bytes())
}

fn unreachable(error: &(dyn std::error::Error + 'static)) -> Failure {
    Failure::new(Class::Unreachable, format!("cannot reach the API server: {}", with_causes(error)))
}

/// Leaves out serde's own message, which can quote the reply.
pub(super) fn unreadable(error: serde_json::Error) -> Failure {
    Failure::new(
        Class::Overloaded,
        format!("the API server's reply is not the expected JSON, at column {}", error.column()),
    )
}

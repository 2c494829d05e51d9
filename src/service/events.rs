//! Sends Kubernetes Events. A failure to send one never fails the pass.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::notice::{Notice, Topic};
use crate::cluster::{Api, Call, Class, Failure, HOME, Lock, Write, each, escaped};
use crate::engine::Engine;
use crate::error::ErrorKind;
use crate::report::Outcome;
use crate::text::shortened;

const COMPONENT: &str = "channels";
/// How often the Event for an ongoing condition is sent again. The API server deletes Events after an hour.
const RENEWAL: Duration = Duration::from_secs(10 * 60);
/// For all the Events of a pass together.
const DEADLINE: Duration = Duration::from_secs(3);
const CONCURRENCY: usize = 4;
/// The most that `events.k8s.io` allows in a note.
const MESSAGE_LIMIT: usize = 1024;

/// Sends at most one Event for each addon and reason in a pass, and the same one at most once in [`RENEWAL`].
#[derive(Default)]
pub(crate) struct EventRecorder {
    sent: BTreeMap<String, Instant>,
}

struct PendingEvent<'a> {
    /// Derived from the content, so that repeats from any node increase the count of one Event.
    name: String,
    reason: &'static str,
    notice: &'a Notice<'a>,
    /// How many more notices it stands for.
    others: usize,
}

impl EventRecorder {
    pub async fn record(&mut self, engine: &Engine, notices: &[Notice<'_>]) {
        let api = engine.api(CONCURRENCY);
        let events = self.due(notices, Instant::now());
        let sending = each(CONCURRENCY, &events, |event| event.send(&api));
        let Ok(results) = tokio::time::timeout(DEADLINE, sending).await else {
            return tracing::debug!("gave up on sending Events after {} s", DEADLINE.as_secs());
        };
        for (event, result) in events.into_iter().zip(results) {
            if let Err(failure) = &result {
                tracing::debug!("cannot send an Event: {}", failure.message);
            }
            if !result.is_err_and(|failure| failure.is_transient()) {
                self.sent.insert(event.name, Instant::now());
            }
        }
    }

    fn due<'a>(&mut self, notices: &'a [Notice<'a>], now: Instant) -> Vec<PendingEvent<'a>> {
        self.sent.retain(|_, at| now.duration_since(*at) < RENEWAL);
        let mut events = BTreeMap::new();
        for notice in notices {
            let Some(reason) = reason(notice) else { continue };
            let event =
                || PendingEvent { name: format!("{COMPONENT}.{}", notice.fingerprint()), reason, notice, others: 0 };
            let key = (notice.addon.map(|addon| &addon.name), reason);
            events.entry(key).and_modify(|event: &mut PendingEvent<'_>| event.others += 1).or_insert_with(event);
        }
        events.into_values().filter(|event| !self.sent.contains_key(&event.name)).collect()
    }
}

fn reason(notice: &Notice<'_>) -> Option<&'static str> {
    match (notice.topic, notice.addon.map(|addon| addon.outcome)) {
        // No Event for these three. The first is not the addon's fault, in the second the API server cannot be reached,
        // and the third already had an Event when it was rolled back.
        (Topic::Failure(ErrorKind::Cancelled | ErrorKind::Lock), _)
        | (Topic::Failure(ErrorKind::Unavailable), None)
        | (Topic::Failure(_), Some(Outcome::Skipped)) => None,
        (Topic::Failure(_), Some(Outcome::RolledBack)) | (Topic::RolledBack, _) => Some("RolledBack"),
        (Topic::Failure(_), _) => Some("Failed"),
        (Topic::Updated, _) => Some("Updated"),
        (Topic::Repaired, _) => Some("Repaired"),
        (Topic::Unhealthy, _) => Some("Unhealthy"),
        (Topic::Drifted, _) => Some("Drifted"),
        (Topic::Waiting, Some(Outcome::Waiting)) => Some("Waiting"),
        (Topic::Waiting, Some(Outcome::Held)) => Some("Held"),
        (Topic::Waiting, Some(Outcome::RollingOut)) if notice.addon?.canary.is_some() => Some("Canary"),
        (Topic::Waiting, Some(Outcome::RollingOut)) => Some("RollingOut"),
        _ => None,
    }
}

impl PendingEvent<'_> {
    async fn send(&self, api: &Api) -> Result<(), Failure> {
        let event = self.body();
        let collection = format!("/api/v1/namespaces/{}/events", escaped(self.namespace()));
        let writer = Lock::waive(api);
        match writer.send_once(Write::create(&collection, &event, COMPONENT), DEADLINE).await {
            Err(failure) if failure.class == Class::AlreadyExists => {}
            result => return result,
        }
        let path = format!("{collection}/{}", self.name);
        let earlier: Value =
            serde_json::from_slice(&api.send_once(&Call::get(&path), DEADLINE).await?).unwrap_or_default();
        let count = earlier["count"].as_i64().unwrap_or(1).saturating_add(1);
        let patch = json!({"count": count, "lastTimestamp": event["lastTimestamp"], "message": event["message"]});
        writer.send_once(Write::merge_patch(&path, &patch, COMPONENT), DEADLINE).await
    }

    fn namespace(&self) -> &str {
        self.notice.addon.map_or(HOME, |addon| &addon.namespace)
    }

    fn body(&self) -> Value {
        let notice = self.notice;
        let namespace = self.namespace();
        let now = Time(Timestamp::now());
        let error = match notice.addon {
            Some(addon) if notice.topic == Topic::RolledBack => addon.error.as_ref(),
            _ => None,
        };
        let message = match (error, self.others) {
            (Some(error), _) => format!("{notice}: {}", error.message()),
            (None, 0) => notice.to_string(),
            (None, others) => format!("{notice} (and {others} more)"),
        };
        let is_warning = error.is_some() || (notice.is_condition() && notice.topic != Topic::Waiting);
        let annotations = notice.addon.map(|addon| json!({"channels/addon": addon.name}));
        json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": self.name, "annotations": annotations},
            // A Namespace is cluster-scoped, but without `namespace` here the API server accepts the Event only in
            // `default`.
            "involvedObject": {"apiVersion": "v1", "kind": "Namespace", "name": namespace, "namespace": namespace},
            "source": {"component": COMPONENT},
            "type": if is_warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": shortened(&message, MESSAGE_LIMIT),
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;
    use crate::report::AddonReport;
    use crate::service::notices_of_addon;

    #[test]
    fn a_lasting_failure_is_renewed_before_the_server_forgets_it() {
        let mut addon = AddonReport::new("dns", "kube-system", Outcome::Due);
        addon.fail(Error::new(ErrorKind::Rejected, "no"));
        let (notices, mut recorder, start) = (notices_of_addon(&addon), EventRecorder::default(), Instant::now());
        let name = recorder.due(&notices, start).remove(0).name;
        recorder.sent.insert(name, start);
        assert_eq!([RENEWAL / 2, RENEWAL].map(|later| recorder.due(&notices, start + later).len()), [0, 1]);
    }
}

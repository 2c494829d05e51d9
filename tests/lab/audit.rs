//! The requests that reached the API server, from its audit log.

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use serde_json::{Value, json};

use super::api::text;

/// One request of the program under test.
#[derive(Clone)]
pub struct Sent {
    /// Such as `get`, `list`, `watch` or `patch`.
    pub verb: String,
    /// With the query.
    pub uri: String,
    /// Such as `configmaps`; empty for discovery.
    pub resource: String,
    pub name: String,
    pub user_agent: String,
}

impl Sent {
    /// Whether it asks to change something; dry runs, the lock and Events do not count.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
            && !matches!(self.resource.as_str(), "leases" | "events")
            && !self.uri.contains("dryRun")
    }
}

impl fmt::Debug for Sent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.uri)
    }
}

/// Logs a request before it is handled, so that a client which has its answer is already in the log.
pub(super) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["ResponseStarted", "ResponseComplete", "Panic"],
        "rules": [{"level": "Metadata", "users": ["channels", "limited"]}],
    })
}

pub(super) fn read(log: &Path, offset: u64) -> Vec<Sent> {
    let mut lines = String::new();
    if let Ok(mut file) = File::open(log) {
        file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_to_string(&mut lines)).unwrap();
    }
    // The last line may be half written.
    let events = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let sent = events.map(|event| Sent {
        verb: text(&event["verb"]).into(),
        uri: text(&event["requestURI"]).into(),
        resource: text(&event["objectRef"]["resource"]).into(),
        name: text(&event["objectRef"]["name"]).into(),
        user_agent: text(&event["userAgent"]).into(),
    });
    sent.collect()
}

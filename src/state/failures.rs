//! Addons' past failures, which the cluster remembers for a while in Events.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::channel::{Record, sha256};
use crate::cluster::{Api, Call, Failure};
use crate::report::LastFailure;
use crate::text::printable;

/// The annotation of an Event that has the [`release_digest`] of what was on offer.
pub(crate) const RELEASE_ANNOTATION: &str = "channels/release";

pub(crate) struct PastFailure {
    pub told: LastFailure,
    release: String,
}

impl PastFailure {
    pub fn is_of(&self, release: &Record) -> bool {
        self.release == release_digest(release)
    }
}

pub(crate) fn release_digest(release: &Record) -> String {
    sha256(json!([release.id, release.manifest_hash, release.patches_digest]).to_string().as_bytes())
}

/// Each addon's last failure, by its name.
pub(crate) async fn last_failures(api: &Api) -> Result<HashMap<String, PastFailure>, Failure> {
    let failure = |event: &Value| {
        let addon = event["metadata"]["annotations"]["channels/addon"].as_str()?;
        let time = event["lastTimestamp"].as_str().or(event["metadata"]["creationTimestamp"].as_str())?;
        let message = printable(event["message"].as_str()?).into_owned();
        let release = event["metadata"]["annotations"][RELEASE_ANNOTATION].as_str().unwrap_or_default().into();
        Some((addon.to_owned(), PastFailure { told: LastFailure { time: time.into(), message }, release }))
    };
    let listing = Call::get("/api/v1/events").query("fieldSelector", "source=channels,type=Warning,reason!=Drifted");
    let (mut failures, _) = api.list_objects(listing, failure).await?;
    // The server gives all times in UTC, to the second, so they sort as text. Of one addon's, the last stays.
    failures.sort_by(|(_, one), (_, other)| one.told.time.cmp(&other.told.time));
    Ok(failures.into_iter().collect())
}

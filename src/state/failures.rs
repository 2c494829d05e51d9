//! Addons' past failures, which the cluster remembers for a while in Events.

use std::collections::HashMap;

use serde_json::Value;

use crate::cluster::{Api, Call, Failure};
use crate::report::LastFailure;
use crate::text::printable;

/// Each addon's last failure, by its name.
pub(crate) async fn last_failures(api: &Api) -> Result<HashMap<String, LastFailure>, Failure> {
    let failure = |event: &Value| {
        let addon = event["metadata"]["annotations"]["channels/addon"].as_str()?;
        let time = event["lastTimestamp"].as_str().or(event["metadata"]["creationTimestamp"].as_str())?;
        let message = printable(event["message"].as_str()?).into_owned();
        Some((addon.to_owned(), LastFailure { time: time.into(), message }))
    };
    let listing = Call::get("/api/v1/events").query("fieldSelector", "source=channels,type=Warning,reason!=Drifted");
    let (mut failures, _) = api.list_objects(listing, failure).await?;
    // The server gives all times in UTC, to the second, so they sort as text. Of one addon's, the last stays.
    failures.sort_by(|(_, one), (_, other)| one.time.cmp(&other.time));
    Ok(failures.into_iter().collect())
}

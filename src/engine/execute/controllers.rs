//! Waiting for a controller to see a change. A pod that is deleted before then is made again from the old template.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::cluster::Failure;
use crate::engine::model::Context;
use crate::engine::rules::refusal::pause;
use crate::health;
use crate::identity::ObjectRef;

/// A controller may have a backlog, or be electing a leader. The lock is held meanwhile, so this is all that it gets.
pub(super) const CONTROLLER_LAG: Duration = Duration::from_secs(30);

/// Reads the workload until its controller has observed the latest generation, or until `give_up`.
pub(super) async fn observed(cx: &Context, workload: &ObjectRef, give_up: Instant) -> Result<Option<Value>, Failure> {
    let mut attempts = 0;
    loop {
        let live = cx.read(workload).await?;
        if live.as_ref().is_none_or(health::is_observed) || Instant::now() >= give_up {
            return Ok(live);
        }
        cx.api.unless_cancelled(sleep(pause(attempts))).await?;
        attempts += 1;
    }
}

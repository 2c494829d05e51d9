//! The end of a crashed container's log, with Secret values masked.

use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use crate::cluster::{Call, Failure, pod_path};
use crate::engine::model::Context;
use crate::health::{Crash, last_words, secrets_of};
use crate::identity::ObjectRef;

/// The API server asks the pod's kubelet, which may be out of reach just when an addon is broken.
const DEADLINE: Duration = Duration::from_secs(3);
const LINES: &str = "200";
const BYTES: &str = "1048576";

/// The end of the log of the `crash` in a pod of `workload`, or why there is none to show.
pub(super) async fn of(cx: &Context, workload: &ObjectRef, pod: &str, crash: &Crash) -> Option<String> {
    let path = pod_path(workload, pod);
    let log = match fetch(cx, &path, crash).await {
        Ok(log) => log,
        Err(failure) => return Some(format!("its log cannot be read: {}", failure.message)),
    };
    if log.is_empty() {
        return None;
    }
    let Some(secrets) = secret_values(cx, workload, &path).await else {
        return Some("its log is not shown, as the pod's Secrets cannot be read in order to mask them".into());
    };
    last_words(&log, &secrets).map(|words| format!("its log ends: {words}"))
}

async fn fetch(cx: &Context, path: &str, crash: &Crash) -> Result<String, Failure> {
    if let Some(log) = &crash.log {
        return Ok(log.clone());
    }
    let call = Call::get(&format!("{path}/log")).query("container", &crash.container);
    let call =
        call.query("previous", &crash.has_restarted.to_string()).query("tailLines", LINES).query("limitBytes", BYTES);
    let log = cx.api.unless_cancelled(cx.api.send_once(&call, DEADLINE)).await??;
    Ok(String::from_utf8_lossy(&log).into_owned())
}

/// The values in the Secrets that the pod at `path` uses.
async fn secret_values(cx: &Context, workload: &ObjectRef, path: &str) -> Option<Vec<String>> {
    let pod = cx.api.object(Call::get(path)).await.ok()?;
    let mut values = Vec::new();
    for name in secrets_of(&pod) {
        let secret = cx.read(&ObjectRef::new("v1", "Secret", workload.namespace.as_deref(), name)).await.ok()?;
        let data = secret.iter().filter_map(|secret| secret["data"].as_object()).flat_map(|data| data.values());
        for encoded in data.filter_map(Value::as_str) {
            values.push(String::from_utf8_lossy(&BASE64_STANDARD.decode(encoded).ok()?).into_owned());
            values.push(encoded.into());
        }
    }
    Some(values)
}

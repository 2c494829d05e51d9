//! A StatefulSet waits for an unready pod to become ready before it replaces it, even once its template has been
//! mended: <https://github.com/kubernetes/kubernetes/issues/67250>. This finds such pods.

use serde_json::Value;

use crate::cluster::{Failure, OwnedPods};
use crate::engine::model::Context;
use crate::engine::rules::kinds::STATEFUL_SET;
use crate::health::{self, Pod};
use crate::identity::ObjectRef;

/// The object, if it is a StatefulSet that may have a stuck pod.
pub(crate) async fn suspect(cx: &Context, id: &ObjectRef) -> Result<Option<Value>, Failure> {
    if id.group_kind() != STATEFUL_SET {
        return Ok(None);
    }
    let has_unready = |live: &Value| {
        live["status"]["readyReplicas"].as_i64().unwrap_or(0) < live["status"]["replicas"].as_i64().unwrap_or(0)
    };
    Ok(cx.read(id).await?.filter(|live| has_unready(live) && !health::is_on_delete(live)))
}

/// The stuck pods of the StatefulSet `live`, whose controller must have seen its present spec.
pub(crate) async fn of(cx: &Context, id: &ObjectRef, live: &Value, is_rollback: bool) -> Result<Vec<Pod>, Failure> {
    let owned = OwnedPods::of(&cx.api, id, live).await?;
    let mut pods = owned.outdated().pods(&cx.api).await?;
    pods.retain(|pod| owned.is_outdated(pod) && is_stuck(pod, live, is_rollback));
    Ok(pods)
}

/// Whether any of `objects` has a stuck pod. A pod of a bad revision may fail at any time while it is being replaced.
pub(crate) async fn exist(cx: &Context, objects: &[ObjectRef]) -> Result<bool, Failure> {
    for id in objects {
        if let Some(live) = suspect(cx, id).await?.filter(health::is_observed)
            && !of(cx, id, &live, false).await?.is_empty()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether an outdated pod is stuck. A pod of the last revision that rolled out completely may only be slow, like a
/// database that is recovering, so it counts only if it has a fault or this is a rollback.
fn is_stuck(pod: &Pod, set: &Value, is_rollback: bool) -> bool {
    let ordinal = pod.name.rsplit('-').next().and_then(|ordinal| ordinal.parse::<i64>().ok()).unwrap_or(0);
    let first = set["spec"]["ordinals"]["start"].as_i64().unwrap_or(0);
    let is_bad = is_rollback || pod.has_fault() || set["status"]["currentRevision"] != *pod.revision;
    is_bad && !pod.ready && !pod.terminating && ordinal >= first.saturating_add(health::partition(set))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_unready_pod_of_a_bad_revision_is_stuck() {
        let set = json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 1}}}, "status": {"currentRevision": "good"}});
        for (name, revision, ready, is_rollback, expected) in [
            ("db-1", "bad", false, false, true),
            ("db-1", "bad", true, true, false),
            ("db-0", "bad", false, true, false),
            ("db-1", "good", false, false, false),
            ("db-1", "good", false, true, true),
        ] {
            let pod = Pod { name: name.into(), revision: revision.into(), ready, ..Pod::from(&json!({})) };
            assert_eq!(is_stuck(&pod, &set, is_rollback), expected, "{name} {revision} {ready} {is_rollback}");
        }
    }
}

//! A StatefulSet waits for an unready pod to become ready before it replaces it, even once its template has been mended:
//! <https://github.com/kubernetes/kubernetes/issues/67250>. So a rollback or a fix deletes that pod.

use serde_json::Value;
use tokio::time::Instant;

use super::controllers::{CONTROLLER_LAG, observed};
use crate::cluster::{Failure, OwnedPods, pod_path};
use crate::engine::model::ChangeSet;
use crate::engine::rules::kinds::STATEFUL_SET;
use crate::engine::survey::Locked;
use crate::error::Error;
use crate::health::{self, Pod};
use crate::identity::ObjectRef;

pub(super) async fn delete(locked: &Locked, set: &ChangeSet) -> Result<(), Error> {
    let sets = set.changes.iter().filter(|one| one.object.id.group_kind() == STATEFUL_SET && one.exists == Some(true));
    for id in sets.map(|one| &one.object.id) {
        match delete_of(locked, id, set.intent.is_rollback()).await {
            Err(failure) if failure.is_transient() => return Err(failure.while_("replacing its pods").on_object(id)),
            Err(failure) => locked.cx.warn(format!("{id}: an unready pod may have to be deleted: {}", failure.message)),
            Ok(()) => {}
        }
    }
    Ok(())
}

async fn delete_of(Locked { cx, writer, .. }: &Locked, id: &ObjectRef, is_rollback: bool) -> Result<(), Failure> {
    let has_unready = |live: &Value| {
        live["status"]["readyReplicas"].as_i64().unwrap_or(0) < live["status"]["replicas"].as_i64().unwrap_or(0)
    };
    if !cx.read(id).await?.is_some_and(|live| has_unready(&live) && !health::is_on_delete(&live)) {
        return Ok(());
    }
    let Some(live) = observed(cx, id, Instant::now() + CONTROLLER_LAG).await? else { return Ok(()) };
    if !health::is_observed(&live) {
        cx.warn(format!("{id}: its controller has not seen the change, so an unready pod may have to be deleted"));
        return Ok(());
    }
    let owned = OwnedPods::of(&cx.api, id, &live).await?;
    for pod in owned.outdated().pods(&cx.api).await? {
        if owned.is_outdated(&pod) && is_stuck(&pod, &live, is_rollback) {
            writer.delete(&pod_path(id, &pod.name), &pod.uid).await?;
            cx.warn(format!("{id}: deleted its unready pod {}, which Kubernetes would not have replaced", pod.name));
        }
    }
    Ok(())
}

/// For an outdated pod. One of the last revision that rolled out whole may only be slow, as a database that recovers.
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

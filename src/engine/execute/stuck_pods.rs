//! Deleting the unready pods that keep a StatefulSet from taking a rollback or a fix.

use tokio::time::Instant;

use super::controllers::{CONTROLLER_LAG, observed};
use crate::cluster::{Failure, pod_path};
use crate::engine::model::ChangeSet;
use crate::engine::observe::stuck_pods;
use crate::engine::survey::Locked;
use crate::error::Error;
use crate::health;
use crate::identity::ObjectRef;

pub(super) async fn delete(locked: &Locked, set: &ChangeSet) -> Result<(), Error> {
    for one in set.changes.iter().filter(|one| one.exists == Some(true)) {
        delete_of(locked, &one.object.id, set.intent.is_rollback()).await?;
    }
    Ok(())
}

/// Returns false if the server has refused, which is only a warning.
pub(super) async fn delete_of(locked: &Locked, id: &ObjectRef, is_rollback: bool) -> Result<bool, Error> {
    match try_to_delete(locked, id, is_rollback).await {
        Ok(()) => Ok(true),
        Err(failure) if failure.is_transient() => Err(failure.while_("replacing its pods").on_object(id)),
        Err(failure) => {
            locked.cx.warn(format!("{id}: an unready pod may have to be deleted: {}", failure.message));
            Ok(false)
        }
    }
}

async fn try_to_delete(Locked { cx, writer, .. }: &Locked, id: &ObjectRef, is_rollback: bool) -> Result<(), Failure> {
    if stuck_pods::suspect(cx, id).await?.is_none() {
        return Ok(());
    }
    let Some(live) = observed(cx, id, Instant::now() + CONTROLLER_LAG).await? else { return Ok(()) };
    if !health::is_observed(&live) {
        cx.warn(format!("{id}: its controller has not seen the change, so an unready pod may have to be deleted"));
        return Ok(());
    }
    for pod in stuck_pods::of(cx, id, &live, is_rollback).await? {
        writer.delete(&pod_path(id, &pod.name), &pod.uid).await?;
        cx.warn(format!("{id}: deleted its unready pod {}, which Kubernetes would not have replaced", pod.name));
    }
    Ok(())
}

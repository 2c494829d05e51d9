//! Replacing an object that cannot be changed in place.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use bytes::Bytes;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::dry_run::DryRun;
use crate::cluster::{Call, Class, Failure, Metadata, Resource, Write, Writer};
use crate::engine::model::RecreateConsent;
use crate::engine::rules::recreation::forbids_recreating;
use crate::error::{Error, ErrorKind};
use crate::manifest::{Object, share_an_address};
use crate::ownership::APPLIER;

/// A pod's default grace period, and a little.
const PATIENCE: Duration = Duration::from_secs(40);
const POLL: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(100)).without_max_times();

/// Whether `live` may be deleted to make way for the manifest, whose change the server refused with `rejection`.
pub(crate) fn check(
    dry_run: &DryRun<'_>,
    live: &Value,
    consent: RecreateConsent,
    rejection: &Failure,
    valid_alone: Result<(), Failure>,
) -> Result<(), Error> {
    let refuse = |hint: &str| {
        Err(Error::new(ErrorKind::Immutable, format!("it cannot be changed in place: {}", rejection.brief()))
            .with_hint(hint))
    };
    if rejection.message.contains("status.storedVersions") {
        return refuse("Go by way of a release that stores the new version and still has the old one");
    }
    if let Some(hint) = forbids_recreating(&dry_run.id, live, dry_run.manifest, consent) {
        return refuse(&hint);
    }
    valid_alone.map_err(|failure| failure.while_("it has to be recreated, and its replacement cannot be shown valid"))
}

/// Deletes `live` and applies `object`. If that fails after all, the old object is restored.
pub(crate) async fn replace(
    writer: &Writer,
    resource: &Resource,
    object: &Object,
    body: Bytes,
    planned: &Value,
    consent: RecreateConsent,
) -> Result<(), Failure> {
    let path = resource.path(&object.id);
    let live = &writer.api().object(Call::get(&path)).await?;
    let seen = Metadata::of(live)?;
    let uid = &seen.uid;
    // Check again, on the very version that is deleted. If it is no longer as planned, the caller plans again.
    let is_as_planned =
        planned["metadata"]["uid"] == **uid && forbids_recreating(&object.id, live, &object.value(), consent).is_none();
    let writer = writer.uninterruptible();
    if !is_as_planned || !writer.delete_unchanged(&path, &seen).await? {
        return Err(Failure::new(Class::AlreadyExists, "it changed just before it was to be recreated"));
    }
    // The server frees the old object's addresses a moment after it is gone. Only those are worth waiting for:
    // https://github.com/kubernetes/kubernetes/pull/67038
    let keeps_an_address = share_an_address(&object.value(), live);
    let give_up = Instant::now() + PATIENCE;
    let apply = || async {
        if let Ok(Some(lingering)) = writer.api().metadata(&path).await
            && lingering.uid == *uid
        {
            return Err(Failure::new(Class::Conflict, "the object that it replaces is still being deleted"));
        }
        writer.send(Write::apply(&path, body.clone()).about(&object.id)).await
    };
    let should_retry = |failure: &Failure| {
        let is_transient = failure.class == Class::Conflict || failure.class == Class::AddressTaken && keeps_an_address;
        is_transient && Instant::now() <= give_up
    };
    let Err(mut failure) = apply.retry(POLL).sleep(sleep).when(should_retry).await else { return Ok(()) };
    let restored = restore_deleted(&writer, resource, live).await;
    let fate = if restored.is_ok() { "was put back" } else { "is gone" };
    failure.message = format!("{} (it was deleted to be recreated, and the old object {fate})", failure.message);
    Err(failure)
}

/// Creates a deleted object again, with its owners but without what the server made for its old UID.
pub(crate) async fn restore_deleted(writer: &Writer, resource: &Resource, live: &Value) -> Result<(), Failure> {
    let mut old = Object::from_value(live.clone()).map_or_else(|_| live.clone(), |object| object.value());
    for name in ["managedFields", "ownerReferences"] {
        old["metadata"][name] = live["metadata"][name].clone();
    }
    let create = Write::create(&resource.collection(live["metadata"]["namespace"].as_str()), &old, APPLIER);
    writer.uninterruptible().send(create).await
}

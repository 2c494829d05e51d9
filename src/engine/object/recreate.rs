//! Replacing an object that cannot be changed in place.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::cluster::{Api, Call, Class, Failure, Resource};
use crate::engine::object::dry_run::{DryRun, addresses};
use crate::engine::rules::kinds::{holds_data, is_binding};
use crate::error::{Error, ErrorKind};
use crate::manifest::Object;
use crate::ownership::APPLIER;

const OPT_IN: &str = "channels/recreate";
/// A pod's default grace period, and a little.
const PATIENCE: Duration = Duration::from_secs(40);
const POLL: Duration = Duration::from_millis(100);

/// Whose word allows recreating an object, besides its manifest's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Consent {
    Nobody,
    /// The release that is being rolled back, which may have recreated it on the way in.
    LiveObject,
    Caller,
}

/// Whether `live` may be deleted to make way for the manifest, whose change the server refused with `rejection`.
pub(crate) fn check(
    dry_run: &DryRun<'_>,
    live: &Value,
    consent: Consent,
    rejection: &Failure,
    valid_alone: Result<(), Failure>,
) -> Result<(), Error> {
    let refuse = |hint: &str| {
        Err(Error::new(ErrorKind::Immutable, format!("it cannot be changed in place: {}", brief(rejection)))
            .with_hint(hint))
    };
    let opts_in = |object: &Value| object["metadata"]["annotations"][OPT_IN] == "true";
    let deletes_claims = crate::engine::rules::kinds::takes_claims_along(live);
    if rejection.message.contains("status.storedVersions") {
        return refuse("Rewrite its resources at the new version, then take the old one out of status.storedVersions");
    }
    if holds_data(&dry_run.id) || deletes_claims {
        return refuse(
            "It is never recreated, as data would go with it: keep the field as it is, or replace the object yourself",
        );
    }
    if !live["metadata"]["finalizers"].as_array().is_none_or(Vec::is_empty) {
        return refuse(
            "It is never recreated, as it has a finalizer: keep the field as it is, or replace the object yourself",
        );
    }
    let allowed =
        consent == Consent::Caller || opts_in(dry_run.manifest) || consent == Consent::LiveObject && opts_in(live);
    if !allowed && !is_binding(&dry_run.id) {
        return refuse(&format!(
            "If the object is the addon's and may be deleted and made anew, annotate it {OPT_IN}: \"true\" in the manifest, or pass --recreate"
        ));
    }
    valid_alone.map_err(|failure| failure.while_("it has to be recreated, and its replacement cannot be shown valid"))
}

/// The server quotes a whole struct as the invalid value, which buries the field and the reason.
fn brief(rejection: &Failure) -> String {
    let causes = rejection.causes.iter().map(|cause| {
        let message = cause.message.lines().next().unwrap_or_default();
        let reason = message
            .strip_prefix("Invalid value: ")
            .and_then(|rest| rest.rsplit_once(": "))
            .map_or(message, |(_, reason)| reason);
        format!("{}: {}", cause.field, reason.trim_end_matches('.'))
    });
    if rejection.causes.is_empty() { rejection.message.clone() } else { causes.collect::<Vec<_>>().join(", ") }
}

/// Deletes `live` and applies `object`. If that fails after all, the old object is put back.
pub(crate) async fn replace(api: &Api, resource: &Resource, object: &Object, live: &Value) -> Result<(), Failure> {
    let (path, uid) = (resource.path(&object.id), live["metadata"]["uid"].as_str().unwrap_or_default());
    api.unless_cancelled(std::future::ready(())).await?;
    let api = api.uninterruptible();
    api.delete(&path, uid).await?;
    // No dry run tells for sure that an address is free, and only one of the old object's is worth waiting for.
    let keeps_an_address = addresses(&object.value()).iter().any(|wanted| addresses(live).contains(wanted));
    let give_up = Instant::now() + PATIENCE;
    let mut failure = loop {
        let failure = match api.metadata(&path).await {
            Ok(Some(lingering)) if lingering.uid == uid => {
                Failure::new(Class::Conflict, "the object that it replaces is still being deleted")
            }
            _ => match api.send(Call::apply(&path, object.json()).metadata_only()).await {
                Ok(_) => return Ok(()),
                Err(failure) => failure,
            },
        };
        let may_pass = failure.class == Class::Conflict || failure.class == Class::AddressTaken && keeps_an_address;
        if !may_pass || Instant::now() > give_up {
            break failure;
        }
        sleep(POLL).await;
    };
    let restored = put_back(&api, resource, live).await;
    let fate = if restored.is_ok() { "was put back" } else { "is gone" };
    failure.message = format!("{} (it was deleted to be recreated, and the old object {fate})", failure.message);
    Err(failure)
}

/// Creates a deleted object again, with its owners but without what the server made for its old UID.
pub(crate) async fn put_back(api: &Api, resource: &Resource, live: &Value) -> Result<(), Failure> {
    let mut old = Object::from_value(live.clone()).map_or_else(|_| live.clone(), |object| object.value());
    for name in ["managedFields", "ownerReferences"] {
        old["metadata"][name] = live["metadata"][name].clone();
    }
    let call = Call::create(&resource.collection(live["metadata"]["namespace"].as_str()), &old, APPLIER);
    api.uninterruptible().send(call.metadata_only()).await.map(drop)
}

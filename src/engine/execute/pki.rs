//! `needsPKI`: a CA in a Secret, and a cert-manager Issuer for it. Neither is ever overwritten.

use std::collections::HashMap;

use backon::Retryable;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::cluster::{Class, PRUNE_ANNOTATION, Resource, Write};
use crate::engine::model::Refusal;
use crate::engine::rules::refusal::{Cure, Evidence, PAUSES, cure};
use crate::engine::survey::{Locked, pki_objects};
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::manifest::authority;
use crate::ownership::BOOKKEEPER;
use crate::report::{Action, Event, ObjectReport};

pub(crate) type ByAddon = HashMap<String, Made>;

/// What became of an addon's PKI.
#[derive(Default)]
pub(crate) struct Made {
    pub objects: Vec<ObjectReport>,
    pub error: Option<Error>,
}

pub(crate) async fn ensure(locked: &Locked, addon: &str) -> Made {
    let objects = pki_objects(addon);
    let mut made = Made::default();
    for (resource, id) in &objects {
        let body = async {
            if id.kind == "Secret" {
                generate(addon).await
            } else {
                Ok(json!({"spec": {"ca": {"secretName": objects[0].1.name}}}))
            }
        };
        let report = match create_if_missing(locked, resource, id, body).await {
            Ok(action) => ObjectReport::new(id, action),
            Err(refusal) => {
                let error = refusal.to_error(id);
                made.error = Some(error.clone());
                ObjectReport::failed(id, error)
            }
        };
        locked.cx.emit(Event::ObjectFinished { addon, report: &report });
        made.objects.push(report);
        if made.error.is_some() {
            break;
        }
    }
    made
}

async fn create_if_missing(
    Locked { cx, writer, .. }: &Locked,
    resource: &Resource,
    id: &ObjectRef,
    body: impl Future<Output = Result<Value, Refusal>>,
) -> Result<Action, Refusal> {
    if cx.api.metadata(&resource.path(id)).await?.is_some() {
        return Ok(Action::Unchanged);
    }
    let mut object = body.await?;
    object["apiVersion"] = id.api_version.as_str().into();
    object["kind"] = id.kind.as_str().into();
    object["metadata"] = json!({"name": id.name, "annotations": {PRUNE_ANNOTATION: "false"}});
    let create = Write::create(&resource.collection(id.namespace.as_deref()), &object, BOOKKEEPER);
    // If cert-manager came with this pass, its webhook needs as long to start as its kinds do to be served.
    let is_new = cx.discovery.is_redefined(id.group_kind());
    let give_up = Instant::now() + if is_new { Cure::NewKind } else { Cure::OtherObjects }.patience();
    let attempt = || async {
        match writer.send(create.clone()).await {
            Err(failure) if failure.class == Class::NotFound => Err(Refusal::NotServed),
            Err(failure) if failure.class != Class::AlreadyExists => Err(failure.into()),
            _ => Ok(Action::Created),
        }
    };
    let may_be_cured = |refusal: &Refusal| {
        cure(id, refusal, Evidence { has_written: true, ..Evidence::default() }).is_some() && Instant::now() <= give_up
    };
    attempt.retry(PAUSES).sleep(sleep).when(may_be_cured).await
}

async fn generate(addon: &str) -> Result<Value, Refusal> {
    let name = addon.to_owned();
    let generated = tokio::task::spawn_blocking(move || authority(&name).map_err(|error| error.to_string())).await;
    let failed = |reason| Refusal::Final(Error::new(ErrorKind::Config, format!("cannot make a CA: {reason}")));
    generated.unwrap_or_else(|error| Err(error.to_string())).map_err(failed)
}

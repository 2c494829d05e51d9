//! How healthy an addon is at this moment.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde_json::Value;

use super::diagnosis::{Logs, diagnose};
use super::webhooks;
use crate::cluster::each;
use crate::engine::model::Context;
use crate::engine::rules::inventory::Inventory;
use crate::error::Error;
use crate::health::{self, Verdict};
use crate::identity::ObjectRef;
use crate::manifest::Object;
use crate::report::{Health, UnhealthyObject};
use crate::text::printable;

#[derive(Default)]
pub(crate) struct Checkup {
    /// The least healthy first.
    pub unhealthy: Vec<UnhealthyObject>,
    /// Remarks about objects that count as healthy.
    pub notes: Vec<String>,
    /// The first failure to read an object.
    pub error: Option<Error>,
}

enum ObjectHealth {
    Healthy,
    Noted(String),
    Unhealthy(Health, String),
    /// One of its webhooks blocks requests.
    Blocking(String),
}

pub(crate) async fn of(cx: &Context, inventory: &Inventory) -> Checkup {
    let manifests: HashMap<_, _> = inventory.release.iter().flat_map(|it| &it.objects).map(|it| (&it.id, it)).collect();
    let objects = inventory.current.clone();
    let found =
        each(cx.api.concurrency(), &objects, |id| Box::pin(of_object(cx, id, manifests.get(id).copied()))).await;
    let mut checkup = Checkup::default();
    let mut blocking = Vec::new();
    let unhealthy = |object, health, reason: &str| UnhealthyObject { object, health, reason: printable(reason).into() };
    for (object, found) in objects.into_iter().zip(found) {
        match found {
            Ok(ObjectHealth::Healthy) => {}
            Ok(ObjectHealth::Noted(note)) => checkup.notes.push(format!("{object}: {}", printable(&note))),
            Ok(ObjectHealth::Unhealthy(health, reason)) => checkup.unhealthy.push(unhealthy(object, health, &reason)),
            Ok(ObjectHealth::Blocking(reason)) => blocking.push((object, reason)),
            Err(error) => {
                checkup.error.get_or_insert_with(|| error.clone().on_object(&object));
                checkup.unhealthy.push(unhealthy(object, Health::Unknown, error.message()));
            }
        }
    }
    // While the addon's pods start or fail, a webhook without a backend is only a symptom of that.
    let is_symptom = checkup.unhealthy.iter().any(|it| health::has_pods(it.object.group_kind()));
    let health = if is_symptom { Health::Progressing } else { Health::Unhealthy };
    checkup.unhealthy.extend(blocking.into_iter().map(|(object, reason)| unhealthy(object, health, &reason)));
    checkup.unhealthy.sort_by_key(|it| Reverse(it.health));
    checkup
}

/// The object's health according to [`health::assess`], with one exception. An unused PersistentVolumeClaim is healthy
/// if its StorageClass is `WaitForFirstConsumer`: <https://github.com/helm/helm/issues/10733>.
pub(super) async fn verdict(cx: &Context, id: &ObjectRef, live: &Value) -> Verdict {
    if let Some(class) = health::class_of_unused_claim(id.group_kind(), live)
        && let Ok(Some(class)) = cx.read(&ObjectRef::new("storage.k8s.io/v1", "StorageClass", None, class)).await
        && class["volumeBindingMode"] == "WaitForFirstConsumer"
    {
        return Verdict::Healthy;
    }
    health::assess(id.group_kind(), live)
}

async fn of_object(cx: &Context, id: &ObjectRef, manifest: Option<&Object>) -> Result<ObjectHealth, Error> {
    let kind = id.group_kind();
    let Some(live) = cx.read(id).await? else {
        let has_expired = manifest.is_some_and(|manifest| health::expires(kind, &manifest.value()));
        return Ok(if has_expired {
            ObjectHealth::Healthy
        } else {
            ObjectHealth::Unhealthy(Health::Unhealthy, "it does not exist".into())
        });
    };
    let verdict = verdict(cx, id, &live).await;
    if let Some(reason) = verdict.reason() {
        let diagnosis = diagnose(cx, id, &live, reason, Logs::Shown).await;
        let has_failed = diagnosis.is_fault || matches!(verdict, Verdict::Failed(_));
        let health = if has_failed { Health::Unhealthy } else { Health::Progressing };
        return Ok(ObjectHealth::Unhealthy(health, diagnosis.text));
    }
    Ok(match webhooks::outage(cx, health::webhooks_of(kind, &live)).await {
        Some(outage) if outage.blocks => ObjectHealth::Blocking(outage.text),
        Some(outage) => ObjectHealth::Noted(outage.text),
        None => health::note(kind, &live).map_or(ObjectHealth::Healthy, ObjectHealth::Noted),
    })
}

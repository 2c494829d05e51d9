//! Webhooks without a backend. One of them can stop every addon's upgrade, whoever has installed it.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use crate::cluster::{Call, Failure, each, escaped, optional};
use crate::engine::model::{Backend, Context};
use crate::engine::rules::kinds::ADMISSION;
use crate::health::{Webhook, has_ready_endpoint, webhooks_of};
use crate::identity::{ObjectKey, ObjectRef};

pub(crate) struct Outage {
    pub text: String,
    /// Whether requests fail because of it.
    pub blocks: bool,
}

/// The first of an object's `webhooks` that cannot be called. Those that block requests while they are down come first.
pub(super) async fn outage(cx: &Context, mut webhooks: Vec<Webhook>) -> Option<Outage> {
    webhooks.sort_by_key(|webhook| !webhook.blocks());
    for webhook in webhooks {
        match cx.backends.get(webhook.service.clone(), backend(cx, &webhook.service)).await {
            Ok(backend) => {
                if let Some(text) = webhook.outage(backend.service.as_ref(), backend.is_ready) {
                    return Some(Outage { text, blocks: webhook.blocks() });
                }
            }
            Err(failure) => cx.warn(format!("a webhook's backend was not checked: {}", failure.message)),
        }
    }
    None
}

/// Warns of each webhook in the cluster that blocks requests, apart from those in the objects that are `known`.
pub(crate) async fn warn_of_others(cx: &Context, known: &HashSet<ObjectKey>) {
    let mut configurations = Vec::new();
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let read = |object: &Value| {
            let id = ObjectRef::new(&format!("{ADMISSION}/v1"), kind, None, object["metadata"]["name"].as_str()?);
            let blocking: Vec<_> = webhooks_of(id.group_kind(), object).into_iter().filter(Webhook::blocks).collect();
            (!known.contains(&id.key())).then_some((id, blocking))
        };
        match cx.api.list_objects(Call::get(&format!("/apis/{ADMISSION}/v1/{}s", kind.to_lowercase())), read).await {
            Ok((found, _)) => configurations.extend(found),
            Err(failure) => return cx.warn(format!("other webhooks were not checked: {}", failure.message)),
        }
    }
    let check = async |(id, webhooks): (ObjectRef, _)| Some(format!("{id}: {}", outage(cx, webhooks).await?.text));
    for warning in each(cx.api.concurrency(), configurations, check).await.into_iter().flatten() {
        cx.warn(warning);
    }
}

async fn backend(cx: &Context, id: &ObjectRef) -> Result<Arc<Backend>, Failure> {
    let namespace = escaped(id.namespace.as_deref().unwrap_or_default()).to_string();
    let named = |plural| Call::get(&format!("/api/v1/namespaces/{namespace}/{plural}/{}", escaped(&id.name)));
    let Some(service) = optional(cx.api.object(named("services")).await)? else { return Ok(Arc::default()) };
    let slices = Call::get(&format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"))
        .query("labelSelector", &format!("kubernetes.io/service-name={}", id.name));
    let (ready, _) = cx.api.list_objects(slices, |slice| has_ready_endpoint(slice).then_some(())).await?;
    let is_ready = !ready.is_empty()
        || optional(cx.api.object(named("endpoints")).await)?.is_some_and(|it| has_ready_endpoint(&it));
    Ok(Arc::new(Backend { service: Some(service), is_ready }))
}

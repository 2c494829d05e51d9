//! The Services that an object makes the API server call.

use serde_json::Value;

use crate::identity::ObjectRef;
use crate::json::{items, text};
use crate::text::listed;

/// A webhook that is reached through a Service.
pub(crate) struct Webhook {
    pub service: ObjectRef,
    port: i64,
    /// Such as `the webhook check.example.org`.
    name: String,
    /// A description of the requests that fail while it cannot be called. `None` if no request does.
    blocked: Option<String>,
}

/// The webhooks in a webhook configuration, or a CRD's conversion webhook. Those that are called by URL are left out.
pub(crate) fn webhooks_of(group_kind: (&str, &str), object: &Value) -> Vec<Webhook> {
    match group_kind {
        ("admissionregistration.k8s.io", "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration") => {
            items(&object["webhooks"]).filter_map(Webhook::of_admission).collect()
        }
        ("apiextensions.k8s.io", "CustomResourceDefinition") => {
            // With one version there is nothing to convert.
            let blocked =
                (items(&object["spec"]["versions"]).count() > 1).then(|| "requests that need a conversion".into());
            let client = &object["spec"]["conversion"]["webhook"]["clientConfig"];
            Vec::from_iter(Webhook::new("its conversion webhook".into(), client, blocked))
        }
        _ => Vec::new(),
    }
}

impl Webhook {
    fn of_admission(webhook: &Value) -> Option<Self> {
        let mut resources: Vec<_> =
            items(&webhook["rules"]).flat_map(|rule| items(&rule["resources"])).map(text).collect();
        resources.sort_unstable();
        resources.dedup();
        let blocks = webhook["failurePolicy"] != "Ignore" && !resources.is_empty();
        let blocked = blocks.then(|| format!("the writes that it matches ({})", listed(resources, 5)));
        Self::new(format!("the webhook {}", text(&webhook["name"])), &webhook["clientConfig"], blocked)
    }

    fn new(name: String, client: &Value, blocked: Option<String>) -> Option<Self> {
        let service = &client["service"];
        let id = ObjectRef::new("v1", "Service", Some(service["namespace"].as_str()?), service["name"].as_str()?);
        Some(Self { service: id, port: service["port"].as_i64().unwrap_or(443), name, blocked })
    }

    pub fn blocks(&self) -> bool {
        self.blocked.is_some()
    }

    /// Why it cannot be called, if its `service` shows that.
    pub fn outage(&self, service: Option<&Value>, has_ready_endpoint: bool) -> Option<String> {
        let why = match service.map(|service| &service["spec"]) {
            None => "does not exist".into(),
            Some(spec) if spec["type"] == "ExternalName" => return None,
            Some(spec) if items(&spec["ports"]).all(|port| port["port"] != self.port) => {
                format!("has no port {}", self.port)
            }
            Some(_) if has_ready_endpoint => return None,
            Some(_) => "has no ready pod".into(),
        };
        let effect = self.blocked.as_ref().map_or("it is passed over".into(), |blocked| format!("{blocked} fail"));
        Some(format!("{} has no backend, as the {} {why}, so {effect}", self.name, self.service))
    }
}

/// Whether an EndpointSlice, or an older Endpoints object, has a ready address.
pub(crate) fn has_ready_endpoint(endpoints: &Value) -> bool {
    items(&endpoints["endpoints"]).any(|endpoint| endpoint["conditions"]["ready"] != false)
        || items(&endpoints["subsets"]).any(|subset| items(&subset["addresses"]).next().is_some())
}

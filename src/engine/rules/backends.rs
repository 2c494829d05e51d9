//! Which objects answer when the API server calls a webhook, an aggregated API or a CRD's conversion?

use serde_json::Value;

use super::kinds::{API_SERVICE, RBAC, SERVICE};
use crate::health::{Webhook, webhooks_of};
use crate::identity::ObjectRef;
use crate::json::{items, text};

/// The kinds in the group `apps` whose pods may be behind a Service.
pub(crate) const WORKLOADS: [&str; 3] = ["DaemonSet", "Deployment", "StatefulSet"];

pub(crate) fn is_workload(id: &ObjectRef) -> bool {
    id.group() == "apps" && WORKLOADS.contains(&id.kind.as_str())
}

pub(crate) fn is_binding(id: &ObjectRef) -> bool {
    matches!(id.group_kind(), (RBAC, "RoleBinding" | "ClusterRoleBinding"))
}

pub(crate) fn may_be_backend(id: &ObjectRef) -> bool {
    matches!(id.group_kind(), SERVICE | ("", "ServiceAccount") | (RBAC, _)) || is_workload(id)
}

/// The Services without which requests fail, as long as `object` exists.
pub(crate) fn services_called_by(id: &ObjectRef, object: &Value) -> Vec<ObjectRef> {
    let service = &object["spec"]["service"];
    if id.group_kind() == API_SERVICE && service.is_object() {
        return vec![ObjectRef::new("v1", "Service", service["namespace"].as_str(), text(&service["name"]))];
    }
    let webhooks = webhooks_of(id.group_kind(), object).into_iter();
    webhooks.filter(Webhook::blocks).map(|webhook| webhook.service).collect()
}

/// Whether `service` sends its traffic to the pods of `workload`, which is in the same namespace.
pub(crate) fn is_behind(service: &Value, workload: &Value) -> bool {
    let labels = &workload["spec"]["template"]["metadata"]["labels"];
    let selector = service["spec"]["selector"].as_object();
    selector.is_some_and(|selector| !selector.is_empty() && selector.iter().all(|(key, value)| labels[key] == *value))
}

pub(crate) fn account_of(id: &ObjectRef, workload: &Value) -> ObjectRef {
    let name = workload["spec"]["template"]["spec"]["serviceAccountName"].as_str().unwrap_or("default");
    ObjectRef::new("v1", "ServiceAccount", id.namespace.as_deref(), name)
}

/// The role that `binding` gives, and the ServiceAccounts that it gives it to.
pub(crate) fn grant_of(id: &ObjectRef, binding: &Value) -> (ObjectRef, Vec<ObjectRef>) {
    let account = |subject: &Value| {
        let namespace = subject["namespace"].as_str().or(id.namespace.as_deref());
        ObjectRef::new("v1", "ServiceAccount", namespace, text(&subject["name"]))
    };
    let accounts = items(&binding["subjects"]).filter(|subject| subject["kind"] == "ServiceAccount").map(account);
    let role = &binding["roleRef"];
    let namespace = if role["kind"] == "Role" { id.namespace.as_deref() } else { None };
    (ObjectRef::new(&id.api_version, text(&role["kind"]), namespace, text(&role["name"])), accounts.collect())
}

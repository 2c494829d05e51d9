//! Small objects in a case's namespace, labelled as kOps labels an addon's.

use serde_json::{Value, json};

use super::Case;

/// Just enough to name an object; `namespace` is empty for a cluster-scoped one.
pub fn reference(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    let metadata =
        if namespace.is_empty() { json!({"name": name}) } else { json!({"name": name, "namespace": namespace}) };
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
}

/// `base` with `changes` as a JSON merge patch: maps merge, a null removes, and all else replaces.
pub fn merged(base: &Value, changes: Value) -> Value {
    let Value::Object(changes) = changes else { return changes };
    let mut fields = base.as_object().cloned().unwrap_or_default();
    for (key, change) in changes {
        let old = fields.remove(&key).unwrap_or_default();
        if !change.is_null() {
            fields.insert(key, merged(&old, change));
        }
    }
    fields.into()
}

/// The object that `reference` names, with the labels of `addon`, and with `body` [`merged`] in.
pub fn addon_object(addon: &str, reference: &Value, body: Value) -> Value {
    let labels = json!({"addon.kops.k8s.io/name": addon, "app.kubernetes.io/managed-by": "kops"});
    merged(&merged(reference, json!({"metadata": {"labels": labels}})), body)
}

/// The body of a DaemonSet, Deployment or StatefulSet whose pods have the spec `pod` and the label `app=NAME`.
pub fn workload_body(name: &str, pod: Value) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod});
    json!({"spec": {"selector": {"matchLabels": {"app": name}}, "template": template}})
}

impl Case {
    /// `body` is [`merged`] in, so it may hold metadata too.
    pub fn object(&self, api_version: &str, kind: &str, name: &str, body: Value) -> Value {
        addon_object(&self.name, &reference(api_version, kind, &self.ns, name), body)
    }

    /// A cluster-scoped object, which is deleted when the case ends.
    pub fn cluster_object(&self, api_version: &str, kind: &str, name: &str, body: Value) -> Value {
        let object = merged(&self.object(api_version, kind, name, body), json!({"metadata": {"namespace": null}}));
        self.cluster_objects.lock().unwrap().push(object.clone());
        object
    }

    /// With `value` under `data.key`.
    pub fn config_map(&self, name: &str, value: &str) -> Value {
        self.object("v1", "ConfigMap", name, json!({"data": {"key": value}}))
    }

    /// A DaemonSet, Deployment or StatefulSet with the container `main`; `pod` is [`merged`] into the pod's spec.
    pub fn workload(&self, kind: &str, name: &str, pod: Value) -> Value {
        let pod = merged(&json!({"containers": [{"name": "main", "image": "example.org/main:1"}]}), pod);
        self.object("apps/v1", kind, name, workload_body(name, pod))
    }

    /// The API group of this case's CRDs.
    pub fn group(&self) -> String {
        format!("{}.example.org", self.ns)
    }

    /// A namespaced kind with a free-form spec and status, stored at the last of `versions`.
    pub fn crd(&self, kind: &str, versions: &[&str]) -> Value {
        self.crd_in(&self.group(), kind, versions)
    }

    pub fn crd_in(&self, group: &str, kind: &str, versions: &[&str]) -> Value {
        let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": anything, "status": anything}}});
        let version =
            |name| json!({"name": name, "served": true, "storage": versions.last() == Some(name), "schema": schema});
        let plural = format!("{}s", kind.to_lowercase());
        let spec = json!({
            "group": group, "names": {"kind": kind, "plural": plural}, "scope": "Namespaced",
            "versions": versions.iter().map(version).collect::<Vec<_>>(),
        });
        let name = format!("{plural}.{group}");
        self.cluster_object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name, json!({"spec": spec}))
    }

    /// A resource of a kind from [`Self::crd`].
    pub fn custom(&self, kind: &str, version: &str, name: &str, spec: Value) -> Value {
        self.object(&format!("{}/{version}", self.group()), kind, name, json!({"spec": spec}))
    }

    /// Creates a Node.
    pub fn add_node(&self, name: &str, labels: Value) -> Value {
        self.api.create(&merged(&reference("v1", "Node", "", name), json!({"metadata": {"labels": labels}})), "kubelet")
    }

    /// A webhook without pods, which once created blocks all writes of `resource` in this case's namespace.
    pub fn dead_webhook(&self, resource: &str) -> Value {
        let webhook = json!({
            "name": "dead.example.org", "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Fail",
            "rules": [{"operations": ["CREATE", "UPDATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": [resource]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.ns}},
            "clientConfig": {"service": {"name": "no-pods", "namespace": self.ns}},
        });
        let body = json!({"webhooks": [webhook]});
        self.cluster_object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", &self.ns, body)
    }
}

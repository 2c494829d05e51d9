//! The other objects that a pod names in its spec.

use serde_json::Value;

use crate::json::items;

/// It is in the pod's namespace, unless its kind is cluster-scoped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ConfigReference<'a> {
    pub kind: &'static str,
    pub name: &'a str,
    /// Whether the pod starts without it.
    pub is_optional: bool,
}

/// The ConfigMaps and Secrets that the pod's containers can read.
pub(crate) fn configuration_of(pod_spec: &Value) -> Vec<ConfigReference<'_>> {
    let mut found = Vec::new();
    for container in items(&pod_spec["initContainers"]).chain(items(&pod_spec["containers"])) {
        for source in items(&container["env"]).map(|variable| &variable["valueFrom"]) {
            found.push(named_in(&source["configMapKeyRef"], "name", "ConfigMap"));
            found.push(named_in(&source["secretKeyRef"], "name", "Secret"));
        }
        for source in items(&container["envFrom"]) {
            found.push(named_in(&source["configMapRef"], "name", "ConfigMap"));
            found.push(named_in(&source["secretRef"], "name", "Secret"));
        }
    }
    for volume in items(&pod_spec["volumes"]) {
        found.push(named_in(&volume["configMap"], "name", "ConfigMap"));
        found.push(named_in(&volume["secret"], "secretName", "Secret"));
        for source in items(&volume["projected"]["sources"]) {
            found.push(named_in(&source["configMap"], "name", "ConfigMap"));
            found.push(named_in(&source["secret"], "name", "Secret"));
        }
    }
    found.into_iter().flatten().collect()
}

/// All that the pod uses.
pub(crate) fn references_of(pod_spec: &Value) -> Vec<ConfigReference<'_>> {
    let account = pod_spec["serviceAccountName"].as_str().unwrap_or("default");
    let mut found = vec![
        Some(ConfigReference { kind: "ServiceAccount", name: account, is_optional: false }),
        named_in(pod_spec, "priorityClassName", "PriorityClass"),
        named_in(pod_spec, "runtimeClassName", "RuntimeClass"),
    ];
    found.extend(items(&pod_spec["imagePullSecrets"]).map(|secret| named_in(secret, "name", "Secret")));
    for volume in items(&pod_spec["volumes"]) {
        found.push(named_in(&volume["persistentVolumeClaim"], "claimName", "PersistentVolumeClaim"));
        found.push(named_in(&volume["csi"]["nodePublishSecretRef"], "name", "Secret"));
    }
    for claim in items(&pod_spec["resourceClaims"]) {
        found.push(named_in(claim, "resourceClaimName", "ResourceClaim"));
        found.push(named_in(claim, "resourceClaimTemplateName", "ResourceClaimTemplate"));
    }
    found.into_iter().flatten().chain(configuration_of(pod_spec)).collect()
}

fn named_in<'a>(source: &'a Value, field: &str, kind: &'static str) -> Option<ConfigReference<'a>> {
    Some(ConfigReference { kind, name: source[field].as_str()?, is_optional: source["optional"] == true })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_needs_all_that_it_names_unless_that_is_optional() {
        let spec = json!({
            "priorityClassName": "high",
            "imagePullSecrets": [{"name": "pull"}],
            "initContainers": [{"env": [{"valueFrom": {"secretKeyRef": {"name": "key"}}}, {"value": "1"}]}],
            "containers": [{"envFrom": [{"configMapRef": {"name": "extra", "optional": true}}]}],
            "volumes": [{"projected": {"sources": [{"configMap": {"name": "ca"}}]}}, {"emptyDir": {}}],
        });
        let names = |found: Vec<ConfigReference<'_>>| found.iter().map(|it| it.name).collect::<Vec<_>>().join(" ");
        assert_eq!(names(configuration_of(&spec)), "key extra ca");
        assert_eq!(names(references_of(&spec)), "default high pull key extra ca");
    }
}

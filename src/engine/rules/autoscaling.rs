//! Does an autoscaler decide this workload's replicas?

use serde_json::Value;

use crate::identity::ObjectRef;
use crate::manifest::Object;

/// The flag by which the cluster-proportional autoscaler, which kOps runs for CoreDNS, names its workload.
const TARGET_FLAG: &str = "--target=";

/// Whether the object is worth a closer look.
pub(crate) fn may_scale(object: &Object) -> bool {
    object.id.kind != "CustomResourceDefinition" && (object.mentions("scaleTargetRef") || object.mentions(TARGET_FLAG))
}

/// Whether `scaler` is a HorizontalPodAutoscaler, KEDA's ScaledObject or a proportional autoscaler for `workload`.
pub(crate) fn is_target_of(workload: &ObjectRef, scaler: &Value) -> bool {
    let target = &scaler["spec"]["scaleTargetRef"];
    let is_named = target["name"] == *workload.name && target["kind"].as_str().unwrap_or("Deployment") == workload.kind;
    let flag = format!("{TARGET_FLAG}{}/{}", workload.kind, workload.name);
    let containers = scaler["spec"]["template"]["spec"]["containers"].as_array().into_iter().flatten();
    let lists = containers.flat_map(|container| [&container["command"], &container["args"]]);
    let mut words = lists.filter_map(Value::as_array).flatten().filter_map(Value::as_str);
    scaler["metadata"]["namespace"].as_str() == workload.namespace.as_deref()
        && (is_named || words.any(|word| word.eq_ignore_ascii_case(&flag)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_autoscaler_is_known_by_its_target() {
        let proportional = |flag| json!({"template": {"spec": {"containers": [{"command": ["/autoscaler", flag]}]}}});
        for (namespace, spec, expected) in [
            ("a", json!({"scaleTargetRef": {"kind": "Deployment", "name": "dns"}}), true),
            ("a", json!({"scaleTargetRef": {"name": "dns"}}), true),
            ("b", json!({"scaleTargetRef": {"kind": "Deployment", "name": "dns"}}), false),
            ("a", json!({"scaleTargetRef": {"kind": "StatefulSet", "name": "dns"}}), false),
            ("a", proportional("--target=deployment/dns"), true),
            ("a", proportional("--target=deployment/dns-cache"), false),
        ] {
            let workload = ObjectRef::new("apps/v1", "Deployment", Some("a"), "dns");
            let scaler = json!({"metadata": {"namespace": namespace}, "spec": spec});
            assert_eq!(is_target_of(&workload, &scaler), expected, "{scaler}");
        }
    }
}

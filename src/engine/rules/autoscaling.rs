//! Does an autoscaler decide this workload's replicas?

use serde_json::Value;

use crate::identity::ObjectRef;
use crate::json::items;
use crate::manifest::Object;

/// The flag by which the cluster-proportional autoscaler, which kOps runs for CoreDNS, names its workload.
const TARGET_FLAG: &str = "--target";

/// A cheap test of whether the object may be an autoscaler, to avoid parsing every object.
pub(crate) fn may_scale(object: &Object) -> bool {
    object.id.kind != "CustomResourceDefinition" && (object.mentions("scaleTargetRef") || object.mentions(TARGET_FLAG))
}

/// Whether `scaler` is a HorizontalPodAutoscaler, KEDA's ScaledObject or a proportional autoscaler for `workload`.
pub(crate) fn is_target_of(workload: &ObjectRef, scaler: &Value) -> bool {
    let target = &scaler["spec"]["scaleTargetRef"];
    let is_named = target["name"] == *workload.name && target["kind"].as_str().unwrap_or("Deployment") == workload.kind;
    let containers = items(&scaler["spec"]["template"]["spec"]["containers"]);
    let lists = containers.flat_map(|container| [&container["command"], &container["args"]]);
    let words = lists.flat_map(items).filter_map(Value::as_str);
    let words: Vec<_> = words.flat_map(|word| word.splitn(2, '=')).collect();
    let value_of = |flag: &str| words.windows(2).find(|pair| pair[0] == flag).map(|pair| pair[1]);
    let name = format!("{}/{}", workload.kind, workload.name);
    let is_flagged = value_of(TARGET_FLAG).is_some_and(|all| all.split(',').any(|it| it.eq_ignore_ascii_case(&name)));
    // A variable such as `$(POD_NAMESPACE)` is taken to mean the autoscaler's own namespace.
    let namespace =
        value_of("--namespace").filter(|it| !it.starts_with('$')).or(scaler["metadata"]["namespace"].as_str());
    namespace == workload.namespace.as_deref() && (is_named || is_flagged)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_autoscaler_is_known_by_its_target() {
        let proportional =
            |flags: &str| json!({"template": {"spec": {"containers": [{"args": Vec::from_iter(flags.split(' '))}]}}});
        for (namespace, spec, expected) in [
            ("a", json!({"scaleTargetRef": {"kind": "Deployment", "name": "dns"}}), true),
            ("a", json!({"scaleTargetRef": {"name": "dns"}}), true),
            ("b", json!({"scaleTargetRef": {"kind": "Deployment", "name": "dns"}}), false),
            ("a", json!({"scaleTargetRef": {"kind": "StatefulSet", "name": "dns"}}), false),
            ("a", proportional("--target=deployment/dns"), true),
            ("a", proportional("--target=deployment/dns-cache"), false),
            ("a", proportional("--target deployment/web,deployment/dns"), true),
            ("b", proportional("--namespace=a --target=deployment/dns"), true),
            ("a", proportional("--namespace=b --target=deployment/dns"), false),
            ("a", proportional("--namespace=$(NAMESPACE) --target=deployment/dns"), true),
        ] {
            let workload = ObjectRef::new("apps/v1", "Deployment", Some("a"), "dns");
            let scaler = json!({"metadata": {"namespace": namespace}, "spec": spec});
            assert_eq!(is_target_of(&workload, &scaler), expected, "{scaler}");
        }
    }
}

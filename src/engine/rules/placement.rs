//! Would the DaemonSet controller start a pod on this Node?

use serde_json::Value;

use crate::health::Node;
use crate::json::{items, text};

/// The DaemonSet controller adds tolerations for these `node.kubernetes.io/` taints to every pod.
const TOLERATED: [&str; 4] = ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"];

/// `pod` is the spec of the DaemonSet's template.
pub(crate) fn starts_on(pod: &Value, node: &Node) -> bool {
    let mut labels = pod["nodeSelector"].as_object().into_iter().flatten();
    let terms = &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
    labels.all(|(key, value)| node.labels.get(key).map(String::as_str) == value.as_str())
        && (terms.is_null() || items(terms).any(|term| meets(node, term)))
        && node.taints.iter().all(|taint| tolerates(pod, taint))
}

fn meets(node: &Node, term: &Value) -> bool {
    items(&term["matchExpressions"]).all(|it| holds(it, node.labels.get(text(&it["key"]))))
        && items(&term["matchFields"]).all(|it| holds(it, Some(&node.name)))
}

fn holds(requirement: &Value, value: Option<&String>) -> bool {
    let is_listed = value.is_some_and(|value| items(&requirement["values"]).any(|listed| listed == value));
    let numbers = || value?.parse::<i64>().ok().zip(text(&requirement["values"][0]).parse::<i64>().ok());
    match text(&requirement["operator"]) {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(number, bound)| number > bound),
        "Lt" => numbers().is_some_and(|(number, bound)| number < bound),
        _ => false,
    }
}

fn tolerates(pod: &Value, taint: &Value) -> bool {
    let is_implied = match (text(&taint["key"]).strip_prefix("node.kubernetes.io/"), text(&taint["effect"])) {
        (_, "PreferNoSchedule") | (Some("not-ready" | "unreachable"), "NoExecute") => true,
        (Some("network-unavailable"), "NoSchedule") => pod["hostNetwork"] == true,
        (Some(name), "NoSchedule") => TOLERATED.contains(&name),
        _ => false,
    };
    let matches = |toleration: &Value| {
        let allows = |field: &str| text(&toleration[field]).is_empty() || toleration[field] == taint[field];
        let has_value = toleration["operator"] == "Exists" || text(&toleration["value"]) == text(&taint["value"]);
        allows("key") && allows("effect") && has_value
    };
    is_implied || items(&pod["tolerations"]).any(matches)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn selectors_affinity_and_taints_all_count() {
        let requiring = |operator, values: &[&str]| {
            let terms = json!([{"matchExpressions": [{"key": "size", "operator": operator, "values": values}]}]);
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
            json!({"affinity": {"nodeAffinity": required}})
        };
        let taint = |key| json!([{"key": key, "value": "db", "effect": "NoSchedule"}]);
        let tolerating = |toleration| json!({"tolerations": [toleration]});
        for (pod, taints, expected) in [
            (json!({}), json!([]), true),
            (json!({"nodeSelector": {"size": "3"}}), json!([]), false),
            (requiring("In", &["1", "2"]), json!([]), true),
            (requiring("NotIn", &["2"]), json!([]), false),
            (requiring("DoesNotExist", &[]), json!([]), false),
            (requiring("Gt", &["1"]), json!([]), true),
            (json!({}), taint("dedicated"), false),
            (json!({}), taint("node.kubernetes.io/unschedulable"), true),
            (json!({}), taint("node.kubernetes.io/not-ready"), false),
            (json!({"hostNetwork": true}), taint("node.kubernetes.io/network-unavailable"), true),
            (tolerating(json!({"operator": "Exists"})), taint("dedicated"), true),
            (tolerating(json!({"key": "dedicated", "value": "db"})), taint("dedicated"), true),
            (tolerating(json!({"key": "dedicated", "value": "web"})), taint("dedicated"), false),
            (tolerating(json!({"operator": "Exists", "effect": "NoExecute"})), taint("dedicated"), false),
        ] {
            let node = Node::from(&json!({"metadata": {"labels": {"size": "2"}}, "spec": {"taints": taints}}));
            assert_eq!(starts_on(&pod, &node), expected, "{pod} on {taints}");
        }
    }
}

//! `needsRollingUpdate` and `--node-name`.

use serde_json::json;

use crate::lab::Case;

const MARK: &str = "kops.k8s.io/needs-update";

/// The names of the marked Nodes, whose marks are then removed.
fn take_marks(case: &Case) -> Vec<String> {
    let marked = case.api.list("/api/v1/nodes").into_iter().filter(|node| node["metadata"]["annotations"][MARK] == "");
    let names: Vec<String> = marked.map(|node| node["metadata"]["name"].as_str().unwrap().into()).collect();
    for name in &names {
        case.api.call("PATCH", &format!("/api/v1/nodes/{name}"), Some(&json!({"metadata": {"annotations": null}})));
    }
    names
}

#[test]
fn an_upgrade_marks_the_nodes_of_its_scope_and_an_install_marks_none() {
    let case = Case::new();
    for role in ["bastion", "control-plane", "master", "node"] {
        case.add_node(role, json!({format!("node-role.kubernetes.io/{role}"): ""}));
    }
    let releases = [
        ("all", &[][..]),
        ("workers", &["node"]),
        ("control-plane", &["control-plane", "master"]),
        ("all", &["bastion", "control-plane", "master", "node"]),
        ("", &[]),
    ];
    for (number, (scope, marked)) in releases.into_iter().enumerate() {
        case.release(
            case.addon(&[&case.config_map("settings", &number.to_string())]).with("needsRollingUpdate", scope),
        );
        assert_eq!(take_marks(&case), marked, "release {number}");
    }
}

#[test]
fn the_same_release_or_a_failed_one_marks_no_node() {
    let case = Case::new();
    case.add_node("worker", json!({}));
    let addon = case.publish(case.addon(&[&case.config_map("settings", "x")]).with("needsRollingUpdate", "all"));
    case.set_record(json!({"manifestHash": addon.hash()}));
    case.apply(&[]).says("Updated");

    case.publish(case.addon(&[&case.config_map("Bad_Name", "x")]).with("needsRollingUpdate", "all"));
    case.try_apply(&[]).fails();

    assert_eq!(take_marks(&case), [""; 0]);
}

#[test]
fn the_named_node_is_labelled_once_even_with_nothing_due() {
    let case = Case::new();
    case.publish_all(&[]);
    let (node, other) = (case.add_node("self", json!({"zone": "a", "tier": "old"})), case.add_node("other", json!({})));
    let flags = ["--node-labels=plain,tier=new", "--node-name=self"];

    case.apply(&flags);

    let metadata = &case.api.live(&node)["metadata"];
    let labels = json!({
        "kops.k8s.io/kops-controller-pki": "",
        "node-role.kubernetes.io/control-plane": "",
        "node.kubernetes.io/exclude-from-external-load-balancers": "",
        "plain": "", "tier": "new", "zone": "a",
    });
    assert_eq!(metadata["labels"], labels);
    assert!(metadata["managedFields"].as_array().unwrap().iter().any(|entry| entry["manager"] == "kops-channels"));
    assert_eq!(case.api.live(&other), other);
    let writes = case.writes_during(|| case.apply(&flags));
    assert!(writes.is_empty(), "{writes:?}");
}

#[test]
fn a_missing_node_fails_the_pass_but_not_the_addons() {
    let case = Case::new();
    let addon = case.publish(case.addon(&[&case.config_map("settings", "x")]));
    case.try_apply(&["--node-name=not-registered"]).fails().says("not-registered");
    assert!(case.is_recorded(&addon));
    assert!(case.api.list("/api/v1/nodes").is_empty());
}

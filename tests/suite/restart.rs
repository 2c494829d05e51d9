//! `restart`, against the real workload controllers.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::kubelet::{Kubelets, crashing, ended, image, ready, running};
use crate::lab::{Case, merged, reference, until};

fn uids(pods: &[Value]) -> BTreeSet<String> {
    let live = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    live.map(|pod| pod["metadata"]["uid"].as_str().unwrap().into()).collect()
}

fn deletions(case: &Case) -> usize {
    case.requests().iter().filter(|sent| sent.verb == "delete" && sent.resource == "pods").count()
}

fn actions(report: &Value) -> Vec<&str> {
    report["addons"][0]["objects"].as_array().unwrap().iter().map(|pod| pod["action"].as_str().unwrap()).collect()
}

fn on_delete(case: &Case, image: &str) -> Value {
    merged(
        &case.workload("DaemonSet", "cni", running(image)),
        json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}),
    )
}

#[test]
fn replaces_the_pods_of_every_workload_and_no_namesake() {
    let case = Kubelets::start();
    let [daemons, deployment, set] =
        ["DaemonSet", "Deployment", "StatefulSet"].map(|kind| case.workload(kind, &kind.to_lowercase(), json!({})));
    case.roll_out(&[&daemons, &merged(&deployment, json!({"spec": {"replicas": 2}})), &set]);
    let before = uids(&case.pods());
    let owner =
        json!({"apiVersion": "example.org/v1", "kind": "Other", "name": "other", "uid": "1", "controller": true});
    let metadata = json!({"labels": {"app": "daemonset"}, "ownerReferences": [owner]});
    let namesake = case
        .api
        .create(&case.object("v1", "Pod", "namesake", json!({"metadata": metadata, "spec": running("x")})), "test");

    let planned = case.run(&["restart", &case.name, "-ojson"]).succeeds().json();
    assert_eq!(
        (&planned["addons"][0]["outcome"], actions(&planned), deletions(&case)),
        (&json!("due"), vec!["recreated"; 6], 0)
    );

    let done = case.run(&["restart", &case.name, "--yes", "-ojson"]).succeeds().json();
    assert_eq!((&done["addons"][0]["outcome"], actions(&done)), (&json!("restarted"), vec!["recreated"; 6]));
    let after = uids(&case.pods());
    assert!(after.is_disjoint(&before) && after.len() == 7 && case.api.exists(&namesake));
}

#[test]
fn with_a_node_only_that_nodes_pods_go() {
    let case = Kubelets::start();
    case.roll_out(&[&on_delete(&case, "one")]);
    let (there, elsewhere): (Vec<_>, Vec<_>) =
        case.pods().into_iter().partition(|pod| pod["spec"]["nodeName"] == "linux-2");
    case.run(&["restart", &case.name, "--node=linux-2", "--yes"]).succeeds();
    let after = uids(&case.pods());
    assert!(after.is_disjoint(&uids(&there)) && after.is_superset(&uids(&elsewhere)));
    case.run(&["restart", &case.name, "--node=linux-9", "--yes"]).fails().says("no node named linux-9");
}

#[test]
fn with_a_node_and_wait_the_replacement_has_to_be_ready() {
    let case = Kubelets::start();
    case.roll_out(&[&on_delete(&case, "one")]);
    let restart = |timeout| case.run(&["restart", &case.name, "--node=linux-2", "--yes", "--wait", timeout]);
    restart("--timeout=60s").succeeds();
    case.roll_out(&[&on_delete(&case, "two")]);
    case.behave(|pod| if image(pod) == "two" { crashing("containerStatuses", "main", "no binary") } else { ready() });
    restart("--timeout=5s").fails().says("on node linux-2").says("no binary");
}

#[test]
fn an_on_delete_daemon_set_goes_one_pod_at_a_time() {
    let case = Kubelets::start();
    case.roll_out(&[&on_delete(&case, "one")]);
    case.roll_out(&[&on_delete(&case, "two")]);
    case.behave(|pod| if image(pod) == "two" { crashing("containerStatuses", "main", "not yet") } else { ready() });
    let mut restart = case.call(&["restart", &case.name, "--yes"]).start();
    case.until_a_pod_crashes();
    assert!(restart.is_running() && deletions(&case) == 1);

    case.behave(|_| ready());
    restart.wait().succeeds();
    assert_eq!(case.pods().iter().map(image).collect::<Vec<_>>(), ["two"; 3]);
}

#[test]
fn stops_at_the_first_pod_that_does_not_come_back_and_begins_with_a_broken_one() {
    let case = Kubelets::start();
    case.roll_out(&[&on_delete(&case, "one")]);
    let before = uids(&case.pods());
    case.behave(|pod| {
        if pod["spec"]["nodeName"] == "win-1" { crashing("containerStatuses", "main", "no binary") } else { ready() }
    });
    case.until_a_pod_crashes();

    let output = case.run(&["restart", &case.name, "--yes", "--timeout=5s", "-ojson"]).fails();
    assert_eq!(
        actions(&output.says("on node win-1 (windows)").says("no binary").json()),
        ["failed", "skipped", "skipped"]
    );
    assert_eq!(uids(&case.pods()).intersection(&before).count(), 2);
}

#[test]
fn a_pod_on_a_node_that_is_down_does_not_hold_up_the_rest() {
    let case = Kubelets::start();
    case.roll_out(&[&on_delete(&case, "one")]);
    case.behave(|pod| if pod["spec"]["nodeName"] == "linux-1" { ended("Running") } else { ready() });
    until("the pod is not ready", || case.api.live(&on_delete(&case, ""))["status"]["numberReady"] == 2);
    let node = reference("v1", "Node", "", "linux-1");
    case.api.set_status(&node, json!({"conditions": [{"type": "Ready", "status": "Unknown"}]}));
    let output = case.run(&["restart", &case.name, "--yes", "-ojson"]);
    case.api.set_status(&node, json!({"conditions": null}));
    assert_eq!(actions(&output.succeeds().says("does not report").json()), ["skipped", "recreated", "recreated"]);
}

#[test]
fn an_addon_that_kops_installed_is_restarted_too() {
    let case = Kubelets::start();
    case.api.apply(&on_delete(&case, "one"), "kops");
    case.set_record(json!({"channel": "file:///gone/channel.yaml", "manifestHash": "1", "systemGeneration": 1}));
    until("its pods run", || case.api.live(&on_delete(&case, ""))["status"]["numberReady"] == 3);
    let before = uids(&case.pods());
    case.run(&["restart", &case.name, "--yes"]).succeeds();
    assert!(uids(&case.pods()).is_disjoint(&before));
}

#[test]
fn an_addon_without_workloads_or_record_is_an_error() {
    let case = Case::new();
    case.run(&["restart", &case.name, "--yes"]).fails().says("no addon named");
    let bare = case.object("v1", "Pod", "bare", json!({"spec": running("x")}));
    case.converge(&[&bare]);
    case.run(&["restart", &case.name, "--yes"]).fails().says("no DaemonSet");
    assert!(case.api.exists(&bare));
}

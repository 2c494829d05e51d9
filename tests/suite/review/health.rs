//! Objects whose status is easily misread.

use serde_json::json;

use crate::kubelet::{Kubelets, ended, image, running};
use crate::lab::{Case, merged, until};
use crate::status;

const BRIEFLY: [&str; 2] = ["--wait", "--timeout=2s"];
const PATIENTLY: [&str; 2] = ["--wait", "--timeout=60s"];

#[test]
fn a_ready_condition_of_an_earlier_generation_is_waited_out() {
    let case = Case::new();
    let mut crd = case.crd("Widget", &["v1"]);
    crd["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    let widget = |size| case.custom("Widget", "v1", "a", json!({"size": size}));
    let ready =
        |generation| json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": generation}]});
    case.converge(&[&crd, &widget(1)]);
    case.api.set_status(&widget(1), ready(1));
    case.publish(case.addon(&[&crd, &widget(2)]));
    case.try_apply(&BRIEFLY).fails().says("has not seen the change");
    case.api.set_status(&widget(2), ready(2));
    case.apply(&PATIENTLY);
}

#[test]
fn an_established_crd_with_a_name_conflict_is_healthy_and_noted() {
    let case = Case::new();
    let (widgets, gadgets) = (case.crd("Widget", &["v1"]), case.crd("Gadget", &["v1"]));
    case.publish(case.addon(&[&widgets, &gadgets]));
    case.apply(&PATIENTLY);
    let clashing = merged(&gadgets, json!({"spec": {"names": {"shortNames": ["widget"]}}}));
    case.converge(&[&widgets, &clashing]);
    until("the name is refused", || case.api.live(&clashing)["status"].to_string().contains("ShortNamesConflict"));
    case.publish(case.addon(&[&widgets, &clashing, &case.config_map("a", "1")]));
    case.apply(&PATIENTLY).says("still served under its old names");
    case.run(&["status", "--check", "--addon", &case.name]).succeeds().says("ShortNamesConflict");
}

#[test]
fn a_claim_is_healthy_only_while_it_waits_for_its_first_consumer() {
    let case = Case::new();
    let class = |name: &str, mode| {
        let body = json!({"provisioner": "example.org/disk", "volumeBindingMode": mode});
        case.cluster_object("storage.k8s.io/v1", "StorageClass", &format!("{}-{name}", case.ns), body)
    };
    let claim = |name: &str| {
        let spec = json!({"storageClassName": format!("{}-{name}", case.ns), "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        case.object("v1", "PersistentVolumeClaim", name, json!({"spec": spec}))
    };
    let (late, early) = (class("late", "WaitForFirstConsumer"), class("early", "Immediate"));
    case.publish(case.addon(&[&late, &claim("late")]));
    case.apply(&PATIENTLY);
    assert_eq!(status::of(&case, &[])["health"], "healthy");

    let chosen = json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": "a"}}});
    case.api.patch(&claim("late"), "scheduler", chosen);
    case.publish(case.addon(&[&late, &claim("late"), &early, &claim("early")]));
    case.try_apply(&BRIEFLY).fails().says("early: not healthy").says("late: it is not bound");
}

#[test]
fn a_paused_deployment_does_not_hold_up_the_wait_and_is_told_of() {
    let case = Kubelets::start();
    let server = |image, paused| {
        merged(&case.workload("Deployment", "server", running(image)), json!({"spec": {"paused": paused}}))
    };
    case.roll_out(&[&server("one", false)]);
    case.publish(case.addon(&[&server("two", true)]));
    case.run(&["diff", &case.url, "--summary"]).says("1 pod, but not while it is paused");
    case.apply(&PATIENTLY).says("counts as healthy, but it is paused");
    assert_eq!(case.pods().iter().map(image).collect::<Vec<_>>(), ["one"]);

    case.behave(|_| ended("Running"));
    until("status sees the old pod fail", || status::of(&case, &[])["health"] == "progressing");
    case.publish(case.addon(&[&server("two", false)]));
    case.run(&["diff", &case.url, "--summary"]).says("Pods that will restart");
}

#[test]
fn a_paused_deployment_without_pods_is_not_healthy() {
    let case = Kubelets::start();
    let server = merged(&case.workload("Deployment", "server", running("one")), json!({"spec": {"paused": true}}));
    case.converge(&[&server]);
    until("status tells", || {
        status::of(&case, &[]).to_string().contains("0 of 1 pods are available, and it is paused")
    });
}

#[test]
fn a_status_that_raises_the_generation_is_not_always_behind() {
    let case = Case::new();
    let (crd, widget) = (case.crd("Widget", &["v1"]), |size| case.custom("Widget", "v1", "a", json!({"size": size})));
    let report = || {
        let seen = case.api.live(&widget(0))["metadata"]["generation"].take();
        let ready = json!({"type": "Ready", "status": "True", "observedGeneration": seen});
        case.api.patch(&widget(0), "operator", json!({"status": {"observedGeneration": seen, "conditions": [ready]}}));
    };
    case.converge(&[&crd, &widget(1)]);
    report();
    assert_eq!(status::of(&case, &[])["health"], "healthy");
    case.publish(case.addon(&[&crd, &widget(2)]));
    case.try_apply(&BRIEFLY).fails().says("has not seen the change");
    report();
    case.apply(&PATIENTLY);
}

#[test]
fn a_stateful_set_with_on_delete_is_not_healthy_while_it_lacks_pods() {
    let case = Case::new();
    let on_delete = json!({"spec": {"updateStrategy": {"type": "OnDelete"}}});
    case.converge(&[&merged(&case.workload("StatefulSet", "store", json!({})), on_delete)]);
    assert_eq!(status::of(&case, &[])["health"], "progressing");
}

//! An object that has lost its managedFields is upgraded on the evidence of the stored revision.

use serde_json::{Value, json};

use super::pasts::{Past, assert_at_rest, forget_owners, in_pod, main};
use crate::lab::{Case, Fault, merged};

/// Deletes the object and creates it again, as a restore from a backup does.
fn restore(case: &Case, object: &Value) {
    let saved = json!({"metadata": {"uid": null, "resourceVersion": null, "managedFields": null}});
    let saved = merged(&case.api.live(object), saved);
    case.api.delete(object);
    case.api.create(&saved, "velero");
}

#[test]
fn what_the_last_release_declared_goes_and_what_others_added_stays() {
    let case = Case::new();
    let map = |data| case.object("v1", "ConfigMap", "settings", json!({"data": data}));
    let old = map(json!({"dropped": "1", "changed": "1", "blanked": "1"}));
    case.converge(&[&old]);
    case.api.patch(&old, "kubectl-edit", json!({"data": {"changed": "2", "added": "2"}}));
    restore(&case, &old);
    case.converge(&[&map(json!({"blanked": ""}))]);
    assert_eq!(case.api.live(&old)["data"], json!({"changed": "2", "added": "2", "blanked": ""}));
    assert_at_rest(&case);
}

#[test]
fn a_kind_that_cannot_be_tried_under_another_name_is_repaired_too() {
    let case = Case::new();
    let crd = case.crd("Thing", &["v1"]);
    case.converge(&[&merged(&crd, json!({"spec": {"names": {"categories": ["old"]}}}))]);
    forget_owners(&case, &crd);
    case.converge(&[&crd]);
    assert_eq!(case.api.live(&crd)["spec"]["names"]["categories"], Value::Null);
}

#[test]
fn a_sidecar_that_no_release_declared_is_never_taken_for_a_leftover() {
    let case = Case::new();
    let new = case.workload("Deployment", "dns", main(json!({})));
    case.converge(&[&merged(&new, in_pod(json!({"volumes": [{"name": "logs", "emptyDir": {}}]})))]);
    let sidecar = json!({"name": "side", "image": "side", "volumeMounts": [{"name": "logs", "mountPath": "/logs"}]});
    case.api.edit(&new, "kubectl-edit", in_pod(json!({"containers": [sidecar]})));
    restore(&case, &new);
    let before = case.api.live(&new);
    case.publish(case.addon(&[&new]));
    case.run(&["apply", "channel", &case.url, "--yes"]).fails().says("containers[name=side]");
    assert_eq!(case.api.live(&new)["spec"], before["spec"]);
}

#[test]
fn a_revision_that_was_read_from_the_cluster_proves_nothing() {
    let case = Case::new();
    let old = case.config_map("settings", "1");
    Past::Untracked.create(&case, &old);
    case.api.patch(&old, "an-operator", json!({"data": {"added": "1"}}));
    // This gives all that is there to `before-first-apply`.
    case.api.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": old["metadata"]}), "somebody");
    case.set_record(json!({"channel": case.url, "manifestHash": "by-kops", "systemGeneration": 1}));
    case.publish(case.addon(&[&case.config_map("settings", "2")]));
    let proxy = case
        .proxy(|request| (request.is_write() && request.path().ends_with("/settings")).then_some(Fault::Status(401)));
    case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).run().fails();
    case.run(&["history", &case.name]).succeeds().says("by-kops");
    case.apply(&[]);
    assert_eq!(case.api.live(&old)["data"], json!({"key": "2", "added": "1"}));
}

//! Changes that the server does not allow in place.

use serde_json::{Value, json};

use super::pasts::{Past, in_pod, main};
use crate::lab::{Case, Fault, merged};

fn with_selector(workload: &Value, app: &str) -> Value {
    merged(
        workload,
        json!({"spec": {"selector": {"matchLabels": {"app": app}}, "template": {"metadata": {"labels": {"app": app}}}}}),
    )
}

fn opted_in(object: &Value) -> Value {
    merged(object, json!({"metadata": {"annotations": {"channels/recreate": "true"}}}))
}

fn uid(case: &Case, object: &Value) -> Value {
    case.api.live(object)["metadata"]["uid"].clone()
}

#[test]
fn every_wording_is_refused_with_the_opt_in_and_recreated_with_it() {
    let case = Case::new();
    let job =
        case.object("batch/v1", "Job", "once", in_pod(merged(&main(json!({})), json!({"restartPolicy": "Never"}))));
    let class = case.cluster_object(
        "storage.k8s.io/v1",
        "StorageClass",
        &case.ns,
        json!({"provisioner": "example.org/theirs"}),
    );
    let priority = case.cluster_object("scheduling.k8s.io/v1", "PriorityClass", &case.ns, json!({"value": 1}));
    let selector = with_selector(&json!({}), "other");
    for (old, change, field) in [
        (case.workload("Deployment", "a", json!({})), selector, "spec.selector"),
        (case.workload("StatefulSet", "a", json!({})), json!({"spec": {"serviceName": "other"}}), "spec"),
        (job, in_pod(main(json!({"args": ["again"]}))), "spec.template"),
        (class, json!({"provisioner": "example.org/ours"}), "provisioner"),
        (priority, json!({"value": 2}), "alue"),
        (
            case.object("v1", "Service", "a", json!({"spec": {"ports": [{"port": 1}]}})),
            json!({"spec": {"clusterIP": "None"}}),
            "clusterIP",
        ),
        (merged(&case.config_map("a", "1"), json!({"immutable": true})), json!({"data": {"key": "2"}}), "data"),
        (case.object("v1", "Secret", "a", json!({"type": "example.org/a"})), json!({"type": "example.org/b"}), "type"),
    ] {
        let (before, new) = (case.api.create(&old, "somebody"), merged(&old, change));
        case.publish(case.addon(&[&new]));
        case.try_apply(&[]).fails().says(field).says("channels/recreate");
        assert_eq!(case.api.live(&old), before);

        case.apply(&["--recreate"]);
        assert_ne!(uid(&case, &new), before["metadata"]["uid"]);
    }
}

#[test]
fn a_binding_is_recreated_unasked() {
    let case = Case::new();
    let binding = |role| {
        case.object(
            "rbac.authorization.k8s.io/v1",
            "RoleBinding",
            "a",
            json!({"roleRef": {"kind": "Role", "name": role, "apiGroup": "rbac.authorization.k8s.io"}}),
        )
    };
    case.converge(&[&binding("reader")]);
    case.publish(case.addon(&[&binding("writer")]));
    assert_eq!(case.apply(&["--output=json"]).json()["addons"][0]["objects"][0]["action"], "recreated");
    case.assert_fresh(&binding("writer"));
}

#[test]
fn an_upgrade_with_one_immutable_change_lands_none_of_the_rest() {
    let case = Case::new();
    let old = case.workload("Deployment", "web", json!({}));
    let service =
        |app| case.object("v1", "Service", "web", json!({"spec": {"selector": {"app": app}, "ports": [{"port": 80}]}}));
    case.converge(&[&service("web"), &old]);
    case.publish(case.addon(&[&service("renamed"), &with_selector(&old, "renamed"), &case.config_map("new", "x")]));
    let writes = case.changes_during(|| case.try_apply(&[]).fails().says("spec.selector: field is immutable"));
    assert!(writes.is_empty(), "{writes:?}");
}

#[test]
fn a_users_object_under_the_addons_name_does_not_keep_the_rest_of_a_first_install_out() {
    let case = Case::new();
    let class = |provisioner| {
        case.cluster_object("storage.k8s.io/v1", "StorageClass", &case.ns, json!({"provisioner": provisioner}))
    };
    let theirs = case.api.create(&class("example.org/theirs"), "kubectl-create");
    let rest = case.config_map("rest", "x");
    case.publish(case.addon(&[&class("example.org/ours"), &rest]));
    case.try_apply(&[]).fails().says("provisioner");
    assert_eq!((case.api.live(&theirs), case.api.exists(&rest), case.record()), (theirs, true, None));
}

#[test]
fn what_holds_data_or_has_a_finalizer_is_never_recreated() {
    let case = Case::new();
    let claim = case.object(
        "v1",
        "PersistentVolumeClaim",
        "a",
        json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}),
    );
    let guarded = merged(
        &case.config_map("a", "1"),
        json!({"immutable": true, "metadata": {"finalizers": ["example.org/keep"]}}),
    );
    for (old, change) in [
        (claim, json!({"spec": {"accessModes": ["ReadWriteMany"]}})),
        (guarded, json!({"data": {"key": "2"}})),
        (case.crd("Gadget", &["v1"]), json!({"spec": {"scope": "Cluster"}})),
    ] {
        case.converge(&[&old]);
        if old["kind"] == "CustomResourceDefinition" {
            case.api.install_crd(&old, "kops");
        }
        case.publish(case.addon(&[&opted_in(&merged(&old, change))]));
        let writes = case.changes_during(|| case.try_apply(&["--recreate"]).fails().says("never recreated"));
        assert!(writes.is_empty(), "{writes:?}");
    }
}

#[test]
fn an_invalid_replacement_deletes_nothing() {
    let case = Case::new();
    let old = case.workload("Deployment", "a", json!({}));
    case.converge(&[&old]);
    case.publish(case.addon(&[&opted_in(&merged(&with_selector(&old, "b"), in_pod(main(json!({"image": null})))))]));
    assert!(case.changes_during(|| case.try_apply(&[]).fails().says("image")).is_empty());
}

#[test]
fn the_old_object_comes_back_if_its_replacement_is_refused_after_all() {
    let case = Case::new();
    let old = case.workload("Deployment", "a", json!({}));
    case.converge(&[&old]);
    case.publish(case.addon(&[&opted_in(&with_selector(&old, "b"))]));
    let proxy = case
        .proxy(|request| (request.is_write() && request.target.contains("force=true")).then_some(Fault::Status(400)));
    case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).run().fails().says("was put back");
    case.assert_fresh(&old);
}

#[test]
fn a_dropped_field_that_cannot_be_removed_stays_and_the_rest_is_repaired() {
    let case = Case::new();
    let policy = json!({"spec": {"podManagementPolicy": "Parallel"}});
    for (name, past, dropped) in [
        ("quiet", Past::ClientSide, json!({"args": ["-v"]})),
        ("loud", Past::ClientSide, json!({"livenessProbe": {"httpGet": {"port": 80}}})),
        ("replaced", Past::Replaced, json!({"args": ["-v"]})),
    ] {
        let old = merged(&case.workload("StatefulSet", name, main(dropped)), policy.clone());
        past.install(&case, &old);
        let (before, new) = (uid(&case, &old), case.workload("StatefulSet", name, json!({})));
        case.publish(case.addon(&[&new]));

        case.apply(&["--output=json"]).says("spec.podManagementPolicy, but the server does not allow removing it");

        case.assert_fresh(&merged(&new, policy.clone()));
        assert_eq!(uid(&case, &new), before);

        case.apply(&["--reapply", "--recreate"]);
        case.assert_fresh(&new);
    }
}

#[test]
fn a_job_comes_back_too_and_is_not_deleted_twice() {
    let case = Case::new();
    let job = |args| {
        case.object(
            "batch/v1",
            "Job",
            "once",
            in_pod(merged(&main(json!({"args": [args]})), json!({"restartPolicy": "Never"}))),
        )
    };
    case.converge(&[&job("old")]);
    case.publish(case.addon(&[&opted_in(&job("new"))]));
    let proxy = case
        .proxy(|request| (request.is_write() && request.target.contains("force=true")).then_some(Fault::Status(403)));
    let writes = case
        .writes_during(|| case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).run().fails().says("was put back"));
    assert!(case.api.exists(&job("old")));
    assert_eq!(writes.iter().filter(|sent| sent.verb == "delete").count(), 1);
}

#[test]
fn a_service_is_not_recreated_for_an_address_that_it_cannot_have() {
    let case = Case::new();
    let service = case.object("v1", "Service", "dns", json!({"spec": {"ports": [{"port": 53}]}}));
    case.converge(&[&service]);
    case.publish(case.addon(&[&merged(&service, json!({"spec": {"clusterIP": "192.0.2.1"}}))]));
    assert!(case.changes_during(|| case.try_apply(&["--recreate"]).fails().says("192.0.2.1")).is_empty());
}

#[test]
fn dropping_the_storage_version_points_to_a_release_in_between() {
    let case = Case::new();
    case.converge(&[&case.crd("Gadget", &["v1beta1"])]);
    case.publish(case.addon(&[&case.crd("Gadget", &["v1"])]));
    case.try_apply(&["--recreate"]).fails().says("Go by way of a release");
}

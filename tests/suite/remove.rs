//! `remove`.

use serde_json::{Value, json};

use crate::lab::{Case, Fault, Output, merged};
use crate::rollback::revision_secrets;

fn remove(case: &Case) -> Output {
    case.run(&["remove", &case.name, "--yes"])
}

/// Installs a release, and then takes the addon out of its channel.
fn orphan(case: &Case, objects: &[&Value]) {
    case.converge(objects);
    case.publish_all(&[]);
    case.apply(&[]);
}

#[test]
fn deletes_objects_then_record_and_revisions_and_only_when_asked() {
    let case = Case::new();
    let unlabelled = merged(&case.config_map("unlabelled", "1"), json!({"metadata": {"labels": null}}));
    let role = case.cluster_object("rbac.authorization.k8s.io/v1", "ClusterRole", &case.ns, json!({}));
    let objects = [&unlabelled, &role, &case.workload("DaemonSet", "agent", json!({}))];
    orphan(&case, &objects);
    assert!(
        case.writes_during(|| case.run(&["remove", &case.name]).succeeds().says("unlabelled").says("--yes")).is_empty()
    );
    assert!(objects.iter().all(|object| case.api.exists(object)));

    assert_eq!(
        case.run(&["remove", &case.name, "--yes", "-ojson"]).succeeds().json()["addons"][0]["outcome"],
        "removed"
    );
    assert!(objects.iter().all(|object| !case.api.exists(object)));
    assert!(case.record().is_none() && revision_secrets(&case).is_empty());
    remove(&case).fails().says("no addon named");
}

#[test]
fn spares_data_and_what_is_not_the_addons_alone() {
    let case = Case::new();
    let claim = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let claim = case.object("v1", "PersistentVolumeClaim", "data", claim);
    let namespace = case.cluster_object("v1", "Namespace", &format!("{}-own", case.ns), json!({}));
    let kept = merged(&case.config_map("kept", "1"), json!({"metadata": {"annotations": {"channels/prune": "false"}}}));
    let [shared, replaced, plain] = ["shared", "replaced", "plain"].map(|name| case.config_map(name, "1"));
    let spared = [&claim, &namespace, &case.crd("Widget", &["v1"]), &kept, &shared, &replaced];
    case.converge(&[&spared[..], &[&plain]].concat());
    case.release(case.addon(&[&shared]).with("name", "other"));
    case.api.delete(&replaced);
    case.api.create(&replaced, "somebody");

    remove(&case).succeeds().says("PersistentVolumeClaim");
    assert!(spared.iter().all(|object| case.api.exists(object)) && !case.api.exists(&plain));
}

#[test]
fn takes_along_what_earlier_revisions_left_behind() {
    let case = Case::new();
    let left = merged(&case.config_map("left", "1"), json!({"metadata": {"labels": null}}));
    case.converge(&[&left]);
    orphan(&case, &[&case.config_map("a", "1")]);
    remove(&case).succeeds();
    assert!(!case.api.exists(&left));
}

#[test]
fn a_failed_deletion_keeps_the_record_for_another_try() {
    let case = Case::new();
    let settings = case.config_map("a", "1");
    orphan(&case, &[&settings]);
    let proxy = case.proxy(|request| {
        (request.method == "DELETE" && request.path().contains("configmaps")).then_some(Fault::Status(403))
    });
    case.call(&["remove", &case.name, "--yes"])
        .env("KUBECONFIG", &proxy.kubeconfig)
        .run()
        .fails()
        .says("injected fault");
    assert!(case.record().is_some() && !revision_secrets(&case).is_empty());
    remove(&case).succeeds();
    assert!(!case.api.exists(&settings));
}

#[test]
fn what_kops_installed_is_found_by_its_label() {
    let case = Case::new();
    let (ours, copy) = (case.config_map("ours", "1"), case.config_map("copy", "1"));
    case.api.apply(&ours, "kops");
    case.api.create(&copy, "some-operator");
    case.publish_all(&[]);
    case.set_record(json!({"channel": case.url, "manifestHash": "1", "systemGeneration": 1}));
    remove(&case).succeeds();
    assert!(!case.api.exists(&ours) && case.api.exists(&copy) && case.record().is_none());
}

#[test]
fn says_so_when_nothing_tells_what_belongs_to_an_addon() {
    let case = Case::new();
    case.publish_all(&[]);
    case.set_record(json!({"channel": case.url, "manifestHash": "1", "systemGeneration": 1}));
    case.run(&["remove", &case.name]).says("label");
}

#[test]
fn another_addons_unreadable_manifest_puts_a_removal_off() {
    let (case, other) = (Case::new(), Case::new());
    let settings = case.config_map("a", "1");
    orphan(&case, &[&settings]);
    other.publish(other.converge(&[]).with("manifestHash", "0".repeat(64)));
    remove(&case).fails().says("may have moved to the addon").says(&other.name);
    assert!(case.api.exists(&settings));
}

#[test]
fn says_that_an_addon_still_on_offer_will_come_back() {
    let case = Case::new();
    case.converge(&[&case.config_map("a", "1")]);
    case.run(&["remove", &case.name]).says("still offers");
}

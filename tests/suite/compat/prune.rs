//! Prune blocks, as kOps writes them.

use serde_json::{Value, json};

use crate::lab::{Addon, Case, Fault, merged};

#[test]
fn what_matches_and_has_left_the_manifest_is_deleted() {
    let case = Case::new();
    let kinds = ["ConfigMap", "apps/DaemonSet", "rbac.authorization.k8s.io/ClusterRole", "never.example.org/Served"];
    let dropped = [
        case.config_map("dropped", "x"),
        case.workload("DaemonSet", "dropped", json!({})),
        case.cluster_object("rbac.authorization.k8s.io/v1", "ClusterRole", &case.ns, json!({})),
    ];
    let declared = case.config_map("declared", "x");
    let of_another_kind = case.object("v1", "ServiceAccount", "dropped", json!({}));
    let unlabelled = merged(&case.config_map("unlabelled", "x"), json!({"metadata": {"labels": null}}));
    case.converge(&dropped.iter().chain([&declared, &of_another_kind, &unlabelled]).collect::<Vec<_>>());

    case.release(case.addon(&[&declared]).pruning(&kinds));

    assert_eq!(dropped.map(|object| case.api.exists(&object)), [false; 3]);
    assert_eq!([declared, of_another_kind, unlabelled].map(|object| case.api.exists(&object)), [true; 3]);
}

#[test]
fn without_a_prune_block_nothing_is_deleted() {
    let case = Case::new();
    let dropped = case.config_map("dropped", "x");
    case.release(case.addon(&[&dropped]).pruning(&["ConfigMap"]));
    case.converge(&[]);
    assert!(case.api.exists(&dropped));
}

#[test]
fn namespaces_and_a_field_selector_narrow_an_entry() {
    let case = Case::new();
    let neighbour = case.sibling();
    let next_door = merged(&case.config_map("dropped", "x"), json!({"metadata": {"namespace": neighbour.ns}}));
    let objects = [&case.config_map("dropped", "x"), &case.config_map("excepted", "x"), &next_door];
    case.converge(&objects);
    let mut addon = case.addon(&[]).pruning(&["ConfigMap"]);
    addon.entry["prune"]["kinds"][0]["fieldSelector"] = "metadata.name!=excepted".into();
    let mut narrow = addon.clone().with("id", "narrow");
    narrow.entry["prune"]["kinds"][0]["namespaces"] = json!([case.ns]);

    case.release(narrow);
    assert_eq!(objects.map(|object| case.api.exists(object)), [false, true, true]);
    case.release(addon);
    assert_eq!(objects.map(|object| case.api.exists(object)), [false, true, false]);
}

#[test]
fn a_manifest_without_objects_switches_the_addon_off() {
    let case = Case::new();
    let settings = case.config_map("settings", "x");
    case.converge(&[&settings]);
    case.release(Addon::new(&case.name, "# This addon is switched off.\n").pruning(&["ConfigMap"]));
    assert!(!case.api.exists(&settings));
}

#[test]
fn an_entry_without_a_selector_is_refused() {
    let case = Case::new();
    let settings = case.config_map("settings", "x");
    let old = case.converge(&[&settings]);
    case.publish(case.addon(&[]).with("prune", json!({"kinds": [{"kind": "ConfigMap", "namespaces": [case.ns]}]})));
    case.try_apply(&[]).fails().says("elector");
    assert!(case.api.exists(&settings) && case.is_recorded(&old));
}

#[test]
fn a_dropped_service_goes_first_if_its_successor_needs_the_address() {
    let case = Case::new();
    let spec = json!({"spec": {"clusterIP": "100.64.0.10", "ports": [{"port": 53}]}});
    let [old, new]: [Value; 2] = ["kube-dns", "coredns"].map(|name| case.object("v1", "Service", name, spec.clone()));
    case.converge(&[&old]);

    case.publish(case.addon(&[&new]));
    case.try_apply(&[]).fails().says("already allocated");
    assert!(case.api.exists(&old), "no prune block covers it");

    case.release(case.addon(&[&new]).pruning(&["Service"]));
    assert!(!case.api.exists(&old));
    assert_eq!(case.api.live(&new)["spec"]["clusterIP"], "100.64.0.10");
}

#[test]
fn the_record_waits_for_the_prune() {
    let case = Case::new();
    let old = case.converge(&[&case.config_map("old", "x")]);
    let new = case.publish(case.addon(&[&case.config_map("new", "x")]).pruning(&["ConfigMap"]));
    let proxy =
        case.proxy(|r| (r.method == "DELETE" && r.path().contains("/configmaps/")).then_some(Fault::Status(403)));

    case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).run().fails().says(&format!("{}/old", case.ns));
    assert!(case.is_recorded(&old));

    case.release(new);
    assert!(!case.api.exists(&case.config_map("old", "")));
}

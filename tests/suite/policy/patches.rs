//! Patches, and rolling back with them.

use serde_json::{Value, json};

use super::{clear, draft, pass, patching, set, value_of};
use crate::lab::{Case, merged};

fn extra(value: &str) -> Value {
    patching("ConfigMap", json!({"data": {"extra": value}}))
}

fn data(case: &Case) -> Value {
    case.api.live(&case.config_map("a", ""))["data"].take()
}

#[test]
fn a_change_of_patches_is_a_release_and_leaves_the_record_alone() {
    let case = Case::new();
    case.converge(&[&case.config_map("a", "1")]);
    let record = case.record_text("kube-system", &case.name);
    let diff = || case.run(&["diff", &case.url, "--policy", &draft(&case, extra("x"))]).exits(1).says("+  extra: x");
    assert!(case.writes_during(diff).is_empty());

    set(&case, extra("x"));
    assert_eq!([&pass(&case)["outcome"], &pass(&case)["outcome"]], ["updated", "current"]);
    assert_eq!(case.record_text("kube-system", &case.name), record);
    case.run(&["diff", &case.url]).succeeds();
    case.converge(&[&case.config_map("a", "2")]);
    assert_eq!(data(&case), json!({"key": "2", "extra": "x"}));

    clear(&case);
    case.apply(&[]);
    assert_eq!(data(&case), json!({"key": "2"}));
}

#[test]
fn lists_are_merged_by_the_keys_of_the_servers_schema_or_the_releases_crd() {
    let case = Case::new();
    let ports = json!([{"containerPort": 53, "protocol": "UDP"}, {"containerPort": 53}]);
    let containers = json!([{"name": "side", "image": "side"}, {"name": "main", "image": "main", "ports": ports}]);
    let workload = case.workload("Deployment", "dns", json!({"containers": containers}));
    let text = json!({"type": "string"});
    let rules = json!({
        "type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["host"],
        "items": {"type": "object", "required": ["host"], "properties": {"host": text, "to": text}},
    });
    let mut crd = case.crd("Route", &["v1"]);
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["rules"] = rules;
    let route = case.custom("Route", "v1", "a", json!({"rules": [{"host": "a", "to": "1"}, {"host": "b", "to": "1"}]}));

    let named_port = json!({"containers": [{"name": "main", "ports": [{"containerPort": 53, "name": "tcp"}]}]});
    let patches = json!([
        {"target": {"kind": "Deployment"}, "patch": {"spec": {"template": {"spec": named_port}}}},
        {"target": {"name": "d.s"}, "patch": [{"op": "add", "path": "/spec/replicas", "value": 3}]},
        {"patch": {"kind": "Route", "metadata": {"name": "a"}, "spec": {"rules": [{"host": "b", "to": "2"}]}}},
    ]);
    set(&case, json!({"patches": patches}));
    case.converge(&[&workload, &crd, &route]);

    let mut expected = merged(&workload, json!({"spec": {"replicas": 3}}));
    expected["spec"]["template"]["spec"]["containers"][1]["ports"][1]["name"] = "tcp".into();
    case.assert_fresh(&expected);
    assert_eq!(case.api.live(&route)["spec"]["rules"], json!([{"host": "a", "to": "1"}, {"host": "b", "to": "2"}]));
}

#[test]
fn a_patch_that_does_not_fit_fails_its_addon_before_any_write() {
    let case = Case::new();
    case.converge(&[&case.config_map("a", "1")]);
    case.publish(case.addon(&[&case.config_map("a", "2")]));
    for (fields, words) in [
        (patching("Deployment", json!({"spec": {}})), "matches no object"),
        (patching("ConfigMap", json!([{"op": "remove", "path": "/data/gone"}])), "step 1 fails at /data/gone"),
        (patching(".*", json!({"$patch": "delete"})), "deletes every object"),
    ] {
        set(&case, fields);
        let writes = case.changes_during(|| case.try_apply(&[]).fails().says(words).says("of the policy"));
        assert!(writes.is_empty(), "{writes:?}");
        case.run(&["diff", &case.url]).exits(2).says(words);
    }
}

#[test]
fn an_object_that_a_patch_deletes_is_pruned_and_comes_back_without_it() {
    let case = Case::new();
    let (kept, unwanted) = (case.config_map("a", "1"), case.config_map("b", "1"));
    case.release(case.addon(&[&kept, &unwanted]).pruning(&["ConfigMap"]));
    set(&case, json!({"patches": [{"target": {"name": "b"}, "patch": {"$patch": "delete"}}]}));
    case.apply(&[]);
    assert!(case.api.exists(&kept) && !case.api.exists(&unwanted));
    clear(&case);
    case.apply(&[]);
    assert!(case.api.exists(&unwanted));
}

#[test]
fn a_person_rolls_back_to_the_previous_manifest_with_todays_patches() {
    let case = Case::new();
    set(&case, extra("old"));
    let first = case.converge(&[&case.config_map("a", "1")]);
    case.converge(&[&case.config_map("a", "2"), &case.object("v1", "ServiceAccount", "new", json!({}))]);
    let misfit = patching("ServiceAccount", json!({"automountServiceAccountToken": false}));
    for value in ["x", "y", "z", "new"] {
        set(&case, json!({"patches": [extra(value)["patches"][0], misfit["patches"][0]]}));
        case.apply(&[]);
    }
    case.run(&["rollback", &case.name, "--yes"]).succeeds().says("going on without a patch");
    assert!(case.is_recorded(&first));
    assert_eq!(data(&case), json!({"key": "1", "extra": "new"}));

    case.run(&["policy", "set", &draft(&case, extra("later")), "--yes"]).says("rolled back").never_says("is due");
    assert_eq!((&pass(&case)["outcome"], value_of(&case, "a")), (&json!("skipped"), json!("1")));
}

#[test]
fn an_automatic_rollback_takes_a_bad_patch_back_and_another_patch_is_tried() {
    let case = Case::new();
    let workload =
        case.object("apps/v1", "Deployment", "dns", crate::lab::workload_body("dns", crate::kubelet::running("a")));
    let replicas = || case.api.live(&workload)["spec"]["replicas"].take();
    set(&case, patching("Deployment", json!({"spec": {"replicas": 2}})));
    case.converge(&[&workload]);

    // No controller runs here, so nothing becomes healthy.
    set(&case, patching("Deployment", json!({"spec": {"replicas": 3}})));
    case.try_apply(&["--rollback-on-failure", "--timeout=300ms"]).fails();
    assert_eq!((&pass(&case)["outcome"], replicas()), (&json!("skipped"), json!(2)));

    set(&case, patching("Deployment", json!({"spec": {"replicas": 4}})));
    case.apply(&[]);
    assert_eq!(replicas(), 4);
}

//! What running pods use is deleted only once they are gone.

use serde_json::{Value, json};

use super::cluster;
use crate::lab::{Addon, Case, Fault, merged, until};

const RBAC: &str = "rbac.authorization.k8s.io";

/// Each release has its own ConfigMap, role and binding, and all have the same account.
fn objects(case: &Case, kind: &str, image: &str) -> [Value; 5] {
    let name = format!("for-{image}");
    let container = json!({"name": "main", "image": image, "envFrom": [{"configMapRef": {"name": name}}]});
    let binding = json!({
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": name}, "subjects": [{"kind": "ServiceAccount", "name": "app"}],
    });
    [
        case.config_map(&name, "1"),
        case.object(&format!("{RBAC}/v1"), "Role", &name, json!({})),
        case.object(&format!("{RBAC}/v1"), "RoleBinding", &name, binding),
        case.object("v1", "ServiceAccount", "app", json!({})),
        case.workload(kind, "app", json!({"containers": [container], "serviceAccountName": "app"})),
    ]
}

fn release(case: &Case, kind: &str, image: &str) -> Addon {
    case.addon(&objects(case, kind, image).each_ref()).pruning(&[
        "ConfigMap",
        &format!("{RBAC}/Role"),
        &format!("{RBAC}/RoleBinding"),
    ])
}

fn left_of(case: &Case, image: &str) -> usize {
    objects(case, "Deployment", image)[..3].iter().filter(|object| case.api.exists(object)).count()
}

fn pod(case: &Case, spec: Value) -> Value {
    let spec = merged(&json!({"containers": [{"name": "main", "image": "a"}]}), spec);
    case.api
        .create(&case.object("v1", "Pod", "users", json!({"metadata": {"labels": null}, "spec": spec})), "kubectl-run")
}

fn mounting(name: &str, is_optional: bool) -> Value {
    json!({"volumes": [{"name": "v", "configMap": {"name": name, "optional": is_optional}}]})
}

#[test]
fn the_configuration_and_rights_of_old_pods_go_with_the_last_of_them() {
    for kind in ["Deployment", "DaemonSet"] {
        let case = cluster();
        case.publish(release(&case, kind, "1"));
        case.apply(&["--wait", "--settle=0"]);
        case.publish(release(&case, kind, "bad"));
        case.run(&["diff", &case.url, "--summary"]).says("once no running pod uses it");
        case.apply(&[]).says("a later pass deletes it");
        until("the crash is noted", || case.apply(&[]).stderr.contains("no route"));
        assert!(case.writes_during(|| case.apply(&[])).is_empty());
        assert_eq!(left_of(&case, "1"), 3);
        case.run(&["status", &case.url]).says("due to be deleted by a later pass");

        // This one has no prune block, and does not undo the decision of the release before.
        case.converge(&objects(&case, kind, "3").each_ref());
        until("the prune", || {
            case.apply(&[]);
            left_of(&case, "1") == 0
        });
        assert_eq!(left_of(&case, "3"), 3);
    }
}

#[test]
fn what_a_rollback_needs_again_is_not_deleted_later() {
    let case = Case::new();
    let [first, second] = ["first", "second"].map(|name| case.config_map(name, "1"));
    case.converge(&[&first]);
    let user = pod(&case, mounting("first", false));
    case.release(case.addon(&[&second]).pruning(&["ConfigMap"]));
    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    case.api.delete(&user);
    assert!(case.writes_during(|| case.apply(&[])).is_empty());
    assert!(case.api.exists(&first) && !case.api.exists(&second));
}

#[test]
fn a_later_pass_proves_the_deletion_afresh_and_heeds_a_hold() {
    let case = Case::new();
    let [kept, dropped] = ["kept", "dropped"].map(|name| case.config_map(name, "1"));
    case.converge(&[&kept, &dropped]);
    let sources = json!([{"configMap": {"name": "kept"}}, {"configMap": {"name": "dropped"}}]);
    let user = pod(&case, json!({"volumes": [{"name": "v", "projected": {"sources": sources}}]}));
    case.release(case.addon(&[]).pruning(&["ConfigMap"]));
    case.api.patch(&kept, "kubectl-annotate", json!({"metadata": {"annotations": {"channels/prune": "false"}}}));
    case.api.delete(&user);
    case.run(&["hold", &case.name]).succeeds();
    assert!(case.writes_during(|| case.apply(&[])).is_empty());
    case.run(&["unhold", &case.name]).succeeds();
    case.apply(&[]).says("pruned ConfigMap").says("is annotated");
    assert!(case.api.exists(&kept) && !case.api.exists(&dropped));
    assert_eq!(case.requests_during(|| case.apply(&[])).len(), 4);
}

#[test]
fn an_optional_mount_and_a_finished_pod_keep_nothing() {
    for (is_optional, phase) in [(true, "Running"), (false, "Succeeded")] {
        let case = Case::new();
        let settings = case.config_map("settings", "1");
        case.converge(&[&settings]);
        case.api.set_status(&pod(&case, mounting("settings", is_optional)), json!({"phase": phase}));
        case.release(case.addon(&[]).pruning(&["ConfigMap"]));
        assert!(!case.api.exists(&settings));
    }
}

#[test]
fn remove_heeds_the_pods_of_others_and_not_its_own() {
    let case = cluster();
    let (own, shared) = (objects(&case, "Deployment", "1"), case.config_map("shared", "1"));
    case.roll_out(&own.iter().chain([&shared]).collect::<Vec<_>>());
    pod(&case, mounting("shared", false));
    case.publish_all(&[]);
    case.run(&["remove", &case.name, "--yes"]).succeeds().says("/users uses it");
    assert!(case.api.exists(&shared) && !own.iter().any(|object| case.api.exists(object)));
}

#[test]
fn an_old_pod_keeps_even_an_optional_mount() {
    let case = cluster();
    let settings = case.config_map("settings", "1");
    let set = |image, spec| case.workload("DaemonSet", "agent", merged(&crate::kubelet::running(image), spec));
    case.roll_out(&[&settings, &set("1", mounting("settings", true))]);
    case.release(case.addon(&[&set("bad", json!({}))]).pruning(&["ConfigMap"]));
    assert!(case.api.exists(&settings));
}

#[test]
fn what_a_workload_would_use_again_stays_while_it_has_no_pod() {
    let case = cluster();
    let [settings, .., web] = objects(&case, "Deployment", "1");
    case.publish(release(&case, "Deployment", "1"));
    case.apply(&["--wait", "--settle=0"]);
    case.release(case.addon(&[&web]).pruning(&["ConfigMap"]));
    case.api.patch(&web, "kubectl-scale", json!({"spec": {"replicas": 0}}));
    until("the pods are gone", || case.pods().is_empty());
    case.apply(&[]);
    assert!(case.api.exists(&settings));
}

#[test]
fn the_rollback_of_a_takeover_cancels_the_deletions_that_it_put_off() {
    let case = Case::new();
    let [old, own] =
        ["old", "own"].map(|name| case.api.create(&case.config_map(name, "0"), "kubectl-client-side-apply"));
    let user = pod(&case, mounting("old", false));
    case.publish(case.addon(&[&case.config_map("own", "1")]).pruning(&["ConfigMap"]));
    case.apply(&[]).says("a later pass deletes it");
    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    case.api.delete(&user);
    case.apply(&[]);
    assert!(case.api.exists(&old) && case.api.exists(&own));
}

#[test]
fn what_a_rollback_puts_off_goes_although_the_channel_still_offers_it() {
    let case = Case::new();
    let [own, added] = ["own", "added"].map(|name| case.config_map(name, "1"));
    case.converge(&[&own]);
    case.converge(&[&own, &added]);
    let user = pod(&case, mounting("added", false));
    case.run(&["rollback", &case.name, "--yes"]).succeeds().says("a later pass deletes it");
    case.api.delete(&user);
    case.apply(&[]);
    assert!(!case.api.exists(&added));
}

#[test]
fn data_stays_if_a_later_release_no_longer_names_its_kind() {
    let case = Case::new();
    let spec = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let claim = case.object("v1", "PersistentVolumeClaim", "data", spec);
    case.converge(&[&claim]);
    let user = pod(&case, json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}));
    case.release(case.addon(&[&case.config_map("own", "2")]).pruning(&["PersistentVolumeClaim"]));
    case.converge(&[&case.config_map("own", "3")]);
    case.api.delete(&user);
    case.apply(&[]).says("no prune block names the kind");
    assert!(case.api.live(&claim)["metadata"]["deletionTimestamp"].is_null());
}

#[test]
fn neither_evicted_pods_nor_a_refused_deletion_make_every_pass_write() {
    let case = Case::new();
    case.converge(&[&case.config_map("settings", "1")]);
    let labelled = |name: &str| {
        let spec = merged(&crate::kubelet::running("a"), mounting("settings", false));
        let pod = case.object("v1", "Pod", name, json!({"metadata": {"labels": {"app": "a"}}, "spec": spec}));
        case.api.create(&pod, "kubectl-run")
    };
    (0..11).for_each(|n| _ = case.api.set_status(&labelled(&format!("evicted-{n}")), json!({"phase": "Failed"})));
    let user = labelled("running");
    case.release(case.addon(&[]).pruning(&["ConfigMap"]));
    assert!(case.writes_during(|| case.apply(&[])).is_empty());

    case.api.delete(&user);
    let proxy = case.proxy(|request| {
        (request.method == "DELETE" && request.target.contains("/configmaps/")).then_some(Fault::Status(403))
    });
    case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).run().succeeds().says("a later pass tries this again");
    assert!(case.writes_during(|| case.apply(&[])).is_empty());
}

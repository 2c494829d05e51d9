//! The output of `helm template`.

use serde_json::{Value, json};

use crate::kubelet::running;
use crate::lab::{Call, Case, merged, reference, render};
use crate::policy;

fn hook(case: &Case, name: &str, events: &str) -> Value {
    let pod = merged(&running("wipe:1"), json!({"restartPolicy": "Never"}));
    let body = json!({"metadata": {"annotations": {"helm.sh/hook": events}}, "spec": {"template": {"spec": pod}}});
    case.object("batch/v1", "Job", name, body)
}

#[test]
fn a_test_delete_or_rollback_hook_is_never_run_or_waited_for() {
    let case = Case::new();
    let hooks = ["test", "pre-delete", "post-rollback"].map(|events| hook(&case, events, events));
    // Helm would supply the namespace.
    let bare = merged(&hook(&case, "bare", "test"), json!({"metadata": {"namespace": null}}));
    let release = |value| case.addon(&[&case.config_map("a", value), &hooks[0], &hooks[1], &hooks[2], &bare]);
    case.publish(release("1"));
    case.run(&["validate", &case.url]).succeeds().says("Helm hook for pre-delete").says("--no-hooks");
    case.run(&["validate", &case.url, "--strict"]).fails();
    case.run(&["diff", &case.url, "--summary"]).exits(1).says("Helm hook for test").never_says("wipe:1");
    case.apply(&["--wait", "--timeout=20s"]).says("Helm hook for post-rollback");
    case.run(&["diff", &case.url]).succeeds();
    case.run(&["status", "--check", "--addon", &case.name]).succeeds().says("healthy");
    case.release(release("2"));
    case.apply(&["--reapply", "--drift=correct"]);
    case.run(&["rollback", &case.name, "--yes", "--wait", "--timeout=20s"]).succeeds();
    case.run(&["remove", &case.name, "--yes"]).succeeds();
    assert!(case.requests().iter().all(|sent| sent.resource != "jobs" || !sent.is_write()));
}

#[test]
fn a_copy_that_kops_installed_is_pruned_only_once_the_manifest_drops_it() {
    let case = Case::new();
    let wipe = hook(&case, "wipe", "pre-delete");
    case.api.apply(&wipe, "kops");
    case.set_record(json!({"channel": case.url, "manifestHash": "1", "systemGeneration": 1}));
    case.release(case.addon(&[&case.config_map("a", "1"), &wipe]).pruning(&["batch/Job"]));
    assert!(case.api.exists(&wipe));
    case.release(case.addon(&[&case.config_map("a", "1")]).pruning(&["batch/Job"]));
    assert!(!case.api.exists(&wipe));
}

#[test]
fn an_install_hook_is_applied_and_is_told_of_if_it_is_also_for_deletion() {
    let case = Case::new();
    let (setup, both) = (hook(&case, "setup", "post-install"), hook(&case, "both", "pre-upgrade,pre-delete"));
    case.publish(case.addon(&[&setup, &both]));
    case.apply(&[])
        .says("both: it is a Helm hook for pre-upgrade, pre-delete, and is applied")
        .never_says("setup: it is");
    assert!(case.api.exists(&setup) && case.api.exists(&both));
}

#[test]
fn what_a_chart_wants_kept_is_neither_pruned_nor_removed() {
    let case = Case::new();
    let kept = merged(
        &case.config_map("kept", "1"),
        json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}}),
    );
    case.release(case.addon(&[&case.config_map("a", "1"), &kept]).pruning(&["ConfigMap"]));
    case.publish(case.addon(&[&case.config_map("a", "2")]).pruning(&["ConfigMap"]));
    case.apply(&[]).says("helm.sh/resource-policy");
    case.run(&["remove", &case.name, "--yes"]).succeeds();
    assert!(case.api.exists(&kept) && !case.api.exists(&case.config_map("a", "")));
}

#[test]
fn build_warns_since_kops_would_run_them() {
    let case = Case::new();
    let wipe = merged(&hook(&case, "wipe", "pre-delete"), json!({"metadata": {"labels": null}}));
    case.write("addons/chart.yaml", render(&[&wipe]));
    Call::new(&["build", "addons"]).in_dir(case.dir()).run().succeeds().says("Helm hook for pre-delete");
}

fn annotated(object: &Value, key: &str, value: &str) -> Value {
    merged(object, json!({"metadata": {"annotations": {key: value}}}))
}

fn for_deletion(object: &Value) -> Value {
    annotated(object, "helm.sh/hook", "pre-delete")
}

#[test]
fn a_hook_does_not_displace_the_object_whose_name_it_has() {
    let case = Case::new();
    let (regular, twin) = (case.config_map("a", "regular"), for_deletion(&case.config_map("a", "hook")));
    for objects in [[&regular, &twin], [&twin, &regular]] {
        case.release(case.addon(&objects).pruning(&["ConfigMap"]));
        assert_eq!(case.api.live(&regular)["data"]["key"], "regular");
        case.run(&["validate", &case.url]).succeeds().never_says("replaces");
    }
}

#[test]
fn a_hook_is_no_claim_on_somebody_elses_object() {
    let case = Case::new();
    let other = case.sibling();
    let theirs = merged(&other.config_map("shared", "theirs"), json!({"metadata": {"namespace": case.ns}}));
    let hook = for_deletion(&merged(&case.config_map("shared", "hook"), json!({"data": {"extra": "1"}})));
    let foreign = merged(&case.config_map("foreign", "1"), json!({"metadata": {"labels": null}}));
    case.api.apply(&foreign, "kops");
    let ours = case.addon(&[&case.config_map("a", "1"), &hook, &for_deletion(&foreign)]);
    for value in ["first", "second"] {
        case.publish_all(&[&other.addon(&[&merged(&theirs, json!({"data": {"key": value}}))]), &ours]);
        case.apply(&[]);
        assert_eq!(case.api.live(&theirs)["data"], json!({"key": value}));
    }
    case.run(&["remove", &case.name, "--yes"]).succeeds();
    assert!(case.api.exists(&theirs) && case.api.exists(&foreign));
}

#[test]
fn a_rollback_deletes_what_was_only_a_hook_before() {
    let case = Case::new();
    let (a, agent) = (case.config_map("a", "1"), case.workload("DaemonSet", "agent", json!({})));
    case.converge(&[&for_deletion(&agent), &a]);
    case.publish(case.addon(&[&agent, &a]));
    case.try_apply(&["--rollback-on-failure", "--timeout=1s"]).fails();
    assert!(case.api.exists(&a) && !case.api.exists(&agent));

    case.release(case.addon(&[&agent, &a]).pruning(&["apps/DaemonSet"]).with("id", "pruning"));
    assert!(case.api.exists(&agent));
    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    assert!(case.api.exists(&a) && !case.api.exists(&agent));
}

#[test]
fn a_rollback_does_not_run_an_old_upgrade_hook_again() {
    let case = Case::new();
    let migration = merged(&hook(&case, "migrate", "post-upgrade"), json!({"spec": {"ttlSecondsAfterFinished": 60}}));
    case.converge(&[&case.config_map("a", "1"), &migration]);
    case.api.delete(&migration);
    case.converge(&[&case.config_map("a", "2")]);
    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    assert!(!case.api.exists(&migration));
    assert_eq!(case.api.live(&case.config_map("a", ""))["data"]["key"], "1");
}

#[test]
fn a_hook_may_lack_a_name_and_one_that_a_patch_lets_in_is_told_of() {
    let case = Case::new();
    let nameless = merged(&hook(&case, "x", "test"), json!({"metadata": {"name": null, "generateName": "probe-"}}));
    let wanted = case.config_map("a", "1");
    policy::set(&case, policy::patching("ConfigMap", json!({"metadata": {"annotations": null}})));
    case.publish(case.addon(&[&for_deletion(&wanted), &nameless]));
    case.apply(&[]).says("probe-*").says("a patch of the policy has it applied");
    assert!(case.api.exists(&wanted));
}

#[test]
fn what_is_to_be_kept_keeps_its_namespace_and_its_crd() {
    let case = Case::new();
    let name = format!("{}-own", case.ns);
    let namespace = case.cluster_object("v1", "Namespace", &name, json!({}));
    let (crd, a) = (case.crd("Widget", &["v1"]), case.config_map("a", "1"));
    let kinds = ["Namespace", "apiextensions.k8s.io/CustomResourceDefinition"];
    case.release(case.addon(&[&a, &namespace, &crd]).pruning(&kinds));
    let secret = annotated(&reference("v1", "Secret", &name, "key"), "helm.sh/resource-policy", "keep");
    let widget = annotated(&case.custom("Widget", "v1", "mine", json!({})), "channels/prune", "false");
    for object in [&secret, &widget] {
        case.api.create(object, "somebody");
    }
    case.publish(case.addon(&[&a]).pruning(&kinds));
    case.run(&["diff", &case.url, "--summary"]).never_says("Deletions");
    case.apply(&[]).says("/key would go with it").says("/mine would go with it");
    case.run(&["remove", &case.name, "--yes"]).succeeds();
    for object in [&namespace, &crd] {
        assert!(case.api.live(object)["metadata"]["deletionTimestamp"].is_null());
    }
}

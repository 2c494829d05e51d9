//! The output of `helm template`.

use serde_json::{Value, json};

use crate::kubelet::running;
use crate::lab::{Call, Case, merged, render};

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

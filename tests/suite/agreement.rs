//! The verbs give one answer to one question.

use serde_json::json;

use crate::lab::{Case, merged};
use crate::status;

#[test]
fn missing_pki_is_due_for_every_verb() {
    let case = Case::new();
    case.api.install_crd(&case.crd_in("cert-manager.io", "Issuer", &["v1"]), "test");
    case.publish(case.converge(&[&case.config_map("a", "1")]).with("needsPKI", true));

    assert_eq!(status::of(&case, &[])["state"], "due");
    assert_eq!(case.run(&["apply", "channel", &case.url, "-ojson"]).json()["addons"][0]["outcome"], "due");
    assert_eq!(case.run(&["diff", &case.url, "-ojson"]).exits(1).json()["addons"][0]["outcome"], "due");
    case.apply(&[]);
    case.run(&["diff", &case.url]).exits(0);
}

#[test]
fn an_object_that_only_a_prune_would_find_is_no_drift() {
    let case = Case::new();
    case.release(case.addon(&[&case.config_map("a", "1")]).pruning(&["ConfigMap"]));
    case.api.apply(&case.config_map("stray", "1"), "kops");
    assert_eq!(case.run(&["diff", &case.url, "-ojson"]).exits(1).json()["addons"][0]["outcome"], "current");
    assert_eq!(case.apply(&["--drift=correct", "-ojson"]).json()["addons"][0]["outcome"], "current");
}

#[test]
fn the_objects_of_an_unfinished_upgrade_are_the_addons_for_every_verb() {
    let case = Case::new();
    let (old, agent) = (case.config_map("old", "1"), case.workload("DaemonSet", "agent", json!({})));
    case.converge(&[&old]);
    case.publish(case.addon(&[&agent]));
    case.try_apply(&["--wait", "--timeout=100ms"]).fails();

    case.run(&["restart", &case.name]).succeeds().says("has no pods");
    case.run(&["remove", &case.name, "--yes"]).succeeds();
    assert!(!case.api.exists(&old) && !case.api.exists(&agent));
}

#[test]
fn what_kops_installed_from_another_channel_is_known_to_a_prune_as_it_is_to_status() {
    let (case, other) = (Case::new(), Case::new());
    let shared = case.config_map("shared", "1");
    case.release(case.addon(&[&shared]).pruning(&["ConfigMap"]));
    let theirs = other.publish(other.addon(&[&shared]));
    other.set_record(json!({"channel": other.url, "manifestHash": theirs.hash(), "systemGeneration": 1}));
    case.release(case.addon(&[]).pruning(&["ConfigMap"]));
    assert!(case.api.exists(&shared));
}

#[test]
fn what_a_prune_spares_is_a_leftover() {
    let case = Case::new();
    let kept = merged(&case.config_map("kept", "1"), json!({"metadata": {"annotations": {"channels/prune": "false"}}}));
    case.converge(&[&kept]);
    case.release(case.addon(&[]).pruning(&["ConfigMap"]));
    assert_eq!(status::of(&case, &[])["leftovers"][0]["name"], "kept");
}

//! Today's binary on the journals, the policy and the notes that release 0.1.1 wrote.

use serde_json::{Value, json};

use super::json::assert_has;
use super::restored::{NAMESPACE, Restored};
use crate::lab::{reference, until};

fn daemon_set(name: &str) -> Value {
    reference("apps/v1", "DaemonSet", NAMESPACE, name)
}

#[test]
fn the_history_a_hold_and_a_rollback_are_still_known() {
    let cluster = Restored::of("0.1.1");
    let history = cluster.run("history", "history", &[]).succeeds().says("control-plane-1");
    assert_eq!(history.rows().len(), 5, "{}", history.text());
    cluster.assert_left_alone("history", json!({"outcome": "held", "waiting": {"reason": "a review"}}));
    cluster.run("unhold", "history", &[]).succeeds();
    cluster.assert_left_alone("history", json!({"outcome": "skipped"}));
    cluster.run("rollback", "history", &["--to=1", "--yes"]).succeeds();
    cluster.assert_installed("history", "v1");
}

#[test]
fn the_policy_its_patches_and_an_approval_still_count() {
    let cluster = Restored::of("0.1.1");
    cluster.assert_left_alone("patched", json!({"outcome": "current"}));
    let patched = reference("v1", "ConfigMap", NAMESPACE, "patched");
    cluster.0.api.delete(&patched);
    cluster.apply("patched", &["--reapply"]).succeeds();
    assert_eq!(cluster.0.api.live(&patched)["data"]["extra"], "kept");
    cluster.apply("approved", &[]).succeeds();
    cluster.assert_installed("approved", "v2");
}

#[test]
fn a_wait_for_health_ends_in_its_rollback() {
    let cluster = Restored::of("0.1.1");
    until("it is rolled back", || cluster.apply("waiting", &[]).json()["addons"][0]["outcome"] == "rolled-back");
    cluster.assert_installed("waiting", "v1");
    assert!(!cluster.0.api.exists(&daemon_set("waiting")));
}

#[test]
fn a_canary_is_shown_and_can_be_taken_back() {
    let cluster = Restored::of("0.1.1");
    let status = cluster.0.run(&["status", &cluster.channel(), "--addon=canary.example.org", "-ojson"]).json();
    assert_has(&status, json!({"addons": [{"state": "rolling-out", "canary": {"nodes": ["released"]}}]}));
    cluster.0.api.set_status(&daemon_set("canary"), json!({"observedGeneration": 100}));
    cluster.run("hold", "canary", &[]).succeeds();
    cluster.apply("canary", &[]).succeeds();
    cluster.assert_installed("canary", "v1");
    let spec = cluster.0.api.live(&daemon_set("canary"))["spec"].take();
    assert_eq!(spec["updateStrategy"]["type"], "RollingUpdate");
    assert_eq!(spec["template"]["spec"]["containers"][0]["image"], "example.org/main:v1");
}

#[test]
fn trial_writes_that_were_cut_off_are_undone() {
    let cluster = Restored::of("0.1.1");
    assert!(cluster.objects("denied").contains(&"configmaps/denied-v2".into()));
    cluster.run("hold", "denied", &[]).succeeds();
    cluster.apply("denied", &[]).succeeds();
    cluster.assert_installed("denied", "v1");
}

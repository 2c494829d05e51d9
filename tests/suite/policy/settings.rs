//! The fields that stand for flags, which kOps' static pod cannot be given.

use std::fs;

use serde_json::{Value, json};

use super::{clear, draft, pass, set, value_of};
use crate::lab::{Case, merged};
use crate::signatures::{TRUST, channel_file, sign};

#[test]
fn a_flag_only_adds_to_the_policys_drift() {
    let case = Case::new();
    let (other, settings) = (case.sibling(), case.config_map("settings", "one"));
    let theirs = other.config_map("settings", "one");
    case.publish_all(&[&case.addon(&[&settings]), &other.addon(&[&theirs])]);
    case.apply(&[]);
    case.api.delete(&settings);
    case.api.delete(&theirs);

    set(&case, json!({"drift": "report"}));
    assert_eq!(pass(&case)["outcome"], "drifted");
    set(&case, json!({"drift": "Correct"}));
    case.apply(&["--drift=report"]);
    assert!(case.api.exists(&settings) && !case.api.exists(&theirs));
    assert!(case.writes_during(|| case.apply(&[])).is_empty());

    case.api.delete(&settings);
    set(&case, json!({"drift": "ignore"}));
    case.apply(&["--drift=correct"]);
    assert!(case.api.exists(&settings));
}

#[test]
fn recreate_holds_for_the_diff_the_upgrade_and_its_rollback() {
    let case = Case::new();
    let old = case.workload("Deployment", "agent", json!({}));
    let labels = json!({"tier": "new"});
    let new = merged(
        &old,
        json!({"spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}}),
    );
    case.converge(&[&old]);
    case.publish(case.addon(&[&new]));
    case.try_apply(&[]).fails().says("immutable");
    case.run(&["diff", &case.url, "--policy", &draft(&case, json!({"recreate": true}))]).exits(1).says("recreate");
    set(&case, json!({"recreate": true}));
    case.apply(&[]);
    case.assert_fresh(&new);
    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    case.assert_fresh(&old);
}

#[test]
fn allow_partial_applies_the_valid_objects_and_records_nothing() {
    let case = Case::new();
    let first = case.converge(&[&case.config_map("settings", "one")]);
    case.publish(case.addon(&[&case.config_map("settings", "two"), &case.config_map("NOT_VALID", "")]));
    case.try_apply(&[]).fails();
    assert_eq!(value_of(&case, "settings"), "one");
    set(&case, json!({"allowPartial": true}));
    case.try_apply(&["--rollback-on-failure"]).fails();
    assert_eq!(value_of(&case, "settings"), "one");
    case.try_apply(&[]).fails();
    assert_eq!(value_of(&case, "settings"), "two");
    assert!(case.is_recorded(&first));
}

fn key(case: &Case, name: &str) -> Value {
    json!({"verifyKey": fs::read_to_string(case.dir().join(format!("{name}.pub"))).unwrap()})
}

fn publish_signed(case: &Case, value: &str, signer: &str) {
    case.publish(case.addon(&[&case.config_map("settings", value)]));
    sign(case.dir(), signer, channel_file(case));
}

#[test]
fn no_flag_gets_past_the_policys_key() {
    let case = Case::new();
    publish_signed(&case, "one", "theirs");
    set(&case, key(&case, "theirs"));
    case.apply(&[]);
    assert!(case.writes_during(|| case.apply(&[])).is_empty());

    publish_signed(&case, "two", "ours");
    for flags in [&[][..], &["--allow-unsigned"], &[TRUST]] {
        case.try_apply(flags).fails().says("the policy has a key for it");
    }
    assert_eq!(value_of(&case, "settings"), "one");

    // The policy's new key takes the place of the stored one.
    set(&case, key(&case, "ours"));
    case.apply(&[]);
    assert_eq!(value_of(&case, "settings"), "two");
    case.publish(case.addon(&[&case.config_map("settings", "three")]));
    clear(&case);
    case.try_apply(&[]).fails().says("its installed release was signed");
}

#[test]
fn a_policy_that_cannot_be_read_lets_no_unsigned_upgrade_in() {
    let case = Case::new();
    case.converge(&[&case.config_map("settings", "one")]);
    sign(case.dir(), "ours", channel_file(&case));
    set(&case, key(&case, "ours"));
    case.api.call("DELETE", "/api/v1/namespaces/kube-system/secrets?labelSelector=channels/policy", None);
    case.publish(case.addon(&[&case.config_map("settings", "two")]));
    case.try_apply(&["--allow-unsigned"]).fails().says("policy cannot be read");
    assert_eq!(value_of(&case, "settings"), "one");
    let other = case.sibling();
    other.publish(other.addon(&[&case.config_map("settings", "three")]));
    other.try_apply(&[]).fails().says("policy cannot be read");
}

#[test]
fn an_unsigned_channel_makes_no_ca_ends_no_skip_and_adds_no_addon() {
    let case = Case::new();
    let release = |value| case.addon(&[&case.config_map("settings", value)]).with("namespace", &*case.ns);
    for value in ["one", "two"] {
        case.publish(release(value));
        sign(case.dir(), "ours", channel_file(&case));
        set(&case, key(&case, "ours"));
        case.apply(&[]);
    }
    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    for unsigned in [release("one").with("needsPKI", true), release("three").with("name", "renamed")] {
        case.publish(unsigned);
        assert!(case.writes_during(|| case.try_apply(&[]).fails().says("signature")).is_empty());
    }
}

#[test]
fn an_unsigned_upgrade_that_has_begun_is_not_recorded_under_a_new_key() {
    let case = Case::new();
    publish_signed(&case, "one", "ours");
    let first = case.converge(&[&case.config_map("settings", "one")]);
    set(&case, json!({"health": {"settle": "0s"}}));
    let agent = case.workload("DaemonSet", "agent", json!({}));
    case.publish(case.addon(&[&agent]));
    assert_eq!(pass(&case)["outcome"], "rolling-out");
    set(&case, key(&case, "ours"));
    case.api.set_status(&agent, json!({"observedGeneration": 1}));
    case.try_apply(&[]).fails().says("the key has not signed it");
    case.api.call("DELETE", "/api/v1/namespaces/kube-system/secrets?labelSelector=channels/policy", None);
    case.try_apply(&[]).fails();
    assert!(case.is_recorded(&first));
}

#[test]
fn a_private_key_is_refused_and_not_shown() {
    let case = Case::new();
    let private = rcgen::KeyPair::generate().unwrap().serialize_pem();
    let file = draft(&case, json!({"verifyKey": private}));
    case.run(&["policy", "set", &file, "--yes"]).fails().says("private key").never_says(&private[28..50]);
    case.run(&["validate", &draft(&case, json!({"verifyKey": "cosign.pub"}))]).fails().says("not its path");
}

//! `removeOrphanAfter`, and its opposite, `remove --keep-objects`.

use std::fs;

use serde_json::{Value, json};

use super::set;
use crate::lab::{Addon, Case, merged, reference};
use crate::signatures::{channel_file, sign};

fn addon(case: &Case) -> Addon {
    case.addon(&[&case.config_map("settings", "one")]).pruning(&["ConfigMap"])
}

/// The addon has left its channel, a pass has seen that, and its time is up.
fn orphaned(fields: Value) -> Case {
    let case = Case::new();
    case.release(addon(&case));
    set(&case, merged(&json!({"removeOrphanAfter": "24h"}), fields));
    case.publish_all(&[]);
    case.apply(&[]).says("the policy removes it after 2");
    assert!(case.writes_during(|| case.apply(&[])).is_empty());
    let long_ago = json!({format!("listing.channels/{}", case.name): r#"{"version":1,"missedSince":1}"#});
    case.api.patch(
        &reference("v1", "Namespace", "", "kube-system"),
        "test",
        json!({"metadata": {"annotations": long_ago}}),
    );
    case
}

#[track_caller]
fn assert_stays(case: &Case, words: &str) {
    assert!(case.writes_during(|| case.try_apply(&[]).says(words)).is_empty());
    assert!(case.record().is_some() && case.api.exists(&case.config_map("settings", "")));
}

#[track_caller]
fn assert_goes(case: &Case) {
    case.apply(&[]).says(&format!("Removed \"{}\"", case.name));
    assert!(case.record().is_none() && !case.api.exists(&case.config_map("settings", "")));
}

#[test]
fn only_a_sound_channel_that_does_not_list_the_addon_removes_it() {
    let case = orphaned(json!({}));
    case.run(&["apply", "channel", &case.url]).says("at the next pass");
    case.run(&["diff", &case.url]).says("at the next pass");
    fs::remove_file(case.dir().join(channel_file(&case))).unwrap();
    assert_stays(&case, "no such file");
    case.write(channel_file(&case), "");
    assert_stays(&case, "empty");
    case.write(channel_file(&case), format!("kind: Addons\n---\nspec: {{addons: [{{name: {}}}]}}", case.name));
    assert_stays(&case, "first document");
    case.write(channel_file(&case), "kind: Addons\nspec:\n  addons:\n");
    assert_stays(&case, "No update required");
    case.publish_all(&[]);
    case.run(&["apply", "channel", &case.write_channel("other.yaml", &[]), "--yes"]).succeeds();
    assert_goes(&case);
}

#[test]
fn the_time_starts_again_once_the_addon_is_listed() {
    for range in [">1.0.0", "<1.0.0"] {
        let case = orphaned(json!({}));
        case.publish(addon(&case).with("kubernetesVersion", range));
        case.apply(&[]);
        case.publish_all(&[]);
        case.apply(&[]);
        assert_stays(&case, "the policy removes it after 2");
    }
}

/// protokube runs one command for each channel.
#[test]
fn an_addon_that_another_channel_has_offered_stays_until_that_one_drops_it() {
    let case = orphaned(json!({"approval": "manual"}));
    let other = case.write_channel("other.yaml", &[&case.addon(&[&case.config_map("settings", "two")])]);
    let apply_other = || case.run(&["apply", "channel", &other, "--yes"]).succeeds();
    apply_other();
    assert_stays(&case, "No update required");
    assert!(case.writes_during(apply_other).is_empty());
    case.run(&["approve", &case.name, "--yes"]).fails().says("--channel");
    fs::remove_file(case.dir().join("other.yaml")).unwrap();
    assert_stays(&case, "No update required");
    case.write_channel("other.yaml", &[]);
    case.apply(&[]).says("the policy removes it after 2");
}

#[test]
fn an_addon_stays_until_its_successor_is_installed() {
    let case = orphaned(json!({}));
    let next = case.sibling();
    next.publish(next.addon(&[&next.config_map("NOT_VALID", "")]));
    next.try_apply(&[]).fails();
    assert_stays(&case, &format!("the addon {} is not yet known to work", next.name));
    next.release(addon(&next));
    assert_goes(&case);
}

#[test]
fn an_object_that_has_moved_to_an_addon_which_was_handed_over_stays() {
    let case = Case::new();
    let (next, moved) = (case.sibling(), case.config_map("moved", "one"));
    case.converge(&[&moved]);
    next.converge(&[&merged(&moved, json!({"metadata": {"labels": {"addon.kops.k8s.io/name": next.name}}}))]);
    case.converge(&[&case.config_map("settings", "one")]);
    case.run(&["remove", &next.name, "--keep-objects", "--yes"]).succeeds();
    case.run(&["remove", &case.name, "--yes"]).succeeds();
    assert!(case.api.exists(&moved));
}

#[test]
fn a_hold_a_window_and_an_approval_delay_the_removal() {
    let case = orphaned(json!({"window": {"schedule": "0 0 29 2 *", "duration": "1s"}}));
    assert_stays(&case, "waits for its window");
    set(&case, json!({"removeOrphanAfter": "24h", "approval": "manual"}));
    case.run(&["approve", "--all", "--yes"]).says("Nothing to approve");
    assert_stays(&case, "waits for `channels approve`");
    case.run(&["hold", &case.name]).succeeds();
    case.run(&["approve", &case.name, "--yes"]).succeeds().says("Approved the removal");
    assert_stays(&case, "is held");
    case.run(&["unhold", &case.name]).succeeds();
    assert_goes(&case);
}

#[test]
fn an_unsigned_channel_removes_no_addon_that_needs_a_signature() {
    let case = orphaned(json!({}));
    case.write("other", "");
    sign(case.dir(), "ours", "other");
    let key = fs::read_to_string(case.dir().join("ours.pub")).unwrap();
    set(&case, json!({"removeOrphanAfter": "24h", "verifyKey": key}));
    assert_stays(&case, "needs a signature");
    sign(case.dir(), "ours", channel_file(&case));
    assert_goes(&case);
}

#[test]
fn a_removal_that_would_be_refused_only_warns() {
    let case = orphaned(json!({}));
    let webhook =
        case.api.create(&merged(&case.dead_webhook("configmaps"), json!({"metadata": {"labels": null}})), "test");
    case.api.patch(
        &webhook,
        "test",
        json!([{"op": "replace", "path": "/webhooks/0/rules/0/operations", "value": ["DELETE"]}]),
    );
    let path = format!("{}?dryRun=All", case.api.path(&case.config_map("settings", "")));
    crate::lab::until("the webhook is asked", || case.api.try_call("DELETE", &path, None).is_err());
    assert_stays(&case, "is not removed");
    case.apply(&[]);
}

#[test]
fn an_addon_that_another_depends_on_stays() {
    let case = orphaned(json!({}));
    let other = case.sibling();
    case.publish(addon(&other).with("dependsOn", [&*case.name]));
    case.apply(&[]);
    assert_stays(&case, "depends on it");
}

#[test]
fn an_addon_is_handed_over_with_its_objects_also_in_the_middle_of_a_wait() {
    let case = Case::new();
    case.release(addon(&case));
    set(&case, json!({"health": {"timeout": "1s"}}));
    let agent = case.workload("DaemonSet", "agent", json!({}));
    case.publish(case.addon(&[&agent]));
    case.apply(&[]);
    let remove = ["remove", &case.name, "--keep-objects"];
    assert!(case.writes_during(|| case.run(&remove).succeeds().says("still offers")).is_empty());
    super::clear(&case);
    case.publish_all(&[]);
    case.call(&remove).args(&["--yes"]).run().succeeds().says("Forgot");
    assert!(case.record().is_none() && case.api.list("/api/v1/namespaces/kube-system/secrets").is_empty());
    assert!(case.writes_during(|| case.apply(&[])).is_empty());
    assert!(case.api.exists(&agent) && case.api.exists(&case.config_map("settings", "")));
}

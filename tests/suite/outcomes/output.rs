//! The output is true.

use serde_json::json;

use crate::lab::{Addon, Case, merged};
use crate::policy::canary::agent;

#[test]
fn a_pass_names_the_edit_that_it_overwrites_and_a_rollback_brings_it_back() {
    let case = Case::new();
    let settings = case.config_map("settings", "stock");
    case.converge(&[&settings]);
    case.api.patch(&settings, "kubectl-edit", json!({"data": {"key": "with our zones"}}));
    case.publish(case.addon(&[&settings, &case.config_map("other", "1")]));
    case.apply(&[]).says("an edit was overwritten: data.key, set by kubectl-edit").never_says("our zones");
    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    assert_eq!(case.api.live(&settings)["data"]["key"], "with our zones");
}

#[test]
fn an_object_that_a_finalizer_holds_is_not_called_deleted() {
    let case = Case::new();
    let settings = case.config_map("settings", "1");
    case.converge(&[&settings]);
    case.api.patch(&settings, "controller", json!({"metadata": {"finalizers": ["example.org/hold"]}}));
    case.publish_all(&[]);
    case.run(&["remove", &case.name, "--yes"]).succeeds().says("example.org/hold").never_says("settings deleted");
}

#[test]
fn remove_names_the_addons_that_depend_on_it() {
    let case = Case::new();
    let other = case.sibling();
    let dependent = other.addon(&[&other.config_map("settings", "1")]).with("dependsOn", json!([case.name]));
    case.publish_all(&[&case.addon(&[&case.config_map("settings", "1")]), &dependent]);
    case.apply(&[]);
    case.run(&["remove", &case.name]).succeeds().says(&format!("{} depends on", other.name));
}

#[test]
fn a_preview_that_fails_claims_no_change() {
    let case = Case::new();
    let fixed = |value| merged(&case.config_map("fixed", value), json!({"immutable": true}));
    case.converge(&[&fixed("1"), &case.config_map("settings", "1")]);
    case.publish(case.addon(&[&fixed("2"), &case.config_map("settings", "2")]));
    case.apply(&["--recreate"]);
    case.run(&["rollback", &case.name]).fails().never_says("settings configured").never_says("settings skipped");
}

#[test]
fn a_release_with_the_same_objects_marks_no_node() {
    let case = Case::new();
    let node = case.add_node("worker", json!({}));
    let first = case.release(case.addon(&[&case.config_map("settings", "1")]).with("needsRollingUpdate", "all"));
    case.publish(Addon::new(&case.name, &format!("# reworded\n{}", first.manifest)).with("needsRollingUpdate", "all"));
    case.run(&["apply", "channel", &case.url]).succeeds().never_says("would mark");
    case.apply(&[]).says("Updated");
    assert!(case.api.live(&node)["metadata"]["annotations"].is_null());
}

#[test]
fn status_lists_what_bears_the_label_and_is_in_no_release() {
    let case = Case::new();
    let old = merged(&agent(&case, "1"), json!({"metadata": {"name": "in-the-old-place"}}));
    case.api.apply(&old, "kops");
    case.converge(&[&agent(&case, "2")]);
    let leftovers = crate::status::of(&case, &[&case.url])["leftovers"].take();
    assert_eq!(leftovers.as_array().unwrap().iter().map(|it| &it["name"]).collect::<Vec<_>>(), ["in-the-old-place"]);
}

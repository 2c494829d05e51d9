//! `hold` and `unhold`.

use crate::lab::{Case, reference};

#[test]
fn a_hold_keeps_every_kind_of_update_off_one_addon() {
    let case = Case::new();
    let first = case.converge(&[&case.config_map("a", "1")]);
    for _ in 0..2 {
        assert_eq!(case.run(&["hold", &case.name, "-ojson"]).succeeds().json()["addons"][0]["held"], true);
    }
    let (second, other) =
        (case.addon(&[&case.config_map("a", "2")]), case.addon(&[&case.config_map("b", "1")]).with("name", "other"));
    case.publish_all(&[&second, &other]);
    case.apply(&[]).says("held");
    case.apply(&["--reapply", "--addon", &case.name]);
    assert!(case.is_recorded(&first) && case.is_recorded(&other));
    assert_eq!(case.api.live(&case.config_map("a", ""))["data"]["key"], "1");

    case.run(&["unhold", &case.name]).succeeds();
    case.apply(&[]);
    assert!(case.is_recorded(&second));
}

#[test]
fn a_hold_is_nothing_that_kops_would_read_as_a_record() {
    let case = Case::new();
    case.converge(&[&case.config_map("a", "1")]);
    let record = case.record();
    case.run(&["hold", &case.name]).succeeds();
    let namespace = case.api.live(&reference("v1", "Namespace", "", "kube-system"));
    let keys = namespace["metadata"]["annotations"].as_object().unwrap().keys();
    assert_eq!((keys.filter(|key| key.starts_with("addons.k8s.io/")).count(), case.record()), (1, record));
}

#[test]
fn a_held_addon_can_still_be_rolled_back_and_stays_held() {
    let case = Case::new();
    let first = case.converge(&[&case.config_map("a", "1")]);
    case.converge(&[&case.config_map("a", "2")]);
    case.run(&["hold", &case.name]).succeeds();
    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    case.publish(case.addon(&[&case.config_map("a", "3")]));
    case.apply(&[]);
    assert!(case.is_recorded(&first));
}

#[test]
fn a_misspelt_name_holds_nothing_and_gets_a_suggestion() {
    let case = Case::new();
    case.converge(&[&case.config_map("a", "1")]);
    let misspelt = case.name.replace("example", "exmaple");
    assert!(case.writes_during(|| case.run(&["hold", &misspelt]).fails().says(&case.name)).is_empty());
}

#[test]
fn unhold_tells_that_a_hold_on_all_addons_remains() {
    let case = Case::new();
    case.converge(&[&case.config_map("a", "1")]);
    case.run(&["hold", "--all"]).succeeds();
    assert_eq!(case.run(&["unhold", &case.name, "-ojson"]).json()["addons"][0]["held"], true);
}

//! An object that two addons declare, of which one is under the policy.

use serde_json::{Value, json};

use super::set;
use crate::lab::{Addon, Case};

fn part(case: &Case, data: Value) -> Value {
    case.object("v1", "ConfigMap", "settings", json!({"data": data}))
}

/// Applies `own`, the release of the case's addon, beside a release of the other addon. It gives the object's data.
fn beside(case: &Case, own: &Addon, others_value: &str) -> Value {
    case.publish_all(&[own, &case.addon(&[&part(case, json!({"b": others_value}))]).with("name", "other")]);
    case.apply(&[]);
    case.api.live(&part(case, json!({})))["data"].take()
}

#[test]
fn the_other_addons_upgrade_keeps_an_ignored_field() {
    let case = Case::new();
    let own = case.addon(&[&part(&case, json!({"a": "1"}))]);
    set(&case, json!({"ignore": [{"target": {"kind": "ConfigMap"}, "paths": ["/data/a"]}]}));
    beside(&case, &own, "1");
    case.api.patch(&part(&case, json!({})), "kubectl-edit", json!({"data": {"a": "mine"}}));
    assert_eq!(beside(&case, &own, "2"), json!({"a": "mine", "b": "2"}));
}

#[test]
fn the_other_addons_upgrade_lands_no_part_of_a_waiting_release() {
    for is_by_kops in [true, false] {
        let case = Case::new();
        let first = part(&case, json!({"a": "1"}));
        let own = case.addon(&[&first]);
        if is_by_kops {
            case.api.apply(&first, "kops");
            case.set_record(json!({"channel": case.url, "manifestHash": own.hash(), "systemGeneration": 1}));
        }
        beside(&case, &own, "1");
        set(&case, json!({"approval": "manual"}));
        let waiting = if is_by_kops { part(&case, json!({"a": "2"})) } else { case.config_map("elsewhere", "1") };
        assert_eq!(beside(&case, &case.addon(&[&waiting]), "2"), json!({"a": "1", "b": "2"}));
    }
}

//! Fields that keep their live values.

use serde_json::{Value, json};

use super::{clear, set, value_of};
use crate::lab::{Case, merged};

fn ignoring(kind: &str, path: &str) -> Value {
    json!({"ignore": [{"target": {"kind": kind}, "paths": [path]}]})
}

#[test]
fn it_is_set_at_creation_and_then_outlasts_upgrades_drift_correction_and_rollbacks() {
    for is_edited in [true, false] {
        let case = Case::new();
        let map = |value: &str| merged(&case.config_map("a", value), json!({"data": {"other": value}}));
        set(&case, ignoring("ConfigMap", "/data/key"));
        case.converge(&[&map("1")]);
        if is_edited {
            case.api.patch(&map(""), "kubectl-edit", json!({"data": {"key": "mine"}}));
        }
        let live = || case.api.live(&map(""))["data"].take();
        let expected = |other| json!({"key": if is_edited { "mine" } else { "1" }, "other": other});
        case.run(&["diff", &case.url]).succeeds();
        case.converge(&[&map("2")]);
        assert!(case.writes_during(|| case.apply(&["--drift=correct"])).is_empty());
        assert_eq!(live(), expected("2"));
        case.run(&["rollback", &case.name, "--yes"]).succeeds();
        assert_eq!(live(), expected("1"));

        clear(&case);
        case.converge(&[&map("3")]);
        assert_eq!(value_of(&case, "a"), "3");
    }
}

#[test]
fn it_stays_when_the_release_drops_it_or_recreates_its_object() {
    let case = Case::new();
    let map = |data: Value| case.object("v1", "ConfigMap", "a", json!({"data": data, "immutable": true}));
    case.converge(&[&map(json!({"key": "first", "other": "1"}))]);
    set(&case, ignoring("ConfigMap", "/data/key"));
    for data in [json!({"key": "second", "other": "2"}), json!({"other": "3"})] {
        case.publish(case.addon(&[&map(data.clone())]));
        case.apply(&["--recreate"]);
        assert_eq!(case.api.live(&map(json!({})))["data"], merged(&data, json!({"key": "first"})));
    }
}

#[test]
fn a_list_item_is_followed_by_its_key() {
    let case = Case::new();
    let container = |name: &str, image: &str| json!({"name": name, "image": image});
    let workload = |containers: &[Value]| case.workload("Deployment", "dns", json!({"containers": containers}));
    case.converge(&[&workload(&[container("main", "1")])]);
    let mine =
        json!({"spec": {"template": {"spec": {"containers": [container("side", "x"), container("main", "mine")]}}}});
    case.api.edit(&workload(&[]), "kubectl-edit", mine);
    set(&case, ignoring("Deployment", "/spec/template/spec/containers/0/image"));
    case.converge(&[&workload(&[container("main", "2")])]);
    let live = case.api.live(&workload(&[]))["spec"]["template"]["spec"]["containers"].take();
    let images: Vec<_> = live.as_array().unwrap().iter().map(|container| &container["image"]).collect();
    assert_eq!(images, ["x", "mine"]);
}

#[test]
fn a_path_that_the_release_lacks_gets_a_warning() {
    let case = Case::new();
    set(&case, ignoring("ConfigMap", "/data/Key"));
    case.publish(case.addon(&[&case.config_map("a", "1")]));
    case.apply(&[]).says("ignores /data/Key");
}

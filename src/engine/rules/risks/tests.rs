//! The risks as tables.

use serde_json::{Value, json};

use super::*;
use crate::identity::ObjectRef;

const ROLE: (&str, &str) = ("rbac.authorization.k8s.io/v1", "ClusterRole");

fn told((version, kind): (&str, &str), live: &Value, foreseen: &Value) -> Vec<String> {
    let risks =
        of_change(&ObjectRef::new(version, kind, None, "a"), Some(live).filter(|it| !it.is_null()), foreseen, false);
    risks.into_iter().map(|risk| format!("{}: {}", risk.kind, risk.message)).collect()
}

fn one_or_none(kind: &str, message: &str) -> Vec<String> {
    Vec::from_iter((!message.is_empty()).then(|| format!("{kind}: {message}")))
}

/// Each rule is `VERBS RESOURCES [GROUPS [NAMES]]`, with commas in each.
fn role(rules: &[&str]) -> Value {
    let rule = |text: &&str| {
        let lists: Vec<Vec<_>> = text.split(' ').map(|list| list.split(',').collect()).collect();
        if lists[1][0].starts_with('/') {
            json!({"verbs": lists[0], "nonResourceURLs": lists[1]})
        } else {
            json!({"verbs": lists[0], "resources": lists[1], "apiGroups": lists.get(2).unwrap_or(&vec![""]), "resourceNames": lists.get(3)})
        }
    };
    json!({"rules": rules.iter().map(rule).collect::<Vec<_>>()})
}

#[test]
fn a_role_gains_only_what_it_did_not_allow() {
    for (before, after, gained) in [
        (&["get,list pods,nodes"][..], &["list nodes", "get pods"][..], ""),
        (&["* * *"], &["delete jobs batch"], ""),
        (&["get */scale apps"], &["get deployments/scale,deployments apps"], "get on deployments.apps"),
        (&["get pods"], &["get,list pods", "* secrets"], "* on secrets; list on pods"),
        (&["get maps a.org one"], &["get maps a.org one,two"], "get on maps[two].a.org"),
        (&["get maps a.org one"], &["get maps,sets a.org"], "get on {maps,sets}.a.org"),
        (&["get maps a.org"], &["get maps a.org one"], ""),
        (&["get /healthz/*"], &["get /healthz/etcd,/metrics"], "get on /metrics"),
    ] {
        assert_eq!(told(ROLE, &role(before), &role(after)), one_or_none("rights", gained), "{after:?}");
    }
}

#[test]
fn a_role_with_too_many_rights_is_not_spelt_out() {
    let many = (0..500).map(|number| format!("n{number}")).collect::<Vec<_>>().join(",");
    let huge = role(&[&format!("{many} {many} {many} {many}")]);
    assert!(told(ROLE, &Value::Null, &huge)[0].contains("too many to compare"));
}

#[test]
fn bindings_and_aggregation_grant_rights_too() {
    let binding = |role, subjects: &[&str]| {
        let subjects: Vec<_> = subjects.iter().map(|name| json!({"kind": "Group", "name": name})).collect();
        json!({"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": subjects})
    };
    for (after, gained) in [
        (binding("view", &[]), ""),
        (binding("view", &["b", "a"]), "ClusterRole view for Group b"),
        (binding("admin", &["a"]), "ClusterRole admin for Group a"),
    ] {
        assert_eq!(told((ROLE.0, "RoleBinding"), &binding("view", &["a"]), &after), one_or_none("rights", gained));
    }
    let mut labelled = role(&["get secrets"]);
    labelled["metadata"]["labels"]["rbac.authorization.k8s.io/aggregate-to-view"] = "true".into();
    assert_eq!(told(ROLE, &role(&["get secrets"]), &labelled), ["rights: its rights pass on to view"]);
}

#[test]
fn images_are_paired_by_container() {
    let pod = |containers: &[&str]| {
        let pairs = containers.iter().map(|text| text.split_once('=').unwrap());
        json!({"spec": {"containers": pairs.map(|(name, image)| json!({"name": name, "image": image})).collect::<Vec<_>>()}})
    };
    for (before, after, expected) in [
        (&["a=x:1", "b=x:1"][..], &["b=x:2", "a=x:2", "c=x:2"][..], &["x:1 -> 2"][..]),
        (&["a=x:1"], &["renamed=x:1"], &[]),
        (&["a=x:1"], &["b=y:1"], &["y:1 (new)", "x:1 (dropped)"]),
        (&["a=r:5000/x"], &["a=r:6000/x"], &["r:5000/x -> r:6000/x"]),
        (&["a=x:1@sha256:aa"], &["a=y:2@sha256:bb"], &["x:1 -> y:2"]),
        (&["a=x:1@sha256:0123456789abcdef"], &["a=x:1"], &["x:1@sha256:0123456789ab -> x:1"]),
    ] {
        let expected: Vec<_> = expected.iter().map(|it| format!("image: {it}")).collect();
        assert_eq!(told(("v1", "Pod"), &pod(before), &pod(after)), expected);
    }
}

#[test]
fn pods_restart_when_their_template_changes_or_their_rollout_goes_on() {
    let status = json!({"observedGeneration": 1, "replicas": 3, "updatedReplicas": 1});
    let on_delete = json!({"template": 2, "updateStrategy": {"type": "OnDelete"}});
    for (before, after, expected) in [
        (json!({"template": 1}), json!({"template": 1, "replicas": 5}), ""),
        (json!({"template": 1}), json!({"template": 2}), "3 pods"),
        (json!({"template": 1}), on_delete.clone(), "3 pods, but only as they are deleted (OnDelete)"),
        (on_delete, json!({"template": 2}), "3 pods"),
        (
            json!({}),
            json!({"template": 2, "updateStrategy": {"rollingUpdate": {"partition": 2}}}),
            "3 pods, apart from the first 2",
        ),
    ] {
        let live = json!({"spec": before, "status": status});
        assert_eq!(told(("apps/v1", "StatefulSet"), &live, &json!({"spec": after})), one_or_none("restart", expected));
    }
}

#[test]
fn an_edit_is_lost_only_if_its_own_value_goes() {
    let entry = |manager, operation, fields| json!({"manager": manager, "operation": operation, "apiVersion": "v1", "fieldsV1": {"f:spec": fields}});
    let owners = [
        entry("kops", "Apply", json!({"f:shared": {}, "f:items": {r#"k:{"name":"a"}"#: {"f:ours": {}}}})),
        entry("before-first-apply", "Update", json!({"f:old": {}})),
        entry(
            "edit",
            "Update",
            json!({"f:shared": {}, "f:own": {}, "f:items": {r#"k:{"name":"a"}"#: {".": {}, "f:theirs": {}}}}),
        ),
    ];
    let spec = json!({"shared": 1, "old": 1, "own": 1, "items": [{"name": "a", "ours": 1, "theirs": 1}]});
    let live = json!({"metadata": {"managedFields": owners}, "spec": spec});
    for (change, lost) in [
        (json!({"shared": 2, "old": 2, "items": [{"name": "a", "ours": 2, "theirs": 1}]}), ""),
        (json!({"own": 2}), "spec.own, set by edit"),
        (json!({"own": null, "items": []}), "spec.items[name=a], spec.own, set by edit"),
    ] {
        let mut foreseen = live.clone();
        json_patch::merge(&mut foreseen["spec"], &change);
        assert_eq!(told(("a.org/v1", "Widget"), &live, &foreseen), one_or_none("lost-edit", lost));
    }
}

#[test]
fn a_crd_version_comes_or_goes_when_it_is_served_or_no_longer() {
    let crd = |served: [bool; 2]| json!({"spec": {"versions": [{"name": "v1", "served": served[0], "storage": true}, {"name": "v2", "served": served[1]}]}});
    let told =
        |live: &Value, foreseen| told(("apiextensions.k8s.io/v1", "CustomResourceDefinition"), live, &crd(foreseen));
    assert_eq!(told(&crd([true, false]), [false, true]), ["crd-version: stops serving v1; starts serving v2"]);
    assert_eq!(told(&Value::Null, [true, false]), ["crd-version: starts serving v1"]);
    assert!(told(&crd([true, true]), [true, true]).is_empty());
}

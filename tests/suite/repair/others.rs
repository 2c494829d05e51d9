//! What is somebody else's to decide stays theirs: a filled placeholder, an autoscaler's count, another addon's fields.

use serde_json::{Value, json};

use super::pasts::assert_at_rest;
use crate::lab::{Case, merged};

#[test]
fn a_placeholder_does_not_blank_what_somebody_filled_in_but_does_blank_an_earlier_releases_value() {
    let case = Case::new();
    let secret = |own| case.object("v1", "Secret", "tls", json!({"data": {"issued": "", "typed": "", "own": own}}));
    case.converge(&[&secret("b3du")]);
    case.api.patch(&secret(""), "issuer", json!({"data": {"issued": "Y3J0"}}));
    case.api.patch(&secret(""), "kubectl-client-side-apply", json!({"data": {"typed": "a2V5"}}));
    case.converge(&[&secret("")]);
    assert_eq!(case.api.live(&secret(""))["data"], json!({"issued": "Y3J0", "typed": "a2V5", "own": ""}));
    assert_at_rest(&case);
}

fn deployment(case: &Case, replicas: Value) -> Value {
    merged(&case.workload("Deployment", "dns", json!({})), json!({"spec": {"replicas": replicas}}))
}

#[test]
fn replicas_are_kept_for_an_autoscaler_and_only_for_one() {
    for (scaler, expected) in [("in the release", 4), ("in the cluster", 4), ("proportional", 4), ("none", 1)] {
        let case = Case::new();
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "dns"});
        let spec = json!({"spec": {"scaleTargetRef": target, "minReplicas": 4, "maxReplicas": 9}});
        let horizontal = case.object("autoscaling/v2", "HorizontalPodAutoscaler", "dns", spec);
        let container = json!({"name": "main", "image": "scaler", "args": ["--target=Deployment/dns"]});
        let proportional = case.workload("Deployment", "scaler", json!({"containers": [container]}));
        case.converge(&[&deployment(&case, json!(4))]);
        let scaled = deployment(&case, Value::Null);
        match scaler {
            "in the release" => case.converge(&[&scaled, &horizontal]),
            "proportional" => case.converge(&[&scaled, &proportional]),
            "in the cluster" => {
                case.api.create(&horizontal, "a-person");
                case.converge(&[&scaled])
            }
            _ => case.converge(&[&scaled]),
        };
        assert_eq!(case.api.live(&scaled)["spec"]["replicas"], expected, "{scaler}");
        assert_at_rest(&case);
    }
}

fn shared(case: &Case, data: Value) -> Value {
    merged(
        &case.config_map("shared", ""),
        json!({"metadata": {"labels": null}, "data": merged(&json!({"key": null}), data)}),
    )
}

#[test]
fn two_addons_keep_their_fields_in_one_object_and_the_later_wins_a_conflict() {
    let (case, later) = (Case::new(), Case::new());
    let theirs = later.addon(&[&shared(&case, json!({"theirs": "1", "both": "later"}))]);
    let ours = |value| case.addon(&[&shared(&case, json!({"ours": value, "both": "earlier"}))]);
    for value in ["1", "2"] {
        case.publish_all(&[&ours(value), &theirs]);
        case.apply(&[]).says("differ in data.both");
        let expected = json!({"ours": value, "theirs": "1", "both": "later"});
        assert_eq!(case.api.live(&shared(&case, json!({})))["data"], expected);
        assert_at_rest(&case);
    }
    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    let data = &case.api.live(&shared(&case, json!({})))["data"];
    assert!(data["ours"] == "1" && data["theirs"] == "1", "{data}");
}

#[test]
fn two_addons_keep_their_items_in_one_list() {
    let (case, later) = (Case::new(), Case::new());
    let service = |port: u16| {
        case.object("v1", "Service", "shared", json!({"spec": {"ports": [{"name": format!("p{port}"), "port": port}]}}))
    };
    case.publish_all(&[&case.addon(&[&service(53)]), &later.addon(&[&service(80)])]);
    case.apply(&[]);
    assert_eq!(case.api.live(&service(0))["spec"]["ports"].as_array().unwrap().len(), 2);
    assert_at_rest(&case);
}

#[test]
fn an_addon_that_hands_an_object_over_or_has_left_its_channel_keeps_nothing_in_it() {
    for has_left in [false, true] {
        let (case, former) = (Case::new(), Case::new());
        case.publish_all(&[&former.addon(&[&shared(&case, json!({"old": "1"}))])]);
        case.apply(&[]);
        let (heir, emptied) = (case.addon(&[&shared(&case, json!({"new": "1"}))]), former.addon(&[]));
        case.publish_all(&[&heir, &emptied][..if has_left { 1 } else { 2 }]);
        case.apply(&["--addon", &case.name]);
        assert_eq!(case.api.live(&shared(&case, json!({})))["data"], json!({"new": "1"}));
    }
}

#[test]
fn a_namespace_keeps_what_an_addon_of_another_channel_declares() {
    let (case, other) = (Case::new(), Case::new());
    let name = format!("{}-shared", case.ns);
    let namespace = |label: &str| {
        merged(&case.cluster_object("v1", "Namespace", &name, json!({})), json!({"metadata": {"labels": {label: "1"}}}))
    };
    other.converge(&[&namespace("theirs")]);
    case.converge(&[&namespace("ours")]);
    let labels = &case.api.live(&namespace(""))["metadata"]["labels"];
    assert!(labels["theirs"] == "1" && labels["ours"] == "1", "{labels}");
}

#[test]
fn what_a_person_adds_with_kubectl_apply_outlasts_every_release() {
    let case = Case::new();
    let map = |data| case.object("v1", "ConfigMap", "settings", json!({"data": data}));
    let first = map(json!({"own": "1"}));
    case.converge(&[&first]);
    case.api.patch(&first, "kubectl-client-side-apply", json!({"data": {"own": "2", "added": "1"}}));
    // The first of these catches up with the person, who then shares a field with it, as a creator would.
    for value in ["2", "3"] {
        case.converge(&[&map(json!({"own": value}))]);
        assert_eq!(case.api.live(&first)["data"], json!({"own": value, "added": "1"}));
        assert_at_rest(&case);
    }
}

#[test]
fn a_renamed_port_keeps_its_node_port() {
    let case = Case::new();
    let spec = |name| json!({"spec": {"type": "NodePort", "ports": [{"name": name, "port": 80}]}});
    let service = |name| case.object("v1", "Service", "web", spec(name));
    let node_port = || case.api.live(&service(""))["spec"]["ports"][0]["nodePort"].as_u64().unwrap();
    case.converge(&[&service("http")]);
    let before = node_port();
    case.converge(&[&service("web")]);
    assert_eq!(node_port(), before);
}

#[test]
fn a_replacement_has_the_placeholders_that_were_filled_in() {
    let case = Case::new();
    let body = |kind| json!({"type": kind, "data": {"tls.crt": "", "tls.key": ""}});
    let secret = |kind| case.object("v1", "Secret", "tls", body(kind));
    case.converge(&[&secret("Opaque")]);
    case.api.patch(&secret(""), "issuer", json!({"data": {"tls.crt": "Y3J0"}}));
    case.publish(case.addon(&[&secret("kubernetes.io/tls")]));
    case.run(&["apply", "channel", &case.url, "--yes"]).fails().says("--recreate");
    case.apply(&["--recreate"]);
    case.assert_fresh(&secret("kubernetes.io/tls"));
}

#[test]
fn a_shared_object_comes_back_whole_and_a_placeholder_gives_way_to_a_value() {
    let (case, later) = (Case::new(), Case::new());
    let object = shared(&case, json!({}));
    let theirs = later.addon(&[&shared(&case, json!({"theirs": "1", "ours": ""}))]);
    for value in ["1", "2"] {
        case.publish_all(&[&case.addon(&[&shared(&case, json!({"ours": value}))]), &theirs]);
        case.apply(&[]);
        assert_eq!(case.api.live(&object)["data"], json!({"ours": value, "theirs": "1"}));
        case.api.delete(&object);
    }
}

#[test]
fn what_a_webhook_added_at_creation_outlasts_the_struct_that_it_is_in() {
    let case = Case::new();
    let _webhook = case.mutating_webhook(&case.ns, |request| {
        let addition = json!({"spec": {"template": {"spec": {"securityContext": {"runAsNonRoot": true}}}}});
        (request["operation"] == "CREATE").then(|| merged(&request["object"], addition))
    });
    let workload =
        |pod| merged(&case.workload("Deployment", "dns", pod), json!({"metadata": {"labels": {&case.ns: "yes"}}}));
    case.converge(&[&workload(json!({"securityContext": {"fsGroup": 1}}))]);
    case.converge(&[&workload(json!({}))]);
    let live = case.api.live(&workload(json!({})));
    assert_eq!(live["spec"]["template"]["spec"]["securityContext"], json!({"runAsNonRoot": true}));
    assert_at_rest(&case);
}

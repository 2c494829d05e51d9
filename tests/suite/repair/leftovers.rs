//! What a release drops goes, whoever holds it and whether or not the server would complain.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::pasts::{Past, annotated, in_pod, main, upgrades};
use crate::lab::{Authority, Case, merged};

fn pod_upgrades(old: Value, new: Value) {
    let case = Case::new();
    upgrades(&case, &case.workload("DaemonSet", "agent", old), &case.workload("DaemonSet", "agent", new));
}

fn spec_upgrades(kind: &str, old: Value, new: Value) {
    let case = Case::new();
    let workload = |spec| merged(&case.workload(kind, "agent", json!({})), json!({"spec": spec}));
    upgrades(&case, &workload(old), &workload(new));
}

#[test]
fn a_container() {
    let setup = |name| json!({"name": name, "image": "example.org/setup:1", "ports": [{"containerPort": 1}]});
    pod_upgrades(
        json!({"initContainers": [setup("kept"), setup("dropped")]}),
        json!({"initContainers": [setup("kept")]}),
    );
}

#[test]
fn a_container_whose_image_a_later_release_changed() {
    let case = Case::new();
    let with =
        |image| case.workload("DaemonSet", "agent", json!({"initContainers": [{"name": "setup", "image": image}]}));
    Past::Foreign.install(&case, &with("example.org/setup:1"));
    case.api.apply(&with("example.org/setup:2"), "kops");
    let new = case.workload("DaemonSet", "agent", json!({}));
    assert!(case.api.try_apply(&new, "kops").unwrap_err().message.contains("image: Required value"));

    case.publish(case.addon(&[&new]));
    let report = case.apply(&["--output=json"]).json();

    case.assert_fresh(&new);
    let repair =
        json!({"path": "spec.template.spec.initContainers", "formerOwner": "some-installer", "reason": "dropped"});
    assert_eq!(report["addons"][0]["objects"][0]["repairs"], json!([repair]));
}

#[test]
fn plain_fields_and_atomic_parts() {
    let container =
        main(json!({"args": ["-v"], "resources": {"limits": {"cpu": 0.5}}, "securityContext": {"privileged": true}}));
    pod_upgrades(
        merged(&container, json!({"nodeSelector": {"a": "b"}, "tolerations": [{"operator": "Exists"}]})),
        json!({}),
    );
}

#[test]
fn probes_that_go_or_change_their_handler() {
    let http = json!({"httpGet": {"port": 80}, "periodSeconds": 3});
    pod_upgrades(
        main(json!({"livenessProbe": http, "readinessProbe": http, "startupProbe": {"tcpSocket": {"port": 80}}})),
        main(json!({"livenessProbe": {"exec": {"command": ["true"]}}, "startupProbe": http})),
    );
}

#[test]
fn a_probe_that_is_set_to_null() {
    let case = Case::new();
    let old = case.workload("DaemonSet", "agent", main(json!({"livenessProbe": {"httpGet": {"port": 80}}})));
    let mut new = old.clone();
    new["spec"]["template"]["spec"]["containers"][0]["livenessProbe"] = Value::Null;
    upgrades(&case, &old, &new);
}

#[test]
fn hooks() {
    let http = json!({"httpGet": {"port": 80}});
    pod_upgrades(
        main(json!({"lifecycle": {"preStop": http, "postStart": http}})),
        main(json!({"lifecycle": {"preStop": {"exec": {"command": ["true"]}}}})),
    );
    pod_upgrades(main(json!({"lifecycle": {"preStop": http}})), json!({}));
}

#[test]
fn env_sources() {
    let (field, secret) =
        (json!({"fieldRef": {"fieldPath": "spec.nodeName"}}), json!({"secretKeyRef": {"name": "a", "key": "b"}}));
    pod_upgrades(
        main(
            json!({"env": [{"name": "A", "value": "a"}, {"name": "B", "valueFrom": field}, {"name": "C", "valueFrom": field}]}),
        ),
        main(
            json!({"env": [{"name": "A", "valueFrom": field}, {"name": "B", "value": "b"}, {"name": "C", "valueFrom": secret}]}),
        ),
    );
}

#[test]
fn volume_sources() {
    pod_upgrades(
        json!({"volumes": [{"name": "a", "configMap": {"name": "x"}}, {"name": "b", "hostPath": {"path": "/x"}}, {"name": "c"}]}),
        json!({"volumes": [{"name": "a", "secret": {"secretName": "x"}}, {"name": "b", "emptyDir": {}}, {"name": "c", "hostPath": {"path": "/x"}}]}),
    );
}

#[test]
fn ports() {
    let ports = |port| json!({"ports": [{"name": "dns", "containerPort": port}, {"name": "udp", "containerPort": 53, "protocol": "UDP"}]});
    pod_upgrades(main(ports(53)), main(ports(5353)));
    let case = Case::new();
    let service = |kind, port| {
        case.object("v1", "Service", "web", json!({"spec": {"type": kind, "ports": [{"name": "web", "port": port}]}}))
    };
    upgrades(&case, &service("NodePort", 80), &service("ClusterIP", 8080));
}

#[test]
fn strategies() {
    spec_upgrades("Deployment", json!({}), json!({"strategy": {"type": "Recreate"}}));
    spec_upgrades("Deployment", json!({"strategy": {}}), json!({"strategy": {"type": "Recreate"}}));
    spec_upgrades("StatefulSet", json!({}), json!({"updateStrategy": {"type": "OnDelete"}}));
}

#[test]
fn defaults_of_the_old_release_which_the_server_would_let_stay() {
    spec_upgrades("DaemonSet", json!({}), json!({"updateStrategy": {"type": "OnDelete"}}));
    let tuned = json!({"updateStrategy": {"rollingUpdate": {"maxUnavailable": 2}}});
    spec_upgrades("DaemonSet", tuned, json!({"updateStrategy": {"type": "OnDelete"}}));
    pod_upgrades(main(json!({"image": "example.org/main:latest"})), json!({}));
    let case = Case::new();
    let target =
        json!({"maxReplicas": 3, "scaleTargetRef": {"kind": "Deployment", "name": "a", "apiVersion": "apps/v1"}});
    let scaler = case.object("autoscaling/v2", "HorizontalPodAutoscaler", "a", json!({"spec": target}));
    let old = merged(&scaler, json!({"spec": {"behavior": {"scaleDown": {"stabilizationWindowSeconds": 5}}}}));
    if case.cluster.minor() > 24 {
        return upgrades(&case, &old, &scaler);
    }
    // That server's dry run keeps a `behavior` which the real patch would remove, so it can only be told of.
    Past::Replaced.install(&case, &old);
    case.converge(&[&scaler]);
    case.run(&["diff", &case.url]).succeeds().says("spec.behavior, from an unknown writer");
}

#[test]
fn a_service_account_under_either_name() {
    pod_upgrades(json!({"serviceAccountName": "privileged"}), json!({}));
    pod_upgrades(json!({"serviceAccountName": "privileged"}), json!({"serviceAccountName": ""}));
    pod_upgrades(json!({"serviceAccount": "privileged"}), json!({}));
    pod_upgrades(json!({"serviceAccount": "privileged"}), json!({"serviceAccount": "modest"}));
}

#[test]
fn keys_of_a_secret_given_as_text() {
    let case = Case::new();
    let secret = |data| case.object("v1", "Secret", "token", json!({"stringData": data}));
    Past::OldKubectl.create(&case, &secret(json!({"old": "1", "kept": "2"})));
    let new = secret(json!({"kept": "3"}));
    case.converge(&[&new]);
    case.assert_fresh(&new);
}

#[test]
fn what_only_the_annotation_tells_of_an_object_without_owners() {
    let case = Case::new();
    let old = case.workload(
        "DaemonSet",
        "agent",
        merged(&main(json!({"args": ["-v"]})), json!({"volumes": [{"name": "old"}]})),
    );
    Past::Untracked.create(&case, &old);
    let new = case.workload("DaemonSet", "agent", json!({}));
    case.converge(&[&new]);
    case.assert_fresh(&new);
}

#[test]
fn what_another_installer_applied_and_is_now_invalid() {
    let case = Case::new();
    let with =
        |source| case.workload("DaemonSet", "agent", json!({"volumes": [merged(&json!({"name": "data"}), source)]}));
    case.api.apply(&with(json!({"hostPath": {"path": "/data"}})), "argocd");
    let new = with(json!({"emptyDir": {}}));
    case.converge(&[&new]);
    case.assert_fresh(&new);
}

#[test]
fn a_conversion_webhook_with_an_injected_authority() {
    let case = Case::new();
    let plain = case.crd("Gadget", &["v1"]);
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"service": {"name": "no-pods", "namespace": case.ns}}});
    case.converge(&[&merged(&plain, json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}))]);
    let bundle = BASE64_STANDARD.encode(Authority::generate().pem());
    case.api.patch(
        &plain,
        "injector",
        json!({"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": bundle}}}}}),
    );

    case.converge(&[&plain]);

    assert_eq!(case.api.live(&plain)["spec"]["conversion"], json!({"strategy": "None"}));
}

#[test]
fn a_dropped_probe_that_somebody_tuned() {
    let case = Case::new();
    let old = case.workload("DaemonSet", "agent", main(json!({"livenessProbe": {"tcpSocket": {"port": 80}}})));
    case.converge(&[&old]);
    case.api.edit(
        &old,
        "kubectl-edit",
        in_pod(json!({"containers": [{"name": "main", "livenessProbe": {"timeoutSeconds": 9}}]})),
    );
    let new = case.workload("DaemonSet", "agent", json!({}));
    case.converge(&[&new]);
    case.assert_fresh(&new);
}

#[test]
fn a_default_that_follows_from_a_list_or_from_a_field_above() {
    pod_upgrades(
        merged(&main(json!({"ports": [{"containerPort": 80}]})), json!({"hostNetwork": true})),
        main(json!({"ports": [{"containerPort": 80}]})),
    );
    let case = Case::new();
    let policy = |spec| {
        case.object(
            "networking.k8s.io/v1",
            "NetworkPolicy",
            "a",
            json!({"spec": merged(&json!({"podSelector": {}}), spec)}),
        )
    };
    upgrades(&case, &policy(json!({"egress": [{}]})), &policy(json!({})));
}

#[test]
fn a_key_that_kops_applied_as_text() {
    let case = Case::new();
    let secret = |data| case.object("v1", "Secret", "token", json!({"stringData": data}));
    upgrades(&case, &secret(json!({"old": "1", "kept": "2"})), &secret(json!({"kept": "2"})));
}

#[test]
fn a_list_with_defaults_inside_that_only_the_annotation_tells_of() {
    let case = Case::new();
    let role = json!({"roleRef": {"kind": "Role", "name": "a", "apiGroup": "rbac.authorization.k8s.io"}});
    let binding = case.object("rbac.authorization.k8s.io/v1", "RoleBinding", "a", role);
    Past::OldKubectl.create(&case, &merged(&binding, json!({"subjects": [{"kind": "User", "name": "former"}]})));
    case.converge(&[&binding]);
    case.assert_fresh(&binding);
}

#[test]
fn a_port_that_is_renumbered_and_keeps_its_node_port() {
    let case = Case::new();
    let service = |port| {
        case.object(
            "v1",
            "Service",
            "web",
            json!({"spec": {"type": "NodePort", "ports": [{"name": "web", "port": port, "nodePort": 30080}]}}),
        )
    };
    Past::ClientSide.install(&case, &service(80));
    case.converge(&[&service(8080)]);
    assert_eq!(case.api.live(&service(0))["spec"]["ports"].as_array().unwrap().len(), 1);
}

#[test]
fn a_variable_that_the_live_object_has_twice() {
    let case = Case::new();
    let variable = |name, value| json!({"name": name, "value": value});
    let old = case.workload(
        "DaemonSet",
        "agent",
        main(json!({"args": ["-v"], "env": [variable("A", "1"), variable("A", "2")]})),
    );
    Past::OldKubectl.create(&case, &old);
    let new = case.workload("DaemonSet", "agent", main(json!({"env": [variable("A", "3")]})));
    case.converge(&[&new]);
    case.assert_fresh(&new);
    assert_eq!(case.api.live(&new)["metadata"]["generation"], 2);
}

#[test]
fn what_kops_drops_after_we_have_removed_the_annotation_that_told_of_it() {
    let case = Case::new();
    let with = |fields| case.workload("DaemonSet", "agent", main(fields));
    Past::OldKubectl.create(&case, &with(json!({"args": ["-v"]})));
    let old = with(json!({"args": ["-v"], "image": "example.org/main:2"}));
    case.api.update(&annotated(&old), "kubectl-client-side-apply");
    case.converge(&[&old]);

    case.api.apply(&with(json!({})), "kops");

    case.assert_fresh(&with(json!({})));
}

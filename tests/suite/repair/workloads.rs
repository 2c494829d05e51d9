//! Random releases of a workload, and random things that others do to one.

use fastrand::Rng;
use serde_json::{Value, json};

use super::pasts::in_pod;
use crate::lab::{Case, merged};

/// One of `choices`, or nothing.
fn maybe(rng: &mut Rng, choices: Value) -> Value {
    choices.get(rng.usize(..=choices.as_array().unwrap().len())).cloned().unwrap_or_default()
}

/// A list of those that are there, or nothing.
fn list(items: impl IntoIterator<Item = Value>) -> Value {
    let items: Vec<_> = items.into_iter().filter(|item| !item.is_null()).collect();
    if items.is_empty() { Value::Null } else { items.into() }
}

fn named(name: &str, body: Value) -> Value {
    if body.is_null() { body } else { merged(&body, json!({"name": name})) }
}

fn container(rng: &mut Rng, name: &str, has_volume: bool) -> Value {
    let handlers = json!([{"httpGet": {"port": 80}}, {"exec": {"command": ["true"]}}, {"tcpSocket": {"port": 80}}]);
    let sources = json!([{"value": "x"}, {"valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}, {"valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]);
    let mut container = json!({
        "name": name,
        "image": format!("example.org/{name}:{}", ["1", "2", "latest"][rng.usize(..3)]),
        "args": maybe(rng, json!([["-a"], ["-a", "-b"]])),
        "env": list(["A", "B"].map(|name| named(name, maybe(rng, sources.clone())))),
        "ports": maybe(rng, json!([[{"name": name, "containerPort": 53}], [{"name": name, "containerPort": 53, "protocol": "UDP"}], [{"name": name, "containerPort": 80}]])),
        "resources": maybe(rng, json!([{"requests": {"memory": "64Mi"}}, {"requests": {"cpu": 0.5, "memory": "1024Mi"}}, {"limits": {"cpu": "1"}}])),
        "securityContext": maybe(rng, json!([{"privileged": true}, {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}])),
        "volumeMounts": if has_volume { maybe(rng, json!([[{"name": "data", "mountPath": "/a"}], [{"name": "data", "mountPath": "/b"}]])) } else { Value::Null },
    });
    if !name.starts_with("init") {
        container["livenessProbe"] = maybe(rng, handlers.clone());
        container["readinessProbe"] =
            maybe(rng, json!([{"httpGet": {"port": 80, "path": "/ready"}, "periodSeconds": 2}, handlers[1]]));
        container["lifecycle"] =
            maybe(rng, json!([{"preStop": handlers[0]}, {"preStop": handlers[1]}, {"postStart": handlers[0]}]));
    }
    merged(&json!({}), container)
}

pub fn release(rng: &mut Rng, case: &Case, kind: &str, name: &str) -> Value {
    let volume = maybe(
        rng,
        json!([{"emptyDir": {}}, {"configMap": {"name": "c"}}, {"secret": {"secretName": "s"}}, {"hostPath": {"path": "/x"}}]),
    );
    let mut optional =
        |name| if name == "main" || rng.bool() { container(rng, name, !volume.is_null()) } else { Value::Null };
    let pod = json!({
        "containers": list(["main", "worker"].map(&mut optional)),
        "initContainers": list(["init-a", "init-b"].map(&mut optional)),
        "volumes": list([named("data", volume)]),
        "nodeSelector": maybe(rng, json!([{"role": "a"}, {"zone": "b"}])),
        "tolerations": maybe(rng, json!([[{"operator": "Exists"}]])),
        "serviceAccountName": maybe(rng, json!(["one", "two"])),
        "securityContext": maybe(rng, json!([{"runAsUser": 1}])),
        "dnsConfig": maybe(rng, json!([{"searches": ["example.org"]}])),
    });
    let (field, other) = if kind == "Deployment" { ("strategy", "Recreate") } else { ("updateStrategy", "OnDelete") };
    let tuned = if kind == "StatefulSet" { json!({"partition": 1}) } else { json!({"maxUnavailable": 2}) };
    let strategy = maybe(rng, json!([{"type": other}, {"type": "RollingUpdate", "rollingUpdate": tuned}]));
    let annotations = maybe(rng, json!([{"ours": "1"}, {"also": "2"}]));
    merged(
        &case.workload(kind, name, pod),
        json!({"spec": {field: strategy, "template": {"metadata": {"annotations": annotations}}}}),
    )
}

/// Something that somebody else adds on purpose.
#[derive(Clone, Debug)]
pub struct Addition {
    pub manager: &'static str,
    /// A strategic merge patch, and an apply configuration too.
    pub patch: Value,
    /// It goes with this container, should a release drop that.
    pub container: Option<&'static str>,
}

pub fn addition(rng: &mut Rng, kind: &str) -> Addition {
    let own = |manager, patch| Addition { manager, patch, container: None };
    let inside = |manager, name, fields| Addition {
        manager,
        patch: in_pod(json!({"containers": [named(name, fields)]})),
        container: Some(name),
    };
    match rng.usize(..9) {
        0 => own("injector", in_pod(json!({"containers": [{"name": "sidecar", "image": "example.org/sidecar:1"}]}))),
        1 => own(
            "mesh",
            in_pod(
                json!({"initContainers": [{"name": "mesh", "image": "example.org/mesh:1"}], "volumes": [{"name": "mesh", "emptyDir": {}}]}),
            ),
        ),
        2 if kind != "DaemonSet" => own("kubectl", json!({"spec": {"replicas": 5}})),
        2 | 3 => own(
            "kubectl-rollout",
            json!({"spec": {"template": {"metadata": {"annotations": {"restartedAt": "noon"}}}}}),
        ),
        4 => inside("kubectl-set", "main", json!({"env": [{"name": "HTTPS_PROXY", "value": "proxy"}]})),
        5 => inside("kubectl-set", "worker", json!({"env": [{"name": "DEBUG", "value": "1"}]})),
        6 => inside("kubectl-edit", "main", json!({"resources": {"limits": {"memory": "128Mi"}}})),
        7 => inside("kubectl-edit", "main", json!({"securityContext": {"runAsGroup": 7}})),
        _ => own("kubectl", in_pod(json!({"priorityClassName": "theirs"}))),
    }
}

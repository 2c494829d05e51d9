//! Many Nodes with a DaemonSet's pod on each, written straight into etcd. No controller runs, so the caller says how far
//! a rollout has come.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{Addon, Case, Options, merged, reference, sha256, until};

const LONG_AGO: &str = "2024-01-01T00:00:00Z";

pub struct Fleet {
    pub case: Case,
    nodes: usize,
    stop: Arc<AtomicBool>,
    observer: Option<JoinHandle<()>>,
}

impl Fleet {
    /// A cluster of its own, in which release 1 is installed and runs on all `nodes`.
    pub fn start(nodes: usize) -> Self {
        let case = Case::private(Options::default());
        let mut fleet = Self { case, nodes, stop: Arc::default(), observer: None };
        fleet.case.release(fleet.release(1, "settings"));
        fleet.case.cluster.plant_all(&(0..nodes).map(|number| node(number, LONG_AGO)).collect::<Vec<_>>());
        fleet.update(nodes, 0);
        let (api, set, stop) = (fleet.case.api.clone(), fleet.daemon_set(1, ""), fleet.stop.clone());
        fleet.observer = Some(thread::spawn(move || {
            while !stop.load(Ordering::Relaxed) {
                let live = api.live(&set);
                let generation = &live["metadata"]["generation"];
                if live["status"]["observedGeneration"] != *generation {
                    api.set_status(&set, json!({"observedGeneration": generation, "updatedNumberScheduled": 0}));
                }
                thread::sleep(Duration::from_millis(50));
            }
        }));
        fleet
    }

    pub fn node_name(number: usize) -> String {
        format!("node-{number:05}")
    }

    /// A DaemonSet with this image tag, and the ConfigMap `settings` that it mounts.
    pub fn release(&self, tag: usize, settings: &str) -> Addon {
        self.case
            .addon(&[&self.daemon_set(tag, settings), &self.case.config_map(settings, "1")])
            .pruning(&["ConfigMap"])
    }

    /// It is as large as a small network addon's.
    pub fn daemon_set(&self, tag: usize, settings: &str) -> Value {
        let each = |count, item: &dyn Fn(usize) -> Value| (0..count).map(item).collect::<Vec<_>>();
        let mut volumes = each(8, &|n| json!({"name": format!("host-{n}"), "hostPath": {"path": format!("/run/{n}")}}));
        volumes.push(json!({"name": "settings", "configMap": {"name": settings}}));
        let container = json!({
            "name": "main", "image": format!("example.org/agent:{tag}"), "readinessProbe": {"tcpSocket": {"port": 80}},
            "env": each(20, &|n| json!({"name": format!("AGENT_OPTION_{n}"), "value": "enabled"})),
            "volumeMounts": each(8, &|n| json!({"name": format!("host-{n}"), "mountPath": format!("/host/{n}")})),
        });
        self.case.workload("DaemonSet", "agent", json!({"containers": [container], "volumes": volumes}))
    }

    /// Gives the first `updated` Nodes a pod of the present template. The last `starting` of those are not ready yet.
    pub fn update(&self, updated: usize, starting: usize) {
        let live = self.observed();
        let pods: Vec<_> = (0..updated).map(|number| pod(&live, number, number + starting < updated)).collect();
        self.case.cluster.plant_all(&pods);
        if let Some((_, last)) = pods.last() {
            let uid = &last["metadata"]["uid"];
            let path = format!("{}?resourceVersion=0", self.case.api.path(last));
            let is_served = || self.case.api.try_call("GET", &path, None).is_ok_and(|it| it["metadata"]["uid"] == *uid);
            until("the API server has the pods", is_served);
        }
        let (all, ready) = (self.nodes, self.nodes - starting);
        let status = json!({
            "observedGeneration": live["metadata"]["generation"], "desiredNumberScheduled": all, "currentNumberScheduled": all,
            "updatedNumberScheduled": updated, "numberReady": ready, "numberAvailable": ready,
        });
        self.case.api.set_status(&live, status);
    }

    /// Adds a Node that has joined just now.
    pub fn join(&mut self) {
        self.case.cluster.plant_all(&[node(self.nodes, &now())]);
        self.nodes += 1;
    }

    fn observed(&self) -> Value {
        let live = || self.case.api.live(&self.daemon_set(1, ""));
        let is_observed = |live: Value| live["status"]["observedGeneration"] == live["metadata"]["generation"];
        until("the DaemonSet is observed", || self.observer.is_none() || is_observed(live()));
        live()
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let _ = self.observer.take().map(JoinHandle::join);
    }
}

fn now() -> String {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap().to_string()
}

/// About 10 KB, as a cloud's Node takes.
fn node(number: usize, created: &str) -> (String, Value) {
    let name = Fleet::node_name(number);
    let mut labels: Map<_, _> = (0..20).map(|n| (format!("topology.example.org/label-{n}"), json!("zone-a"))).collect();
    labels.extend([("kubernetes.io/os".into(), json!("linux")), ("kubernetes.io/arch".into(), json!("amd64"))]);
    let image = |n| {
        let name = format!("registry.example.org/team/service-{n}");
        json!({"names": [format!("{name}@sha256:{}", sha256(&name)), format!("{name}:v1.{n}")], "sizeBytes": 100_000_000})
    };
    let status = json!({
        "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": created}],
        "images": (0..40).map(image).collect::<Vec<_>>(),
    });
    let node = merged(&reference("v1", "Node", "", &name), json!({"metadata": {"labels": labels}, "status": status}));
    (format!("/registry/minions/{name}"), as_stored(node, created))
}

fn pod(set: &Value, number: usize, is_ready: bool) -> (String, Value) {
    let (metadata, name) = (&set["metadata"], format!("agent-{number:05}"));
    let namespace = metadata["namespace"].as_str().unwrap();
    let generation = &metadata["annotations"]["deprecated.daemonset.template.generation"];
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": metadata["uid"], "controller": true});
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
    let own = json!({
        "metadata": {"labels": {"pod-template-generation": generation}, "ownerReferences": [owner]},
        "spec": {"nodeName": Fleet::node_name(number)},
        "status": {"phase": if is_ready { "Running" } else { "Pending" }, "conditions": [ready]},
    });
    let pod = merged(&merged(&set["spec"]["template"], reference("v1", "Pod", namespace, &name)), own);
    (format!("/registry/pods/{namespace}/{name}"), as_stored(pod, &if is_ready { LONG_AGO.into() } else { now() }))
}

/// With the metadata that the API server would add. The managedFields are a large part of a real object.
fn as_stored(object: Value, created: &str) -> Value {
    fn fields(value: &Value) -> Value {
        let key = |item: &Value| Some(format!("k:{}", json!({"name": item.get("name")?})));
        let named = value.as_object().into_iter().flatten().map(|(name, it)| (format!("f:{name}"), fields(it)));
        let keyed = value.as_array().into_iter().flatten().filter_map(|it| Some((key(it)?, fields(it))));
        Value::Object(named.chain(keyed).collect())
    }
    let entry = json!({
        "manager": "kubelet", "operation": "Update", "apiVersion": "v1", "time": created, "fieldsType": "FieldsV1",
        "fieldsV1": fields(&object),
    });
    let uid = &sha256(format!("{object}{created}"))[..32];
    merged(&object, json!({"metadata": {"uid": uid, "creationTimestamp": created, "managedFields": [entry]}}))
}

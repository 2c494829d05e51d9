//! A cluster with the real workload controllers and three nodes, where the test stands in for scheduler and kubelets.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::{Value, json};

use crate::lab::{Api, Borrowed, Case, Options, Pool, until};

const NODES: [(&str, &str); 3] = [("linux-1", "linux"), ("linux-2", "linux"), ("win-1", "windows")];
const CONTROLLERS: &[&str] = &["daemonset", "deployment", "replicaset", "statefulset", "job", "ttl-after-finished"];

static CLUSTERS: Pool<Case> = Pool::new();

fn cluster() -> Case {
    let case = Case::private(Options { controllers: CONTROLLERS, ..Options::default() });
    for (name, os) in NODES {
        let node = case.add_node(name, json!({"kubernetes.io/os": os}));
        case.api.patch(&node, "test", json!({"spec": {"taints": null}}));
    }
    case
}

type Behaviour = Box<dyn Fn(&Value) -> Value + Send>;

/// A case whose pods run. Until told otherwise, each becomes ready.
pub struct Kubelets {
    case: Case,
    behaviour: Arc<Mutex<Behaviour>>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
    _turn: Option<Borrowed<Case>>,
}

impl Kubelets {
    pub fn start() -> Self {
        let turn = CLUSTERS.borrow(cluster);
        Self::on(turn.sibling(), Some(turn))
    }

    /// In a cluster of its own, which has none of the records and policies that other tests leave.
    pub fn private() -> Self {
        Self::on(cluster(), None)
    }

    fn on(case: Case, turn: Option<Borrowed<Case>>) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let behaviour = Arc::new(Mutex::new(Box::new(|_: &Value| ready()) as Behaviour));
        let (api, stopped, decide) = (case.api.clone(), stop.clone(), behaviour.clone());
        let pods = if turn.is_some() { format!("/api/v1/namespaces/{}/pods", case.ns) } else { "/api/v1/pods".into() };
        let thread = thread::spawn(move || {
            let mut written = HashMap::new();
            while !stopped.load(Ordering::Relaxed) {
                for pod in api.list(&pods) {
                    let status = decide.lock().unwrap()(&pod);
                    tend(&api, &pod, status, &mut written);
                }
                thread::sleep(Duration::from_millis(40));
            }
        });
        Self { case, behaviour, stop, thread: Some(thread), _turn: turn }
    }

    /// From now on, `decide` gives each pod's status.
    pub fn behave(&self, decide: impl Fn(&Value) -> Value + Send + 'static) {
        *self.behaviour.lock().unwrap() = Box::new(decide);
    }

    pub fn pods(&self) -> Vec<Value> {
        self.api.list(&format!("/api/v1/namespaces/{}/pods", self.ns))
    }

    /// Publishes a release of these objects and applies it until it is healthy.
    #[track_caller]
    pub fn roll_out(&self, objects: &[&Value]) -> crate::lab::Addon {
        let release = self.publish(self.addon(objects));
        self.apply(&["--wait", "--timeout=90s", "--settle=0"]);
        release
    }

    #[track_caller]
    pub fn until_a_pod_crashes(&self) {
        until("a pod crashes", || self.pods().iter().any(|pod| pod["status"].to_string().contains("CrashLoopBackOff")));
    }
}

impl Deref for Kubelets {
    type Target = Case;

    fn deref(&self) -> &Case {
        &self.case
    }
}

impl Drop for Kubelets {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
        // A Node that a later test adds would otherwise get a pod of each.
        let _ = self.api.try_call("DELETE", &format!("/apis/apps/v1/namespaces/{}/daemonsets", self.ns), None);
    }
}

/// A pod may be gone by the time of any of these calls, so their failures are left to the next round.
fn tend(api: &Api, pod: &Value, status: Value, written: &mut HashMap<String, Value>) {
    let metadata = &pod["metadata"];
    let (uid, name) = (metadata["uid"].as_str().unwrap(), metadata["name"].as_str().unwrap());
    let path = format!("/api/v1/namespaces/{}/pods/{name}", metadata["namespace"].as_str().unwrap());
    if metadata["deletionTimestamp"].is_string() {
        let _ = api.try_call("DELETE", &path, Some(&json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})));
    } else if pod["spec"]["nodeName"].is_null() && status != unschedulable() {
        let terms = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let node = terms["nodeSelectorTerms"][0]["matchFields"][0]["values"][0].as_str().unwrap_or(NODES[0].0);
        let binding =
            json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": node}});
        let _ = api.try_call("POST", &format!("{path}/binding"), Some(&binding));
    } else if written.get(uid) != Some(&status) {
        let patch = json!({"metadata": {"uid": uid}, "status": status});
        if api.try_call("PATCH", &format!("{path}/status"), Some(&patch)).is_ok() {
            written.insert(uid.into(), status);
        }
    }
}

pub fn image(pod_or_workload: &Value) -> &str {
    let spec = &pod_or_workload["spec"];
    spec.get("template").map_or(spec, |template| &template["spec"])["containers"][0]["image"].as_str().unwrap()
}

/// A pod spec with this image.
pub fn running(image: &str) -> Value {
    json!({"containers": [{"name": "main", "image": image}]})
}

pub fn ready() -> Value {
    let ready = json!([{"type": "Ready", "status": "True"}]);
    json!({"phase": "Running", "conditions": ready, "containerStatuses": null, "initContainerStatuses": null})
}

pub fn ended(phase: &str) -> Value {
    json!({"phase": phase, "conditions": [{"type": "Ready", "status": "False"}]})
}

pub fn unschedulable() -> Value {
    let message = "0/3 nodes have the memory";
    json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}]})
}

/// `list` is `containerStatuses` or `initContainerStatuses`.
pub fn crashing(list: &str, container: &str, message: &str) -> Value {
    json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}], list: [{
        "name": container, "image": "x", "imageID": "x", "ready": false, "restartCount": 3,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"exitCode": 2, "message": message}},
    }]})
}

//! The control plane that tests share, one test at a time.
//!
//! A namespace each is not enough to run side by side: the lock, the records, webhooks and Nodes are cluster-wide, and
//! the lock would queue the tests' writes anyway.

use std::panic;
use std::sync::{Arc, Condvar, LazyLock, Mutex};
use std::thread::{self, ThreadId};
use std::time::Duration;

use serde_json::json;

use super::api::text;
use super::{Api, Cluster, Options, within};

/// A failure to start is kept, so that every test tells its reason.
static CLUSTER: LazyLock<Result<Arc<Cluster>, String>> = LazyLock::new(|| {
    panic::catch_unwind(|| Arc::new(Cluster::start(Options::default())))
        .map_err(|reason| reason.downcast_ref::<String>().cloned().unwrap_or("the control plane did not start".into()))
});

/// Who has the cluster, and how many times over.
static HOLDER: Mutex<Option<(ThreadId, usize)>> = Mutex::new(None);
static RELEASED: Condvar = Condvar::new();

/// The sole use of the shared cluster. A test may take it again while it has it.
pub struct Turn(pub Arc<Cluster>);

impl Turn {
    pub fn take() -> Self {
        let cluster = CLUSTER.clone().unwrap_or_else(|reason| panic!("{reason}"));
        let me = thread::current().id();
        let taken = |holder: &mut Option<(ThreadId, usize)>| holder.is_some_and(|(thread, _)| thread != me);
        RELEASED.wait_while(HOLDER.lock().unwrap(), taken).unwrap().get_or_insert((me, 0)).1 += 1;
        Self(cluster)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut holder = HOLDER.lock().unwrap();
        *holder = holder.filter(|(_, times)| *times > 1).map(|(thread, times)| (thread, times - 1));
        if holder.is_none() {
            tidy(&self.0.api);
            RELEASED.notify_all();
        }
    }
}

/// Removes what the next test could trip over. It may run during a panic, so it ignores failures.
fn tidy(api: &Api) {
    const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    for collection in [
        "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
        "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
        "/apis/apiregistration.k8s.io/v1/apiservices?labelSelector=!kube-aggregator.kubernetes.io/automanaged",
        "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases?fieldSelector=metadata.name=channels",
        "/api/v1/namespaces/kube-system/secrets",
        "/api/v1/namespaces/kube-system/events",
        "/api/v1/namespaces/default/events",
        "/api/v1/nodes",
        CRDS,
    ] {
        let _ = api.try_call("DELETE", collection, None);
    }
    forget_records(api, "kube-system");
    // A group under example.org is one test's own, so nobody has to wait for it to go.
    within(Duration::from_secs(15), || {
        let crds = api.try_call("GET", CRDS, None).unwrap_or_default();
        let mut names = crds["items"].as_array().into_iter().flatten().map(|crd| text(&crd["metadata"]["name"]));
        names.all(|name| name.ends_with(".example.org")).then_some(())
    });
    api.forget_kinds();
}

pub fn forget_records(api: &Api, namespace: &str) {
    let blank = json!({"metadata": {"annotations": null}});
    let _ = api.try_call("PATCH", &format!("/api/v1/namespaces/{namespace}"), Some(&blank));
}

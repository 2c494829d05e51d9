//! The control planes that tests share, each with one test at a time.
//!
//! A namespace each is not enough to run side by side: the lock, the records, webhooks and Nodes are cluster-wide.

use std::cell::RefCell;
use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use serde_json::json;

use super::api::text;
use super::{Api, Cluster, Options, within};

/// Things that are slow to start. It grows to as many as are used at once.
pub struct Pool<T>(Mutex<Vec<T>>);

impl<T> Pool<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn borrow(&'static self, start: impl FnOnce() -> T) -> Borrowed<T> {
        let idle = self.0.lock().unwrap().pop();
        Borrowed { thing: Some(idle.unwrap_or_else(start)), pool: self }
    }
}

/// It goes back to its pool when it is dropped.
pub struct Borrowed<T: 'static> {
    thing: Option<T>,
    pool: &'static Pool<T>,
}

impl<T> Deref for Borrowed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.thing.as_ref().unwrap()
    }
}

impl<T> Drop for Borrowed<T> {
    fn drop(&mut self) {
        self.pool.0.lock().unwrap().extend(self.thing.take());
    }
}

static CLUSTERS: Pool<Arc<Cluster>> = Pool::new();

thread_local! {
    static TURN: RefCell<Weak<Turn>> = const { RefCell::new(Weak::new()) };
}

/// The sole use of a shared cluster.
pub struct Turn(pub Borrowed<Arc<Cluster>>);

impl Turn {
    /// A test that has a turn already gets the same one.
    pub fn take() -> Arc<Self> {
        TURN.with_borrow_mut(|own| {
            let start = || Arc::new(Cluster::start(Options::default()));
            let turn = own.upgrade().unwrap_or_else(|| Arc::new(Self(CLUSTERS.borrow(start))));
            *own = Arc::downgrade(&turn);
            turn
        })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        tidy(&self.0.api);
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

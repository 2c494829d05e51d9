//! What one test works with: a cluster, a namespace, an addon's name and a folder for its channel.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::process::write_file;
use super::shared::{Turn, forget_records};
use super::{Addon, Api, Cluster, Options, Sent, reference, scratch};

/// Its other methods are with their subjects: `objects`, `channel`, `run` and `proxy`.
pub struct Case {
    pub api: Api,
    pub cluster: Arc<Cluster>,
    /// The namespace, such as `case-7`.
    pub ns: String,
    /// The addon, such as `addon-7.example.org`.
    pub name: String,
    /// Where [`Self::apply`] reads the channel: at first, the file that [`Self::publish`] writes.
    pub url: String,
    pub(super) cluster_objects: Mutex<Vec<Value>>,
    dir: TempDir,
    start: u64,
    turn: Option<Arc<Turn>>,
}

impl Case {
    /// Has a shared cluster to itself until dropped. It has no records, lock, Nodes, webhooks or CRDs.
    pub fn new() -> Self {
        let turn = Turn::take();
        Self::on(turn.0.clone(), Some(turn))
    }

    /// Starts a cluster of its own, which takes seconds: for controllers, restarts and long waits.
    pub fn private(options: Options) -> Self {
        Self::on(Arc::new(Cluster::start(options)), None)
    }

    /// Another namespace, addon and folder in the same cluster.
    pub fn sibling(&self) -> Self {
        Self::on(self.cluster.clone(), self.turn.clone())
    }

    fn on(cluster: Arc<Cluster>, turn: Option<Arc<Turn>>) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(1);
        let (number, dir) = (COUNT.fetch_add(1, Ordering::Relaxed), scratch());
        let (ns, name) = (format!("case-{number}"), format!("addon-{number}.example.org"));
        let url = format!("file://{}/channel.yaml", dir.path().display());
        cluster.api.create(&reference("v1", "Namespace", "", &ns), "test");
        let (api, start) = (cluster.api.clone(), cluster.mark());
        Self { api, cluster, ns, name, url, cluster_objects: Mutex::default(), dir, start, turn }
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Writes a file in the case's folder, in one step.
    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir().join(relative);
        write_file(&path, content);
        path
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.cluster.kubeconfig()
    }

    /// The record of this case's addon.
    pub fn record(&self) -> Option<Value> {
        self.record_of("kube-system", &self.name)
    }

    pub fn record_of(&self, namespace: &str, addon: &str) -> Option<Value> {
        self.record_text(namespace, addon).map(|text| serde_json::from_str(&text).unwrap())
    }

    pub fn record_text(&self, namespace: &str, addon: &str) -> Option<String> {
        let holder = self.api.get(&reference("v1", "Namespace", "", namespace))?;
        holder["metadata"]["annotations"][format!("addons.k8s.io/{addon}")].as_str().map(Into::into)
    }

    /// Writes the record of this case's addon, as kOps would.
    pub fn set_record(&self, record: impl ToString) {
        let patch = json!({"metadata": {"annotations": {format!("addons.k8s.io/{}", self.name): record.to_string()}}});
        self.api.patch(&reference("v1", "Namespace", "", "kube-system"), "kops", patch);
    }

    /// Whether the cluster's record names this very release.
    pub fn is_recorded(&self, addon: &Addon) -> bool {
        let record = self.record_of(addon.entry["namespace"].as_str().unwrap_or("kube-system"), addon.name());
        record.is_some_and(|record| ["manifestHash", "id"].iter().all(|field| record[field] == addon.entry[field]))
    }

    /// The live object must be what a first install would give, apart from metadata, status and allocated addresses.
    #[track_caller]
    pub fn assert_fresh(&self, object: &Value) {
        let mut twin = object.clone();
        twin["metadata"]["name"] = format!("{}-twin", object["metadata"]["name"].as_str().unwrap()).into();
        twin["metadata"]["resourceVersion"] = Value::Null;
        let [live, fresh] = [self.api.live(object), self.api.dry_run(&twin).unwrap()].map(|mut object| {
            object.as_object_mut().unwrap().retain(|field, _| field != "metadata" && field != "status");
            if let Some(spec) = object.get_mut("spec").and_then(Value::as_object_mut) {
                spec.retain(|field, _| !field.starts_with("clusterIP"));
            }
            format!("{object:#}\n")
        });
        let diff = similar::TextDiff::from_lines(&fresh, &live);
        assert!(live == fresh, "not as a fresh install:\n{}", diff.unified_diff().header("fresh", "live"));
    }

    /// All that the binary or the library has sent since the case began.
    pub fn requests(&self) -> Vec<Sent> {
        self.cluster.requests_since(self.start)
    }

    pub fn requests_during<T>(&self, action: impl FnOnce() -> T) -> Vec<Sent> {
        let mark = self.cluster.mark();
        action();
        self.cluster.requests_since(mark)
    }

    /// See [`Sent::is_write`].
    pub fn writes_during<T>(&self, action: impl FnOnce() -> T) -> Vec<Sent> {
        self.requests_during(action).into_iter().filter(Sent::is_write).collect()
    }

    /// The writes apart from those to the Secrets in `kube-system`, where a journal notes even a refusal.
    pub fn changes_during<T>(&self, action: impl FnOnce() -> T) -> Vec<Sent> {
        self.writes_during(action).into_iter().filter(|sent| !sent.uri.contains("/kube-system/secrets")).collect()
    }
}

impl Drop for Case {
    /// Namespaces stay, as there is no controller to finish their deletion. Services go, to free their addresses.
    fn drop(&mut self) {
        if self.turn.is_none() {
            return;
        }
        let objects = std::mem::take(self.cluster_objects.get_mut().unwrap());
        let paths = objects.iter().filter_map(|object| self.api.try_path(object).ok());
        for path in paths.chain([format!("/api/v1/namespaces/{}/services", self.ns)]) {
            let _ = self.api.try_call("DELETE", &path, None);
        }
        let namespaces = objects.iter().filter(|object| object["kind"] == "Namespace");
        for name in namespaces.filter_map(|namespace| namespace["metadata"]["name"].as_str()).chain([&*self.ns]) {
            forget_records(&self.api, name);
        }
    }
}

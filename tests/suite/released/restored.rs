//! A cluster with what a released binary wrote.
//!
//! `testdata/released/VERSION/record` tells each addon's history. Release `vN` of the addon `NAME.example.org` has a
//! ConfigMap and an unlabelled Secret `NAME` that hold `vN`, and a ConfigMap `NAME-vN`. It prunes ConfigMaps.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::json::assert_has;
use crate::lab::{Case, Output, forget_records, reference};

pub const NAMESPACE: &str = "released";

/// The shared cluster, with the saved objects in it.
pub struct Restored(pub Case, &'static str);

impl Restored {
    pub fn of(version: &'static str) -> Self {
        let restored = Self(Case::new(), version);
        let api = &restored.0.api;
        for line in std::fs::read_to_string(restored.file("cluster.jsonl")).unwrap().lines() {
            let object: Value = serde_json::from_str(line).unwrap();
            let metadata = &object["metadata"];
            if api.exists(&object) {
                api.patch(&object, "test", json!({"metadata": {"annotations": metadata["annotations"]}}));
            } else {
                api.create(&object, "test");
            }
            // Whoever writes a field becomes its owner, so the saved owners are put back in a second step. With their
            // saved times, the object would be older than itself, as a copy is.
            let mut owners = metadata["managedFields"].clone();
            let created = api.live(&object)["metadata"]["creationTimestamp"].clone();
            owners.as_array_mut().into_iter().flatten().for_each(|owner| owner["time"] = created.clone());
            api.patch(&object, "test", json!({"metadata": {"managedFields": owners}}));
        }
        restored
    }

    fn file(&self, name: &str) -> String {
        format!("{}/testdata/released/{}/{name}", env!("CARGO_MANIFEST_DIR"), self.1)
    }

    pub fn channel(&self) -> String {
        self.file("channel/channel.yaml")
    }

    pub fn run(&self, command: &str, addon: &str, flags: &[&str]) -> Output {
        self.0.call(&[command, &format!("{addon}.example.org")]).args(flags).run()
    }

    #[track_caller]
    pub fn rollback(&self, addon: &str) {
        self.run("rollback", addon, &["--yes"]).succeeds();
    }

    pub fn apply(&self, addon: &str, flags: &[&str]) -> Output {
        let only = format!("--addon={addon}.example.org");
        self.0.call(&["apply", "channel", &self.channel(), "--yes", "--output=json", &only]).args(flags).run()
    }

    #[track_caller]
    pub fn assert_left_alone(&self, addon: &str, report: Value) {
        let apply = || assert_has(&self.apply(addon, &[]).json(), json!({"addons": [report]}));
        let mut writes = self.0.writes_during(apply);
        writes.retain(|sent| sent.resource != "events");
        assert!(writes.is_empty(), "{writes:?}");
    }

    pub fn record(&self, addon: &str) -> Option<Value> {
        let namespace = if addon == "elsewhere" { NAMESPACE } else { "kube-system" };
        self.0.record_of(namespace, &format!("{addon}.example.org"))
    }

    /// The addon's ConfigMaps and Secrets, as `RESOURCE/NAME`.
    pub fn objects(&self, addon: &str) -> Vec<String> {
        let mut found = Vec::new();
        for resource in ["configmaps", "secrets"] {
            let objects = self.0.api.list(&format!("/api/v1/namespaces/{NAMESPACE}/{resource}"));
            let names = objects.iter().map(|object| object["metadata"]["name"].as_str().unwrap());
            found.extend(names.filter(|name| name.starts_with(addon)).map(|name| format!("{resource}/{name}")));
        }
        found
    }

    pub fn revisions(&self, addon: &str) -> Vec<Value> {
        let selector = format!("channels/revision={addon}.example.org");
        self.0.api.list(&format!("/api/v1/namespaces/kube-system/secrets?labelSelector={selector}"))
    }

    /// The record and every object must be those of this release, with nothing left of another.
    #[track_caller]
    pub fn assert_installed(&self, addon: &str, version: &str) {
        let value = |kind| self.0.api.live(&reference("v1", kind, NAMESPACE, addon))["data"]["key"].clone();
        assert_eq!(self.record(addon).unwrap()["id"], version);
        assert_eq!(value("ConfigMap"), version);
        assert_eq!(value("Secret"), BASE64_STANDARD.encode(version));
        let expected = format!("configmaps/{addon} configmaps/{addon}-{version} secrets/{addon}");
        assert_eq!(self.objects(addon).join(" "), expected);
    }
}

impl Drop for Restored {
    /// The case itself clears kube-system.
    fn drop(&mut self) {
        for (root, resource) in [("api/v1", "configmaps"), ("api/v1", "secrets"), ("apis/apps/v1", "daemonsets")] {
            let _ = self.0.api.try_call("DELETE", &format!("/{root}/namespaces/{NAMESPACE}/{resource}"), None);
        }
        let _ = self.0.api.try_call("DELETE", &format!("/api/v1/namespaces/{NAMESPACE}/events"), None);
        forget_records(&self.0.api, NAMESPACE);
    }
}

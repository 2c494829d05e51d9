//! Today's binary on the records, revisions, holds and notes that the released binary wrote.
//!
//! `testdata/released/record` tells each addon's history. Release `vN` of the addon `NAME.example.org` has a ConfigMap
//! and an unlabelled Secret `NAME` that hold `vN`, and a ConfigMap `NAME-vN`. It prunes ConfigMaps and DaemonSets, and
//! asks for a rolling update of the workers.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::json::assert_has;
use crate::lab::{Case, Output, forget_records, merged, reference};

const CLUSTER: &str = include_str!("../../../testdata/released/cluster.jsonl");
const CHANNEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/released/channel/channel.yaml");
const NAMESPACE: &str = "released";

/// The shared cluster, with the saved objects in it.
struct Restored(Case);

impl Restored {
    fn new() -> Self {
        let restored = Self(Case::new());
        let api = &restored.0.api;
        for line in CLUSTER.lines() {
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

    fn run(&self, command: &str, addon: &str, flags: &[&str]) -> Output {
        self.0.call(&[command, &format!("{addon}.example.org")]).args(flags).run()
    }

    #[track_caller]
    fn rollback(&self, addon: &str) {
        self.run("rollback", addon, &["--yes"]).succeeds();
    }

    fn apply(&self, addon: &str, flags: &[&str]) -> Output {
        let only = format!("--addon={addon}.example.org");
        self.0.call(&["apply", "channel", CHANNEL, "--yes", "--output=json", &only]).args(flags).run()
    }

    #[track_caller]
    fn assert_left_alone(&self, addon: &str, report: Value) {
        let apply = || assert_has(&self.apply(addon, &[]).json(), json!({"addons": [report]}));
        let mut writes = self.0.writes_during(apply);
        writes.retain(|sent| sent.resource != "events");
        assert!(writes.is_empty(), "{writes:?}");
    }

    fn record(&self, addon: &str) -> Option<Value> {
        let namespace = if addon == "elsewhere" { NAMESPACE } else { "kube-system" };
        self.0.record_of(namespace, &format!("{addon}.example.org"))
    }

    /// The addon's ConfigMaps and Secrets, as `RESOURCE/NAME`.
    fn objects(&self, addon: &str) -> Vec<String> {
        let mut found = Vec::new();
        for resource in ["configmaps", "secrets"] {
            let objects = self.0.api.list(&format!("/api/v1/namespaces/{NAMESPACE}/{resource}"));
            let names = objects.iter().map(|object| object["metadata"]["name"].as_str().unwrap());
            found.extend(names.filter(|name| name.starts_with(addon)).map(|name| format!("{resource}/{name}")));
        }
        found
    }

    fn revisions(&self, addon: &str) -> Vec<Value> {
        let selector = format!("channels/revision={addon}.example.org");
        self.0.api.list(&format!("/api/v1/namespaces/kube-system/secrets?labelSelector={selector}"))
    }

    /// The record and every object must be those of this release, with nothing left of another.
    #[track_caller]
    fn assert_installed(&self, addon: &str, version: &str) {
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

#[test]
fn status_reads_every_addon_and_writes_nothing() {
    let cluster = Restored::new();
    let addons = [
        ("released", "elsewhere", "current", "healthy", "v2", "v2"),
        ("kube-system", "failed", "skipped", "healthy", "v2", "v3"),
        ("kube-system", "held", "held", "healthy", "v2", "v3"),
        ("kube-system", "history", "current", "healthy", "v4", "v4"),
        ("kube-system", "reverting", "due", "healthy", "v2", "v2"),
        ("kube-system", "skipped", "skipped", "healthy", "v1", "v2"),
        ("kube-system", "upgrading", "due", "progressing", "v2", "v3"),
    ];
    let addons = addons.map(|(namespace, name, state, health, installed, offered)| {
        json!({
            "namespace": namespace, "name": format!("{name}.example.org"), "state": state, "health": health,
            "installed": {"id": installed, "channel": "file:///srv/addons/channel.yaml"}, "offered": {"id": offered},
        })
    });
    let writes = cluster.0.writes_during(|| {
        let status = cluster.0.run(&["status", CHANNEL, "--output=json"]).succeeds().json();
        assert_has(&status, json!({"addons": addons}));
        assert_eq!(status["warnings"], json!([]));
    });
    assert!(writes.is_empty(), "{writes:?}");
}

#[test]
fn rollbacks_walk_through_every_revision_with_its_prune_rules_and_its_rolling_update() {
    let cluster = Restored::new();
    cluster.assert_left_alone("history", json!({"outcome": "current"}));
    let worker = cluster.0.add_node("worker", json!({"node-role.kubernetes.io/node": ""}));
    let master = cluster.0.add_node("master", json!({"node-role.kubernetes.io/control-plane": ""}));
    for version in ["v3", "v2"] {
        cluster.rollback("history");
        cluster.assert_installed("history", version);
        cluster.assert_left_alone("history", json!({"outcome": "skipped"}));
    }
    let is_marked = |node| cluster.0.api.live(node)["metadata"]["annotations"]["kops.k8s.io/needs-update"] == "";
    assert!(is_marked(&worker) && !is_marked(&master));
    cluster.run("rollback", "history", &["--yes"]).fails();
    cluster.assert_installed("history", "v2");
}

/// A revision that the release would split has over 900 KiB that cannot be compressed, which is too much to keep in the
/// repository. So this splits a small one, in the documented way.
#[test]
fn a_revision_in_several_parts_is_joined() {
    let cluster = Restored::new();
    let whole = merged(&cluster.revisions("elsewhere")[0], json!({"apiVersion": "v1", "kind": "Secret"}));
    let metadata = &whole["metadata"];
    let header = metadata["annotations"]["channels/revision"].as_str().unwrap().replace(r#""parts":1"#, r#""parts":3"#);
    let stem = metadata["name"].as_str().unwrap().strip_suffix("-0").unwrap();
    let packed = BASE64_STANDARD.decode(whole["data"]["part"].as_str().unwrap()).unwrap();
    cluster.0.api.delete(&whole);
    for (index, part) in packed.chunks(packed.len().div_ceil(3)).enumerate() {
        let metadata = json!({
            "name": format!("{stem}-{index}"), "annotations": {"channels/revision": header},
            "uid": null, "resourceVersion": null,
        });
        let secret = merged(&whole, json!({"metadata": metadata, "data": {"part": BASE64_STANDARD.encode(part)}}));
        cluster.0.api.create(&secret, "channels");
    }
    assert_eq!(cluster.revisions("elsewhere").len(), 4);
    cluster.rollback("elsewhere");
    cluster.assert_installed("elsewhere", "v1");
}

#[test]
fn a_hold_lasts_until_unhold_and_a_new_revision_follows_the_old_ones() {
    let cluster = Restored::new();
    cluster.assert_left_alone("held", json!({"outcome": "held"}));
    cluster.run("unhold", "held", &[]).succeeds();
    cluster.apply("held", &[]).succeeds();
    cluster.assert_installed("held", "v3");
    for version in ["v2", "v1"] {
        cluster.rollback("held");
        cluster.assert_installed("held", version);
    }
}

#[test]
fn a_release_that_a_person_rolled_back_is_skipped_until_it_is_reapplied() {
    let cluster = Restored::new();
    cluster.assert_left_alone("skipped", json!({"outcome": "skipped", "error": null}));
    cluster.apply("skipped", &["--reapply"]).succeeds();
    cluster.assert_installed("skipped", "v2");
    cluster.assert_left_alone("skipped", json!({"outcome": "current"}));
}

#[test]
fn a_release_that_failed_is_skipped_and_its_failure_is_still_told() {
    let cluster = Restored::new();
    cluster.assert_left_alone("failed", json!({"outcome": "skipped"}));
    cluster.apply("failed", &[]).fails().says("DaemonSet released/failed: not healthy after 1s");
    cluster.assert_installed("failed", "v2");
}

#[test]
fn a_pending_upgrade_is_finished_by_an_apply() {
    let cluster = Restored::new();
    cluster.apply("upgrading", &[]).succeeds();
    cluster.assert_installed("upgrading", "v3");
    cluster.assert_left_alone("upgrading", json!({"outcome": "current"}));
}

#[test]
fn a_pending_upgrade_is_undone_by_a_rollback() {
    let cluster = Restored::new();
    cluster.rollback("upgrading");
    cluster.assert_installed("upgrading", "v2");
    assert!(!cluster.0.api.exists(&reference("apps/v1", "DaemonSet", NAMESPACE, "upgrading")));
    cluster.assert_left_alone("upgrading", json!({"outcome": "skipped"}));
}

#[test]
fn a_pending_rollback_is_finished_by_a_rollback() {
    let cluster = Restored::new();
    cluster.rollback("reverting");
    cluster.assert_installed("reverting", "v1");
    cluster.assert_left_alone("reverting", json!({"outcome": "skipped"}));
}

#[test]
fn a_pending_rollback_is_undone_by_an_apply() {
    let cluster = Restored::new();
    cluster.apply("reverting", &[]).succeeds();
    cluster.assert_installed("reverting", "v2");
    cluster.assert_left_alone("reverting", json!({"outcome": "current"}));
}

#[test]
fn remove_finds_unlabelled_objects_in_the_revision_and_leaves_no_state() {
    let cluster = Restored::new();
    for addon in ["elsewhere", "failed", "held", "history", "skipped"] {
        cluster.run("remove", addon, &["--yes"]).succeeds();
        assert_eq!(cluster.objects(addon), [""; 0]);
        assert!(cluster.revisions(addon).is_empty(), "{addon} still has revisions");
        for namespace in ["kube-system", NAMESPACE] {
            let namespace = cluster.0.api.live(&reference("v1", "Namespace", "", namespace));
            let annotations = namespace["metadata"]["annotations"].to_string();
            assert!(!annotations.contains(&format!("/{addon}.example.org")), "{annotations}");
        }
    }
}

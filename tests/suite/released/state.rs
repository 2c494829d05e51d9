//! Today's binary on the records, revisions, holds and notes that release 0.1.0 wrote. Its addons also prune DaemonSets,
//! and ask for a rolling update of the workers.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::json::assert_has;
use super::restored::{NAMESPACE, Restored};
use crate::lab::{merged, reference};

#[test]
fn status_reads_every_addon_and_writes_nothing() {
    let cluster = Restored::of("0.1.0");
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
        let status = cluster.0.run(&["status", &cluster.channel(), "--output=json"]).succeeds().json();
        assert_has(&status, json!({"addons": addons}));
        assert_eq!(status["warnings"], json!([]));
    });
    assert!(writes.is_empty(), "{writes:?}");
}

#[test]
fn rollbacks_walk_through_every_revision_with_its_prune_rules_and_its_rolling_update() {
    let cluster = Restored::of("0.1.0");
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
    let cluster = Restored::of("0.1.0");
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
    let cluster = Restored::of("0.1.0");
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
    let cluster = Restored::of("0.1.0");
    cluster.assert_left_alone("skipped", json!({"outcome": "skipped", "error": null}));
    cluster.apply("skipped", &["--reapply"]).succeeds();
    cluster.assert_installed("skipped", "v2");
    cluster.assert_left_alone("skipped", json!({"outcome": "current"}));
}

#[test]
fn a_release_that_failed_is_skipped_and_its_failure_is_still_told() {
    let cluster = Restored::of("0.1.0");
    cluster.assert_left_alone("failed", json!({"outcome": "skipped"}));
    cluster.apply("failed", &[]).fails().says("DaemonSet released/failed: not healthy after 1s");
    cluster.assert_installed("failed", "v2");
}

#[test]
fn a_pending_upgrade_is_finished_by_an_apply() {
    let cluster = Restored::of("0.1.0");
    cluster.apply("upgrading", &[]).succeeds();
    cluster.assert_installed("upgrading", "v3");
    cluster.assert_left_alone("upgrading", json!({"outcome": "current"}));
}

#[test]
fn a_pending_upgrade_is_undone_by_a_rollback() {
    let cluster = Restored::of("0.1.0");
    cluster.rollback("upgrading");
    cluster.assert_installed("upgrading", "v2");
    assert!(!cluster.0.api.exists(&reference("apps/v1", "DaemonSet", NAMESPACE, "upgrading")));
    cluster.assert_left_alone("upgrading", json!({"outcome": "skipped"}));
}

#[test]
fn a_pending_rollback_is_finished_by_a_rollback() {
    let cluster = Restored::of("0.1.0");
    cluster.rollback("reverting");
    cluster.assert_installed("reverting", "v1");
    cluster.assert_left_alone("reverting", json!({"outcome": "skipped"}));
}

#[test]
fn a_pending_rollback_is_undone_by_an_apply() {
    let cluster = Restored::of("0.1.0");
    cluster.apply("reverting", &[]).succeeds();
    cluster.assert_installed("reverting", "v2");
    cluster.assert_left_alone("reverting", json!({"outcome": "current"}));
}

#[test]
fn remove_finds_unlabelled_objects_in_the_revision_and_leaves_no_state() {
    let cluster = Restored::of("0.1.0");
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

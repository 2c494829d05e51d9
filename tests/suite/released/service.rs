//! The service's routes, metrics and Events.

use serde_json::json;

use super::json::assert_has;
use crate::lab::{Case, until_some};

/// Publishes an upgrade that needs one repair and prunes one object.
fn offer_upgrade(case: &Case) {
    case.converge(&[&case.config_map("dropped", "1")]);
    case.api.create(&case.config_map("settings", "1"), "kubectl-client-side-apply");
    case.publish(case.addon(&[&case.config_map("settings", "2")]).pruning(&["ConfigMap"]));
}

#[test]
fn routes() {
    let case = Case::new();
    let service = case.serve(&[]);
    let codes = || ["/healthz", "/readyz", "/metrics"].map(|route| service.get(route).0);
    service.wait_passes(1);
    assert_eq!(codes(), [200, 503, 200]);
    case.publish_all(&[]);
    service.wait_ready();
    assert_eq!(codes(), [200, 200, 200]);
}

#[test]
fn metrics_keep_their_names_types_and_labels() {
    let case = Case::new();
    offer_upgrade(&case);
    let service = case.serve(&["--interval=1h"]);
    service.wait_ready();
    let text = service.get("/metrics").1.replace(&case.name, "dns").replace(env!("CARGO_PKG_VERSION"), "VERSION");

    // A further label would change what queries and alerts match, so the labels have to be exactly these.
    let expected = r#"
        # TYPE channels_build_info gauge
        channels_build_info{version="VERSION"} 1
        # TYPE channels_passes counter
        channels_passes_total{result="success"} 1
        channels_passes_total{result="failure"} 0
        # TYPE channels_pass_duration_seconds histogram
        channels_pass_duration_seconds_sum
        channels_pass_duration_seconds_count 1
        channels_pass_duration_seconds_bucket{le="+Inf"} 1
        # TYPE channels_last_success_timestamp_seconds gauge
        channels_last_success_timestamp_seconds
        # TYPE channels_ready gauge
        channels_ready 1
        # TYPE channels_addon_state gauge
        channels_addon_state{addon="dns",state="updated"} 1
        # TYPE channels_addon_failing gauge
        channels_addon_failing{addon="dns"} 0
        # TYPE channels_updates counter
        channels_updates_total{addon="dns"} 1
        # TYPE channels_repairs counter
        channels_repairs_total{addon="dns",reason="predecessor"} 1
        # TYPE channels_prunes counter
        channels_prunes_total{addon="dns"} 1"#;
    for wanted in expected.trim().lines().map(str::trim) {
        let found = text.lines().any(|line| line == wanted || line.starts_with(&format!("{wanted} ")));
        assert!(found, "{wanted} is not in:\n{text}");
    }
}

#[test]
fn events_keep_their_reasons_and_types() {
    let case = Case::new();
    let assert_event = |reason: &str, kind: &str| {
        let find = || case.events(reason).into_iter().find(|event| event["type"] == kind);
        let event = until_some(&format!("a {kind} Event with the reason {reason}"), find);
        assert_has(&event, json!({"involvedObject": {"kind": "Namespace", "name": "kube-system"}}));
    };
    offer_upgrade(&case);
    let mut service = case.serve(&["--drift=report"]);
    assert_event("Updated", "Normal");
    assert_event("Repaired", "Normal");
    case.api.delete(&case.config_map("settings", ""));
    assert_event("Drifted", "Warning");
    service.signal("TERM").wait().succeeds();

    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    assert_event("RolledBack", "Normal");

    case.publish(case.addon(&[&case.config_map("Not_A_Name", "1")]));
    case.try_apply(&[]).fails();
    assert_event("Failed", "Warning");

    case.publish(case.addon(&[&case.workload("DaemonSet", "agent", json!({}))]));
    case.try_apply(&["--rollback-on-failure", "--timeout=100ms"]).fails();
    assert_event("RolledBack", "Warning");
}

//! Readiness, metrics and backing off.

use std::io::Write;
use std::net::TcpStream;

use serde_json::json;

use super::{Gate, broken, maps};
use crate::lab::{Call, Case, until};

#[test]
fn not_ready_before_the_first_pass_ends() {
    let case = Case::new();
    case.publish(maps(&case, 1, "one").1);
    let gate = Gate::at(&case, "map-00");
    let service = case.serve_call(&[]).env("KUBECONFIG", gate.kubeconfig()).serve();
    gate.wait();
    assert_eq!([service.get("/healthz").0, service.get("/readyz").0], [200, 503]);
    gate.open();
    service.wait_ready();
}

#[test]
fn a_failure_shows_with_its_addon_object_and_cause() {
    let case = Case::new();
    case.publish(broken(&case, "1"));
    let service = case.serve(&[]);

    let text = service.wait_unready(&case.name);

    assert!(text.contains(&format!("DaemonSet {}/agent", case.ns)) && text.contains("image: Required value"), "{text}");
    assert_eq!(service.get("/healthz").0, 200);
    assert_eq!(service.metric(&format!(r#"channels_addon_state{{addon="{}",state="failed"}}"#, case.name)), 1.0);
    let gauges = ["channels_addon_failing", "channels_ready", "channels_last_success_timestamp_seconds"];
    assert_eq!(gauges.map(|name| service.metric(name)), [1.0, 0.0, 0.0]);
    assert!(service.metric(r#"channels_passes_total{result="failure"}"#) >= 1.0);
}

#[test]
fn metrics_count_updates_repairs_and_prunes() {
    let case = Case::new();
    let (kept, dropped) = (case.config_map("kept", "one"), case.config_map("dropped", "one"));
    for object in [&kept, &dropped] {
        case.api.create(object, "kubectl-client-side-apply");
    }
    case.publish(case.addon(&[&case.config_map("kept", "two")]).pruning(&["ConfigMap"]));
    let service = case.serve(&[]);
    service.wait_passes(2);

    let counts = ["updates", "repairs", "prunes"]
        .map(|what| service.metric(&format!(r#"channels_{what}_total{{addon="{}""#, case.name)));

    assert_eq!(counts, [1.0; 3]);
    assert_eq!(service.metric(&format!(r#"channels_addon_state{{addon="{}",state="current"}}"#, case.name)), 1.0);
    assert!(service.metric("channels_last_success_timestamp_seconds") > 1e9);
    assert!(service.metric("channels_pass_duration_seconds_count") >= 2.0);
}

#[test]
fn a_broken_addon_backs_off_alone_and_stays_red() {
    let case = Case::new();
    let other = case.sibling();
    case.publish_all(&[]);
    let service = case.serve(&[]);
    service.wait_ready();
    case.publish(broken(&case, "1"));
    service.wait_unready("Required value");
    let successes = service.metric(r#"channels_passes_total{result="success"}"#);

    let sent = case.requests_during(|| service.wait_passes(40));
    let good = maps(&other, 1, "one").1;
    case.publish_all(&[&broken(&case, "1"), &good]);
    until("the other addon is installed", || case.is_recorded(&good));

    let attempts = sent.iter().filter(|sent| sent.resource == "daemonsets" && sent.verb == "patch").count();
    assert!((1..20).contains(&attempts), "{attempts} attempts in 40 passes");
    assert_eq!(service.metric(r#"channels_passes_total{result="success"}"#), successes);
    service.wait_unready("Required value");
}

#[test]
fn a_new_release_of_a_broken_addon_is_tried_at_once() {
    let case = Case::new();
    case.publish_all(&[]);
    let service = case.serve(&[]);
    service.wait_ready();
    case.publish(broken(&case, "1"));
    service.wait_passes(35);

    let fixed = case.publish(maps(&case, 1, "one").1);
    service.wait_passes(1);

    assert!(case.is_recorded(&fixed));
    assert_eq!(service.get("/readyz").0, 200);
}

#[test]
fn a_hold_is_green_and_a_failed_release_that_was_rolled_back_is_red() {
    let case = Case::new();
    let good = case.release(maps(&case, 1, "one").1);
    case.run(&["hold", &case.name]).succeeds();
    case.publish(case.addon(&[&case.workload("DaemonSet", "never-ready", json!({}))]));
    let service = case.serve(&["--rollback-on-failure", "--timeout=300ms"]);
    service.wait_passes(2);
    assert_eq!(service.get("/readyz"), (200, "ok: 1 held\n".into()));

    case.run(&["unhold", &case.name]).succeeds();
    service.wait_unready(&case.name);

    assert!(case.writes_during(|| service.wait_passes(3)).is_empty());
    assert!(service.get("/readyz").0 == 503 && case.is_recorded(&good));
    let events = case.events("RolledBack");
    assert!(events.len() == 1 && events[0]["type"] == "Warning", "{events:?}");
}

#[test]
fn bad_requests_do_not_disturb_the_probes() {
    let service = Call::new(&["serve", "--master=false"]).serve();
    let connect = || TcpStream::connect(service.url.trim_start_matches("http://")).unwrap();
    let _silent: Vec<_> = (0..20).map(|_| connect()).collect();
    connect().write_all(b"\xff\x00 not HTTP\r\n\r\n").unwrap();
    assert_eq!(["/healthz", "/readyz?verbose", "/other"].map(|path| service.get(path).0), [200, 200, 404]);
}

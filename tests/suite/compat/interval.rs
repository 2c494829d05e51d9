//! `--interval`, as the static pod of kOps 1.36 runs it.

use serde_json::json;

use crate::lab::{Case, Running, free_port, until};

/// Starts the loop, and gives a way to ask for its readiness.
fn start(case: &Case, flags: &[&str]) -> (Running, impl Fn() -> Option<u16> + use<>) {
    let address = format!("127.0.0.1:{}", free_port());
    let call = case.call(&["apply", "channel", "--v=4", "--yes", "--listen", &address]).args(flags).args(&[&case.url]);
    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let readiness =
        move || client.get(format!("http://{address}/readyz")).send().ok().map(|reply| reply.status().as_u16());
    (call.start(), readiness)
}

#[test]
fn readiness_follows_the_last_pass() {
    let case = Case::new();
    let (mut pod, readiness) = start(&case, &["--interval=200ms"]);
    until("not ready without a channel", || readiness() == Some(503));

    for (object, status) in [("first", 200), ("Bad_Name", 503), ("mended", 200)] {
        let addon = case.publish(case.addon(&[&case.config_map(object, "x")]));
        until(&format!("{status} after {object}"), || readiness() == Some(status));
        assert_eq!(case.is_recorded(&addon), status == 200);
    }
    pod.signal("TERM").wait().succeeds();
}

#[test]
fn before_the_first_good_pass_it_does_not_wait_for_the_interval() {
    let case = Case::new();
    let addon = case.publish(case.addon(&[&case.config_map("settings", "x")]));
    let (mut pod, readiness) = start(&case, &["--interval=1.5h", "--node-labels=a,b=c", "--node-name=late"]);
    until("the addon is applied", || case.is_recorded(&addon));
    pod.wait_for("no such Node");
    assert_eq!(readiness(), Some(503));

    let node = case.add_node("late", json!({}));

    until("ready", || readiness() == Some(200));
    assert_eq!(case.api.live(&node)["metadata"]["labels"]["b"], "c");
    pod.signal("INT").wait().succeeds();
}

#[test]
fn the_probe_is_by_default_where_kops_looks_for_it() {
    crate::lab::Call::new(&["apply", "channel", "--help"]).run().succeeds().says("127.0.0.1:3986");
}

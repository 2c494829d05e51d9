//! A release that changes nothing but what pods read when they start.

use serde_json::{Value, json};

use super::cluster;
use crate::kubelet::{crashing, ready};
use crate::lab::{Addon, Case, until};
use crate::policy::canary::until_pods_run;
use crate::policy::{clear, set};

fn agent(case: &Case) -> Value {
    let container = json!({"name": "main", "image": "1", "envFrom": [{"secretRef": {"name": "settings"}}]});
    case.workload("DaemonSet", "agent", json!({"containers": [container]}))
}

fn release(case: &Case, mode: &str, unused: &str) -> Addon {
    let settings = case.object("v1", "Secret", "settings", json!({"stringData": {"mode": mode}}));
    case.addon(&[&agent(case), &settings, &case.config_map("unused", unused)])
}

fn template(case: &Case) -> Value {
    case.api.live(&agent(case))["spec"]["template"].take()
}

#[test]
fn diff_the_pass_and_status_say_that_a_restart_is_needed() {
    let case = cluster();
    case.release(release(&case, "on", "1"));
    until_pods_run(&case, ["1"; 3]);
    case.publish(release(&case, "on", "2"));
    case.apply(&[]).never_says("restart");

    set(&case, json!({"canary": {"promote": "manual"}}));
    case.publish(release(&case, "off", "2"));
    case.run(&["diff", &case.url, "--summary"]).says("Pods that will need a restart").says("gets no canary");
    case.apply(&["--wait", "--settle=0"]).says("need a restart").says("gets no canary");
    case.run(&["status", &case.url]).says("need a restart");
    until("a restart ends the note", || {
        case.run(&["restart", &case.name, "--yes"]).succeeds();
        !case.run(&["status", &case.url]).stdout.contains("need a restart")
    });
}

#[test]
fn with_the_policy_the_pods_change_just_when_their_configuration_does() {
    let case = Case::new();
    case.release(release(&case, "on", "1"));
    let first = template(&case);
    set(&case, json!({"restartOnConfigChange": true}));
    case.apply(&["--reapply"]);
    case.release(release(&case, "on", "2"));
    assert_eq!(template(&case), first);

    case.publish(release(&case, "off", "2"));
    case.apply(&[]).never_says("need a restart");
    let second = template(&case);
    assert_ne!(second, first);
    case.run(&["diff", &case.url]).succeeds();
    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    assert_eq!(template(&case), first);

    case.apply(&["--reapply"]);
    case.release(release(&case, "off", "3"));
    clear(&case);
    case.apply(&["--drift=correct"]);
    case.release(release(&case, "off", "4"));
    assert_eq!(template(&case), second);
}

#[test]
fn with_the_policy_bad_configuration_stops_at_its_canary() {
    let case = cluster();
    let good = case.release(release(&case, "on", "1"));
    until_pods_run(&case, ["1"; 3]);
    let first = template(&case);
    set(&case, json!({"restartOnConfigChange": true, "canary": {"soak": "0", "timeout": "1s"}}));
    case.behave(|pod| match pod["metadata"]["annotations"]["channels/config-release"] {
        Value::Null => ready(),
        _ => crashing("containerStatuses", "main", "unknown mode"),
    });
    case.publish(release(&case, "bad", "1"));
    case.try_apply(&["--wait"]).fails().says("unknown mode");
    assert!(case.is_recorded(&good) && template(&case) == first);
    until_pods_run(&case, ["1"; 3]);
}

#[test]
fn a_fix_restarts_the_pods_that_a_failed_upgrade_has_started() {
    let case = Case::new();
    set(&case, json!({"restartOnConfigChange": true}));
    case.release(release(&case, "on", "1"));
    case.publish(release(&case, "bad", "1"));
    case.try_apply(&["--wait", "--timeout=200ms"]).fails();
    let before = template(&case);
    case.release(release(&case, "on", "2"));
    let first = case.api.live(&agent(&case))["metadata"]["generation"].take();
    assert!(template(&case) != before && first == 3, "{first}");
}

//! Windows, approvals and holds with an end. The windows' calendar is tested in `src/policy`.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::{pass, set, status, value_of};
use crate::lab::{Case, until};

/// A window that opens in about twelve hours, and the time of day at which it does.
fn closed_window() -> (Value, String) {
    let hour = (SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() / 3600 + 12) % 24;
    (json!({"window": {"schedule": format!("0 {hour} * * *"), "duration": "1h"}}), format!("T{hour:02}:00:00Z"))
}

#[test]
fn a_window_delays_upgrades_and_drift_correction_but_no_install_or_rollback() {
    let case = Case::new();
    let (window, opening) = closed_window();
    set(&case, window.clone());
    let first = case.converge(&[&case.config_map("a", "1")]);
    case.api.patch(&case.config_map("a", ""), "kubectl-edit", json!({"data": {"key": "edited"}}));
    assert!(case.writes_during(|| case.apply(&["--drift=correct"]).says(&opening)).is_empty());

    let second = case.publish(case.addon(&[&case.config_map("a", "2")]));
    assert!(case.writes_during(|| case.apply(&[]).says(&opening).never_says("No update required")).is_empty());
    let told = status(&case);
    assert_eq!([&told["state"], &told["waiting"]["for"]], ["waiting", "window"]);
    assert!(told["waiting"]["until"].as_str().unwrap().ends_with(&opening), "{told}");
    case.run(&["diff", &case.url]).exits(1);

    set(&case, json!({"window": {"schedule": "* * * * *", "duration": "5m"}}));
    case.release(second);
    set(&case, window);
    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    assert!(case.is_recorded(&first));
}

#[test]
fn an_approval_is_for_one_release_and_opens_the_window() {
    for fields in [json!({"approval": "manual"}), closed_window().0] {
        let case = Case::new();
        let offer = |value| case.publish(case.addon(&[&case.config_map("a", value)]));
        set(&case, fields);
        case.release(offer("1"));
        case.run(&["approve", &case.name, "--yes"]).succeeds().says("Nothing to approve").says("--channel");
        offer("2");
        assert!(case.writes_during(|| case.run(&["approve", &case.name]).succeeds().says("--yes")).is_empty());
        case.run(&["approve", &case.name, "--yes"]).succeeds();
        let third = offer("3");
        assert_eq!(pass(&case)["outcome"], "waiting");
        case.run(&["approve", &case.name, "--yes"]).succeeds();
        case.release(third);
        offer("2");
        assert_eq!(pass(&case)["outcome"], "waiting");

        case.run(&["approve", &case.name, "--yes"]).succeeds();
        for value in ["4", "2"] {
            offer(value);
            assert_eq!(pass(&case)["outcome"], "waiting");
        }
    }
}

#[test]
fn an_upgrade_waits_with_its_dependency_and_others_go_on() {
    let case = Case::new();
    let offer = |value| {
        let addon = |name: &str| case.addon(&[&case.config_map(name, value)]);
        let user = addon("user").with("name", "user").with("dependsOn", json!([case.name]));
        case.publish_all(&[&addon("base"), &user, &addon("other").with("name", "other")]);
        case.apply(&[])
    };
    let values = || ["base", "user", "other"].map(|name| value_of(&case, name));
    set(&case, json!({"approval": "manual"}));
    offer("1");
    offer("2").says("which it depends on");
    assert_eq!(values(), ["1", "1", "2"]);
    case.run(&["approve", &case.name, "--yes"]).succeeds();
    case.apply(&[]);
    assert_eq!(values(), ["2", "2", "2"]);
}

#[test]
fn a_hold_on_all_keeps_new_addons_out_and_is_apart_from_an_addons_own() {
    let case = Case::new();
    let first = case.converge(&[&case.config_map("a", "1")]);
    case.run(&["hold", "--all", "--reason", "year\x1b[2J-end"]).succeeds();
    let new = case.addon(&[&case.config_map("b", "1")]).with("name", "new");
    case.publish_all(&[&case.addon(&[&case.config_map("a", "2")]), &new]);
    assert!(case.writes_during(|| case.apply(&[])).is_empty());
    case.run(&["status", &case.url]).says("-end").never_says("\x1b");
    case.run(&["unhold", &case.name]).succeeds().says("unhold --all");

    case.run(&["hold", &case.name]).succeeds();
    case.run(&["unhold", "--all"]).succeeds();
    case.apply(&[]);
    assert!(case.is_recorded(&first) && case.is_recorded(&new));
}

#[test]
fn a_hold_ends_by_itself() {
    let case = Case::new();
    case.converge(&[&case.config_map("a", "1")]);
    case.publish(case.addon(&[&case.config_map("a", "2")]));
    case.run(&["hold", &case.name, "--until=2001-01-01T00:00:00Z"]).fails().says("later time");
    case.run(&["hold", &case.name, "--until=2999-01-01T01:00:00+01:00", "--reason=audit"]).succeeds();
    assert_eq!(status(&case)["waiting"], json!({"for": "hold", "until": "2999-01-01T00:00:00Z", "reason": "audit"}));
    case.run(&["hold", &case.name, "--until=4s"]).succeeds();
    until("the hold ends", || pass(&case)["outcome"] == "updated");
}

#[test]
fn the_service_stays_ready_and_tells_what_waits() {
    let case = Case::new();
    case.converge(&[&case.config_map("a", "1")]);
    set(&case, json!({"approval": "manual"}));
    let second = case.publish(case.addon(&[&case.config_map("a", "2")]));
    let service = case.serve(&[]);
    let waits_for = |what: &str| format!("channels_addon_waiting{{addon=\"{}\",for=\"{what}\"}} 1", case.name);
    service.wait_ready();
    assert!(service.get("/metrics").1.contains(&waits_for("approval")));
    until("the Event", || case.events("Waiting").iter().any(|event| event["type"] == "Normal"));

    case.run(&["hold", &case.name]).succeeds();
    until("the hold shows", || {
        service.get("/metrics").1.contains(&waits_for("hold")) && case.events("Held").len() == 1
    });
    case.run(&["approve", &case.name, "--yes"]).succeeds().says("is held");
    case.run(&["unhold", &case.name]).succeeds();
    until("it lands", || case.is_recorded(&second) && !service.get("/metrics").1.contains("addon_waiting{"));
}

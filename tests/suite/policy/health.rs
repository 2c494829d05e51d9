//! A wait for health that no pass stays for.

use serde_json::json;

use super::{pass, set, status};
use crate::kubelet::{Kubelets, crashing, image, ready, running};
use crate::lab::{until, until_some};

#[test]
fn a_later_pass_records_a_release_once_it_is_healthy() {
    let case = Kubelets::start();
    let agent = |image| case.workload("DaemonSet", "agent", running(image));
    case.roll_out(&[&agent("1")]);
    set(&case, json!({"health": {"timeout": "1h", "settle": "1s"}}));
    case.behave(|pod| if image(pod) == "2" { json!({"phase": "Pending"}) } else { ready() });
    let second = case.publish(case.addon(&[&agent("2")]));
    case.apply(&[]).says("rolling out");
    assert!(case.writes_during(|| assert_eq!(pass(&case)["outcome"], "rolling-out")).is_empty());
    assert_eq!(status(&case)["state"], "rolling-out");

    let _service = case.serve(&[]);
    until("the Event", || !case.events("RollingOut").is_empty());
    case.behave(|_| ready());
    until("it is recorded", || case.is_recorded(&second));
}

#[test]
fn a_later_pass_rolls_a_release_back_unless_the_policy_says_not_to() {
    for (rollback, expected) in [(true, "1"), (false, "bad")] {
        let case = Kubelets::start();
        let agent = |image| case.workload("DaemonSet", "agent", running(image));
        let first = case.roll_out(&[&agent("1")]);
        set(&case, json!({"health": {"timeout": "1s", "settle": "0", "rollback": rollback}}));
        case.behave(
            |pod| if image(pod) == "bad" { crashing("containerStatuses", "main", "no route") } else { ready() },
        );
        case.publish(case.addon(&[&agent("bad")]));
        assert_eq!(pass(&case)["outcome"], "rolling-out");
        case.until_a_pod_crashes();
        let error = until_some("it fails", || pass(&case)["error"].as_str().map(String::from));
        assert!(error.contains("no route") && case.is_recorded(&first), "{error}");
        assert_eq!(image(&case.api.live(&agent(""))), expected);
        for _ in 0..2 {
            case.try_apply(&[]).fails().says("no route");
        }
        case.behave(|_| ready());
        if !rollback {
            until("it is recorded after all", || pass(&case)["outcome"] == "updated");
        }
    }
}

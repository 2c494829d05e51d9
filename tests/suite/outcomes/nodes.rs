//! Nodes that join, leave or have been broken by an earlier attempt.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use serde_json::json;

use super::by_image;
use crate::kubelet::{Kubelets, image, ready};
use crate::lab::{Fleet, reference, until};
use crate::policy::canary::{agent, reach, release, start, until_pods_run};
use crate::policy::{pass, set};

#[test]
fn one_bad_release_after_another_takes_no_further_node() {
    let case = start(json!({"soak": "0"}));
    // A Node that has run a bad release starts no pod until the fix comes.
    let broken = Arc::new(Mutex::new(BTreeSet::new()));
    let known = broken.clone();
    case.behave(move |pod| {
        let (mut broken, node) = (known.lock().unwrap(), pod["spec"]["nodeName"].to_string());
        if image(pod).starts_with("bad") && pod["spec"]["nodeName"].is_string() {
            broken.insert(node.clone());
        }
        if image(pod) == "1" && broken.contains(&node) { json!({"phase": "Pending"}) } else { by_image(pod) }
    });
    for bad in ["bad-1", "bad-2", "bad-3"] {
        case.publish(release(&case, bad));
        until("its canary pods run", || {
            pass(&case);
            case.pods().iter().filter(|pod| image(pod) == bad && pod["spec"]["nodeName"].is_string()).count() == 2
        });
    }
    assert_eq!(broken.lock().unwrap().len(), 2, "one for each operating system");
    case.behave(|_| ready());
    let fix = case.publish(release(&case, "fix"));
    case.apply(&["--wait", "--settle=0"]);
    assert!(case.is_recorded(&fix));
}

#[test]
fn a_canary_node_that_is_drained_and_goes_silent_says_nothing_of_the_release() {
    let case = Kubelets::private();
    case.roll_out(&[&agent(&case, "1")]);
    set(&case, json!({"canary": {"soak": "1h"}}));
    reach(&case, "soaking");
    let node = reference("v1", "Node", "", "linux-1");
    case.api.patch(&node, "kops", json!({"spec": {"unschedulable": true}}));
    case.api.set_status(
        &node,
        json!({"conditions": [{"type": "Ready", "status": "Unknown", "lastTransitionTime": "2999-01-01T00:00:00Z"}]}),
    );
    until("the canary has moved", || {
        let addon = pass(&case);
        assert_ne!(addon["outcome"], "rolled-back", "{addon}");
        addon["canary"]["nodes"] == json!(["linux-2", "win-1"])
    });
}

#[test]
fn a_pod_on_a_new_node_gets_one_more_timeout() {
    for becomes_ready in [true, false] {
        let mut fleet = Fleet::start(3);
        set(&fleet.case, json!({"health": {"timeout": "4s"}}));
        let second = fleet.case.publish(fleet.release(2, "settings"));
        assert_eq!(pass(&fleet.case)["outcome"], "rolling-out");
        let deadline = crate::journal::head(&fleet.case)["open"]["wait"]["deadline"].as_i64();
        until("the deadline", || Some(k8s_openapi::jiff::Timestamp::now().as_second()) > deadline);
        fleet.join();
        fleet.update(4, 1);
        assert_eq!(pass(&fleet.case)["outcome"], "rolling-out");
        if becomes_ready {
            fleet.update(4, 0);
        } else {
            let extended = crate::journal::head(&fleet.case)["open"]["wait"]["deadline"].as_i64();
            until("the next deadline", || Some(k8s_openapi::jiff::Timestamp::now().as_second() - 1) > extended);
        }
        assert_eq!(pass(&fleet.case)["outcome"], if becomes_ready { "updated" } else { "rolled-back" });
        assert_eq!(fleet.case.is_recorded(&second), becomes_ready);
    }
}

#[test]
fn a_restart_of_one_node_lists_the_pods_of_that_node() {
    let fleet = Fleet::start(3);
    let restart = || fleet.case.run(&["restart", &fleet.case.name, "--node", &Fleet::node_name(1)]).says("agent-00001");
    let listings: Vec<_> = fleet.case.requests_during(restart).into_iter().filter(|it| it.resource == "pods").collect();
    assert!(listings.len() == 1 && listings[0].uri.contains("spec.nodeName"), "{listings:?}");
}

#[test]
fn a_canary_node_that_has_recovered_is_not_chosen_once_it_is_silent() {
    let case = Kubelets::private();
    case.roll_out(&[&agent(&case, "1")]);
    set(&case, json!({"canary": {"soak": "1h"}}));
    reach(&case, "soaking");
    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    until_pods_run(&case, ["1"; 3]);
    // The node controller marks the pod as unready, and leaves what the kubelet has said of its containers.
    let container = json!({"name": "main", "image": "1", "imageID": "1", "ready": true, "restartCount": 0});
    let left = json!({"conditions": [{"type": "Ready", "status": "False"}], "containerStatuses": [container]});
    case.behave(move |pod| if pod["spec"]["nodeName"] == "linux-1" { left.clone() } else { ready() });
    until_pods_run(&case, ["1"; 2]);
    let silence = json!({"conditions": [{"type": "Ready", "status": "Unknown"}]});
    case.api.set_status(&reference("v1", "Node", "", "linux-1"), silence);
    case.publish(release(&case, "3"));
    assert_eq!(pass(&case)["canary"]["nodes"], json!(["linux-2", "win-1"]));
}

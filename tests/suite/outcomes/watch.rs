//! Later passes watch every upgrade.

use serde_json::{Value, json};

use super::cluster;
use crate::journal::head;
use crate::kubelet::{Kubelets, crashing, image, ready, running};
use crate::lab::{Case, Fleet, merged, reference, until};
use crate::policy::canary::{agent, until_pods_run};

const WARNING: &str = "does not work";

fn until_warned(case: &Case, cause: &str) {
    until("a pass warns", || case.apply(&[]).stderr.lines().any(|it| it.contains(WARNING) && it.contains(cause)));
}

fn until_unwatched(case: &Case) {
    until("the watch ends", || {
        case.apply(&["--settle=0"]);
        head(case)["followUp"].is_null()
    });
}

/// Moves the watch's deadline into the past.
fn let_time_pass(case: &Case) {
    let journal =
        case.api.list(&format!("/api/v1/namespaces/kube-system/secrets?labelSelector=channels/journal={}", case.name));
    let header = journal[0]["metadata"]["annotations"]["channels/journal"].as_str().unwrap();
    let header =
        merged(&serde_json::from_str(header).unwrap(), json!({"head": {"followUp": {"watch": {"deadline": 1}}}}));
    let secret = reference("v1", "Secret", "kube-system", journal[0]["metadata"]["name"].as_str().unwrap());
    case.api.patch(&secret, "test", json!({"metadata": {"annotations": {"channels/journal": header.to_string()}}}));
}

#[test]
fn a_crash_loop_is_told_by_every_pass_and_fails_none() {
    let case = cluster();
    case.roll_out(&[&agent(&case, "1")]);
    let bad = case.converge(&[&agent(&case, "bad")]);
    until_warned(&case, "no route");
    let writes = case.writes_during(|| case.apply(&[]).says(WARNING).says("channels rollback"));
    assert!(writes.is_empty() && case.is_recorded(&bad), "{writes:?}");
    assert_eq!(case.events("Unhealthy")[0]["type"], "Warning");

    let service = case.serve(&[]);
    let healthy = || service.metric(&format!("channels_addon_healthy{{addon=\"{}\"}}", case.name));
    service.wait_ready();
    assert_eq!(healthy(), 0.0);
    case.publish(case.addon(&[&agent(&case, "3")]));
    until("the fix is seen", || healthy() == 1.0);
    drop(service);
    until_unwatched(&case);
}

#[test]
fn the_watch_goes_on_when_the_release_has_broken_the_way_to_the_channel() {
    let case = cluster();
    case.roll_out(&[&agent(&case, "1")]);
    case.converge(&[&agent(&case, "bad")]);
    case.until_a_pod_crashes();
    std::fs::remove_file(case.dir().join("channel.yaml")).unwrap();
    until("a pass warns", || case.try_apply(&[]).fails().stderr.contains("no route"));
}

#[test]
fn a_first_install_and_an_upgrade_that_is_healthy_at_once_are_not_watched() {
    let case = Case::new();
    let set = agent(&case, "1");
    case.converge(&[&set]);
    assert!(head(&case)["followUp"].is_null());
    case.api.set_status(&set, json!({"observedGeneration": 1}));
    case.converge(&[&set, &case.config_map("settings", "1")]);
    assert!(head(&case)["followUp"].is_null());
}

#[test]
fn the_watch_ends_when_another_program_records_a_release() {
    let case = Case::new();
    case.converge(&[&agent(&case, "1")]);
    case.converge(&[&agent(&case, "2")]);
    assert!(head(&case)["followUp"].is_object());
    let third = case.publish(case.addon(&[&agent(&case, "3")]));
    case.set_record(json!({"channel": case.url, "manifestHash": third.hash(), "systemGeneration": 1}));
    until_unwatched(&case);
}

#[test]
fn an_on_delete_daemon_set_is_watched_until_its_first_new_pod() {
    let case = cluster();
    let set = |image| merged(&agent(&case, image), json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}));
    let replace_a_pod = |case: &Kubelets, old: &str| {
        case.api.delete(&whole(case.pods().into_iter().find(|it| image(it) == old).unwrap()))
    };
    case.roll_out(&[&set("1")]);
    case.roll_out(&[&set("bad")]);
    case.apply(&[]).never_says(WARNING);
    assert_eq!(head(&case)["followUp"]["watch"]["deadline"], Value::Null);
    replace_a_pod(&case, "1");
    until_warned(&case, "no route");

    case.converge(&[&set("3")]);
    replace_a_pod(&case, "bad");
    until_unwatched(&case);
}

fn whole(pod: Value) -> Value {
    merged(&pod, json!({"apiVersion": "v1", "kind": "Pod"}))
}

#[test]
fn a_rollout_that_stands_still_is_told_after_its_time() {
    let case = cluster();
    let web = |image| case.workload("Deployment", "web", running(image));
    case.roll_out(&[&web("1")]);
    case.behave(|pod| if image(pod) == "2" { json!({"phase": "Pending"}) } else { ready() });
    case.converge(&[&web("2")]);
    until("the new pod is there", || case.pods().len() == 2);
    case.apply(&[]).never_says(WARNING);
    let_time_pass(&case);
    until_warned(&case, "after more than 10 minutes");
    case.behave(|_| ready());
    until_unwatched(&case);
}

#[test]
fn a_pod_on_a_cordoned_node_does_not_keep_the_watch_going() {
    let case = Kubelets::private();
    case.roll_out(&[&agent(&case, "1")]);
    case.api.patch(&reference("v1", "Node", "", "win-1"), "test", json!({"spec": {"unschedulable": true}}));
    let set = merged(&agent(&case, "2"), json!({"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": 3}}}}));
    case.behave(|pod| if pod["spec"]["nodeName"] == "win-1" { json!({"phase": "Pending"}) } else { ready() });
    case.converge(&[&set]);
    until_pods_run(&case, ["2", "2"]);
    until_unwatched(&case);
}

#[test]
fn a_long_rollout_is_in_time_while_it_advances_and_a_look_at_it_reads_few_pods() {
    let fleet = Fleet::start(200);
    let case = &fleet.case;
    case.release(fleet.release(2, "renamed"));
    fleet.update(100, 1);
    let_time_pass(case);
    case.apply(&[]).never_says(WARNING);

    let requests = case.requests_during(|| case.apply(&[]));
    let listings = requests.iter().filter(|sent| sent.verb == "list" && sent.resource != "replicasets");
    for sent in listings.filter(|sent| sent.resource != "events") {
        let is_small =
            sent.uri.contains("limit=10&") || sent.uri.ends_with("limit=10") || sent.uri.ends_with("limit=20");
        assert!(is_small || sent.resource == "secrets" && sent.uri.contains("resourceVersion=0"), "{}", sent.uri);
    }
    assert!(requests.len() < 15 && !requests.iter().any(|sent| sent.is_write()), "{requests:#?}");

    let_time_pass(case);
    case.apply(&[]).says(WARNING).says("100 of 200 pods are updated");
}

#[test]
fn old_pods_that_nothing_replaces_count_if_they_break_after_the_upgrade() {
    for kind in ["DaemonSet", "StatefulSet"] {
        let case = cluster();
        let on_delete = json!({"spec": {"updateStrategy": {"type": "OnDelete"}}});
        let set = |image| merged(&case.workload(kind, "agent", running(image)), on_delete.clone());
        case.roll_out(&[&set("1")]);
        case.roll_out(&[&set("2")]);
        case.apply(&[]).never_says(WARNING);
        case.behave(|_| crashing("containerStatuses", "main", "unknown option"));
        until_warned(&case, "unknown option");
    }
}

#[test]
fn a_daemon_set_that_loses_all_its_pods_does_not_work() {
    let case = cluster();
    case.roll_out(&[&agent(&case, "1")]);
    let misspelt = json!({"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/os": "Linux"}}}}});
    case.converge(&[&merged(&agent(&case, "1"), misspelt)]);
    until_warned(&case, "now fit no Node");
}

#[test]
fn a_crash_counts_on_a_cordoned_node() {
    let case = Kubelets::private();
    case.roll_out(&[&agent(&case, "1")]);
    case.api.patch(&reference("v1", "Node", "", "win-1"), "test", json!({"spec": {"unschedulable": true}}));
    let set = merged(&agent(&case, "2"), json!({"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": 3}}}}));
    let crash = || crashing("containerStatuses", "main", "no route");
    case.behave(move |pod| if pod["spec"]["nodeName"] == "win-1" && image(pod) == "2" { crash() } else { ready() });
    case.converge(&[&set]);
    until_pods_run(&case, ["2", "2"]);
    until_warned(&case, "no route");
}

//! Canaries, under the real DaemonSet controller.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{pass, set, status};
use crate::kubelet::{Kubelets, crashing, image, ready, running};
use crate::lab::{Addon, Case, Fault, Reply, merged, until, until_some};
use crate::signatures::{TRUST, channel_file, sign};

pub fn agent(case: &Case, image: &str) -> Value {
    case.workload("DaemonSet", "agent", running(image))
}

/// Only release 1 has the ConfigMap `dropped`.
pub fn release(case: &Case, image: &str) -> Addon {
    let map = case.config_map(if image == "1" { "dropped" } else { "added" }, "1");
    case.addon(&[&agent(case, image), &map]).pruning(&["ConfigMap"])
}

/// Release 1 runs on the three Nodes, and the policy has this canary. The image `bad` crashes on Windows alone.
pub fn start(canary: Value) -> Kubelets {
    let case = Kubelets::start();
    case.release(release(&case, "1"));
    until_pods_run(&case, ["1", "1", "1"]);
    set(&case, json!({"canary": canary}));
    case.behave(|pod| match (image(pod), pod["spec"]["nodeName"].as_str()) {
        ("bad", Some("win-1")) => crashing("containerStatuses", "main", "no path"),
        _ => ready(),
    });
    case
}

/// By the names of their Nodes: `linux-1`, `linux-2` and `win-1`.
pub fn pods(case: &Kubelets) -> Vec<Value> {
    let staying = case.pods().into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    let by_node: BTreeMap<_, _> = staying.map(|pod| (pod["spec"]["nodeName"].to_string(), pod)).collect();
    by_node.into_values().collect()
}

#[track_caller]
pub fn until_pods_run<const N: usize>(case: &Kubelets, images: [&str; N]) {
    let is_ready = |pod: &&Value| {
        pod["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|it| it["type"] == "Ready" && it["status"] == "True")
    };
    until(&format!("the pods run {images:?}"), || pods(case).iter().filter(is_ready).map(image).eq(images));
}

pub fn strategy(case: &Case) -> Value {
    case.api.live(&agent(case, ""))["spec"]["updateStrategy"]["type"].take()
}

/// Offers release 2, and makes passes until its canary is in `stage`.
pub fn reach(case: &Kubelets, stage: &str) -> Addon {
    let second = case.publish(release(case, "2"));
    until(stage, || pass(case)["canary"]["stage"] == stage);
    until_pods_run(case, ["2", "1", "2"]);
    second
}

#[track_caller]
pub fn assert_settles_on(case: &Kubelets, image: &str) {
    assert!(case.is_recorded(&release(case, image)));
    case.assert_fresh(&agent(case, image));
    until_pods_run(case, [image; 3]);
    assert_eq!(case.api.exists(&case.config_map("dropped", "")), image == "1");
}

/// Begins the offered release, and cuts its time short once a pod has crashed. It gives the error.
fn until_it_fails(case: &Kubelets) -> String {
    case.apply(&[]);
    until_pods_run(case, ["bad", "1"]);
    case.until_a_pod_crashes();
    set(case, json!({"canary": {"timeout": "1s"}}));
    until_some("it fails", || pass(case)["error"].as_str().map(String::from))
}

#[test]
fn a_good_release_runs_on_one_node_of_each_system_and_then_on_all() {
    let case = start(json!({"soak": "1s", "promote": "manual"}));
    reach(&case, "awaiting-promotion");
    let uids = || pods(&case).iter().map(|pod| pod["metadata"]["uid"].clone()).step_by(2).collect::<Vec<_>>();
    let canaries = uids();
    assert_eq!(strategy(&case), "OnDelete");
    assert!(case.api.exists(&case.config_map("dropped", "")) && case.is_recorded(&release(&case, "1")));
    assert!(case.writes_during(|| case.apply(&["--drift=correct"])).is_empty());
    assert_eq!(status(&case)["canary"]["nodes"], json!(["linux-1", "win-1"]));

    case.run(&["approve", &case.name, "--yes"]).succeeds().says("Promoted");
    case.apply(&[]);
    assert_settles_on(&case, "2");
    assert_eq!(uids(), canaries);
}

#[test]
fn a_controller_that_is_some_seconds_behind_is_waited_for() {
    let case = start(json!({"soak": "1s"}));
    case.publish(release(&case, "2"));
    let (api, agent) = (case.api.clone(), agent(&case, "2"));
    let mut written = None;
    let proxy = case.proxy(move |request| {
        let is_about_agent = request.path().ends_with("/daemonsets/agent");
        if is_about_agent && request.is_write() {
            written.get_or_insert_with(Instant::now);
        }
        let is_behind = written.is_some_and(|time| time.elapsed() < Duration::from_secs(7));
        (is_about_agent && request.method == "GET" && is_behind).then(|| {
            let unobserved = merged(&api.live(&agent), json!({"status": {"observedGeneration": 1}}));
            Fault::Reply(Reply::ok(unobserved.to_string()))
        })
    });
    case.apply_call(&["--wait"]).env("KUBECONFIG", &proxy.kubeconfig).run().succeeds();
    assert_settles_on(&case, "2");
}

#[test]
fn a_release_that_fails_on_windows_stops_there_and_is_undone() {
    let case = start(json!({}));
    let spared = pods(&case)[1]["metadata"]["uid"].clone();
    case.publish(release(&case, "bad"));
    let error = until_it_fails(&case);
    assert!(error.contains("win-1 (windows)") && error.contains("no path"), "{error}");
    assert_settles_on(&case, "1");
    assert_eq!(pods(&case)[1]["metadata"]["uid"], spared);
    assert!(case.writes_during(|| case.try_apply(&[]).fails()).is_empty());
}

#[test]
fn a_canary_that_the_key_did_not_sign_is_taken_back() {
    let case = start(json!({"soak": "1h"}));
    reach(&case, "soaking");
    case.publish_all(&[]);
    sign(case.dir(), "ours", channel_file(&case));
    case.apply(&[TRUST]).says("the key has not signed it");
    assert_settles_on(&case, "1");
}

#[test]
fn a_restart_between_two_passes_fails_the_soak() {
    let case = start(json!({"soak": "1h"}));
    reach(&case, "soaking");
    let restarted = json!([{"name": "main", "image": "x", "imageID": "x", "ready": true, "restartCount": 1}]);
    case.api.set_status(
        &merged(&pods(&case)[0], json!({"apiVersion": "v1", "kind": "Pod"})),
        json!({"containerStatuses": restarted}),
    );
    case.try_apply(&[]).fails().says("restarted");
    assert_settles_on(&case, "1");
}

#[test]
fn with_wait_one_command_goes_through_the_canary_and_the_rollout() {
    let case = start(json!({"soak": "1s", "nodeSelector": "kubernetes.io/os=linux"}));
    case.publish(release(&case, "2"));
    case.apply(&["--wait", "--settle=0"]).says("untried on windows");
    assert!(pods(&case).iter().all(|pod| image(pod) == "2"));
    assert_settles_on(&case, "2");
}

#[test]
fn a_release_that_would_leave_all_its_nodes_is_refused() {
    let case = start(json!({}));
    let slip = json!({"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/os": "Linux"}}}}});
    case.publish(case.addon(&[&merged(&agent(&case, "2"), slip)]));
    assert!(case.changes_during(|| case.try_apply(&[]).fails().says("on none of the Nodes")).is_empty());
}

#[test]
fn a_daemon_set_that_is_on_delete_anyway_keeps_its_other_pods() {
    let case = start(json!({"soak": "0"}));
    let offer = |image| {
        let on_delete = merged(&agent(&case, image), json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}));
        case.publish(case.addon(&[&on_delete]));
    };
    offer("2");
    case.apply(&["--wait", "--settle=0"]);
    until_pods_run(&case, ["2", "1", "2"]);
    offer("bad");
    until_it_fails(&case);
    until_pods_run(&case, ["2", "1", "2"]);
    assert_eq!(strategy(&case), "OnDelete");
}

#[test]
fn no_pod_is_touched_if_the_template_stays_or_no_node_is_selected() {
    let case = start(json!({"nodeSelector": "pool=test"}));
    case.publish(release(&case, "2"));
    assert!(case.changes_during(|| case.try_apply(&[]).fails().says("matches no Node")).is_empty());
    case.run(&["diff", &case.url]).exits(2);
    case.converge(&[&agent(&case, "1"), &case.config_map("settings", "new")]);
    assert!(case.requests().iter().all(|sent| !sent.is_write() || sent.resource != "pods"));
}

#[test]
fn the_service_is_unready_until_the_canary_ends() {
    let case = start(json!({"soak": "1h"}));
    let second = case.publish(release(&case, "2"));
    let service = case.serve(&[]);
    service.wait_unready("stay ready until");
    assert_eq!(service.metric(&format!("channels_addon_canary{{addon=\"{}\",stage=\"soaking\"}}", case.name)), 1.0);
    until("the Event", || !case.events("Canary").is_empty());
    case.run(&["approve", &case.name, "--yes"]).succeeds();
    service.wait_ready();
    assert!(case.is_recorded(&second));
}

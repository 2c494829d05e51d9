//! `--wait` and `--rollback-on-failure`, against the real workload controllers.

use std::collections::HashMap;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::kubelet::{Kubelets, crashing, ended, image, ready, running, unschedulable};
use crate::lab::{merged, until};

/// For a rollout that is to fail: long enough for a busy machine to have started the pods.
const SHORT: &str = "--timeout=6s";

fn crashes_on_windows(pod: &Value) -> Value {
    if image(pod) == "bad" && pod["spec"]["nodeName"] == "win-1" {
        return crashing("containerStatuses", "main", "panic: no path C:\\k\u{1b}[2J\ngoroutine 1");
    }
    ready()
}

#[test]
fn waits_until_every_kind_of_workload_has_rolled_out() {
    let case = Kubelets::start();
    for version in ["one", "two"] {
        let [daemons, deployment, set] = ["DaemonSet", "Deployment", "StatefulSet"]
            .map(|kind| case.workload(kind, &kind.to_lowercase(), running(version)));
        let [deployment, set] = [deployment, set].map(|workload| merged(&workload, json!({"spec": {"replicas": 2}})));
        let release = case.roll_out(&[&daemons, &deployment, &set]);

        let pods: Vec<_> =
            case.pods().into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).collect();
        assert_eq!(pods.len(), 7);
        assert!(pods.iter().all(|pod| image(pod) == version && pod["status"]["conditions"][0]["status"] == "True"));
        assert!(case.is_recorded(&release));
    }
}

#[test]
fn a_crash_on_windows_alone_is_explained_and_rolled_back() {
    let case = Kubelets::start();
    case.behave(crashes_on_windows);
    let proxy = |image| case.workload("DaemonSet", "proxy", running(image));
    let good = case.roll_out(&[&proxy("good")]);
    case.publish(case.addon(&[&proxy("bad")]));

    let output = case.try_apply(&["--wait", SHORT, "--rollback-on-failure"]).fails();
    output
        .says("pod proxy-")
        .says("on node win-1 (windows): container main: CrashLoopBackOff")
        .says("panic: no path")
        .never_says("\u{1b}");
    assert_eq!(image(&case.api.live(&proxy(""))), "good");
    assert!(case.is_recorded(&good));

    let again =
        case.writes_during(|| case.try_apply(&["--wait", SHORT, "--rollback-on-failure"]).fails().says("win-1"));
    assert!(again.is_empty(), "{again:?}");
    let fixed = case.roll_out(&[&proxy("fixed")]);
    assert!(case.is_recorded(&fixed));
}

#[test]
fn without_rollback_a_failed_release_stays_unrecorded_until_it_is_healthy() {
    let case = Kubelets::start();
    let spec = |image| merged(&running(image), json!({"initContainers": [{"name": "install-cni", "image": "cni"}]}));
    let agent = |image| case.workload("DaemonSet", "agent", spec(image));
    let good = case.roll_out(&[&agent("good")]);
    case.behave(|pod| {
        if image(pod) == "bad" { crashing("initContainerStatuses", "install-cni", "read-only") } else { ready() }
    });
    let bad = case.publish(case.addon(&[&agent("bad")]));

    case.try_apply(&["--wait", SHORT]).fails().says("init container install-cni: CrashLoopBackOff").says("read-only");
    assert_eq!(image(&case.api.live(&agent(""))), "bad");
    assert!(case.is_recorded(&good));

    case.behave(|_| ready());
    case.apply(&["--wait", "--settle=0"]);
    assert!(case.is_recorded(&bad));
}

#[test]
fn pods_that_crash_a_few_times_and_then_run_are_no_failure() {
    let case = Kubelets::start();
    case.behave(crashes_on_windows);
    let release = case.publish(case.addon(&[&case.workload("DaemonSet", "proxy", running("bad"))]));
    let mut install = case.apply_call(&["--wait", "--rollback-on-failure", "--settle=1s"]).start();
    case.until_a_pod_crashes();
    install.wait_for("2 of 3 pods are ready");
    assert!(install.is_running() && case.record().is_none());

    case.behave(|_| ready());
    install.wait().succeeds().never_says("\u{1b}").never_says("\r");
    assert!(case.is_recorded(&release));
}

/// What a kubelet reports of a container without a probe that crashes every 700 ms: ready, nearly always.
fn restarting(since: Timestamp) -> Value {
    let restarts = Timestamp::now().duration_since(since).as_millis() as i64 / 700;
    let started = since + SignedDuration::from_millis(restarts * 700);
    let container = json!({
        "name": "main", "image": "x", "imageID": "x", "ready": true, "restartCount": restarts,
        "state": {"running": {"startedAt": format!("{started:.0}")}},
    });
    merged(&ready(), json!({"containerStatuses": [container]}))
}

#[test]
fn a_crash_loop_without_a_probe_does_not_pass_for_healthy() {
    let case = Kubelets::start();
    let start = Timestamp::now();
    case.behave(move |pod| if image(pod) == "bad" { restarting(start) } else { ready() });
    let proxy = |image| case.workload("DaemonSet", "proxy", running(image));
    let good = case.roll_out(&[&proxy("good")]);
    case.publish(case.addon(&[&proxy("bad")]));

    case.try_apply(&[SHORT, "--settle=2s", "--rollback-on-failure"]).fails().says("does not stay ready");
    assert!(image(&case.api.live(&proxy(""))) == "good" && case.is_recorded(&good));
}

/// A status by the age of the pod, counted from when the kubelet first saw it.
fn by_age(status: impl Fn(&Value, Duration) -> Value + Send + 'static) -> impl Fn(&Value) -> Value + Send + 'static {
    let first_seen = Mutex::new(HashMap::new());
    move |pod| {
        let uid = pod["metadata"]["uid"].to_string();
        status(pod, first_seen.lock().unwrap().entry(uid).or_insert_with(Instant::now).elapsed())
    }
}

#[test]
fn pods_that_are_evicted_while_they_settle_do_not_pass_for_healthy() {
    let case = Kubelets::start();
    case.behave(by_age(|_, age| if age.as_secs() < 1 { ready() } else { ended("Failed") }));
    let release = case.publish(case.addon(&[&case.workload("DaemonSet", "proxy", running("greedy"))]));
    case.try_apply(&["--wait", SHORT, "--settle=4s"]).fails().says("not healthy after");
    assert!(!case.is_recorded(&release));
}

#[test]
fn a_workload_that_breaks_while_another_settles_fails_the_wait() {
    let case = Kubelets::start();
    case.behave(by_age(|pod, age| {
        if image(pod) == "bad" && age.as_secs() >= 2 { crashing("containerStatuses", "main", "oops") } else { ready() }
    }));
    let probed =
        json!({"containers": [{"name": "main", "image": "bad", "readinessProbe": {"tcpSocket": {"port": 80}}}]});
    let (web, proxy) =
        (case.workload("Deployment", "web", probed), case.workload("DaemonSet", "proxy", running("good")));
    case.publish(case.addon(&[&web, &proxy]));
    case.try_apply(&["--wait", "--timeout=6s", "--settle=6s"]).fails().says("oops");
}

#[test]
fn a_pod_that_is_added_after_the_deadline_gets_time_to_settle() {
    let case = Kubelets::start();
    let web = |image| case.workload("Deployment", "web", running(image));
    case.roll_out(&[&web("one")]);
    crate::policy::set(&case, json!({"health": {"timeout": "3s", "settle": "3s"}}));
    let release = case.publish(case.addon(&[&web("two")]));
    case.apply(&[]);
    sleep(Duration::from_secs(7));
    case.api.try_patch(&web(""), "/scale", "merge", "autoscaler", &json!({"spec": {"replicas": 2}})).unwrap();
    until("both pods are available", || case.api.live(&web(""))["status"]["availableReplicas"] == 2);

    until("the release is recorded", || {
        case.apply(&[]);
        case.is_recorded(&release)
    });
}

#[test]
fn a_pod_that_does_not_start_on_a_cordoned_node_does_not_count_against_a_release() {
    let case = Kubelets::start();
    case.behave(|pod| if pod["spec"]["nodeName"] == "win-1" { json!({"phase": "Pending"}) } else { ready() });
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "win-1"}});
    let release = case.publish(case.addon(&[&case.workload("DaemonSet", "proxy", running("bad"))]));
    case.api.patch(&node, "test", json!({"spec": {"unschedulable": true}}));
    let output = case.try_apply(&["--wait", "--timeout=60s", "--settle=1s"]);
    case.api.patch(&node, "test", json!({"spec": {"unschedulable": null}}));
    output.succeeds();
    assert!(case.is_recorded(&release));
}

#[test]
fn an_on_delete_daemon_set_does_not_wait_for_pods_that_nobody_replaces() {
    let case = Kubelets::start();
    let on_delete = json!({"spec": {"updateStrategy": {"type": "OnDelete"}}});
    for version in ["one", "two"] {
        case.roll_out(&[&merged(&case.workload("DaemonSet", "agent", running(version)), on_delete.clone())]);
    }
    assert_eq!(case.pods().iter().map(image).collect::<Vec<_>>(), ["one"; 3]);
}

#[test]
fn pods_that_cannot_be_placed_or_created_are_explained() {
    let case = Kubelets::start();
    case.behave(|_| unschedulable());
    let refused = case.workload("Deployment", "refused", json!({"priorityClassName": "no-such-class"}));
    case.publish(case.addon(&[&case.workload("Deployment", "huge", json!({})), &refused]));
    let output = case.try_apply(&["--wait", SHORT]).fails();
    output.says("Unschedulable: 0/3 nodes have the memory").says("FailedCreate").says("no-such-class");
}

fn job(case: &Kubelets, spec: Value) -> Value {
    let template = json!({"spec": merged(&running("migrate"), json!({"restartPolicy": "Never"}))});
    case.object("batch/v1", "Job", "migrate", json!({"spec": merged(&spec, json!({"template": template}))}))
}

#[test]
fn a_job_is_waited_for_until_it_completes_though_it_is_then_cleaned_away() {
    let case = Kubelets::start();
    let job = job(&case, json!({"ttlSecondsAfterFinished": 0}));
    let release = case.publish(case.addon(&[&job]));
    let mut install = case.apply_call(&["--wait"]).start();
    until("the Job runs", || case.api.get(&job).is_some_and(|live| live["status"]["active"] == 1));
    install.wait_for("has not completed");
    assert!(install.is_running());

    case.behave(|_| ended("Succeeded"));
    install.wait().succeeds();
    assert!(case.is_recorded(&release));
    until("the Job is cleaned away", || !case.api.exists(&job));
    assert_eq!(crate::status::of(&case, &[&case.url])["health"], "healthy");
}

#[test]
fn a_failed_job_ends_even_an_endless_wait() {
    let case = Kubelets::start();
    case.behave(|_| ended("Failed"));
    case.publish(case.addon(&[&job(&case, json!({"backoffLimit": 0}))]));
    case.try_apply(&["--wait", "--timeout=2000000h"]).fails().says("BackoffLimitExceeded");
    assert_eq!(case.record(), None);
}

#[test]
fn status_tells_why_an_addon_is_unhealthy() {
    let case = Kubelets::start();
    case.roll_out(&[&case.workload("DaemonSet", "proxy", running("bad"))]);
    assert_eq!(crate::status::of(&case, &[&case.url])["health"], "healthy");

    case.behave(crashes_on_windows);
    until("the addon is unhealthy", || crate::status::of(&case, &[&case.url])["health"] == "unhealthy");
    case.run(&["status", &case.url]).says("on node win-1 (windows)").says("panic: no path").never_says("\u{1b}");
}

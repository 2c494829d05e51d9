//! `--wait` when things go wrong around it. The tests write status themselves, to choose the moment.

use std::time::Duration;

use addon_channels::{ApplyOptions, Channel, Engine, ErrorKind, Event, Kubeconfig};
use serde_json::{Value, json};

use crate::kubelet::{image, running};
use crate::lab::{Case, Fault, Options, Reply, Running, block_on, until};

/// Reports the rollout of a DaemonSet with one pod.
pub fn report(case: &Case, daemon_set: &Value, ready: u32) {
    let status = json!({
        "observedGeneration": case.api.live(daemon_set)["metadata"]["generation"], "desiredNumberScheduled": 1,
        "currentNumberScheduled": 1, "updatedNumberScheduled": 1, "numberReady": ready, "numberAvailable": ready,
    });
    case.api.set_status(daemon_set, status);
}

fn watches(case: &Case) -> usize {
    case.requests().iter().filter(|sent| sent.verb == "watch").count()
}

fn agent(case: &Case, image: &str) -> Value {
    case.workload("DaemonSet", "agent", running(image))
}

/// Starts an upgrade from the image `old` to `new`, and returns once it is watching.
fn upgrade(case: &Case, flags: &[&str]) -> Running {
    case.converge(&[&agent(case, "old")]);
    case.publish(case.addon(&[&agent(case, "new")]));
    let running = case.apply_call(&["--wait", "--rollback-on-failure"]).args(flags).start();
    until("it watches", || watches(case) > 0);
    running
}

#[test]
fn follows_changes_through_one_watch_without_polling() {
    let case = Case::new();
    let mut upgrade = upgrade(&case, &[]);
    let requests = case.requests_during(|| {
        report(&case, &agent(&case, "new"), 0);
        upgrade.wait_for("0 of 1 pods are ready");
        std::thread::sleep(Duration::from_secs(2));
    });
    // Now and then it looks whether the missing pods are on broken Nodes.
    assert!(requests.iter().filter(|sent| sent.resource == "daemonsets").count() <= 2, "{requests:?}");
    report(&case, &agent(&case, "new"), 1);
    upgrade.wait().succeeds();
}

#[test]
fn what_is_healthy_by_existing_is_not_watched() {
    let case = Case::new();
    let service = case.object("v1", "Service", "a", json!({"spec": {"ports": [{"port": 53}]}}));
    case.publish(case.addon(&[&case.config_map("a", "1"), &service]));
    let requests = case.requests_during(|| case.apply(&["--wait"]));
    let after_applying = requests.iter().rev().take_while(|sent| !(sent.is_write() && sent.name == "a"));
    let verbs = after_applying.filter(|sent| ["configmaps", "services"].contains(&sent.resource.as_str()));
    // Each is read once, when the lock is taken again for the record.
    assert_eq!(verbs.map(|sent| sent.verb.as_str()).collect::<Vec<_>>(), ["get", "get"]);
}

#[test]
fn a_custom_resource_is_waited_for_by_its_ready_condition_alone() {
    let case = Case::new();
    let (crd, widget) = (case.crd("Widget", &["v1"]), |size| case.custom("Widget", "v1", "a", json!({"size": size})));
    case.publish(case.addon(&[&crd, &widget(1)]));
    case.apply(&["--wait"]);
    let set = |ready| {
        let conditions =
            json!([{"type": "Degraded", "status": "False"}, {"type": "Ready", "status": ready, "reason": "Warming"}]);
        case.api.patch(&widget(1), "operator", json!({"status": {"conditions": conditions}}))
    };
    set("False");
    case.publish(case.addon(&[&crd, &widget(2)]));
    let mut upgrade = case.apply_call(&["--wait"]).start();
    upgrade.wait_for("Warming");
    set("True");
    upgrade.wait().succeeds();
}

#[test]
fn an_api_service_without_a_backend_is_unhealthy() {
    let case = Case::new();
    let spec = json!({
        "group": case.group(), "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1,
        "insecureSkipTLSVerify": true, "service": {"namespace": case.ns, "name": "absent"},
    });
    let service = case.cluster_object(
        "apiregistration.k8s.io/v1",
        "APIService",
        &format!("v1.{}", case.group()),
        json!({"spec": spec}),
    );
    case.publish(case.addon(&[&service]));
    case.try_apply(&["--wait", "--timeout=3s"]).fails().says("ServiceNotFound");
}

#[test]
fn takes_up_a_watch_that_is_reset_cut_or_expired() {
    let case = Case::new();
    let expired = json!({"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired"}});
    let mut attempts = 0..;
    let proxy = case.proxy(move |request| match request.target.contains("watch=true").then(|| attempts.next())?? {
        0 => Some(Fault::Reply(Reply::ok(format!("{expired}\n")))),
        1 => Some(Fault::Status(410)),
        2 => Some(Fault::Reply(Reply::ok("<html>\n"))),
        3 => Some(Fault::Reply(Reply::ok(r#"{"type":"MODIFIED","object":{"meta"#))),
        4 => Some(Fault::Status(403)),
        5 => Some(Fault::Reset),
        _ => None,
    });
    let release = case.publish(case.addon(&[&agent(&case, "new")]));
    let mut install = case.apply_call(&["--wait"]).env("KUBECONFIG", &proxy.kubeconfig).start();
    until("a watch gets through", || watches(&case) > 0);
    assert_eq!(
        case.requests().iter().filter(|sent| sent.verb == "list" && sent.uri.contains("name%3Dagent")).count(),
        4
    );

    report(&case, &agent(&case, "new"), 1);
    install.wait().succeeds();
    assert!(case.is_recorded(&release));
}

#[test]
fn a_watch_that_stays_silent_does_not_fail_a_healthy_release() {
    let case = Case::new();
    let proxy = case.proxy(|request| request.target.contains("watch=true").then_some(Fault::Hang));
    case.publish(case.addon(&[&agent(&case, "new")]));
    let mut install = case.apply_call(&["--wait", "--timeout=6s"]).env("KUBECONFIG", &proxy.kubeconfig).start();
    until("it has listed", || case.requests().iter().any(|sent| sent.uri.contains("name%3Dagent")));
    report(&case, &agent(&case, "new"), 1);
    install.wait().succeeds();
}

#[test]
fn outlasts_a_restart_of_the_api_server() {
    let case = Case::private(Options::default());
    // On a busy machine a restart can outlast the Lease, which ends the pass for a reason of its own.
    let proxy = case.proxy(|request| request.path().contains("/leases").then_some(Fault::Status(403)));
    let mut upgrade = upgrade(&case, &["--kubeconfig", proxy.kubeconfig.to_str().unwrap()]);
    case.cluster.start_api_server();
    report(&case, &agent(&case, "new"), 1);
    upgrade.wait().succeeds();
}

#[test]
fn health_that_cannot_be_read_is_no_reason_to_roll_back() {
    let case = Case::new();
    let old = case.converge(&[&agent(&case, "old")]);
    case.publish(case.addon(&[&agent(&case, "new")]));
    let mut blind = false;
    let proxy = case.proxy(move |request| {
        blind |= request.target.contains("watch=true");
        (blind && request.method == "GET" && request.path().contains("daemonsets")).then_some(Fault::Status(503))
    });
    let flags = ["--wait", "--timeout=3s", "--rollback-on-failure"];
    case.apply_call(&flags).env("KUBECONFIG", &proxy.kubeconfig).run().fails().says("injected fault");
    assert_eq!(image(&case.api.live(&agent(&case, ""))), "new");
    assert!(case.is_recorded(&old));
}

#[test]
fn cancelling_a_wait_rolls_nothing_back() {
    let case = Case::new();
    case.converge(&[&agent(&case, "old")]);
    case.publish(case.addon(&[&agent(&case, "new")]));
    let kubeconfig = Kubeconfig::new().path(case.kubeconfig());
    let report = block_on(async {
        let engine = Engine::connect(&kubeconfig).await.unwrap();
        let handle = engine.clone();
        let engine = engine.on_event(move |event| {
            if matches!(event, Event::WaitingForHealth { healthy: 0, total: 1, .. }) {
                handle.cancel();
            }
        });
        engine
            .apply(&[Channel::url(&case.url)], &ApplyOptions::new().wait(Duration::MAX).rollback_on_failure(true))
            .await
    });
    assert_eq!(report.into_result().unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(image(&case.api.live(&agent(&case, ""))), "new");
}

#[test]
fn only_the_workloads_own_pods_are_blamed() {
    let case = Case::new();
    let stranger =
        case.object("v1", "Pod", "stranger", json!({"metadata": {"labels": {"app": "agent"}}, "spec": running("x")}));
    case.api.create(&stranger, "test");
    case.api.set_status(&stranger, crate::kubelet::crashing("containerStatuses", "main", "not ours"));
    case.publish(case.addon(&[&agent(&case, "new")]));
    case.try_apply(&["--wait", "--timeout=1s"]).fails().says("DaemonSet").never_says("stranger");
}

#[test]
fn a_release_that_was_rolled_back_is_tried_again_on_request() {
    let case = Case::new();
    upgrade(&case, &["--timeout=2s"]).wait().fails();
    assert_eq!(image(&case.api.live(&agent(&case, ""))), "old");
    assert_eq!(crate::status::of(&case, &[&case.url])["state"], "skipped");

    case.apply(&["--reapply"]);
    assert_eq!(image(&case.api.live(&agent(&case, ""))), "new");
    assert_eq!(crate::status::of(&case, &[&case.url])["state"], "current");
}

#[test]
fn a_failed_first_install_is_left_in_place() {
    let case = Case::new();
    case.publish(case.addon(&[&agent(&case, "new")]));
    case.try_apply(&["--wait", "--timeout=1s", "--rollback-on-failure"]).fails().says("not healthy");
    assert!(case.api.exists(&agent(&case, "")) && case.record().is_none());
}

//! `status` gives causes, and serves scripts.

use serde_json::{Value, json};

use crate::kubelet::{Kubelets, crashing, ready, running};
use crate::lab::{Case, Fault, Reply, merged, reference, until, until_some};
use crate::status;
use crate::wait::report;

fn warn_about(case: &Case, live: &Value, reason: &str, message: &str) {
    let (name, uid) = (live["metadata"]["name"].as_str().unwrap(), &live["metadata"]["uid"]);
    let about = json!({"kind": live["kind"].as_str().unwrap_or("Pod"), "name": name, "namespace": case.ns, "uid": uid});
    let body = json!({"type": "Warning", "reason": reason, "message": message, "involvedObject": about});
    case.api.create(
        &merged(&reference("v1", "Event", &case.ns, &format!("{name}.{}", reason.to_lowercase())), body),
        "test",
    );
}

#[track_caller]
fn reason_once_unhealthy(case: &Case) -> String {
    let status = until_some("it is unhealthy", || Some(status::of(case, &[])).filter(|it| it["health"] == "unhealthy"));
    status["reason"].as_str().unwrap().into()
}

fn waiting(reason: &str) -> Value {
    let container = json!({"name": "main", "image": "x", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": {"reason": reason}}});
    json!({"phase": "Pending", "containerStatuses": [container]})
}

#[test]
fn pods_that_cannot_be_created() {
    let case = Kubelets::start();
    let level = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}});
    case.api.patch(&reference("v1", "Namespace", "", &case.ns), "test", level);
    for kind in ["DaemonSet", "StatefulSet", "Deployment"] {
        case.converge(&[&case.workload(kind, "agent", json!({"hostNetwork": true}))]);
        let reason = reason_once_unhealthy(&case);
        assert!(reason.starts_with(kind) && reason.contains("violates PodSecurity"), "{reason}");
    }
}

#[test]
fn an_old_failure_to_create_is_not_blamed_once_the_pods_exist() {
    let case = Case::new();
    let agent = case.workload("DaemonSet", "agent", json!({}));
    case.converge(&[&agent]);
    warn_about(&case, &case.api.live(&agent), "FailedCreate", "exceeded quota");
    report(&case, &agent, 0);
    let status = status::of(&case, &[]);
    assert!(status["health"] == "progressing" && !status.to_string().contains("quota"), "{status}");
}

#[test]
fn pods_that_get_no_volume_or_no_image() {
    for (state, reason, message) in [
        ("ContainerCreating", "FailedMount", "secret \"certs\" not found"),
        ("ImagePullBackOff", "Failed", "Failed to pull image \"x\": 401 Unauthorized"),
    ] {
        let case = Kubelets::start();
        case.behave(move |_| waiting(state));
        case.converge(&[&case.workload("Deployment", "server", json!({}))]);
        let pod =
            until_some("a pod waits", || case.pods().pop().filter(|pod| pod["status"].to_string().contains(state)));
        warn_about(&case, &pod, reason, message);
        let told = reason_once_unhealthy(&case);
        assert!(told.contains(message), "{told}");
    }
}

#[test]
fn the_last_words_of_a_crash_and_the_nodes_that_it_affects() {
    let case = Kubelets::start();
    case.behave(
        |pod| if pod["spec"]["nodeName"] == "win-1" { ready() } else { crashing("containerStatuses", "main", "") },
    );
    let secret = case.object("v1", "Secret", "token", json!({"stringData": {"key": "hunter2"}}));
    let main = json!({"containers": [{"name": "main", "image": "x", "envFrom": [{"secretRef": {"name": "token"}}]}]});
    case.converge(&[&secret, &case.workload("DaemonSet", "agent", main)]);
    until("two pods crash", || {
        reason_once_unhealthy(&case).contains("2 of 2 linux nodes (linux-1, linux-2), 0 of 1 windows nodes")
    });
    assert!(reason_once_unhealthy(&case).contains("its log cannot be read"));

    // No kubelet runs, so the proxy answers for it.
    let log = || Fault::Reply(Reply::ok("one\ntwo\nthree\n\u{1b}[2Jbad token hunter2\n"));
    let proxy = case.proxy(move |request| request.target.contains("/log?container=main&previous=true").then(log));
    let status = case.call(&["status", "--addon", &case.name]).env("KUBECONFIG", &proxy.kubeconfig).run();
    status.succeeds().says(r"its log ends: two | three | \u{1b}[2Jbad token ***").says("channels rollback");
    let wait = case.apply_call(&["--reapply", "--wait", "--timeout=1s"]).env("KUBECONFIG", &proxy.kubeconfig).run();
    wait.fails().says("CrashLoopBackOff").never_says("bad token");
}

#[test]
fn a_webhook_without_a_backend_whoever_installed_it() {
    let case = Case::new();
    let webhook = case.dead_webhook("podtemplates");
    let service = case.object("v1", "Service", "no-pods", json!({"spec": {"ports": [{"port": 443}]}}));
    case.converge(&[&case.config_map("a", "1")]);
    case.api.create(&webhook, "kops");
    let check = || case.run(&["status", "--check"]);
    check().succeeds().says("warning: ValidatingWebhookConfiguration").says("dead.example.org").says("does not exist");

    case.converge(&[&service, &webhook]);
    check()
        .fails()
        .says("no-pods has no ready pod, so the writes that it matches (podtemplates) fail")
        .never_says("warning");
    // Nothing calls the webhook, so this address is never dialled.
    let slice = json!({
        "metadata": {"labels": {"kubernetes.io/service-name": "no-pods"}},
        "addressType": "IPv4", "endpoints": [{"addresses": ["192.0.2.1"]}],
    });
    case.api.create(&case.object("discovery.k8s.io/v1", "EndpointSlice", "a", slice), "test");
    check().succeeds().never_says("backend");
}

#[test]
fn check_fails_for_the_addon_that_is_unhealthy_or_has_failed_and_for_no_other() {
    let case = Case::new();
    let other = case.sibling();
    let (mine, theirs) = (case.config_map("a", "1"), other.addon(&[&other.config_map("b", "1")]));
    let publish = |objects: &[&Value]| case.publish_all(&[&case.addon(objects), &theirs]);
    let check = |addon: &str| case.run(&["status", "--check", "--addon", addon]);
    publish(&[&mine]);
    case.apply(&[]);
    check(&case.name).succeeds().never_says(&other.name);
    check(&format!("kube-system/{}", case.name)).succeeds();
    check("nobody").fails().says("no addon named nobody");

    case.api.delete(&mine);
    check(&case.name).fails().says("is unhealthy");
    check(&other.name).succeeds();
    case.run(&["status"]).succeeds();
    case.apply(&["--reapply"]);

    publish(&[&merged(&mine, json!({"data": {"no spaces": ""}}))]);
    check(&case.name).succeeds();
    case.try_apply(&[]).fails();
    check(&case.name).fails().says("has failed");
    publish(&[&case.config_map("a", "2")]);
    check(&case.name).succeeds().says("last failure");
}

#[test]
fn check_fails_while_a_release_that_was_rolled_back_is_on_offer() {
    let case = Case::new();
    let agent = |image| case.workload("DaemonSet", "agent", running(image));
    let old = case.converge(&[&agent("old")]);
    case.publish(case.addon(&[&agent("new")]));
    case.try_apply(&["--rollback-on-failure", "--timeout=1s"]).fails();
    report(&case, &agent("old"), 1);
    case.run(&["status", "--check"]).fails().says("has failed");
    case.publish(old);
    case.run(&["status", "--check"]).succeeds();
}

#[test]
fn a_log_in_place_of_a_termination_message_is_treated_as_a_log() {
    let case = Kubelets::start();
    case.behave(|_| crashing("containerStatuses", "main", "bad token hunter2"));
    let secret = case.object("v1", "Secret", "token", json!({"stringData": {"key": "hunter2"}}));
    let main = json!({
        "name": "main", "image": "x", "envFrom": [{"secretRef": {"name": "token"}}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    case.converge(&[&secret, &case.workload("Deployment", "server", json!({"containers": [main]}))]);
    let reason = reason_once_unhealthy(&case);
    assert!(reason.contains("its log ends: bad token ***") && !reason.contains("hunter"), "{reason}");
    case.try_apply(&["--reapply", "--wait", "--timeout=1s"]).fails().says("exit code 2").never_says("bad token");
}

//! A flaky API server, and one that says too much.

use std::collections::HashSet;

use serde_json::json;

use crate::lab::{Case, Fault, Reply, Request, Server, merged};

/// An upgrade with a repair, a new object and a prune must end well although each request that `chosen` picks first
/// meets `fault`.
fn outlasts(fault: impl Fn() -> Fault + Send + 'static, chosen: fn(&Request) -> bool) {
    let case = Case::new();
    let old = case.workload("DaemonSet", "agent", json!({"nodeSelector": {"old": "yes"}}));
    case.api.create(&old, "kubectl-client-side-apply");
    let dropped = case.config_map("dropped", "x");
    case.converge(&[&dropped]);
    let (new, added) = (case.workload("DaemonSet", "agent", json!({})), case.config_map("added", "x"));
    let addon = case.publish(case.addon(&[&new, &added]).pruning(&["ConfigMap"]));
    let mut seen = HashSet::new();
    let proxy = case.proxy(move |request| {
        (chosen(request) && seen.insert((request.method.clone(), request.target.clone()))).then(&fault)
    });

    let report = case.apply_call(&["--output=json"]).env("KUBECONFIG", &proxy.kubeconfig).run().succeeds().json();

    case.assert_fresh(&new);
    assert!(case.is_recorded(&addon) && case.api.exists(&added) && !case.api.exists(&dropped));
    assert_eq!(report["addons"][0]["objects"][0]["repairs"][0]["reason"], "predecessor");
}

#[test]
fn server_errors() {
    outlasts(|| Fault::Status(500), |_| true);
    outlasts(|| Fault::Status(503), |_| true);
}

#[test]
fn conflicts() {
    outlasts(|| Fault::Status(409), |request| request.method != "GET");
}

#[test]
fn requests_to_slow_down() {
    outlasts(|| Fault::Status(429), |request| request.is_write() && request.target.contains("/configmaps"));
}

#[test]
fn resets_and_lost_replies() {
    outlasts(|| Fault::Reset, |_| true);
    outlasts(|| Fault::LostReply, |_| true);
}

#[test]
fn a_request_that_hangs() {
    outlasts(|| Fault::Hang, |request| request.method == "DELETE");
}

#[test]
fn a_dry_run_that_gets_no_verdict_lets_nothing_land() {
    let case = Case::new();
    case.converge(&[&case.config_map("a", "1"), &case.config_map("b", "1")]);
    case.publish(case.addon(&[&case.config_map("a", "2"), &case.config_map("b", "2")]));
    let proxy = case.proxy(|request| {
        (request.path().ends_with("/b") && request.target.contains("dryRun")).then_some(Fault::Status(500))
    });
    let writes = case
        .writes_during(|| case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).run().fails().says("ConfigMap"));
    assert!(writes.is_empty(), "{writes:?}");
}

#[test]
fn a_write_between_the_dry_run_and_the_repair_is_kept() {
    let case = Case::new();
    let old = case.api.create(&merged(&case.config_map("a", "1"), json!({"data": {"dropped": "x"}})), "kops");
    let (cluster, mut object) = (case.cluster.clone(), Some(old.clone()));
    let proxy = case.proxy(move |request| {
        if let Some(object) = object.take_if(|_| request.is_write() && request.path().contains("/configmaps/")) {
            cluster.api.patch(&object, "somebody", json!({"data": {"dropped": "wanted"}}));
        }
        None
    });
    case.publish(case.addon(&[&case.config_map("a", "2")]));
    case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).run().succeeds();
    assert_eq!(case.api.live(&old)["data"], json!({"key": "2", "dropped": "wanted"}));
}

#[test]
fn a_secrets_values_reach_no_output_whatever_the_server_quotes() {
    let case = Case::new();
    let secret = case.object("v1", "Secret", "token", json!({"stringData": {"password": "hunter2"}}));
    let is_silent =
        |output: crate::lab::Output| _ = output.fails().says("token").never_says("hunter2").never_says("aHVudGVyMg");
    for code in [400, 403, 422, 500] {
        case.publish(case.addon(&[&secret]));
        let proxy = case.proxy(move |request| {
            let status = json!({"message": format!("hunter2 in {}", String::from_utf8_lossy(&request.body))});
            (request.method == "PATCH" && request.path().contains("/secrets/"))
                .then(|| Fault::Reply(Reply::new(code, status.to_string())))
        });
        is_silent(case.apply_call(&["--v=9", "--output=json"]).env("KUBECONFIG", &proxy.kubeconfig).run());
    }
    for flaw in
        [json!({"type": "kubernetes.io/tls"}), json!({"dta": {"password": "hunter2"}}), json!({"immutable": "hunter2"})]
    {
        case.publish(case.addon(&[&merged(&secret, flaw)]));
        is_silent(case.try_apply(&["--v=9"]));
    }
}

#[test]
fn a_malformed_kubeconfig_is_not_quoted() {
    let case = Case::new();
    let path = case.write("kubeconfig", "users:\n- name: a\n  user: {token: hunter2\n");
    case.apply_call(&[]).env("KUBECONFIG", path).run().fails().says("malformed at line").never_says("hunter2");
}

#[test]
fn the_api_server_is_reached_through_the_proxy_unless_exempt() {
    let (case, proxy) = (Case::new(), Server::start(|_| Reply::new(502, "")));
    // The name is reserved, and the proxy refuses it, so nothing is ever dialled.
    let config = json!({
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": "https://api.invalid", "insecure-skip-tls-verify": true}}],
    });
    let call = case.call(&["get", "addons"]).env("KUBECONFIG", case.write("kubeconfig", config.to_string()));
    call.env("HTTPS_PROXY", &proxy.url).env("NO_PROXY", "other.invalid,").run().fails();
    assert_eq!(proxy.requests()[0].target, "api.invalid:443");
}

//! Drift is undone only on request: `--reapply`, and the service's `--drift`.

use serde_json::{Value, json};

use crate::lab::{Case, Fault, Running, free_port, until};
use crate::signatures::{TRUST, channel_file, sign};

/// Installs two objects, then edits one and deletes the other.
fn drifted(case: &Case) -> [Value; 2] {
    let objects = [case.config_map("edited", "ours"), case.config_map("deleted", "ours")];
    case.converge(&objects.each_ref());
    case.api.patch(&objects[0], "kubectl-edit", json!({"data": {"key": "theirs", "extra": "mine"}}));
    case.api.delete(&objects[1]);
    objects
}

fn is_undone(case: &Case, [edited, deleted]: &[Value; 2]) -> bool {
    case.api.exists(deleted) && case.api.live(edited)["data"] == json!({"key": "ours", "extra": "mine"})
}

fn serve(case: &Case, flags: &[&str]) -> Running {
    let (channels, listen) = (format!("--channels={}", case.url), format!("--listen=127.0.0.1:{}", free_port()));
    case.call(&["serve", &channels, &listen, "--interval=200ms"]).args(flags).start()
}

fn until_three_passes(case: &Case) {
    let mark = case.cluster.mark();
    let reads = || case.cluster.requests_since(mark).iter().filter(|sent| sent.resource == "namespaces").count();
    until("three more passes", || reads() > 3);
}

#[test]
fn reapply_undoes_edits_and_deletions_and_a_plain_apply_does_not() {
    let case = Case::new();
    let objects = drifted(&case);
    assert!(case.writes_during(|| case.apply(&[])).is_empty());
    assert!(case.writes_during(|| case.run(&["apply", "channel", &case.url, "--reapply"]).succeeds()).is_empty());
    case.apply(&["--reapply"]);
    assert!(is_undone(&case, &objects));
}

#[test]
fn reapply_can_be_kept_to_one_addon() {
    let case = Case::new();
    let (ours, theirs) = (case.config_map("ours", "1"), case.config_map("theirs", "1"));
    case.publish_all(&[&case.addon(&[&ours]), &case.addon(&[&theirs]).with("name", "other")]);
    case.apply(&[]);
    case.api.delete(&ours);
    case.api.delete(&theirs);
    case.apply(&["--reapply", "--addon", &case.name]);
    assert!(case.api.exists(&ours) && !case.api.exists(&theirs));
    case.try_apply(&["--reapply", "--addon=misspelt"]).fails().says("misspelt");
}

#[test]
fn reapply_asks_for_no_rolling_update() {
    let case = Case::new();
    let node = case.add_node("a", json!({}));
    case.release(case.addon(&[&case.config_map("a", "1")]).with("needsRollingUpdate", "all"));
    case.apply(&["--reapply"]);
    assert_eq!(case.api.live(&node)["metadata"]["annotations"], Value::Null);
}

#[test]
fn the_service_does_not_look_for_drift_by_default() {
    let case = Case::new();
    drifted(&case);
    let requests = case.requests_during(|| {
        let _service = serve(&case, &[]);
        until_three_passes(&case);
    });
    assert!(requests.iter().all(|sent| sent.resource != "configmaps"), "{requests:?}");
}

#[test]
fn the_service_reports_drift_without_touching_it() {
    let case = Case::new();
    drifted(&case);
    let writes = case.writes_during(|| {
        let mut service = serve(&case, &["--drift=report"]);
        service.wait_for("drift");
        until_three_passes(&case);
    });
    assert!(writes.is_empty(), "{writes:?}");
}

#[test]
fn the_service_corrects_drift_and_then_rests() {
    let case = Case::new();
    let objects = drifted(&case);
    let _service = serve(&case, &["--drift=correct"]);
    until("the drift is undone", || is_undone(&case, &objects));
    until_three_passes(&case);
    let writes = case.writes_during(|| until_three_passes(&case));
    assert!(writes.is_empty(), "{writes:?}");
}

#[test]
fn the_service_corrects_no_held_addon() {
    let case = Case::new();
    drifted(&case);
    case.run(&["hold", &case.name]).succeeds();
    let writes = case.writes_during(|| {
        let _service = serve(&case, &["--drift=correct"]);
        until_three_passes(&case);
    });
    assert!(writes.is_empty(), "{writes:?}");
}

#[test]
fn the_service_rolls_back_a_failed_release_once() {
    let case = Case::new();
    let agent = |image| case.workload("DaemonSet", "agent", crate::kubelet::running(image));
    let good = case.converge(&[&agent("good")]);
    case.publish(case.addon(&[&agent("bad")]));
    let mut service = serve(&case, &["--wait", "--timeout=1s", "--rollback-on-failure", "--drift=correct"]);
    until("the release is skipped", || crate::status::of(&case, &[])["state"] == "skipped");
    service.wait_for("not healthy");
    until_three_passes(&case);
    let writes = case.writes_during(|| until_three_passes(&case));
    assert!(writes.is_empty() && case.is_recorded(&good), "{writes:?}");
    assert_eq!(crate::kubelet::image(&case.api.live(&agent(""))), "good");
}

#[test]
fn an_addon_that_was_rolled_back_or_is_waiting_drifts_from_its_installed_release() {
    for outcome in ["skipped", "waiting"] {
        let case = Case::new();
        let installed = case.config_map("settings", "1");
        let first = case.converge(&[&installed]);
        if outcome == "skipped" {
            case.converge(&[&case.config_map("settings", "2")]);
            case.run(&["rollback", &case.name, "--yes"]).succeeds();
        } else {
            crate::policy::set(&case, json!({"approval": "manual"}));
            case.publish(case.addon(&[&case.config_map("settings", "2")]));
        }
        let look = || case.apply(&["--drift=report", "-ojson"]).json()["addons"][0].take();
        assert_eq!(look()["drifted"], Value::Null);
        case.api.delete(&installed);
        assert_eq!([&look()["outcome"], &look()["drifted"]], [&json!(outcome), &json!(true)]);
        case.apply(&["--drift=report"]).says("has drifted");
        case.apply(&["--drift=correct"]);
        assert!(case.api.live(&installed)["data"]["key"] == "1" && case.is_recorded(&first));
        assert_eq!([&look()["outcome"], &look()["drifted"]], [&json!(outcome), &Value::Null]);
    }
}

/// Release 1 is back after a rollback, and its ConfigMap has been deleted.
fn rolled_back_and_drifted(case: &Case, flags: &[&str]) -> Value {
    for value in ["1", "2"] {
        case.publish(case.addon(&[&case.config_map("settings", value)]));
        sign(case.dir(), "ours", channel_file(case));
        case.apply(flags);
    }
    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    let settings = case.config_map("settings", "1");
    case.api.delete(&settings);
    settings
}

#[test]
fn a_correction_that_failed_is_finished_by_the_next_pass_and_keeps_the_stored_key() {
    for code in [403, 503] {
        let case = Case::new();
        let settings = rolled_back_and_drifted(&case, &[TRUST]);
        let proxy =
            case.proxy(move |it| (it.is_write() && it.path().contains("/configmaps")).then_some(Fault::Status(code)));
        case.apply_call(&["--drift=correct"]).env("KUBECONFIG", &proxy.kubeconfig).run().fails();
        case.apply(&[]);
        assert!(case.api.exists(&settings));
        case.publish(case.addon(&[&case.config_map("settings", "3")]));
        case.try_apply(&[]).fails().says("was signed");
    }
}

#[test]
fn nothing_is_corrected_while_the_policy_cannot_be_read() {
    let case = Case::new();
    let settings = rolled_back_and_drifted(&case, &[]);
    crate::policy::set(&case, json!({"approval": "manual"}));
    let proxy = case.proxy(|request| request.path().contains("channels-policy").then_some(Fault::Status(404)));
    case.apply_call(&["--drift=correct"]).env("KUBECONFIG", &proxy.kubeconfig).run().says("no addon is upgraded");
    assert!(!case.api.exists(&settings));
}

#[test]
fn an_object_that_a_waiting_addon_shares_with_a_later_one_comes_to_rest() {
    let case = Case::new();
    let (old, new) = (case.config_map("shared", "old"), case.config_map("shared", "new"));
    case.converge(&[&old]);
    crate::policy::set(&case, json!({"approval": "manual"}));
    case.publish_all(&[&case.addon(&[&case.config_map("other", "1")]), &case.addon(&[&new]).with("name", "heir")]);
    case.apply(&["--drift=correct"]);
    case.apply(&["--drift=correct"]);
    let requests = case.requests_during(|| case.apply(&["--drift=correct"]));
    assert!(requests.iter().all(|sent| sent.resource != "leases" || sent.verb == "get"), "{requests:?}");
}

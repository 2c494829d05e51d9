//! `status`.

use serde_json::{Value, json};

use crate::lab::{Case, Fault};
use crate::wait::report;

/// The status of the case's addon, with these channels given.
#[track_caller]
pub fn of(case: &Case, channels: &[&str]) -> Value {
    let output = case.call(&["status", "--output=json"]).args(channels).run();
    let all = output.json();
    let found = all["addons"].as_array().unwrap().iter().find(|addon| addon["name"] == case.name.as_str());
    found.unwrap_or_else(|| panic!("{} is not in {output}", case.name)).clone()
}

/// Giving the channel, or leaving it to the record, must come to the same.
#[track_caller]
fn state(case: &Case) -> Value {
    let [given, recorded] = [of(case, &[&case.url]), of(case, &[])].map(|status| status["state"].clone());
    assert_eq!(given, recorded);
    given
}

#[test]
fn follows_an_addon_from_its_offer_to_its_leaving() {
    let case = Case::new();
    case.publish(case.addon(&[&case.config_map("a", "1")]));
    let offered = of(&case, &[&case.url]);
    assert_eq!(
        [&offered["state"], &offered["health"], &offered["installed"]],
        [&json!("due"), &json!("unknown"), &Value::Null]
    );
    case.apply(&[]);
    assert_eq!(state(&case), "current");
    case.publish(case.addon(&[&case.config_map("a", "2")]));
    assert_eq!(state(&case), "due");
    case.run(&["hold", &case.name]).succeeds();
    assert_eq!(state(&case), "held");
    case.run(&["unhold", &case.name]).succeeds();

    case.publish_all(&[]);
    case.apply(&[]);
    assert_eq!(of(&case, &["channel.yaml"])["state"], "orphaned");
    let requests = case.requests_during(|| assert_eq!(state(&case), "orphaned"));
    assert!(requests.iter().all(|sent| !sent.is_write() && sent.name != "channels"), "{requests:?}");
    assert_eq!(of(&case, &[])["health"], "healthy");
    let table = case.run(&["status"]).succeeds();
    assert!(table.rows().iter().any(|row| row.contains(&case.name.as_str()) && row.contains(&"orphaned")), "{table}");
}

#[test]
fn a_channel_that_cannot_be_read_makes_no_orphan() {
    let case = Case::new();
    case.converge(&[&case.config_map("a", "1")]);
    case.write("channel.yaml", "kind: [");
    assert_eq!(state(&case), "unknown");
    assert_eq!(of(&case, &[])["health"], "healthy");
    case.run(&["status", &case.url]).fails().says("channel.yaml");

    // It may have moved to the one that is unreadable.
    case.publish_all(&[]);
    assert_eq!(of(&case, &[&case.url, "file:///no/such/channel.yaml"])["state"], "unknown");
}

#[test]
fn an_addon_of_a_channel_that_was_not_given_is_no_orphan() {
    let case = Case::new();
    case.converge(&[&case.config_map("a", "1")]);
    let other = case.write_channel("other.yaml", &[]);
    assert_eq!(of(&case, &[&other])["state"], "current");

    std::fs::remove_file(case.dir().join("channel.yaml")).unwrap();
    assert_eq!(of(&case, &[&other])["state"], "unknown");
    case.run(&["status", &other]).succeeds();
}

#[test]
fn an_addon_that_moved_to_another_channel_is_no_orphan() {
    let case = Case::new();
    let release = case.converge(&[&case.config_map("a", "1")]);
    case.publish_all(&[]);
    let other = case.write_channel("other.yaml", &[&release]);
    assert_eq!(of(&case, &[&case.url, &other])["state"], "current");
}

#[test]
fn health_is_that_of_the_worst_object() {
    let case = Case::new();
    let (settings, agent) = (case.config_map("settings", "1"), case.workload("DaemonSet", "agent", json!({})));
    case.converge(&[&settings, &agent]);
    let health = || {
        let status = of(&case, &[]);
        format!("{} {}", status["health"].as_str().unwrap(), status["reason"].as_str().unwrap_or("-"))
    };
    report(&case, &agent, 1);
    assert_eq!(health(), "healthy -");
    report(&case, &agent, 0);
    assert_eq!(health(), format!("progressing DaemonSet {}/agent: 0 of 1 pods are ready", case.ns));
    case.api.delete(&settings);
    assert_eq!(health(), format!("unhealthy ConfigMap {}/settings: it does not exist (and 1 more)", case.ns));
}

#[test]
fn an_object_that_cannot_be_read_is_not_called_healthy_or_missing() {
    let case = Case::new();
    case.converge(&[&case.config_map("a", "1")]);
    let proxy = case.proxy(|request| request.path().contains("configmaps").then_some(Fault::Status(403)));
    let status = of(&case, &["--kubeconfig", proxy.kubeconfig.to_str().unwrap()]);
    assert!(status["health"] == "unknown" && status["reason"].as_str().unwrap().contains("injected fault"), "{status}");
}

#[test]
fn serves_somebody_who_may_not_read_secrets_or_events() {
    let case = Case::new();
    case.converge(&[&case.config_map("a", "1")]);
    let proxy = case.proxy(|request| {
        ["secrets", "events"].iter().any(|kind| request.path().contains(kind)).then_some(Fault::Status(403))
    });
    let status = case.call(&["status", "-ojson"]).env("KUBECONFIG", &proxy.kubeconfig).run().succeeds().json();
    assert_eq!((&status["addons"][0]["health"], status["warnings"].as_array().unwrap().len()), (&json!("healthy"), 1));
}

#[test]
fn an_upgrade_that_is_not_recorded_yet_is_judged_by_its_own_objects() {
    let case = Case::new();
    case.converge(&[&case.config_map("dropped", "1")]);
    case.publish(case.addon(&[&case.workload("DaemonSet", "agent", json!({}))]).pruning(&["ConfigMap"]));
    case.try_apply(&["--wait", "--timeout=100ms"]).fails();
    let status = of(&case, &[]);
    assert_eq!([&status["state"], &status["health"]], ["due", "progressing"]);
}

#[test]
fn an_addon_that_kops_installed_has_a_health_too() {
    let case = Case::new();
    let agent = case.workload("DaemonSet", "agent", json!({}));
    let release = case.publish(case.addon(&[&agent]));
    case.api.apply(&agent, "kops");
    case.set_record(json!({"channel": case.url, "manifestHash": release.hash(), "systemGeneration": 1}));
    report(&case, &agent, 1);
    assert_eq!(of(&case, &[])["health"], "healthy");

    // Now only its label tells what belongs to it.
    case.publish_all(&[]);
    report(&case, &agent, 0);
    let status = of(&case, &[]);
    assert_eq!([&status["state"], &status["health"]], ["orphaned", "progressing"]);
}

#[test]
fn a_refusal_is_written_once_and_fails_the_check_until_another_release_is_offered() {
    let case = Case::new();
    let first = case.converge(&[&case.config_map("a", "1")]);
    assert_eq!(of(&case, &[])["lastFailure"], Value::Null);
    case.publish(case.addon(&[&case.config_map("Not_A_Name", "1")]));
    assert_eq!(case.writes_during(|| case.try_apply(&[]).fails()).len(), 1);
    assert!(case.writes_during(|| case.try_apply(&[]).fails()).is_empty());
    case.run(&["status", "--check"]).fails().says("Not_A_Name");

    case.publish(first);
    case.run(&["status", "--check"]).succeeds();
    assert!(of(&case, &[])["lastFailure"]["message"].as_str().unwrap().contains("Not_A_Name"));
}

#[test]
fn a_real_failure_is_remembered() {
    let case = Case::new();
    case.publish(case.addon(&[&case.config_map("Not_A_Name", "1")]));
    case.try_apply(&[]).fails();
    case.run(&["status", &case.url]).says("Not_A_Name");
}

#[test]
fn lists_what_an_earlier_revision_left_behind() {
    let case = Case::new();
    let [left, deleted, moved] =
        ["left", "deleted", "moved"].map(|name| case.object("v1", "ServiceAccount", name, json!({})));
    let (kept, pruned) = (case.config_map("kept", "1"), case.config_map("pruned", "1"));
    case.converge(&[&kept, &pruned, &left, &deleted, &moved]);
    let other = case.addon(&[&moved]).with("name", "other");
    case.publish_all(&[&case.addon(&[&kept]).pruning(&["ConfigMap"]), &other]);
    case.apply(&[]);
    case.api.delete(&deleted);
    let expected = json!([{"apiVersion": "v1", "kind": "ServiceAccount", "namespace": case.ns, "name": "left"}]);
    assert_eq!(of(&case, &[])["leftovers"], expected);
    case.run(&["status"]).says(&format!("ServiceAccount {}/left", case.ns));
}

#[test]
fn lists_what_others_added_with_its_owner() {
    let case = Case::new();
    let agent = case.workload("DaemonSet", "agent", json!({}));
    case.converge(&[&agent, &case.config_map("untouched", "1")]);
    assert_eq!(of(&case, &[])["additions"], json!([]));
    let sidecar = json!({"containers": [{"name": "audit", "image": "audit"}]});
    case.api.edit(&agent, "kubectl-edit", json!({"spec": {"template": {"spec": sidecar}}}));
    let found = &of(&case, &[])["additions"];
    assert_eq!((found.as_array().unwrap().len(), &found[0]["name"]), (1, &json!("agent")));
    assert_eq!(
        found[0]["additions"],
        json!([{"path": "spec.template.spec.containers[name=audit]", "owners": ["kubectl-edit"]}])
    );
}

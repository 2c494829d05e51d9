//! Revisions, and `rollback`.

use serde_json::{Value, json};

use crate::lab::{Addon, Case, Fault, Output, Reply, sha256};

pub fn revision_secrets(case: &Case) -> Vec<Value> {
    case.api.list(&format!("/api/v1/namespaces/kube-system/secrets?labelSelector=channels/revision={}", case.name))
}

fn rollback(case: &Case) -> Output {
    case.run(&["rollback", &case.name, "--yes"])
}

fn release(case: &Case, value: &str) -> Addon {
    case.converge(&[&case.config_map("settings", value)])
}

fn value(case: &Case) -> Value {
    case.api.live(&case.config_map("settings", ""))["data"]["key"].clone()
}

/// Does what kOps' own binary would.
fn release_with_kops(case: &Case, value: &str) -> Addon {
    let settings = case.config_map("settings", value);
    let release = case.publish(case.addon(&[&settings]));
    case.api.apply(&settings, "kops");
    case.set_record(json!({"channel": case.url, "manifestHash": release.hash(), "systemGeneration": 1}));
    release
}

#[test]
fn puts_the_previous_revision_back_without_its_store() {
    let case = Case::new();
    let (dropped, added) = (case.config_map("dropped", "1"), case.config_map("added", "1"));
    let first = case.release(case.addon(&[&case.config_map("settings", "one"), &dropped]).pruning(&["ConfigMap"]));
    case.release(case.addon(&[&case.config_map("settings", "two"), &added]).pruning(&["ConfigMap"]));
    std::fs::remove_dir_all(case.dir().join("manifests")).unwrap();
    std::fs::remove_file(case.dir().join("channel.yaml")).unwrap();

    assert!(case.writes_during(|| case.run(&["rollback", &case.name]).succeeds().says("--yes")).is_empty());
    let report = case.run(&["rollback", &case.name, "--yes", "-ojson"]).succeeds().json();
    assert_eq!(report["addons"][0]["outcome"], "rolled-back");
    assert_eq!(value(&case), "one");
    assert!(case.api.exists(&dropped) && !case.api.exists(&added) && case.is_recorded(&first));
}

#[test]
fn the_release_that_was_left_is_skipped_until_another_is_offered() {
    let case = Case::new();
    release(&case, "one");
    release(&case, "two");
    rollback(&case).succeeds();
    assert!(case.writes_during(|| case.apply(&[])).is_empty());
    assert_eq!(crate::status::of(&case, &[])["state"], "skipped");
    release(&case, "three");
    release(&case, "two");
    assert_eq!(value(&case), "two");
}

#[test]
fn keeps_three_revisions_and_walks_back_through_them() {
    let case = Case::new();
    for value in ["1", "2", "3", "4", "5"] {
        release(&case, value);
    }
    case.apply(&["--reapply"]);
    assert_eq!(revision_secrets(&case).len(), 3);
    for expected in ["4", "3"] {
        rollback(&case).succeeds();
        case.apply(&[]);
        assert_eq!(value(&case), expected);
    }
    assert!(case.writes_during(|| rollback(&case).fails().says("revision")).is_empty());
}

#[test]
fn a_rollback_that_failed_half_way_is_taken_up_again() {
    let case = Case::new();
    let first = release(&case, "one");
    release(&case, "two");
    let proxy = case
        .proxy(|request| (request.is_write() && request.path().contains("configmaps")).then_some(Fault::Status(422)));
    case.call(&["rollback", &case.name, "--yes"]).env("KUBECONFIG", &proxy.kubeconfig).run().fails();
    rollback(&case).succeeds();
    case.apply(&[]);
    assert!(value(&case) == "one" && case.is_recorded(&first));
}

#[test]
fn a_revision_may_be_larger_than_a_secret() {
    let case = Case::new();
    // Hashes, which no compression brings below half.
    let bulk =
        |name: &str| case.config_map(name, &(0..12_000).map(|n| sha256(format!("{name}{n}"))).collect::<String>());
    let objects = ["a", "b", "c", "d"].map(bulk);
    case.converge(&objects.each_ref());
    assert!(revision_secrets(&case).len() > 1);
    case.converge(&[&case.config_map("a", "small"), &case.config_map("d", "small")]);
    rollback(&case).succeeds();
    assert!(objects.iter().all(|object| case.api.live(object)["data"] == object["data"]));
}

#[test]
fn a_revision_is_compressed() {
    let case = Case::new();
    release(&case, &"all work and no play ".repeat(20_000));
    assert!(revision_secrets(&case)[0]["data"].to_string().len() < 20_000);
}

#[test]
fn no_prune_touches_a_revision() {
    let case = Case::new();
    release(&case, "one");
    let greedy =
        json!({"kinds": [{"kind": "Secret", "namespaces": ["kube-system"], "labelSelector": "channels/revision"}]});
    case.release(case.addon(&[&case.config_map("settings", "two")]).with("prune", greedy));
    rollback(&case).succeeds();
    assert_eq!(value(&case), "one");
}

#[test]
fn a_damaged_revision_changes_nothing() {
    let case = Case::new();
    release(&case, "one");
    let mut secret = revision_secrets(&case).remove(0);
    let second = release(&case, "two");
    (secret["apiVersion"], secret["kind"], secret["data"]["part"]) = ("v1".into(), "Secret".into(), "AAAA".into());
    secret["metadata"]["resourceVersion"] = Value::Null;
    case.api.delete(&secret);
    case.api.create(&secret, "test");
    assert!(case.writes_during(|| rollback(&case).fails().says("damaged")).is_empty());
    assert!(case.is_recorded(&second));
    case.run(&["remove", &case.name, "--yes"]).succeeds().says("damaged");
    assert!(revision_secrets(&case).is_empty());
}

#[test]
fn a_revision_that_cannot_be_read_stops_it_rather_than_leave_the_newer_objects() {
    let case = Case::new();
    release(&case, "one");
    let second = release(&case, "two");
    let names = revision_secrets(&case).into_iter().map(|it| it["metadata"]["name"].as_str().unwrap().to_owned());
    let newer = names.max().unwrap();
    let proxy = case.proxy(move |request| request.path().ends_with(&newer).then(|| Fault::Reply(Reply::new(403, ""))));
    case.call(&["rollback", &case.name, "--yes"]).env("KUBECONFIG", &proxy.kubeconfig).run().fails();
    assert!(case.is_recorded(&second));
}

#[test]
fn what_kops_installed_has_nothing_before_it() {
    let case = Case::new();
    release_with_kops(&case, "one");
    rollback(&case).fails().says("no revision").says("kOps installed it");
}

#[test]
fn an_upgrade_from_what_kops_installed_can_be_rolled_back() {
    let case = Case::new();
    let first = release_with_kops(&case, "one");
    release(&case, "two");
    rollback(&case).succeeds();
    assert!(value(&case) == "one" && case.is_recorded(&first));

    let third = release_with_kops(&case, "three");
    let agent = case.workload("DaemonSet", "agent", json!({}));
    case.publish(case.addon(&[&agent]));
    case.try_apply(&["--wait", "--timeout=100ms", "--rollback-on-failure"]).fails().says("release is back");
    assert!(value(&case) == "three" && case.is_recorded(&third) && !case.api.exists(&agent));
}

#[test]
fn a_rollback_brings_back_what_others_had_set_unless_they_have_set_it_again() {
    let case = Case::new();
    let setup = json!({"initContainers": [{"name": "setup", "image": "example.org/setup"}]});
    let agent = case.workload("DaemonSet", "agent", setup);
    let pod = |spec| json!({"spec": {"template": {"spec": spec}}});
    case.converge(&[&agent]);
    let debug = json!([{"name": "DEBUG", "value": "1"}]);
    let edit = json!({"initContainers": [{"name": "setup", "env": debug}], "dnsPolicy": "Default"});
    case.api.edit(&agent, "kubectl-edit", pod(edit));
    case.converge(&[&case.workload("DaemonSet", "agent", json!({"dnsPolicy": "ClusterFirst"}))]);
    case.api.edit(&agent, "kubectl-edit", pod(json!({"dnsPolicy": "ClusterFirstWithHostNet"})));

    rollback(&case).succeeds();
    case.converge(&[&agent, &case.config_map("next", "1")]);
    let spec = &case.api.live(&agent)["spec"]["template"]["spec"];
    assert_eq!((&spec["initContainers"][0]["env"], &spec["dnsPolicy"]), (&debug, &json!("ClusterFirstWithHostNet")));
}

#[test]
fn a_revision_that_differs_from_the_record_is_not_the_current_one() {
    let case = Case::new();
    release(&case, "one");
    let second = case.converge(&[&case.config_map("settings", "two"), &case.config_map("gone", "1")]);
    release_with_kops(&case, "three");
    case.api.delete(&case.config_map("gone", ""));
    assert_eq!(crate::status::of(&case, &[])["health"], "healthy");
    rollback(&case).succeeds();
    assert!(value(&case) == "two" && case.is_recorded(&second));
}

#[test]
fn after_an_upgrade_that_never_finished_the_recorded_release_comes_back() {
    let case = Case::new();
    release(&case, "one");
    let second = release(&case, "two");
    case.publish(case.addon(&[&case.config_map("settings", "three"), &case.workload("DaemonSet", "agent", json!({}))]));
    case.try_apply(&["--wait", "--timeout=100ms"]).fails();
    rollback(&case).succeeds();
    case.apply(&[]);
    assert!(value(&case) == "two" && case.is_recorded(&second));
}

#[test]
fn a_rollback_on_failure_prunes_what_the_failed_release_brought() {
    let case = Case::new();
    let (dropped, agent) = (case.config_map("dropped", "1"), case.workload("DaemonSet", "agent", json!({})));
    let first = case.release(case.addon(&[&dropped]).pruning(&["ConfigMap"]));
    case.publish(case.addon(&[&agent]).pruning(&["ConfigMap", "apps/DaemonSet"]));
    case.try_apply(&["--wait", "--timeout=100ms", "--rollback-on-failure"]).fails();
    assert!(case.api.exists(&dropped) && !case.api.exists(&agent) && case.is_recorded(&first));
}

//! What a pipeline asks of `approve` and `status`.

use serde_json::json;

use super::{draft, pass, set, status};
use crate::kubelet::running;
use crate::lab::{Case, Reply, Server, render};

#[test]
fn an_approval_names_its_release() {
    let case = Case::new();
    let installed = case.converge(&[&case.config_map("settings", "one")]);
    set(&case, json!({"approval": "manual"}));
    let approve = |hash: &str| case.run(&["approve", &case.name, "--release", hash, "--yes"]);
    approve(installed.hash()).succeeds().says("Nothing to approve").says("using context test, at https://127.0.0.1:");
    let reviewed = case.publish(case.addon(&[&case.config_map("settings", "two")]));
    let offered = case.publish(case.addon(&[&case.config_map("settings", "three")]));
    for wrong in [reviewed.hash(), installed.hash(), &offered.hash()[..1], ""] {
        assert!(case.writes_during(|| approve(wrong).fails().says(offered.hash())).is_empty());
    }
    approve(&offered.hash()[..8].to_uppercase()).succeeds();
    assert_eq!(pass(&case)["outcome"], "updated");

    case.publish(offered.with("manifestHash", "v10"));
    approve("v1").fails();
    approve("v10").succeeds();
}

#[test]
fn all_that_wait_are_approved_and_the_gate_opens_when_all_are_installed() {
    let case = Case::private(Default::default());
    let gate = || case.run(&["status", "--check", "--up-to-date"]);
    gate().fails().says("no addon");
    let cases = [case.sibling(), case.sibling(), case.sibling()];
    let publish = |value| {
        let addons = cases.each_ref().map(|it| it.addon(&[&it.config_map("settings", value)]));
        case.publish_all(&addons.each_ref());
    };
    publish("one");
    case.apply(&[]);
    gate().succeeds();
    set(&case, json!({"name": "*", "approval": "manual"}));
    case.run(&["hold", &cases[2].name]).succeeds();
    publish("two");
    assert!(case.writes_during(|| case.run(&["approve", "--all"]).says("Must specify").never_says("using")).is_empty());
    assert_eq!(case.run(&["approve", "--all", "--yes"]).succeeds().stdout.lines().count(), 2);
    case.apply(&[]);
    gate().fails().says(&format!("{} is not up to date: it is held", cases[2].name));
    case.run(&["status", "--check"]).succeeds();
    case.run(&["unhold", &cases[2].name]).succeeds();
    gate().fails().says("it is waiting");
    case.run(&["approve", "--all", "--yes"]).succeeds();
    case.apply(&[]);
    gate().succeeds();
    case.run(&["approve", "--all", "--yes"]).says("Nothing to approve");
}

#[test]
fn status_has_the_versions_that_people_know() {
    let case = Case::new();
    let release = |tag: &str| {
        let agent = case.workload("DaemonSet", "agent", running(&format!("example.org:5000/agent:{tag}@sha256:0f")));
        (case.addon(&[&case.workload("Deployment", "a", running("other:7")), &agent]).with("version", "9.99.0"), agent)
    };
    let versions = || ["installedVersion", "offeredVersion"].map(|field| status(&case)[field].take());
    case.api.apply(&release("v1").1, "kops");
    case.set_record(json!({"channel": case.url, "manifestHash": "of-kops", "systemGeneration": 1}));
    case.publish(release("v2").0);
    assert_eq!(versions(), ["v1", "v2"]);
    case.apply(&[]);
    case.run(&["status", "--addon", &case.name, "--up-to-date"]).fails().says("it is current and progressing");
    case.publish(release("v3").0.with("version", "2027.1"));
    assert_eq!(versions(), ["v2", "2027.1"]);
    case.release(release("v3").0.with("version", "2027.1"));
    case.release(release("v4").0);
    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    case.run(&["status", "--addon", &case.name]).says("2027.1->v4").says("somebody has rolled").says("--reapply");
}

#[test]
fn a_url_that_has_lost_its_query_is_not_read_without_it() {
    let case = Case::new();
    let files = ["prod", "main"].map(|branch| {
        let manifest = render(&[&case.config_map("settings", branch)]);
        let entry = json!({"name": case.name, "id": branch, "manifest": branch});
        (json!({"kind": "Addons", "spec": {"addons": [entry]}}).to_string(), manifest)
    });
    let server = Server::start(move |request| match &*request.target {
        "/channel.yaml?ref=prod" => Reply::ok(&files[0].0),
        "/channel.yaml" => Reply::ok(&files[1].0),
        path => Reply::ok(&files[usize::from(path == "/main")].1),
    });
    let url = format!("{}/channel.yaml?ref=prod", server.url);
    case.run(&["apply", "channel", &url, "--yes"]).succeeds();
    let state = |given: &[&str]| {
        case.call(&["status", "-ojson"]).args(given).run().succeeds().json()["addons"][0]["state"].take()
    };
    assert_eq!([state(&[]), state(&[&url])], ["unknown", "current"]);
    case.run(&["approve", &case.name, "--yes"]).fails().says("--channel");
    case.run(&["approve", "--all", "--yes"]).fails().says("--channel");
    assert!(server.requests().iter().all(|request| request.target != "/channel.yaml"));
}

#[test]
fn any_of_several_windows_admits_and_a_replaced_one_is_told_of() {
    let case = Case::new();
    case.converge(&[&case.config_map("settings", "one")]);
    let [open, shut] = ["* * * * *", "0 0 29 2 *"].map(|schedule| json!({"schedule": schedule, "duration": "90s"}));
    case.publish(case.addon(&[&case.config_map("settings", "two")]));
    set(&case, json!({"window": [shut, shut]}));
    assert_eq!(pass(&case)["outcome"], "waiting");
    set(&case, json!({"window": [shut, open]}));
    assert_eq!(pass(&case)["outcome"], "updated");
    case.run(&["validate", &draft(&case, json!({"window": []}))]).fails().says("empty");

    let entries = [("dns", &open), ("*", &open), ("DNS", &shut)].map(|(name, it)| json!({"name": name, "window": it}));
    case.write("twice.yaml", json!({"kind": "AddonPolicy", "addons": entries}).to_string());
    case.run(&["validate", "twice.yaml"]).succeeds().says("replaces the window").says("1 warning");
    case.run(&["policy", "set", "twice.yaml"]).succeeds().says("replaces the window");
}

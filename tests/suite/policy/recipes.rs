//! The recipes of docs/policy.md, run from its text.

use serde_json::json;

use super::canary::{release, until_pods_run};
use crate::kubelet::Kubelets;
use crate::lab::{Call, Case, Output, binary, manual};

fn run(case: &Case, heading: &str) -> Output {
    let script = &manual::blocks("policy", heading, "sh")[0];
    let path = format!("{}:{}", binary().parent().unwrap().display(), std::env::var("PATH").unwrap());
    let shell = Call::of("sh", &["-c", script]).in_dir(case.dir()).env("PATH", path);
    shell.env("KUBECONFIG", case.kubeconfig()).env("CHANNEL", &case.url).run().succeeds().never_says("error")
}

#[test]
fn keep_a_change_to_coredns() {
    let case = Case::new();
    let workload =
        |image| case.workload("Deployment", "coredns", json!({"containers": [{"name": "coredns", "image": image}]}));
    let map = |text| case.object("v1", "ConfigMap", "coredns", json!({"data": {"Corefile": text}}));
    let offer = |it| case.release(case.addon(&[&workload(it), &map(it)]).with("name", "coredns.addons.k8s.io"));
    offer("1");
    case.api.patch(&map(""), "kubectl-edit", json!({"data": {"Corefile": "mine"}}));
    run(&case, "Keep a change to CoreDNS").says("memory: 512Mi");
    offer("2");
    let container = &case.api.live(&workload(""))["spec"]["template"]["spec"]["containers"][0];
    assert_eq!([&container["image"], &container["resources"]["limits"]["memory"]], ["2", "512Mi"]);
    assert_eq!(case.api.live(&map(""))["data"]["Corefile"], "mine");
}

#[test]
fn upgrade_only_at_weekends() {
    let case = Case::new();
    case.converge(&[&case.config_map("a", "1")]);
    case.publish(case.addon(&[&case.config_map("a", "2")]));
    let is_weekend = || {
        let day = jiff::Timestamp::now().in_tz("Europe/Berlin").unwrap().weekday();
        matches!(day, jiff::civil::Weekday::Saturday | jiff::civil::Weekday::Sunday)
    };
    let before = is_weekend();
    let waits = run(&case, "Upgrade only at weekends").says("Stored").text().contains("waits for its window");
    assert!(waits != before || waits != is_weekend());
}

#[test]
fn canary_the_cni() {
    let case = Kubelets::start();
    let offer = |image| case.publish(release(&case, image).with("name", "networking.example.org"));
    case.release(offer("1"));
    until_pods_run(&case, ["1", "1", "1"]);
    offer("2");
    run(&case, "Canary the CNI").says("is tried on linux-1, win-1");
    until_pods_run(&case, ["2", "1", "2"]);
}

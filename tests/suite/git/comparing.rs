//! `diff --from`, and what both kinds of `diff` say about CRDs and about addons that leave.

use serde_json::{Value, json};

use super::{Repository, object, settings};
use crate::lab::{Case, merged, reference, render, workload_body};

const DIFF: &str = "diff new/channel.yaml --from old/channel.yaml";

fn repository(old: &[(&str, &[&Value])], new: &[(&str, &[&Value])]) -> Repository {
    let repository = Repository::new();
    for (folder, addons) in [("old", old), ("new", new)] {
        for (name, objects) in addons {
            repository.write(&format!("{folder}/{name}.yaml"), render(objects));
        }
        repository.run(&format!("build {folder}")).succeeds();
    }
    repository
}

fn risks(diff: &Value) -> Vec<String> {
    let text = |risk: &Value| format!("{} {}", risk["kind"], risk["object"]["name"].as_str().unwrap_or("-"));
    diff["risks"].as_array().unwrap().iter().map(|risk| text(risk).replace('"', "")).collect()
}

#[test]
fn two_channels_are_compared_as_a_cluster_would_apply_them() {
    let pod = json!({"volumes": [{"name": "settings", "configMap": {"name": "settings"}}]});
    let agent = merged(&reference("apps/v1", "DaemonSet", "kube-system", "agent"), workload_body("agent", pod));
    let [moved, dropped, gone] = ["moved", "dropped", "gone"].map(|name| object("Service", name, json!({})));
    let kept = object("Service", "kept", json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}}));
    let claim = object("PersistentVolumeClaim", "data", json!({}));
    let login = |word: &str| object("Secret", "login", json!({"stringData": {"word": word}}));
    let repository = repository(
        &[("dns", &[&agent, &settings("one"), &login("hunter1"), &moved, &dropped, &kept, &claim]), ("old", &[&gone])],
        &[("dns", &[&agent, &settings("two"), &login("hunter2")]), ("web", &[&moved])],
    );
    let diff = repository.run(&format!("{DIFF} --output=json")).exits(1).never_says("hunter").json();
    assert_eq!(risks(&diff), ["deletion dropped", "unread-config agent", "orphan -"]);
    let summary = repository.run(&format!("{DIFF} --summary")).exits(1).says("old: stays until `channels remove old`");
    summary
        .says("no prune entry selects it")
        .says("helm.sh/resource-policy")
        .says("configured Service kube-system/moved");
    repository.run(&format!("{DIFF} --addon old")).exits(1).says("# addon old has left").never_says("dns");
    repository.run(&format!("{DIFF} --addon none")).exits(2);
    repository.run("diff new/channel.yaml --from new/channel.yaml --summary").succeeds().says("No changes");
    repository.write("old/_built/dns.yaml", settings("edited")).run(DIFF).exits(2).says("old/_built/dns.yaml");
}

#[test]
fn entries_for_several_versions_of_kubernetes_need_one_to_be_named() {
    let repository = Repository::new();
    for (folder, value) in [("old", "one"), ("new", "two")] {
        let entry = |range, file| json!({"name": "dns", "kubernetesVersion": range, "manifest": file, "id": file});
        let addons = [entry("<1.30.0", "early.yaml"), entry(">=1.30.0", "late.yaml")];
        repository.write(&format!("{folder}/channel.yaml"), json!({"kind": "Addons", "spec": {"addons": addons}}));
        repository
            .write(&format!("{folder}/early.yaml"), settings(value))
            .write(&format!("{folder}/late.yaml"), settings("one"));
    }
    repository.run(DIFF).exits(2).says("--kubernetes-version");
    repository.run(&format!("{DIFF} --kubernetes-version=1.29")).exits(1).says("(drifted)").says("+  key: two");
    repository.run(&format!("{DIFF} --kubernetes-version=1.34")).succeeds();
}

#[test]
fn both_kinds_of_diff_tell_of_a_dropped_field_and_of_an_addon_that_leaves() {
    let case = Case::new();
    let crd = |fields: Value| {
        let mut crd = case.crd("Widget", &["v1"]);
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] =
            json!({"type": "object", "properties": fields});
        case.addon(&[&crd])
    };
    let text = json!({"type": "string"});
    let other = case.sibling();
    let addons = [&crd(json!({"kind": text, "size": text})), &other.addon(&[&other.config_map("settings", "one")])];
    case.publish_all(&addons);
    case.apply(&[]);
    let old = case.write_channel("old.yaml", &addons);

    case.publish(addons[0]);
    case.run(&["diff", &case.url, "--summary"]).succeeds().says("No changes").says(&other.name);
    case.publish(crd(json!({"size": text})));
    for from in [&[][..], &["--from", &old]] {
        let summary = case.call(&["diff", &case.url, "--summary"]).args(from).run().exits(1);
        summary.says("v1 loses spec.kind").says(&format!("{}: stays until", other.name));
    }
}

#[test]
fn a_wider_prune_block_is_a_change() {
    let repository = repository(&[("dns", &[&settings("one")])], &[("dns", &[&settings("one")])]);
    let channel = std::fs::read_to_string(repository.path("new/channel.yaml")).unwrap();
    repository.write("new/channel.yaml", channel.replacen("addon.kops.k8s.io/name=dns", "app", 1));
    repository.run(DIFF).exits(1).says("changes in prune; it prunes ConfigMap with app");
}

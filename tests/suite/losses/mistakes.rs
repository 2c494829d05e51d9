//! A mistake in a file or a URL deletes nothing, and does not pass for success.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use crate::lab::{Addon, Call, Case, Fault, Reply, Server, render, scratch};

#[test]
fn build_gives_no_hash_to_a_file_that_a_failed_command_left() {
    for text in ["", "\n", "null\n", "---\n---\n"] {
        let dir = scratch();
        fs::write(dir.path().join("cni.yaml"), text).unwrap();
        Call::new(&["build", "."]).in_dir(dir.path()).run().fails().says("neither an object nor a comment");
        assert!(!dir.path().join("channel.yaml").exists());
    }
}

#[test]
fn a_damaged_manifest_prunes_nothing() {
    let case = Case::new();
    let objects = [&case.config_map("a", "1"), &case.config_map("b", "1")];
    let whole = case.release(case.addon(&objects).pruning(&["ConfigMap"]));
    for (text, hash) in [
        ("null\n".into(), "2".into()),
        ("# Source: chart/templates/a.yaml\n".into(), "2".into()),
        (render(&objects[..1]), format!("sha256:{}", whole.hash())),
    ] {
        case.publish(Addon::new(&case.name, &text).pruning(&["ConfigMap"]).with("manifestHash", hash));
        case.try_apply(&[]).fails();
        assert!(objects.iter().all(|object| case.api.exists(object)), "{text}");
    }
}

#[test]
fn a_download_that_is_cut_off_is_noticed_without_a_length_or_a_hash() {
    let case = Case::new();
    let objects = [case.config_map("a", "1"), case.config_map("b", "1")];
    let (whole, cut, count) = (render(&objects.each_ref()), render(&[&objects[0]]), AtomicUsize::new(0));
    let store = Server::start(move |_| {
        let body = if count.fetch_add(1, Ordering::SeqCst) == 0 { &cut } else { &whole };
        Reply::Raw(format!("HTTP/1.0 200 OK\r\n\r\n{body}").into())
    });
    let mut addon = case.addon(&[]).with("manifestHash", "1").entry;
    addon["manifest"] = format!("{}/manifest.yaml", store.url).into();
    case.write("channel.yaml", json!({"kind": "Addons", "spec": {"addons": [addon]}}).to_string());
    case.apply(&[]);
    assert!(objects.iter().all(|object| case.api.exists(object)));
}

#[test]
fn a_blank_channel_and_a_range_that_does_not_parse_fail() {
    let case = Case::new();
    case.write("channel.yaml", "");
    case.try_apply(&[]).fails().says("is empty");
    let fine = case.sibling().addon(&[]);
    case.publish_all(&[&case.addon(&[]).with("kubernetesVersion", ">=1.24"), &fine]);
    case.try_apply(&[]).fails().says("kubernetesVersion is invalid");
    assert!(case.is_recorded(&fine));
}

#[test]
fn a_second_addon_of_one_name_replaces_the_first_only_when_asked_or_once_that_has_left() {
    for takes_over in [true, false] {
        let case = Case::new();
        let (ours, theirs) = (case.config_map("ours", "1"), case.config_map("theirs", "1"));
        case.release(case.addon(&[&ours]).pruning(&["ConfigMap"]));
        let other = case.write_channel("other.yaml", &[&case.addon(&[&theirs]).pruning(&["ConfigMap"])]);
        for (command, code) in [(&["diff"][..], 2), (&["apply", "channel"], 1), (&["apply", "channel", "--yes"], 1)] {
            case.call(command).args(&[&other]).run().exits(code).says("no object in common").says(&case.url);
        }
        assert!(case.api.exists(&ours) && !case.api.exists(&theirs));

        if !takes_over {
            case.publish_all(&[]);
        }
        let flag = format!("--take-over={takes_over}");
        case.run(&["apply", "channel", &other, "--yes", &flag]).succeeds().says("installed from another channel");
        assert!(!case.api.exists(&ours) && case.api.exists(&theirs));
    }
}

#[test]
fn another_clusters_channel_changes_and_adds_nothing() {
    let (case, extra) = (Case::new(), Case::new());
    let store = Server::files(case.dir());
    let publish = |cluster: &str, addons: &[&Addon]| {
        let folder = format!("{cluster}/addons");
        addons.iter().for_each(|addon| _ = case.write(&format!("{folder}/{}", addon.path()), &addon.manifest));
        case.write_channel(&format!("{folder}/bootstrap-channel.yaml"), addons);
        format!("{}/{folder}/bootstrap-channel.yaml", store.url)
    };
    let [prod, staging] = ["prod", "staging"].map(|cluster| case.addon(&[&case.config_map("settings", cluster)]));
    let second_network = extra.addon(&[&extra.config_map("network", "1")]);
    case.run(&["apply", "channel", &publish("prod", &[&prod]), "--yes"]).succeeds();
    let wrong = publish("staging", &[&staging, &second_network]);
    case.run(&["apply", "channel", &wrong, "--yes"]).fails().says("the channel of prod");
    assert!(case.is_recorded(&prod) && extra.record().is_none());

    // The record follows even if the release is the same, or the next release would be refused.
    case.run(&["apply", "channel", &publish("staging", &[&prod]), "--yes", "--take-over"]).succeeds();
    assert_eq!(case.record().unwrap()["channel"], wrong);
}

#[test]
fn a_null_survives_a_dry_run_that_fails() {
    for status in [404, 500] {
        let case = Case::new();
        let mut crd = case.crd("Widget", &["v1"]);
        let limit = json!({"type": "integer", "nullable": true, "default": 5});
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] =
            json!({"type": "object", "properties": {"limit": limit}});
        let mut widget = case.custom("Widget", "v1", "one", json!({}));
        widget["spec"] = json!({"limit": null});
        // A request that is answered with 500 is sent seven times.
        let mut failures = if status == 404 { 1 } else { 7 };
        let proxy = case.proxy(move |request| {
            let fails = failures > 0 && request.path().ends_with("/widgets") && request.target.contains("dryRun");
            failures -= i32::from(fails);
            fails.then_some(Fault::Status(status))
        });
        case.publish(case.addon(&[&crd, &widget]));
        case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).run();
        case.apply(&[]);
        assert_eq!(case.api.live(&widget)["spec"], json!({"limit": null}), "{status}");
    }
}

#[test]
fn neither_a_password_nor_an_empty_release_lets_a_second_addon_of_one_name_in() {
    let case = Case::new();
    let ours = case.config_map("ours", "1");
    case.write_channel("ours.yaml", &[&case.addon(&[&ours])]);
    case.write_channel("theirs.yaml", &[&case.addon(&[]).pruning(&["ConfigMap"])]);
    let folder = case.dir().to_owned();
    let store = Server::start(move |request| match request.header("authorization") {
        Some(_) => Reply::new(200, std::fs::read(folder.join(&request.path()[1..])).unwrap()),
        None => Reply::new(401, ""),
    });
    let url = |file| format!("{}/{file}", store.url.replace("//", "//deploy:hunter2@"));
    case.run(&["apply", "channel", &url("ours.yaml"), "--yes"]).succeeds();
    case.run(&["apply", "channel", &url("theirs.yaml"), "--yes"]).fails().says("--take-over");
    assert!(case.api.exists(&ours));
}

//! What scripts read: standard output, exit codes and the record.

use serde_json::json;

use crate::lab::Case;

const HEADER: [&str; 4] = ["NAME", "CURRENT", "UPDATE", "PKI"];

#[test]
fn without_yes_the_plan_is_shown_and_nothing_is_written() {
    let case = Case::new();
    let addon = case.publish(case.addon(&[&case.config_map("settings", "one")]).with("needsPKI", true));
    let node = case.add_node("self", json!({}));

    let output = case.run(&["apply", "channel", &case.url, "--node-name=self"]).succeeds();

    assert_eq!(output.rows()[..2], [HEADER, [&case.name, "-", addon.hash(), "yes"]]);
    assert_eq!(output.stdout.lines().last(), Some("Must specify --yes to update"));
    assert!(case.requests().iter().all(|sent| !sent.is_write()), "{:?}", case.requests());
    assert_eq!(case.api.live(&node), node);
}

#[test]
fn an_upgrade_prints_both_hashes_and_then_the_name() {
    let case = Case::new();
    let old = case.converge(&[&case.config_map("settings", "one")]);
    let new = case.publish(case.addon(&[&case.config_map("settings", "two")]));

    let output = case.apply(&["--v=4"]);

    assert_eq!(output.rows()[..2], [HEADER, [&case.name, old.hash(), new.hash(), "no"]]);
    assert!(output.stdout.lines().any(|line| line == format!("Updated \"{}\"", case.name)), "{output}");
    output.never_says("Must specify");
}

#[test]
fn with_nothing_due_one_line_is_printed_and_logs_stay_off_standard_output() {
    let case = Case::new();
    let addon = case.converge(&[&case.config_map("settings", "one")]);
    std::fs::remove_file(case.dir().join(addon.path())).unwrap();

    for flag in ["--yes", "--yes=false"] {
        let requests = case.requests_during(|| {
            assert_eq!(
                case.run(&["apply", "channel", &case.url, "--v=9", flag]).succeeds().stdout,
                "No update required\n"
            );
        });
        assert!(requests.len() <= 4 && !requests.iter().any(|sent| sent.is_write()), "{requests:?}");
    }
}

#[test]
fn the_record_has_the_bytes_that_kops_writes() {
    let case = Case::new();
    let (addon, url) = (case.addon(&[&case.config_map("settings", "one")]), &case.url);
    let hash = addon.hash();
    for (release, fields) in [
        (addon.clone().with("id", "k8s-1.25"), format!(r#""id":"k8s-1.25","manifestHash":"{hash}","#)),
        (addon.clone(), format!(r#""manifestHash":"{hash}","#)),
        (addon.clone().with("manifestHash", ""), String::new()),
    ] {
        case.publish(release);
        case.apply(&[]);
        let expected = format!(r#"{{"channel":"{url}",{fields}"systemGeneration":1}}"#);
        assert_eq!(case.record_text("kube-system", &case.name), Some(expected));
    }
    let namespace = case.api.call("GET", "/api/v1/namespaces/kube-system", None);
    let keys = namespace["metadata"]["annotations"].as_object().unwrap().keys();
    assert_eq!(keys.filter(|key| key.starts_with("addons.k8s.io/")).count(), 1, "kOps reads each such key as a record");
}

#[test]
fn get_addons_lists_the_records_of_every_namespace() {
    let case = Case::new();
    assert_eq!(case.run(&["get", "addons"]).succeeds().stdout.trim(), "No managed addons found");
    case.set_record(json!({"channel": "s3://state/by-kops.yaml", "manifestHash": "abc", "systemGeneration": 1}));
    let ours = case.release(case.addon(&[]).with("name", "ours").with("namespace", case.ns.as_str()));

    for noun in ["addons", "addon"] {
        let output = case.run(&["get", noun]).succeeds();
        let mut rows = output.rows();
        assert_eq!(rows.remove(0), ["NAMESPACE", "NAME", "HASH", "CHANNEL"]);
        rows.sort();
        let by_kops = ["kube-system", &case.name, "abc", "s3://state/by-kops.yaml"];
        assert_eq!(rows, [[&case.ns, "ours", ours.hash(), &case.url], by_kops]);
    }
}

#[test]
fn a_failed_channel_or_addon_exits_1_and_stops_no_other() {
    let case = Case::new();
    let rejected = case.addon(&[&case.config_map("Bad_Name", "x")]).with("name", "rejected");
    let unreadable = case.addon(&[]).with("name", "unreadable");
    let sound = case.addon(&[&case.config_map("settings", "one")]);
    case.publish_all(&[&rejected, &unreadable, &sound]);
    std::fs::remove_file(case.dir().join(unreadable.path())).unwrap();

    let output = case.run(&["apply", "channel", "missing.yaml", &case.url, "--yes"]).fails();

    assert_eq!([&rejected, &unreadable, &sound].map(|addon| case.is_recorded(addon)), [false, false, true]);
    let updated: Vec<_> = output.stdout.lines().filter(|line| line.starts_with("Updated")).collect();
    assert_eq!(updated, [format!("Updated \"{}\"", case.name)]);
    for words in ["missing.yaml", "unreadable", "rejected", "ConfigMap", "Bad_Name", "RFC 1123"] {
        assert!(output.stderr.contains(words), "no {words} in {output}");
    }
}

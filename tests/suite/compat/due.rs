//! Which entries of a channel count, and when one is due.

use serde_json::{Value, json};

use crate::lab::{Case, merged, render};

/// The names in the plan's table, sorted.
fn due(case: &Case) -> Vec<String> {
    let output = case.run(&["apply", "channel", &case.url]).succeeds();
    let rows = output.rows();
    let mut names: Vec<_> = rows.iter().skip(1).filter(|row| row.len() == 4).map(|row| row[0].to_owned()).collect();
    names.sort();
    names
}

#[test]
fn the_record_decides_by_id_hash_and_generation() {
    let case = Case::new();
    let addon = case.publish(case.addon(&[]).with("id", "second"));
    let current = json!({"channel": case.url, "id": "second", "manifestHash": addon.hash(), "systemGeneration": 1});
    let with = |changes: Value| merged(&current, changes).to_string();
    let up_to_date = [
        with(json!({})),
        with(json!({"channel": "s3://moved/channel.yaml"})),
        with(json!({"systemGeneration": 7, "version": "0.0.1"})),
    ];
    let outdated = [
        with(json!({"id": "first"})),
        with(json!({"id": null})),
        with(json!({"manifestHash": "other"})),
        with(json!({"systemGeneration": 0})),
        with(json!({"systemGeneration": null})),
        "garbage".into(),
        String::new(),
    ];
    for (records, count) in [(&up_to_date[..], 0), (&outdated[..], 1)] {
        for record in records {
            case.set_record(record);
            assert_eq!(due(&case).len(), count, "{record}");
        }
    }
}

#[test]
fn a_new_id_alone_applies_again() {
    let case = Case::new();
    let settings = case.config_map("settings", "one");
    let addon = case.converge(&[&settings]);
    case.api.delete(&settings);
    case.apply(&[]);
    assert!(!case.api.exists(&settings));

    case.release(addon.with("id", "again"));
    assert!(case.api.exists(&settings));
}

#[test]
fn version_ranges_are_read_as_kops_reads_them() {
    let case = Case::new();
    let (version, minor) = (case.cluster.version(), case.cluster.minor());
    let matching = [
        version.clone(),
        format!("=={version}"),
        format!(">= {version} <={version}"),
        format!("1.{minor}.x"),
        "1.x".into(),
        "<1.0.0 || >1.9.0 !1.10.0".into(),
    ];
    let others = [
        format!("!={version}"),
        format!(">{version}"),
        format!(">1.0.0 <1.{minor}.0"),
        format!("1.{}.x", minor - 1),
        "1.0.0".into(),
    ];
    let entry =
        |name: String, range: &String| case.addon(&[]).with("name", name).with("kubernetesVersion", range.as_str());
    let mut addons: Vec<_> = matching.iter().enumerate().map(|(n, range)| entry(format!("yes-{n}"), range)).collect();
    addons.extend(others.iter().enumerate().map(|(n, range)| entry(format!("no-{n}"), range)));
    case.publish_all(&addons.iter().collect::<Vec<_>>());

    assert_eq!(due(&case), (0..matching.len()).map(|n| format!("yes-{n}")).collect::<Vec<_>>());
}

#[test]
fn a_later_entry_wins_only_if_it_matches_and_differs() {
    let case = Case::new();
    let entry = |value, id: &str| {
        case.addon(&[&case.config_map("settings", value)]).with("manifestHash", "same").with("id", id)
    };
    let too_new = entry("too new", "c").with("kubernetesVersion", ">=9.0.0");
    case.publish_all(&[&entry("earlier", "a"), &entry("wins", "b"), &entry("no different", "b"), &too_new]);
    case.apply(&[]);
    assert_eq!(case.api.live(&case.config_map("settings", ""))["data"]["key"], "wins");
}

#[test]
fn an_entry_without_a_name_takes_that_of_the_file() {
    let case = Case::new();
    case.write("manifest.yaml", render(&[&case.config_map("settings", "one")]));
    case.write(
        "channel.yaml",
        "kind: Addons\nmetadata:\n  name: from-file\nspec:\n  addons:\n  - manifest: manifest.yaml\n",
    );
    case.apply(&[]);
    assert!(case.record_of("kube-system", "from-file").is_some());
    case.apply(&[]).says("No update required");
}

#[test]
fn namespace_moves_the_record_but_not_the_objects() {
    let case = Case::new();
    let elsewhere = merged(&case.config_map(&case.ns, "one"), json!({"metadata": {"namespace": "default"}}));
    case.release(case.addon(&[&elsewhere]).with("namespace", case.ns.as_str()));
    assert!(case.api.exists(&elsewhere) && case.record().is_none());

    let homeless = merged(&case.config_map("homeless", "one"), json!({"metadata": {"namespace": null}}));
    case.publish(case.addon(&[&homeless]).with("namespace", case.ns.as_str()));
    case.try_apply(&[]).fails().says("homeless").says("namespace");
    assert!(!case.api.exists(&case.config_map("homeless", "")));
}

//! The fields of each command's `--output=json`.

use serde_json::{Value, json};

use crate::lab::{Addon, Call, Case, Output, merged, scratch, until_some};

/// In a pattern, stands for any text. Messages may be reworded.
const TEXT: &str = "<text>";

/// A map may have more fields than its pattern, and a list more items, in any order.
fn has(actual: &Value, pattern: &Value) -> bool {
    match (actual, pattern) {
        (Value::Object(fields), Value::Object(wanted)) => {
            wanted.iter().all(|(name, pattern)| fields.get(name).is_some_and(|field| has(field, pattern)))
        }
        (Value::Array(items), Value::Array(wanted)) => {
            wanted.iter().all(|pattern| items.iter().any(|item| has(item, pattern)))
        }
        _ => actual == pattern || (actual.is_string() && pattern == TEXT),
    }
}

#[track_caller]
pub fn assert_has(actual: &Value, pattern: Value) {
    assert!(has(actual, &pattern), "expected at least {pattern:#}\nin {actual:#}");
}

/// The document of a command that tells of one addon.
#[track_caller]
fn assert_addon(output: Output, addon: Value) {
    assert_has(&output.json(), json!({"addons": [addon], "errors": [], "warnings": []}));
}

fn run(case: &Case, args: &[&str]) -> Output {
    case.call(args).args(&["--output=json"]).run()
}

fn record(case: &Case, release: &Addon) -> Value {
    json!({"channel": case.url, "id": release.entry["id"], "manifestHash": release.hash(), "systemGeneration": 1})
}

/// How a report names `object`, with more fields.
fn entry(object: &Value, fields: Value) -> Value {
    let metadata = &object["metadata"];
    let mut entry = json!({
        "apiVersion": object["apiVersion"], "kind": object["kind"],
        "namespace": metadata["namespace"], "name": metadata["name"],
    });
    entry.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    entry
}

fn done(object: &Value, action: &str) -> Value {
    entry(object, json!({"action": action, "repairs": []}))
}

#[test]
fn apply_channel() {
    let case = Case::new();
    let [same, changed, dropped, added, adopted] =
        ["same", "changed", "dropped", "added", "adopted"].map(|name| case.config_map(name, "1"));
    let kept = merged(&case.config_map("kept", "1"), json!({"metadata": {"annotations": {"channels/prune": "false"}}}));
    let frozen = merged(&case.config_map("frozen", "1"), json!({"immutable": true}));
    let role = case.cluster_object("rbac.authorization.k8s.io/v1", "ClusterRole", &case.ns, json!({}));
    let first = case.publish(case.addon(&[&same, &changed, &dropped, &kept, &frozen]).with("id", "v1"));
    assert_addon(
        run(&case, &["apply", "channel", &case.url]).succeeds(),
        json!({
            "name": case.name, "namespace": "kube-system", "outcome": "due", "error": null, "pkiDue": false,
            "installed": null, "offered": record(&case, &first), "objects": [],
        }),
    );
    case.apply(&[]);

    case.api.create(&adopted, "kubectl-client-side-apply");
    let [changed, frozen, adopted] = [changed, frozen, adopted].map(|map| merged(&map, json!({"data": {"key": "2"}})));
    let second = case.addon(&[&same, &changed, &added, &frozen, &adopted, &role]);
    let second = case.publish(second.with("id", "v2").pruning(&["ConfigMap"]));
    let repair =
        json!({"path": "metadata.managedFields", "formerOwner": "kubectl-client-side-apply", "reason": "predecessor"});
    assert_addon(
        case.apply(&["--output=json", "--recreate"]),
        json!({
            "outcome": "updated", "error": null, "installed": record(&case, &first), "offered": record(&case, &second),
            "objects": [
                done(&same, "unchanged"), done(&changed, "configured"), done(&added, "created"), done(&role, "created"),
                done(&frozen, "recreated"), done(&dropped, "pruned"),
                entry(&kept, json!({"action": "skipped", "note": TEXT})),
                entry(&adopted, json!({"action": "configured", "repairs": [repair]})),
            ],
        }),
    );
    assert_addon(case.apply(&["--output=json"]), json!({"outcome": "current"}));

    case.api.delete(&added);
    assert_addon(case.apply(&["--output=json", "--drift=report"]), json!({"outcome": "drifted"}));
}

#[test]
fn failures() {
    let case = Case::new();
    let invalid = case.workload("DaemonSet", "agent", json!({"containers": [{"name": "main"}]}));
    case.publish(case.addon(&[&invalid]).with("needsRollingUpdates", "all"));
    let failed = entry(&invalid, json!({"action": "failed", "error": TEXT}));
    let addons = json!([{"name": case.name, "outcome": "failed", "error": TEXT, "objects": [failed]}]);
    assert_has(&case.try_apply(&["--output=json"]).fails().json(), json!({"addons": addons, "warnings": [TEXT]}));
    assert_has(&run(&case, &["diff", &case.url]).exits(2).json(), json!({"addons": addons, "warnings": [TEXT]}));

    let error = json!({"addons": [], "errors": [TEXT], "warnings": []});
    for command in [&["apply", "channel"][..], &["diff"], &["status"]] {
        assert_has(&run(&case, &[command, &["missing.yaml"]].concat()).json(), error.clone());
    }
    assert_has(&run(&case, &["get", "addons", "--kubeconfig=missing"]).fails().json(), error);
}

#[test]
fn serve() {
    let case = Case::new();
    let settings = case.config_map("settings", "1");
    case.publish(case.addon(&[&settings]));
    let mut service = case.serve(&["--output=json", "--log-format=json"]);
    let line = until_some("a report", || Some(service.output().stdout.split_once('\n')?.0.to_owned()));
    let addon = json!({"name": case.name, "outcome": "updated", "objects": [done(&settings, "created")]});
    assert_has(&serde_json::from_str(&line).unwrap(), json!({"addons": [addon], "errors": [], "warnings": []}));

    let log = service.signal("TERM").wait().succeeds().stderr;
    let log = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
    assert_has(&log, json!([{"timestamp": TEXT, "level": "INFO", "message": TEXT, "addon": case.name}]));
}

#[test]
fn get_addons_diff_and_status() {
    let case = Case::new();
    let [settings, left] = ["settings", "left"].map(|name| case.config_map(name, "1"));
    case.converge(&[&settings, &left]);
    let installed = case.release(case.addon(&[&settings]).with("id", "v2"));
    let listed = merged(&record(&case, &installed), json!({"namespace": "kube-system", "name": case.name}));
    assert_has(&run(&case, &["get", "addons"]).succeeds().json(), json!({"addons": [listed]}));

    case.api.patch(&settings, "kubectl-edit", json!({"data": {"extra": "1"}}));
    let additions = json!([{"path": "data.extra", "owners": ["kubectl-edit"]}]);
    assert_addon(
        run(&case, &["status"]).succeeds(),
        json!({
            "name": case.name, "namespace": "kube-system", "state": "current", "health": "healthy", "reason": null,
            "installed": record(&case, &installed), "offered": record(&case, &installed), "lastFailure": null,
            "leftovers": [entry(&left, json!({}))], "additions": [entry(&settings, json!({"additions": additions}))],
        }),
    );

    case.publish(case.addon(&[&case.config_map("settings", "2")]));
    let object = entry(&settings, json!({"action": "configured", "repairs": [], "diff": TEXT, "additions": additions}));
    assert_addon(
        run(&case, &["diff", &case.url]).exits(1),
        json!({"name": case.name, "outcome": "due", "error": null, "objects": [object]}),
    );

    case.publish(case.addon(&[&case.config_map("Not_A_Name", "1")]));
    case.try_apply(&[]).fails();
    case.api.delete(&settings);
    assert_addon(
        run(&case, &["status"]).succeeds(),
        json!({"state": "due", "health": "unhealthy", "reason": TEXT, "lastFailure": {"time": TEXT, "message": TEXT}}),
    );
}

#[test]
fn hold_unhold_rollback_and_remove() {
    let case = Case::new();
    let settings = case.config_map("settings", "1");
    let first = case.release(case.addon(&[&settings]).with("id", "v1"));
    let second = case.publish(case.addon(&[&case.config_map("settings", "2")]).with("id", "v2"));
    for (command, held, outcome) in [("hold", true, "held"), ("unhold", false, "updated")] {
        let document = run(&case, &[command, &case.name]).succeeds().json();
        assert_has(&document, json!({"addons": [{"name": case.name, "held": held}]}));
        assert_addon(case.apply(&["--output=json"]), json!({"outcome": outcome}));
    }

    for (yes, outcome) in [("--yes=false", "due"), ("--yes", "rolled-back")] {
        assert_addon(
            run(&case, &["rollback", &case.name, yes]).succeeds(),
            json!({
                "name": case.name, "namespace": "kube-system", "outcome": outcome, "error": null, "pkiDue": false,
                "installed": record(&case, &second), "offered": record(&case, &first),
                "objects": [done(&settings, "configured")],
            }),
        );
    }
    assert_addon(case.apply(&["--output=json"]), json!({"outcome": "skipped", "error": null}));

    case.publish_all(&[]);
    assert_addon(run(&case, &["status"]).succeeds(), json!({"state": "orphaned", "offered": null}));
    for (yes, outcome) in [("--yes=false", "due"), ("--yes", "removed")] {
        assert_addon(
            run(&case, &["remove", &case.name, yes]).succeeds(),
            json!({
                "name": case.name, "outcome": outcome, "installed": record(&case, &first), "offered": null,
                "objects": [done(&settings, "pruned")],
            }),
        );
    }
}

#[test]
fn restart() {
    let case = Case::new();
    let agent = case.workload("DaemonSet", "agent", json!({}));
    case.converge(&[&agent]);
    case.add_node("worker", json!({}));
    let uid = &case.api.live(&agent)["metadata"]["uid"];
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": uid, "controller": true});
    let body = json!({"metadata": {"ownerReferences": [owner]}, "spec": {"nodeName": "worker"}});
    let pod = case.object("v1", "Pod", "agent-1", merged(&agent["spec"]["template"], body));
    case.api.create(&pod, "test");
    for (yes, outcome) in [("--yes=false", "due"), ("--yes", "restarted")] {
        assert_addon(
            run(&case, &["restart", &case.name, "--node=worker", yes]).succeeds(),
            json!({"name": case.name, "outcome": outcome, "error": null, "objects": [done(&pod, "recreated")]}),
        );
    }
    case.api.delete(&pod);
}

#[test]
fn build_and_validate() {
    let dir = scratch();
    let run = |args: &[&str]| Call::new(args).args(&["--output=json"]).in_dir(dir.path()).run();
    let manifest = "apiVersion: v1\nkind: Namespace\nmetadata: {name: a}\n";
    std::fs::write(dir.path().join("dns.yaml"), manifest).unwrap();
    let addon = json!({"name": "dns", "manifest": TEXT, "manifestHash": TEXT, "objects": 1});
    assert_has(
        &run(&["build", "."]).succeeds().json(),
        json!({"channel": TEXT, "changed": true, "addons": [addon], "warnings": []}),
    );
    assert_has(
        &run(&["validate", "channel.yaml"]).succeeds().json(),
        json!({"addons": 1, "objects": 1, "problems": []}),
    );

    std::fs::write(dir.path().join("dns.yaml"), format!("{manifest}---\n{manifest}---\na: *b\n")).unwrap();
    let problems = json!([
        {"file": TEXT, "line": 5, "column": 1, "severity": "warning", "message": TEXT},
        {"file": TEXT, "line": 9, "column": 4, "severity": "error", "message": TEXT, "hint": TEXT},
    ]);
    assert_has(&run(&["validate", "dns.yaml"]).fails().json(), json!({"problems": problems}));
}

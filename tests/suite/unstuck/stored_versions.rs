//! A CRD drops a version at which resources were once stored.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::{Value, json};

use crate::lab::{Case, Fault, merged, until};

pub const COUNT: usize = 12;

fn widget(case: &Case, version: &str, number: usize) -> Value {
    let widget = case.custom("Widget", version, &format!("users-{number}"), json!({"size": number}));
    merged(&widget, json!({"metadata": {"labels": null}}))
}

/// Users' resources are stored at `v1`, and the installed release, `both`, stores new ones at `v2`.
pub fn with_old_resources(case: &Case, both: &Value) {
    case.converge(&[&case.crd("Widget", &["v1"])]);
    until("the kind is served", || case.api.dry_run(&widget(case, "v1", 0)).is_ok());
    (0..COUNT).for_each(|number| _ = case.api.create(&widget(case, "v1", number), "kubectl-create"));
    case.converge(&[both]);
    until("the new version is served", || case.api.dry_run(&widget(case, "v2", COUNT)).is_ok());
}

pub fn stored(case: &Case, number: usize) -> Value {
    case.cluster.stored(&format!("/registry/{}/widgets/{}/users-{number}", case.group(), case.ns))
}

pub fn stored_versions(case: &Case) -> Value {
    case.api.live(&case.crd("Widget", &["v2"]))["status"]["storedVersions"].take()
}

#[track_caller]
pub fn assert_migrated(case: &Case) {
    assert_eq!(stored_versions(case), json!(["v2"]));
    for number in 0..COUNT {
        let (stored, wanted) = (stored(case, number), widget(case, "v2", number));
        assert_eq!([&stored["apiVersion"], &stored["spec"]["size"]], [&wanted["apiVersion"], &wanted["spec"]["size"]]);
        assert_eq!(stored["metadata"]["managedFields"][0]["apiVersion"], wanted["apiVersion"]);
    }
    case.api.apply(&widget(case, "v2", 0), "flux");
}

#[test]
fn resources_are_stored_anew_and_keep_what_is_written_meanwhile() {
    let case = Case::new();
    with_old_resources(&case, &case.crd("Widget", &["v1", "v2"]));
    case.publish(case.addon(&[&case.crd("Widget", &["v2"])]));
    assert!(
        case.writes_during(|| case.run(&["diff", &case.url]).exits(1).says("storing 12 resources anew")).is_empty()
    );

    let is_done = AtomicBool::new(false);
    let (api, busy) = (&case.api, widget(&case, "v2", 3));
    let count_up = || {
        let mut count = 0;
        while !is_done.load(Ordering::Relaxed) {
            let steps = match count {
                0 => json!({"status": {"count": 1}}),
                _ => {
                    json!([{"op": "test", "path": "/status/count", "value": count}, {"op": "add", "path": "/status/count", "value": count + 1}])
                }
            };
            api.patch(&busy, "controller", steps);
            count += 1;
        }
        count
    };
    let (count, output) = thread::scope(|scope| {
        let writer = scope.spawn(count_up);
        let output = case.try_apply(&[]);
        is_done.store(true, Ordering::Relaxed);
        (writer.join().unwrap(), output)
    });
    output.succeeds();
    assert_migrated(&case);
    assert_eq!(stored(&case, 3)["status"]["count"], count);
}

#[test]
fn the_old_version_stays_listed_until_every_resource_has_moved() {
    let case = Case::new();
    with_old_resources(&case, &case.crd("Widget", &["v1", "v2"]));
    case.publish(case.addon(&[&case.crd("Widget", &["v2"])]));
    let proxy = case.proxy(|request| {
        let is_write = request.method == "PATCH" && !request.target.contains("dryRun");
        (is_write && request.target.contains("/users-7")).then_some(Fault::Status(403))
    });
    case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).run().fails().says("users-7");
    assert_eq!(stored_versions(&case), json!(["v1", "v2"]));
    case.apply(&[]);
    assert_migrated(&case);
}

/// The CRD, with this schema for the spec of its storage version.
fn with_spec(case: &Case, versions: &[&str], spec: Value) -> Value {
    let mut crd = case.crd("Widget", versions);
    let newest = crd["spec"]["versions"].as_array_mut().unwrap().last_mut().unwrap();
    newest["schema"]["openAPIV3Schema"]["properties"]["spec"] = spec;
    crd
}

#[test]
fn nothing_is_stored_anew_if_a_resource_would_lose_a_field() {
    for (is_served, says) in [(true, "would change .spec.size"), (false, "may lose .spec.*")] {
        let case = Case::new();
        let mut both = with_spec(&case, &["v1", "v2"], json!({"type": "object"}));
        both["spec"]["versions"][0]["served"] = is_served.into();
        with_old_resources(&case, &both);
        case.publish(case.addon(&[&with_spec(&case, &["v2"], json!({"type": "object"}))]));
        assert!(case.changes_during(|| case.try_apply(&[]).fails().says(says)).is_empty());
        assert_eq!(stored(&case, 1)["spec"]["size"], 1);
    }
}

#[test]
fn a_field_of_a_version_that_stays_is_not_lost_either() {
    let case = Case::new();
    case.converge(&[&case.crd("Widget", &["v0"])]);
    case.converge(&[&case.crd("Widget", &["v0", "v1"])]);
    until("the kind is served", || case.api.dry_run(&widget(&case, "v1", 1)).is_ok());
    case.api.create(&widget(&case, "v1", 1), "kubectl-create");
    let mut all = with_spec(&case, &["v0", "v1", "v2"], json!({"type": "object"}));
    all["spec"]["versions"][0]["schema"] = all["spec"]["versions"][2]["schema"].clone();
    case.converge(&[&all]);
    until("the new version is served", || case.api.dry_run(&widget(&case, "v2", 2)).is_ok());
    case.publish(case.addon(&[&with_spec(&case, &["v1", "v2"], json!({"type": "object"}))]));
    case.try_apply(&[]).fails().says("as it is read at v1");
    assert_eq!(stored(&case, 1)["spec"]["size"], 1);
}

#[test]
fn a_resource_may_gain_the_defaults_of_its_new_version() {
    let case = Case::new();
    let spec = json!({"type": "object", "properties": {"size": {"type": "integer"}, "mode": {"type": "string", "default": "fast"}}});
    with_old_resources(&case, &with_spec(&case, &["v1", "v2"], spec.clone()));
    case.converge(&[&with_spec(&case, &["v2"], spec)]);
    assert_migrated(&case);
}

#[test]
fn a_rollback_leaves_a_resource_whose_old_version_is_gone() {
    let case = Case::new();
    let release = |versions: &[&str], number: usize| {
        let own = case.custom("Widget", versions[0], "own", json!({"size": number}));
        case.converge(&[&case.crd("Widget", versions), &own, &case.config_map("a", &number.to_string())]);
        own
    };
    release(&["v1"], 1);
    release(&["v1", "v2"], 2);
    let last = release(&["v2"], 3);
    until("the old version is gone", || case.api.try_call("GET", &format!("/apis/{}/v1", case.group()), None).is_err());
    case.run(&["rollback", &case.name, "--to=1", "--yes"]).succeeds().says("its CRD no longer serves");
    assert!(case.api.exists(&last));
    case.assert_fresh(&case.config_map("a", "1"));
}

#[test]
fn nothing_is_stored_anew_if_a_webhook_would_change_a_resource() {
    let case = Case::new();
    with_old_resources(&case, &case.crd("Widget", &["v1", "v2"]));
    let labelled = merged(&widget(&case, "v2", COUNT), json!({"metadata": {"labels": {"resize": "yes"}}}));
    case.api.create(&labelled, "kubectl-create");
    let _webhook =
        case.mutating_webhook("resize", |request| Some(merged(&request["object"], json!({"spec": {"size": 0}}))));
    case.publish(case.addon(&[&case.crd("Widget", &["v2"])]));
    assert!(case.changes_during(|| case.try_apply(&[]).fails().says("would change .spec.size")).is_empty());
}

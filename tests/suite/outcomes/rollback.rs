//! A rollback undoes the upgrade.

use serde_json::{Value, json};

use super::cluster;
use crate::kubelet::{crashing, image, ready, running};
use crate::lab::{Case, Output, merged, until};
use crate::policy::canary::{agent, until_pods_run};

fn roll_back(case: &Case, flags: &[&str]) -> Output {
    case.call(&["rollback", &case.name, "--yes"]).args(flags).run()
}

#[test]
fn what_the_upgrades_created_goes_without_a_prune_block_and_what_they_found_stays() {
    let case = Case::new();
    let [own, second, third, found] = ["own", "second", "third", "found"].map(|name| case.config_map(name, "1"));
    let definition = case.crd("Widget", &["v1"]);
    case.converge(&[&own]);
    case.api.apply(&found, "kops");
    case.converge(&[&own, &second, &found, &definition]);
    case.converge(&[&own, &second, &third, &found, &definition]);
    roll_back(&case, &["--to=1"]).succeeds();
    assert_eq!(
        [&own, &second, &third, &found, &definition].map(|it| case.api.exists(it)),
        [true, false, false, true, true]
    );
}

#[test]
fn the_broken_pod_of_a_stateful_set_is_replaced_by_a_rollback_and_by_a_fix() {
    let case = cluster();
    let database = |image| case.workload("StatefulSet", "db", running(image));
    case.roll_out(&[&database("1")]);
    case.converge(&[&database("bad")]);
    case.until_a_pod_crashes();
    roll_back(&case, &[]).succeeds();
    until_pods_run(&case, ["1"]);

    case.converge(&[&database("bad-again")]);
    case.until_a_pod_crashes();
    case.converge(&[&database("3")]);
    until_pods_run(&case, ["3"]);
}

#[test]
fn a_crd_keeps_its_new_versions_and_their_conversion_unless_that_has_no_service() {
    for has_service in [true, false] {
        let case = Case::new();
        let labelled = |versions, label| {
            merged(&case.crd("Widget", versions), json!({"metadata": {"labels": {"release": label}}}))
        };
        let converter = case.object("v1", "Service", "converter", json!({"spec": {"ports": [{"port": 443}]}}));
        if has_service {
            case.api.create(&converter, "test");
        }
        let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"service": {"namespace": case.ns, "name": "converter"}}});
        let newer = merged(
            &labelled(&["v1beta1", "v1"], "2"),
            json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}),
        );
        case.converge(&[&labelled(&["v1beta1"], "1")]);
        case.converge(&[&newer]);
        roll_back(&case, &[]).succeeds().says("spec.versions cannot go back");
        let live = case.api.live(&newer);
        assert_eq!(
            (&live["metadata"]["labels"]["release"], &live["spec"]["versions"][1]["name"]),
            (&json!("1"), &json!("v1"))
        );
        assert_eq!(live["spec"]["conversion"]["strategy"], if has_service { "Webhook" } else { "None" });
    }
}

/// Helm's DaemonSet and ConfigMap run, and the channel offers a release that changes both and adds a ConfigMap.
fn offer_takeover(case: &Case) -> [Value; 2] {
    let found = [agent(case, "1"), case.config_map("settings", "helm's")];
    let found = found.map(|object| case.api.create(&merged(&object, json!({"metadata": {"labels": null}})), "helm"));
    case.publish(case.addon(&[
        &agent(case, "2"),
        &case.config_map("settings", "ours"),
        &case.config_map("added", "1"),
    ]));
    found
}

#[track_caller]
fn assert_as_found(case: &Case, [set, settings]: &[Value; 2]) {
    let content = |object: &Value| {
        [&object["spec"], &object["data"], &object["metadata"]["labels"], &object["metadata"]["uid"]].map(Value::clone)
    };
    assert_eq!([set, settings].map(|it| content(&case.api.live(it))), [set, settings].map(content));
    assert!(case.record().is_none() && !case.api.exists(&case.config_map("added", "")));
}

#[test]
fn a_takeover_that_fails_is_rolled_back_to_what_was_running() {
    let case = Case::new();
    let found = offer_takeover(&case);
    case.try_apply(&["--rollback-on-failure", "--timeout=300ms"])
        .fails()
        .says("rolled back to the objects that it took over");
    assert_as_found(&case, &found);
    assert!(case.changes_during(|| case.try_apply(&[]).fails().says("was rolled back")).is_empty());
}

#[test]
fn a_takeover_that_has_landed_can_be_rolled_back_and_tried_again() {
    let case = Case::new();
    let found = offer_takeover(&case);
    case.apply(&[]);
    roll_back(&case, &[]).succeeds();
    case.apply(&[]).says("was rolled back");
    assert_as_found(&case, &found);
    case.run(&["history", &case.name]).succeeds().says("rolled-back");
    roll_back(&case, &[]).fails().never_says("channels remove");

    case.apply(&["--reapply"]);
    until("it is taken over", || image(&case.api.live(&found[0])) == "2" && case.record().is_some());
    roll_back(&case, &[]).succeeds();
    case.publish_all(&[]);
    case.run(&["remove", &case.name, "--yes"]).succeeds();
    assert_as_found(&case, &found);
}

#[test]
fn an_object_that_an_earlier_upgrade_took_over_is_given_back() {
    for steps in [&[&["--to=1"][..]][..], &[&[], &[]]] {
        let case = Case::new();
        let found = case.api.create(&merged(&agent(&case, "helm's"), json!({"metadata": {"labels": null}})), "helm");
        let settings = case.config_map("settings", "1");
        case.release(case.addon(&[&settings]).pruning(&["apps/DaemonSet"]));
        for tag in ["2", "3"] {
            case.release(case.addon(&[&settings, &agent(&case, tag)]).pruning(&["apps/DaemonSet"]));
        }
        for flags in steps {
            roll_back(&case, flags).succeeds();
        }
        let live = case.api.live(&found);
        assert_eq!((image(&live), &live["metadata"]["uid"]), ("helm's", &found["metadata"]["uid"]));
    }
}

#[test]
fn what_the_upgrade_created_stays_if_helm_has_installed_it_since() {
    let case = Case::new();
    let [own, added] = ["own", "added"].map(|name| case.config_map(name, "1"));
    case.converge(&[&own]);
    case.converge(&[&own, &added]);
    case.api.patch(&added, "helm", json!({"metadata": {"labels": null, "annotations": {"chart": "1"}}}));
    roll_back(&case, &[]).succeeds().says("helm has installed it since");
    assert!(case.api.exists(&added));
}

#[test]
fn a_bad_pod_that_crashes_after_the_rollback_is_replaced_too() {
    let case = cluster();
    let database =
        |image| merged(&case.workload("StatefulSet", "db", running(image)), json!({"spec": {"replicas": 2}}));
    case.roll_out(&[&database("1")]);
    case.roll_out(&[&database("2")]);
    case.behave(|pod| if image(pod) == "2" { ready() } else { json!({"phase": "Pending"}) });
    roll_back(&case, &[]).succeeds();
    until("the last pod is replaced", || case.pods().iter().any(|pod| image(pod) == "1"));
    case.behave(|pod| if image(pod) == "2" { crashing("containerStatuses", "main", "late") } else { ready() });
    case.until_a_pod_crashes();
    until("a pass deletes it", || case.apply(&[]).stderr.contains("deleted its unready pod db-0"));
    until("both pods are restored", || case.pods().iter().map(image).eq(["1", "1"]));
}

#[test]
fn an_object_that_came_from_another_addon_is_not_deleted() {
    let case = Case::new();
    let other = case.sibling();
    let moved = |owner: &Case, value| {
        merged(
            &case.config_map("moved", value),
            json!({"metadata": {"labels": {"addon.kops.k8s.io/name": owner.name}}}),
        )
    };
    let (own, others) = (case.config_map("own", "1"), other.config_map("others", "1"));
    case.publish_all(&[&other.addon(&[&others, &moved(&other, "1")]), &case.addon(&[&own]).pruning(&["ConfigMap"])]);
    case.apply(&[]);
    case.publish_all(&[&other.addon(&[&others]), &case.addon(&[&own, &moved(&case, "2")]).pruning(&["ConfigMap"])]);
    case.apply(&[]);
    roll_back(&case, &[]).succeeds();
    assert_eq!(case.api.live(&moved(&other, ""))["data"], moved(&other, "1")["data"]);
}

//! What the server will not take back to its manifest stays, blocks no release that leaves it alone, and is told.

use serde_json::{Value, json};

use super::pasts::{assert_at_rest, in_pod, main};
use crate::lab::{Case, merged};

#[test]
fn a_claim_that_somebody_has_grown_stays_grown_whatever_else_the_release_changes() {
    let case = Case::new();
    let class = json!({"provisioner": "example.org/disk", "allowVolumeExpansion": true});
    let class = case.cluster_object("storage.k8s.io/v1", "StorageClass", &case.ns, class);
    let claim = |size, tier| {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": case.ns, "volumeName": "", "resources": {"requests": {"storage": size}}});
        case.object(
            "v1",
            "PersistentVolumeClaim",
            "data",
            json!({"metadata": {"labels": {"tier": tier}}, "spec": spec}),
        )
    };
    case.converge(&[&class, &claim("5Gi", "a")]);
    case.api.patch(&claim("", ""), "kube-controller-manager", json!({"spec": {"volumeName": "disk"}}));
    case.api.set_status(&claim("", ""), json!({"phase": "Bound", "capacity": {"storage": "15Gi"}}));
    case.api.patch(&claim("", ""), "resizer", json!({"spec": {"resources": {"requests": {"storage": "15Gi"}}}}));

    case.publish(case.addon(&[&class, &claim("10Gi", "b")]));
    case.apply(&[]).says("spec.resources.requests.storage stays as it is");
    let live = case.api.live(&claim("", ""));
    assert!(live["spec"]["resources"]["requests"]["storage"] == "15Gi" && live["metadata"]["labels"]["tier"] == "b");
    assert_at_rest(&case);
    case.run(&["status"]).says("spec.resources.requests.storage");
}

#[test]
fn an_object_that_the_release_does_not_change_never_blocks_it() {
    let case = Case::new();
    let class = |kind| {
        case.cluster_object(
            "storage.k8s.io/v1",
            "StorageClass",
            &case.ns,
            json!({"provisioner": "example.org/disk", "parameters": {"type": kind}}),
        )
    };
    case.converge(&[&class("ours"), &case.config_map("settings", "1")]);
    case.api.delete(&class(""));
    case.api.create(&class("theirs"), "a-person");

    let second = case.publish(case.addon(&[&class("ours"), &case.config_map("settings", "2")]));
    case.apply(&[]).says("stays as it is");
    assert!(case.is_recorded(&second) && case.api.live(&class(""))["parameters"]["type"] == "theirs");
    case.publish(case.addon(&[&class("new"), &case.config_map("settings", "3")]));
    case.try_apply(&[]).fails().says("cannot be changed in place");
}

#[test]
fn a_pod_that_was_mutated_at_its_creation_is_at_rest_and_is_not_recreated() {
    let case = Case::new();
    let spec = merged(&main(json!({})), json!({"tolerations": [{"key": "own", "operator": "Exists"}]}));
    let pod = case.object(
        "v1",
        "Pod",
        "probe",
        json!({"metadata": {"annotations": {"channels/recreate": "true"}}, "spec": spec}),
    );
    case.converge(&[&pod]);
    let live = case.api.live(&pod);
    assert!(live["spec"]["tolerations"].as_array().unwrap().len() > 1, "the server adds none");
    assert_at_rest(&case);
}

#[test]
fn a_service_that_cannot_stop_being_headless_is_told_of_or_recreated() {
    let case = Case::new();
    let service =
        |ip: Value| case.object("v1", "Service", "a", json!({"spec": {"clusterIP": ip, "ports": [{"port": 53}]}}));
    for (flags, stays) in [(&["--recreate"][..], false), (&[], true)] {
        case.api.delete(&service(Value::Null));
        case.converge(&[&service(json!("None"))]);
        case.publish(case.addon(&[&service(Value::Null)]));
        let output = case.apply(flags);
        assert_eq!(output.stderr.contains("drops spec.clusterIP"), stays, "{output}");
        assert_eq!(case.api.live(&service(Value::Null))["spec"]["clusterIP"] == "None", stays);
    }
    case.run(&["status"]).says("spec.clusterIP");
}

#[test]
fn the_host_port_that_an_old_server_gave_goes_with_the_host_network() {
    let case = Case::new();
    let agent = |host: Value| {
        case.workload(
            "DaemonSet",
            "agent",
            merged(&main(json!({"ports": [{"containerPort": 53}]})), json!({"hostNetwork": host})),
        )
    };
    let live = case.api.apply(&agent(json!(true)), "kops");
    let mut containers = live["spec"]["template"]["spec"]["containers"].clone();
    containers[0]["ports"][0]["hostPort"] = 53.into();
    case.cluster.plant(
        &format!("/registry/daemonsets/{}/agent", case.ns),
        &merged(&live, in_pod(json!({"containers": containers}))),
    );
    case.converge(&[&agent(json!(true))]);
    case.run(&["status"]).never_says("hostPort");
    case.converge(&[&agent(Value::Null)]);
    case.assert_fresh(&agent(Value::Null));
}

#[test]
fn a_job_that_its_ttl_has_cleaned_away_is_no_drift_and_runs_again_only_on_request() {
    let case = Case::new();
    let template = json!({"spec": merged(&main(json!({})), json!({"restartPolicy": "Never"}))});
    let job =
        case.object("batch/v1", "Job", "once", json!({"spec": {"ttlSecondsAfterFinished": 0, "template": template}}));
    case.converge(&[&job]);
    case.api.delete(&job);
    case.run(&["diff", &case.url]).succeeds();
    assert!(case.writes_during(|| case.apply(&["--drift=correct"])).is_empty());
    case.apply(&["--reapply"]);
    assert!(case.api.exists(&job));
}

#[test]
fn an_addition_is_told_whatever_its_name_and_a_default_never_is() {
    let case = Case::new();
    let (crd, settings) = (case.crd("Widget", &["v1"]), case.config_map("settings", "1"));
    case.api.create(&crd, "kubectl-create");
    case.converge(&[&crd, &settings]);
    case.api.patch(&settings, "kubectl-edit", json!({"data": {"clusterIP": "x"}}));
    let additions = &crate::status::of(&case, &[])["additions"];
    assert!(additions[1].is_null() && additions[0]["additions"][0]["path"] == "data.clusterIP", "{additions}");
}

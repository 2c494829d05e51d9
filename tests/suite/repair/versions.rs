//! Entries of managedFields at other API versions than the manifest's.

use serde_json::{Value, json};

use crate::lab::{Case, merged, until};

fn writers(case: &Case, object: &Value) -> Vec<String> {
    let entries = case.api.live(object)["metadata"]["managedFields"].as_array().cloned().unwrap();
    let word = |entry: &Value, name: &str| entry[name].as_str().unwrap().to_owned();
    let mut writers: Vec<_> =
        entries.iter().map(|entry| format!("{} {}", word(entry, "manager"), word(entry, "apiVersion"))).collect();
    writers.sort();
    writers
}

#[test]
fn a_budget_that_was_created_at_v1beta1() {
    let case = Case::new();
    let budget = |version, spec| {
        case.object(
            version,
            "PodDisruptionBudget",
            "dns",
            json!({"spec": merged(&json!({"selector": {"matchLabels": {"app": "dns"}}}), spec)}),
        )
    };
    let old = budget("policy/v1", json!({"minAvailable": 1}));
    if case.cluster.minor() < 25 {
        case.api.create(&merged(&old, json!({"apiVersion": "policy/v1beta1"})), "kops");
        case.api.apply(&old, "kops");
    } else {
        let mut stored = case.api.apply(&old, "kops");
        let entries = stored["metadata"]["managedFields"].as_array_mut().unwrap();
        entries.push(merged(&entries[0], json!({"apiVersion": "policy/v1beta1", "operation": "Update"})));
        case.cluster.plant(&format!("/registry/poddisruptionbudgets/{}/dns", case.ns), &stored);
    }
    assert_eq!(writers(&case, &old), ["kops policy/v1", "kops policy/v1beta1"]);

    let new = budget("policy/v1", json!({"maxUnavailable": 1}));
    case.converge(&[&new]);

    case.assert_fresh(&new);
    assert_eq!(writers(&case, &new), ["kops policy/v1"]);
}

#[test]
fn a_removed_version_of_a_custom_kind_in_anybodys_entry() {
    let case = Case::new();
    let with_status = |versions: &[&str]| {
        let mut crd = case.crd("Gadget", versions);
        crd["spec"]["versions"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|version| version["subresources"] = json!({"status": {}}));
        crd
    };
    case.api.install_crd(&with_status(&["v1beta1", "v1"]), "kops");
    let old = case.custom("Gadget", "v1beta1", "one", json!({"size": 1, "dropped": true}));
    case.api.apply(&old, "kops");
    case.api.patch(&old, "operator", json!({"spec": {"theirs": true}}));
    case.api.set_status(&old, json!({"ready": true}));

    let new = case.custom("Gadget", "v1", "one", json!({"size": 2}));
    case.converge(&[&with_status(&["v1"]), &new]);

    until("the old version is gone", || case.api.get(&old).is_none());
    let live = case.api.live(&new);
    assert_eq!((&live["spec"], &live["status"]), (&json!({"size": 2, "theirs": true}), &json!({"ready": true})));
    let writers = writers(&case, &new);
    assert!(writers.len() == 3 && writers.iter().all(|writer| writer.ends_with("/v1")), "{writers:?}");
}

#[test]
fn a_resource_that_moves_to_a_version_which_its_release_adds() {
    let case = Case::new();
    case.api.install_crd(&case.crd("Gadget", &["v1beta1"]), "kops");
    case.api.create(&case.custom("Gadget", "v1beta1", "one", json!({"size": 1, "dropped": true})), "kops");
    let new = case.custom("Gadget", "v1", "one", json!({"size": 2}));
    case.converge(&[&new, &case.crd("Gadget", &["v1beta1", "v1"])]);
    assert_eq!(case.api.live(&new)["spec"], json!({"size": 2}));
}

#[test]
fn two_live_versions_that_spell_a_field_differently() {
    let case = Case::new();
    let target =
        json!({"maxReplicas": 3, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"}});
    let scaler =
        |version, spec| case.object(version, "HorizontalPodAutoscaler", "a", json!({"spec": merged(&target, spec)}));
    case.api
        .create(&scaler("autoscaling/v1", json!({"targetCPUUtilizationPercentage": 40})), "kubectl-client-side-apply");
    case.api.apply(&scaler("autoscaling/v2", json!({"behavior": {"scaleUp": {"selectPolicy": "Min"}}})), "kops");

    let new = scaler("autoscaling/v2", json!({}));
    case.converge(&[&new]);

    case.assert_fresh(&new);
}

#[test]
fn what_somebody_set_at_the_other_live_version_stays() {
    let case = Case::new();
    let target =
        json!({"maxReplicas": 3, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"}});
    let old = case.object("autoscaling/v1", "HorizontalPodAutoscaler", "a", json!({"spec": target}));
    case.api.create(&old, "kops");
    case.api.patch(&old, "kubectl-edit", json!({"spec": {"targetCPUUtilizationPercentage": 40}}));
    case.converge(&[&merged(&old, json!({"apiVersion": "autoscaling/v2", "spec": {"maxReplicas": 4}}))]);
    assert_eq!(case.api.live(&old)["spec"]["targetCPUUtilizationPercentage"], 40);
}

#[test]
fn a_field_that_was_only_ever_applied_at_the_other_live_version() {
    let case = Case::new();
    let target = json!({"spec": {"maxReplicas": 3, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"}}});
    let new = case.object("autoscaling/v2", "HorizontalPodAutoscaler", "a", target);
    case.converge(&[&merged(
        &new,
        json!({"apiVersion": "autoscaling/v1", "spec": {"targetCPUUtilizationPercentage": 40}}),
    )]);
    case.converge(&[&new]);
    case.assert_fresh(&new);
}

//! Taking too much is worse than taking too little.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::pasts::{LAST_APPLIED, Past, annotated, forget_owners, in_pod, main};
use crate::lab::{Authority, Case, Fault, merged, reference};

fn next(workload: &Value) -> Value {
    merged(workload, in_pod(main(json!({"image": "example.org/main:2"}))))
}

#[test]
fn replicas_restarts_and_sidecars_stay_after_every_past() {
    let case = Case::new();
    for past in Past::ALL {
        let name = format!("{past:?}").to_lowercase();
        let old = case.workload(
            "Deployment",
            &name,
            json!({"initContainers": [{"name": "old", "image": "example.org/old:1"}]}),
        );
        past.install(&case, &old);
        case.api.try_patch(&old, "/scale", "merge", "autoscaler", &json!({"spec": {"replicas": 6}})).unwrap();
        case.api.patch(
            &old,
            "kubectl-rollout",
            json!({"spec": {"template": {"metadata": {"annotations": {"restartedAt": "noon"}}}}}),
        );
        case.api.edit(
            &old,
            "injector",
            in_pod(json!({"initContainers": [{"name": "mesh", "image": "example.org/mesh:1"}]})),
        );

        let new = case.workload("Deployment", &name, json!({}));
        case.converge(&[&new]);

        let template = json!({"metadata": {"annotations": {"restartedAt": "noon"}}, "spec": {"initContainers": [{"name": "mesh", "image": "example.org/mesh:1"}]}});
        case.assert_fresh(&merged(&new, json!({"spec": {"replicas": 6, "template": template}})));
    }
}

#[test]
fn what_controllers_wrote_before_owners_were_tracked_stays() {
    let case = Case::new();
    let dns = case.workload("Deployment", "dns", json!({}));
    let claim = case.object(
        "v1",
        "PersistentVolumeClaim",
        "data",
        json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}),
    );
    for (object, written) in [
        (&merged(&dns, json!({"spec": {"replicas": 2}})), json!({"replicas": 9})),
        (&claim, json!({"volumeName": "disk-1"})),
    ] {
        case.api.create(&annotated(object), "kubectl");
        case.api.patch(object, "controller", json!({"spec": written}));
        forget_owners(&case, object);
    }
    case.converge(&[&next(&dns), &claim]);
    assert_eq!(case.api.live(&dns)["spec"]["replicas"], 9);
    assert_eq!(case.api.live(&claim)["spec"]["volumeName"], "disk-1");
}

#[test]
fn an_annotation_from_an_export_is_no_evidence() {
    let case = Case::new();
    let dns = case.workload("Deployment", "dns", json!({}));
    let exported = case.api.create(&merged(&dns, json!({"spec": {"replicas": 9}})), "kubectl");
    case.api.patch(&dns, "kubectl", json!({"metadata": {"annotations": {LAST_APPLIED: exported.to_string()}}}));
    case.converge(&[&next(&dns)]);
    assert_eq!(case.api.live(&dns)["spec"]["replicas"], 9);
}

#[test]
fn an_injected_authority_and_aggregated_rules_outlast_their_placeholders() {
    let case = Case::new();
    let mut webhook = case.dead_webhook("replicationcontrollers");
    webhook["webhooks"][0]["clientConfig"]["caBundle"] = "Cg==".into();
    let aggregation = json!({"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"a": "b"}}]}, "rules": []});
    let role = case.cluster_object("rbac.authorization.k8s.io/v1", "ClusterRole", &case.ns, aggregation);
    [&webhook, &role].into_iter().for_each(|object| Past::ClientSide.install(&case, object));
    let (bundle, rules) = (
        BASE64_STANDARD.encode(Authority::generate().pem()),
        json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]),
    );
    case.api.patch(
        &webhook,
        "injector",
        json!([{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": bundle}]),
    );
    case.api.patch(&role, "aggregator", json!({"rules": rules}));

    case.converge(&[&webhook, &role]);

    assert_eq!(case.api.live(&webhook)["webhooks"][0]["clientConfig"]["caBundle"], bundle);
    assert_eq!(case.api.live(&role)["rules"], rules);
}

#[test]
fn what_an_operator_wrote_in_a_dropped_part_without_a_schema_stays() {
    let case = Case::new();
    case.api.install_crd(&case.crd("Gadget", &["v1"]), "kops");
    let gadget = |spec| case.custom("Gadget", "v1", "one", spec);
    case.converge(&[&gadget(json!({"size": 1, "tuning": {"ours": 1}}))]);
    case.api.patch(&gadget(json!({})), "operator", json!({"spec": {"tuning": {"theirs": 2}}}));
    case.converge(&[&gadget(json!({"size": 1}))]);
    assert_eq!(case.api.live(&gadget(json!({})))["spec"], json!({"size": 1, "tuning": {"theirs": 2}}));
}

#[test]
fn a_container_that_another_applier_also_wants_stays() {
    let case = Case::new();
    let helper = json!({"initContainers": [{"name": "helper", "image": "example.org/helper:1"}]});
    let old = case.workload("DaemonSet", "agent", helper.clone());
    case.converge(&[&old]);
    case.api.apply(&merged(&reference("apps/v1", "DaemonSet", &case.ns, "agent"), in_pod(helper)), "mesh");
    case.converge(&[&case.workload("DaemonSet", "agent", json!({}))]);
    case.assert_fresh(&old);
}

#[test]
fn a_field_of_somebodys_that_the_release_does_not_fit_with_is_named_and_kept() {
    let case = Case::new();
    let release = |resources| case.workload("DaemonSet", "agent", main(json!({"resources": resources})));
    // Their limit is inside a struct that the release drops, and is no leftover for that.
    let old = release(json!({"requests": {"memory": "10Mi"}, "limits": {"cpu": "1"}}));
    let installed = case.converge(&[&old]);
    let edited = case.api.edit(
        &old,
        "kubectl-set",
        in_pod(json!({"containers": [{"name": "main", "resources": {"limits": {"memory": "20Mi"}}}]})),
    );

    case.publish(case.addon(&[&release(json!({"requests": {"memory": "30Mi"}}))]));
    case.try_apply(&[]).fails().says("containers[name=main].resources.limits.memory, set by kubectl-set");

    assert_eq!(case.api.live(&old), edited);
    assert!(case.is_recorded(&installed));
}

#[test]
fn a_rejected_release_writes_nothing_not_even_ownership() {
    let case = Case::new();
    let old = case.workload("DaemonSet", "agent", main(json!({"args": ["-v"]})));
    Past::ClientSide.install(&case, &old);
    let invalid = case.workload("DaemonSet", "invalid", main(json!({"image": null})));
    case.publish(case.addon(&[&case.workload("DaemonSet", "agent", json!({})), &invalid]));
    let writes = case.changes_during(|| case.try_apply(&[]).fails().says("invalid").says("image"));
    assert!(writes.is_empty(), "{writes:?}");
}

#[test]
fn a_repair_whose_apply_fails_has_done_all_and_the_next_pass_only_tidies_up() {
    let case = Case::new();
    let setup = json!({"initContainers": [{"name": "setup", "image": "example.org/setup"}]});
    let old = case.workload("DaemonSet", "agent", setup);
    Past::Untracked.install(&case, &old);
    let new = next(&case.workload("DaemonSet", "agent", json!({})));
    case.publish(case.addon(&[&new]));
    let proxy = case.proxy(|request| {
        let is_apply = request.is_write() && request.header("content-type") == Some("application/apply-patch+yaml");
        is_apply.then(|| Fault::Reply(crate::lab::Reply::new(400, "{}")))
    });
    case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).run().fails();
    case.assert_fresh(&new);

    case.apply(&[]);
    assert_eq!(case.api.live(&new)["metadata"]["generation"], 2);
    super::pasts::assert_at_rest(&case);
}

#[test]
fn a_repair_is_planned_again_if_somebody_edits_the_object_but_not_for_its_status() {
    let case = Case::new();
    let setup = json!({"initContainers": [{"name": "setup", "image": "example.org/setup", "args": ["a<b"]}]});
    let old = case.workload("DaemonSet", "agent", setup);
    Past::Untracked.install(&case, &old);
    case.publish(case.addon(&[&next(&case.workload("DaemonSet", "agent", json!({})))]));
    let (api, object, count) = (case.api.clone(), old.clone(), std::sync::atomic::AtomicU32::new(1));
    let proxy = case.proxy(move |request| {
        if request.path().contains("/daemonsets/") {
            api.set_status(&object, json!({"numberReady": count.fetch_add(1, std::sync::atomic::Ordering::SeqCst)}));
            if request.is_write() {
                api.edit(&object, "kubectl-edit", in_pod(json!({"priorityClassName": "theirs"})));
            }
        }
        None
    });
    case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).run().succeeds();
    let pod = &case.api.live(&old)["spec"]["template"]["spec"];
    assert!(pod["priorityClassName"] == "theirs" && pod["initContainers"].is_null(), "{pod}");
}

#[test]
fn records_on_a_namespace_that_an_addon_declares_stay() {
    let case = Case::new();
    let namespace = |release| {
        merged(&reference("v1", "Namespace", "", &case.ns), json!({"metadata": {"labels": {"release": release}}}))
    };
    case.converge(&[&namespace("1")]);
    case.api.patch(
        &namespace("1"),
        "kops",
        json!({"metadata": {"annotations": {"addons.k8s.io/other": r#"{"id":"a"}"#}}}),
    );
    case.converge(&[&namespace("2")]);
    case.converge(&[&namespace("3")]);
    assert_eq!(case.record_of(&case.ns, "other"), Some(json!({"id": "a"})));
}

#[test]
fn a_sidecar_in_the_way_is_no_leftover_for_a_hotfix_or_for_its_age() {
    let case = Case::new();
    let sidecar = json!({"name": "sidecar", "image": "example.org/sidecar:1", "volumeMounts": [{"name": "data", "mountPath": "/data"}]});
    for (name, owner) in [("hotfixed", "kubectl-edit"), ("untracked", "before-first-apply")] {
        let old = case.workload("DaemonSet", name, json!({"volumes": [{"name": "data", "emptyDir": {}}]}));
        Past::OldKubectl.install(&case, &old);
        case.api.edit(
            &old,
            "kubectl-edit",
            in_pod(json!({"containers": [{"name": "main", "image": "example.org/main:2"}, sidecar]})),
        );
        if name == "untracked" {
            forget_owners(&case, &old);
        }
        case.publish(case.addon(&[&next(&case.workload("DaemonSet", name, json!({})))]));
        let writes =
            case.changes_during(|| case.try_apply(&[]).fails().says(&format!("[name=sidecar], set by {owner}")));
        assert!(writes.is_empty(), "{writes:?}");
    }
}

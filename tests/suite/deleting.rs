//! Every guard on deleting.

use serde_json::{Value, json};

use crate::lab::{Addon, Case, Fault, merged, reference, until};

fn maps(case: &Case, objects: &[&Value]) -> Addon {
    case.addon(objects).pruning(&["ConfigMap"])
}

#[test]
fn what_is_not_the_addons_to_delete_is_spared_and_the_reason_given() {
    let case = Case::new();
    let with = |name, metadata| merged(&case.config_map(name, "x"), json!({"metadata": metadata}));
    let owner = json!([{"apiVersion": "v1", "kind": "Node", "name": "a", "uid": "1", "controller": true}]);
    let spared = [
        (with("opted-out", json!({"annotations": {"channels/prune": "false"}})), "kops", "channels/prune"),
        (with("child", json!({"ownerReferences": owner})), "kops", "controlled by Node a"),
        (with("copied-labels", json!({})), "operator", "written by operator"),
        (
            with("foreign", json!({"labels": {"addon.kops.k8s.io/name": "other"}})),
            "kops",
            "labelled for the addon other",
        ),
    ];
    let dropped = [("applied", "kops"), ("client-side", "kubectl-client-side-apply"), ("ancient", "kubectl")];
    let dropped = dropped.map(|(name, manager)| case.api.create(&case.config_map(name, "x"), manager));
    spared.iter().for_each(|(object, manager, _)| _ = case.api.create(object, manager));
    let rule =
        json!({"kind": "ConfigMap", "namespaces": [case.ns], "labelSelector": "app.kubernetes.io/managed-by=kops"});
    case.publish(case.addon(&[]).with("prune", json!({"kinds": [rule]})));

    let report = case.apply(&["--output=json"]).json();

    assert_eq!(dropped.map(|object| case.api.exists(&object)), [false; 3]);
    for (object, _, reason) in spared {
        let told = report["addons"][0]["objects"]
            .as_array()
            .unwrap()
            .iter()
            .find(|told| told["name"] == object["metadata"]["name"])
            .unwrap();
        assert!(
            case.api.exists(&object) && told["action"] == "skipped" && told["note"].as_str().unwrap().contains(reason),
            "{told}"
        );
    }
}

#[test]
fn an_object_that_moves_to_another_addon_is_never_deleted() {
    let case = Case::new();
    let (moved, heir) = (case.config_map("moved", "x"), case.sibling());
    case.release(maps(&case, &[&moved]));
    case.publish_all(&[&maps(&case, &[]), &heir.addon(&[&moved])]);
    let writes = case.writes_during(|| case.apply(&[]));
    assert!(writes.iter().all(|sent| sent.verb != "delete"), "{writes:?}");
}

#[test]
fn what_an_addon_of_another_channel_declares_is_spared() {
    let case = Case::new();
    let shared = case.config_map("shared", "x");
    case.sibling().converge(&[&shared]);
    case.release(maps(&case, &[&shared]));
    case.release(maps(&case, &[]));
    assert!(case.api.exists(&shared));
}

#[test]
fn what_two_addons_drop_at_once_goes() {
    let case = Case::new();
    let (shared, other) = (case.config_map("shared", "x"), case.sibling());
    case.publish_all(&[&maps(&case, &[&shared]), &other.addon(&[&shared])]);
    case.apply(&[]);
    case.publish_all(&[&maps(&case, &[]), &other.addon(&[])]);
    case.apply(&[]);
    assert!(!case.api.exists(&shared));
}

#[test]
fn deleting_waits_while_a_due_addon_or_a_channel_cannot_be_read() {
    let case = Case::new();
    let moved = case.config_map("moved", "x");
    let (installed, emptied) = (case.release(maps(&case, &[&moved])), maps(&case, &[]));

    case.publish_all(&[&emptied, &case.sibling().addon(&[&moved]).with("manifestHash", "0".repeat(64))]);
    case.try_apply(&[]).fails().says("put off");
    case.publish(&emptied);
    case.try_apply(&["missing.yaml"]).fails().says("put off");
    assert!(case.api.exists(&moved) && case.is_recorded(&installed));

    case.release(emptied);
    assert!(!case.api.exists(&moved));
}

#[test]
fn a_namespace_or_definition_that_is_in_use_is_spared_even_if_the_block_names_its_kind() {
    let case = Case::new();
    let name = format!("{}-own", case.ns);
    let (namespace, crd) = (
        merged(&case.object("v1", "Namespace", &name, json!({})), json!({"metadata": {"namespace": null}})),
        case.crd("Gadget", &["v1"]),
    );
    let gadget = merged(&case.custom("Gadget", "v1", "one", json!({})), json!({"metadata": {"namespace": name}}));
    let kinds = ["Namespace", "apiextensions.k8s.io/CustomResourceDefinition"];
    case.converge(&[&namespace, &crd, &gadget]);

    case.release(case.addon(&[&gadget]).pruning(&kinds));
    assert!(case.api.exists(&namespace) && case.api.exists(&crd));
    case.release(case.addon(&[]).pruning(&kinds));
    assert!(!case.api.exists(&namespace) && !case.api.exists(&crd));
}

#[test]
fn a_stray_namespace_does_not_make_a_cluster_object_another() {
    let case = Case::new();
    let role = case.cluster_object("rbac.authorization.k8s.io/v1", "ClusterRole", &case.ns, json!({}));
    case.converge(&[&role]);
    let stray = merged(&role, json!({"metadata": {"namespace": "kube-system"}}));
    case.publish(case.addon(&[&stray]).pruning(&["rbac.authorization.k8s.io/ClusterRole"]));
    assert_eq!(case.apply(&["--output=json"]).json()["addons"][0]["objects"].as_array().unwrap().len(), 1);
    assert!(case.api.exists(&role));
}

#[test]
fn an_invalid_successor_does_not_cost_a_service_its_address() {
    let case = Case::new();
    let old = case.api.apply(&case.object("v1", "Service", "old", json!({"spec": {"ports": [{"port": 53}]}})), "kops");
    let new = case.object(
        "v1",
        "Service",
        "new",
        json!({"spec": {"clusterIP": old["spec"]["clusterIP"], "ports": [{"port": 99999}]}}),
    );
    case.publish(case.addon(&[&new]).pruning(&["Service"]));
    case.try_apply(&[]).fails().says("99999");
    assert!(case.api.exists(&old));
}

#[test]
fn an_object_that_is_replaced_just_before_its_deletion_stays() {
    let case = Case::new();
    let dropped = case.config_map("dropped", "x");
    case.release(maps(&case, &[&dropped]));
    let (cluster, object) = (case.cluster.clone(), dropped.clone());
    let proxy = case.proxy(move |request| {
        if request.method == "DELETE" {
            cluster.api.delete(&object);
            cluster.api.create(&object, "somebody");
        }
        None
    });
    case.publish(maps(&case, &[]));
    case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).run().succeeds();
    assert!(case.api.exists(&dropped));
}

#[test]
fn a_failed_listing_is_not_an_empty_one() {
    let case = Case::new();
    case.publish(maps(&case, &[]));
    let proxy = case.proxy(|request| request.path().ends_with("/configmaps").then_some(Fault::Status(403)));
    case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).run().fails().says("listing each ConfigMap");
    assert_eq!(case.record(), None);
}

#[test]
fn an_object_that_is_being_deleted_is_not_recorded_as_installed() {
    let case = Case::new();
    let leaving = case
        .api
        .create(&merged(&case.config_map("a", "1"), json!({"metadata": {"finalizers": ["example.org/slow"]}})), "kops");
    case.api.call("DELETE", &case.api.path(&leaving), None);
    case.publish(case.addon(&[&case.config_map("a", "2")]));
    case.try_apply(&[]).fails().says("being deleted");
    assert_eq!(case.record(), None);
}

#[test]
fn no_prune_reaches_the_revisions_or_the_lock() {
    let case = Case::new();
    case.converge(&[]);
    let everything =
        |group, kind| json!({"group": group, "kind": kind, "namespaces": ["kube-system"], "labelSelector": "!absent"});
    case.publish(
        case.addon(&[])
            .with("id", "2")
            .with("prune", json!({"kinds": [everything("", "Secret"), everything("coordination.k8s.io", "Lease")]})),
    );
    let sent = case.requests_during(|| case.apply(&[]));
    assert!(sent.iter().all(|sent| sent.verb != "delete"), "{sent:?}");
    assert!(case.api.exists(&reference("coordination.k8s.io/v1", "Lease", "kube-system", "channels")));
}

#[test]
fn a_service_keeps_or_regains_its_address_if_its_successor_cannot_work() {
    let case = Case::new();
    let service = |name, spec| {
        case.object("v1", "Service", name, json!({"spec": merged(&json!({"ports": [{"port": 53}]}), spec)}))
    };
    let on_port = |port| json!({"type": "NodePort", "ports": [{"port": 53, "nodePort": port}]});
    let address = case.api.apply(&service("old", json!({})), "kops")["spec"]["clusterIP"].clone();
    let successor = |spec| service("new", merged(&spec, json!({"clusterIP": address})));
    case.api.create(&service("stranger", on_port(30053)), "somebody");
    let undefined = case.custom("Undefined", "v1", "one", json!({}));

    // A port that is taken; one out of range, which no dry run shows; and a release that fails elsewhere.
    for objects in
        [vec![successor(on_port(30053))], vec![successor(on_port(53))], vec![successor(json!({})), undefined]]
    {
        case.publish(case.addon(&objects.iter().collect::<Vec<_>>()).pruning(&["Service"]));
        case.try_apply(&[]).fails();
        assert_eq!(case.api.live(&service("old", json!({})))["spec"]["clusterIP"], address);
    }
}

#[test]
fn what_is_spared_keeps_its_definition() {
    let case = Case::new();
    let crd = case.crd("Gadget", &["v1"]);
    let kept = merged(
        &case.custom("Gadget", "v1", "one", json!({})),
        json!({"metadata": {"annotations": {"channels/prune": "false"}}}),
    );
    case.converge(&[&crd, &kept]);
    case.release(
        case.addon(&[])
            .pruning(&[&format!("{}/Gadget", case.group()), "apiextensions.k8s.io/CustomResourceDefinition"]),
    );
    assert!(case.api.exists(&crd) && case.api.exists(&kept));
}

#[test]
fn an_addon_whose_record_moves_does_not_spare_objects_from_itself() {
    let case = Case::new();
    let dropped = case.config_map("dropped", "x");
    case.converge(&[&dropped]);
    case.release(maps(&case, &[]).with("namespace", case.ns.as_str()));
    assert!(!case.api.exists(&dropped));
}

#[test]
fn an_object_that_is_marked_to_stay_just_before_its_deletion_stays() {
    let case = Case::new();
    let dropped = case.config_map("dropped", "x");
    case.release(maps(&case, &[&dropped]));
    let (api, object) = (case.api.clone(), dropped.clone());
    let proxy = case.proxy(move |request| {
        if request.method == "DELETE" && request.path().contains("configmaps") {
            api.patch(&object, "admin", json!({"metadata": {"annotations": {"channels/prune": "false"}}}));
        }
        None
    });
    case.publish(maps(&case, &[]));
    case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).run().succeeds().says("annotated");
    assert!(case.api.exists(&dropped));
}

#[test]
fn a_workload_outlasts_the_objects_whose_finalizers_it_may_serve() {
    let case = Case::new();
    let operator = case.workload("Deployment", "operator", json!({}));
    let served = merged(&case.config_map("served", "x"), json!({"metadata": {"finalizers": ["example.org/cleanup"]}}));
    case.converge(&[&operator, &served]);
    case.publish(case.addon(&[]).pruning(&["ConfigMap", "apps/Deployment"]));
    let mut process = case.apply_call(&[]).start();
    until("the finalizer is waited for", || {
        !case.api.exists(&served)
            && case.requests().iter().filter(|sent| sent.name == "served" && sent.verb == "get").count() > 5
    });
    assert!(case.api.exists(&operator));
    case.api.patch(&served, "operator", json!({"metadata": {"finalizers": null}}));
    process.wait().succeeds();
    assert!(!case.api.exists(&operator));
}

#[test]
fn what_old_pods_may_use_outlasts_the_wait_and_the_old_pods_do_not() {
    let case = Case::new();
    let (settings, old) = (case.config_map("settings", "x"), case.workload("DaemonSet", "old", json!({})));
    case.converge(&[&settings, &old]);
    case.publish(
        case.addon(&[&case.workload("DaemonSet", "new", json!({}))]).pruning(&["ConfigMap", "apps/DaemonSet"]),
    );
    case.try_apply(&["--wait", "--timeout=100ms"]).fails();
    assert!(case.api.exists(&settings) && !case.api.exists(&old));
}

#[test]
fn a_selector_that_only_asks_for_the_label_vouches_for_no_value() {
    let case = Case::new();
    let theirs = case.api.apply(
        &merged(&case.config_map("theirs", "x"), json!({"metadata": {"labels": {"addon.kops.k8s.io/name": "other"}}})),
        "kops",
    );
    let rule = json!({"kind": "ConfigMap", "namespaces": [case.ns], "labelSelector": "addon.kops.k8s.io/name"});
    case.release(case.addon(&[]).with("prune", json!({"kinds": [rule]})));
    assert!(case.api.exists(&theirs));
}

#[test]
fn a_prune_also_looks_in_the_previous_releases_namespaces() {
    let (case, other) = (Case::new(), Case::new());
    let far = merged(&case.config_map("far", "x"), json!({"metadata": {"namespace": other.ns}}));
    let prune = |namespaces: Value| json!({"kinds": [merged(&maps(&case, &[]).entry["prune"]["kinds"][0], json!({"namespaces": namespaces}))]});
    case.release(case.addon(&[&far]).with("prune", prune(json!([case.ns, other.ns]))));
    case.release(case.addon(&[]).with("prune", prune(json!([case.ns]))));
    assert!(!case.api.exists(&far));
}

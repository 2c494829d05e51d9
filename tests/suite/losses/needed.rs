//! What something else needs is not deleted.

use serde_json::{Value, json};

use super::{CRD, bare, remove};
use crate::lab::{Case, Fault, merged};

const RBAC: &str = "rbac.authorization.k8s.io";
const KINDS: [&str; 6] = [
    "Service",
    "ServiceAccount",
    "apps/Deployment",
    "rbac.authorization.k8s.io/Role",
    "rbac.authorization.k8s.io/RoleBinding",
    CRD,
];

/// The Service of [`Case::dead_webhook`], a Deployment `name` behind it, and that one's account, role and binding.
fn backend(case: &Case, name: &str) -> [Value; 5] {
    let service = json!({"spec": {"selector": {"role": "hook"}, "ports": [{"port": 443}]}});
    let pods = json!({"spec": {"template": {"metadata": {"labels": {"role": "hook"}}}}});
    let binding = json!({
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name}],
    });
    [
        case.object("v1", "Service", "no-pods", service),
        merged(&case.workload("Deployment", name, json!({"serviceAccountName": name})), pods),
        case.object("v1", "ServiceAccount", name, json!({})),
        case.object(&format!("{RBAC}/v1"), "Role", name, json!({})),
        case.object(&format!("{RBAC}/v1"), "RoleBinding", name, binding),
    ]
}

fn converted(case: &Case) -> Value {
    let client = json!({"service": {"namespace": case.ns, "name": "no-pods"}});
    let conversion =
        json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client}});
    merged(&case.crd("Widget", &["v1beta1", "v1"]), json!({"spec": {"conversion": conversion}}))
}

#[test]
fn what_answers_for_a_webhook_that_stays_is_neither_pruned_nor_removed() {
    for is_conversion in [false, true] {
        let case = Case::new();
        let (objects, plain) = (backend(&case, "hook"), case.workload("Deployment", "plain", json!({})));
        case.release(case.addon(&objects.iter().chain([&plain]).collect::<Vec<_>>()).pruning(&KINDS));
        let caller = bare(&if is_conversion { converted(&case) } else { case.dead_webhook("limitranges") });
        case.api.create(&caller, "controller");

        let writes = case.writes_during(|| remove(&case).fails().says("fails without it"));
        assert!(writes.is_empty(), "{writes:?}");
        case.release(case.addon(&[]).pruning(&KINDS));
        assert!(objects.iter().all(|object| case.api.exists(object)) && !case.api.exists(&plain));

        case.api.delete(&caller);
        crate::lab::until("it is gone", || case.api.get(&caller).is_none());
        remove(&case).succeeds();
        assert!(objects.iter().all(|object| !case.api.exists(object)));
    }
}

#[test]
fn a_backend_goes_with_its_webhooks_and_when_it_has_a_successor() {
    let case = Case::new();
    let (webhook, crd) = (case.dead_webhook("limitranges"), converted(&case));
    let kinds = [&KINDS[..], &["admissionregistration.k8s.io/ValidatingWebhookConfiguration"]].concat();
    let release =
        |name| case.addon(&backend(&case, name).iter().chain([&webhook, &crd]).collect::<Vec<_>>()).pruning(&kinds);
    case.release(release("old"));
    case.publish(release("new"));
    case.run(&["diff", &case.url]).never_says("fails without it");
    case.apply(&[]);
    assert!(backend(&case, "old")[1..].iter().all(|object| !case.api.exists(object)));

    case.release(case.addon(&[]).pruning(&kinds));
    assert!(backend(&case, "new").iter().chain([&crd]).all(|object| !case.api.exists(object)));
}

#[test]
fn a_webhook_that_lets_requests_pass_needs_nothing() {
    let case = Case::new();
    let objects = backend(&case, "hook");
    case.converge(&objects.each_ref());
    let mut webhook = bare(&case.dead_webhook("limitranges"));
    webhook["webhooks"][0]["failurePolicy"] = "Ignore".into();
    case.api.create(&webhook, "controller");
    remove(&case).succeeds();
    assert!(objects.iter().all(|object| !case.api.exists(object)));
}

#[test]
fn a_definition_or_namespace_stays_for_a_users_objects_and_if_those_cannot_be_listed() {
    for is_listable in [true, false] {
        let case = Case::new();
        let home = format!("{}-own", case.ns);
        let containers = [case.crd("Widget", &["v1"]), case.cluster_object("v1", "Namespace", &home, json!({}))];
        let inside = |object: Value| merged(&bare(&object), json!({"metadata": {"namespace": home}}));
        case.converge(&containers.each_ref());
        case.api.install_crd(&containers[0], "kops");
        if is_listable {
            case.api.create(&inside(case.custom("Widget", "v1", "theirs", json!({}))), "kubectl-create");
        }
        let proxy = case
            .proxy(move |request| (!is_listable && request.path().ends_with("/widgets")).then_some(Fault::Status(403)));
        case.publish(case.addon(&[]).pruning(&[CRD, "Namespace"]));
        case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).run().succeeds().says("would go with it");
        assert!(containers.iter().all(|container| case.api.exists(container)));

        // What Kubernetes puts into every Namespace keeps none.
        case.api.delete(&inside(case.custom("Widget", "v1", "theirs", json!({}))));
        case.api.create(&inside(case.object("v1", "ServiceAccount", "default", json!({}))), "kube-controller-manager");
        case.api.create(&inside(case.config_map("kube-root-ca.crt", "")), "kube-controller-manager");
        case.apply(&["--reapply"]);
        assert!(containers.iter().all(|container| !case.api.exists(container)));
    }
}

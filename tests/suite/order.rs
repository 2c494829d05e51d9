//! One run is enough, whatever the order in the files and whatever else in the cluster is down.

use serde_json::{Value, json};

use crate::lab::{Case, Fault, Reply, merged, reference, until};

const WEBHOOKS: &str = "admissionregistration.k8s.io/ValidatingWebhookConfiguration";

fn await_webhook(case: &Case) {
    until("the webhook is in force", || case.api.dry_run(&case.config_map("probe", "x")).is_err());
}

#[test]
fn a_resource_may_come_before_its_definition_in_one_addon_or_two() {
    let case = Case::new();
    let other = case.sibling();
    let [own, foreign] = ["Gadget", "Gizmo"].map(|kind| case.custom(kind, "v1", "one", json!({})));
    let (user, provider) =
        (case.addon(&[&own, &foreign, &case.crd("Gadget", &["v1"])]), other.addon(&[&case.crd("Gizmo", &["v1"])]));
    case.publish_all(&[&user, &provider]);
    case.apply(&[]);
    assert!(case.api.exists(&own) && case.api.exists(&foreign) && case.is_recorded(&user));
}

#[test]
fn a_release_may_use_a_field_or_a_value_that_it_adds_to_its_definition() {
    let case = Case::new();
    let release = |properties: Value, spec: Value| {
        let mut crd = case.crd("Gadget", &["v1"]);
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] =
            json!({"type": "object", "properties": properties});
        let gadget = case.custom("Gadget", "v1", "one", spec.clone());
        case.converge(&[&gadget, &crd]);
        assert_eq!(case.api.live(&gadget)["spec"], spec);
    };
    let size = |most| json!({"type": "integer", "maximum": most});
    release(json!({"size": size(1)}), json!({"size": 1}));
    release(json!({"size": size(1), "depth": size(1)}), json!({"size": 1, "depth": 1}));
    release(json!({"size": size(2)}), json!({"size": 2}));
    release(json!({"size": {"type": "string"}}), json!({"size": "large"}));
}

#[test]
fn an_upgrade_may_bring_its_own_namespace() {
    let case = Case::new();
    let name = format!("{}-new", case.ns);
    case.converge(&[]);
    let settings = merged(&case.config_map("settings", "x"), json!({"metadata": {"namespace": name}}));
    case.converge(&[&settings, &reference("v1", "Namespace", "", &name)]);
    assert!(case.api.exists(&settings));
}

#[test]
fn services_start_first_in_their_stage() {
    let case = Case::new();
    let service = case.object("v1", "Service", "small", json!({"spec": {"ports": [{"port": 80}]}}));
    let (agent, large) = (case.workload("DaemonSet", "agent", json!({})), case.config_map("large", &"x".repeat(5000)));
    case.publish(case.addon(&[&agent, &large, &service]));
    let writes = case.writes_during(|| case.apply(&["--concurrency=1"]));
    let applied = writes.iter().filter(|sent| sent.verb == "patch" && sent.resource != "namespaces");
    assert_eq!(applied.map(|sent| sent.name.as_str()).collect::<Vec<_>>(), ["small", "large", "agent"]);
}

#[test]
fn a_new_webhook_comes_after_all_that_it_would_block() {
    let case = Case::new();
    let others: Vec<_> =
        (0..5).map(|number| case.sibling().addon(&[&case.config_map(&format!("map-{number}"), "x")])).collect();
    let webhook = case.addon(&[&case.dead_webhook("configmaps"), &case.config_map("own", "x")]);
    case.publish_all(&[&webhook].into_iter().chain(&others).collect::<Vec<_>>());
    let writes = case.writes_during(|| case.apply(&[]));
    let last = |resource| writes.iter().rposition(|sent| sent.resource == resource);
    assert!(last("configmaps") < last("validatingwebhookconfigurations"), "{writes:?}");
}

#[test]
fn a_new_webhook_is_held_back_while_the_rest_of_its_addon_fails() {
    let case = Case::new();
    let (webhook, settings) = (case.dead_webhook("services"), case.config_map("settings", "x"));
    case.publish(case.addon(&[&webhook, &case.custom("Undefined", "v1", "one", json!({})), &settings]));
    case.try_apply(&[]).fails().says("does not serve Undefined");
    assert_eq!((case.api.exists(&webhook), case.api.exists(&settings), case.record()), (false, true, None));
}

#[test]
fn a_dead_webhook_does_not_keep_its_own_fix_out() {
    let case = Case::new();
    let (webhook, agent) = (case.dead_webhook("configmaps"), case.workload("Deployment", "webhook", json!({})));
    let installed = case.converge(&[&webhook, &agent, &case.config_map("settings", "1")]);
    await_webhook(&case);

    let fixed = merged(&agent, json!({"spec": {"replicas": 2}}));
    case.publish(case.addon(&[&webhook, &fixed, &case.config_map("settings", "2")]));
    case.try_apply(&[]).fails().says("dead.example.org");
    case.assert_fresh(&fixed);
    assert!(case.is_recorded(&installed));

    // The record names this release still, but the objects no longer are its.
    case.release(installed);
    case.assert_fresh(&agent);
}

#[test]
fn a_webhook_that_the_release_drops_or_narrows_does_not_block_it() {
    for is_dropped in [true, false] {
        let case = Case::new();
        case.converge(&[&case.dead_webhook("configmaps")]);
        await_webhook(&case);
        let (settings, narrowed) = (case.config_map("settings", "x"), case.dead_webhook("services"));
        let objects = if is_dropped { vec![&settings] } else { vec![&settings, &narrowed] };
        case.release(case.addon(&objects).pruning(&[WEBHOOKS]));
        assert_eq!((case.api.exists(&settings), case.api.exists(&narrowed)), (true, !is_dropped));
    }
}

#[test]
fn a_webhook_that_blocks_even_the_lock_can_be_pruned() {
    let case = Case::new();
    let mut webhook = case.dead_webhook("*");
    webhook["webhooks"][0]["namespaceSelector"] = json!({});
    case.api.apply(&webhook, "kops");
    await_webhook(&case);
    case.publish(case.addon(&[&case.config_map("settings", "x")]).pruning(&[WEBHOOKS]));
    case.apply(&[]).says("without the lock");
    assert!(!case.api.exists(&webhook));
}

#[test]
fn a_dead_aggregated_api_matters_only_to_a_prune_of_its_kinds() {
    let case = Case::new();
    let group = format!("metrics.{}", case.group());
    let service = json!({"namespace": case.ns, "name": "no-pods"});
    let spec = json!({"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "insecureSkipTLSVerify": true, "service": service});
    let api =
        case.cluster_object("apiregistration.k8s.io/v1", "APIService", &format!("v1.{group}"), json!({"spec": spec}));
    case.api.create(&api, "somebody");
    until("the API is down", || {
        case.api.try_call("GET", &format!("/apis/{group}/v1"), None).is_err_and(|error| error.code == 503)
    });

    let installed =
        case.release(case.addon(&[&case.config_map("settings", "1")]).pruning(&["ConfigMap", "apps/Deployment"]));
    case.publish(case.addon(&[&case.config_map("settings", "2")]).pruning(&[&format!("{group}/Metric")]));
    case.try_apply(&[]).fails().says("listing each Metric");
    assert!(case.is_recorded(&installed));

    // Unless the addon drops that API too.
    case.api.apply(&api, "kops");
    case.release(case.addon(&[]).pruning(&[&format!("{group}/Metric"), "apiregistration.k8s.io/APIService"]));
    assert!(!case.api.exists(&api));
}

#[test]
fn a_default_class_that_the_release_drops_does_not_block_its_successor() {
    let case = Case::new();
    let class = |name| {
        case.cluster_object("scheduling.k8s.io/v1", "PriorityClass", name, json!({"value": 1, "globalDefault": true}))
    };
    case.converge(&[&class("old")]);
    until("the class is in force", || case.api.dry_run(&class("new")).is_err());
    case.release(case.addon(&[&class("new")]).pruning(&["scheduling.k8s.io/PriorityClass"]));
    assert!(!case.api.exists(&class("old")));
}

#[test]
fn a_denial_by_somebody_elses_webhook_lets_nothing_land() {
    let case = Case::new();
    let webhook = case.dead_webhook("replicationcontrollers");
    case.converge(&[&webhook, &case.config_map("a", "1"), &case.config_map("b", "1")]);
    case.publish(case.addon(&[&webhook, &case.config_map("a", "2"), &case.config_map("b", "2")]));
    for (denier, lands) in [("theirs.example.org", false), ("dead.example.org", true)] {
        let denial = json!({"message": format!("admission webhook {denier:?} denied the request")}).to_string();
        let proxy = case.proxy(move |request| {
            (request.method == "PATCH" && request.path().ends_with("/b"))
                .then(|| Fault::Reply(Reply::new(400, &denial)))
        });
        case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).run().fails().says(denier);
        assert_eq!(case.api.live(&case.config_map("a", ""))["data"]["key"] == "2", lands);
    }
}

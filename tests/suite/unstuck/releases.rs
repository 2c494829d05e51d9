//! Releases that meet an object's past, or that have a mistake which no dry run of the object shows.

use serde_json::{Value, json};

use crate::kubelet::{image, running};
use crate::lab::{Case, Fault, Reply, merged, until};

#[test]
fn an_entry_at_a_version_that_lacks_a_new_default_blocks_nothing() {
    let case = Case::new();
    let definition = |more: Value| {
        let mut crd = case.crd("Widget", &["v1", "v2"]);
        for (version, more) in [(0, json!({})), (1, more)] {
            let item = json!({"type": "object", "properties": merged(&json!({"to": {"type": "string"}}), more)});
            let spec = json!({"type": "object", "properties": {"routes": {"type": "array", "items": item}, "note": {"type": "string"}}});
            crd["spec"]["versions"][version]["schema"]["openAPIV3Schema"]["properties"]["spec"] = spec;
        }
        crd
    };
    let widget = |version, note| case.custom("Widget", version, "a", json!({"routes": [{"to": "a"}], "note": note}));
    case.converge(&[&definition(json!({})), &widget("v2", "1")]);
    case.api.patch(&widget("v1", ""), "controller", json!({"status": {"state": "up"}}));
    let newer = definition(json!({"mode": {"type": "string", "default": "fast"}}));
    case.converge(&[&newer, &widget("v2", "2")]);
    until("the default", || case.api.live(&widget("v2", ""))["spec"]["routes"][0]["mode"] == "fast");
    case.converge(&[&newer, &widget("v2", "3")]);
    let live = case.api.live(&widget("v2", ""));
    assert_eq!([&live["spec"]["note"], &live["status"]["state"]], ["3", "up"]);
}

#[test]
fn a_sidecar_that_helm_has_applied_goes_when_a_release_drops_it() {
    let case = Case::new();
    let containers = json!([{"name": "main", "image": "1"}, {"name": "sidecar", "image": "1"}]);
    let first = case.workload("Deployment", "web", json!({"containers": containers}));
    case.api.apply(&first, "helm");
    case.converge(&[&first]);
    let second = case.workload("Deployment", "web", running("2"));
    case.converge(&[&second]);
    case.assert_fresh(&second);
}

#[test]
fn a_port_that_was_edited_and_edited_back_is_the_addons() {
    let case = Case::new();
    let service = |port| case.object("v1", "Service", "web", json!({"spec": {"ports": [{"port": port}]}}));
    case.converge(&[&service(80)]);
    for port in [81, 80] {
        case.api.patch(&service(80), "kubectl-edit", json!({"spec": {"ports": [{"port": port}]}}));
    }
    case.converge(&[&service(8080)]);
    assert_eq!(case.api.live(&service(0))["spec"]["ports"].as_array().unwrap().len(), 1);
}

#[test]
fn a_persons_own_variable_stays_and_so_does_first_aid_after_a_failed_upgrade() {
    for (value, has_failed) in [("mine", false), ("on", true)] {
        let case = Case::new();
        let pod = |image: &str, env: Value| json!({"containers": [{"name": "main", "image": image, "env": env}]});
        let proxy = |value| json!([{"name": "PROXY", "value": value}]);
        let web = |image, env| case.workload("Deployment", "web", pod(image, env));
        let set_env = |env| {
            let step = json!([{"op": "add", "path": "/spec/template/spec/containers/0/env", "value": env}]);
            case.api.patch(&web("", json!([])), "kubectl-edit", step)
        };
        case.converge(&[&web("1", proxy("on"))]);
        case.publish(case.addon(&[&web("2", Value::Null)]));
        if has_failed {
            case.try_apply(&["--wait", "--timeout=200ms"]).fails();
        }
        set_env(json!([]));
        set_env(proxy(value));
        case.apply(&[]);
        let live = case.api.live(&web("", json!([])));
        assert_eq!(live["spec"]["template"]["spec"]["containers"][0]["env"], proxy(value));
    }
}

fn hook(case: &Case, image: &str, policy: Option<&str>) -> Value {
    let annotations = json!({"helm.sh/hook": "post-install", "helm.sh/hook-delete-policy": policy});
    let pod = merged(&running(image), json!({"restartPolicy": "Never"}));
    let job = case.object("batch/v1", "Job", "check", json!({"spec": {"template": {"spec": pod}}}));
    merged(&job, json!({"metadata": {"annotations": annotations}}))
}

#[test]
fn a_hook_job_is_replaced_where_helm_would_replace_it() {
    for policy in [None, Some("before-hook-creation,hook-succeeded")] {
        let case = Case::new();
        case.converge(&[&hook(&case, "1", policy)]);
        case.converge(&[&hook(&case, "2", policy)]);
        case.run(&["rollback", &case.name, "--yes"]).succeeds();
        assert_eq!(image(&case.api.live(&hook(&case, "", None))), "1");
    }
    let case = Case::new();
    case.converge(&[&hook(&case, "1", Some("hook-succeeded"))]);
    case.publish(case.addon(&[&hook(&case, "2", Some("hook-succeeded"))]));
    case.try_apply(&[]).fails().says("--recreate");
}

#[test]
fn neither_a_hook_that_holds_data_nor_a_strangers_running_one_is_replaced() {
    let case = Case::new();
    let annotated = json!({"annotations": {"helm.sh/hook": "pre-install"}});
    let secret = |kind| case.object("v1", "Secret", "key", json!({"metadata": annotated, "type": kind}));
    case.converge(&[&secret("Opaque")]);
    case.publish(case.addon(&[&secret("example.org/key")]));
    case.try_apply(&[]).fails().says("--recreate");

    case.api.set_status(&case.api.create(&hook(&case, "1", None), "helm"), json!({"active": 1}));
    case.publish(case.addon(&[&hook(&case, "2", None)]));
    case.try_apply(&[]).fails().says("--recreate");
}

#[test]
fn a_recreation_whose_deletion_is_denied_is_foreseen() {
    let case = Case::new();
    case.converge(&[&case.config_map("a", "1"), &hook(&case, "1", None)]);
    case.publish(case.addon(&[&case.config_map("a", "2"), &hook(&case, "2", None)]));
    let proxy = case.proxy(|request| {
        let status =
            json!({"kind": "Status", "code": 400, "message": r#"admission webhook "guard" denied the request: no"#});
        (request.method == "DELETE" && request.target.contains("/jobs/"))
            .then(|| Fault::Reply(Reply::new(400, status.to_string())))
    });
    case.call(&["diff", &case.url]).env("KUBECONFIG", &proxy.kubeconfig).run().exits(2).says("guard");
    let changes = case.changes_during(|| case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).run().fails());
    assert!(changes.is_empty(), "{changes:?}");
}

#[test]
fn a_resource_at_a_version_that_its_own_crd_does_not_serve_changes_nothing() {
    let case = Case::new();
    let (mut crd, widget) = (case.crd("Widget", &["v1", "v2"]), case.custom("Widget", "v1", "a", json!({})));
    case.converge(&[&crd, &widget]);
    crd["spec"]["versions"][0]["served"] = false.into();
    case.publish(case.addon(&[&crd, &widget]));
    case.run(&["validate", &case.url]).fails().says("does not serve");
    case.run(&["diff", &case.url]).exits(2);
    assert!(case.changes_during(|| case.try_apply(&[]).fails().says("does not serve")).is_empty());
}

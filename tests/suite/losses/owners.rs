//! Only what is the addon's is deleted or changed.

use serde_json::{Value, json};

use super::{bare, kubectl_apply, remove, renamed};
use crate::lab::{Case, Reply, Server, merged};

fn secret(case: &Case, data: Value) -> Value {
    case.object("v1", "Secret", "credentials", json!({"data": data}))
}

#[test]
fn a_copy_with_the_addons_label_is_spared_and_listed() {
    let case = Case::new();
    let release = |value| case.addon(&[&case.config_map("settings", value)]).pruning(&["ConfigMap"]);
    case.release(release("1"));
    let copies = [
        kubectl_apply(&case, &case.config_map("typed", "1")),
        // This one has kOps' entry in its managedFields too.
        kubectl_apply(&case, &renamed(&case.api.live(&case.config_map("settings", "")), "exported")),
    ];
    case.release(release("2"));
    case.run(&["status"]).says("/typed").says("/exported");
    remove(&case).succeeds();
    assert!(copies.iter().all(|copy| case.api.exists(copy)));
}

#[test]
fn a_users_secret_keeps_its_keys_through_every_release_and_a_removal() {
    for manager in ["kubectl-client-side-apply", "kubectl", "kubectl-create"] {
        let case = Case::new();
        let theirs = bare(&secret(&case, json!({"theirs": "eA=="})));
        let applied = json!({"kubectl.kubernetes.io/last-applied-configuration": theirs.to_string()});
        case.api.create(&merged(&theirs, json!({"metadata": {"annotations": applied}})), manager);
        for key in ["first", "second"] {
            case.release(case.addon(&[&secret(&case, json!({key: "eQ=="}))]).pruning(&["Secret"]));
            assert_eq!(case.api.live(&theirs)["data"], json!({"theirs": "eA==", key: "eQ=="}), "{manager}");
        }
        remove(&case).succeeds().says("keeps the key theirs");
        assert!(case.api.exists(&theirs));
    }
}

#[test]
fn a_rollback_gives_back_what_an_upgrade_took_over_from_a_user() {
    let case = Case::new();
    let release = |objects: &[&Value]| case.release(case.addon(objects).pruning(&["Service"]));
    let service =
        |port| case.object("v1", "Service", "web", json!({"spec": {"ports": [{"name": "web", "port": port}]}}));
    release(&[&case.config_map("settings", "1")]);
    kubectl_apply(&case, &bare(&service(80)));
    release(&[&case.config_map("settings", "1"), &service(81)]);
    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    assert_eq!(case.api.live(&service(80))["spec"]["ports"][0]["port"], 80);
}

#[test]
fn an_object_that_two_groups_serve_is_not_pruned_under_its_old_name() {
    let case = Case::new();
    let about = json!({"kind": "Pod", "name": "agent", "namespace": case.ns});
    let old = case.object("v1", "Event", "notice", json!({"involvedObject": about}));
    let new = case.object("events.k8s.io/v1", "Event", "notice", json!({"regarding": about}));
    for object in [&old, &new] {
        case.release(case.addon(&[object]).pruning(&["Event"]));
        assert!(case.api.exists(&old));
    }
}

#[test]
fn another_channels_addon_keeps_its_fields_until_it_leaves_that_channel() {
    let (case, other) = (Case::new(), Case::new());
    let shared = |key: &str, value: &str| case.object("v1", "ConfigMap", "shared", json!({"data": {key: value}}));
    let data = || case.api.live(&shared("", ""))["data"].clone();
    other.converge(&[&shared("theirs", "1")]);
    case.converge(&[&shared("ours", "1")]);
    case.converge(&[&shared("ours", "2")]);
    assert_eq!(data(), json!({"ours": "2", "theirs": "1"}));
    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    assert_eq!(data(), json!({"ours": "1", "theirs": "1"}));

    other.publish_all(&[]);
    case.converge(&[&shared("ours", "3")]);
    assert_eq!(data(), json!({"ours": "3"}));
}

#[test]
fn two_addons_share_an_object_at_two_versions() {
    let (case, other) = (Case::new(), Case::new());
    case.api.install_crd(&case.crd("Widget", &["v1beta1", "v1"]), "admin");
    let widget = |version, spec| case.custom("Widget", version, "shared", spec);
    case.publish_all(&[
        &case.addon(&[&widget("v1", json!({"a": 1}))]),
        &other.addon(&[&widget("v1beta1", json!({"b": 2}))]),
    ]);
    case.apply(&[]);
    assert_eq!(case.api.live(&widget("v1", json!({})))["spec"], json!({"a": 1, "b": 2}));
}

#[test]
fn an_outage_of_another_addons_store_puts_off_what_may_be_that_addons() {
    let (case, other) = (Case::new(), Case::new());
    let shared = case.config_map("shared", "1");
    case.converge(&[&shared, &case.config_map("own", "1")]);
    case.api.apply(&merged(&other.config_map("shared", "2"), json!({"metadata": {"namespace": case.ns}})), "kops");
    let record = |status| {
        let store = Server::start(move |_| Reply::new(status, ""));
        other.set_record(json!({"channel": format!("{}/channel.yaml", store.url), "manifestHash": "1"}));
        store
    };
    let _down = record(502);
    case.try_apply(&["--reapply"]).fails().says("put off");
    let writes = case.writes_during(|| remove(&case).fails().says("put off"));
    assert!(writes.is_empty(), "{writes:?}");

    let _gone = record(403);
    remove(&case).succeeds();
    assert!(case.api.exists(&shared) && !case.api.exists(&case.config_map("own", "")));
}

#[test]
fn replicas_stay_whoever_installed_the_autoscaler() {
    for is_an_addons in [true, false] {
        let (case, other) = (Case::new(), Case::new());
        let dns = case.workload("Deployment", "dns", json!({}));
        let args = ["--target=deployment/dns".into(), format!("--namespace={}", case.ns)];
        let pod = json!({"containers": [{"name": "main", "image": "example.org/scaler:1", "args": args}]});
        if is_an_addons {
            other.converge(&[&other.workload("Deployment", "scaler", pod)]);
        } else {
            kubectl_apply(&case, &bare(&case.workload("Deployment", "scaler", pod)));
        }
        case.converge(&[&merged(&dns, json!({"spec": {"replicas": 5}}))]);
        case.converge(&[&dns]);
        assert_eq!(case.api.live(&dns)["spec"]["replicas"], 5);
    }
}

#[test]
fn recreate_spares_what_is_annotated_to_be_kept() {
    let case = Case::new();
    let kept = json!({"immutable": true, "metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}});
    case.converge(&[&merged(&case.config_map("settings", "1"), kept.clone())]);
    case.publish(case.addon(&[&merged(&case.config_map("settings", "2"), kept)]));
    case.try_apply(&["--recreate"]).fails().says("annotated to be kept");
}

#[test]
fn a_users_account_and_namespace_keep_their_settings() {
    let case = Case::new();
    let account = case.object("v1", "ServiceAccount", "deployer", json!({}));
    let namespace = case.cluster_object("v1", "Namespace", &format!("{}-own", case.ns), json!({}));
    let level = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    kubectl_apply(&case, &merged(&bare(&account), json!({"imagePullSecrets": [{"name": "registry"}]})));
    kubectl_apply(&case, &merged(&bare(&namespace), level));
    for value in ["1", "2"] {
        case.converge(&[&account, &namespace, &case.config_map("settings", value)]);
        assert_eq!(case.api.live(&account)["imagePullSecrets"][0]["name"], "registry");
        assert_eq!(case.api.live(&namespace)["metadata"]["labels"]["pod-security.kubernetes.io/enforce"], "restricted");
    }
    remove(&case).succeeds().says("imagePullSecrets");
    assert!(case.api.exists(&account));
}

#[test]
fn an_object_that_a_person_made_anew_from_its_manifest_is_still_pruned() {
    let case = Case::new();
    let (old, new) = (case.config_map("old", "1"), case.config_map("new", "1"));
    case.release(case.addon(&[&old]).pruning(&["ConfigMap"]));
    case.api.delete(&old);
    kubectl_apply(&case, &old);
    case.release(case.addon(&[&new]).pruning(&["ConfigMap"]));
    assert!(!case.api.exists(&old));
}

#[test]
fn an_addon_without_a_revision_keeps_what_its_channel_offers_now() {
    let (case, other) = (Case::new(), Case::new());
    let shared = |key: &str| case.object("v1", "ConfigMap", "shared", json!({"data": {key: "1"}}));
    case.api.apply(&shared("theirs"), "kops");
    other.set_record(json!({"channel": other.url, "manifestHash": "older", "systemGeneration": 1}));
    other.publish(other.addon(&[&shared("theirs")]));
    case.release(case.addon(&[&shared("ours")]).pruning(&["ConfigMap"]));
    assert_eq!(case.api.live(&shared(""))["data"], json!({"ours": "1", "theirs": "1"}));
    case.release(case.addon(&[&case.config_map("settings", "1")]).pruning(&["ConfigMap"]));
    assert!(case.api.exists(&shared("")));
}

#[test]
fn an_old_record_of_a_channel_that_was_emptied_holds_up_no_prune() {
    let (case, other) = (Case::new(), Case::new());
    other.write("channel.yaml", "");
    other.set_record(json!({"channel": other.url, "manifestHash": "1", "systemGeneration": 1}));
    for name in ["old", "new"] {
        case.release(case.addon(&[&case.config_map(name, "1")]).pruning(&["ConfigMap"]));
    }
    assert!(!case.api.exists(&case.config_map("old", "")));
}

#[test]
fn an_outage_of_another_addons_store_puts_off_only_an_apply_that_would_remove_unknown_fields() {
    let (case, other) = (Case::new(), Case::new());
    let release = |value| {
        case.publish(case.addon(&[
            &case.config_map("shared", value),
            &case.workload("DaemonSet", "agent", json!({"nodeSelector": {"a": value}})),
        ]))
    };
    let down = Server::start(|_| Reply::new(503, ""));
    release("1");
    case.apply(&[]);
    other.set_record(json!({"channel": format!("{}/channel.yaml", down.url), "manifestHash": "1"}));
    release("2");
    case.apply(&[]);

    let with_theirs = merged(&case.config_map("shared", "2"), json!({"data": {"theirs": "1"}}));
    case.api.apply(&with_theirs, "kops");
    release("3");
    case.try_apply(&[]).fails().says("put off");
    assert_eq!(case.api.live(&with_theirs)["data"], with_theirs["data"]);
}

//! A refusal stops an upgrade before its first write, unless the upgrade itself can cure it.

use serde_json::{Value, json};

use crate::lab::{Api, Case, Fault, Output, Proxy, Reply, Request, merged, until};

fn value(case: &Case) -> Value {
    case.api.live(&case.config_map("settings", ""))["data"]["key"].clone()
}

/// Answers in the place of somebody's webhook: `deny` may give the reason to refuse a request.
fn webhook(case: &Case, deny: impl Fn(&Api, &Request) -> Option<String> + Send + 'static) -> Proxy {
    let api = case.api.clone();
    case.proxy(move |request| {
        let why = deny(&api, request).filter(|_| request.method != "GET")?;
        let status = json!({"message": format!("admission webhook \"theirs.example.org\" denied the request: {why}")});
        Some(Fault::Reply(Reply::new(400, status.to_string())))
    })
}

fn apply_through(case: &Case, proxy: &Proxy, flags: &[&str]) -> Output {
    case.apply_call(flags).env("KUBECONFIG", &proxy.kubeconfig).run()
}

fn service(case: &Case, name: &str, host: &str) -> Value {
    case.object("v1", "Service", name, json!({"spec": {"type": "ExternalName", "externalName": host}}))
}

/// Denies a Service whose host another has.
fn one_service_per_host(case: &Case) -> Proxy {
    let collection = format!("/api/v1/namespaces/{}/services", case.ns);
    webhook(case, move |api, request| {
        let wanted: Value =
            serde_json::from_slice(&request.body).ok().filter(|_| request.path().starts_with(&collection))?;
        let is_rival = |other: &Value| {
            other["spec"]["externalName"] == wanted["spec"]["externalName"]
                && other["metadata"]["name"] != wanted["metadata"]["name"]
        };
        Some(format!("the host belongs to {}", api.list(&collection).into_iter().find(is_rival)?["metadata"]["name"]))
    })
}

#[test]
fn what_nothing_in_the_pass_can_cure_changes_nothing_and_fails_the_diff() {
    let case = Case::new();
    case.converge(&[&case.config_map("settings", "1")]);
    let quota = case.object(
        "v1",
        "ResourceQuota",
        "theirs",
        json!({"metadata": {"labels": null}, "spec": {"hard": {"secrets": "0"}}}),
    );
    case.api.create(&quota, "admin");
    case.api.set_status(&quota, json!({"hard": {"secrets": "0"}, "used": {"secrets": "0"}}));
    let secret = case.object("v1", "Secret", "token", json!({}));
    until("the quota is in force", || case.api.dry_run(&secret).is_err());
    let taken =
        case.api.create(&case.object("v1", "Service", "theirs", json!({"spec": {"ports": [{"port": 53}]}})), "admin");
    let role = case.object("rbac.authorization.k8s.io/v1", "Role", "unrelated", json!({}));

    for (refused, words) in [
        (secret, "exceeded quota"),
        (case.object("policy/v1beta0", "PodDisruptionBudget", "a", json!({})), "does not serve"),
        (merged(&case.config_map("a", "1"), json!({"metadata": {"namespace": "absent"}})), "not found"),
        (case.object("v1", "Service", "ours", json!({"spec": taken["spec"]})), "already allocated"),
    ] {
        case.publish(case.addon(&[&case.config_map("settings", "2"), &role, &refused]));
        assert!(case.changes_during(|| case.try_apply(&[]).fails().says(words)).is_empty(), "{words}");
        case.run(&["diff", &case.url]).exits(2).says(words);
    }
}

#[test]
fn a_cure_does_not_count_if_its_own_release_is_stopped() {
    let (case, provider) = (Case::new(), Case::new());
    case.converge(&[&case.config_map("settings", "1")]);
    provider.converge(&[]);
    let name = format!("{}-new", case.ns);
    let inside = merged(&case.config_map("a", "1"), json!({"metadata": {"namespace": name}}));
    let namespace = provider.cluster_object("v1", "Namespace", &name, json!({}));
    let invalid = provider.object("v1", "Service", "invalid", json!({}));
    case.publish_all(&[
        &case.addon(&[&case.config_map("settings", "2"), &inside]),
        &provider.addon(&[&namespace, &invalid]),
    ]);
    assert!(case.changes_during(|| case.try_apply(&[]).fails()).is_empty());
}

#[test]
fn allow_partial_applies_what_is_accepted_and_prunes_and_records_nothing() {
    let case = Case::new();
    let dropped = case.config_map("dropped", "1");
    let first = case.converge(&[&case.config_map("settings", "1"), &dropped]);
    let invalid = case.object("v1", "Service", "invalid", json!({}));
    case.publish(case.addon(&[&case.config_map("settings", "2"), &invalid]).pruning(&["ConfigMap"]));
    case.try_apply(&["--allow-partial", "--rollback-on-failure"]).fails().says("invalid");
    assert!(value(&case) == "2" && case.api.exists(&dropped) && case.is_recorded(&first));
    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    assert_eq!(value(&case), "1");
}

#[test]
fn a_strangers_denial_changes_nothing_and_allow_partial_gets_past_one_that_the_release_ends() {
    let case = Case::new();
    let proxy = one_service_per_host(&case);
    case.converge(&[&service(&case, "first", "a.example.org")]);
    let moved = [&service(&case, "first", "b.example.org"), &service(&case, "second", "a.example.org")];
    let release = case.publish(case.addon(&moved));
    let refused = || apply_through(&case, &proxy, &[]).fails().says("belongs to").says("--allow-partial");
    assert!(case.changes_during(refused).is_empty());
    apply_through(&case, &proxy, &["--allow-partial"]).succeeds();
    assert!(case.is_recorded(&release));
}

#[test]
fn diff_foresees_a_denied_deletion_and_names_a_dead_webhook() {
    let case = Case::new();
    let guarded = case.config_map("guarded", "1");
    case.converge(&[&guarded]);
    case.publish(case.addon(&[&case.config_map("new", "1")]).pruning(&["ConfigMap"]));
    case.run(&["diff", &case.url]).exits(1);
    assert!(case.api.exists(&guarded), "the dry run of a deletion deleted");
    let proxy = webhook(&case, |_, request| (request.method == "DELETE").then(|| "protected".into()));
    case.call(&["diff", &case.url]).env("KUBECONFIG", &proxy.kubeconfig).run().exits(2).says("protected");

    case.api.create(&case.dead_webhook("configmaps"), "admin");
    until("the webhook is in force", || case.api.dry_run(&case.config_map("probe", "1")).is_err());
    case.run(&["diff", &case.url]).exits(2).says("dead.example.org");
}

#[test]
fn an_unreadable_channel_does_not_hand_its_addon_to_an_earlier_one() {
    let case = Case::new();
    case.publish(case.addon(&[&case.config_map("settings", "base")]));
    let later = case.write_channel("later.yaml", &[&case.addon(&[&case.config_map("settings", "later")])]);
    case.apply(&[&later]);
    std::fs::remove_file(case.dir().join("later.yaml")).unwrap();
    case.try_apply(&[&later]).fails().says("left alone");
    assert_eq!(value(&case), "later");
}

#[test]
fn a_dependency_for_another_kubernetes_fails_only_its_dependant() {
    let case = Case::new();
    let addon = |name: &str| case.addon(&[]).with("name", name);
    let free = addon("free");
    case.publish_all(&[
        &addon("needy").with("dependsOn", json!(["old"])),
        &addon("old").with("kubernetesVersion", "<1.20.0"),
        &free,
    ]);
    case.try_apply(&[]).fails().says("no channel offers for Kubernetes");
    assert!(case.is_recorded(&free) && case.record_of("kube-system", "needy").is_none());
}

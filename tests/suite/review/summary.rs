//! `diff --summary`, and the pager.

use serde_json::{Value, json};

use crate::kubelet::running;
use crate::lab::{Call, Case, binary, merged, until};

/// Each risk as `KIND NAME: MESSAGE`.
#[track_caller]
fn risks(case: &Case, flags: &[&str]) -> Vec<String> {
    let diff = case.call(&["diff", &case.url, "-ojson"]).args(flags).run().exits(1).json();
    let text = |value: &Value| value.as_str().unwrap_or("-").to_owned();
    let line =
        |risk: &Value| format!("{} {}: {}", text(&risk["kind"]), text(&risk["object"]["name"]), text(&risk["message"]));
    diff["risks"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn every_kind_of_risk_comes_first_and_then_a_line_for_each_object() {
    let case = Case::new();
    let node = case.add_node("cp", json!({"node-role.kubernetes.io/control-plane": ""}));
    case.add_node("worker", json!({}));
    let role = |verbs| {
        let rules = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": verbs}]);
        case.object("rbac.authorization.k8s.io/v1", "Role", "reader", json!({"rules": rules}))
    };
    let frozen = |value| merged(&case.config_map("frozen", value), json!({"immutable": true}));
    let agent = |image| case.workload("DaemonSet", "agent", running(image));
    let (settings, same) = (case.config_map("settings", "1"), case.config_map("same", "1"));
    let old = [
        &settings,
        &same,
        &case.config_map("old", "1"),
        &frozen("1"),
        &agent("agent:1"),
        &role(json!(["get"])),
        &case.crd("Widget", &["v1"]),
    ];
    case.release(case.addon(&old).pruning(&["ConfigMap"]));
    case.api.edit(&settings, "kubectl-edit", json!({"data": {"key": "mine", "extra": "stays"}}));

    let new = [
        &settings,
        &same,
        &frozen("2"),
        &agent("agent:2"),
        &role(json!(["get", "list"])),
        &case.crd("Widget", &["v1", "v2"]),
    ];
    case.publish(case.addon(&new).pruning(&["ConfigMap"]).with("needsRollingUpdate", "control-plane"));
    let widgets = format!("crd-version widgets.{}: starts serving v2; stores v2 in place of v1", case.group());
    let expected = [
        "deletion old: ",
        "recreation frozen: it cannot be changed in place",
        "lost-edit settings: data.key, set by kubectl-edit",
        "nodes -: 1 control-plane Node (cp)",
        "restart agent: its pods",
        "image agent: agent:1 -> 2",
        "rights reader: list on secrets",
        &widgets,
    ];
    let writes = case.writes_during(|| assert_eq!(risks(&case, &["--recreate"]), expected));
    assert!(writes.is_empty(), "{writes:?}");

    let summary =
        case.run(&["diff", &case.url, "--summary", "--recreate"]).exits(1).never_says("same").never_says("mine");
    let (risky, objects) = summary.stdout.split_once(&format!("{} (due):\n", case.name)).unwrap();
    assert!(
        risky.starts_with("6 objects in 1 of 1 addon: 4 configured, 1 recreated, 1 pruned\n\nDeletions:\n"),
        "{risky}"
    );
    assert_eq!(objects.lines().count(), 6, "{objects}");
    assert!(objects.contains("agent: spec.template.spec.containers[name=main].image\n"), "{objects}");
    case.run(&["diff", &case.url, "--recreate"])
        .says("would lose an edit: data.key")
        .says("would be marked for replacement");

    case.run(&["apply", "channel", &case.url]).succeeds().says("would mark Nodes").says("(cp)");
    case.apply(&["--recreate"]).says("has marked Nodes").says("(cp)");
    assert!(case.api.live(&node)["metadata"]["annotations"]["kops.k8s.io/needs-update"].is_string());
    assert_eq!(case.run(&["diff", &case.url, "--summary"]).succeeds().stdout, "No changes\n");
    case.run(&["rollback", &case.name, "--recreate"])
        .succeeds()
        .says("configured: in spec.template.spec.containers[name=main].image");
}

#[test]
fn a_review_under_a_hold_tells_which_edits_its_end_will_overwrite() {
    let case = Case::new();
    let settings = case.config_map("settings", "1");
    case.converge(&[&settings]);
    case.api.patch(&settings, "kubectl-edit", json!({"data": {"key": "mine"}}));
    case.run(&["hold", "--all"]).succeeds();
    case.run(&["diff", &case.url, "--summary"]).exits(1).says("kubectl-edit [held; only with --reapply");

    case.publish(case.addon(&[&case.config_map("settings", "2")]));
    case.run(&["diff", &case.url, "--summary"]).exits(1).says("kubectl-edit [held]");
}

#[test]
fn scaling_removing_and_deleting_by_hand_are_edits_too() {
    let case = Case::new();
    let server = merged(&case.workload("Deployment", "server", json!({})), json!({"spec": {"replicas": 2}}));
    let (settings, gone) = (case.config_map("settings", "1"), case.config_map("gone", "1"));
    case.converge(&[&server, &settings, &gone]);
    case.api.try_patch(&server, "/scale", "merge", "kubectl", &json!({"spec": {"replicas": 5}})).unwrap();
    case.api.patch(&settings, "kubectl-edit", json!({"data": {"key": null}}));
    case.api.delete(&gone);
    case.run(&["diff", &case.url, "--summary"]).exits(1).says("set by kubectl [only with --reapply");

    let grown = merged(&settings, json!({"data": {"new": "1"}}));
    case.publish(case.addon(&[&server, &grown, &gone, &case.config_map("new", "1")]));
    let expected = [
        "lost-edit server: spec.replicas, set by kubectl",
        "lost-edit settings: data.key, which somebody removed, would come back",
        "lost-edit gone: somebody deleted it, and it would come back",
    ];
    assert_eq!(risks(&case, &[]), expected);
}

#[test]
fn an_edit_to_a_secret_is_named_without_its_value() {
    let case = Case::new();
    let secret = |value| case.object("v1", "Secret", "token", json!({"stringData": {"key": value}}));
    case.converge(&[&secret("hunter1")]);
    case.api.patch(&secret(""), "vault", json!({"stringData": {"key": "hunter2"}}));
    case.publish(case.addon(&[&secret("hunter3")]));
    for flag in ["--summary", "-ojson"] {
        case.run(&["diff", &case.url, flag])
            .exits(1)
            .says("data.key, set by vault")
            .never_says("hunter")
            .never_says("aHVudGVy");
    }
}

#[test]
fn on_a_terminal_the_diff_goes_through_the_pager() {
    let case = Case::new();
    case.publish(case.addon(&[&case.config_map("a", "1")]));
    let on_a_terminal = |flags: &str, pager: &str| {
        let command = format!("'{}' diff '{}' {flags}", binary().display(), case.url);
        let script = Call::of("script", &["-qec", &command, "/dev/null"]);
        script.env("KUBECONFIG", case.kubeconfig()).env("TERM", "xterm").env("PAGER", pager)
    };
    let marking = "sed \"s/^/paged by $LESS:/\"";
    on_a_terminal("", marking).run().exits(1).says("paged by FRX:\u{1b}[32m+kind");
    on_a_terminal("--summary", "false")
        .env("CHANNELS_PAGER", marking)
        .env("LESS", "R")
        .run()
        .exits(1)
        .says("paged by R:");
    on_a_terminal("--no-pager", marking).run().exits(1).says("+kind").never_says("paged");
    on_a_terminal("-ojson", marking).run().exits(1).never_says("paged");
    on_a_terminal("", "no-such-pager").run().exits(1).says("+kind");
    on_a_terminal("", "true").run().exits(1).never_says("error");
    case.call(&["diff", &case.url]).env("PAGER", marking).run().exits(1).says("+kind").never_says("paged");
}

#[test]
fn a_removed_field_is_told_of_even_if_the_release_changes_its_value() {
    let case = Case::new();
    case.converge(&[&case.config_map("a", "1")]);
    case.api.patch(&case.config_map("a", ""), "kubectl-edit", json!({"data": {"key": null}}));
    case.publish(case.addon(&[&case.config_map("a", "2")]));
    assert_eq!(risks(&case, &[]), ["lost-edit a: data.key, which somebody removed, would come back"]);
}

#[test]
fn a_resource_that_moves_to_a_new_version_is_not_new() {
    let case = Case::new();
    case.converge(&[&case.crd("Widget", &["v1"]), &case.custom("Widget", "v1", "a", json!({"size": 1}))]);
    case.publish(
        case.addon(&[&case.crd("Widget", &["v1", "v2"]), &case.custom("Widget", "v2", "a", json!({"size": 2}))]),
    );
    let summary = case.run(&["diff", &case.url, "--summary"]).exits(1);
    summary.says("2 configured").says("spec.size").never_says("created").never_says("somebody");
}

#[test]
fn a_dead_webhook_that_the_release_drops_or_relaxes_is_no_failure() {
    for is_dropped in [true, false] {
        let case = Case::new();
        let kinds = ["admissionregistration.k8s.io/ValidatingWebhookConfiguration"];
        let mut webhook = case.dead_webhook("configmaps");
        case.release(case.addon(&[&case.config_map("a", "1"), &webhook]).pruning(&kinds));
        let new = case.config_map("a", "2");
        until("the webhook is in force", || case.api.dry_run(&new).is_err());
        case.publish(case.addon(&[&new, &webhook]).pruning(&kinds));
        case.run(&["diff", &case.url]).exits(2);

        webhook["webhooks"][0]["failurePolicy"] = "Ignore".into();
        case.publish(case.addon(&[&new, &webhook][..if is_dropped { 1 } else { 2 }]).pruning(&kinds));
        case.run(&["diff", &case.url]).exits(1);
        case.apply(&[]);
    }
}

#[test]
fn kubectl_apply_is_an_edit_once_the_object_has_been_applied_server_side() {
    let case = Case::new();
    let (manager, settings) = ("kubectl-client-side-apply", case.config_map("a", "1"));
    case.api.create(&settings, manager);
    case.converge(&[&merged(&settings, json!({"data": {"other": "1"}}))]);
    case.api.edit(&settings, manager, json!({"data": {"key": "mine"}}));
    case.publish(case.addon(&[&case.config_map("a", "2")]));
    let risks = risks(&case, &[]);
    assert!(matches!(&risks[..], [only] if only.starts_with("lost-edit a: data.key, set by kubectl")), "{risks:?}");
}

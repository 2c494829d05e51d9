//! `diff`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::lab::{Call, Case, Output, binary, merged};

fn diff(case: &Case, flags: &[&str]) -> Output {
    case.call(&["diff", &case.url]).args(flags).run()
}

#[track_caller]
fn assert_line(output: &Output, sign: char, words: &str) {
    assert!(
        output.stdout.lines().any(|line| line.starts_with(sign) && line.contains(words)),
        "no {sign}{words} in {output}"
    );
}

#[test]
fn shows_changes_creations_prunes_and_repairs_and_writes_nothing() {
    let case = Case::new();
    let agent = case.workload("DaemonSet", "agent", json!({}));
    let old_agent =
        case.workload("DaemonSet", "agent", json!({"initContainers": [{"name": "retired", "image": "old"}]}));
    let (changed, dropped) = (case.config_map("changed", "before"), case.config_map("dropped", "x"));
    case.api.create(&old_agent, "kubectl-client-side-apply");
    case.release(case.addon(&[&changed, &dropped]).pruning(&["ConfigMap"]));
    diff(&case, &[]).exits(0);

    let objects = [&case.config_map("changed", "after"), &case.config_map("added", "fresh"), &agent];
    case.publish(case.addon(&objects).pruning(&["ConfigMap"]));
    let before = case.api.live(&agent);
    let requests = case.requests_during(|| {
        let output = diff(&case, &[]).exits(1).says("kubectl-client-side-apply").never_says("managedFields:");
        for (sign, words) in [('-', "before"), ('+', "after"), ('+', "fresh"), ('-', "name: dropped"), ('-', "retired")]
        {
            assert_line(&output, sign, words);
        }
    });
    assert!(
        requests.iter().all(|sent| !sent.is_write() && !["leases", "events"].contains(&sent.resource.as_str())),
        "{requests:?}"
    );
    assert_eq!(case.api.live(&agent), before);

    let actions = |report: Value| {
        let objects = report["addons"][0]["objects"].as_array().unwrap().iter();
        objects
            .map(|object| format!("{} {}", object["name"], object["action"]))
            .collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(actions(diff(&case, &["-ojson"]).json()), actions(case.apply(&["-ojson"]).json()));
    diff(&case, &[]).exits(0);
}

#[test]
fn what_the_server_would_normalise_is_no_difference() {
    let case = Case::new();
    let agent = |cpu| {
        case.workload(
            "Deployment",
            "a",
            json!({"containers": [{"name": "main", "image": "a", "resources": {"requests": {"cpu": cpu}}}]}),
        )
    };
    case.converge(&[&agent("1")]);
    case.publish(case.addon(&[&agent("1000m")]));
    diff(&case, &[]).exits(0);
}

#[test]
fn a_first_install_shows_what_needs_its_own_namespace_and_definition() {
    let case = Case::new();
    let namespace = format!("{}-new", case.ns);
    let inside = merged(&case.config_map("inside", "1"), json!({"metadata": {"namespace": namespace}}));
    let widget = case.custom("Widget", "v1", "gadget", json!({}));
    let namespace = case.cluster_object("v1", "Namespace", &namespace, json!({}));
    case.publish(case.addon(&[&namespace, &inside, &case.crd("Widget", &["v1"]), &widget]));
    let output = diff(&case, &[]).exits(1);
    assert_line(&output, '+', "name: inside");
    assert_line(&output, '+', "name: gadget");
    assert!(!case.api.exists(&namespace));
}

#[test]
fn secrets_are_masked_everywhere_and_a_changed_key_shows() {
    let case = Case::new();
    let secret = |name, password| {
        case.object("v1", "Secret", name, json!({"stringData": {"password": password, "user": "sesame-user"}}))
    };
    let (old, dropped) = (secret("login", "sesame-old"), secret("dropped", "sesame-dropped"));
    case.release(case.addon(&[&old, &dropped]).pruning(&["Secret"]));
    for secret in [&old, &dropped] {
        let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": secret.to_string()});
        case.api.patch(secret, "kubectl-client-side-apply", json!({"metadata": {"annotations": annotations}}));
    }
    case.publish(case.addon(&[&secret("login", "sesame-new"), &secret("added", "sesame-added")]).pruning(&["Secret"]));
    for flags in [&["--v=9"][..], &["--output=json"]] {
        diff(&case, flags).exits(1).never_says("sesame").never_says(&BASE64_STANDARD.encode("sesame"));
    }
    let report = diff(&case, &["--output=json"]).json();
    let login =
        report["addons"][0]["objects"].as_array().unwrap().iter().find(|object| object["name"] == "login").unwrap();
    let changed = |key| login["diff"].as_str().unwrap().lines().any(|line| line.starts_with('+') && line.contains(key));
    assert!(changed("password:") && !changed("user:"), "{login}");
}

#[test]
fn what_others_added_is_shown_apart_and_is_no_difference() {
    let case = Case::new();
    let settings = case.config_map("settings", "1");
    case.converge(&[&settings]);
    case.api.patch(&settings, "kubectl-edit", json!({"data": {"extra": "mine"}}));
    let output = diff(&case, &[]).exits(0).says("data.extra").says("kubectl-edit");
    assert!(!output.stdout.lines().any(|line| line.starts_with(['+', '-'])), "{output}");
}

#[test]
fn drift_shows_on_an_addon_that_is_up_to_date() {
    let case = Case::new();
    let (edited, deleted) = (case.config_map("edited", "ours"), case.config_map("deleted", "1"));
    case.converge(&[&edited, &deleted]);
    case.api.patch(&edited, "kubectl-edit", json!({"data": {"key": "theirs\u{1b}[2J"}}));
    case.api.delete(&deleted);
    let output = diff(&case, &[]).exits(1).never_says("\u{1b}");
    for (sign, words) in [('-', "theirs"), ('+', "ours"), ('+', "name: deleted")] {
        assert_line(&output, sign, words);
    }
    assert_eq!(diff(&case, &["-ojson"]).json()["addons"][0]["outcome"], "drifted");
}

#[test]
fn trouble_has_an_exit_code_of_its_own() {
    let case = Case::new();
    diff(&case, &[]).exits(2).says("channel.yaml");
    let agent = case.workload("DaemonSet", "agent", json!({}));
    case.converge(&[&agent]);
    let labels = json!({"tier": "new"});
    let reselected = merged(
        &agent,
        json!({"spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}}),
    );
    case.publish(case.addon(&[&reselected]));
    diff(&case, &[]).exits(2).says("immutable");
}

/// util-linux's `script` lends the terminal.
#[cfg(target_os = "linux")]
#[test]
fn colour_is_for_a_terminal_unless_no_color_is_set() {
    let case = Case::new();
    case.publish(case.addon(&[&case.config_map("a", "1")]));
    let command = format!("'{}' diff '{}'", binary().display(), case.url);
    let on_a_terminal = || {
        Call::of("script", &["-qec", &command, "/dev/null"])
            .env("KUBECONFIG", case.kubeconfig())
            .env("TERM", "xterm")
            .env("PAGER", "")
    };
    on_a_terminal().run().exits(1).says("\u{1b}[32m+");
    on_a_terminal().env("NO_COLOR", "1").run().exits(1).says("+kind").never_says("\u{1b}[3");
    diff(&case, &[]).exits(1).never_says("\u{1b}");
}

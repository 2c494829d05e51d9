//! `policy set`, `policy get`, and a policy that cannot be read.

use serde_json::{Value, json};

use super::{clear, draft, patching, set, value_of};
use crate::lab::{Call, Case, Fault};

const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";

fn secrets(case: &Case) -> Vec<Value> {
    case.api.list(&format!("{SECRETS}?labelSelector=channels/policy"))
}

#[test]
fn it_comes_back_as_written_and_a_slip_leaves_it_in_place() {
    let case = Case::new();
    let text = "# Ask the network team.\nkind: AddonPolicy\naddons:\n- name: '*'\n  approval: manual\n";
    let file = case.write("p.yaml", text).display().to_string();
    assert!(case.writes_during(|| case.run(&["policy", "set", &file]).succeeds().says("--yes")).is_empty());
    case.run(&["policy", "set", &file, "--yes"]).succeeds();
    Call::new(&["validate", &file]).run().succeeds();

    case.write("p.yaml", text.replace("approval", "aproval"));
    case.run(&["policy", "set", &file, "--yes"]).fails().says("line 5").says("Did you mean approval?");
    Call::new(&["validate", &file]).run().fails().says("p.yaml:5:").says("Did you mean approval?");
    assert_eq!(case.run(&["policy", "get"]).succeeds().stdout, text);

    set(&case, json!({"approval": "auto"}));
    assert_eq!(secrets(&case).len(), 1);
    clear(&case);
    assert!(secrets(&case).is_empty());
    assert_eq!(case.run(&["policy", "get", "-ojson"]).json()["addons"], json!([]));
}

#[test]
fn one_that_is_gone_or_edited_stops_upgrades_and_drift_correction() {
    for (damage, words) in [(None, "is gone"), (Some(json!({"data": {"policy.yaml": "e30="}})), "has been changed")] {
        let case = Case::new();
        set(&case, patching("ConfigMap", json!({"data": {"key": "mine"}})));
        case.converge(&[&case.config_map("a", "1")]);
        let secret = crate::lab::merged(&secrets(&case)[0], json!({"apiVersion": "v1", "kind": "Secret"}));
        match damage {
            Some(patch) => _ = case.api.patch(&secret, "person", patch),
            None => case.api.delete(&secret),
        }
        case.try_apply(&["--drift=correct"]).says(words);
        let second = case.publish(case.addon(&[&case.config_map("a", "2")]));
        case.try_apply(&[]).fails().says(words).says("policy set");
        assert_eq!(value_of(&case, "a"), "mine");

        set(&case, patching("ConfigMap", json!({"data": {"key": "mine"}})));
        case.release(second);
    }
}

#[test]
fn a_set_that_is_cut_off_leaves_one_whole_policy() {
    for fatal in 1..=3 {
        let case = Case::new();
        set(&case, json!({"approval": "manual"}));
        let mut writes = 0;
        let proxy = case.proxy(move |request| {
            let is_write = request.is_write() && !request.target.contains("leases");
            writes += usize::from(is_write);
            (is_write && writes >= fatal).then_some(Fault::Status(403))
        });
        let file = draft(&case, json!({"approval": "auto"}));
        case.call(&["policy", "set", &file, "--yes"]).env("KUBECONFIG", &proxy.kubeconfig).run().fails();
        let stored = case.run(&["policy", "get", "-ojson"]).succeeds().json();
        assert_eq!(stored["addons"][0]["approval"], if fatal == 3 { "auto" } else { "manual" });
    }
}

#[test]
fn a_patch_of_a_secret_shows_nowhere() {
    let case = Case::new();
    case.converge(&[&case.object("v1", "Secret", "token", json!({"stringData": {"key": "old"}}))]);
    let file = draft(&case, patching("Secret", json!({"stringData": {"key": "hunter2"}})));
    for command in [
        &["diff", &case.url, "--policy", &file][..],
        &["policy", "set", &file, "--yes"],
        &["apply", "channel", &case.url, "--yes", "-v9"],
        &["history", &case.name, "-ojson"],
    ] {
        case.run(command).says(&case.name).never_says("hunter2").never_says("aHVudGVyMg");
    }
}

#[test]
fn an_idle_pass_reads_it_with_one_request() {
    let case = Case::new();
    case.converge(&[&case.config_map("a", "1")]);
    let without = case.requests_during(|| case.apply(&[])).len();
    set(&case, json!({"approval": "manual", "canary": {}}));
    assert_eq!(case.requests_during(|| case.apply(&[])).len(), without + 1);
}

#[test]
fn a_rollback_goes_on_without_it_and_tells_what_that_costs() {
    let case = Case::new();
    let first = case.converge(&[&case.config_map("a", "1")]);
    case.converge(&[&case.config_map("a", "2")]);
    set(&case, json!({"approval": "manual"}));
    case.api.call("DELETE", &format!("{SECRETS}?labelSelector=channels/policy"), None);
    case.run(&["rollback", &case.name]).succeeds().says("ignored only after its last upgrade");
    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    assert!(case.is_recorded(&first));
}

//! The journal: what it lets a later process do, and the history that follows from it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use crate::lab::{Addon, Case, Fault, Running, lease, merged, reference, until};

const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";

fn secrets(case: &Case) -> Vec<Value> {
    let found = case.api.list(&format!("{SECRETS}?labelSelector=channels/journal={}", case.name));
    found.iter().map(|secret| merged(secret, json!({"apiVersion": "v1", "kind": "Secret"}))).collect()
}

fn header(secret: &Value) -> Option<Value> {
    serde_json::from_str(secret["metadata"]["annotations"]["channels/journal"].as_str()?).ok()
}

/// What is unfinished in the addon's journal.
pub fn head(case: &Case) -> Value {
    secrets(case).iter().find_map(header).unwrap_or_default()["head"].clone()
}

fn edit_header(case: &Case, changes: Value) {
    let secret = secrets(case).remove(0);
    let text = merged(&header(&secret).unwrap(), changes).to_string();
    case.api.patch(&secret, "test", json!({"metadata": {"annotations": {"channels/journal": text}}}));
}

fn history(case: &Case, field: &str) -> Vec<Value> {
    let told = case.run(&["history", &case.name, "-ojson"]).succeeds().json();
    told["addons"][0]["history"].as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

/// No controller runs here, so it is healthy only once [`make_healthy`] says so.
fn agent(case: &Case, tag: u32) -> Value {
    case.workload(
        "DaemonSet",
        "agent",
        json!({"containers": [{"name": "main", "image": format!("example.org/agent:{tag}")}]}),
    )
}

fn image(case: &Case) -> Value {
    case.api.live(&agent(case, 0))["spec"]["template"]["spec"]["containers"][0]["image"].clone()
}

fn make_healthy(case: &Case) {
    let generation = case.api.live(&agent(case, 0))["metadata"]["generation"].clone();
    case.api.set_status(&agent(case, 0), json!({"observedGeneration": generation}));
}

/// Starts an apply, and returns once it waits for health.
fn waiting(case: &Case, flags: &[&str]) -> Running {
    let process = case.apply_call(flags).start();
    until("it waits without the lock", || head(case)["open"]["phase"] == "waiting" && case.lock_holder().is_empty());
    process
}

const FAIL: [&str; 2] = ["--wait", "--timeout=100ms"];
const FAIL_AND_UNDO: [&str; 2] = ["--rollback-on-failure", "--timeout=100ms"];

#[test]
fn another_node_concludes_the_wait_of_one_that_died() {
    for is_healthy in [true, false] {
        let case = Case::new();
        let first = case.converge(&[&agent(&case, 1)]);
        let second = case.publish(case.addon(&[&agent(&case, 2)]));
        waiting(&case, &["--rollback-on-failure"]).signal("KILL").wait();

        let report = case.apply(&["-ojson"]).json();
        assert!(report["addons"][0]["outcome"] == "rolling-out" && case.is_recorded(&first), "{report}");
        if is_healthy {
            make_healthy(&case);
            case.apply(&[]).says("Updated");
            assert!(case.is_recorded(&second));
        } else {
            edit_header(&case, json!({"head": {"open": {"wait": {"deadline": 1}}}}));
            case.try_apply(&[]).fails().says("not healthy").says("previous release is back");
            assert_eq!(image(&case), "example.org/agent:1");
        }
        assert_eq!(head(&case)["open"], Value::Null);
    }
}

#[test]
fn a_wait_keeps_no_addon_back_but_those_that_depend_on_it() {
    let (case, free, dependant) = (Case::new(), Case::new(), Case::new());
    let free = free.addon(&[&free.config_map("a", "1")]);
    let dependant = dependant.addon(&[]).with("dependsOn", json!([case.name]));
    case.publish_all(&[&case.addon(&[&agent(&case, 1)]), &free, &dependant]);
    let mut process = waiting(&case, &["--wait"]);
    until("the free addon is recorded", || case.is_recorded(&free));
    assert!(!case.is_recorded(&dependant));
    make_healthy(&case);
    process.wait().succeeds();
    assert!(case.is_recorded(&dependant));
}

#[test]
fn a_person_can_roll_back_during_a_wait_and_the_waiter_goes_no_further_back() {
    let case = Case::new();
    case.converge(&[&agent(&case, 1)]);
    case.converge(&[&agent(&case, 2)]);
    case.publish(case.addon(&[&agent(&case, 3)]));
    let mut process = waiting(&case, &["--rollback-on-failure"]);
    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    make_healthy(&case);
    process.wait().fails().says("rolled it back during the wait");
    assert_eq!(image(&case), "example.org/agent:2");
}

#[test]
fn a_rollback_that_waited_for_the_lock_does_nothing_if_its_release_is_gone() {
    let case = Case::new();
    case.converge(&[&agent(&case, 1)]);
    case.converge(&[&agent(&case, 2)]);
    case.publish(case.addon(&[&agent(&case, 3)]));
    case.try_apply(&FAIL).fails();
    case.api.patch(&lease(), "test", json!({"spec": {"holderIdentity": "another-node"}}));
    let mut both = [(); 2].map(|()| case.call(&["rollback", &case.name, "--yes"]).start());
    both.iter_mut().for_each(|process| process.wait_for("another-node"));
    case.api.delete(&lease());
    let said = both.map(|mut process| process.wait().succeeds().text()).concat();
    assert!(said.contains("Nothing to roll back") && image(&case) == "example.org/agent:2", "{said}");
}

#[test]
fn undoing_an_upgrade_brings_back_what_others_had_set_and_removes_what_it_added() {
    let case = Case::new();
    let (hotfixed, pruned, added) =
        (case.config_map("hotfixed", "1"), case.config_map("pruned", "1"), case.config_map("added", "1"));
    let foreign = merged(&case.config_map("foreign", "theirs"), json!({"metadata": {"labels": null}}));
    let service = case.object("v1", "Service", "left-behind", json!({"spec": {"ports": [{"port": 53}]}}));
    case.converge(&[&service]);
    case.converge(&[&hotfixed, &pruned]);
    case.api.patch(&hotfixed, "kubectl-edit", json!({"data": {"key": "hotfix"}}));
    case.api.create(&foreign, "helm");
    let state = || {
        [&hotfixed, &pruned, &foreign].map(|object| {
            let live = case.api.live(object);
            let entries = live["metadata"]["managedFields"].as_array().unwrap().iter();
            let mut owners: Vec<_> =
                entries.map(|entry| format!("{} {}", entry["manager"], entry["fieldsV1"])).collect();
            owners.sort();
            json!([live["data"], live["metadata"]["labels"], owners])
        })
    };
    let before = state();

    let objects = [&case.config_map("hotfixed", "2"), &case.config_map("foreign", "ours"), &added, &agent(&case, 1)];
    case.publish(case.addon(&objects).pruning(&["Service"]));
    let report = case.try_apply(&[&FAIL_AND_UNDO[..], &["-ojson"]].concat()).fails().json();

    assert_eq!(state(), before);
    assert!(case.api.exists(&service) && !case.api.exists(&added) && !case.api.exists(&agent(&case, 1)));
    let told = report["addons"][0]["objects"].as_array().unwrap().iter().filter(|object| object["name"] == "added");
    assert_eq!(told.map(|object| object["action"].clone()).collect::<Vec<_>>(), ["created", "pruned"]);
    case.run(&["remove", &case.name, "--yes"]).succeeds();
    assert!(case.api.exists(&foreign));
}

#[test]
fn no_rollback_deletes_data_that_the_release_only_took_over() {
    for lands in [true, false] {
        let case = Case::new();
        let (theirs, brought) = (case.crd("Widget", &["v1"]), case.crd("Gadget", &["v1"]));
        case.api.install_crd(&merged(&theirs, json!({"metadata": {"labels": null}})), "helm");
        case.converge(&[]);
        case.publish(
            case.addon(&[&theirs, &brought, &agent(&case, 1)])
                .pruning(&["apiextensions.k8s.io/CustomResourceDefinition"]),
        );
        case.try_apply(if lands { &[] } else { &FAIL });
        case.run(&["rollback", &case.name, "--yes"]).succeeds();
        assert!(case.api.exists(&theirs) && !case.api.exists(&brought));
    }
}

#[test]
fn what_cannot_go_back_stays_and_the_rest_goes_back() {
    let case = Case::new();
    case.converge(&[&case.crd("Widget", &["v1"]), &agent(&case, 1)]);
    case.converge(&[&case.crd("Widget", &["v1", "v2"]), &agent(&case, 2)]);
    case.run(&["rollback", &case.name, "--yes"]).succeeds().says("cannot go back");
    assert_eq!(image(&case), "example.org/agent:1");
}

#[test]
fn a_first_install_that_failed_is_told_of_and_can_be_removed() {
    let case = Case::new();
    let unlabelled = merged(&agent(&case, 1), json!({"metadata": {"labels": null}}));
    case.publish(case.addon(&[&unlabelled]));
    case.try_apply(&FAIL).fails();
    case.publish_all(&[]);
    assert_eq!(crate::status::of(&case, &[])["state"], "orphaned");
    case.run(&["remove", &case.name, "--yes"]).succeeds();
    assert!(!case.api.exists(&unlabelled) && secrets(&case).is_empty());
}

#[test]
fn a_write_that_lands_after_its_sender_died_is_put_right_a_minute_later() {
    let case = Case::new();
    let settings = |value| case.config_map("settings", value);
    case.converge(&[&settings("1")]);
    case.publish(case.addon(&[&settings("2"), &case.config_map("added", "2")]));
    let proxy =
        case.proxy(|request| (request.is_write() && request.path().contains("configmaps")).then_some(Fault::Hang));
    let mut process = case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).start();
    until("it is writing", || head(&case)["isWriting"] == true);
    process.signal("KILL").wait();
    case.api.delete(&lease());
    case.run(&["rollback", &case.name, "--yes"]).succeeds();

    case.api.apply(&settings("2"), "kops");
    case.api.apply(&case.config_map("added", "2"), "kops");
    assert!(case.writes_during(|| case.apply(&[])).is_empty());
    edit_header(&case, json!({"head": {"rechecks": [1]}}));
    case.apply(&[]);
    assert!(case.api.live(&settings(""))["data"]["key"] == "1" && !case.api.exists(&case.config_map("added", "")));
    assert_eq!(crate::status::of(&case, &[])["state"], "skipped");
    assert!(case.writes_during(|| case.apply(&[])).is_empty());
}

#[test]
fn a_sender_that_finds_its_lease_gone_makes_the_addon_due() {
    let case = Case::new();
    case.converge(&[&case.config_map("settings", "1")]);
    case.publish(case.addon(&[&case.config_map("settings", "2")]));
    let api = case.api.clone();
    let proxy = case.proxy(move |request| {
        (request.is_write() && request.path().contains("configmaps")).then(|| {
            api.delete(&lease());
            Fault::Delay(Duration::from_secs(3))
        })
    });
    case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).run().fails().says("Lease");
    assert_eq!(head(&case)["rechecks"].as_array().unwrap().len(), 2);
}

#[test]
fn a_record_that_another_program_changed_supersedes_the_open_entry() {
    let case = Case::new();
    case.converge(&[&agent(&case, 1)]);
    case.publish(case.addon(&[&agent(&case, 2)]));
    let mut process = waiting(&case, &["--rollback-on-failure", "--timeout=3s"]);
    let third = case.publish(case.addon(&[&agent(&case, 3)]));
    case.api.apply(&agent(&case, 3), "kops");
    case.set_record(json!({"channel": case.url, "manifestHash": third.hash(), "systemGeneration": 1}));
    process.wait().fails().says("replaced or removed it");
    assert!(image(&case) == "example.org/agent:3" && case.is_recorded(&third));
    assert_eq!(history(&case, "outcome"), ["updated", "superseded", "updated"]);
    assert_eq!(history(&case, "by")[2], "another program");
}

#[test]
fn history_tells_each_entry_and_a_rollback_goes_to_any_that_is_kept() {
    let case = Case::new();
    let releases = [1, 2, 3, 4].map(|tag| case.converge(&[&agent(&case, tag)]));
    case.publish(case.addon(&[&agent(&case, 5)]));
    case.try_apply(&FAIL).fails();
    case.try_apply(&FAIL).fails();
    assert_eq!(history(&case, "outcome"), ["updated", "updated", "updated", "updated", "failed"]);
    assert_eq!(history(&case, "images")[4], json!(["example.org/agent:5"]));
    case.run(&["history", &case.name]).succeeds().says("example.org/agent:2").says("revision 5 failed: DaemonSet");

    let go_to = |revision: &str| case.run(&["rollback", &case.name, "--yes", "--to", revision]);
    for (revision, words) in [("1", "no longer stored"), ("5", "never landed"), ("9", "not in its history")] {
        go_to(revision).fails().says(words);
    }
    go_to("2").succeeds();
    case.apply(&[]);
    assert!(image(&case) == "example.org/agent:2" && case.is_recorded(&releases[1]));
    assert_eq!(history(&case, "outcome").last().unwrap(), "rolled-back");
}

#[test]
fn the_inventory_outlives_the_revisions() {
    let case = Case::new();
    let old = merged(&case.config_map("old", "1"), json!({"metadata": {"labels": null}}));
    case.converge(&[&old]);
    (1..=4).for_each(|tag| _ = case.converge(&[&agent(&case, tag)]));
    assert_eq!(crate::status::of(&case, &[])["leftovers"][0]["name"], "old");
    case.run(&["remove", &case.name, "--yes"]).succeeds();
    assert!(!case.api.exists(&old));
}

#[test]
fn without_access_to_secrets_an_upgrade_warns_and_can_still_undo_itself() {
    let case = Case::new();
    let proxy = case.proxy(|request| request.path().contains("/secrets").then_some(Fault::Status(403)));
    let apply = |flags: &[&str]| case.apply_call(flags).env("KUBECONFIG", &proxy.kubeconfig).run();
    let first = case.publish(case.addon(&[&agent(&case, 1)]));
    apply(&[]).succeeds().says("without the journal");
    case.publish(case.addon(&[&agent(&case, 2)]));
    apply(&FAIL_AND_UNDO).fails().says("previous release is back");
    assert!(image(&case) == "example.org/agent:1" && case.is_recorded(&first));
}

#[test]
fn a_damaged_journal_is_replaced_and_a_later_one_is_left_alone() {
    let case = Case::new();
    case.converge(&[&agent(&case, 1)]);
    case.publish(case.addon(&[&agent(&case, 2)]));
    case.try_apply(&FAIL).fails();
    case.api.patch(&secrets(&case)[0], "test", json!({"data": {"part": "AAAA"}}));
    case.apply(&[]).says("journal is damaged");

    edit_header(&case, json!({"version": 2}));
    case.publish(case.addon(&[&agent(&case, 3)]));
    assert!(case.writes_during(|| case.try_apply(&[]).fails().says("format version 2")).is_empty());
}

#[test]
fn a_journal_may_be_larger_than_a_secret_and_leaves_no_part_behind() {
    let case = Case::new();
    let bulk = |name: &str, seed: &str| {
        case.config_map(name, &(0..12_000).map(|n| crate::lab::sha256(format!("{name}{seed}{n}"))).collect::<String>())
    };
    case.converge(&[&bulk("a", "old"), &bulk("b", "old")]);
    case.publish(case.addon(&[&bulk("a", "new"), &bulk("b", "new"), &agent(&case, 1)]));
    case.try_apply(&FAIL).fails();
    assert!(secrets(&case).len() > 1);
    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    assert!(secrets(&case).len() == 1 && case.api.live(&bulk("a", ""))["data"] == bulk("a", "old")["data"]);
}

#[test]
fn a_record_that_does_not_fit_fails_its_addon_alone_and_a_note_that_does_not_fit_fails_none() {
    let (case, other) = (Case::new(), Case::new());
    case.converge(&[&case.config_map("a", "1")]);
    let home = reference("v1", "Namespace", "", "kube-system");
    let used: usize = case.api.live(&home)["metadata"]["annotations"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(key, value)| key.len() + value.as_str().unwrap().len())
        .sum();
    case.api.patch(
        &home,
        "test",
        json!({"metadata": {"annotations": {"filler": "x".repeat((256 << 10) - used - 50)}}}),
    );
    let upgrade: Addon = case.addon(&[&case.config_map("a", "2")]);
    case.publish_all(&[&other.addon(&[&other.config_map("a", "1")]), &upgrade]);
    case.try_apply(&[]).fails().says("would not fit");
    assert!(case.is_recorded(&upgrade) && !case.api.exists(&other.config_map("a", "")));
}

/// Kills an apply just after its first write whose path has `part`.
pub fn kill_after(case: &Case, command: &[&str], part: &'static str) {
    let is_dead = Arc::new(AtomicBool::new(false));
    let seen = is_dead.clone();
    let proxy = case.proxy(move |request| match seen.load(Ordering::SeqCst) {
        true => Some(Fault::Hang),
        false if request.is_write() && request.path().contains(part) => {
            seen.store(true, Ordering::SeqCst);
            Some(Fault::LostReply)
        }
        false => None,
    });
    let mut process = case.call(command).env("KUBECONFIG", &proxy.kubeconfig).start();
    until("the write has landed", || is_dead.load(Ordering::SeqCst) && proxy.forwarding() == 0);
    process.signal("KILL").wait();
    case.api.delete(&lease());
}

fn claim(case: &Case) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    case.object("v1", "PersistentVolumeClaim", "data", json!({"spec": spec}))
}

fn is_alive(case: &Case, object: &Value) -> bool {
    case.api.get(object).is_some_and(|live| live["metadata"]["deletionTimestamp"].is_null())
}

const CLAIMS: [&str; 2] = ["ConfigMap", "PersistentVolumeClaim"];

#[test]
fn a_removal_is_not_finished_while_its_channel_cannot_be_read() {
    let case = Case::new();
    let settings = case.config_map("settings", "1");
    case.converge(&[&settings]);
    kill_after(&case, &["remove", &case.name, "--yes"], "/secrets/channels-journal");
    std::fs::write(case.dir().join("channel.yaml"), "kind: [").unwrap();
    case.try_apply(&[]).fails();
    assert!(case.api.exists(&settings) && case.record().is_some());
}

#[test]
fn a_claim_that_somebody_made_between_two_attempts_is_not_the_releases() {
    let case = Case::new();
    case.converge(&[&agent(&case, 1)]);
    case.publish(case.addon(&[&agent(&case, 2), &claim(&case)]).pruning(&CLAIMS));
    kill_after(&case, &["apply", "channel", &case.url, "--yes"], "/secrets/channels-journal");
    case.api.create(&claim(&case), "velero");
    case.try_apply(&FAIL_AND_UNDO).fails().says("release is back");
    assert!(is_alive(&case, &claim(&case)));
}

#[test]
fn a_rollback_of_another_programs_upgrade_deletes_no_data() {
    let case = Case::new();
    case.converge(&[&agent(&case, 1)]);
    case.release(case.addon(&[&agent(&case, 2), &claim(&case)]).pruning(&CLAIMS));
    secrets(&case).iter().for_each(|journal| case.api.delete(journal));
    case.run(&["rollback", &case.name, "--yes"]).succeeds().says("may have been there before");
    assert!(is_alive(&case, &claim(&case)));
}

#[test]
fn what_a_release_only_took_over_goes_back_to_its_owner_however_that_release_is_left() {
    for way in ["the old release", "remove", "rollback after landing"] {
        let case = Case::new();
        let theirs = merged(&case.config_map("theirs", "own"), json!({"metadata": {"labels": null}}));
        let first = case.release(case.addon(&[&agent(&case, 1)]).pruning(&CLAIMS));
        case.api.create(&theirs, "a-person");
        case.publish(case.addon(&[&agent(&case, 2), &case.config_map("theirs", "ours")]).pruning(&CLAIMS));
        case.try_apply(&FAIL).fails();
        match way {
            "the old release" => _ = case.release(first),
            "remove" => _ = case.run(&["remove", &case.name, "--yes"]).succeeds(),
            _ => {
                case.apply(&[]);
                case.run(&["rollback", &case.name, "--yes"]).succeeds();
            }
        }
        let live = case.api.get(&theirs).unwrap_or_default();
        assert!(live["data"]["key"] == "own" && live["metadata"]["labels"].is_null(), "{way}: {live}");
    }
}

#[test]
fn an_automatic_rollback_goes_on_without_an_object_that_would_have_to_be_recreated() {
    let case = Case::new();
    case.converge(&[&agent(&case, 1), &case.config_map("settings", "1")]);
    case.publish(
        case.addon(&[&agent(&case, 2), &merged(&case.config_map("settings", "2"), json!({"immutable": true}))]),
    );
    case.try_apply(&FAIL_AND_UNDO).fails().says("cannot go back");
    assert_eq!(image(&case), "example.org/agent:1");
}

#[test]
fn a_refused_release_does_not_keep_the_one_before_it_from_being_rolled_back() {
    let case = Case::new();
    case.converge(&[&agent(&case, 1)]);
    case.publish(case.addon(&[&agent(&case, 2)]));
    waiting(&case, &["--rollback-on-failure", "--timeout=1s"]).signal("KILL").wait();
    assert_eq!(crate::status::of(&case, &[])["unfinished"]["outcome"], "rolling-out");
    case.run(&["status"]).says("has not ended");
    case.publish(case.addon(&[&agent(&case, 3), &case.object("v1", "Service", "invalid", json!({}))]));
    case.try_apply(&["--wait"]).fails();
    assert_eq!(image(&case), "example.org/agent:1");
    case.try_apply(&[]).fails().says("invalid");
}

#[test]
fn what_others_had_set_comes_back_after_two_failed_releases() {
    let case = Case::new();
    let settings = case.config_map("settings", "1");
    case.converge(&[&agent(&case, 1), &settings]);
    case.api.patch(&settings, "a-person", json!({"data": {"theirs": "x"}}));
    case.publish(case.addon(&[&agent(&case, 2), &case.config_map("settings", "2")]));
    case.try_apply(&FAIL).fails();
    case.publish(case.addon(&[&agent(&case, 3), &merged(&settings, json!({"data": {"theirs": "ours"}}))]));
    case.try_apply(&FAIL_AND_UNDO).fails();
    assert_eq!(case.api.live(&settings)["data"], json!({"key": "1", "theirs": "x"}));
}

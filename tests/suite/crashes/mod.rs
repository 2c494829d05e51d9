//! The binary is killed before or after one of its writes, and another command follows. The cluster must then look as
//! if the killed command had run undisturbed or had never started.
//!
//! `CRASH_TRIALS` is how many trials to make of each scenario, or `all`, and `CRASH_SEED` picks others.

mod canary;
mod migration;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::lab::{Addon, Case, Fault, lease, merged, until};
use crate::rollback::revision_secrets;

const RBAC: &str = "rbac.authorization.k8s.io";

/// Gets the channel ready, and gives the command line.
type Command = fn(&Case) -> Vec<String>;
type Facts = BTreeMap<String, String>;

/// Release 2 repairs, recreates, replaces, adds and drops something. The others differ in a setting alone.
fn objects(case: &Case, number: u32) -> Vec<Value> {
    let is_new = number == 2;
    let setup =
        if is_new { json!({}) } else { json!({"initContainers": [{"name": "setup", "image": "example.org/setup"}]}) };
    let role = json!({"roleRef": {"apiGroup": RBAC, "kind": "Role", "name": if is_new { "writer" } else { "reader" }}});
    let address = json!({"spec": {"type": "NodePort", "ports": [{"port": 53, "nodePort": 31053}]}});
    vec![
        case.config_map("settings", &number.to_string()),
        case.workload("DaemonSet", "agent", setup),
        case.object(&format!("{RBAC}/v1"), "RoleBinding", "agent", role),
        case.object("v1", "Service", if is_new { "successor" } else { "first" }, address),
        if is_new { case.object("v1", "ServiceAccount", "added", json!({})) } else { case.config_map("dropped", "1") },
    ]
}

fn release(case: &Case, number: u32) -> Addon {
    let objects = objects(case, number);
    let kinds = ["ConfigMap", "Service", "ServiceAccount"];
    case.addon(&objects.iter().collect::<Vec<_>>())
        .with("id", number.to_string())
        .pruning(&kinds[..if number == 2 { 3 } else { 2 }])
}

fn apply<const NUMBER: u32>(case: &Case) -> Vec<String> {
    case.publish(release(case, NUMBER));
    ["apply", "channel", &case.url, "--yes"].map(Into::into).into()
}

/// No controller runs here, so the release never becomes healthy.
fn apply_and_undo(case: &Case) -> Vec<String> {
    [apply::<2>(case), vec!["--rollback-on-failure".into(), "--timeout=300ms".into()]].concat()
}

/// A wait that another process began ends by its deadline, which is in whole seconds.
fn apply_with_patience(case: &Case) -> Vec<String> {
    [apply::<2>(case), vec!["--rollback-on-failure".into(), "--timeout=3s".into()]].concat()
}

fn apply_and_wait(case: &Case) -> Vec<String> {
    ["apply", "channel", &case.url, "--yes", "--wait", "--settle=0"].map(Into::into).into()
}

fn rollback(case: &Case) -> Vec<String> {
    ["rollback", &case.name, "--yes"].map(Into::into).into()
}

fn remove(case: &Case) -> Vec<String> {
    ["remove", &case.name, "--yes"].map(Into::into).into()
}

fn words(command: &[String]) -> Vec<&str> {
    command.iter().map(String::as_str).collect()
}

/// Releases 0 and 1, and a person's variables in both containers, one of which release 2 drops.
fn installed(case: &Case) {
    case.release(release(case, 0));
    case.release(release(case, 1));
    let env = json!([{"name": "DEBUG", "value": "1"}]);
    let pod = json!({"containers": [{"name": "main", "env": env}], "initContainers": [{"name": "setup", "env": env}]});
    case.api.edit(&objects(case, 1)[1], "kubectl-edit", json!({"spec": {"template": {"spec": pod}}}));
}

fn upgraded(case: &Case) {
    installed(case);
    case.release(release(case, 2));
}

fn installed_by_kops(case: &Case) {
    objects(case, 1).iter().for_each(|object| _ = case.api.apply(object, "kops"));
    let release = case.publish(release(case, 1));
    case.set_record(json!({"channel": case.url, "id": "1", "manifestHash": release.hash(), "systemGeneration": 1}));
}

/// Another installer's objects, without a record.
fn installed_by_helm(case: &Case) {
    for object in objects(case, 1) {
        case.api.create(&merged(&object, json!({"metadata": {"labels": null}})), "helm");
    }
}

fn taken_over(case: &Case) {
    installed_by_helm(case);
    case.release(release(case, 3));
}

fn old_pod(case: &Case) -> Value {
    let container = json!({"name": "main", "image": "a", "envFrom": [{"configMapRef": {"name": "dropped"}}]});
    case.object("v1", "Pod", "old", json!({"metadata": {"labels": null}, "spec": {"containers": [container]}}))
}

fn installed_and_running(case: &Case) {
    installed(case);
    case.api.create(&old_pod(case), "kube-controller-manager");
}

/// Release 2 is recorded and has become healthy, and no pass has seen that yet.
fn rolled_out(case: &Case) {
    installed_and_running(case);
    case.release(release(case, 2));
    case.api.delete(&old_pod(case));
    let agent = case.api.live(&objects(case, 2)[1]);
    case.api.set_status(&agent, json!({"observedGeneration": agent["metadata"]["generation"]}));
}

fn apply_until_the_pod_is_gone(case: &Case) -> Vec<String> {
    case.run(&words(&apply::<2>(case))).succeeds();
    assert!(case.api.exists(&case.config_map("dropped", "")));
    case.api.delete(&old_pod(case));
    apply::<2>(case)
}

/// Each object's content and owners, the annotations, and the state of the revisions and the journal.
fn facts(case: &Case) -> Facts {
    let mut facts = BTreeMap::new();
    for object in objects(case, 1).iter().chain(&objects(case, 2)) {
        let Some(live) = case.api.get(object) else { continue };
        let name = format!("{} {}", object["kind"], object["metadata"]["name"]);
        let entries = live["metadata"]["managedFields"].as_array().into_iter().flatten();
        let owners: BTreeMap<_, _> =
            entries.map(|entry| (format!("{} {}", entry["manager"], entry["operation"]), &entry["fieldsV1"])).collect();
        facts.insert(format!("the owners of {name}"), json!(owners));
        facts.insert(
            name,
            merged(&live, json!({"metadata": null, "status": null, "spec": {"clusterIP": null, "clusterIPs": null}})),
        );
    }
    let annotations = case.api.call("GET", "/api/v1/namespaces/kube-system", None)["metadata"]["annotations"].clone();
    for (key, value) in annotations.as_object().into_iter().flatten() {
        facts.insert(key.clone(), serde_json::from_str::<Value>(value.as_str().unwrap()).unwrap()["id"].clone());
    }
    facts.insert("more than three revisions".into(), (revision_secrets(case).len() > 3).into());
    facts.insert(
        "revisions without a record".into(),
        (case.record().is_none() && !revision_secrets(case).is_empty()).into(),
    );
    facts.insert("the open entry".into(), crate::journal::head(case)["open"]["phase"].clone());
    let follow_up = crate::journal::head(case)["followUp"].take();
    facts.insert("it is watched".into(), follow_up["watch"].is_object().into());
    let neutral = |text: String| text.replace(&case.name, "NAME").replace(&case.ns, "NAMESPACE");
    facts.into_iter().map(|(key, value)| (neutral(key), neutral(value.to_string()))).collect()
}

/// Runs `command` up to its `fatal` write, which `lands` or not. It gives the number of writes that were sent.
fn run_and_kill(case: &Case, command: Command, fatal: usize, lands: bool) -> usize {
    let sent = Arc::new(AtomicUsize::new(0));
    let count = sent.clone();
    let proxy = case.proxy(move |request| {
        if count.load(Ordering::SeqCst) >= fatal {
            return Some(Fault::Hang);
        }
        let is_fatal = request.is_write() && count.fetch_add(1, Ordering::SeqCst) + 1 == fatal;
        is_fatal.then_some(if lands { Fault::LostReply } else { Fault::Hang })
    });
    let mut process = case.call(&words(&command(case))).env("KUBECONFIG", &proxy.kubeconfig).start();
    until("the fatal write or the end", || sent.load(Ordering::SeqCst) >= fatal || !process.is_running());
    if process.is_running() {
        process.signal("KILL").wait();
    }
    until("the last writes have landed", || proxy.forwarding() == 0);
    // This saves the 15 s that the Lease takes to expire.
    case.api.delete(&lease());
    sent.load(Ordering::SeqCst)
}

/// The trials to make: which write is fatal, whether it lands, and what follows.
fn sample<T>(writes: usize, recoveries: &[T]) -> Vec<((usize, bool), &T)> {
    let mut trials: Vec<_> = (1..=writes)
        .flat_map(|write| [(write, false), (write, true)])
        .flat_map(|fatal| recoveries.iter().map(move |it| (fatal, it)))
        .collect();
    let variable = |name, default: &str| std::env::var(name).unwrap_or(default.into());
    fastrand::Rng::with_seed(variable("CRASH_SEED", "1").parse().unwrap()).shuffle(&mut trials);
    trials.truncate(variable("CRASH_TRIALS", "4").parse().unwrap_or(usize::MAX));
    trials
}

fn explore(start: fn(&Case), victim: Command, recoveries: &[(&str, Command)]) {
    let end = |fatal: Option<(usize, bool)>, recovery: Option<Command>| {
        let case = Case::new();
        start(&case);
        let writes = fatal.map_or(0, |(fatal, lands)| run_and_kill(&case, victim, fatal, lands));
        let output = recovery.map(|recovery| case.run(&words(&recovery(&case))));
        assert!(output.as_ref().is_none_or(|output| matches!(output.code, Some(0 | 1))), "{output:?}");
        (facts(&case), writes, output)
    };
    let (untouched, ..) = end(None, None);
    let (_, writes, _) = end(Some((usize::MAX, true)), None);
    let trials = sample(writes, recoveries);

    let mut undisturbed = BTreeMap::new();
    let mut wrong = Vec::new();
    for &((write, lands), &(name, recovery)) in &trials {
        let ends = undisturbed
            .entry(name)
            .or_insert_with(|| [end(Some((usize::MAX, true)), Some(recovery)).0, end(None, Some(recovery)).0]);
        let (found, _, output) = end(Some((write, lands)), Some(recovery));
        // A rollback of what never landed leaves all as it was, but for its note.
        let mut undone = untouched.clone();
        undone.extend(ends[0].get_key_value("skip.channels/NAME").map(|(key, value)| (key.clone(), value.clone())));
        let record = |facts: &Facts| facts.get("addons.k8s.io/NAME").cloned();
        let peers: Vec<_> = ends
            .iter()
            .chain((name == "rollback").then_some(&undone))
            .filter(|peer| record(peer) == record(&found))
            .collect();
        let keys: BTreeSet<_> = found.keys().chain(peers.iter().flat_map(|peer| peer.keys())).collect();
        if let Some(key) = keys.into_iter().find(|key| peers.iter().all(|peer| peer.get(*key) != found.get(*key))) {
            let moment = if lands { "after" } else { "before" };
            wrong.push(format!(
                "{moment} write {write} of {writes}, then {name}: {key} is {:?}\n{}",
                found.get(key),
                output.unwrap()
            ));
        }
    }
    println!("{} trials, of {writes} writes", trials.len());
    assert!(wrong.is_empty(), "{} of {} trials ended wrong:\n{}", wrong.len(), trials.len(), wrong.join("\n"));
}

#[test]
fn a_killed_first_install() {
    explore(|_| (), apply::<1>, &[("again", apply::<1>), ("another release", apply::<2>), ("remove", remove)]);
}

#[test]
fn a_killed_upgrade() {
    explore(
        installed,
        apply::<2>,
        &[
            ("again", apply::<2>),
            ("the old release", apply::<1>),
            ("another release", apply::<3>),
            ("rollback", rollback),
            ("remove", remove),
        ],
    );
}

#[test]
fn a_killed_upgrade_from_kops() {
    explore(installed_by_kops, apply::<2>, &[("again", apply::<2>), ("rollback", rollback)]);
}

#[test]
fn a_killed_upgrade_that_rolls_itself_back() {
    explore(installed, apply_and_undo, &[("again", apply_with_patience)]);
}

#[test]
fn a_killed_rollback() {
    explore(upgraded, rollback, &[("again", rollback), ("a pass", apply::<2>), ("another release", apply::<3>)]);
}

#[test]
fn a_killed_removal() {
    explore(installed, remove, &[("again", remove), ("a pass", apply::<1>)]);
}

#[test]
fn a_killed_upgrade_that_puts_off_a_deletion() {
    explore(
        installed_and_running,
        apply::<2>,
        &[("later passes", apply_until_the_pod_is_gone), ("rollback", rollback)],
    );
}

#[test]
fn a_killed_follow_up() {
    explore(rolled_out, apply::<2>, &[("again", apply::<2>), ("rollback", rollback), ("another release", apply::<3>)]);
}

#[test]
fn a_killed_takeover() {
    explore(installed_by_helm, apply::<3>, &[("again", apply::<3>), ("rollback", rollback)]);
}

#[test]
fn a_killed_rollback_of_a_takeover() {
    explore(taken_over, rollback, &[("again", rollback), ("a pass", apply::<3>)]);
}

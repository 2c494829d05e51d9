//! What happens to a canary when something else goes on in the middle of it.

use serde_json::{Value, json};

use super::canary::{agent, assert_settles_on, pods, reach, release, start, strategy, until_pods_run};
use super::{clear, pass, set, status, value_of};
use crate::kubelet::{Kubelets, crashing, image, ready, unschedulable};
use crate::lab::{Fault, merged, reference, until};

fn soaking() -> Kubelets {
    let case = start(json!({"soak": "1h"}));
    reach(&case, "soaking");
    case
}

fn crash_a_canary(case: &Kubelets) {
    let pod = merged(&pods(case)[0], json!({"apiVersion": "v1", "kind": "Pod"}));
    case.api.set_status(&pod, crashing("containerStatuses", "main", "no route"));
}

/// A fourth Node, which comes first in the choice of canaries. It goes with this value.
struct Spare<'a>(&'a Kubelets, Value);

impl<'a> Spare<'a> {
    fn add(case: &'a Kubelets) -> Self {
        let node = case.add_node("linux-0", json!({"kubernetes.io/os": "linux"}));
        case.api.patch(&node, "test", json!({"spec": {"taints": null}}));
        until("it has a pod", || {
            pods(case).iter().any(|pod| pod["spec"]["nodeName"] == "linux-0" && pod["status"]["phase"] == "Running")
        });
        Self(case, reference("v1", "Node", "", "linux-0"))
    }
}

impl Drop for Spare<'_> {
    fn drop(&mut self) {
        let _ = self.0.api.try_call("DELETE", "/api/v1/nodes/linux-0", None);
    }
}

#[test]
fn nothing_that_interrupts_it_leaves_the_daemon_set_on_delete() {
    type Interruption = fn(&Kubelets);
    let table: [(Interruption, &str); 5] = [
        (|case| clear(case), "2"),
        (|case| _ = case.run(&["hold", &case.name]).succeeds(), "1"),
        (|case| _ = case.run(&["rollback", &case.name, "--yes"]).succeeds(), "1"),
        (|case| _ = case.publish(release(case, "1")), "1"),
        (|case| (case.publish(release(case, "3")), set(case, json!({"canary": {"soak": "0"}}))).1, "3"),
    ];
    for (interrupt, expected) in table {
        let case = soaking();
        interrupt(&case);
        case.apply(&["--wait", "--settle=0"]);
        assert_settles_on(&case, expected);
    }
}

#[test]
fn a_failed_one_is_rolled_back_whatever_else_is_wrong() {
    let table: [fn(&Kubelets); 3] = [
        |case| clear(case),
        |case| std::fs::remove_file(case.dir().join("channel.yaml")).unwrap(),
        |case| _ = case.publish(release(case, "2").with("dependsOn", json!(["misspelt"]))),
    ];
    for complicate in table {
        let case = soaking();
        crash_a_canary(&case);
        complicate(&case);
        case.try_apply(&[]).fails().says("no route");
        assert_settles_on(&case, "1");
    }
}

#[test]
fn pods_that_have_yet_to_start_do_not_count_against_it_once_the_policy_is_cleared() {
    let case = start(json!({}));
    case.behave(|pod| if image(pod) == "2" { json!({"phase": "Pending"}) } else { ready() });
    let second = case.publish(release(&case, "2"));
    case.apply(&[]);
    clear(&case);
    case.apply(&[]);
    assert!(case.is_recorded(&second) && strategy(&case) == "RollingUpdate");
}

#[test]
fn a_lost_journal_starts_it_anew() {
    let case = soaking();
    let journal = format!("/api/v1/namespaces/kube-system/secrets?labelSelector=channels/journal={}", case.name);
    case.api.call("DELETE", &journal, None);
    reach(&case, "soaking");
    crash_a_canary(&case);
    case.try_apply(&[]).fails();
    assert_settles_on(&case, "1");
}

#[test]
fn a_hold_ends_it_even_if_its_journal_is_lost() {
    let case = soaking();
    let journal = format!("/api/v1/namespaces/kube-system/secrets?labelSelector=channels/journal={}", case.name);
    case.api.call("DELETE", &journal, None);
    case.run(&["hold", &case.name]).succeeds();
    assert_eq!(pass(&case)["outcome"], "held");
    assert_settles_on(&case, "1");
}

#[test]
fn a_rollback_to_a_revision_without_the_daemon_set_ends_the_canary_and_deletes_it() {
    let case = Kubelets::start();
    let oldest = case.converge(&[&case.config_map("other", "1")]);
    case.release(release(&case, "1"));
    until_pods_run(&case, ["1", "1", "1"]);
    set(&case, json!({"canary": {"soak": "1h"}}));
    reach(&case, "soaking");
    case.run(&["rollback", &case.name, "--to=1", "--yes"]).succeeds();
    assert_eq!(pass(&case)["outcome"], "skipped");
    assert!(case.is_recorded(&oldest) && !case.api.exists(&agent(&case, "1")));
}

#[test]
fn one_that_cannot_start_ends_with_its_policy() {
    let case = start(json!({}));
    let proxy = case.proxy(|request| {
        (request.method == "DELETE" && request.target.contains("/pods/")).then_some(Fault::Status(403))
    });
    let apply = || case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).run();
    case.publish(release(&case, "2"));
    apply().fails().says("replacing its canary pods");
    clear(&case);
    apply().succeeds();
    assert_settles_on(&case, "2");
}

#[test]
fn a_restart_is_refused() {
    let case = soaking();
    assert!(case.writes_during(|| case.run(&["restart", &case.name, "--yes"]).fails().says("has a canary")).is_empty());
}

#[test]
fn a_hold_keeps_an_urgent_edit_and_tells_what_cannot_go_back() {
    let case = start(json!({"soak": "1h"}));
    let [edited, frozen] = ["edited", "frozen"].map(|name| case.config_map(name, "1"));
    case.converge(&[&agent(&case, "1"), &edited, &frozen]);
    let frozen = merged(&frozen, json!({"immutable": true, "data": {"key": "2"}}));
    case.publish(case.addon(&[&agent(&case, "2"), &edited, &frozen]));
    case.apply(&[]);
    case.run(&["hold", &case.name]).succeeds();
    case.api.patch(&edited, "kubectl-edit", json!({"data": {"key": "urgent"}}));
    case.apply(&[]).says(&format!("spared ConfigMap {}/frozen", case.ns));
    assert_eq!([value_of(&case, "edited"), strategy(&case)], ["urgent", "RollingUpdate"]);
}

#[test]
fn a_node_that_is_scaled_away_is_replaced_by_another() {
    let case = start(json!({"soak": "1h"}));
    let spare = Spare::add(&case);
    case.publish(release(&case, "2"));
    until("the soak", || pass(&case)["canary"]["stage"] == "soaking");
    assert_eq!(status(&case)["canary"]["nodes"], json!(["linux-0", "win-1"]));
    drop(spare);
    case.apply(&[]).says("linux-0 is gone");
    assert_eq!(status(&case)["canary"]["nodes"], json!(["linux-1", "win-1"]));
}

#[test]
fn a_node_that_would_get_no_new_pod_is_not_chosen() {
    let case = start(json!({}));
    let spare = Spare::add(&case);
    case.api.patch(&spare.1, "test", json!({"spec": {"taints": [{"key": "dedicated", "effect": "NoSchedule"}]}}));
    case.publish(release(&case, "2"));
    assert_eq!(pass(&case)["canary"]["nodes"], json!(["linux-1", "win-1"]));
}

#[test]
fn a_node_whose_pod_is_just_being_replaced_is_chosen_too() {
    let case = start(json!({}));
    let on_windows = merged(&pods(&case)[2], json!({"apiVersion": "v1", "kind": "Pod"}));
    case.behave(|pod| if pod["spec"]["nodeName"].is_null() { unschedulable() } else { ready() });
    case.api.delete(&on_windows);
    case.publish(release(&case, "2"));
    case.apply(&[]).says("is tried on linux-1, win-1").never_says("repaired");
}

#[test]
fn a_job_that_was_cleaned_away_does_not_run_again_at_the_promotion() {
    let case = start(json!({"soak": "1h"}));
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "migrate"}]});
    let spec = json!({"ttlSecondsAfterFinished": 0, "suspend": true, "template": {"spec": pod}});
    let job = case.object("batch/v1", "Job", "migrate", json!({"spec": spec}));
    let second = case.publish(case.addon(&[&agent(&case, "2"), &job]));
    case.apply(&[]);
    case.api.call("DELETE", &case.api.path(&job), Some(&json!({"propagationPolicy": "Background"})));
    case.run(&["approve", &case.name, "--yes"]).succeeds();
    until("the promotion", || pass(&case)["outcome"] == "updated");
    assert!(case.is_recorded(&second) && !case.api.exists(&job));
}

#[test]
fn an_addon_that_depends_on_it_waits() {
    let case = soaking();
    let user = case.addon(&[&case.config_map("user", "1")]).with("name", format!("user-of-{}", case.name));
    let user = user.with("dependsOn", json!([case.name]));
    case.publish_all(&[&release(&case, "2"), &user]);
    let told = case.apply(&["-ojson"]).json()["addons"][1].take();
    assert_eq!([&told["outcome"], &told["waiting"]["reason"]], ["waiting", &case.name]);
    case.run(&["status", &case.url]).says("which it depends on");
    case.run(&["approve", &case.name, "--yes"]).succeeds();
    case.apply(&[]);
    assert!(case.is_recorded(&user));
}

//! Whatever else a pass has to do, an addon's unfinished work goes on.

use serde_json::{Value, json};

use crate::lab::{Addon, Case, Fault, Reply, free_port, lease, until, until_some};
use crate::policy::{pass, set};
use crate::wait::report;

/// No controller runs, so it is healthy only if a test says so.
fn agent(case: &Case, image: &str) -> Value {
    case.workload("DaemonSet", "agent", json!({"containers": [{"name": "main", "image": image}]}))
}

fn image(case: &Case) -> Value {
    case.api.live(&agent(case, ""))["spec"]["template"]["spec"]["containers"][0]["image"].take()
}

fn dependent(case: &Case, object: &Value) -> Addon {
    case.addon(&[object]).with("name", "user").with("dependsOn", [&*case.name])
}

/// Release 1 is installed, and release 2 is waited for under the policy.
fn waiting(timeout: &str) -> (Case, Addon) {
    let case = Case::new();
    case.converge(&[&agent(&case, "1")]);
    set(&case, json!({"health": {"timeout": timeout, "settle": "0s"}}));
    let second = case.publish(case.addon(&[&agent(&case, "2")]));
    assert_eq!(pass(&case)["outcome"], "rolling-out");
    (case, second)
}

#[test]
fn a_service_with_reapply_rolls_back_a_release_that_has_a_dependent() {
    let case = Case::new();
    let publish =
        |it| case.publish_all(&[&case.addon(&[&agent(&case, it)]), &dependent(&case, &case.config_map("a", it))]);
    publish("1");
    case.apply(&[]);
    publish("2");
    let (channels, listen) = (format!("--channels={}", case.url), format!("--listen=127.0.0.1:{}", free_port()));
    // A pass waits for 10 s at most, so the verdict is left to the next one.
    let flags = ["--interval=1s", "--reapply", "--rollback-on-failure", "--timeout=11s"];
    let mut service = case.call(&["serve", &channels, &listen]).args(&flags).start();
    service.wait_for("rolled back to");
    assert_eq!(image(&case), "1");
}

#[test]
fn neither_a_mistake_in_the_next_entry_nor_an_unreadable_channel_puts_off_a_rollback() {
    let damages: [fn(&Case); 2] = [
        |case| _ = case.publish(case.addon(&[&agent(case, "3")]).with("needsRollingUpdate", ["not", "a", "word"])),
        |case| _ = case.write("channel.yaml", "kind: ["),
    ];
    for damage in damages {
        let (case, _) = waiting("1s");
        damage(&case);
        until("it is rolled back", || pass(&case)["outcome"] == "rolled-back");
        assert_eq!(image(&case), "1");
    }
}

#[test]
fn a_healthy_release_is_recorded_although_the_next_is_refused() {
    let (case, second) = waiting("5m");
    report(&case, &agent(&case, "2"), 1);
    case.publish(case.addon(&[&agent(&case, "3"), &case.config_map("Not_A_Name", "1")]));
    case.try_apply(&[]).fails().says("Not_A_Name");
    assert!(case.is_recorded(&second));
}

#[test]
fn a_later_wave_keeps_the_patch_of_a_shared_object() {
    let case = Case::new();
    let shared = |key: &str, value: &str| case.object("v1", "ConfigMap", "shared", json!({"data": {key: value}}));
    set(&case, json!({"patches": [{"target": {"kind": "ConfigMap"}, "patch": {"data": {"patched": "yes"}}}]}));
    for value in ["1", "2"] {
        case.publish_all(&[&case.addon(&[&shared("first", value)]), &dependent(&case, &shared("second", value))]);
        case.apply(&[]);
        assert_eq!(case.api.live(&shared("", ""))["data"], json!({"first": value, "second": value, "patched": "yes"}));
    }
}

#[test]
fn each_decision_is_logged() {
    let (case, _) = waiting("5m");
    case.apply(&["--v=5"]).says("is waiting for health, and it is due: watch its pods");
    case.apply(&["--v=4"]).never_says("watch its pods");
}

#[test]
fn a_refusal_outlasts_the_rollback_of_the_release_before_it() {
    let (case, _) = waiting("1s");
    case.publish(case.addon(&[&agent(&case, "3"), &case.config_map("Not_A_Name", "1")]));
    until("it is rolled back", || pass(&case)["outcome"] == "rolled-back");
    case.run(&["status", "--check"]).fails().says("Not_A_Name");
}

#[test]
fn a_failed_release_keeps_failing_under_its_own_name_while_the_next_waits() {
    let case = Case::new();
    case.converge(&[&agent(&case, "1")]);
    let health = json!({"timeout": "1s", "rollback": false});
    set(&case, json!({"health": health}));
    let second = case.publish(case.addon(&[&agent(&case, "2")]));
    case.apply(&[]);
    set(&case, json!({"health": health, "approval": "manual"}));
    case.publish(case.addon(&[&agent(&case, "3")]));
    let failed = until_some("it fails", || Some(pass(&case)).filter(|addon| addon["outcome"] == "failed"));
    assert_eq!(failed["offered"]["manifestHash"], second.hash());
    case.try_apply(&[]).fails().says("approv");
}

#[test]
fn a_rollback_by_somebody_who_may_not_write_secrets_stands() {
    let (case, _) = waiting("5m");
    let proxy = case.proxy(|it| (it.is_write() && it.path().contains("/secrets")).then_some(Fault::Status(403)));
    case.call(&["rollback", &case.name, "--yes"]).env("KUBECONFIG", &proxy.kubeconfig).run().succeeds();
    report(&case, &agent(&case, "1"), 1);
    assert_eq!([pass(&case)["outcome"].take(), image(&case)], ["skipped", "1"]);
}

#[test]
fn work_that_only_the_journal_shows_goes_on_while_the_servers_cache_stands_still() {
    for frees_the_lock in [true, false] {
        let case = Case::new();
        let settings = case.config_map("settings", "1");
        case.converge(&[&settings]);
        case.api.delete(&settings);
        let broken = case.proxy(move |it| {
            let frees = it.method == "PATCH" && it.path().contains("/leases");
            (it.is_write() && it.path().contains("/configmaps") || frees && !frees_the_lock)
                .then_some(Fault::Status(403))
        });
        case.apply_call(&["--reapply"]).env("KUBECONFIG", &broken.kubeconfig).run().fails();
        assert_eq!(case.api.live(&lease())["spec"]["holderIdentity"] == "", frees_the_lock);
        case.api.patch(&lease(), "test", json!({"spec": {"leaseDurationSeconds": 1}}));

        let old_listing = json!({"metadata": {"resourceVersion": "1"}, "items": []}).to_string();
        let stale = case
            .proxy(move |it| it.target.contains("resourceVersion=0").then(|| Fault::Reply(Reply::ok(&old_listing))));
        case.apply_call(&[]).env("KUBECONFIG", &stale.kubeconfig).run().succeeds();
        assert!(case.api.exists(&settings));
    }
}

#[test]
fn a_wait_fails_if_its_addon_leaves_the_channel_and_is_rolled_back() {
    let case = Case::new();
    case.converge(&[&agent(&case, "1")]);
    case.publish(case.addon(&[&agent(&case, "2")]));
    let mut upgrade = case.apply_call(&["--wait", "--settle=0s"]).start();
    upgrade.wait_for("has not seen the change");
    case.publish_all(&[]);
    case.run(&["rollback", &case.name, "--yes"]).succeeds();
    report(&case, &agent(&case, "1"), 1);
    upgrade.wait().fails().says("rolled it back");
}

#[test]
fn a_dependent_does_not_get_ahead_when_the_channel_moves_on_during_a_wait() {
    let case = Case::new();
    let publish =
        |it| case.publish_all(&[&case.addon(&[&agent(&case, it)]), &dependent(&case, &case.config_map("a", it))]);
    publish("1");
    let mut install = case.apply_call(&["--wait", "--settle=0s"]).start();
    install.wait_for("has not seen the change");
    publish("2");
    report(&case, &agent(&case, "1"), 1);
    install.wait().succeeds();
    assert!(case.record().is_some() && !case.api.exists(&case.config_map("a", "")));
}

#[test]
fn a_dependent_waits_for_a_rollout_in_another_channel() {
    let (case, _) = waiting("5m");
    let other = case.write_channel("other.yaml", &[&dependent(&case, &case.config_map("a", "1"))]);
    let report = case.run(&["apply", "channel", &other, "--yes", "-ojson"]).succeeds().json();
    assert_eq!(report["addons"][0]["waiting"]["for"], "dependency");
}

#[test]
fn a_refused_first_install_is_no_installed_addon() {
    let case = Case::new();
    case.publish(case.addon(&[&agent(&case, "1")]).with("manifestHash", "0".repeat(64)));
    case.try_apply(&[]).fails();
    case.run(&["status", &case.url, "--check"]).fails();
    case.run(&["remove", &case.name, "--yes"]).fails().says("no addon named");
}

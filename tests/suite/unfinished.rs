//! Whatever else a pass has to do, an addon's unfinished work goes on.

use serde_json::{Value, json};

use crate::lab::{Addon, Case, free_port, until};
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

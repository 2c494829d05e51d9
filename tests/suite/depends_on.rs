//! `dependsOn`.

use serde_json::{Value, json};

use crate::lab::{Addon, Case};
use crate::wait::report;

fn addon(case: &Case, name: &str, needs: &[&str], object: &Value) -> Addon {
    case.addon(&[object]).with("name", name).with("dependsOn", needs)
}

fn plain(case: &Case, name: &str, needs: &[&str]) -> Addon {
    addon(case, name, needs, &case.config_map(name, "1"))
}

#[test]
fn a_dependent_starts_after_its_dependencies() {
    let case = Case::new();
    case.publish_all(&[
        &plain(&case, "top", &["middle", "base"]),
        &plain(&case, "middle", &["base"]),
        &plain(&case, "base", &[]),
    ]);
    let writes = case.writes_during(|| case.apply(&[]));
    let order: Vec<_> =
        writes.iter().filter(|sent| sent.resource == "configmaps").map(|sent| sent.name.as_str()).collect();
    assert_eq!(order, ["base", "middle", "top"]);
}

#[test]
fn with_wait_a_dependent_starts_once_its_dependency_is_healthy() {
    let case = Case::new();
    let (agent, top) = (case.workload("DaemonSet", "agent", json!({})), plain(&case, "top", &["base"]));
    case.publish_all(&[&top, &addon(&case, "base", &[], &agent)]);
    let mut install = case.apply_call(&["--wait"]).start();
    install.wait_for("has not seen the change");
    assert!(!case.api.exists(&case.config_map("top", "")));
    report(&case, &agent, 1);
    install.wait().succeeds();
    assert!(case.is_recorded(&top));
}

#[test]
fn a_failure_skips_all_that_depends_on_it_and_nothing_else() {
    let case = Case::new();
    let (base, free) = (addon(&case, "base", &[], &case.config_map("Not_A_Name", "1")), plain(&case, "free", &[]));
    case.publish_all(&[&plain(&case, "top", &["middle"]), &plain(&case, "middle", &["base"]), &base, &free]);
    let report = case.try_apply(&["-ojson"]).fails().json();
    assert!(report["addons"][1]["error"].as_str().unwrap().contains("base"), "{report}");
    assert!(
        ["top", "middle"].iter().all(|name| !case.api.exists(&case.config_map(name, ""))) && case.is_recorded(&free)
    );
}

#[test]
fn a_dependency_that_is_installed_already_holds_nothing_up() {
    let case = Case::new();
    let (base, top) = (case.release(plain(&case, "base", &[])), plain(&case, "top", &["base"]));
    case.publish_all(&[&top, &base]);
    case.apply(&["--addon=top"]);
    assert!(case.is_recorded(&top));
}

#[test]
fn a_dependency_that_was_rolled_back_after_a_failure_still_holds_its_dependent_back() {
    let case = Case::new();
    case.release(plain(&case, "base", &[]));
    let (base, top) =
        (addon(&case, "base", &[], &case.workload("DaemonSet", "agent", json!({}))), plain(&case, "top", &["base"]));
    case.publish_all(&[&top, &base]);
    for _ in 0..2 {
        case.try_apply(&["--wait", "--timeout=100ms", "--rollback-on-failure"]).fails();
        assert!(!case.api.exists(&case.config_map("top", "")));
    }
}

#[test]
fn a_cycle_or_an_unknown_name_fails_only_the_addons_that_depend_on_it() {
    for (needs, words) in [("a", "cycle: a -> b -> a"), ("nobody", "\"nobody\"")] {
        let case = Case::new();
        let addons = [&plain(&case, "a", &["b"]), &plain(&case, "b", &[needs]), &plain(&case, "free", &[])];
        case.publish_all(&addons);
        case.try_apply(&[]).fails().says(words);
        assert_eq!(addons.map(|addon| case.is_recorded(addon)), [false, false, true]);
    }
}

#[test]
fn an_installed_addon_of_another_channel_meets_a_dependency() {
    let case = Case::new();
    let top = case.publish(plain(&case, "top", &["base"]));
    case.try_apply(&[]).fails().says("none of the channels offers");
    let other = case.write_channel("other.yaml", &[&plain(&case, "base", &[]).with("namespace", &*case.ns)]);
    case.run(&["apply", "channel", &other, "--yes"]).succeeds();
    case.apply(&[]);
    assert!(case.is_recorded(&top));
}

//! What the log says, and above all what it does not.

use serde_json::Value;

use super::{broken, maps};
use crate::lab::{Call, Case, until};

#[test]
fn an_idle_pass_says_nothing_even_at_kops_verbosity() {
    let case = Case::new();
    case.publish(maps(&case, 1, "one").1);
    let mut service = case.call(&["apply", "channel", &case.url, "--v=4", "--yes", "--interval=50ms"]).serve();
    service.wait_passes(2);
    let before = service.output().says(&format!("Updated \"{}\"", case.name)).says("created ConfigMap").text();

    service.wait_passes(5);

    assert_eq!(service.output().text(), before);
}

#[test]
fn a_failure_that_repeats_is_told_once_then_counted_then_closed() {
    let case = Case::new();
    case.publish(broken(&case, "1"));
    let mut service = case.serve(&[]);
    service.wait_for("has failed in the same way 8 times");
    assert_eq!(service.log().matches("Required value").count(), 1);
    assert!(!service.log().contains("same way 7 times"));

    case.publish(broken(&case, "2"));
    until("the new release's failure is told", || service.log().matches("Required value").count() == 2);
    assert!(!service.log().contains("no longer fails"));
    case.publish(maps(&case, 1, "one").1);

    service.wait_for(&format!("addon {} no longer fails", case.name));
}

#[test]
fn json_lines_have_fields_for_the_addon_and_the_object() {
    let case = Case::new();
    case.publish(broken(&case, "1"));
    let mut service = case.serve(&["--log-format=json"]);
    service.wait_for("Required value");
    let log = service.signal("TERM").wait().succeeds().stderr;

    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();

    let failure = lines.iter().find(|line| line["level"] == "ERROR").unwrap();
    assert_eq!(failure["addon"], case.name);
    assert_eq!(failure["object"], format!("DaemonSet {}/agent", case.ns));
    assert!(failure["timestamp"].is_string());
}

#[test]
fn a_journal_stream_that_is_not_ours_leaves_the_log_on_standard_error() {
    Call::new(&["serve", "--master=false"]).env("JOURNAL_STREAM", "8:1").serve().wait_for("INFO channels");
}

#[test]
fn requests_show_only_at_a_high_verbosity() {
    let case = Case::new();
    case.publish_all(&[]);
    case.apply(&["--v=4"]).never_says("GET /version");
    case.apply(&["--v=6"]).says("GET /version");
}

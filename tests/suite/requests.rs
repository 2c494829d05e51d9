//! What a pass costs the API server, counted in requests.

use serde_json::{Value, json};

use crate::lab::{Addon, Case, Options, Release, Sent, workloads};

fn maps(case: &Case, count: usize, changed: usize) -> Addon {
    let maps: Vec<Value> = (0..count)
        .map(|index| case.config_map(&format!("map-{index}"), if index < changed { "new" } else { "old" }))
        .collect();
    case.addon(&maps.iter().collect::<Vec<_>>()).pruning(&["ConfigMap"])
}

fn count(sent: &[Sent], resource: &str, verb: &str) -> usize {
    sent.iter().filter(|sent| sent.resource == resource && sent.verb == verb).count()
}

#[test]
fn an_idle_pass_asks_for_the_version_the_records_the_lease_and_unfinished_journals() {
    let case = Case::new();
    case.release(maps(&case, 3, 0));
    let sent = case.requests_during(|| case.apply(&[]));
    assert_eq!(sent.len(), 4, "{sent:?}");
}

#[test]
fn the_benchmarks_releases_stay_within_their_requests() {
    let case = Case::private(Options::default());
    let requests_for = |release: Release| {
        case.publish_all(&release.entries().iter().collect::<Vec<_>>());
        case.requests_during(|| case.apply(&[])).len()
    };
    for (step, release, most) in [
        ("install", workloads::addons(1, "info"), 190),
        ("upgrade", workloads::addons(2, "info"), 320),
        ("a look at workloads that no controller has seen", workloads::addons(2, "info"), 25),
        ("that, and one object changed", workloads::addons(2, "debug"), 100),
    ] {
        let requests = requests_for(release);
        assert!(requests <= most, "{step}: {requests} requests");
    }
}

#[test]
fn a_first_install_sends_each_object_once_and_writes_the_records_together() {
    let case = Case::new();
    let addons: Vec<_> = (0..4).map(|_| maps(&case.sibling(), 5, 0)).collect();
    case.publish_all(&addons.iter().collect::<Vec<_>>());
    let sent = case.requests_during(|| case.apply(&[]));
    assert_eq!((count(&sent, "configmaps", "patch"), count(&sent, "configmaps", "get")), (20, 0));
    assert_eq!(count(&sent, "configmaps", "list"), 4 + 1, "one for each namespace, and one for all the prunes");
    assert_eq!(count(&sent, "namespaces", "patch"), 1);
    assert!(count(&sent, "secrets", "list") <= 4, "no listing of revisions for each addon: {sent:?}");
}

#[test]
fn one_changed_object_of_thirty_is_the_only_one_with_a_dry_run_and_a_write() {
    let case = Case::new();
    case.release(maps(&case, 30, 0));
    case.publish(maps(&case, 30, 1));
    let sent = case.requests_during(|| case.apply(&[]));
    let patches: Vec<_> = sent.iter().filter(|sent| sent.resource == "configmaps" && sent.verb == "patch").collect();
    assert_eq!(
        patches.iter().map(|sent| (sent.name.as_str(), sent.is_write())).collect::<Vec<_>>(),
        [("map-0", false), ("map-0", true)]
    );
}

#[test]
fn what_a_dry_run_shows_unchanged_is_not_written() {
    let case = Case::new();
    let respelt = case.workload(
        "DaemonSet",
        "a",
        json!({"containers": [{"name": "a", "image": "a", "resources": {"limits": {"cpu": 0.5}}}]}),
    );
    case.converge(&[&respelt]);
    case.publish(case.addon(&[&respelt]).with("id", "2"));
    assert_eq!(count(&case.writes_during(|| case.apply(&[])), "daemonsets", "patch"), 0);
}

#[test]
fn a_prune_reads_past_the_first_page() {
    let case = Case::new();
    case.release(maps(&case, 520, 0));
    case.publish(maps(&case, 1, 0));
    let sent = case.requests_during(|| case.apply(&[]));
    assert_eq!((count(&sent, "configmaps", "list"), count(&sent, "configmaps", "delete")), (2, 519));
}

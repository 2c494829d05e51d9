//! Today's binary on the notes and follow-ups that release 0.2.0 wrote.

use serde_json::json;

use super::restored::{NAMESPACE, Restored};
use crate::lab::{reference, until};

#[test]
fn a_stored_key_still_refuses_an_unsigned_channel() {
    let cluster = Restored::of("0.2.0");
    cluster.0.run(&["policy", "clear", "--yes"]).succeeds();
    cluster.apply("signed", &["--reapply"]).succeeds();
    let unsigned = cluster.0.write("channel.yaml", std::fs::read(cluster.channel()).unwrap());
    let flags = ["--yes", "--reapply", "--addon=signed.example.org"];
    cluster.0.call(&["apply", "channel", unsigned.to_str().unwrap()]).args(&flags).run().fails().says("sign");
}

#[test]
fn a_refusal_and_the_time_of_an_orphans_removal_are_still_known() {
    let cluster = Restored::of("0.2.0");
    let mut record = cluster.record("orphan").unwrap();
    record["channel"] = format!("file://{}", cluster.channel()).into();
    let moved = json!({"metadata": {"annotations": {"addons.k8s.io/orphan.example.org": record.to_string()}}});
    cluster.0.api.patch(&reference("v1", "Namespace", "", "kube-system"), "test", moved);
    let status = cluster.0.run(&["status", &cluster.channel()]);
    status.says("does not serve NoSuchKind").says("removes it after 2126-12-07T12:49:23Z");
}

#[test]
fn a_watch_ends_when_the_addon_is_healthy() {
    let cluster = Restored::of("0.2.0");
    let journals = "/api/v1/namespaces/kube-system/secrets?labelSelector=channels/journal=watched.example.org";
    let is_watched = || {
        cluster.apply("watched", &[]).succeeds();
        !cluster.0.api.list(&format!("{journals},channels/unfinished")).is_empty()
    };
    assert!(is_watched());
    let counts = ["desiredNumberScheduled", "currentNumberScheduled", "updatedNumberScheduled", "numberReady"];
    let mut healthy = json!({"observedGeneration": 100, "numberAvailable": 1});
    counts.into_iter().for_each(|count| healthy[count] = 1.into());
    cluster.0.api.set_status(&reference("apps/v1", "DaemonSet", NAMESPACE, "watched"), healthy);
    until("the watch ends", || !is_watched());
}

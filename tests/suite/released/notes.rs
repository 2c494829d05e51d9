//! Today's binary on the notes and follow-ups that release 0.2.0 wrote.

use serde_json::json;

use super::restored::{NAMESPACE, Restored};
use crate::lab::reference;

#[test]
fn a_stored_key_still_refuses_an_unsigned_channel() {
    let cluster = Restored::of("0.2.0");
    let no_keys = cluster.0.write("policy.yaml", "kind: AddonPolicy\naddons: []");
    cluster.0.run(&["policy", "set", no_keys.to_str().unwrap(), "--yes"]).succeeds();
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
    crate::wait::report(&cluster.0, &reference("apps/v1", "DaemonSet", NAMESPACE, "watched"), 1);
    assert!(!is_watched(), "{}", cluster.apply("watched", &["--v=5"]).text());
}

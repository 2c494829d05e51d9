//! Several nodes and one Lease.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use super::{Gate, maps};
use crate::lab::{Case, Options, lease, merged, until};

fn hold_lock(case: &Case, renewed: &str, seconds: u32) {
    let spec = json!({"holderIdentity": "another-node", "leaseDurationSeconds": seconds, "renewTime": renewed});
    case.api.apply(&merged(&lease(), json!({"spec": spec})), "test");
}

#[test]
fn three_nodes_write_each_object_once() {
    let case = Case::new();
    case.publish_all(&[]);
    let nodes = [(); 3].map(|()| case.serve(&[]));

    for value in ["one", "two", "three"] {
        let writes = case.writes_during(|| {
            let addon = case.publish(maps(&case, 30, value).1);
            until("the release is recorded", || case.is_recorded(&addon));
            nodes.iter().for_each(|node| node.wait_passes(1));
        });
        let names: Vec<_> = writes.iter().filter(|sent| sent.resource == "configmaps").map(|sent| &sent.name).collect();
        assert_eq!((names.len(), BTreeSet::from_iter(&names).len()), (30, 30));
    }

    assert_eq!(nodes.iter().map(|node| node.metric("channels_updates_total")).sum::<f64>(), 3.0);
    assert_eq!(case.lock_holder(), "");
}

#[test]
fn a_dead_holder_is_replaced() {
    let case = Case::private(Options::default());
    let addon = case.publish(maps(&case, 10, "one").1);
    let gate = Gate::at(&case, "map-02");
    let mut first = case.serve_call(&["--concurrency=1"]).env("KUBECONFIG", gate.kubeconfig()).serve();
    gate.wait();
    let second = case.serve(&[]);

    first.signal("KILL").wait();

    assert_eq!(case.api.live(&lease())["spec"]["leaseDurationSeconds"], 15);
    assert_ne!(case.lock_holder(), "");
    second.wait_ready();
    assert!(case.is_recorded(&addon));
}

#[test]
fn a_holder_paused_past_its_lease_writes_no_more_objects() {
    let case = Case::private(Options::default());
    let (objects, older) = maps(&case, 10, "older");
    case.publish(older);
    let gate = Gate::at(&case, "map-02");
    let mut paused = case.apply_call(&["--concurrency=1"]).env("KUBECONFIG", gate.kubeconfig()).start();
    gate.wait();
    paused.signal("STOP");
    gate.open();
    let newer = case.release(maps(&case, 10, "newer").1);

    let writes = case.writes_during(|| paused.signal("CONT").wait().fails().says("Lease"));

    // It only asks for the objects to be checked again.
    assert!(writes.iter().all(|write| write.name.starts_with("channels-journal-")), "{writes:?}");
    assert!(case.is_recorded(&newer) && objects.iter().all(|object| case.api.live(object)["data"]["key"] == "newer"));
}

#[test]
fn a_dead_holder_whose_clock_ran_ahead_is_replaced() {
    let case = Case::new();
    hold_lock(&case, "2999-01-01T00:00:00.000000Z", 1);
    case.release(maps(&case, 1, "one").1);
}

#[test]
fn a_live_holder_whose_clock_is_behind_keeps_the_lock() {
    let case = Case::new();
    let addon = case.publish(maps(&case, 1, "one").1);
    hold_lock(&case, "2001-01-01T00:00:00.000000Z", 1);
    // The holder renews just before each look at the Lease, and the looks span several times its duration.
    let (api, looks) = (case.api.clone(), Arc::new(AtomicUsize::new(0)));
    let counter = looks.clone();
    let proxy = case.proxy(move |request| {
        if request.method == "GET" && request.path().ends_with("/leases/channels") {
            let look = counter.fetch_add(1, Ordering::SeqCst);
            if look < 10 {
                api.patch(
                    &lease(),
                    "test",
                    json!({"spec": {"renewTime": format!("2001-01-01T00:01:{look:02}.000000Z")}}),
                );
            }
        }
        assert!(!request.is_write() || counter.load(Ordering::SeqCst) > 10, "it wrote while the holder lived");
        None
    });

    case.apply_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).run().succeeds().says("another-node");

    assert!(case.is_recorded(&addon) && looks.load(Ordering::SeqCst) > 10);
}

#[test]
fn a_node_that_waited_reads_the_channel_again() {
    let case = Case::new();
    let (objects, older) = maps(&case, 1, "older");
    case.publish(older);
    hold_lock(&case, "2001-01-01T00:00:00.000000Z", 60);
    let mut waiter = case.apply_call(&[]).start();
    waiter.wait_for("another-node");

    // What the holder does meanwhile.
    let (newer_objects, newer) = maps(&case, 1, "newer");
    case.publish(&newer);
    case.api.apply(&newer_objects[0], "kops");
    case.set_record(json!({"manifestHash": newer.hash(), "systemGeneration": 1}));
    case.api.patch(&lease(), "test", json!({"spec": {"holderIdentity": ""}}));

    waiter.wait().succeeds().says("No update required");
    assert!(case.is_recorded(&newer) && case.api.live(&objects[0])["data"]["key"] == "newer");
}

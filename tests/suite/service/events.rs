//! Kubernetes Events.

use super::{broken, maps};
use crate::lab::{Case, Fault, until, until_some};

#[test]
fn an_update_and_its_repairs_make_one_event_each() {
    let case = Case::new();
    for map in maps(&case, 5, "one").0 {
        case.api.create(&map, "kubectl-client-side-apply");
    }
    case.publish(maps(&case, 5, "two").1.with("namespace", &*case.ns));
    let service = case.serve(&[]);
    service.wait_passes(2);

    for (reason, words) in [("Updated", "installed release"), ("Repaired", "and 4 more")] {
        let [event] = &case.events(reason)[..] else { panic!("not one {reason} Event") };
        let message = event["message"].as_str().unwrap();
        assert!(message.contains(&case.name) && message.contains(words), "{message}");
        assert_eq!(
            [&event["type"], &event["metadata"]["namespace"], &event["involvedObject"]["name"]],
            ["Normal", &case.ns, &case.ns]
        );
    }
    assert!(case.requests_during(|| service.wait_passes(3)).iter().all(|sent| sent.resource != "events"));
}

#[test]
fn a_failure_on_many_passes_and_nodes_is_one_event() {
    let case = Case::new();
    case.publish(broken(&case, "1"));
    let service = case.serve(&[]);
    service.wait_passes(5);
    drop(case.try_apply(&[]).fails());

    let [event] = &case.events("Failed")[..] else { panic!("not one Event") };

    assert!(event["type"] == "Warning" && event["message"].as_str().unwrap().contains("Required value"), "{event}");
    assert_eq!(event["count"], 2);
}

#[test]
fn drift_is_reported_once_and_leaves_the_service_ready() {
    let case = Case::new();
    let (objects, addon) = maps(&case, 2, "one");
    case.release(addon);
    case.api.delete(&objects[1]);
    let mut service = case.serve(&["--drift=report"]);

    let event = until_some("an Event", || case.events("Drifted").pop());
    service.wait_passes(3);

    assert!(event["message"].as_str().unwrap().contains("map-01"), "{event}");
    assert_eq!(service.log().matches("map-01").count(), 1);
    assert!(service.get("/readyz").0 == 200 && !case.api.exists(&objects[1]));
}

#[test]
fn an_event_that_cannot_be_sent_fails_nothing() {
    let case = Case::new();
    let mut faults = [|| Fault::Status(403), || Fault::Hang, || Fault::Reset].into_iter().cycle();
    let proxy = case.proxy(move |request| request.path().ends_with("/events").then(|| faults.next().unwrap()()));
    case.publish_all(&[]);
    let mut service = case.serve_call(&[]).env("KUBECONFIG", &proxy.kubeconfig).serve();

    for value in ["one", "two", "three"] {
        let addon = case.publish(maps(&case, 1, value).1);
        until("the release is recorded", || case.is_recorded(&addon));
    }
    service.wait_passes(1);

    assert_eq!(proxy.server.requests().iter().filter(|request| request.path().ends_with("/events")).count(), 3);
    assert_eq!(service.metric(r#"channels_passes_total{result="failure"}"#), 0.0);
    service.output().never_says("WARN").never_says("ERROR");
}

#[test]
fn a_single_run_that_goes_well_sends_none() {
    let case = Case::new();
    case.release(maps(&case, 1, "one").1);
    case.apply(&[]);
    assert!(case.requests().iter().all(|sent| sent.resource != "events"));
}

//! protokube's command line, and the variables.

use serde_json::json;

use crate::lab::{Call, Case, until};

#[test]
fn takes_the_command_line_of_protokubes_unit() {
    let case = Case::new();
    let (node, second) = (case.add_node("first", json!({})), case.sibling());
    let addons = [&case, &second].map(|case| case.publish(case.addon(&[&case.config_map("settings", "one")])));
    let flags = "serve --bootstrap-master-node-labels=true --cloud=aws --cluster-id=test.example.org \
        --containerized=false --dns-internal-suffix=.internal.example.org --gossip=false \
        --gossip-protocol-secondary= --master=true --node-name=first --v=4 --zone=*/Z1 --zone=example.org";
    let call = case.call(&flags.split(' ').collect::<Vec<_>>());

    call.args(&[&format!("--channels={},{}", case.url, second.url)]).serve().wait_ready();

    assert!(addons.iter().all(|addon| case.is_recorded(addon)));
    assert_eq!(case.api.live(&node)["metadata"]["labels"]["node-role.kubernetes.io/control-plane"], "");
}

#[test]
fn a_node_name_alone_labels_nothing() {
    let case = Case::new();
    let node = case.add_node("worker", json!({}));
    case.publish_all(&[]);
    case.serve(&["--node-name=worker"]).wait_ready();
    assert!(case.api.live(&node)["metadata"]["labels"].is_null());
}

#[test]
fn wrong_calls_say_why() {
    let serve = |flags| Call::new(&["serve", "--listen=127.0.0.1:0"]).args(flags).run().exits(2);
    serve(&["--channels=a.yaml", "--gossip=true"]).says("gossip DNS").says("protokube");
    serve(&["--master=false", "--gossip"]).says("gossip DNS");
    serve(&["--channels="]).says("CHANNELS_CHANNELS");
    serve(&["--channels=a.yaml", "--interval=0"]).says("longer than zero");
    serve(&["--channels=a.yaml", "--bootstrap-master-node-labels"]).says("--node-name");
}

#[test]
fn off_the_control_plane_it_idles() {
    let case = Case::new();
    case.publish(case.addon(&[&case.config_map("settings", "one")]));
    let mut service = case.serve(&["--master=false"]);
    assert_eq!(service.get("/readyz"), (200, "idle: not a control-plane node\n".into()));
    service.signal("HUP").signal("TERM").wait().succeeds();
    assert!(case.requests().is_empty());
}

#[test]
fn variables_stand_in_for_flags_which_beat_them() {
    let case = Case::new();
    let settings = case.config_map("settings", "one");
    case.publish(case.addon(&[&settings]));
    let variables = [
        ("CHANNELS_CHANNELS", &*case.url),
        ("CHANNELS_DRIFT", "correct"),
        ("CHANNELS_INTERVAL", "1h"),
        ("CHANNELS_TIMEOUT", ""),
    ];
    let service = case.call(&["serve", "--interval=50ms"]).envs(variables).serve();
    service.wait_ready();

    case.api.delete(&settings);

    until("the drift is corrected", || case.api.exists(&settings));
}

#[test]
fn drift_is_left_alone_unless_asked_and_reapply_happens_once() {
    let case = Case::new();
    let settings = case.config_map("settings", "one");
    case.converge(&[&settings]);
    case.api.delete(&settings);
    let service = case.serve(&["--reapply"]);
    service.wait_ready();
    assert!(case.api.exists(&settings));

    case.api.delete(&settings);
    service.wait_passes(2);

    assert!(!case.api.exists(&settings));
}

#[test]
fn a_taken_port_is_named() {
    let first = Call::new(&["serve", "--master=false"]).serve();
    let address = first.url.trim_start_matches("http://");
    Call::new(&["serve", "--master=false", "--listen", address]).run().fails().says(address).says("--listen");
}
